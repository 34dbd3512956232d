"""Tell what repeated values mean: chance, copies of a row, or visits of one subject.

Every test here reads ranks and ratios of distances, so that none depends on a column's units.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.table._ties import FEW_VALUES

# A column's central values lie on a grid if they take at least this share of its points.
_GRID_OCCUPANCY = 0.5
# Chance gives a repeated row close neighbours, and copying does not. Real tables are near 0 or 1.
_NEIGHBOURED_SHARE = 0.8
# A row this many times as common as the median one is a point mass: no bootstrap goes so far.
_POINT_MASS_RATIO = 10
# A lone column has no neighbours to show. With up to this many values, each may be a point mass.
_MAX_LEVELS = 100
# With fewer groups than this, a repeated pair of values is likelier a design than a subject.
_MIN_GROUPS = 16
# Errors that are clustered on this many subjects lose nothing, even if the rows were independent.
_MIN_SUBJECTS = 50
# With more groups than this for each row, their repeats are too few to matter.
_GROUPS_PER_ROW = 0.75
# Pairs among at most this many repeating columns are tried as the mark of a group.
_MAX_MARKS = 8
# Such a column repeats in this share of its rows, and of its values: point masses do not count.
_REPEATING_ROWS, _REPEATING_VALUES = 0.5, 0.25


class Ranks(NamedTuple):
    """Each value's rank in its column, and whether the column is continuous."""

    rank: NDArray
    is_continuous: bool

    @classmethod
    def of(cls, x: NDArray) -> "Ranks":
        """Rank a column, with missing values last."""
        values, rank = np.unique(x, return_inverse=True)
        values = values[~np.isnan(values)]
        if len(values) <= FEW_VALUES:
            return cls(rank, False)
        steps = np.diff(values[len(values) // 4 : -len(values) // 4])
        return cls(rank, bool(steps.min() < _GRID_OCCUPANCY * np.median(steps)))


def rank_rows(*columns: NDArray) -> NDArray:
    """Return each row's place among the distinct rows, in lexicographic order."""
    rank = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        rank = np.unique(rank * len(own) + own, return_inverse=True)[1] if rank.any() else own
        if rank.max() == len(rank) - 1:
            break
    return rank


def repeats_are_chance(distinct: NDArray, count: NDArray) -> bool:
    """Return whether distinct rows that were seen `count` times are independent observations.

    Where rows coincide by chance, they nearly coincide even more often. So a repeated row should
    have a neighbour that differs in one discrete column only. A copy of a row has none.
    """
    columns = [Ranks.of(x) for x in distinct.T]
    if len(distinct) <= FEW_VALUES:
        return not any(column.is_continuous for column in columns)
    multipliers = np.random.default_rng(0).integers(2**63, size=len(columns), dtype=np.uint64)
    terms = [own.rank.astype(np.uint64) * m for own, m in zip(columns, multipliers, strict=True)]
    # A point mass needs none: a row of zeros, or of missing values, may differ from all in several.
    usual = 1 if len(columns) == 1 and len(distinct) <= _MAX_LEVELS else np.median(count)
    key = np.sum(terms, axis=0)
    has_neighbour = (count >= _POINT_MASS_RATIO * usual) & (count % 1 == 0)
    for j in np.argsort([-own.rank.max() for own in columns], kind="stable"):
        _, rest, size = np.unique(key - terms[j], return_inverse=True, return_counts=True)
        if len(size) == len(key) and not columns[j].is_continuous:
            key = key - terms[j]  # a total, or the like, cannot differ alone, and bars the others
        has_neighbour |= (size[rest] > 1) & (not columns[j].is_continuous)
    return bool(np.average(has_neighbour, weights=count - 1) >= _NEIGHBOURED_SHARE)


def find_groups(distinct: NDArray) -> NDArray | None:
    """Label the groups in which two continuous columns stay constant together, if there are any.

    Such columns describe a subject, a site or a day that has several rows.
    """
    n_rows, marks = len(distinct), []
    for x in distinct.T:
        rank, is_continuous = Ranks.of(x)
        sizes = np.bincount(rank)
        repeating = (sizes > 1) & (sizes <= n_rows / 4)
        repeats = repeating[rank].mean() > _REPEATING_ROWS and repeating.mean() > _REPEATING_VALUES
        if is_continuous and len(sizes) >= _MIN_GROUPS and repeats:
            marks.append(rank)
    marks = sorted(marks, key=np.max, reverse=True)[:_MAX_MARKS]
    for first, second in combinations(marks, 2):
        group = rank_rows(first, second)
        # Columns that repeat apart from each other make nearly as many pairs as there are rows.
        if group.max() < min(1.5 * first.max(), _GROUPS_PER_ROW * n_rows):
            return group
    return None


def find_subjects(traits: NDArray, measurements: NDArray) -> NDArray | None:
    """Label rows that have all traits in common, if many do so and chance does not explain it."""
    subject = rank_rows(*traits.T)
    _, first = np.unique(subject, return_index=True)
    _, distinct = np.unique(rank_rows(subject, *measurements.T), return_index=True)
    count = np.bincount(subject[distinct])
    is_common = _MIN_SUBJECTS <= len(count) <= _GROUPS_PER_ROW * count.sum()
    return subject if is_common and not repeats_are_chance(traits[first], count) else None


def independent_rows(x: NDArray, group: NDArray) -> NDArray:
    """Return one row of each group if x is constant within nearly all groups, and else all rows."""
    rows = np.unique(rank_rows(group, x), return_index=True)[1]
    return np.sort(rows) if len(rows) <= 1.05 * len(np.unique(group)) else np.arange(len(x))
