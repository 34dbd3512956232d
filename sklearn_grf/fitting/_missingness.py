"""Which values are missing, given the rest of their row.

The columns are blanked one after another, each with a chance that depends on the complete columns
and on what is left of the earlier ones. That chance comes from a decision tree, which can be exact
where a rule is. One of the tree's inputs is an additive logistic model, for smooth dependence.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import chdtrc
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from sklearn_grf.table import Data

# Enough rows to tell a share to within 0.004.
_MAX_ROWS = 20_000
# A number is cut into this many bins of equal share, and a tree reads at most so many columns.
_N_BINS, _MAX_INPUTS = 8, 10
# The chance that a column which is missing completely at random is given a tree all the same.
_LEVEL = 0.01
# A split must gain this many nats. The best of many useless splits gains about 5.
_MIN_GAIN = 6.0


class Blanking(NamedTuple):
    """The chance that one column is missing. A tree with one leaf has no inputs."""

    column: int
    inputs: list[int]
    edges: list[NDArray]  # of each input's bins
    logits: list[NDArray]  # of each bin; their sum is the tree's first feature
    feature: NDArray  # this and the rest have an entry for each node of the tree
    threshold: NDArray
    children: NDArray  # for a lower value, a higher one and a missing one; -1 in a leaf
    chance: NDArray

    def __call__(self, values: NDArray) -> NDArray:
        features = _features(values[:, self.inputs], self.edges, self.logits)
        node = np.zeros(len(values), int)
        while len(rows := np.flatnonzero(self.children[node, 0] >= 0)):
            x = features[rows, self.feature[node[rows]]]
            side = np.where(np.isnan(x), 2, x > self.threshold[node[rows]])
            node[rows] = self.children[node[rows], side]
        return self.chance[node]


def draw_missingness(
    blankings: Sequence[Blanking], values: NDArray, kept: Collection[int], rng: np.random.Generator
) -> NDArray:
    """Return where complete rows of standardised values go missing, but for the `kept` columns."""
    values = values.copy()
    for blanking in blankings:
        if blanking.column not in kept:
            values[rng.random(len(values)) < blanking(values), blanking.column] = np.nan
    return np.isnan(values)


def fit_missingness(data: Data, n_levels: Sequence[int]) -> list[Blanking]:
    """Return a model of each incomplete column of canonical standardised rows, in their order."""
    values, weight = data.values[:_MAX_ROWS], data.weight[:_MAX_ROWS]
    is_missing = np.isnan(values)
    if not len(columns := np.flatnonzero(is_missing.any(axis=0))):
        return []
    edges = [_edges(x, size) for x, size in zip(values.T, n_levels, strict=True)]
    masks = is_missing[:, columns] * weight[:, None]
    tests = (
        _dependence(_one_hot(x, own), masks, weight) for x, own in zip(values.T, edges, strict=True)
    )
    on_value, on_anything = np.stack(list(tests), axis=2)
    limit = math.log(values.shape[1] / _LEVEL)

    # A column waits for those whose values say whether it is missing. Else the fullest goes first.
    waits = np.where(on_value > limit, on_value, 0)[:, columns]
    urgency = waits.sum(axis=1) + masks.sum(axis=0) / weight.sum()
    is_known, blankings = ~is_missing.any(axis=0), []
    for _ in columns:
        strength = on_anything[place := int(urgency.argmin())] * is_known
        inputs = [j for j in np.argsort(-strength)[:_MAX_INPUTS].tolist() if strength[j] > limit]
        column, own = int(columns[place]), [edges[j] for j in inputs]
        blankings.append(_fit_column(column, inputs, own, values, weight))
        urgency -= waits[:, place]
        is_known[column], urgency[place] = True, np.inf
    return blankings


def _fit_column(
    column: int, inputs: list[int], edges: list[NDArray], values: NDArray, weight: NDArray
) -> Blanking:
    y, x = np.isnan(values[:, column]), values[:, inputs]
    if not inputs:
        leaf, chance = np.zeros(1, int), np.array([np.average(y, weights=weight)])
        return Blanking(column, [], [], [], leaf, leaf, np.full((1, 3), -1), chance)
    bins = [_one_hot(own, borders) for own, borders in zip(x.T, edges, strict=True)]
    additive = LogisticRegression(solver="liblinear", random_state=0)
    coefficients = additive.fit(sparse.hstack(bins), y, weight).coef_[0]
    logits = np.split(coefficients, np.cumsum([own.shape[1] for own in bins])[:-1])
    least = _MIN_GAIN / math.log(2) / weight.sum()
    model = DecisionTreeClassifier(criterion="entropy", ccp_alpha=least, random_state=0)
    tree = (
        model.set_params(min_impurity_decrease=least / 3)
        .fit(_features(x, edges, logits), y, weight)
        .tree_
    )
    sides = tree.children_left, tree.children_right
    children = np.column_stack([*sides, np.where(tree.missing_go_to_left, *sides)])
    arrays = tree.feature, tree.threshold, children, tree.value[:, 0, 1]
    return Blanking(column, inputs, edges, logits, *map(np.array, arrays))


def _dependence(bins: sparse.csr_array, masks: NDArray, weight: NDArray) -> NDArray:
    """Test each mask against a column's known values, and against those and its own absence.

    The result is minus the log of the p-value of Pearson's test, and goes on rising past underflow.
    """
    counts, totals, results = bins.T @ masks, bins.T @ weight, []
    for used in (slice(-1), slice(None)):
        share = counts[used].sum(axis=0) / max(totals[used].sum(), 1e-300)
        expected = np.outer(totals[used], share)
        # A bin in which few are expected would pass for evidence with one row.
        statistic = ((counts[used] - expected) ** 2 / (expected * (1 - share) + 0.5)).sum(axis=0)
        p_value = chdtrc(max(np.count_nonzero(totals[used]) - 1, 1), statistic)
        results.append(-np.log(p_value + 1e-300) + (p_value == 0) * statistic / 2)
    return np.array(results)


def _edges(x: NDArray, n_levels: int) -> NDArray:
    if n_levels:
        return np.arange(n_levels - 1) + 0.5
    known = x[~np.isnan(x)]
    if len(distinct := np.unique(known)) > _N_BINS:
        distinct = np.unique(np.quantile(known, np.linspace(0, 1, _N_BINS + 1)))
        return np.r_[np.nextafter(distinct[0], np.inf), distinct[1:-1]]
    return (distinct[1:] + distinct[:-1]) / 2


def _bins(x: NDArray, edges: NDArray) -> NDArray:
    """Return each value's bin. The last is for missing values."""
    return np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x, side="right"))


def _one_hot(x: NDArray, edges: NDArray) -> sparse.csr_array:
    places = np.arange(len(x), dtype=np.int32), _bins(x, edges).astype(np.int32)
    return sparse.csr_array((np.ones(len(x)), places), shape=(len(x), len(edges) + 2))


def _features(x: NDArray, edges: Sequence[NDArray], logits: Sequence[NDArray]) -> NDArray:
    parts = (own[_bins(column, e)] for column, e, own in zip(x.T, edges, logits, strict=True))
    return np.column_stack([sum(parts, np.zeros(len(x))), x]).astype(np.float32)
