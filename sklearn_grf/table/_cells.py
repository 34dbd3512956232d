"""Decide whether a column's cells are numbers or categories, and refuse what is neither."""

from collections.abc import Hashable
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MAX_CATEGORIES = 1000

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_TIMES = ("datetime", "datetime64", "date", "timedelta", "timedelta64", "time", "period")


def find_categories(column: pd.Series, label: Hashable, forced: bool) -> list | None:
    """Return the categories that a column holds, or None if it holds numbers."""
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
        return seen
    if content in _NUMBERS and not forced:
        return None
    values = column.dropna()
    for value in values if content.startswith("mixed") else ():
        if not isinstance(value, str | int | float | np.generic):
            raise TypeError(
                f"The column {label!r} holds a {type(value).__name__}, but each cell of the "
                "argument must be a string or a number."
            )
    seen = [v.item() if isinstance(v, np.generic) else v for v in values.unique().tolist()]
    _check_categories(seen, column, label)
    return sorted(seen, key=lambda value: (isinstance(value, str), value))


def _check_categories(seen: list, column: pd.Series, label: Hashable) -> None:
    n_rows = column.count()
    text = [value for value in seen if isinstance(value, str)]
    if len(seen) > 20 and not isinstance(column.dtype, pd.CategoricalDtype):
        commas = pd.Series(text, dtype=object).str.replace(",", ".")
        odd = list(compress(text, pd.to_numeric(commas, errors="coerce").isna()))
        if text and len(odd) <= 3:
            example = (odd or [value for value in text if "," in value] or text)[0]
            raise ValueError(
                f"The column {label!r} holds numbers as text, such as {example!r}. Convert it "
                "with pandas.to_numeric, or read the file with the right na_values=, decimal= "
                "or thousands=. If the values are categories, give it the dtype 'category'."
            )
    if len(seen) > max(20, 0.5 * n_rows):
        raise ValueError(
            f"The column {label!r} has {len(seen):,} distinct values in {n_rows:,} rows, such as "
            f"{seen[0]!r}, so it looks like an identifier, a date or free text. Drop it, convert "
            f"it to numbers, or group it into fewer categories."
        )
    check_category_count(len(seen), label)


def check_category_count(count: int, label: Hashable) -> None:
    """Refuse a column with more categories than the limit."""
    if count > MAX_CATEGORIES:
        raise ValueError(
            f"The column {label!r} has {count:,} categories, above the limit of "
            f"{MAX_CATEGORIES:,}. If it is an identifier, a date or free text, drop it or convert "
            "it to numbers; else group its rare categories."
        )


def to_numbers(column: pd.Series, label: Hashable) -> NDArray:
    """Return a numeric column in float64, with NaN for gaps."""
    if pd.api.types.infer_dtype(column) in _TIMES:
        raise ValueError(f"The column {label!r} held numbers in fit, and now holds dates or times.")
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise type(error)(f"The column {label!r} must hold numbers, as in fit: {error}") from None
