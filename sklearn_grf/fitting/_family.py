"""One node's training rows, for the fits that treat each node on its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes import Conditional, Mechanisms, Sample, Target, regression_target
from sklearn_grf.table import Data

# Leaving out one of fewer groups than this would widen the noise by more than a tenth.
_MIN_GROUPS = 10


@dataclass
class Family:
    """A node and its parents, in the rows that count for the node. Tensors are on the CPU.

    Parameters
    ----------
    flow : NodewiseFlow
    node : int
    data : Data
        Complete canonical rows.
    rows : ndarray of int
        Those that count.
    asserted : bool
    """

    flow: NodewiseFlow
    node: int
    data: Data
    rows: NDArray
    asserted: bool

    def __post_init__(self) -> None:
        self.stack, self.index = self.flow.locate(self.node)
        self.n_levels = self.flow.axes.axes[self.node].n_levels
        self.sources = self.stack.sources[self.index][0].numpy()
        self.weight = torch.from_numpy(self.data.weight[self.rows])
        self.value = torch.from_numpy(self.data.values[self.rows, self.node]).double()

    @cached_property
    def inputs(self) -> Tensor:
        """The node's and its parents' values among zeros, of shape (n_inputs + 1, n_rows)."""
        used = [self.node, *self.flow.structure.parents[self.node]]
        inputs = np.zeros((self.flow.structure.n_inputs + 1, len(self.rows)), np.float32)
        inputs[used] = self.data.values[self.rows[:, None], used].T
        return torch.from_numpy(inputs)

    @cached_property
    def features(self) -> Tensor:
        """Of shape (n_features, n_rows)."""
        return self.stack.features(self.index, self.inputs)[0].double()

    @cached_property
    def clipped(self) -> Tensor:
        """The features within their limits."""
        return self.features.clamp(*self.stack.limits[self.index][0].double().chunk(2, 1))

    @cached_property
    def group(self) -> Tensor:
        return torch.from_numpy(self.data.group[self.rows])

    @cached_property
    def sample(self) -> Sample:
        group = left_out_together(self.group)
        return Sample(self.weight[None], group, self.asserted)

    @cached_property
    def target(self) -> Target:
        """A numeric node's positions."""
        nodes, generator = torch.tensor([self.node]), Generator().manual_seed(self.flow.seed)
        value, features = self.value[None], self.clipped[None]
        return regression_target(self.flow.axes, nodes, value, features, self.sample, generator)

    def mechanism(self) -> Mechanisms:
        """Return the node's present weights."""
        return next(self.flow.mechanisms(np.array([self.node]), 1))[1]

    def conditional(self, offset: Tensor | None = None) -> Conditional:
        """Return the node's present distribution in each row."""
        return self.mechanism().read(self.inputs, offset)

    def stratified_noise(self, n_draws: int, seed: int) -> tuple[Tensor, Tensor]:
        """Return the uniform and Gaussian noise for draws of each row, as a Latin hypercube."""
        generator, shape = Generator().manual_seed(seed + self.node), (n_draws, len(self.rows))
        jitter = torch.rand(2, *shape, generator=generator, dtype=torch.float32)
        strata = torch.arange(n_draws)[:, None]
        turned = (strata + torch.randint(n_draws, shape[1:], generator=generator)) % n_draws
        uniform = (torch.randperm(n_draws, generator=generator)[turned] + jitter[0]) / n_draws
        return uniform, torch.special.ndtri(((strata + jitter[1]) / n_draws).clamp(1e-7, 1 - 1e-7))

    def mean(self, x: Tensor) -> Tensor:
        """Return the weighted mean over the rows, which are on the last axis."""
        return x.double() @ self.weight / self.weight.sum()


@contextmanager
def on_host(flow: NodewiseFlow) -> Iterator[None]:
    """Keep a flow on the CPU, without gradients, while its buffers are edited."""
    device = flow.axes.bounds.device
    with torch.no_grad():
        flow.cpu().eval()
        yield
        flow.refresh()
    flow.to(device)


def left_out_together(group: Tensor) -> Tensor | None:
    """Return the groups to measure errors across, or None if rows stand alone or groups are few.

    A few groups cannot show how groups vary, so the noise is then that of the rows at hand.
    """
    labels, dense = group.unique(return_inverse=True)
    return dense if _MIN_GROUPS <= len(labels) < len(dense) else None
