"""Where the training rows lie, which is where an amortised posterior can be trusted."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

# Enough rows, and enough principal directions, to describe their spread.
_ROWS, _MAX_DIRECTIONS = 10_000, 32
# Added to each variance of standardised columns, so that a near-exact relation is not enforced.
_RIDGE = 1e-3
# A row is far at this many times the greatest distance in training, and further in a small table.
_FACTOR, _SMALL_ROWS = 2.0, 100


class Domain(NamedTuple):
    """An ellipsoid around standardised rows: Mahalanobis's distance under probabilistic PCA.

    Attributes
    ----------
    centre : ndarray of shape (n_columns,)
    directions : ndarray of shape (n_directions, n_columns)
    variances : ndarray of shape (n_directions + 1,)
        Along each direction, and last along any other.
    radius : float
    """

    centre: NDArray
    directions: NDArray
    variances: NDArray
    radius: float

    @classmethod
    def of(cls, x: NDArray) -> "Domain":
        """Fit the shape to half of the distinct rows, and the size to all of them."""
        x = x[~pd.DataFrame(x).duplicated().to_numpy()]
        half = x[: min((len(x) + 1) // 2, _ROWS)].astype(np.float64)
        centre, size = half.mean(axis=0), min(x.shape[1], _MAX_DIRECTIONS, len(half))
        _, values, directions = randomized_svd(half - centre, size, random_state=0)
        variances = values**2 / len(half)
        rest = max(half.var(axis=0).sum() - variances.sum(), 0) / max(x.shape[1] - size, 1)
        shape = cls(centre, directions, np.append(variances, rest) + _RIDGE, 1.0)
        farthest = max(
            shape.distance(part).max() for part in np.split(x, range(_ROWS, len(x), _ROWS))
        )
        return shape._replace(radius=float(farthest * (_FACTOR + _SMALL_ROWS / len(x))))

    def distance(self, x: NDArray) -> NDArray:
        """Return how far out each row lies, where 1 is the edge."""
        along = (x - self.centre) @ self.directions.T
        across = np.square(x - self.centre - along @ self.directions).sum(axis=1)
        squares = np.column_stack([along**2, across]) / self.variances
        return np.sqrt(squares.sum(axis=1)) / (self.radius + 1e-9)
