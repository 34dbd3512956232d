"""Arrays and data frames as one matrix of numbers, and back with the same names and dtypes."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array

from sklearn_grf.table._cells import check_category_count, find_categories, to_numbers
from sklearn_grf.table._codes import Codes
from sklearn_grf.table._dtypes import (
    as_series,
    cast_array,
    dtype_name,
    exceeds_float,
    foreign_series,
    listed_categories,
    pandas_series,
    to_pandas,
)


def column_labels(X: Any) -> list | None:
    """Return a frame's column labels, or None for an array."""
    if isinstance(X, pd.DataFrame):
        return X.columns.tolist()
    return nw.from_native(X).columns if _is_frame(X) else None


def row_index(X: Any) -> pd.Index | None:
    """Return a pandas frame's index."""
    return X.index if isinstance(X, pd.DataFrame) else None


def take_rows(X: Any, rows: slice | NDArray) -> Any:
    """Return some rows of a table from `as_table`."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows]
    return X[rows] if isinstance(X, np.ndarray) else nw.from_native(X)[rows].to_native()


def drop_column(X: Any, j: int) -> Any:
    """Return a table from `as_table` without column `j`."""
    others = [i for i in range(X.shape[1]) if i != j]
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, others]
    return X[:, others] if isinstance(X, np.ndarray) else nw.from_native(X)[:, others].to_native()


def like(X: Any, matrix: NDArray, labels: list) -> Any:
    """Return a matrix with a row for each of X, as a frame if X is one."""
    if isinstance(X, pd.DataFrame):
        return pd.DataFrame(matrix, X.index, labels, copy=False)
    if isinstance(X, np.ndarray):
        return matrix
    backend = nw.get_native_namespace(nw.from_native(X))
    return nw.from_numpy(matrix, list(map(str, labels)), backend=backend).to_native()


def overwrite(X: Any, layout: "Layout", numbers: NDArray, changed: NDArray) -> Any:
    """Return a copy of X with `numbers` where `changed`, and its other cells just as they were."""
    own, columns = Layout.outline(X, column_labels(X) or layout.labels), {}
    for j in np.flatnonzero(changed.any(axis=0)).tolist():
        original, new = _column(X, j), layout.values(j, numbers[changed[:, j], j])
        columns[j] = _merged(original, changed[:, j], new, layout.categories[j] is not None)
        if original.isna().all() and layout.library == own.library:  # its dtype is an accident
            own.dtypes[j], own.declared[j] = layout.dtypes[j], layout.declared[j]
    if isinstance(X, np.ndarray):
        is_plain = all(values.dtype != object for values in columns.values())
        result = X.astype(np.float64 if is_plain and not exceeds_float(X) else object)
        for j, values in columns.items():
            result[changed[:, j], j] = values[changed[:, j]]
        return cast_array(result, str(X.dtype)) if columns else X.copy()
    if not isinstance(X, pd.DataFrame):
        series = map(own.foreign_series, columns, columns.values())
        return nw.from_native(X).with_columns(*series).to_native()
    result = X.copy()
    for j, values in columns.items():
        result.isetitem(j, pandas_series(values, own.dtypes[j], own.declared[j]).set_axis(X.index))
    return result


def _merged(original: pd.Series, changed: NDArray, new: NDArray, is_categorical: bool) -> NDArray:
    """Return a column's exact cells, with new ones of their kind where `changed`."""
    is_plain = original.dtype.kind in "fiub" and new.dtype != object
    if not is_categorical and is_plain and not exceeds_float(original):
        merged = original.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
        merged[changed] = new
        return merged
    merged = original.astype(object).to_numpy(copy=True)
    if original.dtype != object:
        merged[original.isna().to_numpy()] = None
    if is_categorical:
        is_listed = original.dtype == "category"
        own = Codes((original.cat.categories if is_listed else original.dropna().unique()).tolist())
        spelt = {value: own.spell(value) for value in set(new) - {None}}
        merged[changed] = np.fromiter(map(spelt.get, new), dtype=object)
    elif exceeds_float(original):  # Beside such integers, a fraction is below the precision.
        merged[changed] = [None if pd.isna(value) else round(value) for value in new]
    elif pd.api.types.infer_dtype(merged) == "decimal":
        merged[changed] = pandas_series(new, "decimal", None).to_numpy()
    else:
        merged[changed] = new
    return merged


def as_table(X: Any, estimator: Any = None) -> Any:
    """Return a frame as it is, and anything else as a checked two-dimensional array."""
    if _is_frame(X):
        if 0 in X.shape:
            raise ValueError(
                f"X is empty: its shape is {X.shape}. Pass at least one row and column."
            )
        return X
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Call its .collect() first.")
    if isinstance(X, np.ma.MaskedArray):
        dtype = object if exceeds_float(X.filled(0)) else np.result_type(X, np.float32)
        X = np.ma.filled(X.astype(dtype), np.nan)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)  # or numbers beside strings would become strings
    return check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator)


def as_frame(X: Any) -> pd.DataFrame:
    """Return any table as a pandas frame. An array's columns are labelled by position."""
    X = as_table(X)
    if isinstance(X, pd.DataFrame):
        return X
    if column_labels(X) is None:
        return pd.DataFrame(X).infer_objects()
    # Column by column, since a direct conversion would need pyarrow.
    return pd.DataFrame({each.name: to_pandas(each) for each in nw.from_native(X).iter_columns()})


@dataclass(frozen=True)
class Layout:
    """The outer form of a table.

    Parameters
    ----------
    library : str
        "numpy", or the library of the frame.
    labels : list
        The columns' names, or their positions.
    dtypes : list of str
        The name of each column's dtype. A pandas category has "category" or "ordered", and
        a pandas column of Python's decimals has "decimal".
    categories : list of list or None
        For a categorical column, the values seen, which are coded by their position.
    declared : list of list or None
        For a column whose dtype lists its categories, that list.
    """

    library: str
    labels: list
    dtypes: list[str]
    categories: list[list | None]
    declared: list[list | None]

    @classmethod
    def of(cls, X: Any, labels: list, categorical: Collection[Hashable] = ()) -> "Layout":
        """Describe a table from `as_table`. Text and booleans are always categorical."""
        categories = [
            find_categories(column, label, label in categorical)
            for label, column in zip(labels, _columns(X), strict=True)
        ]
        outline = cls.outline(X, labels)
        for j, dtype in enumerate(outline.dtypes if outline.library == "pandas" else ()):
            if dtype == "object" and pd.api.types.infer_dtype(_column(X, j)) == "decimal":
                outline.dtypes[j] = "decimal"
        return replace(outline, categories=categories)

    @classmethod
    def outline(cls, X: Any, labels: list) -> "Layout":
        """Describe a table's library and dtypes, without a look at its cells."""
        library, nothing = type(X).__module__.split(".")[0], [None] * len(labels)
        if isinstance(X, np.ndarray):
            return cls("numpy", labels, [str(X.dtype)] * len(labels), [*nothing], [*nothing])
        if isinstance(X, pd.DataFrame):
            library, dtypes = "pandas", list(X.dtypes)
            names = ["ordered" if getattr(d, "ordered", False) else str(d) for d in dtypes]
            listed = [d.categories.tolist() if d == "category" else None for d in dtypes]
        else:
            columns = list(nw.from_native(X).iter_columns())
            names = [dtype_name(column.dtype) for column in columns]
            listed = list(map(listed_categories, columns))
        return cls(library, labels, names, [*nothing], listed)

    def read(self, X: Any) -> NDArray:
        """Return a table's numbers and codes, with NaN where missing; in float32 only if it was so.

        An unknown category gets the code after the last.
        """
        matrix = None if self._coded else np.asarray(X)
        if matrix is None or matrix.dtype.kind not in "fiub":
            matrix = np.empty(X.shape, order="F")
            for j, (label, column) in enumerate(zip(self.labels, _columns(X), strict=True)):
                matrix[:, j] = (
                    self.codes(j, column) if j in self._coded else to_numbers(column, label)
                )
        matrix = matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
        if np.isinf(matrix).any():
            label = self.labels[np.isinf(matrix).any(axis=0).argmax()]
            raise ValueError(
                f"The column {label!r} contains infinity. Replace it with a finite number, or "
                "with NaN if the value is unknown."
            )
        return matrix

    def of_numbers(self, labels: list) -> "Layout":
        """Return the form of a table of this library with other, numeric, columns."""
        dtype = "float64" if self.library in ("numpy", "pandas") else "Float64"
        labels = labels if self.library in ("numpy", "pandas") else list(map(str, labels))
        size = len(labels)
        return Layout(self.library, labels, [dtype] * size, [None] * size, [None] * size)

    def take(self, columns: list[int]) -> "Layout":
        """Return the form of a table of some of the columns."""
        lists: tuple[list, ...] = self.labels, self.dtypes, self.categories, self.declared
        return Layout(self.library, *([own[j] for j in columns] for own in lists))

    def without(self, j: int) -> "Layout":
        """Return the form of the table without column `j`."""
        return self.take([*range(j), *range(j + 1, len(self.labels))])

    def with_binary_columns(self, numbers: NDArray) -> "Layout":
        """Make each numeric column that holds only zeros and ones categorical."""
        binary = ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all(axis=0)
        pairs = zip(self.categories, binary, strict=True)
        return replace(self, categories=[own or ([0, 1] if two else None) for own, two in pairs])

    def extended(self, X: Any) -> "Layout":
        """Add the categories that only X has, after the known ones, which keep their codes."""
        categories, declared = list(self.categories), list(self.declared)
        for j, known in self._coded.items():
            more = list(map(known.spell, _column(X, j).dropna().drop_duplicates().tolist()))
            categories[j] = seen = Codes(known.categories).add(more)
            check_category_count(len(seen), self.labels[j])
            if listed := declared[j]:
                declared[j] = Codes(listed).add(more)
        return replace(self, categories=categories, declared=declared)

    def is_ordered(self, j: int) -> bool:
        """Return whether a column's dtype gives its categories an order."""
        return self.declared[j] is not None and self.dtypes[j] != "category"

    def codes(self, j: int, column: pd.Series) -> NDArray:
        """Return the codes of values of the categorical column `j`."""
        if len(column) == 1:  # factorising would take most of a query's time
            (value,) = column.tolist()
            return np.array([np.nan if pd.isna(value) else self._coded[j].find(value)], dtype=float)
        positions, distinct = pd.factorize(column)
        codes = map(self._coded[j].find, distinct.tolist())
        return np.array([*codes, np.nan])[positions]

    def values(self, j: int, numbers: NDArray) -> NDArray:
        """Invert `read` for one column. Missing and unknown categories become NaN or None."""
        if (categories := self.categories[j]) is None:
            return numbers
        codes = np.nan_to_num(numbers.astype(float), nan=len(categories)).astype(int)
        return np.fromiter([*categories, None], dtype=object)[codes]

    def write(self, matrix: NDArray, index: pd.Index | None = None) -> Any:
        """Invert `read`. A column keeps its dtype unless that would change its values."""
        if self.library == "numpy" and not self._coded:
            return cast_array(matrix, self.dtypes[0])
        columns = [self.values(j, x) for j, x in enumerate(matrix.T)]
        if self.library == "numpy":
            return cast_array(np.column_stack(columns), self.dtypes[0])
        if self.library != "pandas":
            series = (self.foreign_series(j, values) for j, values in enumerate(columns))
            return nw.from_dict(dict(zip(self.labels, series, strict=True))).to_native()
        arrays = map(pandas_series, columns, self.dtypes, self.declared)
        frame = pd.DataFrame(dict(enumerate(arrays)), copy=False).set_axis(self.labels, axis=1)
        return frame if index is None else frame.set_axis(index)

    @cached_property
    def _coded(self) -> dict[int, Codes]:
        return {j: Codes(own) for j, own in enumerate(self.categories) if own is not None}

    def foreign_series(self, j: int, values: NDArray) -> Any:
        """Return a narwhals series of column `j`'s name and dtype."""
        return foreign_series(
            values, self.dtypes[j], self.declared[j], self.labels[j], self.library
        )


def _is_frame(X: Any) -> bool:
    # Asking narwhals takes as long as scoring a row.
    return not isinstance(X, np.ndarray) and (
        isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X)
    )


def _columns(X: Any) -> Iterator[pd.Series]:
    if isinstance(X, pd.DataFrame):  # several times as fast as indexing
        return (column for _, column in X.items())
    return (_column(X, j) for j in range(X.shape[1]))


def _column(X: Any, j: int) -> pd.Series:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, j]
    return as_series(X[:, j]) if isinstance(X, np.ndarray) else to_pandas(nw.from_native(X)[:, j])
