"""Multiple imputation that is compatible with the models of the effect (Bartlett et al., 2015).

A Markov chain alternates two draws. The models are refitted under Bayesian bootstrap weights. Then
each missing value chooses between itself and some proposals, which come from a linear regression
on the earlier columns, by the likelihood of the later ones: the treatment, the mediators and the
outcome. So a curve or a product in those models holds among the imputed values too.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._conditional import Conditional
from sklearn_grf.causal._glm import gram, solve
from sklearn_grf.causal._rows import Rows
from sklearn_grf.causal._spare import with_spare_terms

# With half the information missing, this many leave the seed a sixth of the standard error.
N_IMPUTATIONS = 20
# The chain runs for this many sweeps before the first draw is kept, and needs the second number to
# settle under a new model.
_BURN_IN, _SETTLE = 16, 4
# Terms that are chosen on imputed values go on to confirm themselves. So if this share of the rows
# is complete, they are chosen on those, and the chain starts from that fit.
_ENOUGH_COMPLETE = 1 / 3
# This share of a proposed residual is fresh noise, which lets it reach beyond those that were seen.
_SMOOTHING = 0.3
_N_PROPOSALS = 8
# A proposal borrows from one of the rows whose predictions rank this near its own.
_N_DONORS = 10
# A number with at most this many values is proposed as a donor's value, and not by its residual.
_FEW_VALUES = 20
# The share of a column's values in each of its tails.
_TAIL = 0.05


def impute(rows: Rows, roots: Sequence[int], chain: Sequence[int], link: str, seed: int) -> NDArray:
    """Return draws, one a row, for the cells that `missing_cells` marks, in row-major order.

    `chain` lists the columns that depend on the `roots`, in causal order. Its last, the outcome,
    has this link and is not imputed.
    """
    rng, order = np.random.default_rng(seed), [*roots, *chain]
    missing = missing_cells(rows, order[:-1])
    if not missing.any():
        return np.empty((1, 0))
    values, draws = rows.values.copy(order="F"), []
    incomplete = [j for j in order[:-1] if missing[:, j].any()]
    for j in incomplete:
        values[missing[:, j], j] = rng.choice(values[~missing[:, j], j], missing[:, j].sum())
    rows = replace(rows, values=values)

    is_complete = ~missing.any(axis=1) & ~np.isnan(values[:, chain[-1]])
    start = rows[is_complete] if is_complete.mean() >= _ENOUGH_COMPLETE else rows
    for sweep in range(_BURN_IN + N_IMPUTATIONS):
        if sweep == 0 or (start is rows and sweep < _BURN_IN and sweep % _SETTLE == 0):
            models = _learn_chain(start, roots, chain, link)
        bootstrap = rng.exponential(size=rows.group.max() + 1)
        weighted = replace(rows, weight=rows.weight * bootstrap[rows.group])
        models = [model.refit(start if sweep < _SETTLE else weighted) for model in models]
        proposals = _Proposals(weighted, order[:-1])
        for j in incomplete:
            given = [i for i in order[: max(order.index(j), len(roots))] if i != j]
            later = [model for model in models if order.index(model.column) > order.index(j)]
            lacking = np.flatnonzero(missing[:, j])
            _choose(values, j, lacking, proposals.draw(j, given, lacking, rng), 0, later, rng)
            if not rows.n_levels[j] and len(np.unique(values[:, j])) > _FEW_VALUES:
                _choose(values, j, *_tail_steps(values[:, j], lacking, rng), later, rng)
            proposals.update(j)
        if sweep >= _BURN_IN:
            draws.append(values[missing])
    return np.array(draws)


def _choose(
    values: NDArray,
    j: int,
    lacking: NDArray,
    proposed: NDArray,
    log_prior: NDArray | float,
    later: list[Conditional],
    rng: np.random.Generator,
) -> None:
    """Let some values of a column each choose between itself and its proposals."""
    if not len(lacking):
        return
    options = np.vstack([values[lacking, j], proposed])
    trial = np.tile(values[lacking].T, len(options)).T
    trial[:, j] = options.ravel()
    fit = sum(model.log_likelihood(trial) for model in later) + rng.gumbel(size=len(trial))
    best = (fit.reshape(options.shape) + log_prior).argmax(0)
    values[lacking, j] = options[best, np.arange(len(lacking))]


def _tail_steps(
    x: NDArray, lacking: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the rows that lie in a tail, random steps from them, and the log-prior of each option.

    Donors are too rare there to offer the value that an extreme outcome calls for. So those rows
    also take a symmetric step, within an exponential tail (Tjelmeland, 2004).
    """
    middle = x.clip(*np.quantile(x, [_TAIL, 1 - _TAIL]))
    lacking = lacking[(x != middle)[lacking]]
    sides, start = np.sign(x - middle).astype(int), middle[lacking]
    mean_excess = np.bincount(sides + 1, np.abs(x - middle)) / np.bincount(sides + 1).clip(1)
    side, scale = sides[lacking], mean_excess[sides[lacking] + 1]
    steps = rng.standard_normal((1 + _N_PROPOSALS, len(lacking))) * scale
    proposed = x[lacking] + steps[0] + steps[1:]
    excess = side * (np.vstack([x[lacking], proposed]) - start) / scale
    return lacking, proposed, np.where(excess > 0, -excess, -np.inf)


def _learn_chain(
    rows: Rows, roots: Sequence[int], chain: Sequence[int], link: str
) -> list[Conditional]:
    """Regress each column on all earlier ones. The outcome gets spare terms, as in the analysis."""
    models = [
        Conditional.learn(rows, j, [*roots, *chain[:i]], None) for i, j in enumerate(chain[:-1])
    ]
    outcome = Conditional.learn(rows, chain[-1], [*roots, *chain[:-1]], None, link)
    generous = with_spare_terms(outcome.parts[0], models[0].parts, rows).generous()
    return [*models, replace(outcome, parts=(generous,))]


def missing_cells(rows: Rows, columns: Sequence[int]) -> NDArray:
    """Mark the missing values of some columns."""
    return np.isnan(rows.values) & np.isin(np.arange(len(rows.n_levels)), columns)


class _Proposals:
    """Linear regressions of any column on any others, from one Gram matrix."""

    def __init__(self, rows: Rows, columns: Sequence[int]):
        self.rows = rows
        self.source = np.repeat([-1, *columns], [1, *(rows.n_levels[j] or 1 for j in columns)])
        self.design = np.ones((len(rows), len(self.source)), order="F")
        for j in columns:
            self.update(j)
        self.gram = gram(self.design, rows.weight)

    def update(self, j: int) -> None:
        """Read a column's current values."""
        x, n_levels = self.rows.values[:, j, None], self.rows.n_levels[j]
        self.design[:, self.source == j] = x == np.arange(n_levels) if n_levels else x

    def draw(self, j: int, given: list[int], lacking: NDArray, rng: np.random.Generator) -> NDArray:
        """Return proposals for some rows of a column, of shape (n_proposals, n_lacking)."""
        known, shape = np.isin(self.source, [-1, *given]), (_N_PROPOSALS, len(lacking))
        matrix = self.gram[known][:, known] + 1e-3 * np.eye(known.sum())
        predicted = self.design[:, known] @ solve(matrix, self.gram[known][:, self.source == j])
        x, weight = self.rows.values[:, j], self.rows.weight
        if self.rows.n_levels[j] > 2:
            chances = predicted[lacking].clip(1 / len(x))
            return (np.log(chances) + rng.gumbel(size=(*shape, chances.shape[1]))).argmax(axis=2)

        # Rows with equal predictions are shuffled, and a donor is drawn by its weight.
        mean = predicted[:, -1]
        order = np.lexsort([rng.random(len(x)), mean])
        rank = order.argsort()[lacking]
        total = np.append(0, weight[order].cumsum())
        reach = np.clip(np.minimum(rank, len(x) - rank), _N_DONORS, max(_N_DONORS, len(x) // 20))
        low, high = total[(rank - reach).clip(0)], total[(rank + reach).clip(max=len(x))]
        donor = order[(total.searchsorted(rng.uniform(low, high, shape)) - 1).clip(0, len(x) - 1)]
        if len(np.unique(x)) <= _FEW_VALUES:
            return x[donor]
        residual = (x - mean)[donor]
        noise = (x - mean).std() * rng.standard_normal(shape)
        return mean[lacking] + (1 - _SMOOTHING**2) ** 0.5 * residual + _SMOOTHING * noise
