"""Decide whether a column's cells are numbers or categories, and refuse what is neither."""

from collections.abc import Hashable
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.table._codes import Codes

MAX_CATEGORIES = 1000

_DATES = (
    "The column {label!r} holds dates or times. Convert it to numbers, such as days since a start "
    "or the hour of the day, or drop it."
)
_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_TIMES = ("datetime", "datetime64", "date", "timedelta", "timedelta64", "time", "period")


def find_categories(column: pd.Series, label: Hashable, forced: bool) -> list | None:
    """Return the categories that a column holds, or None if it holds numbers."""
    content = pd.api.types.infer_dtype(column)
    if content in _TIMES:
        raise ValueError(_DATES.format(label=label))
    if content == "complex":
        raise ValueError(f"Complex data not supported, as in the column {label!r}.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        seen = column.cat.remove_unused_categories().cat.categories.tolist()
        _check_categories(seen, column, label)
        return seen
    if content in _NUMBERS and not forced:
        return None
    values = column.dropna()
    if content.startswith("mixed") and not forced and all(map(_is_number, values)):
        return None
    for value in values if content.startswith("mixed") else ():
        if not isinstance(value, str | int | float | Decimal | np.generic):
            raise TypeError(
                f"The column {label!r} holds a {type(value).__name__}, but each cell of the "
                "argument must be a string or a number."
            )
    seen = [v.item() if isinstance(v, np.generic) else v for v in values.unique().tolist()]
    _check_categories(seen, column, label)
    return Codes().add(sorted(seen, key=lambda value: (isinstance(value, str), value)))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal | np.number) and not isinstance(value, bool)


def _check_categories(seen: list, column: pd.Series, label: Hashable) -> None:
    n_rows = column.count()
    if not isinstance(column.dtype, pd.CategoricalDtype):
        _check_text(pd.Series([v for v in seen if isinstance(v, str)], dtype=object), label)
    if len(seen) > max(20, 0.5 * n_rows):
        raise ValueError(
            f"The column {label!r} has {len(seen):,} distinct values in {n_rows:,} rows, such as "
            f"{seen[0]!r}, so it looks like an identifier, a date or free text. Drop it, convert "
            f"it to numbers, or group it into fewer categories."
        )
    check_category_count(len(seen), label)


def _check_text(text: pd.Series, label: Hashable) -> None:
    """Refuse distinct strings that are numbers or dates, as a file's reader may leave them."""
    is_number = text.str.fullmatch(
        r"\s*[-+(]?[$€£¥]?\s*[-+]?[\d.,' ]*\d[\d.]*([eE][-+]?\d+)?\s*[%$€£)]?\s*"
    )
    others = text[~is_number.astype(bool)]
    are_missing = len(others) > 0 and others.str.fullmatch(r"[\s?.\-*]*|n/?a", case=False).all()
    if (len(text) > 20 and len(others) <= 3) or (are_missing and len(text) - len(others) > 2):
        raise ValueError(
            f"The column {label!r} holds numbers as text, such as {[*others, *text][0]!r}. Convert "
            "it with pandas.to_numeric, or read the file with the right na_values=, decimal= or "
            "thousands=. If the values are categories, give it the dtype 'category'."
        )
    if len(text) > 20 and text.str.match(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}").mean() > 0.9:
        raise ValueError(_DATES.format(label=label))


def check_category_count(count: int, label: Hashable) -> None:
    """Refuse a column with more categories than the limit."""
    if count > MAX_CATEGORIES:
        raise ValueError(
            f"The column {label!r} has {count:,} categories, above the limit of "
            f"{MAX_CATEGORIES:,}. If it is an identifier, a date or free text, drop it or convert "
            "it to numbers; else group its rare categories."
        )


def to_numbers(column: pd.Series, label: Hashable) -> NDArray:
    """Return a numeric column in float64, with NaN where missing."""
    if pd.api.types.infer_dtype(column) in _TIMES:
        raise ValueError(f"The column {label!r} held numbers in fit, and now holds dates or times.")
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise type(error)(f"The column {label!r} must hold numbers, as in fit: {error}") from None
