"""Search for the terms that a linear model lacks, by score tests with Bonferroni thresholds.

Each round screens the product of every term with every factor by one matrix product, and then
takes the promising ones stepwise, by their exact gain. A term must stand out among all the
candidates of its kind, so a true linear model is left alone.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from sklearn_grf.causal._glm import GLM, fit_glm, gram, solve
from sklearn_grf.causal._rows import TREATMENT, Rows, sum_by
from sklearn_grf.causal._terms import MAX_DEGREE, NO_FACTOR, Terms, as_products, multiply

#: The chance that one test for lack of fit rejects a true model.
LEVEL = 0.01
#: A penalty that does no more than separate equal columns, and keep logits and logarithms finite.
FAINT = {"identity": 1e-6, "log": 1e-2, "logit": 1e-2}
#: Residuals with less than this share of the target's variance are rounding errors.
EXACT = 1e-9

# These bound the cost: the rounds, the plain terms that are multiplied with every factor, the
# candidates of a round that get an exact test, and the terms that are added in all.
_MAX_ROUNDS, _MAX_PARENTS, _MAX_CANDIDATES, _MAX_TERMS = 8, 32, 120, 100
# Neighbouring knots are nearly the same candidate, so only the best few of a column compete.
_PER_COLUMN = 2
# A candidate whose rough chi-square is below this never reaches a threshold.
_PROMISING = 4
# Each added term takes at least this many rows to estimate.
_ROWS_PER_TERM = 15
# A candidate with less than this share of its variation outside the model is already in it.
_COLLINEAR = 1e-4


def search_terms(
    plain: Terms, penalty: NDArray, rows: Rows, target: NDArray, link: str, start: NDArray
) -> NDArray:
    """Return the products of `plain.factors` that should join the terms of `plain`.

    Those are the intercept, and then one for each of the first factors. The others come in pairs.
    """
    screen, base = _Screen(plain, rows.values), plain.compact()(rows.values)
    limit = min(_MAX_TERMS, (len(rows) - len(plain)) // _ROWS_PER_TERM)
    added = as_products([])
    for _ in range(_MAX_ROUNDS if limit > 0 and len(plain) > 1 else 0):
        design = np.column_stack([base, multiply(screen.factors, added).T])
        penalties = np.append(penalty, np.full(len(added), FAINT[link]))
        fit = fit_glm(design, target, rows.weight, link, penalties, start)
        if fit.dispersion <= EXACT * target.var():
            break
        start = design @ fit.coef
        pool = np.vstack([added, screen.propose(added, fit)])
        candidates = multiply(screen.factors, pool).T.astype(np.float64)
        variation = fit.curvature @ candidates**2
        moments = (base * fit.curvature[:, None]).T @ candidates
        projection = solve(fit.information[: len(plain), : len(plain)] + np.diag(penalty), moments)
        candidates -= base @ projection

        cross = gram(candidates, fit.curvature) + projection.T * penalty @ projection
        working = fit.curvature * (start - base @ fit.coef[: len(plain)]) + fit.score
        scores = candidates.T @ working + projection.T @ (penalty * fit.coef[: len(plain)])
        # Uneven spread, weights and groups may all make a score noisier than the model says.
        noise = (sum_by(rows.group, candidates * fit.score[:, None]) ** 2).sum(axis=0)
        noise = np.maximum(noise / np.maximum(cross.diagonal(), 1e-300), fit.dispersion)
        costs = screen.thresholds(pool) * noise
        chosen = _stepwise(cross, scores, costs, _COLLINEAR * variation, len(added), limit)
        if np.array_equal(chosen, np.arange(len(added))):
            break
        added = pool[chosen]
    return added


def _stepwise(
    cross: NDArray, scores: NDArray, costs: NDArray, floor: NDArray, n_held: int, limit: int
) -> NDArray:
    """Add and drop columns while a gain in fit beats its cost, by sweeps (Goodnight, 1979)."""
    table, inside = np.column_stack([cross, scores]), np.zeros(len(cross), dtype=bool)

    def sweep(j: int) -> None:
        row, column = table[j] / table[j, j], table[:, j].copy()
        table[:] -= np.outer(column, row)
        row[j] = 1 / column[j]
        table[:, j], table[j] = -column / column[j], row
        inside[j] = not inside[j]

    for j in range(n_held):
        if table[j, j] > floor[j]:
            sweep(j)
    for _ in range(4 * min(limit, len(cross))):
        pivot = table.diagonal()
        is_free = inside | ((pivot > floor) & (inside.sum() < limit))
        gain = table[:, -1] ** 2 / np.where(is_free, pivot, np.inf) - costs
        j = int(np.where(inside, -gain, -np.inf).argmax())
        if not (inside[j] and gain[j] < 0):
            j = int(np.where(inside, -np.inf, gain).argmax())
            if inside[j] or gain[j] <= 0:
                break
        sweep(j)
    return np.flatnonzero(inside)


class _Screen:
    """Ranks products by a score statistic that allows for their main effects alone."""

    def __init__(self, plain: Terms, values: NDArray):
        self.factors, self.n_plain = plain.factors(values, np.float32), len(plain) - 1
        column = plain.factors.column
        self.index = np.r_[: self.n_plain, self.n_plain : len(column) : 2]
        self.column = column[self.index]
        own = self.factors[self.index]
        own -= own.mean(axis=1, keepdims=True)
        for j in range(self.n_plain):  # a hinge counts for what it adds to its column's line
            bent = self.n_plain + np.flatnonzero(self.column[self.n_plain :] == column[j])
            own[bent] -= np.outer(own[bent] @ own[j] / (own[j] @ own[j] or 1), own[j])
        self.own, self.squared = own, own**2

    def thresholds(self, products: NDArray) -> NDArray:
        """Return the chi-square that each term must reach, which rises with its kind's number."""
        is_product = (products != NO_FACTOR).sum(axis=1) > 1
        count = np.where((products >= self.n_plain).any(axis=1), len(self.index), self.n_plain)
        return chdtri(1, LEVEL / (count * np.where(is_product, self.n_plain, 1)))

    def propose(self, added: NDArray, fit: GLM) -> NDArray:
        """Return the most promising products that are new."""
        held = [tuple(term[term != NO_FACTOR]) for term in added]
        strength = (fit.coef**2 / fit.inverse.diagonal())[1 : self.n_plain + 1]
        strength[self.column[: self.n_plain] == TREATMENT] = np.inf
        terms = {(), *held, *((j,) for j in np.argsort(-strength)[:_MAX_PARENTS])}
        # A term less one factor is a parent too, which lets a knot move.
        terms |= {term[:i] + term[i + 1 :] for term in held for i in range(len(term))}
        parents = sorted(term for term in terms if len(term) < MAX_DEGREE)

        rows = multiply(self.factors, as_products(parents))
        rows[1:] -= rows[1:].mean(axis=1, keepdims=True)
        spread = (rows**2 * fit.curvature.astype(np.float32)) @ self.squared.T
        statistic = ((rows * fit.score.astype(np.float32)) @ self.own.T).astype(float) ** 2
        statistic /= np.maximum(spread, 1e-30)
        statistic[0] *= 2  # single factors have a lower threshold

        found: dict[tuple, None] = {}
        taken = np.zeros((len(parents), self.column.max() + 1), dtype=int)
        order = np.argsort(-statistic, axis=None)[: 20 * _MAX_CANDIDATES]
        order = order[statistic.flat[order] > _PROMISING * fit.dispersion]
        for i, j in zip(*np.unravel_index(order, statistic.shape), strict=True):
            taken[i, self.column[j]] += 1
            if taken[i, self.column[j]] <= _PER_COLUMN and len(found) < _MAX_CANDIDATES:
                for factor in self.index[j] + np.arange(1 + (j >= self.n_plain)):
                    found[tuple(sorted((*parents[i], factor)))] = None
        return as_products([term for term in found if term not in held])
