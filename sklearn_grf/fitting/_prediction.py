"""What a network needs in order to predict one column, and no more."""

from collections.abc import Hashable

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from sklearn_grf.fitting._screening import threshold
from sklearn_grf.graph import Structure
from sklearn_grf.nn.inference import informed_missing
from sklearn_grf.nn.weights import effective_size
from sklearn_grf.table import Data, Layout

# Features are linked on this many rows, through the commonest categories of each.
_LINK_ROWS, _LINK_LEVELS = 2000, 8
# Each link is a term in every draw of a missing feature, so a feature has few. They are sought
# among its closest neighbours, and must gain this many nats per row.
_MAX_LINKS, _CANDIDATES, _MIN_GAIN = 3, 8, 0.02


def nodes_to_train(structure: Structure, data: Data, target: int) -> list[int]:
    """Return the nodes whose models enter a prediction for rows like these.

    They are the target and its children, and where the training rows lack a value that matters to
    these, that node and its children.
    """
    missing = np.unique(~data.observed[:_LINK_ROWS], axis=0)
    missing[:, target] = True
    unknown = informed_missing(structure, missing, ~missing | (np.arange(len(missing.T)) == target))
    graph = nx.Graph({j: structure.children[j] for j in np.flatnonzero(unknown.any(0)).tolist()})
    return sorted(nx.node_connected_component(graph, target))


def informative_absences(
    missing: NDArray, target: NDArray, weight: NDArray, is_categorical: bool
) -> list[int]:
    """Return the features whose being missing says something about the target, by a score test."""
    if not missing.any():
        return []
    scores = target[:, None] == np.unique(target) if is_categorical else target[:, None]
    share = weight / weight.sum()
    a, b = (x - share @ x for x in (missing.astype(np.float64), scores.astype(np.float64)))
    n_rows = weight.sum() if (weight == np.rint(weight)).all() else effective_size(weight)
    variance = np.outer(share @ a**2, share @ b**2) / n_rows
    z = (a.T * share) @ b / np.sqrt(variance + 1e-300)
    is_mixed = missing[weight > 0].any(axis=0) & ~missing[weight > 0].all(axis=0)
    return np.flatnonzero(is_mixed & (np.abs(z).max(axis=1) > threshold(z.size))).tolist()


def link_features(layout: Layout, data: Data, target: Hashable) -> list[tuple]:
    """Return a few edges into each feature from earlier ones, by which a missing one is inferred.

    They are chosen greedily, by the mutual information of a Gaussian with the ranks' covariance.
    """
    rows = data.resampled(_LINK_ROWS).values
    features = [j for j, label in enumerate(layout.labels) if label != target]
    blocks = [_scores(rows[:, j], layout.categories[j] is not None) for j in features]
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    design = np.hstack([np.empty((len(rows), 0)), *blocks])
    # The ridge keeps copies of a column, and the indicators of all categories, invertible.
    covariance = design.T @ design / len(rows) + 0.01 * np.eye(len(owner))
    cost = np.log(len(rows)) / (2 * len(rows))  # of a coefficient, by Schwarz's criterion

    def entropy(chosen: list[int]) -> float:
        own = np.isin(owner, chosen)
        return np.linalg.slogdet(covariance[np.ix_(own, own)])[1] / 2

    def loss(child: int, parents: list[int]) -> float:
        price = cost * blocks[child].shape[1] * np.isin(owner, parents).sum()
        return entropy([child, *parents]) - entropy(parents) + price + _MIN_GAIN * len(parents)

    edges = []
    for child in range(1, len(blocks)):
        closeness = np.bincount(owner, (covariance[owner == child] ** 2).sum(axis=0), len(blocks))
        candidates = np.argsort(-closeness[:child])[:_CANDIDATES].tolist()
        parents: list[int] = []
        for _ in range(_MAX_LINKS):
            options = [parents, *([*parents, new] for new in candidates if new not in parents)]
            if (best := min(options, key=lambda own: loss(child, own))) is parents:
                break
            parents = best
        edges += [(layout.labels[features[j]], layout.labels[features[child]]) for j in parents]
    return edges


def _scores(x: NDArray, is_categorical: bool) -> NDArray:
    """Return standardised ranks or indicators, with zeros for missing values."""
    is_known = ~np.isnan(x)
    if is_categorical:
        counts = np.bincount(x[is_known].astype(int))
        known = x[is_known, None] == np.argsort(-counts, kind="stable")[:-1][:_LINK_LEVELS]
    else:
        known = rankdata(x[is_known])[:, None]
    scores = np.zeros((len(x), known.shape[1]))
    if is_known.any():
        scores[is_known] = (known - known.mean(axis=0)) / (known.std(axis=0) + 1e-12)
    return scores
