"""The canonical form of training rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sklearn_grf.table import Data

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(500, 3))


def canonical(values, **rows):
    return Data.of(values.astype(float), list(range(values.shape[1])), **rows).canonical(0)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(seed=st.integers(0, 1000), digits=st.integers(0, 3), n_columns=st.integers(1, 4))
def test_order_units_and_repetition_leave_no_trace(seed, digits, n_columns):
    rng = np.random.default_rng(seed)
    values, counts = rng.normal(size=(60, n_columns)).round(digits), rng.integers(0, 4, 60)
    values[rng.random(values.shape) < 0.1] = np.nan
    weighted = canonical(values, sample_weight=counts)
    repeated = canonical(rng.permutation(values.repeat(counts, axis=0)) * 4)
    assert_array_equal(repeated.values, weighted.values * 4)
    assert_array_equal(repeated.weight, weighted.weight)
    assert_array_equal(repeated.group, weighted.group)


@pytest.mark.parametrize(
    "values",
    [
        RNG.integers(3, size=(2000, 4)),
        RNG.poisson(1000, (3000, 1)),
        RNG.normal(size=(3000, 2)).round(1),
        NORMAL * (NORMAL > 0.8),
        NORMAL[:, :1] * (NORMAL[:, :1] > 0.8),
        RNG.poisson(2, (1000, 1)) + 50 * RNG.integers(2, size=(1000, 1)),
        RNG.choice(NORMAL[:20, 0], (1000, 1)),
    ],
    ids=["levels", "counts", "rounded", "zeros", "one column of zeros", "two runs", "doses"],
)
def test_rows_that_are_equal_by_chance_all_count(values):
    data = canonical(values)
    assert (len(data), data.weight.sum(), data.is_grouped) == (len(values), len(values), False)


@pytest.mark.parametrize("values", [NORMAL, NORMAL[:, :1], RNG.integers(6, size=(500, 12))])
def test_copies_count_once(values):
    assert canonical(np.tile(values, (3, 1))).weight.sum() == 500
    assert len(canonical(values, sample_weight=RNG.integers(100, 3000, 500))) == 500


def test_columns_that_repeat_together_show_groups():
    together = canonical(np.column_stack([NORMAL[:100, :2].repeat(5, axis=0), NORMAL[:, 2]]))
    assert len(set(zip(together.group, together.values[:, 0], strict=True))) == 100
    apart = np.column_stack([RNG.choice(NORMAL[:100, j], 500) for j in range(3)])
    assert not canonical(apart).is_grouped


def test_point_masses_that_two_columns_share_are_no_groups():
    masses = RNG.normal(size=(5, 2)).repeat(60, axis=0)
    values = np.column_stack([np.vstack([masses, NORMAL[:200, :2]]), NORMAL[:, 2]])
    assert not canonical(values).is_grouped
