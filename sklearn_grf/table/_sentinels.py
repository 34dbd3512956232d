"""Bring a code such as -999 next to the rest of its column, where a smooth model can reach it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.table._ties import FEW_VALUES, find_ties

# A far value is a code or a dose, and no outlier, if it has this many rows and this share of them.
# Beyond the last share it is the column's bulk.
_MIN_ROWS, _MIN_SHARE, _MAX_SHARE = 3, 0.001, 0.3
# An empty range is shortened to one step of the grid, or else to this share of the bulk's range.
_SHORTENED = 0.01
# Far is beyond the others' range, or so many times it where they are a few levels such as doses.
_FAR_FROM_LEVELS = 10


@dataclass(frozen=True)
class Squeeze:
    """A rising map of slope 1, but for the empty ranges before far tied values, which it shortens.

    Parameters
    ----------
    knots, images : ndarray of shape (2 * n_ranges,)
        The ends of the ranges, before and after.
    sentinels : ndarray of shape (n_ranges,)
        The far values.
    """

    knots: NDArray
    images: NDArray
    sentinels: NDArray

    def __call__(self, x: NDArray) -> NDArray:
        return _piecewise(x, self.knots, self.images)

    def log_slope(self, x: NDArray) -> NDArray:
        """Return the log of the derivative."""
        slopes = np.pad(np.log(np.diff(self.images) / np.diff(self.knots)), 1)
        return slopes[np.searchsorted(self.knots, x)]

    def inverse(self, image: NDArray, snap: bool) -> NDArray:
        """Invert the map. With `snap`, what falls in such a range goes to the bulk's side of it."""
        ends = self.images.reshape(-1, 2)
        for (low, high), sentinel in zip(ends, self(self.sentinels), strict=True):
            back = (high - low) * np.sign(low - sentinel)
            image = np.where(snap & (low < image) & (image < high), image + back, image)
        x = _piecewise(image, self.images, self.knots)
        for width, sentinel in zip(np.diff(ends)[:, 0], self.sentinels, strict=True):
            x = np.where(np.abs(x - sentinel) < (0.5 if snap else 1e-6) * width, sentinel, x)
        return x


def find_sentinels(x: NDArray) -> Squeeze | None:
    """Return the map for up to three repeated values at each end that lie far from the rest."""
    values, counts = np.unique(x, return_counts=True)
    is_tied = (counts >= max(_MIN_ROWS, _MIN_SHARE * len(x))) & (counts < _MAX_SHARE * len(x))
    first, last = 0, len(values) - 1
    # Sentinels at the lower end must not widen the range that the upper ones are measured by.
    upper = values[3:] if len(values) > 9 else values
    for size in range(1, 4):
        if len(values) > size + 1 and is_tied[-size:].all() and _is_far(upper, size):
            last = len(values) - 1 - size
    for size in range(1, 4):
        if last > size and is_tied[:size].all() and _is_far(-values[last::-1], size):
            first = size
    if last - first == len(values) - 1:
        return None
    bulk = np.repeat(values[first : last + 1], counts[first : last + 1])
    width = find_ties(bulk, "auto", (True, True)).step or _SHORTENED * np.ptp(bulk)
    empty = np.r_[0:first, last : len(values) - 1]
    empty = empty[np.diff(values)[empty] > 2 * width]
    if not len(empty):
        return None
    knots = np.column_stack([values[empty] + width / 2, values[empty + 1] - width / 2]).ravel()
    lengths = np.diff(knots)
    lengths[::2] = width
    images = np.r_[0, np.cumsum(lengths)]
    # The bulk stays where it is.
    anchor = max(2 * int(np.count_nonzero(empty < first)) - 1, 0)
    return Squeeze(knots, images - images[anchor] + knots[anchor], values[empty + (empty >= last)])


def _is_far(ordered: NDArray, size: int) -> bool:
    """Return whether the last `size` values lie beyond a distance that dwarfs the others' range."""
    rest = ordered[:-size]
    return bool(
        ordered[-size] - rest[-1]
        > (1 if len(rest) > FEW_VALUES else _FAR_FROM_LEVELS) * np.ptp(rest)
        > 0
    )


def _piecewise(x: NDArray, knots: NDArray, images: NDArray) -> NDArray:
    below, above = x + (images[0] - knots[0]), x + (images[-1] - knots[-1])
    return np.select([x <= knots[0], x >= knots[-1]], [below, above], np.interp(x, knots, images))
