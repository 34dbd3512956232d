"""Put an instrument in the treatment's place, so that the back-door formulas apply to it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._regression import learn_linear
from sklearn_grf.causal._rows import TREATMENT, Rows, with_value

#: Staiger and Stock's rule for the first stage's F statistic.
MIN_STRENGTH = 10
#: The column to which the treatment moves.
UPTAKE = -1

_N_FOLDS = 10


def instrumented(rows: Rows, instruments: Sequence[int], covariates: Sequence[int]) -> Rows:
    """Move the treatment to a new last column, and put the instrument in its own."""
    if len(instruments) == 1 and rows.n_levels[instruments[0]] <= 2:
        instrument, n_levels = rows.values[:, instruments[0]], rows.n_levels[instruments[0]]
    else:
        instrument, n_levels = _combined(rows, instruments, covariates), 0
    rows = rows.with_column(rows.values[:, TREATMENT])
    values = with_value(rows.values, TREATMENT, instrument)
    return replace(rows, values=values, n_levels=(n_levels, *rows.n_levels[1:]))


def _combined(rows: Rows, instruments: Sequence[int], covariates: Sequence[int]) -> NDArray:
    """Return the instruments' part of the treatment's linear prediction, from the other folds.

    A row's own treatment would carry its hidden causes into the sum (Angrist et al., 1999).
    """
    treatment, combined = rows.values[:, TREATMENT], np.zeros(len(rows))
    model = learn_linear(rows, treatment, [*instruments, *covariates], "identity")
    own = np.isin(model.terms.columns[:, 0], instruments)
    design = model.terms(rows.values)[:, own]
    design -= design.mean(axis=0)
    for fold in range(_N_FOLDS):
        held = rows.group % _N_FOLDS == fold
        combined[held] = design[held] @ model.refit(rows[~held], treatment[~held]).coef[own]
    return combined / (combined.std() or 1)
