"""Columns of any library as pandas series, and values as columns of a named dtype.

Nothing here passes a cell through float64 that float64 would change. Values come as an array of
floats with NaN, or of Python objects with None.
"""

import re
from collections.abc import Hashable
from decimal import Context, Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

# From here on float64 skips whole numbers.
_EXACT_INTEGERS = 2**53
# The most digits of a decimal in polars and Arrow.
_DECIMAL_DIGITS = 38


def to_pandas(series: Any) -> pd.Series:
    """Return a narwhals series with its exact values, and any order that its categories have."""
    if series.dtype.is_integer() and series.null_count():
        missing = series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), missing))
    if series.dtype in (nw.Enum, nw.Categorical):
        listed = listed_categories(series)
        return pd.Series(pd.Categorical(series.to_list(), listed, ordered=listed is not None))
    return as_series(series.to_numpy())


def as_series(values: NDArray) -> pd.Series:
    """Wrap an array, without a guess at what its objects are."""
    return pd.Series(values, dtype=object if values.dtype == object else None, copy=False)


def listed_categories(series: Any) -> list | None:
    """Return the categories of a polars Enum or of an ordered Arrow dictionary."""
    if isinstance(series.dtype, nw.Enum):
        return list(series.dtype.categories)
    if getattr(getattr(native := series.to_native(), "type", None), "ordered", False):
        return native.combine_chunks().dictionary.to_pylist()
    return None


def dtype_name(dtype: Any) -> str:
    """Return the name under which a narwhals dtype is kept."""
    if isinstance(dtype, nw.Decimal):
        return f"Decimal({dtype.precision}, {dtype.scale})"
    return type(dtype).__name__


def exceeds_float(values: Any) -> bool:
    """Return whether an array or series has integers that float64 would round."""
    if values.dtype.kind not in "iu" or pd.isna(least := values.min()):
        return False
    return max(-int(least), int(values.max())) > _EXACT_INTEGERS


def cast_array(values: NDArray, dtype: str) -> NDArray:
    """Cast to a numpy dtype, unless missing values or fractions would be lost."""
    kind = np.dtype(dtype).kind
    if (kind in "iubUS" and pd.isna(values).any()) or not _fits(values, dtype):
        return values
    return values.astype(str if kind in "US" else dtype, copy=False)


def pandas_series(values: NDArray, dtype: str, listed: list | None) -> pd.Series:
    """Return a series of the named dtype, or a plain one where that cannot hold the values."""
    if values.dtype.kind == "f" and dtype in ("float32", "float64"):
        return pd.Series(values.astype(dtype, copy=False), copy=False)
    plain = as_series(values)
    if listed is not None:
        return plain.astype(pd.CategoricalDtype(_extended(listed, values), dtype == "ordered"))
    if dtype.startswith("decimal"):
        decimals, *size = _decimals(values, dtype)
        if not dtype.endswith("[pyarrow]"):
            return as_series(decimals)
        import pyarrow  # which the table's own dtype came from

        kind = pyarrow.decimal128 if size[0] <= _DECIMAL_DIGITS else pyarrow.decimal256
        return pd.Series(decimals, dtype=pd.ArrowDtype(kind(*size)))
    if (dtype == "bool" and plain.isna().any()) or not _fits(values, dtype):
        return plain
    try:
        return plain.astype(dtype)
    except (TypeError, ValueError, NotImplementedError):
        return plain


def foreign_series(
    values: NDArray, dtype: str, listed: list | None, label: Hashable, backend: Any
) -> Any:
    """Do as `pandas_series` for another library, and return a narwhals series."""
    name = str(label)
    if dtype.startswith("Decimal("):
        decimals, *size = _decimals(values, dtype)
        return nw.new_series(name, decimals.tolist(), nw.Decimal(*size), backend=backend)
    if dtype in ("Enum", "Categorical") and backend == "pyarrow":
        import pyarrow  # narwhals cannot make Arrow's dictionaries

        levels = _extended(listed or [], values)
        codes = pd.Index(levels, dtype=object).get_indexer(values).astype(np.int32)
        array = pyarrow.DictionaryArray.from_arrays(codes, levels, codes < 0, listed is not None)
        return nw.from_native(pyarrow.chunked_array([array]), series_only=True).alias(name)
    is_kept = dtype != "Decimal" and _fits(values, dtype)
    target = nw.Enum(_extended(listed, values)) if listed is not None else getattr(nw, dtype)
    if values.dtype != object:
        series = nw.new_series(name, values, backend=backend).fill_nan(None)
    elif is_kept and dtype.startswith(("Int", "UInt")):
        whole = [None if value is None else int(value) for value in values]
        series = nw.new_series(name, whole, target, backend=backend)
    else:
        series = nw.new_series(name, values.tolist(), backend=backend)
    return series.cast(target) if is_kept else series


def _fits(values: NDArray, dtype: str) -> bool:
    """Return whether a dtype, if it is one of integers or booleans, can hold the known values."""
    if not (match := re.match(r"(u?)int(\d+)|bool", dtype.lower())):
        return True
    n_bits = int(match[2] or 1)
    least = -(2 ** (n_bits - 1)) if match[1] == "" else 0
    known = values[pd.notna(values)]
    if known.dtype == object and any(isinstance(value, str) for value in known):
        return False
    is_in_range = (least <= known) & (known < least + 2**n_bits)
    return bool((is_in_range & (known % 1 == 0)).all())


def _decimals(values: NDArray, dtype: str) -> tuple[NDArray, int, int]:
    """Return values as decimals, and the precision and scale of the dtype that holds them."""
    size = re.search(r"\((\d+), (-?\d+)\)", dtype)
    precision, scale = map(int, size.groups()) if size else (_DECIMAL_DIGITS, 0)
    decimals, unit, exact = np.full(len(values), None), Decimal(10) ** -scale, Context(prec=400)
    for i in np.flatnonzero(pd.notna(values)):
        decimal = Decimal(str(values[i]))
        decimals[i] = decimal = decimal.quantize(unit, context=exact) if size else decimal
        precision = max(precision, decimal.adjusted() + 1 + scale)
    return decimals, precision, scale


def _extended(listed: list, values: NDArray) -> list:
    return list(dict.fromkeys([*listed, *pd.unique(values[pd.notna(values)])]))
