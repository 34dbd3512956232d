"""A fitted description of a table, which turns its numbers into standardised values and back."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import mode

from sklearn_grf.graph import find_nearest
from sklearn_grf.nn.nodes._axes import Axis
from sklearn_grf.table._columns import LINE, Interval, Number, support_of
from sklearn_grf.table._frames import Layout
from sklearn_grf.table._straighten import straighten
from sklearn_grf.table._ties import Ties
from sklearn_grf.table._warp import Warp, pure_warp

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

# Beyond this many standard deviations values are clipped, so that float32 holds their products.
_LIMIT = 1e25


@dataclass(frozen=True)
class Table:
    """The columns of a table. *Numbers* are in the user's units, and *values* standardised.

    Parameters
    ----------
    layout : Layout
        Names, dtypes and categories.
    columns : list of Number or None
        None for a categorical column, whose value is its code.
    """

    layout: Layout
    columns: list[Number | None]

    @classmethod
    def fit(
        cls, layout: Layout, numbers: NDArray, column_types: Any, parents: Sequence[Sequence[int]]
    ) -> "Table":
        """Infer what `column_types` leaves open. Types never depend on `parents`; warps do."""
        labels, types = layout.labels, declared_types(column_types, layout.labels)
        columns: list[Number | None] = []
        for label, categories, x in zip(labels, layout.categories, numbers.T, strict=True):
            x = x[~np.isnan(x)].astype(np.float64)
            if not len(x):
                raise ValueError(
                    f"The column {label!r} has no values: every cell is missing. Drop it."
                )
            is_named = isinstance(column_types, Mapping) and types[label] != "auto"
            if categories is not None and is_named and types[label] != "categorical":
                raise ValueError(
                    f"column_types makes the column {label!r} {types[label]!r}, but it holds "
                    f"categories, such as {categories[0]!r}. Convert it to numbers first."
                )
            _check_support(x, types[label] if categories is None else "auto", label)
            columns.append(Number.fit(x, types[label]) if categories is None else None)
        return cls(layout, straighten(numbers, columns, parents))

    @classmethod
    def of_latents(cls, supports: dict[Hashable, Any], draws: NDArray | None = None) -> "Table":
        """Describe continuous latents with these types, at the scale of `draws` or else at 1."""
        columns: list[Number | None] = []
        for j, (name, declared) in enumerate(supports.items()):
            warp = pure_warp(*support_of(declared))
            if draws is not None:
                _check_support(draws[:, j], declared, name)
                warp = warp.standardized(draws[:, j])
            seen = tuple(warp.inverse(np.array([-4.0, 4.0])).tolist())
            columns.append(Number(declared, Ties.none(), warp, LINE, LINE, seen, (False, False)))
        return cls(Layout.outline(np.empty((0, len(columns))), list(supports)), columns)

    def joined(self, other: "Table") -> "Table":
        """Return the description of these columns followed by the other's."""
        lists = {
            name: getattr(self.layout, name) + getattr(other.layout, name)
            for name in ("labels", "dtypes", "categories", "declared")
        }
        return Table(replace(self.layout, **lists), self.columns + other.columns)

    @property
    def types(self) -> dict[Hashable, str | Interval]:
        """The type of each column."""
        types = (column.type if column else "categorical" for column in self.columns)
        return dict(zip(self.layout.labels, types, strict=True))

    def axes(self) -> list[Axis]:
        """Return the axis of each column."""
        return [
            column.axis() if column else Axis(n_levels=len(categories or ()))
            for column, categories in zip(self.columns, self.layout.categories, strict=True)
        ]

    def encode(self, numbers: NDArray) -> tuple[NDArray, NDArray]:
        """Return values, in float64, and what to add to their log-density (broadcastable)."""
        linear, bent, special = self._encoders
        values, log_slope = linear(numbers), -np.log(linear.scale)
        if bent or special:
            log_slope = np.tile(log_slope, (len(numbers), 1))
        for columns, warp in bent:
            x = numbers[:, columns].astype(np.float64)
            values[:, columns], log_slope[:, columns] = warp(x), warp.log_slope(x)
        for j in special:
            values[:, j], log_slope[:, j] = self.encode_column(j, numbers[:, j])
        return values.clip(-_LIMIT, _LIMIT, out=values), log_slope

    def encode_column(self, j: int, numbers: NDArray) -> tuple[NDArray, NDArray]:
        """Do as `encode` for one column."""
        numbers = numbers.astype(np.float64)
        if (column := self.columns[j]) is None:
            return numbers, np.zeros(len(numbers))
        _check_support(numbers, column.declared, self.layout.labels[j])
        return column.encode(numbers)

    def decode(
        self, values: NDArray, rng: np.random.Generator, *, snap: bool = True, usual: bool = False
    ) -> NDArray:
        """Invert `encode`.

        With `snap`, numbers are moved onto their grid, and with `usual` into the range that
        training showed. `rng` draws the signs of symmetric columns.
        """
        numbers = np.empty(values.shape, order="F")
        for j in range(len(self.columns)):
            numbers[:, j] = self.decode_column(j, values[:, j], rng, snap=snap, usual=usual)
        return numbers

    def decode_column(
        self, j: int, values: NDArray, rng: np.random.Generator, *, snap: bool, usual: bool = False
    ) -> NDArray:
        """Do as `decode` for one column."""
        if (column := self.columns[j]) is None:
            return values
        numbers = column.decode(values.astype(np.float64), snap=snap, usual=usual)
        numbers = self._rounded(j, numbers)
        if column.declared == "symmetric":
            numbers = numbers * rng.choice([-1.0, 1.0], len(numbers))
        return numbers

    def typical(self, j: int, draws: NDArray) -> NDArray:
        """Return each row's mean of drawn numbers, on the grid, or its commonest code."""
        if (column := self.columns[j]) is None:
            return mode(draws, axis=1).mode
        return self._rounded(j, column.snap(draws.mean(axis=1)))

    def covers(self, X: Any, n_fitted: int) -> bool:
        """Return whether a table has only known categories, and keeps to the fitted ranges."""
        if self.layout.extended(X).categories != self.layout.categories:
            return False
        allowed = 3 + len(X) * (0.01 + 4 / n_fitted)
        pairs = zip(self.columns, self.layout.read(X).T.astype(np.float64), strict=True)
        return all((column.excess(x) > 1e-6).sum() <= allowed for column, x in pairs if column)

    def parse(self, j: int, given: Any) -> NDArray:
        """Return the numbers for values of column `j` that a user names in a query."""
        label, known = self.layout.labels[j], self.layout.categories[j]
        if known is None and isinstance(given, float) and np.isfinite(given):
            return np.array([given])
        given = pd.Series(np.atleast_1d(np.asarray(given, dtype=object if known else None)))
        if known is not None:
            numbers = self.layout.codes(j, given)
            valid, expected = numbers < len(known), f"one of {known[:20]}"
        else:
            numbers = pd.to_numeric(given, errors="coerce").to_numpy(np.float64, na_value=np.nan)
            valid, expected = np.isfinite(numbers), "a finite number"
        if not valid.all():
            raise ValueError(
                f"{given[~valid].tolist()[0]!r} is not a value of {label!r}: give {expected}."
            )
        return numbers

    def _rounded(self, j: int, numbers: NDArray) -> NDArray:
        is_whole = self.layout.dtypes[j].lower().startswith(("int", "uint"))
        return np.rint(numbers) if is_whole else numbers

    @cached_property
    def _encoders(self) -> tuple[Warp, list[tuple[list[int], Warp]], list[int]]:
        """Return a linear warp of all columns, the bent ones in groups, and all other columns."""
        warps = [column.warp if column and column.is_plain else Warp() for column in self.columns]
        groups = defaultdict(list)
        for j, warp in enumerate(warps):
            if not warp.is_linear:
                groups[warp.poles].append(j)
        return (
            Warp.stack([warp if warp.is_linear else Warp() for warp in warps]),
            [(own, Warp.stack([warps[j] for j in own])) for own in groups.values()],
            [j for j, column in enumerate(self.columns) if column and not column.is_plain],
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


def _check_support(x: NDArray, declared: str | Interval, label: Hashable) -> None:
    low, high = support_of(declared)
    outside = x <= 0 if declared == "positive" else (x < low) | (x > high)
    if declared != "symmetric" and outside.any():
        raise ValueError(
            f"The value {x[outside][0]:g} of {label!r} lies outside its declared support, "
            f"{declared!r}. Correct the value, or widen the declaration."
        )
