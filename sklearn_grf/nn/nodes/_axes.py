"""How a node's values lie on the axis that its distribution is defined on.

A *value* is standardised, and is what a node's children read. A distribution describes a
*position* on a latent scale, as in an ordinal probit model. For a plain column the two are the
same. Ties cut the axis into segments: a *bin* is an interval of positions whose whole probability
belongs to one tied value, its *atom*. In a *continuous segment*, positions are linear in values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

#: Bins lie within this distance of zero, as values and as positions.
BIN_RANGE = 2000.0
# A draw up to about this far past a bound is reflected, and one much further ends at the bound.
_REFLECTED = 0.3


class Indicator(NamedTuple):
    """The feature that rises at this `slope` from 0 at `start` to 1, and falls to 0 at `stop`."""

    start: float = 0.0
    stop: float = 0.0
    slope: float = 0.0  # 0 stands for the value itself

    @classmethod
    def of_level(cls, code: int) -> "Indicator":
        """Return the indicator of one category."""
        return cls(code - 1.0, code + 1.0, 1.0)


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
    atoms : ndarray of shape (n_segments,)
        The tied value of each bin, and NaN for a continuous segment. The outer ones are such.
    floor, ceiling : float
        The positions that draws stay between.
    core : pair of float
        The part of the axis that data lie on. A bin that stands for a whole tail goes beyond.
    strict : bool, default=False
        Whether the atoms are the only values that occur in bins.
    point_masses : tuple of Indicator
        What children read beside the value, since a point mass may mean something else.
    """

    n_levels: int = 0
    edges: NDArray = field(default_factory=lambda: np.empty(0))
    positions: NDArray = field(default_factory=lambda: np.empty(0))
    atoms: NDArray = field(default_factory=lambda: np.full(1, np.nan))
    floor: float = -np.inf
    ceiling: float = np.inf
    core: tuple[float, ...] = (-np.inf, np.inf)
    strict: bool = False
    point_masses: tuple[Indicator, ...] = ()

    @property
    def indicators(self) -> list[Indicator]:
        """The features that a child reads."""
        levels = list(map(Indicator.of_level, range(self.n_levels)))
        return levels or [Indicator(), *(Indicator(*each) for each in self.point_masses)]

    @property
    def has_bins(self) -> bool:
        return len(self.edges) > 0

    @property
    def is_bounded(self) -> bool:
        return self.floor > -np.inf or self.ceiling < np.inf


class Span(NamedTuple):
    """The positions that a value stands for: a bin, or a point with equal ends."""

    lower: Tensor
    upper: Tensor
    fraction: Tensor  # how far up its bin the value lies
    log_width: Tensor  # the bin's width in values; for a point, the value's slope in the position
    is_bin: Tensor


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
        nodes = torch.from_numpy(np.repeat(np.arange(len(axes)), [len(a.atoms) for a in axes]))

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
        is_bin = lower < upper
        point = torch.addcdiv(offset, value, width)
        return Span(
            torch.where(is_bin, lower, point),
            torch.where(is_bin, upper, point),
            ((value - left) / width).clamp(0, 1),
            width.log(),
            is_bin,
        )

    def core(self, nodes: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, ...]:
        """Return the ends of a span, with a bin that stands for a tail cut down to its start."""
        *_, first, last = self.bounds[nodes].unbind(-1)
        is_bin = lower < upper
        return tuple(end.clamp(first, last).where(is_bin, end) for end in (lower, upper))

    def bin(self, nodes: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return the ends of the bin around each position, which are equal if there is none."""
        lower, upper, *_ = self._find(self.position_keys, nodes, position)
        return lower, upper

    def value(self, nodes: Tensor, position: Tensor, fraction: Tensor) -> Tensor:
        """Invert `span`, given any position in the span."""
        lower, upper, left, width, offset, atom = self._find(self.position_keys, nodes, position)
        inside = torch.where(self.bounds[nodes, 2] > 0, atom, left + fraction * width)
        return torch.where(lower < upper, inside, (position - offset) * width)

    def project(self, nodes: Tensor, position: Tensor) -> Tensor:
        """Project drawn positions onto the support: within the bounds, and on the grid."""
        floor, ceiling, *_ = self.bounds[nodes].unbind(-1)
        inside = position.clamp(floor, ceiling)
        # A draw just outside is reflected, which makes no ties; one far outside ends at the bound.
        excess = (position - inside).clamp(-100, 100)
        reflected = excess / (1 + (excess / _REFLECTED).square()) + 1e-5 * excess.sign()
        position = (inside - reflected).clamp(floor, ceiling)
        lower, upper, _, width, offset, atom = self._find(self.position_keys, nodes, position)
        return torch.where(lower < upper, atom, (position - offset) * width)

    def _find(self, keys: Tensor, nodes: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        index = torch.searchsorted(keys, _keys(nodes, x.detach()).contiguous(), right=True) - 1
        return nn.functional.embedding(index, self.segments).unbind(-1)


def _keys(nodes: Tensor, x: Tensor) -> Tensor:
    """Order by node and then by number, so that one sorted table serves all nodes."""
    return (nodes << 43) + (x.clamp(-2 * BIN_RANGE, 2 * BIN_RANGE) * 2**30).long()


def _segments(axis: Axis) -> NDArray:
    """Tabulate each segment's lower and upper position, left edge, width, offset and atom."""
    edges, positions = (
        np.pad(each, 1, mode="edge") if axis.has_bins else np.zeros(2)
        for each in (axis.edges, axis.positions)
    )
    is_bin, width, length = ~np.isnan(axis.atoms), np.diff(edges), np.diff(positions)
    slope = np.divide(
        width, length, out=np.ones_like(width), where=np.minimum(width, length) > 1e-9
    )
    width = np.where(is_bin, width, slope)
    return np.column_stack(
        [
            positions[:-1],
            np.where(is_bin, positions[1:], positions[:-1]),
            edges[:-1],
            width,
            positions[:-1] - edges[:-1] / np.where(width > 0, width, 1),
            np.nan_to_num(axis.atoms),
        ]
    )
