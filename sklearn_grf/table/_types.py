"""The types and names that a user declares for columns."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.graph import find_nearest
from sklearn_grf.table._columns import Interval, support_of
from sklearn_grf.table._frames import Layout

TYPES = (
    "auto",
    "continuous",
    "discrete",
    "mixed",
    "constant",
    "categorical",
    "positive",
    "symmetric",
)


def layout_of(X: Any, labels: list, column_types: Any) -> Layout:
    """Describe the outer form of a table from `as_table`."""
    types = declared_types(column_types, labels)
    return Layout.of(X, labels, {label for label in labels if types[label] == "categorical"})


def declared_types(column_types: Any, labels: list) -> dict[Hashable, Any]:
    """Return a checked type for each column."""
    if not isinstance(column_types, Mapping):
        return dict.fromkeys(labels, check_type(column_types or "auto", "column_types"))
    types: dict[Hashable, Any] = dict.fromkeys(labels, "auto")
    for label, declared in column_types.items():
        label = find_label(label, labels, "column_types", "column")
        types[label] = check_type(declared, f"column_types[{label!r}]")
    return types


def find_label(label: Hashable, labels: list, where: str, what: str = "node") -> Hashable:
    """Return the one of `labels` that a user means, by name or by position."""
    if label in labels:
        return label
    named = not any(isinstance(other, int) for other in labels)
    if named and isinstance(label, int | np.integer) and 0 <= label < len(labels):
        return labels[label]
    nearest = find_nearest(label, labels)
    raise ValueError(f"{where} names {label!r}, which is not a {what}; the nearest is {nearest!r}.")


def check_type(declared: Any, where: str, names: Sequence[str] = TYPES) -> str | Interval:
    """Return a type's name, or an interval as a pair of floats."""
    if isinstance(declared, str) and declared in names:
        return declared
    if isinstance(declared, tuple | list) and len(declared) == 2:
        ends = zip(declared, (-np.inf, np.inf), strict=True)
        low, high = (unbounded if end is None else end for end, unbounded in ends)
        if isinstance(low, Real) and isinstance(high, Real) and low < high:
            return float(low), float(high)
    raise ValueError(
        f"{where} must be one of {list(names)} or an interval (low, high), not {declared!r}."
    )


def check_support(x: NDArray, declared: str | Interval, label: Hashable) -> None:
    """Refuse a value outside a declared support."""
    low, high = support_of(declared)
    outside = x <= 0 if declared == "positive" else (x < low) | (x > high)
    if declared != "symmetric" and outside.any():
        raise ValueError(
            f"The value {x[outside][0]:g} of {label!r} lies outside its declared support, "
            f"{declared!r}. Correct the value, or widen the declaration."
        )
