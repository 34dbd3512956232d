"""The rows that an effect is estimated from."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

#: The positions of the first two columns.
TREATMENT, OUTCOME = 0, 1


@dataclass(frozen=True)
class Rows:
    """Canonical rows of numbers and category codes.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
    n_levels : tuple of int
        For each column the number of its categories, or 0 if it holds numbers.
    weight, group : ndarray of shape (n_rows,)
        As in `Data`.
    """

    values: NDArray
    n_levels: tuple[int, ...]
    weight: NDArray
    group: NDArray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | NDArray) -> "Rows":
        return Rows(self.values[rows], self.n_levels, self.weight[rows], self.group[rows])

    def known(self, target: NDArray) -> tuple[NDArray, NDArray]:
        """Return a target with zeros where it is missing, and weights that are zero there."""
        return np.nan_to_num(target), self.weight * ~np.isnan(target)

    def with_column(self, column: NDArray) -> "Rows":
        """Append a column of numbers."""
        values = np.column_stack([self.values, column])
        return replace(self, values=values, n_levels=(*self.n_levels, 0))


def with_value(values: NDArray, column: int, value: NDArray | float) -> NDArray:
    """Return a copy of the values in which one column is set."""
    values = values.copy(order="K")
    values[:, column] = value
    return values


def sum_by(group: NDArray, values: NDArray) -> NDArray:
    """Sum the rows of a matrix within each group."""
    rows = np.arange(len(group))
    return csr_array((np.ones(len(group), values.dtype), (group, rows))) @ values
