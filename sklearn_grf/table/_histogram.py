"""One distribution for each row, as probabilities that are spread evenly over intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

# An interval this much narrower than the distribution is a point, or its density would swamp the
# others' in their running sum.
_POINT = 1e-7


@dataclass(frozen=True)
class Histogram:
    """Intervals that may overlap or be single points, in arrays of shape (n_rows, size).

    Parameters
    ----------
    lower, upper : ndarray
    mass : ndarray
        Each row sums to 1.
    step, origin : float
        The grid that numbers lie on, if any. An interval then stands for the grid points in it.
    """

    lower: NDArray
    upper: NDArray
    mass: NDArray
    step: float = 0.0
    origin: float = 0.0

    def mean(self) -> NDArray:
        """Return each row's mean."""
        middle = (self.lower + self.upper) / 2
        # About the likeliest interval, so that a certain value comes back exactly.
        mode = np.take_along_axis(middle, self.mass.argmax(axis=1)[:, None], 1)
        return mode[:, 0] + (self.mass * (middle - mode)).sum(axis=1)

    def std(self) -> NDArray:
        """Return each row's standard deviation, with Sheppard's correction for the grouping."""
        offset, width = (
            (self.lower + self.upper) / 2 - self.mean()[:, None],
            self.upper - self.lower,
        )
        return np.sqrt((self.mass * (offset**2 - width**2 / 12)).sum(axis=1).clip(min=0))

    def cdf(self, v: NDArray) -> NDArray:
        """Return the probability of at most `v`, which has shape (n_rows, n_values)."""
        if self.step:
            below = np.floor((v - self.origin) / self.step + 1e-6)
            v = np.maximum(v, self.origin + (below + 0.5) * self.step)
        x, cumulative = self._outline
        return _interpolate(v, x, cumulative, "right")

    def quantile(self, q: NDArray) -> NDArray:
        """Invert `cdf`, but for rounding to the grid."""
        x, cumulative = self._outline
        return _interpolate(q.clip(min=1e-300), cumulative, x, "left")

    @cached_property
    def _outline(self) -> tuple[NDArray, NDArray]:
        """Return the corners of the distribution function. A jump has two at one place."""
        width = self.upper - self.lower
        is_point = width <= _POINT * self.std()[:, None]
        reach = np.where(is_point, 0, self.step / 2)
        lower, upper = self.lower - reach, np.where(is_point, self.lower, self.upper + reach)
        density = np.divide(self.mass, upper - lower, np.zeros_like(width), where=~is_point)
        ends = np.stack([lower, upper], axis=2).reshape(len(lower), -1)
        order = ends.argsort(axis=1, kind="stable")

        def at_ends(first: NDArray, last: NDArray) -> NDArray:
            return np.take_along_axis(np.stack([first, last], 2).reshape(ends.shape), order, 1)

        x, rise = at_ends(lower, upper), at_ends(np.zeros_like(width), self.mass * is_point)
        rise[:, 1:] += at_ends(density, -density).cumsum(axis=1)[:, :-1].clip(min=0) * np.diff(x)
        cumulative = rise.cumsum(axis=1)
        return x, cumulative / cumulative[:, -1:]


def _interpolate(v: NDArray, x: NDArray, y: NDArray, side: str) -> NDArray:
    """Do as `numpy.interp` for each row, with `side` deciding at a jump."""
    place = torch.searchsorted(torch.from_numpy(x), torch.tensor(v).contiguous(), side=side).numpy()
    before, after = (place - 1).clip(min=0), place.clip(max=x.shape[1] - 1)
    x0, x1, y0, y1 = (np.take_along_axis(a, i, 1) for a in (x, y) for i in (before, after))
    fraction = np.divide(v - x0, x1 - x0, np.zeros(v.shape), where=x1 > x0)
    return np.where(np.isnan(v), np.nan, y0 + fraction * (y1 - y0))
