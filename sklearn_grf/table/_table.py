"""A fitted description of a table, which turns its numbers into standardised values and back."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import mode
from sklearn.utils import gen_batches

from sklearn_grf.nn.nodes import Axis
from sklearn_grf.nn.warp import Warp, pure_warp
from sklearn_grf.table._columns import LINE, Interval, Number, support_of
from sklearn_grf.table._data import Data
from sklearn_grf.table._formulas import Formula
from sklearn_grf.table._frames import Layout
from sklearn_grf.table._repeats import independent_rows
from sklearn_grf.table._straighten import straighten
from sklearn_grf.table._ties import Ties
from sklearn_grf.table._types import check_support, declared_types

#: Rows are read, evaluated and drawn in chunks of about this many values, which bounds memory.
CHUNK_VALUES = 2**20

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
    formulas : tuple of Formula
        The columns that are computed from others, each after its inputs.
    """

    layout: Layout
    columns: list[Number | None]
    formulas: tuple[Formula, ...] = ()

    @classmethod
    def fit(
        cls,
        layout: Layout,
        data: Data,
        column_types: Any,
        parents: Sequence[Sequence[int]],
        formulas: Sequence[Formula] = (),
    ) -> "Table":
        """Infer from canonical rows what `column_types` leaves open. Only warps read `parents`."""
        labels, types = layout.labels, declared_types(column_types, layout.labels)
        columns: list[Number | None] = []
        in_formulas = {j for formula in formulas for j in (formula.child, *formula.inputs)}
        is_natural, is_grouped = data.natural, data.is_grouped
        for j, (label, categories) in enumerate(zip(labels, layout.categories, strict=True)):
            rows = np.flatnonzero(~np.isnan(data.values[:, j]))
            if is_grouped and len(rows):
                rows = rows[independent_rows(data.values[rows, j], data.group[rows])]
            x = data.values[rows, j].astype(np.float64)
            if not len(x):
                raise ValueError(f"The column {label!r} has no values: all are missing. Drop it.")
            is_named = isinstance(column_types, Mapping) and types[label] != "auto"
            if categories is not None and is_named and types[label] != "categorical":
                raise ValueError(
                    f"column_types makes the column {label!r} {types[label]!r}, but it holds "
                    f"categories, such as {categories[0]!r}. Convert it to numbers first."
                )
            check_support(x, types[label] if categories is None else "auto", label)
            options = is_natural[rows, j], j not in in_formulas
            columns.append(Number.fit(x, types[label], *options) if categories is None else None)
        return cls(layout, straighten(data.values, columns, parents), tuple(formulas))

    @classmethod
    def of_latents(cls, supports: dict[Hashable, Any], draws: NDArray | None = None) -> "Table":
        """Describe latents with these types, at the scale of `draws` or else at 1.

        An integer in place of a type is a number of classes, which are coded from 0.
        """
        columns: list[Number | None] = []
        categories = [list(range(k)) if isinstance(k, int) else None for k in supports.values()]
        for j, (name, declared) in enumerate(supports.items()):
            if categories[j]:
                columns.append(None)
                continue
            warp = pure_warp(*support_of(declared))
            if draws is not None:
                check_support(draws[:, j], declared, name)
                warp = warp.standardized(draws[:, j])
            seen = tuple(warp.inverse(np.array([-4.0, 4.0])).tolist())
            columns.append(Number(declared, Ties.none(), warp, LINE, LINE, seen, (False, False)))
        layout = Layout.outline(np.empty((0, len(columns))), list(supports))
        return cls(replace(layout, categories=categories), columns)

    def joined(self, other: "Table") -> "Table":
        """Return the description of these columns followed by the other's."""
        lists = {
            name: getattr(self.layout, name) + getattr(other.layout, name)
            for name in ("labels", "dtypes", "categories", "declared")
        }
        return Table(replace(self.layout, **lists), self.columns + other.columns, self.formulas)

    @property
    def types(self) -> dict[Hashable, str | Interval]:
        """The type of each column."""
        types = (column.type if column else "categorical" for column in self.columns)
        return dict(zip(self.layout.labels, types, strict=True))

    @property
    def warps(self) -> dict[Hashable, Warp]:
        """The warp of each numeric column."""
        pairs = zip(self.layout.labels, self.columns, strict=True)
        return {label: column.warp for label, column in pairs if column}

    def axes(self) -> list[Axis]:
        """Return the axis of each column."""
        return [
            column.axis() if column else Axis(n_levels=len(categories or ()))
            for column, categories in zip(self.columns, self.layout.categories, strict=True)
        ]

    def encode(self, numbers: NDArray) -> tuple[NDArray, NDArray]:
        """Return values, in float64, and what to add to their log-density (broadcastable)."""
        linear, bent, special = self._encoders
        values, log_slope = linear(numbers), -np.log(abs(linear.scale))
        if bent or special:
            log_slope = np.tile(log_slope, (len(numbers), 1))
        for columns, warp in bent:
            x = numbers[:, columns].astype(np.float64)
            values[:, columns], log_slope[:, columns] = warp(x), warp.log_slope(x)
        for j in special:
            values[:, j], log_slope[:, j] = self.encode_column(j, numbers[:, j])
        return values.clip(-_LIMIT, _LIMIT, out=values), log_slope

    def standardize(self, numbers: NDArray) -> NDArray:
        """Return the values alone, in float32, for training."""
        values = np.empty(numbers.shape, np.float32)
        for rows in gen_batches(len(numbers), max(1, CHUNK_VALUES // numbers.shape[1])):
            values[rows] = self.encode(numbers[rows])[0]
        return values

    def encode_column(self, j: int, numbers: NDArray) -> tuple[NDArray, NDArray]:
        """Do as `encode` for one column."""
        numbers = numbers.astype(np.float64)
        if (column := self.columns[j]) is None:
            return numbers, np.zeros(len(numbers))
        check_support(numbers, column.declared, self.layout.labels[j])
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

    def enforce(
        self, numbers: NDArray, free: NDArray, cut: Collection[int] = (), snap: bool = True
    ) -> None:
        """Make the formulas hold, in place, by changing only numbers that are `free`.

        Where a result is given, its finest free input is solved for, and another formula's result
        only as a last resort. The formulas of the `cut` columns, which an intervention has
        replaced, are left out. Without `snap`, new numbers may lie off their grid, as means do.
        """
        formulas, free = [f for f in self.formulas if f.child not in cut], free.copy()
        results = {formula.child for formula in formulas}

        def compute() -> None:
            for formula in formulas:
                rows = free[:, formula.child]
                x = formula([numbers[rows, j] for j in formula.inputs])
                self._put(numbers, rows, formula.child, x, always=True, snap=snap)

        with np.errstate(all="ignore"):
            compute()
            for formula in reversed(formulas):
                inputs, given = list(formula.inputs), ~free[:, formula.child]
                ranks = [(j in results, *self._coarseness(j)) for j in inputs]
                for i in sorted(range(len(inputs)), key=ranks.__getitem__):
                    if formula.can_solve(i) and (rows := given & free[:, inputs[i]]).any():
                        x = formula.solve(
                            [*numbers[rows].T[inputs]], numbers[rows, formula.child], i
                        )
                        self._put(numbers, rows, inputs[i], x, always=False, snap=snap)
                        given, free[rows, inputs[i]] = given & ~rows, False
            compute()

    def typical(self, j: int, draws: NDArray) -> NDArray:
        """Return each row's mean of drawn numbers, on the grid, or its commonest code."""
        if (column := self.columns[j]) is None:
            return mode(draws, axis=1).mode
        return self._rounded(j, column.snap(draws.mean(axis=1)))

    def is_whole(self, j: int) -> bool:
        """Return whether a column's dtype holds only whole numbers."""
        return self.layout.dtypes[j].lower().startswith(("int", "uint"))

    def covers(self, X: Any, n_fitted: float) -> bool:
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

    def _coarseness(self, j: int) -> tuple[float, float]:
        """Return a column's step over its range, and, to break ties, how narrow that range is."""
        column = cast(Number, self.columns[j])
        width = max(np.ptp(column.seen), column.ties.step, 1e-300)
        return column.ties.step / width, 1 / width

    def _put(
        self, numbers: NDArray, rows: NDArray, j: int, x: NDArray, always: bool, snap: bool
    ) -> None:
        """Write the finite x into a column, on its grid: always, or where they nearly are."""
        ties = cast(Number, self.columns[j]).ties
        x = Ties.none(ties.step, ties.origin).snap(x, always and snap)
        x = self._rounded(j, x) if snap else x
        numbers[rows, j] = np.where(np.isfinite(x), x, numbers[rows, j])

    def _rounded(self, j: int, numbers: NDArray) -> NDArray:
        return np.rint(numbers) if self.is_whole(j) else numbers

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
