"""A batch of small inference problems, each a connected set of unknown cells in one row."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.nn.inference._factors import Factors, Slots
from sklearn_grf.nn.inference._problem import Cells, Problem
from sklearn_grf.nn.noise import Noise


class Solved(NamedTuple):
    """The answer for some blocks.

    Attributes
    ----------
    blocks : Blocks
    log_evidence : Tensor of shape (n_blocks,)
    values : Tensor of shape (n_blocks, width, n_draws)
    effective_size : Tensor of shape (n_blocks,) or None
        About how many independent draws the particles were worth. None for an exact answer.
    """

    blocks: "Blocks"
    log_evidence: Tensor
    values: Tensor
    effective_size: Tensor | None = None


class Blocks(Slots):
    """Blocks whose particles have the shape (n_blocks, width, n_particles).

    Parameters
    ----------
    problem : Problem
    cells : Cells
        Whole blocks, in the problem's order.
    size : int
        The number of particles that evaluation is planned for.
    width : int, optional
        The number of slots for each block's unknown cells. By default just enough.
    """

    def __init__(self, problem: Problem, cells: Cells, size: int, width: int | None = None):
        _, first, self.labels = np.unique(cells.labels, return_index=True, return_inverse=True)
        self.first, self.size = first, size
        self.unknown = problem.missing[cells.rows, cells.nodes]
        #: Each cell's place in its block. The unknown ones come first.
        self.ranks = np.arange(len(self.labels)) - first[self.labels]
        self.width = width or int(self.ranks[self.unknown].max()) + 1
        n_slots = len(first) * self.width
        slots = np.where(self.unknown, self.labels * self.width + self.ranks, n_slots)
        super().__init__(problem, cells.rows, cells.nodes, slots, n_slots)
        self.block = problem.tensor(self.labels)

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Tensor) -> "Blocks":
        """Return the blocks where `chosen` is true."""
        keep = chosen.cpu().numpy()[self.labels]
        if keep.all():
            return self
        cells = Cells(self.rows, self.nodes, self.labels).take(keep)
        return Blocks(self.problem, cells, self.size, self.width)

    def resized(self, size: int) -> "Blocks":
        """Return the same blocks, planned for another number of particles."""
        return Blocks(self.problem, Cells(self.rows, self.nodes, self.labels), size, self.width)

    def noise(self, of_rows: Noise) -> Noise:
        """Return a source for each block, given one for each of the problem's rows."""
        rows, nodes = (self.problem.tensor(each[self.first]) for each in (self.rows, self.nodes))
        return of_rows[rows].fork(nodes)

    def by_slot(self, of_node: NDArray, padding: int) -> NDArray:
        """Look a number up for each slot's node, with the shape (n_blocks, width)."""
        table = np.full(self.n_slots, padding, of_node.dtype)
        table[self.slots[self.unknown]] = of_node[self.nodes[self.unknown]]
        return table.reshape(-1, self.width)

    def new_values(self, n_particles: int) -> Tensor:
        """Return zeros for each slot's particles, and for the slot of known cells."""
        return self.problem.x.new_zeros(self.n_slots + 1, n_particles)

    @cached_property
    def n_levels(self) -> Tensor:
        """For each slot: the number of categories, 0 for a number and -1 for padding."""
        n_levels = np.array([axis.n_levels for axis in self.problem.flow.axes.axes])
        return self.problem.tensor(self.by_slot(n_levels, -1))[..., None]

    @cached_property
    def steps(self) -> list[list[Factors]]:
        """The factors of each block's first unknown cell, then of its second, and so on."""
        cells = np.flatnonzero(self.unknown)
        cells = cells[self.ranks[cells].argsort(kind="stable")]
        by_rank = np.split(cells, np.flatnonzero(np.diff(self.ranks[cells])) + 1)
        return [list(self.factors(own, self.size)) for own in by_rank]

    def known(self, n_particles: int) -> Iterator[tuple[Factors, Tensor]]:
        """Yield the factors of the known cells, with their folded values."""
        for factors, value in self._known:
            yield factors, factors.fold(value.expand(-1, n_particles))

    @cached_property
    def _known(self) -> list[tuple[Factors, Tensor]]:
        values = self.problem.x[self.problem.tensor(self.rows), self.problem.tensor(self.nodes)]
        parts = self.factors(np.flatnonzero(~self.unknown), self.size)
        return [(factors, values[factors.cell, None]) for factors in parts]
