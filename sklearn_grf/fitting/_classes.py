"""Find hidden classes, by EM from many fixed starts at once (Dempster, Laird and Rubin, 1977).

Each class has its own regression for each column that depends on it: Gaussian for a number, and
multinomial for a column with few values. A continuous latent is integrated out, by letting each of
its columns read the earlier ones. The result is only each row's probability of each class.
"""

from collections.abc import Sequence
from itertools import product

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from sklearn_grf.graph import Structure

# The search takes so many steps from each start on some rows. The best start goes on with all.
_N_STARTS, _FIRST_STEPS, _SEARCH_ROWS, _LAST_STEPS = 16, 25, 2000, 300
# EM has converged when a step gains less than this many nats per row.
_TOLERANCE = 1e-6
#: A column with at most this many values is a category. A Gaussian would collapse onto one of them.
FEW_VALUES = 12
_MAX_REGRESSORS = 8
# The prior is worth this many rows in each class. A number's has this variance.
_PRIOR_ROWS, _PRIOR_VARIANCE = 0.5, 0.25


class _Numbers:
    """A Gaussian regression in each class, whose log-density is linear in the rows' products."""

    def __init__(self, design: NDArray, y: NDArray, known: NDArray):
        rows = np.column_stack([design, y]) * known[:, None]
        self.size, self.products = rows.shape[1], np.einsum("ni,nj->nij", rows, rows)

    def step(self, weight: NDArray) -> NDArray:
        """Fit to the first rows' weights, of shape (n_models, n_rows), and score those rows."""
        products = self.products[: weight.shape[1]].reshape(weight.shape[1], -1)
        moments = (weight @ products).reshape(-1, self.size, self.size)
        count, prior = moments[:, 0, 0], np.append(np.full(self.size - 1, 0.1), _PRIOR_VARIANCE)
        # The last row of the inverse holds the regression's coefficients, over its residuals' sum.
        last = np.linalg.inv(moments + _PRIOR_ROWS * np.diag(prior))[:, -1]
        precision = last[:, -1] * (count + _PRIOR_ROWS)
        residual = last / last[:, -1:]
        form = -0.5 * precision[:, None, None] * residual[:, :, None] * residual[:, None]
        form[:, 0, 0] += 0.5 * np.log(precision)
        return form.reshape(len(form), -1) @ products.T


class _Categories:
    """A table of counts in each class, or with regressors a multinomial logistic regression."""

    def __init__(self, design: NDArray):
        self.design, self.coefficients = design, np.zeros(())

    def log_probabilities(self, counts: NDArray) -> NDArray:
        """Step towards counts of shape (n_models, n_levels, n_rows), by Böhning's bound."""
        design, total = self.design[: counts.shape[2]], counts.sum(axis=1, keepdims=True)
        if design.shape[1] == 1:
            return log_softmax(np.log(counts.sum(axis=2, keepdims=True) + _PRIOR_ROWS), axis=1)
        if self.coefficients.shape[:1] != counts.shape[:1]:
            self.coefficients = np.zeros((*counts.shape[:2], design.shape[1]))
        inverse = np.linalg.inv(0.5 * (design.T * total) @ design + np.eye(design.shape[1]))
        error = counts - total * softmax(self.coefficients @ design.T, axis=1)
        self.coefficients += (error @ design - 0.1 * self.coefficients) @ inverse
        return log_softmax(self.coefficients @ design.T, axis=1)


class _Column(_Categories):
    """An observed column with few values."""

    def __init__(self, design: NDArray, y: NDArray, known: NDArray):
        super().__init__(design)
        self.indicators = (y == np.unique(y[known])[:, None]) * known.astype(float)

    def step(self, weight: NDArray) -> NDArray:
        """Do as `_Numbers.step`."""
        seen = self.indicators[:, : weight.shape[1]]
        if self.design.shape[1] == 1:
            return self.log_probabilities((weight @ seen.T)[..., None])[..., 0] @ seen
        return (self.log_probabilities(weight[:, None] * seen) * seen).sum(axis=1)


def class_probabilities(
    structure: Structure,
    n_levels: Sequence[int],
    x: NDArray,
    scored: NDArray,
    weight: NDArray,
    anchors: Sequence[int],
) -> NDArray:
    """Return each row's probability of each combination of classes, the last one's varying fastest.

    Parameters
    ----------
    structure : Structure
        Over the columns, the hidden classes and the continuous latents, in that order.
    n_levels : sequence of int
        The number of categories of each column, or 0, and then of each hidden class.
    x : ndarray of shape (n_rows, n_columns)
        Complete and standardised, in random order.
    scored : ndarray of bool, like x
        The values that count for their own node.
    weight : ndarray of shape (n_rows,)
    anchors : sequence of int
        For each hidden class, the column whose mean rises with its codes.
    """
    n_columns, sizes = x.shape[1], n_levels[x.shape[1] :]
    codes, parents = np.array(list(product(*map(range, sizes)))), _project(structure, len(n_levels))

    def design(inputs: set[int]) -> NDArray:
        seen = sorted(j for j in inputs if j < n_columns)[-_MAX_REGRESSORS:]
        levels = [np.arange(1, min(n_levels[j], FEW_VALUES)) for j in seen]
        own = [x[:, [j]] == k if len(k) else x[:, [j]] for j, k in zip(seen, levels, strict=True)]
        return np.hstack([np.ones((len(x), 1)), *own])

    columns: list[tuple[_Column | _Numbers, NDArray]] = []
    for j in range(n_columns):
        if classes := [i - n_columns for i in parents[j] if i >= n_columns]:
            has_few = n_levels[j] or len(np.unique(x[:, j])) <= FEW_VALUES
            y = x[:, j] if has_few else x[:, j].clip(-6, 6)
            model = (_Column if has_few else _Numbers)(design(parents[j]), y, scored[:, j])
            columns.append((model, np.unique(codes[:, classes], axis=0, return_inverse=True)[1]))
    prior = _Categories(design(set().union(*parents[n_columns:])))

    def improve(shares: NDArray, n_rows: int, n_steps: int) -> tuple[NDArray, NDArray]:
        """Take steps from shares of shape (n_starts, n_combinations, n_rows)."""
        own, likelihood = weight[:n_rows], np.full(len(shares), -np.inf)
        for _ in range(n_steps):
            counts = shares * own
            terms = np.zeros(shares.shape) + prior.log_probabilities(counts)
            for model, cell in columns:
                is_whole = cell.max() + 1 == len(cell)
                merged = counts if is_whole else (np.unique(cell)[:, None] == cell) @ counts
                scores = model.step(merged.reshape(-1, n_rows)).reshape(merged.shape)
                terms += scores if is_whole else scores[:, cell]
            top = terms.max(axis=1, keepdims=True)
            total = (shares := np.exp(terms - top)).sum(axis=1, keepdims=True)
            shares /= total
            earlier, likelihood = likelihood, (np.log(total) + top)[:, 0] @ own / own.sum()
            if (np.abs(likelihood - earlier) < _TOLERANCE).all():
                break
        return shares, likelihood

    n_rows = min(len(x), _SEARCH_ROWS)
    shares, likelihood = improve(_starts(x[:n_rows], len(codes)), n_rows, _FIRST_STEPS)
    best = np.pad(shares[likelihood.argmax()], ((0, 0), (0, len(x) - n_rows)))
    shares = improve(best[None], len(x), _LAST_STEPS)[0][0].T.reshape(len(x), *sizes)
    for axis, j in enumerate(anchors, start=1):
        own = np.moveaxis(shares, axis, 0).reshape(shares.shape[axis], len(x), -1).sum(axis=2)
        own = own * weight * scored[:, j]
        shares = shares.take(np.argsort(own @ x[:, j] / (own.sum(axis=1) + 1e-300)), axis)
    return shares.reshape(len(x), -1)


def _starts(x: NDArray, n_classes: int) -> NDArray:
    """Return soft partitions: half around random rows, and half around random directions."""
    rng = np.random.default_rng(0)
    x = ((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9)).clip(-3, 3)
    centres = x[rng.integers(len(x), size=(_N_STARTS, n_classes))]
    closeness = centres @ x.T - 0.5 * (centres**2).sum(axis=2, keepdims=True)
    closeness[1::2] = rng.normal(size=centres[1::2].shape) @ x.T
    return softmax(2 * closeness / np.sqrt(x.shape[1]), axis=1)


def _project(structure: Structure, n_kept: int) -> list[set[int]]:
    """Return the parents of the first `n_kept` nodes, once the others are integrated out.

    A node then reads the earlier ones that hidden causes link it with, and their parents.
    """
    graph = nx.DiGraph(dict(enumerate(structure.children)))
    links = nx.Graph(graph.out_edges(range(n_kept, structure.n_nodes)))
    links.add_nodes_from(graph)
    order, parents = list(nx.lexicographical_topological_sort(graph)), []
    for node in range(n_kept):
        earlier = set(order[: order.index(node)])
        linked = {j for j in nx.node_connected_component(links, node) if j in earlier} | {node}
        inputs = linked.union(*(structure.parents[j] for j in linked))
        parents.append({j for j in inputs if j < n_kept and j != node})
    return parents
