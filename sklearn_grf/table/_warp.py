"""A monotone map per column, which brings it to unit scale and straightens a skewed one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

_MAX_VOTERS = 30


@dataclass(frozen=True)
class Warp:
    """The map ``(log(x - lower) - log(upper - x) - centre) / scale``.

    An infinite pole drops its term, and with both infinite the map is linear. Outside
    [start, stop] it goes on along its tangent, so it covers the real line and never overflows.
    """

    lower: float = -np.inf
    upper: float = np.inf
    start: float = -np.inf
    stop: float = np.inf
    centre: float = 0.0
    scale: float = 1.0

    @property
    def is_linear(self) -> bool:
        return self.lower == -np.inf and self.upper == np.inf

    def __call__(self, x: NDArray) -> NDArray:
        if not self.is_linear:
            inner = np.clip(x, self.start, self.stop)
            x = self._bend(inner) + self._slope(inner) * (x - inner)
        return (x - self.centre) / self.scale

    def log_slope(self, x: NDArray) -> NDArray:
        """Return the log of the derivative."""
        if self.is_linear:
            return np.full_like(x, -np.log(self.scale))
        return np.log(self._slope(np.clip(x, self.start, self.stop)) / self.scale)

    def inverse(self, value: NDArray) -> NDArray:
        """Return the x whose image is `value`."""
        bent = value * self.scale + self.centre
        if self.is_linear:
            return bent
        inner = np.clip(bent, *self._bend(np.array([self.start, self.stop])))
        if self.upper == np.inf:
            x = self.lower + np.exp(inner)
        elif self.lower == -np.inf:
            x = self.upper - np.exp(-inner)
        else:
            x = self.lower + (self.upper - self.lower) / (1 + np.exp(-inner))
        x = np.clip(x, self.start, self.stop)
        return x + (bent - inner) / self._slope(x)

    def standardized(self, x: NDArray) -> "Warp":
        """Return this warp with the centre and scale of x, on which outliers have no say."""
        bent = replace(self, centre=0.0, scale=1.0)(x)
        low, high = np.quantile(bent, [0.02, 0.98], method="nearest")
        if high > low:
            bent = np.clip(bent, low - (high - low) / 2, high + (high - low) / 2)
        centre = bent[0] + np.mean(bent - bent[0])
        size = np.abs(bent - centre).max()
        scale = size * np.std((bent - centre) / size) if size else abs(centre) or 1.0
        return replace(self, centre=float(centre), scale=float(scale))

    def _bend(self, x: NDArray) -> NDArray:
        above = np.log(x - self.lower) if self.lower > -np.inf else 0
        return above - (np.log(self.upper - x) if self.upper < np.inf else np.zeros(()))

    def _slope(self, x: NDArray) -> NDArray:
        return 1 / (x - self.lower) + 1 / (self.upper - x)


def warp_onto(lower: float, upper: float, x: NDArray) -> Warp:
    """Return a warp from the interval that holds x onto the line."""
    nearest = min(x.min() - lower, upper - x.max())
    reach = 3 * max(np.ptp(x), nearest)
    start, stop = x.min() - reach, x.max() + reach
    if lower > -np.inf:
        start = max(lower + 1e-12 * nearest, np.nextafter(lower, np.inf))
    if upper < np.inf:
        stop = min(upper - 1e-12 * nearest, np.nextafter(upper, -np.inf))
    return Warp(lower, upper, float(start), float(stop))


def propose_log(x: NDArray, low: float, high: float, resolution: float) -> Warp | None:
    """Return the shifted logarithm that makes x most Gaussian, if it gains enough.

    `low` and `high` are the column's extremes, and `resolution` is the least shift.
    """
    if len(x) < 20:
        return None
    bulk = np.quantile(x, np.linspace(0.005, 0.995, min(len(x), 400))[1:-1])
    if bulk[0] == bulk[-1]:
        return None
    mirrored = bulk.mean() < np.median(bulk)
    distance = high - bulk if mirrored else bulk - low
    unit = np.median(distance) or distance.mean()
    distance = distance / unit
    shifts = np.maximum(np.geomspace(1e-3, 10, 25), max(resolution / unit, distance.min() / 4))
    logs = np.log(distance + shifts[:, None])
    gains = np.log(distance.std() / logs.std(axis=1)) - logs.mean(axis=1)
    if gains.max() < 0.08 + 4 / len(x):
        return None
    shift, reach = float(shifts[gains.argmax()] * unit), float(3 * distance.max() * unit)
    if mirrored:
        return Warp(upper=high + shift, start=high - reach, stop=high + shift / 2)
    return Warp(lower=low - shift, start=low - shift / 2, stop=low + reach)


def elect(
    plain: NDArray, bent: NDArray, log_ratio: NDArray, parents: Sequence[Sequence[int]]
) -> NDArray:
    """Return which proposed warps to use, so that a relation that is linear as given stays so.

    Each family of a node and its parents is fitted by a line twice, as given and with all its
    warps, and casts the difference in log-likelihood as a vote on each member.

    Parameters
    ----------
    plain, bent : ndarray of shape (n_rows, n_columns)
        Standardised values without and with the proposed warps. NaN where there is no number.
    log_ratio : ndarray of shape (n_rows, n_columns)
        The log of the slope of `bent` in `plain`. NaN at a point mass, which has no density.
    parents : sequence of sequences of int
        For each column.
    """
    usable = np.abs(bent) < 6
    numeric, proposed = usable.any(axis=0), (np.abs(log_ratio) > 0).any(axis=0)
    votes = np.zeros(len(parents))
    for node, own in enumerate(parents):
        family = [node, *[parent for parent in own if numeric[parent]][-_MAX_VOTERS:]]
        if not proposed[family].any():
            continue
        smooth = ~np.isnan(log_ratio[:, node])
        rows = usable[:, family].all(axis=1) & smooth
        if rows.sum() < 10 + 2 * len(family):
            family, rows = [node], usable[:, node] & smooth
        if rows.sum() >= 10:
            cells = np.ix_(rows, family)
            gain = _entropy(plain[cells]) - _entropy(bent[cells]) + log_ratio[rows, node].mean()
            votes[family] += gain
    return votes > 0


def _entropy(family: NDArray) -> float:
    """Estimate the entropy of the first column's residual from a line through the others.

    It is mostly free of any assumed shape, since the flow can learn one, and a little Gaussian,
    since that shape is the easiest.
    """
    centred = family - family.mean(axis=0)
    target, design = centred[:, 0], centred[:, 1:]
    residual = np.sort(target - design @ np.linalg.lstsq(design, target)[0])
    lag = int(np.sqrt(len(residual)))
    spacings = (residual[lag:] - residual[:-lag]) * len(residual) / lag
    return 0.8 * np.log(spacings + 1e-9).mean() + 0.2 * np.log(residual.std() + 1e-9)
