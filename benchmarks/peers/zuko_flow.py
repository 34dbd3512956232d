"""zuko's spline flow, masked by the graph."""

import copy
import math
import time

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import require
from benchmarks.peers.base import StandardisedPeer

BINS = 8
BATCH_SIZE = 256
CPU_SECONDS = 90


class ZukoFlow(StandardisedPeer):
    """Masked autoregressive splines, trained by Adam with early stopping.

    Parameters
    ----------
    dag : networkx.DiGraph
        With a node for each column.
    random_state : int
        Seeds the fit, and the draws that follow it.
    n_steps : int
        The number of stacked transforms.
    """

    def __init__(self, dag: nx.DiGraph, random_state: int, n_steps: int) -> None:
        super().__init__(dag, random_state)
        require("zuko")
        import zuko

        self._zuko = zuko
        self.n_steps = n_steps

    def _build(self) -> torch.nn.Module:
        flows, n_nodes = self._zuko.flows, len(self.columns)
        reads = nx.to_numpy_array(self.dag, list(self.columns), weight=None).T + np.eye(n_nodes)
        steps = [
            flows.MaskedAutoregressiveTransform(
                n_nodes,
                adjacency=torch.tensor(reads, dtype=torch.bool),
                univariate=self._zuko.transforms.MonotonicRQSTransform,
                shapes=[(BINS,), (BINS,), (BINS - 1,)],
                hidden_features=[max(128, 4 * n_nodes)] * 2,
            )
            for _ in range(self.n_steps)
        ]
        normal, zeros = self._zuko.distributions.DiagNormal, torch.zeros(n_nodes)
        return flows.Flow(
            steps, flows.UnconditionalDistribution(normal, zeros, zeros + 1, buffer=True)
        )

    def _fit(self, x: np.ndarray) -> None:
        # CPU time, so that a busy machine does not cut the training short.
        deadline = time.process_time() + CPU_SECONDS * torch.get_num_threads()
        torch.manual_seed(self.random_state)
        self._flow = self._build()
        rows = torch.tensor(x, dtype=torch.float32)[torch.randperm(len(x))]
        held_out, train = rows.tensor_split([max(len(x) // 10, 15)])

        optimiser = torch.optim.Adam(self._flow.parameters(), 5e-3, fused=True)
        # An epoch of a small table is a single step, which is too little to judge by.
        patience = 4 if len(train) > 4 * BATCH_SIZE else 10
        plateaus = torch.optim.lr_scheduler.ReduceLROnPlateau(
            optimiser, factor=0.5, patience=patience, threshold=0, threshold_mode="abs"
        )
        best_loss, best_state, stale = math.inf, copy.deepcopy(self._flow.state_dict()), 0
        while stale <= 3 * patience and time.process_time() < deadline:
            self._train_epoch(train, optimiser)
            with torch.no_grad():
                loss = -self._flow().log_prob(held_out).mean().item()
            plateaus.step(loss)
            stale += 1
            if loss < best_loss:
                best_loss, best_state, stale = loss, copy.deepcopy(self._flow.state_dict()), 0
        self._flow.load_state_dict(best_state)

    def _train_epoch(self, train: Tensor, optimiser: torch.optim.Optimizer) -> None:
        for batch in train[torch.randperm(len(train))].split(BATCH_SIZE):
            optimiser.zero_grad()
            (-self._flow().log_prob(batch).mean()).backward()
            torch.nn.utils.clip_grad_norm_(self._flow.parameters(), 5.0, foreach=True)
            optimiser.step()

    @torch.no_grad()
    def _score(self, x: np.ndarray) -> np.ndarray:
        return self._flow().log_prob(torch.tensor(x, dtype=torch.float32)).numpy()

    @torch.no_grad()
    def _sample(self, n_samples: int) -> np.ndarray:
        return self._flow().sample((n_samples,)).numpy()
