"""A batch of small inference problems, each a connected set of unknown cells in one row."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.nn.flows import Interventions, NodewiseFlow
from sklearn_grf.nn.nodes import Conditional, Mechanisms


class _Terms(NamedTuple):
    """Factors of the joint density that are evaluated together, one for each of some cells."""

    mechanisms: Mechanisms
    block: Tensor
    slot: Tensor  # where an unknown cell's particles are
    value: Tensor  # a known cell's value
    parent_slots: Tensor  # the last slot, which holds zeros, for a known parent
    parent_values: Tensor  # zero for an unknown parent

    def given(self, values: Tensor) -> Conditional:
        return self.mechanisms(values[self.parent_slots] + self.parent_values)


class Blocks:
    """Blocks whose particles are positions of shape (n_blocks, width, n_particles).

    Parameters
    ----------
    flow : NodewiseFlow
    x : Tensor of shape (n_rows, n_nodes)
        With NaN where a value is unknown.
    depth : ndarray of shape (n_rows, n_nodes)
        0 for a known cell, and for an unknown one more than for any of its parents.
    rows, nodes, labels : ndarray of shape (n_cells,)
        The cells that take part, sorted by their block's label and then by node.
    width : int
        The number of slots for each block's unknown cells.
    do : dict, optional
        Interventions on unknown nodes.
    """

    def __init__(
        self,
        flow: NodewiseFlow,
        x: Tensor,
        depth: NDArray,
        rows: NDArray,
        nodes: NDArray,
        labels: NDArray,
        width: int,
        do: Interventions | None,
    ):
        self.flow, self.x, self.depth, self.width, self.do = flow, x, depth, width, do
        self.rows, self.nodes = rows, nodes
        _, first, self.labels = np.unique(labels, return_index=True, return_inverse=True)
        self.row, self.first_node = self._tensor(rows[first]), self._tensor(nodes[first])
        self.depths = depth[rows, nodes]
        self.unknown = self.depths > 0
        before = np.cumsum(self.unknown) - self.unknown
        self.n_slots = len(first) * width
        own_slot = self.labels * width + before - before[first][self.labels]
        self.slots = np.where(self.unknown, own_slot, self.n_slots)

        self.node_in_slot = np.full(self.n_slots, -1)
        self.node_in_slot[self.slots[self.unknown]] = nodes[self.unknown]
        axes = flow.axes.axes
        n_levels = np.array([*(axis.n_levels for axis in axes), -1])[self.node_in_slot]
        #: For each slot: the number of categories, 0 for a number and -1 for padding.
        self.n_levels = self._tensor(n_levels).view(-1, width, 1)
        restricted = np.array([*(axis.has_bins or axis.is_bounded for axis in axes), False])
        self.restricted = np.flatnonzero(restricted[self.node_in_slot])

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: Tensor) -> "Blocks":
        """Return the blocks where `chosen` is true."""
        keep = chosen.cpu().numpy()[self.labels]
        if keep.all():
            return self
        cells = self.rows[keep], self.nodes[keep], self.labels[keep]
        return Blocks(self.flow, self.x, self.depth, *cells, self.width, self.do)

    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        """Draw the unknown cells from their parents, with no regard to their children."""
        noise = uniform.flatten(0, 1), gaussian.flatten(0, 1)
        positions = torch.zeros_like(noise[0])
        values = positions.new_zeros(self.n_slots + 1, positions.shape[1])
        for depth in range(1, self.depths.max() + 1):
            for terms in self._terms(self.depths == depth, positions.shape[1]):
                drawn = terms.given(values).draw(*(each[terms.slot] for each in noise))
                positions[terms.slot], values[terms.slot] = drawn, terms.mechanisms.project(drawn)
            self._intervene(values, self.slots[self.depths == depth])
        return positions.view_as(uniform)

    def log_densities(self, positions: Tensor) -> Tensor:
        """Return the log-prior and log-likelihood, of shape (2, n_blocks, n_particles)."""
        self._n_particles = positions.shape[2]
        values = torch.nn.functional.pad(self._project(positions), (0, 0, 0, 1))
        self._intervene(values, self.slots[self.unknown])
        totals = positions.new_zeros(2, len(self), positions.shape[2])
        for terms in self._prior_terms:
            own = positions.flatten(0, 1)[terms.slot]
            totals[0].index_add_(0, terms.block, terms.given(values).log_density(own))
        for terms in self._likelihood_terms:
            own = terms.value.expand(-1, positions.shape[2])
            totals[1].index_add_(0, terms.block, terms.given(values).log_prob(own))
        return totals

    def write(self, log_evidence: Tensor, positions: Tensor, terms: Tensor, draws: Tensor) -> None:
        """Share each log-evidence among the known cells, and put the draws in the unknown ones."""
        known, unknown = ~self.unknown, self.unknown
        each = log_evidence / self._tensor(np.bincount(self.labels[known]))
        terms[self.rows[known], self.nodes[known]] = each[self.labels[known]]
        if draws.numel():
            values = self._project(positions)[self.slots[unknown]]
            draws[self._tensor(self.rows[unknown]), :, self._tensor(self.nodes[unknown])] = values

    @cached_property
    def _prior_terms(self) -> list[_Terms]:
        return self._terms(self.unknown, self._n_particles)

    @cached_property
    def _likelihood_terms(self) -> list[_Terms]:
        return self._terms(~self.unknown, self._n_particles)

    def _terms(self, chosen: NDArray, n_particles: int) -> list[_Terms]:
        n_nodes, cells, parts = self.x.shape[1], np.flatnonzero(chosen), []
        keys = self.labels * (n_nodes + 1) + self.nodes
        size = max(1, 2**15 // max(n_particles, 64))
        for places, mechanisms in self.flow.mechanisms(self.nodes[cells], size):
            own, sources = cells[places], mechanisms.sources.cpu().numpy()
            rows, parents = self.rows[own, None], sources.clip(max=n_nodes - 1)
            is_real = sources < n_nodes
            is_unknown = is_real & (self.depth[rows, parents] > 0)
            found = np.searchsorted(keys, self.labels[own, None] * (n_nodes + 1) + parents)
            slots = np.where(is_unknown, self.slots[found.clip(max=len(keys) - 1)], self.n_slots)
            known = self.x[self._tensor(rows), self._tensor(parents)].nan_to_num(0)
            parts.append(
                _Terms(
                    mechanisms,
                    self._tensor(self.labels[own]),
                    self._tensor(self.slots[own]),
                    self.x[self.rows[own], self.nodes[own]][:, None],
                    self._tensor(slots),
                    (known * self._tensor(is_real))[..., None],
                )
            )
        return parts

    def _project(self, positions: Tensor) -> Tensor:
        values = positions.flatten(0, 1)
        if len(self.restricted):
            slots, nodes = map(self._tensor, (self.restricted, self.node_in_slot[self.restricted]))
            projected = self.flow.axes.project(nodes[:, None], values[slots])
            values = values.index_copy(0, slots, projected)
        return values

    def _intervene(self, values: Tensor, slots: NDArray) -> None:
        for node, function in (self.do or {}).items():
            for slot in slots[self.node_in_slot[slots] == node]:
                values[slot] = function(values[slot])

    def _tensor(self, array: NDArray) -> Tensor:
        return torch.as_tensor(array, device=self.x.device)
