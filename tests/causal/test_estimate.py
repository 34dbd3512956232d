"""Intervals and their pooling, against their definitions."""

import numpy as np
import pytest
from scipy import stats

from sklearn_grf.causal._estimate import Estimate, Result
from sklearn_grf.causal._rows import Rows

N_ROWS = 200
ROWS = Rows(np.empty((N_ROWS, 0)), (), np.ones(N_ROWS), np.arange(N_ROWS))


def mean_of(x):
    gain = np.full((N_ROWS, 1), 1 / N_ROWS)
    return Estimate(x.mean(keepdims=True), gain * (x - x.mean())[:, None], gain)


def result(estimate, denominator=None):
    return Result.of(estimate, ROWS, np.ones(1), False, denominator)


def test_fiellers_ends_are_the_quotients_that_a_test_just_rejects():
    shared, noise = np.random.default_rng(0).normal(size=(2, N_ROWS))
    above, below = 0.6 + 3 * shared + noise, 0.3 + shared
    quotient = result(mean_of(above), mean_of(below))
    for end in quotient.interval(0.9):
        rest = above - end * below
        statistic = abs(rest.mean()) / rest.std() * N_ROWS**0.5
        assert statistic == pytest.approx(stats.t.ppf(0.95, quotient.dof[0]))
    assert quotient.p_value == pytest.approx(result(mean_of(above)).p_value, rel=0.2)


def test_a_quotient_whose_denominator_may_be_zero_has_no_bounds():
    above, below = np.random.default_rng(0).normal(size=(2, N_ROWS))
    low, high = result(mean_of(above), mean_of(below - below.mean() + 0.01)).interval(0.95)
    assert (low, high) == (-np.inf, np.inf)


def test_pooling_adds_the_variance_between_imputations():
    x = np.random.default_rng(0).normal(size=N_ROWS)
    pooled = Result.pooled([result(mean_of(x + shift)) for shift in (-10, 0, 10)])
    assert pooled.value == pytest.approx(x.mean())
    assert pooled.variance == pytest.approx(x.var() / N_ROWS + 100 * 4 / 3)
    assert pooled.dof == pytest.approx(2, rel=1e-3)
