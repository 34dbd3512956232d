"""Arrays and data frames as one matrix of numbers, and back with the same names and dtypes."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array

MAX_CATEGORIES = 1000


def column_labels(X: Any) -> list | None:
    """Return a frame's column labels, or None for an array."""
    if isinstance(X, pd.DataFrame):
        return X.columns.tolist()
    return nw.from_native(X).columns if nw.dependencies.is_into_dataframe(X) else None


def as_table(X: Any, estimator: Any = None) -> Any:
    """Return a frame as it is, and anything else as a checked two-dimensional array."""
    if isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X):
        if 0 in X.shape:
            raise ValueError(f"X is empty: its shape is {X.shape}. Pass at least one row and column.")
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)  # or numbers beside strings would become strings
    return check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator)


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
        The name of each column's dtype. A pandas category has "category" or "ordered".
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
        library = "numpy" if isinstance(X, np.ndarray) else type(X).__module__.split(".")[0]
        described = [
            _describe(_column(X, j), label, label in categorical) for j, label in enumerate(labels)
        ]
        if library not in ("numpy", "pandas"):
            schema = nw.from_native(X).schema.values()
            for (_, categories, _), dtype, j in zip(described, schema, range(len(labels)), strict=True):
                listed = list(dtype.categories) if isinstance(dtype, nw.Enum) else None
                described[j] = type(dtype).__name__, categories, listed
        return cls(library, labels, *map(list, zip(*described, strict=True)))

    def read(self, X: Any) -> NDArray:
        """Return a table's numbers and codes, with NaN for gaps; in float32 only if it was so.

        An unknown category gets the code after the last.
        """
        matrix = None
        if not self._coded:
            matrix = X if isinstance(X, np.ndarray) else X.to_numpy()
        if matrix is None or matrix.dtype.kind not in "fiub":
            matrix = np.empty(X.shape, order="F")
            for j, label in enumerate(self.labels):
                column = _column(X, j)
                matrix[:, j] = self.codes(j, column) if j in self._coded else _numbers(column, label)
        matrix = matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
        if np.isinf(matrix).any():
            label = self.labels[np.isinf(matrix).any(axis=0).argmax()]
            raise ValueError(
                f"The column {label!r} contains infinity. Replace it with a finite number, or "
                "with NaN if the value is unknown."
            )
        return matrix

    def codes(self, j: int, column: pd.Series) -> NDArray:
        """Return the codes of values of the categorical column `j`."""
        known = self._coded[j]
        positions, distinct = pd.factorize(column)
        codes = [known.get(value, len(known)) for value in distinct.tolist()]
        return np.array([*codes, np.nan])[positions]

    def values(self, j: int, numbers: NDArray) -> NDArray:
        """Invert `read` for one column. Gaps and unknown categories become NaN or None."""
        if (categories := self.categories[j]) is None:
            return numbers
        codes = np.nan_to_num(numbers, nan=len(categories)).astype(int)
        return np.fromiter([*categories, None], dtype=object)[codes]

    def write(self, matrix: NDArray, index: pd.Index | None = None) -> Any:
        """Invert `read`. A column keeps its dtype unless that would change its values."""
        if self.library == "numpy" and not self._coded:
            return _cast(matrix, self.dtypes[0])
        columns = [self.values(j, matrix[:, j]) for j in range(len(self.labels))]
        if self.library == "numpy":
            return _cast(np.column_stack(columns), self.dtypes[0])
        if self.library != "pandas":
            series = map(self._foreign_series, self.labels, columns, self.dtypes, self.declared)
            return nw.from_dict(dict(zip(self.labels, series, strict=True))).to_native()
        arrays = map(_pandas_array, columns, self.dtypes, self.declared)
        frame = pd.DataFrame(dict(enumerate(arrays)), copy=False).set_axis(self.labels, axis=1)
        return frame if index is None else frame.set_axis(index)

    @cached_property
    def _coded(self) -> dict[int, dict[Any, int]]:
        return {
            j: {value: code for code, value in enumerate(categories)}
            for j, categories in enumerate(self.categories)
            if categories is not None
        }

    def _foreign_series(self, label: str, values: NDArray, dtype: str, listed: list | None) -> Any:
        if values.dtype == object:
            series = nw.new_series(label, values.tolist(), backend=self.library)
        else:
            series = nw.new_series(label, values, backend=self.library).fill_nan(None)
        if dtype.startswith(("Int", "UInt")) and not _fits(values, dtype):
            return series
        if listed is not None:
            return series.cast(nw.Enum(_extended(listed, values)))
        return series if dtype == "Decimal" else series.cast(getattr(nw, dtype))


def _column(X: Any, j: int) -> pd.Series:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, j]
    values = X[:, j] if isinstance(X, np.ndarray) else nw.from_native(X)[:, j].to_numpy()
    return pd.Series(values, dtype=values.dtype if values.dtype == object else None, copy=False)


_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_TIMES = ("datetime", "datetime64", "date", "timedelta", "timedelta64", "time", "period")


def _describe(column: pd.Series, label: Hashable, forced: bool) -> tuple[str, Any, Any]:
    """Return a column's dtype, the categories that it holds and those that its dtype lists."""
    content = pd.api.types.infer_dtype(column)
    if content in _TIMES:
        raise ValueError(
            f"The column {label!r} holds dates or times. Convert it to numbers, such as days "
            "since a start or the hour of the day, or drop it."
        )
    if content == "complex":
        raise ValueError(f"Complex data not supported, as in the column {label!r}.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        seen = column.cat.remove_unused_categories().cat.categories.tolist()
        _check_categories(seen, column, label)
        name = "ordered" if column.cat.ordered else "category"
        return name, seen, column.cat.categories.tolist()
    if content in _NUMBERS and not forced:
        return str(column.dtype), None, None
    values = column.dropna()
    for value in values if content.startswith("mixed") else ():
        if not isinstance(value, str | int | float | np.generic):
            raise TypeError(
                f"The column {label!r} holds a {type(value).__name__}, but each cell of the "
                "argument must be a string or a number."
            )
    seen = [v.item() if isinstance(v, np.generic) else v for v in values.unique().tolist()]
    _check_categories(seen, column, label)
    return str(column.dtype), sorted(seen, key=lambda v: (isinstance(v, str), v)), None


def _check_categories(seen: list, column: pd.Series, label: Hashable) -> None:
    n_rows = column.count()
    text = [value for value in seen if isinstance(value, str)]
    if len(seen) > 20 and not isinstance(column.dtype, pd.CategoricalDtype):
        commas = pd.Series(text, dtype=object).str.replace(",", ".")
        odd = [v for v, n in zip(text, pd.to_numeric(commas, errors="coerce"), strict=True) if n != n]
        if text and len(odd) <= 3:
            example = (odd or [value for value in text if "," in value] or text)[0]
            raise ValueError(
                f"The column {label!r} holds numbers as text, such as {example!r}. Convert it "
                "with pandas.to_numeric, or read the file with the right na_values=, decimal= "
                "or thousands=. If the values are categories, give it the dtype 'category'."
            )
    if len(seen) > MAX_CATEGORIES or len(seen) > max(20, 0.5 * n_rows):
        raise ValueError(
            f"The column {label!r} has {len(seen):,} distinct values in {n_rows:,} rows, such as "
            f"{seen[0]!r}, so it looks like an identifier, a date or free text. Drop it, convert "
            f"it to numbers, or group it into fewer categories (at most {MAX_CATEGORIES:,})."
        )


def _numbers(column: pd.Series, label: Hashable) -> NDArray:
    if pd.api.types.infer_dtype(column) in _TIMES:
        raise ValueError(f"The column {label!r} held numbers in fit, and now holds dates or times.")
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise type(error)(f"The column {label!r} must hold numbers, as in fit: {error}") from None


def _fits(values: NDArray, dtype: str) -> bool:
    """Return whether the known values are whole numbers within the range of an integer dtype."""
    known = values[pd.notna(values)].astype(float)
    limits = np.iinfo(dtype.lower().split("[")[0])
    return bool(((known == np.rint(known)) & (limits.min <= known) & (known <= limits.max)).all())


def _cast(values: NDArray, dtype: str) -> NDArray:
    """Cast to a numpy dtype, unless gaps or fractions would be lost."""
    kind = np.dtype(dtype).kind
    if kind in "iub" and (pd.isna(values).any() or (kind != "b" and not _fits(values, dtype))):
        return values
    if kind in "US":
        return values if pd.isna(values).any() else values.astype(str)
    return values.astype(dtype, copy=False)


def _pandas_array(values: NDArray, dtype: str, listed: list | None) -> Any:
    if listed is not None:
        return pd.Categorical(values, _extended(listed, values), ordered=dtype == "ordered")
    if isinstance(pd.api.types.pandas_dtype(dtype), np.dtype):
        values = _cast(values, dtype)
        return pd.Series(values, dtype=values.dtype, copy=False)
    if dtype.lower().startswith(("int", "uint")) and not _fits(values, dtype):
        return values
    return pd.Series(values, dtype=values.dtype).astype(dtype)


def _extended(listed: list, values: Sequence | NDArray) -> list:
    return [*listed, *(set(values) - set(listed) - {None})]
