"""Regression terms that are products of hinges, steps and indicators, as in Friedman's MARS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

#: The most factors in one term.
MAX_DEGREE = 4
#: Pads a term that has fewer.
NO_FACTOR = -1

# Knots lie at most this far into a tail, and leave at least this many rows there.
_TAIL_SHARE, _TAIL_ROWS = 0.02, 10
# A hinge levels off this many spans of the knots beyond them, so that no outlier can own it.
_REACH = 10


@dataclass(frozen=True)
class Factors:
    """Functions of one column each: ``(clip(x, low, high) - origin) / scale``.

    Where the scale is 0, a factor is the indicator of ``low <= x <= high`` instead.
    """

    column: NDArray
    low: NDArray
    high: NDArray
    origin: NDArray
    scale: NDArray

    @classmethod
    def of(cls, records: Sequence[tuple]) -> "Factors":
        """Collect records of the five fields."""
        column, *others = np.array(records, dtype=float).reshape(-1, 5).T.copy()
        return cls(column.astype(int), *others)

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, chosen: NDArray | slice) -> "Factors":
        return Factors(*(field[chosen] for field in vars(self).values()))

    def __add__(self, other: "Factors") -> "Factors":
        return Factors(*map(np.append, vars(self).values(), vars(other).values()))

    def __call__(self, values: NDArray, dtype: type = np.float64) -> NDArray:
        """Return a row for each factor, and a last row of ones for `NO_FACTOR`."""
        result: NDArray = np.ones((len(self) + 1, len(values)), dtype)
        records = zip(result, *vars(self).values(), strict=False)
        for row, column, low, high, origin, scale in records:
            x = values[:, column]
            row[:] = (x.clip(low, high) - origin) / scale if scale else (low <= x) & (x <= high)
        return result


@dataclass(frozen=True)
class Terms:
    """Products of factors.

    Parameters
    ----------
    factors : Factors
    products : ndarray of int, of shape (n_terms, MAX_DEGREE)
        The factors of each term, padded with `NO_FACTOR`.
    """

    factors: Factors
    products: NDArray

    @classmethod
    def of(cls, factors: Factors, n_plain: int) -> "Terms":
        """Return the intercept, and a term for each of the first factors."""
        return cls(factors, as_products([(), *((j,) for j in range(n_plain))]))

    def __len__(self) -> int:
        return len(self.products)

    def __add__(self, other: "Terms") -> "Terms":
        moved = np.where(other.products == NO_FACTOR, NO_FACTOR, other.products + len(self.factors))
        return Terms(self.factors + other.factors, np.vstack([self.products, moved]))

    def __getitem__(self, chosen: NDArray | slice) -> "Terms":
        return Terms(self.factors, self.products[chosen]).compact()

    def __call__(self, values: NDArray) -> NDArray:
        """Return the design matrix."""
        return multiply(self.factors(values), self.products).T

    @property
    def columns(self) -> NDArray:
        """The column that each factor of each term reads, or -1."""
        return np.append(self.factors.column, -1)[self.products]

    @property
    def is_plain(self) -> NDArray:
        """Whether each term is the intercept, a column as it is, or the indicator of one value."""
        low, high = self.factors.low, self.factors.high
        is_plain = np.append((low == high) | (np.isinf(low) & np.isinf(high)), True)
        return is_plain[self.products[:, 0]] & (self.products[:, 1] == NO_FACTOR)

    def compact(self) -> "Terms":
        """Drop the factors that no term has."""
        used = np.unique(self.products[self.products != NO_FACTOR])
        products = np.where(self.products == NO_FACTOR, NO_FACTOR, used.searchsorted(self.products))
        return replace(self, factors=self.factors[used], products=products)


def multiply(factors: NDArray, products: NDArray) -> NDArray:
    """Return a row for each term, from the rows of its factors."""
    result = factors[products[:, 0]]
    for factor in products.T[1:]:
        has = np.flatnonzero(factor != NO_FACTOR)
        result[has] *= factors[factor[has]]
    return result


def as_products(terms: Sequence[tuple]) -> NDArray:
    """Pad lists of factors."""
    padded = [[*term, *[NO_FACTOR] * (MAX_DEGREE - len(term))] for term in terms]
    return np.array(padded, dtype=int).reshape(-1, MAX_DEGREE)


def plain_factors(x: NDArray, column: int, is_categorical: bool) -> list[tuple]:
    """Return a standardised column, or an indicator of each of its categories."""
    if x.min() == x.max():
        return []
    if is_categorical:
        return [(column, level, level, 0, 0) for level in np.unique(x)]
    return [(column, -np.inf, np.inf, np.median(x), x.std())]


def plain_terms(values: NDArray, is_categorical: dict[int, bool]) -> Terms:
    """Return the intercept, and a term for each plain factor of some columns."""
    records = [f for j, own in is_categorical.items() for f in plain_factors(values[:, j], j, own)]
    return Terms.of(Factors.of(records), len(records))


def bent_factors(x: NDArray, column: int, n_knots: int, with_steps: bool) -> list[tuple]:
    """Return hinges and steps at quantiles of a numeric column, in pairs that face either way."""
    ordered, tail = np.sort(x), max(_TAIL_ROWS, round(_TAIL_SHARE * len(x)))
    distinct = np.unique(ordered)
    if len(x) <= 2 * tail or len(distinct) <= 2:
        return []
    places = np.linspace(tail, len(x) - 1 - tail, n_knots).round().astype(int)
    ranks, last = distinct.searchsorted(ordered[places]), len(distinct) - 1
    span = np.ptp(ordered[places]) or np.ptp(distinct)
    low, high = ordered[tail] - _REACH * span, ordered[-1 - tail] + _REACH * span
    records = [
        (column, *ends, knot, span / 4)
        for knot in distinct[np.unique(ranks.clip(1, last - 1))]
        for ends in ((knot, high), (low, knot))
        if low < knot < high
    ]
    for rank in np.unique(ranks.clip(0, last - 1)) if with_steps else ():
        middle = distinct[rank : rank + 2].mean()
        records += [(column, middle, np.inf, 0, 0), (column, -np.inf, middle, 0, 0)]
    return records
