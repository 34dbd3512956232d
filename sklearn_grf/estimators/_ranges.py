"""Evidence as an interval or a set, from the user's units to a region of standardised values."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.nn.inference import Region
from sklearn_grf.table import Number, Table

# The ends are sought within this many standard deviations, by this many halvings.
_REACH, _N_HALVINGS = 1e3, 64
# An interval of values that is narrower than this is a point.
_POINT = 1e-9


class Range(NamedTuple):
    """What a node is seen to lie in: a region, and the least and greatest number of each piece."""

    region: Region
    least: NDArray
    greatest: NDArray

    def nearest(self, numbers: NDArray) -> NDArray:
        """Move each number to the nearest one in the range."""
        clipped = numbers[:, None].clip(self.least, self.greatest)
        return clipped[np.arange(len(numbers)), np.abs(clipped - numbers[:, None]).argmin(axis=1)]


def is_range(given: Any) -> bool:
    """Return whether evidence is of a kind that allows several values."""
    return isinstance(given, pd.Interval | set | frozenset | range)


def parse_range(table: Table, j: int, given: Any) -> Range:
    """Read an interval, or a set of values and intervals, as evidence on column `j`."""
    name, column = f"evidence[{table.layout.labels[j]!r}]", table.columns[j]
    pieces = [given] if isinstance(given, pd.Interval) else list(given)
    for piece in pieces:
        if isinstance(piece, pd.Interval) and not isinstance(piece.left, Real):
            raise ValueError(f"{name} must be an interval of numbers, not {piece}.")
    if column is None:
        found = np.unique([code for piece in pieces for code in _codes(table, j, piece, name)])
        ends = np.tile(found, (4, 1))
    else:
        ends = _merged(_ends(table, j, column, pieces, name))
    if not ends.size:
        raise ValueError(
            f"{name} is {given!r}, which holds no value that the column can take. Check the range "
            "and its units."
        )
    return Range(Region(*ends[:2]), *ends[2:])


def _codes(table: Table, j: int, piece: Any, name: str) -> list[float]:
    if not isinstance(piece, pd.Interval):
        return table.parse(j, piece).tolist()
    categories = table.layout.categories[j] or []
    if not all(isinstance(category, Real) for category in categories):
        raise ValueError(f"{name} is an interval, but the column holds categories. Give a set.")
    return [float(code) for code, category in enumerate(categories) if category in piece]


def _ends(table: Table, j: int, column: Number, pieces: list, name: str) -> NDArray:
    """Return the pieces' lower and upper values, and their least and greatest numbers.

    The values are those that decode into the piece, so grids, ties and bounds need no rules here.
    """
    if column.declared == "symmetric":
        raise ValueError(f"{name} must be one value: a symmetric column's sign is not modelled.")

    def as_interval(piece: Any) -> pd.Interval:
        if isinstance(piece, pd.Interval):
            return piece
        return pd.Interval(*table.parse(j, piece).repeat(2), closed="both")

    def decode(values: NDArray) -> NDArray:
        with np.errstate(all="ignore"):
            numbers = table.decode_column(j, values.ravel(), np.random.default_rng(0), snap=True)
        return np.where(np.isnan(numbers), np.copysign(np.inf, values.ravel()), numbers).reshape(
            2, -1
        )

    intervals = list(map(as_interval, pieces))
    limits = np.array([[each.left, each.right] for each in intervals], float).reshape(-1, 2).T
    is_closed = np.array([[each.closed_left, each.closed_right] for each in intervals], bool).T
    inward = np.array([[1.0], [-1.0]])

    def is_inside(values: NDArray) -> NDArray:
        numbers = decode(values)
        is_at_limit = (numbers == limits) & (is_closed.reshape(2, -1) | np.isinf(limits))
        return (inward * numbers > inward * limits) | is_at_limit

    inner = np.broadcast_to(inward * _REACH, limits.shape)
    outer, is_open = -inner, is_inside(-inner)
    for _ in range(_N_HALVINGS):
        middle = (inner + outer) / 2
        inside = is_inside(middle)
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    numbers = decode(inner)
    if ((limits[0] == limits[1]) & (np.abs(inner[1] - inner[0]) < _POINT)).any():
        raise ValueError(
            f"{name} lists single values of a continuous column, each of which has the probability "
            "0. Give one value, or intervals such as pd.Interval(40, 60)."
        )
    is_filled = is_inside(inner).all(axis=0) & (numbers[0] <= numbers[1])
    # A bin is named by its atom, since its very edge could round into the next one.
    nudged = inner + inward * np.minimum(1e-6, (inner[1] - inner[0]) / 4)
    atoms = column.ties.atoms[column.ties.segment(column.warp.inverse(nudged))]
    values = np.where(np.isnan(atoms), nudged, column.warp(atoms))
    return np.concatenate([np.where(is_open, -inward * np.inf, values), numbers])[:, is_filled]


def _merged(ends: NDArray) -> NDArray:
    """Join the pieces that overlap."""
    if not ends.size:
        return ends
    lower, upper, least, greatest = ends[:, ends[0].argsort()]
    upper, greatest = np.maximum.accumulate(upper), np.maximum.accumulate(greatest)
    is_first = np.r_[True, lower[1:] > upper[:-1]]
    is_last = np.roll(is_first, -1)
    return np.stack([lower[is_first], upper[is_last], least[is_first], greatest[is_last]])
