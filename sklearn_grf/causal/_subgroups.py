"""Split rows into subgroups by the values or the quartiles of some columns."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._rows import Rows

_MAX_SUBGROUPS = 60
# A number with more values than this is cut at its quartiles.
_FEW_VALUES = 12


class Subgroups:
    """The combinations of bins that some rows have. With no columns, all rows are one subgroup.

    The bins are cut where the values are known. A missing value falls where it was `imputed`, and
    otherwise in a bin of its own.

    Attributes
    ----------
    bounds : list of ndarray of shape (n_subgroups, 2)
        For each column, the lowest and the highest value of its bin; NaN for missing values.
    """

    def __init__(self, rows: Rows, columns: Sequence[int] = (), imputed: Rows | None = None):
        self.columns, self._tops, self.bounds = columns, [], []
        for j in columns:
            seen = rows.values[~np.isnan(rows.values[:, j]), j]
            tops = np.unique(seen)
            if not rows.n_levels[j] and len(tops) > _FEW_VALUES:
                tops = np.unique(np.quantile(seen, [0.25, 0.5, 0.75, 1], method="lower"))
            self._tops.append(tops)
        self._cells = np.unique(self._bins((imputed or rows).values), axis=0)
        if len(self._cells) > _MAX_SUBGROUPS:
            raise ValueError(
                f"by gives {len(self._cells):,} subgroups, above the limit of {_MAX_SUBGROUPS}. "
                "Name fewer columns, or columns with fewer categories."
            )
        for j, tops, bins in zip(columns, self._tops, self._cells.T[1:], strict=True):
            distinct = np.unique(rows.values[:, j])
            bottoms = distinct[np.append(0, distinct.searchsorted(tops[:-1], "right"))[: len(tops)]]
            self.bounds.append(np.vstack([np.column_stack([bottoms, tops]), [np.nan] * 2])[bins])

    def __call__(self, values: NDArray) -> NDArray:
        """Return a mask of shape (n_rows, n_subgroups)."""
        return (self._bins(values)[:, None] == self._cells).all(axis=2)

    def _bins(self, values: NDArray) -> NDArray:
        bins = [
            np.where(np.isnan(values[:, j]), len(tops), tops[:-1].searchsorted(values[:, j]))
            for j, tops in zip(self.columns, self._tops, strict=True)
        ]
        return np.column_stack([np.zeros(len(values), dtype=int), *bins])
