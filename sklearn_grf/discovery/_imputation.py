"""Fills missing values by chained predictive mean matching (van Buuren, 2018).

The filled table only guides the search. Edges and directions are judged on observed values.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sklearn_grf.discovery._terms import Candidates
from sklearn_grf.discovery._variables import Variable

_N_ROUNDS = 4
_N_DONORS = 3
_MAX_PREDICTORS = 8


def impute(
    values: NDArray, weight: NDArray, is_categorical: list[bool], rng: np.random.Generator
) -> list[Variable]:
    """Describe each column, with a value from a similar row in each missing cell."""
    columns, missing = values.T.copy(), np.isnan(values.T)
    columns[missing.all(axis=1)], missing[missing.all(axis=1)] = 0, False
    for x, absent in zip(columns, missing, strict=True):
        x[absent] = rng.choice(x[~absent], absent.sum())
    variables = [
        Variable.of(x, weight, own, rng) for x, own in zip(columns, is_categorical, strict=True)
    ]

    for j in np.tile(np.flatnonzero(missing.any(axis=1)), _N_ROUNDS * (len(columns) > 1)):
        absent, others = missing[j], variables[:j] + variables[j + 1 :]
        targets = variables[j].factors[: 4 if is_categorical[j] else 1]
        means = np.column_stack([_predict(y, others, weight * ~absent) for y in targets])
        means += 1e-4 * rng.normal(size=means.shape)  # or equal means would share their donors
        ranks = np.arange(min(_N_DONORS, int(np.sum(~absent)))) + 1
        donors = KDTree(means[~absent]).query(means[absent], ranks)[1]
        chosen = donors[np.arange(len(donors)), rng.integers(len(ranks), size=len(donors))]
        columns[j, absent] = columns[j, ~absent][chosen]
        variables[j] = Variable.of(columns[j], weight, is_categorical[j], rng)
    return variables


def _predict(y: NDArray, others: list[Variable], weight: NDArray) -> NDArray:
    """Find the predictors among all columns' factors, then regress on all their terms."""
    n_rows = float(weight.sum())
    owner = np.repeat(np.arange(len(others)), [len(each.factors) for each in others])
    screen = Candidates.of([], weight).with_terms(np.concatenate([v.factors for v in others]))
    found = owner[screen.select(y, weight, n_rows=n_rows).chosen[1:] - 1]
    additive = Candidates.of([others[j] for j in dict.fromkeys(found)][:_MAX_PREDICTORS], weight)
    fitted = additive.select(y, weight, n_rows=n_rows).fitted
    return additive.extended(y, fitted, weight).select(y, weight, n_rows=n_rows).fitted
