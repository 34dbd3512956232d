"""nbn's neural Bayesian network, for numeric frames and for tables with categories."""

import itertools
from collections.abc import Mapping
from typing import Self

import networkx as nx
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.harness import require
from benchmarks.peers.base import StandardisedPeer


class NeuralNetwork(StandardisedPeer):
    """nbn with its automatic mechanisms, trained as one stack.

    Parameters
    ----------
    dag : networkx.DiGraph
        With a node for each column.
    random_state : int
        Seeds the fit, and the draws that follow it.
    n_categories : dict, default=None
        The columns that hold the codes of categories, with the number of them.
    """

    def __init__(
        self, dag: nx.DiGraph, random_state: int, n_categories: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(dag, random_state)
        require("nbn")
        import nbn

        self._n_categories = n_categories or {}
        variables = dict.fromkeys(dag, ("continuous", 1))
        variables |= {name: ("discrete", n) for name, n in self._n_categories.items()}
        self._network = nbn.NeuralBayesianNetwork(list(dag.edges), variables, device="cpu")

    def _fit(self, x: np.ndarray) -> None:
        torch.manual_seed(self.random_state)
        # The default for categories is a table, whose size is exponential in the parents.
        self._network.auto_mechanisms(default_discrete="neural_categorical")
        self._network.fit(self._tensors(x), method="stacked", consolidate=False)
        self._network.eval()

    @torch.no_grad()
    def _score(self, x: np.ndarray) -> np.ndarray:
        return self._network.log_prob(self._tensors(x)).numpy()

    @torch.no_grad()
    def _sample(self, n_samples: int) -> np.ndarray:
        draws = self._network.sample(n_samples)
        x = np.column_stack([draws[name].float().numpy() for name in self.columns])
        return (
            np.where(self._is_code(), (x - self.centre) / self.scale, x)
            if self._n_categories
            else x
        )

    def _is_code(self) -> np.ndarray:
        return self.columns.isin(list(self._n_categories))

    def _tensors(self, x: np.ndarray) -> dict[str, Tensor]:
        tensors = dict(
            zip(self.columns, torch.tensor(x.T.copy(), dtype=torch.float32), strict=True)
        )
        for j in np.flatnonzero(self._is_code()):
            codes = np.rint(x[:, j] * self.scale[j] + self.centre[j])
            tensors[self.columns[j]] = torch.tensor(codes).long()
        return tensors


class NeuralTable:
    """nbn on a real table. Each draw moves to the nearest value seen in its column.

    Without that step a classifier would tell nbn's rows by their decimals alone.

    Parameters
    ----------
    dag : networkx.DiGraph or None
        None is fully connected, in the order of the columns.
    random_state : int
        Seeds the fit, and the draws that follow it.
    """

    def __init__(self, dag: nx.DiGraph | None, random_state: int) -> None:
        self.dag = dag
        self.random_state = random_state

    def fit(self, frame: pd.DataFrame) -> Self:
        """Fit to complete rows."""
        self._levels = {name: pd.Index(frame[name].unique()).sort_values() for name in frame}
        strings = frame.select_dtypes(exclude="number")
        self._n_categories = {name: len(self._levels[name]) for name in strings}
        codes = {name: self._levels[name].get_indexer(frame[name]) for name in strings}
        dag = nx.DiGraph(itertools.combinations(frame, 2)) if self.dag is None else self.dag
        self._network = NeuralNetwork(dag, self.random_state, self._n_categories)
        self._network.fit(frame.assign(**codes))
        return self

    def sample(self, n_samples: int) -> pd.DataFrame:
        """Draw rows."""
        draws, columns = self._network.sample(n_samples), {}
        for name, levels in self._levels.items():
            grid = np.arange(len(levels)) if name in self._n_categories else levels.to_numpy()
            columns[name] = levels[np.searchsorted((grid[1:] + grid[:-1]) / 2, draws[name])]
        return pd.DataFrame(columns)
