"""A numeric column: its ties, its warp and the range that its draws keep to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from sklearn_grf.nn.nodes import BIN_RANGE, Axis, Indicator
from sklearn_grf.nn.warp import Warp, warp_onto
from sklearn_grf.table._sentinels import Squeeze, find_sentinels
from sklearn_grf.table._ties import FEW_VALUES, Ties, find_ties

Interval = tuple[float, float]

LINE = (-np.inf, np.inf)

# How far a bin that ends the axis is widened, so that it takes in the whole tail beyond.
_REACH = 8.0
# A bin whose excess takes up this many standard deviations is a point mass: an eighth of the rows
# in the middle of a column, or 3% at an end.
_POINT_MASS = 0.3
# A bin at a bound with this share of the rows stands for the tail beyond, as under censoring.
_CENSORED = 0.04
# An end is judged by its last so many values. They span a third as much as the next 60 if they are
# uniform, and 2.5 times as much if Gaussian. The end is abrupt below this ratio.
_END_ROWS, _ABRUPT = 20, 0.6
# A Gaussian within this many standard deviations of zero would have crossed it in 160 rows.
_NEAR_ZERO = 2.5
# Children get an indicator for at most this many point masses of a column.
_MAX_INDICATORS = 3


@dataclass(frozen=True)
class Number:
    """How a numeric column becomes standardised values.

    Parameters
    ----------
    declared : str or pair of float
        The type that the user gave, or "auto".
    ties : Ties
    warp : Warp
    bounds : pair of float
        Where the data pile up against a limit. Draws stay inside, even under an intervention.
    usual : pair of float
        A range that no training value left. Draws stay inside, unless under an intervention.
    seen : pair of float
        The least and greatest training value.
    censored : pair of bool
        Whether the bin at each bound holds so many rows that it stands for the tail beyond.
    shares : ndarray, optional
        For an ordinal column, the share of the rows in each segment.
    squeeze : Squeeze, optional
        The first step of encoding, if there are sentinels. All other fields describe its image.
    """

    declared: str | Interval
    ties: Ties
    warp: Warp
    bounds: Interval
    usual: Interval
    seen: Interval
    censored: tuple[bool, bool]
    shares: NDArray | None = None
    squeeze: Squeeze | None = None

    @classmethod
    def fit(
        cls, x: NDArray, declared: str | Interval, natural: NDArray, may_squeeze: bool = True
    ) -> "Number":
        """Describe finite values, with a linear warp unless a support is declared.

        Ties and bounds are those of the values that are `natural`, and not set by an experiment.
        """
        support, x = support_of(declared), np.abs(x) if declared == "symmetric" else x
        may_squeeze = may_squeeze and declared in ("auto", "mixed", "discrete")
        squeeze = find_sentinels(x) if may_squeeze else None
        whole = x if squeeze is None else squeeze(x)
        x, least, greatest = (
            np.sort(whole[natural] if natural.any() else whole),
            whole.min(),
            whole.max(),
        )
        n_values = 1 + int(np.count_nonzero(np.diff(x)))
        crowded = _is_crowded(x, n_values), _is_crowded(-x[::-1], n_values)
        kind = declared if declared in ("continuous", "mixed", "discrete") else "auto"
        ties = find_ties(x, str(kind), crowded)
        floor, ceiling = (
            _bound(x, ties, crowded[0], support[0]),
            -_bound(-x[::-1], ties, crowded[1], -support[1]),
        )
        is_open = support != LINE and support[0] < least and greatest < support[1]
        warp = warp_onto(*support, whole) if is_open else Warp()
        usual = (0.0 if x[0] >= 0 else -np.inf, 0.0 if x[-1] <= 0 else np.inf)
        if ties.kind in ("discrete", "constant"):
            usual = (float(x[0]), float(x[-1]))
        in_bin = ~np.isnan(ties.atoms[ties.segment(x[[0, -1]])])
        is_excess = ties.excess_mass[ties.segment(x[[0, -1]])] > 0
        full = np.array([np.mean(x == x[0]), np.mean(x == x[-1])]) > _CENSORED
        censored = in_bin & (is_excess | full) & (x[[0, -1]] == (floor, ceiling))
        shares = None
        if ties.kind == "discrete" and n_values <= FEW_VALUES:
            censored = x[[0, -1]] == (floor, ceiling)
            shares = np.bincount(ties.segment(x), minlength=len(ties.atoms)) / (len(x) + 1)
        return cls(
            declared,
            ties,
            warp.standardized(whole),
            bounds=(floor, ceiling),
            usual=usual,
            seen=(float(least), float(greatest)),
            censored=(bool(censored[0]), bool(censored[1])),
            shares=shares,
            squeeze=squeeze,
        )

    @property
    def type(self) -> str | Interval:
        """The declared support, or else the kind of ties."""
        return self.declared if support_of(self.declared) != LINE else self.ties.kind

    @property
    def is_plain(self) -> bool:
        """Whether the warp and its slope are all that encoding takes."""
        is_exact = self.warp.is_linear or not len(self.ties.edges)
        return is_exact and support_of(self.declared) == LINE and not self.squeeze

    def is_smooth(self, x: NDArray) -> NDArray:
        """Return where a value is not a point mass."""
        return self.ties.excess_mass[self.ties.segment(x)] < _POINT_MASS

    def excess(self, x: NDArray) -> NDArray:
        """Return how far each value lies beyond the training range, in lengths of that range."""
        low, high = self.warp(np.array(self.seen))
        value = self.encode(x)[0]
        return np.maximum(low - value, value - high) / max(high - low, 1e-9)

    def snap(self, x: NDArray) -> NDArray:
        """Move numbers onto the grid."""
        if self.squeeze is None:
            return self.ties.snap(x, always=True)
        return self.squeeze.inverse(self.ties.snap(self.squeeze(x), always=True), snap=True)

    def with_warp(self, warp: Warp) -> "Number":
        return replace(self, warp=warp)

    def encode(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """Return the standardised values, and what to add to their log-density."""
        symmetric = self.declared == "symmetric"
        x = np.abs(x) if symmetric else x
        first = self.squeeze.log_slope(x) if self.squeeze else -np.log(2) * symmetric
        x = self.squeeze(x) if self.squeeze else x
        log_slope = self.warp.log_slope(x)
        if len(self.ties.edges):
            # A bin's density is its probability over its width, so it takes the mean slope.
            in_bin = self._bin_slopes[self.ties.segment(x)]
            log_slope = np.where(np.isnan(in_bin), log_slope, in_bin)
        return self.warp(x), log_slope + first

    def decode(self, value: NDArray, *, snap: bool, usual: bool) -> NDArray:
        """Invert `encode`, on request onto the grid and into the usual range."""
        x = self.warp.inverse(value)
        if usual and self.usual != LINE:
            inside = np.clip(x, *self.usual)
            x = np.clip(2 * inside - x, *self.usual) if self.ties.step == 0 else inside
        x = self.ties.snap(x, always=snap)
        limits = self.bounds if snap else support_of(self.declared)
        if limits != LINE:
            x = np.clip(x, *limits)
        x = self.squeeze.inverse(x, snap) if self.squeeze else x
        return np.maximum(x, np.finfo(np.float32).tiny) if self.declared == "positive" else x

    def axis(self) -> Axis:
        """Lay the column out on the axis that its distribution is defined on."""
        ties = self.ties
        with np.errstate(invalid="ignore"):
            ends = np.where(np.isinf(self.bounds), self.bounds, self.warp(np.array(self.bounds)))
        edges, atoms, room = self.warp(ties.edges), self.warp(ties.atoms), ties.excess_mass.copy()
        if not len(edges):
            return Axis(floor=ends[0], ceiling=ends[1], point_masses=self._indicators())
        outer = ties.segment(np.array(self.bounds))
        if self.shares is not None:
            room[1:-1] = _ordinal_widths(self.shares[1:-1]) - np.diff(edges)
        room[outer] = np.where(self.censored, _REACH + np.minimum(room[outer], 0), room[outer])
        room[outer[0]] += _REACH * (all(self.censored) and outer[0] == outer[1])
        offsets = np.cumsum(room)
        middle = np.searchsorted(edges, 0)
        offsets -= offsets[middle] - room[middle] / 2
        positions = edges + offsets[:-1]
        # A bound in a bin lies at the bin's outer border.
        in_bin = ~np.isnan(atoms[outer])
        borders = positions[np.clip(outer + np.array([-1, 0]), 0, len(edges) - 1)]
        floor, ceiling = np.where(in_bin, borders, ends + offsets[outer])
        core = np.where(self.censored, [floor + _REACH - 0.5, ceiling - _REACH + 0.5], LINE)

        near = np.flatnonzero(np.abs(edges) < BIN_RANGE / 2)
        if len(near) < 2:
            return Axis()
        edges, positions = edges[near], positions[near]
        atoms = np.pad(atoms[near[1:]], 1, constant_values=np.nan)
        return Axis(
            0, edges, positions, atoms, floor, ceiling, tuple(core), ties.strict, self._indicators()
        )

    def _indicators(self) -> tuple[Indicator, ...]:
        """Return a ramp across each range that was squeezed, and a mark of each other point mass.

        With the ramps, a line in the features can be a line in the raw value.
        """
        found, ties = [], self.ties
        masses = np.argsort(-ties.excess_mass, kind="stable")[:_MAX_INDICATORS]
        masses = masses[(ties.excess_mass[masses] >= _POINT_MASS) & (self.shares is None)]
        if self.squeeze:
            far = self.squeeze(self.squeeze.sentinels)
            masses = np.setdiff1d(masses, ties.segment(far))
            ends = self.warp(self.squeeze.images).reshape(-1, 2)
            for (low, high), value in zip(ends.tolist(), self.warp(far), strict=True):
                start, stop = (low, 1e30) if value > low else (-1e30, high)
                found.append(Indicator(start, stop, 1 / (high - low)))
        for segment in masses:
            low, high = self.warp(ties.edges[segment - 1 : segment + 1]).tolist()
            found.append(Indicator(low, high, 10 / (high - low)))
        return tuple(found)

    @cached_property
    def _bin_slopes(self) -> NDArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = np.log(np.diff(self.warp(self.ties.edges)) / np.diff(self.ties.edges))
        return np.where(np.isnan(self.ties.atoms), np.nan, np.pad(slopes, 1))


def support_of(declared: Any) -> Interval:
    """Return the interval that a declared type confines values (or their size) to."""
    if isinstance(declared, tuple):
        return declared
    return (0.0, np.inf) if declared in ("positive", "symmetric") else LINE


def _ordinal_widths(shares: NDArray) -> NDArray:
    """Return the widths that give bins these shares of a standard normal distribution."""
    borders = ndtri(np.r_[0, np.cumsum(shares)] + (1 - shares.sum()) / 2)
    seen = np.flatnonzero(shares)
    widths = np.full(len(shares), 0.5)
    widths[seen[0] : seen[-1] + 1] = np.diff(borders)[seen[0] : seen[-1] + 1].clip(min=1e-4)
    return widths


def _is_crowded(ordered: NDArray, n_values: int) -> bool:
    """Return whether sorted values end abruptly at their least, rather than thin out."""
    n_tied = np.searchsorted(ordered, ordered[0], side="right")
    if n_values <= 2 or n_tied >= min(
        3 if n_values <= FEW_VALUES else _END_ROWS, max(2, len(ordered) / _END_ROWS)
    ):
        return True
    if len(ordered) < _END_ROWS**2:
        return False
    first, middle, last = ordered[[0, _END_ROWS, 4 * _END_ROWS]]
    return bool(middle - first < _ABRUPT * (last - middle))


def _bound(ordered: NDArray, ties: Ties, crowded: bool, declared: float) -> float:
    """Return the lower bound that sorted values show evidence of."""
    if crowded:
        spacing = (
            0 if ties.step else (ordered[min(_END_ROWS, len(ordered) - 1)] - ordered[0]) / _END_ROWS
        )
        floor = ordered[0] - spacing * (ordered[:2][-1] > ordered[0])
        return float(max(floor, declared, 0 if ordered[0] >= 0 else -np.inf))
    low, middle = np.quantile(ordered, [0.16, 0.5])
    return (
        max(0.0, declared) if ordered[0] >= 0 and middle < _NEAR_ZERO * (middle - low) else declared
    )
