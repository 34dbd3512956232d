"""Terms that no test called for, which guard an effect against shapes too faint to detect.

A term that is left out shifts an estimate by about ``z_y * z_t / sqrt(n)`` standard errors, where
these are its z-scores for the outcome and the treatment. So with few rows, what both searches
rightly pass over can still confound. Spare terms would spoil a prediction, but each costs an
interval only what the loss of one row would.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._regression import Regression
from sklearn_grf.causal._rows import OUTCOME, TREATMENT, Rows
from sklearn_grf.causal._terms import MAX_DEGREE, Factors, Terms, as_products

# This many rows pay for one term, where some model is bent and where all are straight. That widens
# an interval by 8% and by under 2%. The last number bounds the cost.
_ROWS_IF_BENT, _ROWS_IF_STRAIGHT, _MAX_TERMS = 7, 32, 80
# Covariates may be constant within a group, so it counts as this many rows at most.
_ROWS_PER_GROUP = 2
# A column matters to a model if it is bent there, or if its line has this chi-square.
_CLEAR = 6.0
# Terms are taken by their degree, in which a column counts as this much if it matters to the
# treatment and the outcome, to one of them, or to neither. Later ones of a kind count a bit more.
_COSTS, _COST_OF_RANK = (1.0, 1.35, 1.8), 0.03
# A product is discounted if the search has already joined its columns in a term. Of one degree,
# powers come first. The hinges of a bent column rank with its fourth power.
_DISCOUNT, _COST_OF_COLUMN, _COST_OF_HINGE = 0.5, 0.2, 2.9
# Products of more than two factors are formed among this many columns.
_N_LEADING = 8
# Knots, between the ends at which a column is clipped so that no few rows own its powers.
_QUANTILES = (0.005, 0.1, 0.35, 0.65, 0.9, 0.995)


def with_spare_terms(model: Regression, propensity: Sequence[Regression], rows: Rows) -> Regression:
    """Add what the rows can afford of powers and products of the numeric covariates."""
    known = rows[~np.isnan(rows.values[:, OUTCOME])]
    size = min(len(known), _ROWS_PER_GROUP * len(np.unique(known.group)))
    if model.link == "logit":
        size = min(size, 2 * np.bincount(known.values[:, OUTCOME].astype(int)).min())
    is_bent = any(each.is_added.any() for each in (model, *propensity))
    limit = min(size // (_ROWS_IF_BENT if is_bent else _ROWS_IF_STRAIGHT), _MAX_TERMS)

    columns = [j for j in np.flatnonzero(model.strength) if j != TREATMENT and not rows.n_levels[j]]
    own, other = _importance([model])[columns], _importance(propensity)[columns]
    cost = np.take(_COSTS, 2 - (own > _CLEAR) - (other > _CLEAR))
    order = np.lexsort([-own * other, cost])[:_MAX_TERMS]
    cost = cost[order] + _COST_OF_RANK * np.log1p(np.arange(len(order)))

    factors, n_powers = _factors(rows, np.take(columns, order).astype(int))
    together = [
        set(own) for each in (model, *propensity) for own in each.terms.columns[each.is_added]
    ]
    prices: dict[tuple, float] = {}
    for degree in range(2, MAX_DEGREE + 1):
        among = range(len(order) if degree == 2 else min(len(order), _N_LEADING))
        for term in combinations_with_replacement(among, degree):
            if all(term.count(i) <= n_powers[i] for i in term):
                read = set(factors.column[list(term)])
                discount = _DISCOUNT if any(read <= each for each in together) else 1
                prices[term] = discount * cost[list(term)].sum() + _COST_OF_COLUMN * len(read)
    for i in range(len(order), len(factors)):
        if any(factors.column[i] in each for each in together):
            prices[(i,)] = _COST_OF_HINGE
    cheapest = sorted(prices, key=prices.__getitem__)[:limit]
    return replace(model, spare=Terms(factors, as_products(cheapest)).compact())


def _factors(rows: Rows, columns: NDArray) -> tuple[Factors, list[int]]:
    """Return the clipped columns and then their hinges, and each column's highest power."""
    lines, hinges, n_powers = [], [], []
    for j in columns:
        low, *knots, high = np.quantile(rows.values[:, j], _QUANTILES, method="lower")
        x = rows.values[:, j].clip(low, high)
        lines.append((j, low, high, x.mean(), x.std() or 1))
        n_powers.append(len(np.unique(x)) - 1)
        if n_powers[-1] > MAX_DEGREE:
            hinges += [(j, knot, high, knot, x.std()) for knot in np.unique(knots) if knot < high]
    return Factors.of(lines + hinges), n_powers


def _importance(models: Sequence[Regression]) -> NDArray:
    """Return each column's greatest chi-square in any of the models, raised if it is bent there."""
    return np.max([each.strength + 10 * _CLEAR * each.is_bent for each in models], axis=0)
