"""The distribution of one column given others, as far as weights and imputation need it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._glm import deviance
from sklearn_grf.causal._regression import Regression, learn
from sklearn_grf.causal._rows import Rows


@dataclass(frozen=True)
class Conditional:
    """A regression for a number or for two categories, or one for each of more categories."""

    column: int
    n_levels: int
    parts: tuple[Regression, ...]

    @classmethod
    def learn(
        cls, rows: Rows, column: int, given: Sequence[int], seed: int | None, link: str = "identity"
    ) -> "Conditional":
        """Fit a column on the `given` ones. The link is that of a number."""
        n_levels = rows.n_levels[column]
        link, targets = "logit" if n_levels else link, _targets(rows, column)
        return cls(
            column, n_levels, tuple(learn(rows, each, given, link, seed) for each in targets)
        )

    def refit(self, rows: Rows) -> "Conditional":
        """Fit the same terms to other rows."""
        pairs = zip(self.parts, _targets(rows, self.column), strict=True)
        return replace(self, parts=tuple(part.refit(rows, target) for part, target in pairs))

    def predict(self, values: NDArray, group: NDArray | None = None) -> NDArray:
        """Return each category's probability, or a number's mean in one column."""
        means = np.column_stack([part.predict(values, group) for part in self.parts])
        if self.n_levels == 2:
            return np.column_stack([1 - means, means])
        return means / means.sum(axis=1, keepdims=True) if self.n_levels else means

    def bends(self, values: NDArray) -> NDArray:
        """Return the terms that the search added."""
        return np.hstack([part.bends(values) for part in self.parts])

    def log_likelihood(self, values: NDArray) -> NDArray:
        """Return each row's log quasi-likelihood, up to a constant; 0 for a missing value."""
        predicted, x = self.predict(values), np.nan_to_num(values[:, self.column])
        if self.n_levels:
            result = np.log(predicted[np.arange(len(x)), x.astype(int)])
        else:
            (part,) = self.parts
            result = -deviance(x, predicted[:, 0], part.link) / (2 * part.dispersion + 1e-12)
        return np.where(np.isnan(values[:, self.column]), 0, result)


def _targets(rows: Rows, column: int) -> list[NDArray]:
    x, n_levels = rows.values[:, column], rows.n_levels[column]
    if n_levels <= 2:
        return [x]
    return [np.where(np.isnan(x), np.nan, x == level) for level in range(n_levels)]
