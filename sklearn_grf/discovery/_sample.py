"""A table as the scores and the tests see it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._imputation import impute
from sklearn_grf.discovery._variables import Variable
from sklearn_grf.nn.weights import effective_size
from sklearn_grf.table import Data


@dataclass(frozen=True)
class Sample:
    """Rows in random order, with missing values imputed. The masks have a row for each node."""

    variables: list[Variable]
    weight: NDArray
    group: NDArray
    observed: NDArray
    intervened: NDArray

    @classmethod
    def of(cls, data: Data, is_categorical: list[bool], seed: int) -> "Sample":
        """Prepare canonical rows."""
        rng, weight = np.random.default_rng(seed), data.weight
        weight = (weight * effective_size(weight) / weight.sum()).astype(np.float32)
        variables = impute(data.values, weight, is_categorical, rng)
        return cls(
            variables, weight, data.dense_group, data.observed.T.copy(), data.intervened.T.copy()
        )

    @property
    def is_grouped(self) -> bool:
        """Whether some rows depend on each other."""
        return bool(self.group.max() + 1 < len(self.group))

    def complete(self, nodes: list[int]) -> NDArray:
        """Return the weights, with 0 for the rows in which one of these nodes is imputed."""
        return self.weight * self.observed[nodes].all(axis=0)

    def variance_of_sum(self, terms: NDArray) -> NDArray:
        """Estimate the variance of the weighted sum of each row of terms, whose mean is zero."""
        sums = terms * self.weight
        if self.is_grouped:
            sums = np.apply_along_axis(lambda row: np.bincount(self.group, row), -1, sums)
        return np.square(sums).sum(axis=-1)

    def design_effects(self) -> NDArray:
        """Return the factor by which groups inflate the variance of each pair's covariance.

        It is Moulton's (1990): 1 + (m - 1) r s, for groups of size m and intraclass correlations
        r and s.
        """
        sizes = np.bincount(self.group, self.weight)
        excess = (sizes @ sizes) / np.square(self.weight).sum() - 1
        shared = np.zeros(len(self.variables))
        if self.is_grouped:
            lines = np.array([each.factors[0] for each in self.variables])
            alone = np.square(lines * self.weight).sum(axis=1) + 1e-12
            shared = ((self.variance_of_sum(lines) / alone - 1) / excess).clip(0, 1)
        return 1 + excess * np.outer(shared, shared)
