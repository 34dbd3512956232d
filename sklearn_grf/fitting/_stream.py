"""A bounded, fair sample of all the chunks of a table, and the decision when to fit it anew.

The sample is kept by priority sampling (Duffield, Lund and Thorup, 2007), under which every
weighted sum over it is unbiased, whatever the order and size of the chunks.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.table import Data

# The sample holds this many values, but between so many rows. At 20,000 rows, a fit is within a few
# thousandths of a nat per node of one to any number.
_CAPACITY, _ROW_RANGE = 4_000_000, (20_000, 200_000)
# Rows that look like the fitted ones can wait until they add this share of the weight. So a stream
# of n rows takes about 10 log n fits, and waiting costs a tenth of the excess log loss.
_GROWTH = 0.1
# They look alike unless the mean of a column, or of their scores, is this many standard errors off.
_DRIFT = 4.0


@dataclass(frozen=True)
class Stream:
    """The rows that stand for a table so far.

    Parameters
    ----------
    sample : Data
        Raw rows, whose weights add up to those of all chunks.
    fitted : float
        The part of that weight that the model has learnt from.
    reference, waiting : ndarray of shape (3, n_statistics)
        The count, sum and sum of squares of some statistics of each row: for the fitted rows, and
        for those that came later.
    """

    sample: Data
    fitted: float = 0.0
    reference: NDArray | float = 0.0
    waiting: NDArray | float = 0.0

    def __reduce__(self) -> tuple:
        return type(None), ()  # a pickled model holds no rows

    def extended(self, chunk: Data, half_life: float | None, seed: int) -> "Stream":
        """Add a chunk. With a `half_life`, each weight halves whenever so many rows follow."""
        decay = 0.5 ** (np.arange(len(chunk), -1, -1) / (half_life or np.inf))
        old = replace(self.sample, weight=self.sample.weight * decay[0])
        sample = Data.join(old, replace(chunk, weight=chunk.weight * decay[1:]))
        size = np.clip(_CAPACITY // chunk.values.shape[1], *_ROW_RANGE)
        if len(sample) > size:
            rng = np.random.default_rng([seed, int(sample.weight.sum())])
            priority = sample.weight / (1 - rng.random(len(sample)))
            threshold = np.partition(priority, -size - 1)[-size - 1]
            sample = replace(sample, weight=sample.weight.clip(min=threshold))[priority > threshold]
        return replace(self, sample=sample, fitted=self.fitted * decay[0])

    def watching(self, statistics: NDArray) -> "Stream":
        """Take note of rows that the model has not learnt from."""
        return replace(self, waiting=self.waiting + _moments(statistics))

    def refitted(self, statistics: NDArray) -> "Stream":
        """Take note of a fit to the whole sample, given the statistics of some of its rows."""
        return Stream(self.sample, float(self.sample.weight.sum()), _moments(statistics))

    @property
    def has_grown(self) -> bool:
        """Whether enough rows are waiting to be worth a fit."""
        return bool(self.sample.weight.sum() >= (1 + _GROWTH) * self.fitted)

    @property
    def has_drifted(self) -> bool:
        """Whether the waiting rows differ from the fitted ones."""
        (n, total, squares), (m, later, _) = np.asarray(self.reference), np.asarray(self.waiting)
        variance = (squares / n - (total / n) ** 2 + 1e-9) * (1 / n + 1 / m)
        return bool(((later / m - total / n) ** 2 > _DRIFT**2 * variance).any())


def _moments(statistics: NDArray) -> NDArray:
    return np.stack([(statistics.astype(np.float64) ** k).sum(axis=0) for k in range(3)])
