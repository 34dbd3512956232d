"""Tests for the lack of fit that no single term would mend. Both read a fit's scores."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtri, ndtri

from sklearn_grf.causal._glm import GLM
from sklearn_grf.causal._rows import Rows
from sklearn_grf.causal._search import LEVEL
from sklearn_grf.causal._terms import Factors

# Neighbours are sought among this many rows, and are near only in about this many dimensions.
_N_NEIGHBOURS, _MAX_ROWS, _MAX_INPUTS = 5, 2000, 6
# A column may hold codes if it has more values than hinges and steps can tell apart, no more
# than a categorical column may have, and this many rows for each.
_MIN_CODES, _MAX_CODES, _ROWS_PER_CODE = 12, 1000, 4


def neighbours_agree(rows: Rows, inputs: Factors, fit: GLM) -> bool:
    """Return whether nearby rows of different groups err in the same direction (Moran, 1950)."""
    points, group = inputs[:_MAX_INPUTS](rows.values[:_MAX_ROWS])[:-1].T, rows.group
    nearest = KDTree(points).query(points, min(_N_NEIGHBOURS + 1, len(points)))[1]
    one, other = np.repeat(np.arange(len(points)), nearest.shape[1]), nearest.ravel()
    low, high = np.sort([group[one], group[other]], axis=0)
    pair = np.unique(low * (group.max() + 1) + high, return_inverse=True)[1]
    products = np.bincount(pair, fit.score[one] * fit.score[other] * (low != high))
    return bool(products.sum() > -ndtri(LEVEL) * np.linalg.norm(products))


def coded_columns(rows: Rows, columns: list[int], fit: GLM) -> list[int]:
    """Return the numeric columns whose values have effects of their own, as site numbers do.

    The clearest come first, for as long as they have no more codes than one column may have.
    """
    found = []
    for j in columns:
        levels, level = np.unique(rows.values[:, j], return_inverse=True)
        if _MIN_CODES <= len(levels) <= min(_MAX_CODES, len(rows) / _ROWS_PER_CODE):
            cells, cell = np.unique(rows.group * len(levels) + level, return_inverse=True)
            seen = np.bincount(cells % len(levels), np.bincount(cell, fit.score) ** 2)
            variance = np.maximum(seen, fit.dispersion * np.bincount(level, fit.curvature))
            statistic = (np.bincount(level, fit.score) ** 2 / variance).sum()
            if statistic > chdtri(len(levels), LEVEL / len(columns)):
                found.append((statistic / len(levels), len(levels), j))
    found.sort(reverse=True)
    n_codes = np.cumsum([size for _, size, _ in found])
    return [j for *_, j in found[: np.searchsorted(n_codes, _MAX_CODES, "right")]]
