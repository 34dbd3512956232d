"""How a node's values lie on the axis that its distribution is defined on.

A *value* is a standardised number, which is what a node's children read. A continuous
distribution describes a *position*. For a plain column the two are the same. Ties cut the axis
into segments: a *cell* is an interval of positions whose whole probability belongs to one tied
value, and a *stretch* is continuous, with positions that are its values plus an offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

#: Cells lie within this distance of zero, as values and as positions.
CELL_RANGE = 2000.0


@dataclass(frozen=True)
class Axis:
    """The axis of one node.

    Parameters
    ----------
    n_levels : int, default=0
        The number of categories, or 0 for a number. A category's value is its code, and the
        code `n_levels` stands for all unknown ones.
    edges, positions : ndarray of shape (n_segments - 1,)
        The borders between segments, as values and as positions.
    anchors : ndarray of shape (n_segments,)
        The tied value of each cell, and NaN for a stretch. The outer segments are stretches.
    floor, ceiling : float
        The positions that draws stay between.
    core : pair of float
        The part of the axis that data lie on. A cell that stands for a whole tail goes beyond.
    strict : bool, default=False
        Whether the anchors are the only values that occur in cells.
    """

    n_levels: int = 0
    edges: NDArray = field(default_factory=lambda: np.empty(0))
    positions: NDArray = field(default_factory=lambda: np.empty(0))
    anchors: NDArray = field(default_factory=lambda: np.full(1, np.nan))
    floor: float = -np.inf
    ceiling: float = np.inf
    core: tuple[float, ...] = (-np.inf, np.inf)
    strict: bool = False

    @property
    def has_cells(self) -> bool:
        return len(self.edges) > 0

    @property
    def is_bounded(self) -> bool:
        return self.floor > -np.inf or self.ceiling < np.inf


class Span(NamedTuple):
    """The positions that a value stands for: a cell, or a point with equal ends."""

    lower: Tensor
    upper: Tensor
    fraction: Tensor  # how far up its cell the value lies
    log_width: Tensor  # the cell's width in values
    is_cell: Tensor


class Axes(nn.Module):
    """The axes of all inputs, searched at once. Methods broadcast `nodes` against their input."""

    edge_keys: Tensor
    position_keys: Tensor
    segments: Tensor
    bounds: Tensor

    def __init__(self, axes: Sequence[Axis]):
        super().__init__()
        self.padding = len(axes)  # the number of the input of zeros that pads a stack
        self.axes = tuple(axes)
        nodes = torch.from_numpy(np.repeat(np.arange(len(axes)), [len(a.anchors) for a in axes]))

        def starts(borders: list[NDArray]) -> Tensor:
            padded = np.concatenate([np.append(-np.inf, each) for each in borders])
            return _keys(nodes, torch.from_numpy(padded))

        bounds = [(a.floor, a.ceiling, a.strict, *a.core) for a in axes]
        for name, table in {
            "edge_keys": starts([a.edges for a in axes]),
            "position_keys": starts([a.positions for a in axes]),
            "segments": torch.from_numpy(np.concatenate([_segments(a) for a in axes])).float(),
            "bounds": torch.tensor(bounds, dtype=torch.float32),
        }.items():
            self.register_buffer(name, table, persistent=False)

    def span(self, nodes: Tensor, value: Tensor) -> Span:
        """Return the positions that each value stands for."""
        lower, upper, left, width, offset, _ = self._find(self.edge_keys, nodes, value)
        is_cell = lower < upper
        point = value + offset
        return Span(
            torch.where(is_cell, lower, point),
            torch.where(is_cell, upper, point),
            ((value - left) / width).clamp(0, 1),
            width.log(),
            is_cell,
        )

    def core(self, nodes: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, ...]:
        """Return the ends of a span, with a cell that stands for a tail cut down to its start."""
        *_, first, last = self.bounds[nodes].unbind(-1)
        is_cell = lower < upper
        return tuple(end.clamp(first, last).where(is_cell, end) for end in (lower, upper))

    def cell(self, nodes: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return the ends of the cell around each position; they are equal in a stretch."""
        lower, upper, *_ = self._find(self.position_keys, nodes, position)
        return lower, upper

    def value(self, nodes: Tensor, position: Tensor, fraction: Tensor) -> Tensor:
        """Invert `span`, given any position in the span."""
        lower, upper, left, width, offset, anchor = self._find(self.position_keys, nodes, position)
        inside = torch.where(self.bounds[nodes, 2] > 0, anchor, left + fraction * width)
        return torch.where(lower < upper, inside, position - offset)

    def settle(self, nodes: Tensor, position: Tensor) -> Tensor:
        """Turn drawn positions into values that could occur: within bounds, and on the grid."""
        floor, ceiling, *_ = self.bounds[nodes].unbind(-1)
        inside = position.clamp(floor, ceiling)
        # A draw just outside is mirrored, which makes no ties; one far outside ends at the bound.
        excess = (position - inside).clamp(-100, 100)
        mirrored = excess / (1 + (excess / 0.3).square()) + 1e-5 * excess.sign()
        position = (inside - mirrored).clamp(floor, ceiling)
        lower, upper, _, _, offset, anchor = self._find(self.position_keys, nodes, position)
        return torch.where(lower < upper, anchor, position - offset)

    def _find(self, keys: Tensor, nodes: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        index = torch.searchsorted(keys, _keys(nodes, x.detach()).contiguous(), right=True) - 1
        return nn.functional.embedding(index, self.segments).unbind(-1)


def _keys(nodes: Tensor, x: Tensor) -> Tensor:
    """Order by node and then by number, so that one sorted table serves all nodes."""
    return (nodes << 43) + (x.clamp(-2 * CELL_RANGE, 2 * CELL_RANGE) * 2**30).long()


def _segments(axis: Axis) -> NDArray:
    """Tabulate each segment's lower and upper position, left edge, width, offset and anchor."""
    edges, positions = (
        np.pad(each, 1, mode="edge") if axis.has_cells else np.zeros(2)
        for each in (axis.edges, axis.positions)
    )
    is_cell = ~np.isnan(axis.anchors)
    return np.column_stack(
        [
            positions[:-1],
            np.where(is_cell, positions[1:], positions[:-1]),
            edges[:-1],
            np.where(is_cell, np.diff(edges), 1),
            positions[:-1] - edges[:-1],
            np.nan_to_num(axis.anchors),
        ]
    )
