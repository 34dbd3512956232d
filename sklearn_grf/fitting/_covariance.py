"""The mean and covariance of weighted rows, with missing values integrated out as Gaussians.

This is the EM algorithm of Dempster, Laird and Rubin (1977). It is consistent where values are
missing at random.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_MAX_STEPS, _TOLERANCE = 40, 1e-4
# Added to a correlation matrix's diagonal, so that more columns than rows can be inverted.
_RIDGE = 1e-3
# Rows are completed in batches of about this many entries of their conditional covariances.
_BATCH = 2**22


class Gaussian:
    """Columns brought to mean 0 and variance 1.

    Attributes
    ----------
    x : ndarray of shape (n_rows, n_columns)
        The standardised rows, with each missing value at its conditional mean.
    scale : ndarray of shape (n_columns,)
        The standard deviations that were divided out.
    covariance : ndarray of shape (n_columns, n_columns)
    """

    def __init__(self, x: NDArray, weight: NDArray):
        self.missing, self.weight = np.isnan(x), weight
        known = weight[:, None] * ~self.missing
        x = np.nan_to_num(x.astype(np.float64))
        self.x = (x - (known * x).sum(0) / known.sum(0).clip(1e-300)) * ~self.missing
        self.scale, self.covariance = np.ones(x.shape[1]), np.eye(x.shape[1])
        self._rescale(np.sqrt((known * self.x**2).sum(0) / known.sum(0).clip(1e-300)))
        for _ in range(_MAX_STEPS if self.missing.any() else 1):
            for rows, columns, mean, _ in self._conditionals(np.arange(len(x))):
                self.x[rows[:, None], columns] = mean
            self.x -= weight @ self.x / weight.sum()
            earlier, self.covariance = self.covariance, self.second_moments(np.arange(len(x)))
            self.covariance /= weight.sum()
            self._rescale(np.sqrt(self.covariance.diagonal()))
            if np.abs(self.covariance - earlier).max() < _TOLERANCE:
                break

    def second_moments(self, rows: NDArray) -> NDArray:
        """Return the expected weighted sum of some rows' outer products."""
        total = self.x[rows].T * self.weight[rows] @ self.x[rows]
        for own, columns, _, covariance in self._conditionals(rows):
            cells = columns[:, :, None], columns[:, None]
            np.add.at(total, cells, self.weight[own, None, None] * covariance)
        return total

    def completed(self, rng: np.random.Generator) -> NDArray:
        """Return the rows with one draw for each missing value."""
        x = self.x.copy()
        for rows, columns, mean, covariance in self._conditionals(np.arange(len(x))):
            noise = np.linalg.cholesky(covariance) @ rng.normal(size=(*mean.shape, 1))
            x[rows[:, None], columns] = mean + noise[..., 0]
        return x

    def _rescale(self, scale: NDArray) -> None:
        scale = np.where(scale > 0, scale, 1)
        self.x, self.scale = self.x / scale, self.scale * scale
        self.covariance = self.covariance / np.outer(scale, scale)
        np.fill_diagonal(self.covariance, 1)

    def _conditionals(self, rows: NDArray) -> Iterator[tuple[NDArray, ...]]:
        """Yield rows that lack equally many columns, those columns, and their moments."""
        if not (counts := self.missing[rows].sum(axis=1)).any():
            return
        precision = np.linalg.inv(self.covariance + _RIDGE * np.eye(len(self.covariance)))
        for count in np.unique(counts[counts > 0]):
            alike = rows[counts == count]
            for own in np.array_split(alike, min(len(alike) * count**2 // _BATCH + 1, len(alike))):
                columns = np.nonzero(self.missing[own])[1].reshape(-1, count)
                covariance = np.linalg.inv(precision[columns[:, :, None], columns[:, None]])
                pull = np.take_along_axis(self.x[own] * ~self.missing[own] @ precision, columns, 1)
                yield own, columns, -(covariance @ pull[..., None])[..., 0], covariance
