"""Exact answers for a linear-Gaussian network."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils import Bunch


class ExactGaussian:
    """The multivariate normal of a data set from `make_linear_gaussian`.

    Its methods take rows in the order of that data set's columns, with NaN for unknown cells.
    """

    def __init__(self, data: Bunch) -> None:
        self._mean, self._covariance = data.mean().to_numpy(), data.covariance().to_numpy()

    def condition(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of every cell, given the known ones."""
        known = ~np.isnan(row)
        cross = self._covariance[known]
        gain = np.linalg.solve(cross[:, known], cross)
        mean = self._mean + (row - self._mean)[known] @ gain
        return mean, np.diag(self._covariance) - (gain * cross).sum(0)

    def impute(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the conditional means."""
        return np.array([self.condition(row)[0] for row in frame.to_numpy()])

    def score_samples(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the log-density of each row's known cells."""
        scores = []
        for row, known in zip(frame.to_numpy(), frame.notna().to_numpy(), strict=True):
            covariance = self._covariance[np.ix_(known, known)]
            scores.append(
                stats.multivariate_normal.logpdf(row[known], self._mean[known], covariance)
            )
        return np.array(scores)
