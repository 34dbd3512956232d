"""The rows of an analysis: standardised, and completed once for each imputation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._formulas import Roles
from sklearn_grf.causal._imputation import impute, missing_cells
from sklearn_grf.causal._instruments import instrumented
from sklearn_grf.causal._rows import OUTCOME, TREATMENT, Rows

# The significant digits that survive standardising.
_DIGITS = 13


@dataclass(frozen=True)
class Sample:
    """Standardised rows, with draws for their missing values.

    Parameters
    ----------
    rows : Rows
    centre, scale : ndarray of shape (n_columns,)
    imputed : ndarray of shape (n_imputations, n_missing)
    """

    rows: Rows
    centre: NDArray
    scale: NDArray
    imputed: NDArray

    @classmethod
    def of(cls, rows: Rows, roles: Roles, seed: int) -> "Sample":
        """Centre and scale the numbers that the models read, and impute them."""
        centre, scale = np.zeros(len(rows.n_levels)), np.ones(len(rows.n_levels))
        for j in (OUTCOME, *roles.inputs):
            if not rows.n_levels[j]:
                seen = rows.values[~np.isnan(rows.values[:, j]), j]
                centre[j], scale[j] = np.quantile(seen, 0.5, method="lower"), seen.std() or 1
        if roles.link == "log":
            centre[OUTCOME], scale[OUTCOME] = 0, np.nanmean(rows.values[:, OUTCOME])
        rows = replace(rows, values=(rows.values - centre) / scale)
        roots = [*roles.covariates, *roles.instruments]
        imputed = impute(rows, roots, [TREATMENT, *roles.mediators, OUTCOME], roles.link, seed)
        return cls(rows, centre, scale, imputed)

    def numbers(self, j: int, values: NDArray) -> NDArray:
        """Return values of a column in the user's units, without the error of rounding."""
        digits = _DIGITS - int(np.log10(abs(self.centre[j]) + self.scale[j]))
        return np.round(self.centre[j] + self.scale[j] * values, digits) + 0.0

    def completed(self, roles: Roles) -> Iterator[Rows]:
        """Yield the rows under each imputation, with any instrument in the treatment's place."""
        missing = missing_cells(self.rows, roles.inputs)
        for draws in self.imputed:
            rows = replace(self.rows, values=self.rows.values.copy(order="F"))
            rows.values[missing] = draws
            if roles.instruments:
                rows = instrumented(rows, roles.instruments, roles.covariates)
            yield rows
