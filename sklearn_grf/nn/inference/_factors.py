"""Evaluate the node models of scattered cells, each of which has many particles.

`NodewiseFlow.descend` visits whole columns. Here each row has its own few unknown cells, and the
work follows those alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference._problem import Problem
from sklearn_grf.nn.nodes import Conditional, FormulaTerm, Mechanisms, Mixture

# Cells times particles that are evaluated at once: what a cache holds, or what keeps a GPU busy.
_CPU_TILE, _DEVICE_TILE = 2**13, 2**18
# With many categories, a tile instead has about this many features and logits in all.
_WIDE_TILE = 2**21
# A node with this many cells times particles is worth a call of its own. The others share calls,
# in which each cell brings a copy of its node's weights.
_OWN_CALL = 1024
# Copying a node's weights costs about as much as evaluating this many particles.
_COPY_COST = 64
# Particles cannot move along a surface that has no thickness. So a formula's noise is this share of
# the spread that its unknown inputs cause, and the table makes it exact when it decodes the draws.
_FORMULA_NOISE = 0.01


class Factors(NamedTuple):
    """Some cells that are evaluated together: all of one node, or each with its own weights.

    Particles are kept in a matrix of values with a *slot*, a row, for each unknown cell. Its last
    slot holds zeros.
    """

    mechanisms: Mechanisms
    node: int  # -1 where there are several
    cell: Tensor
    slot: Tensor
    parent_slots: Tensor  # (n_nodes, n_features, n_cells); the last slot for a known parent
    parent_values: Tensor  # zero for an unknown parent

    def given(self, values: Tensor) -> Conditional:
        """Return the cells' distributions, given each particle's values of their parents."""
        return self.mechanisms(values[self.parent_slots].add_(self.parent_values).flatten(2))

    def blurred(self, values: Tensor) -> Conditional:
        """Return the same, but with some noise in each formula that has unknown inputs."""
        given, parts = self.given(values), self.mechanisms.terms
        formulas = [(at, own) for at, terms in parts for own in terms if type(own) is FormulaTerm]
        if not formulas:
            return given
        assert isinstance(given, Mixture)
        noise = torch.zeros_like(self.parent_slots[:, 0], dtype=values.dtype)
        for places, formula in formulas:
            is_unknown = self.parent_slots[places][:, formula.columns] < len(values) - 1
            noise[places] = (is_unknown * formula.sensitivity[:, None]).amax(1).to(noise.dtype)
        limit = -(_FORMULA_NOISE * noise).log().repeat_interleave(values.shape[1], 1)
        return replace(given, log_precision=given.log_precision.minimum(limit))

    def fold(self, by_cell: Tensor) -> Tensor:
        """Turn the shape (n_cells, n_particles) into the one that the distributions take."""
        return by_cell.reshape(len(self.parent_slots), -1)

    def unfold(self, by_node: Tensor, n_particles: int) -> Tensor:
        """Invert `fold`, also for a result that does not depend on the particle."""
        n_nodes, _, n_cells = self.parent_slots.shape
        return by_node.expand(n_nodes, n_cells * n_particles).reshape(-1, n_particles)


class Slots:
    """Says in which slot the particles of a problem's cells are.

    Parameters
    ----------
    problem : Problem
    rows, nodes, slots : ndarray of shape (n_cells,)
        The cells. A known one has the slot `n_slots`, as have all that are not listed.
    n_slots : int
    """

    def __init__(
        self, problem: Problem, rows: NDArray, nodes: NDArray, slots: NDArray, n_slots: int
    ):
        self.problem, self.rows, self.nodes = problem, rows, nodes
        self.slots, self.n_slots = slots, n_slots
        keys = self._key(rows, nodes)
        order = keys.argsort()
        self._keys, self._slots = keys[order], slots[order]

    def find(self, rows: NDArray, nodes: NDArray) -> NDArray:
        """Return the slots of any cells."""
        keys = self._key(rows, nodes)
        place = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[place] == keys, self._slots[place], self.n_slots)

    def factors(self, cells: NDArray, n_particles: int) -> Iterator[Factors]:
        """Group some of the cells for evaluation."""
        problem, nodes = self.problem, self.nodes[cells]
        tile = _CPU_TILE if problem.x.is_cpu else _DEVICE_TILE
        distinct, which, counts = np.unique(nodes, return_inverse=True, return_counts=True)
        is_alone = (counts * max(n_particles, _COPY_COST) >= _OWN_CALL) | (len(distinct) == 1)
        is_alone |= np.isin(distinct, [*problem.do, *problem.within])
        for node in distinct[is_alone].tolist():
            own, part = cells[nodes == node], node_model(problem.flow, node)
            step = max(1, min(tile, _WIDE_TILE // sum(part.line[1].shape[1:])) // n_particles)
            for first in range(0, len(own), step):
                yield self._factors(part, node, own[None, first : first + step])
        if len(rest := cells[~is_alone[which]]):
            size = max(1, 4 * tile // max(n_particles, _COPY_COST))
            for places, part in problem.flow.mechanisms(self.nodes[rest], size):
                yield self._factors(part, -1, rest[places, None])

    def write(self, factors: Factors, positions: Tensor, values: Tensor) -> None:
        """Turn some cells' folded positions into values, under any intervention, and store them."""
        problem, size = self.problem, values.shape[1]
        new = factors.mechanisms.project(positions)
        if (function := problem.do.get(factors.node)) is not None:
            rows = self.rows[factors.cell.cpu().numpy()]
            reads = np.array(problem.flow.reads.get(factors.node, ()), dtype=int)
            slots, known = self._inputs(rows, reads[:, None])
            new = function(new[0], *(values[slots] + known).flatten(1))
        values[factors.slot] = new.reshape(-1, size)

    def _factors(self, part: Mechanisms, node: int, cells: NDArray) -> Factors:
        inputs = self._inputs(self.rows[cells][:, None], part.sources.cpu().numpy()[..., None])
        own = (self.problem.tensor(each.ravel()) for each in (cells, self.slots[cells]))
        return Factors(part, node, *own, *inputs)  # type: ignore[call-arg]

    def _inputs(self, rows: NDArray, nodes: NDArray) -> tuple[Tensor, Tensor]:
        """Return some cells' slots and known values. Nodes beyond the last are padding."""
        x, tensor = self.problem.x, self.problem.tensor
        known = x[tensor(rows), tensor(nodes.clip(max=x.shape[1] - 1))].nan_to_num(0)
        return tensor(self.find(rows, nodes)), (known * tensor(nodes < x.shape[1]))[..., None]

    def _key(self, rows: NDArray, nodes: NDArray) -> NDArray:
        return rows * (self.problem.x.shape[1] + 1) + nodes


def node_model(flow: NodewiseFlow, node: int) -> Mechanisms:
    """Return the weights of one node."""
    return flow.remember(("node", node), lambda: next(flow.mechanisms(np.array([node]), 1))[1])
