import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklearn_grf.metrics import mutual_information


def test_gaussian_closed_form():
    x, noise = np.random.default_rng(0).normal(size=(2, 10_000, 1))
    rho = np.array([0, 0.5, -0.9, 0.99])
    estimate = mutual_information(x, rho * x + np.sqrt(1 - rho**2) * noise, random_state=0)
    assert_allclose(estimate, [-np.log(1 - rho**2) / 2], atol=0.06)


def test_dependence_that_correlation_misses():
    x, noise = np.random.default_rng(0).normal(size=(2, 10_000))
    # For y = x² + noise, I = h(y) - h(noise), with y's density by quadrature over x.
    grid, step = np.linspace(-3, 20, 1_000, retstep=True)
    centres = stats.norm.ppf((np.arange(1_000) + 0.5) / 1_000) ** 2
    density = stats.norm.pdf(grid[:, None], centres, 0.5).mean(axis=1)
    parabola = -step * density @ np.log(density + 1e-300) - stats.norm(scale=0.5).entropy()
    Y = np.column_stack([x**2 + noise / 2, np.abs(x) > stats.norm.ppf(0.75), np.ones_like(x)])
    assert_allclose(mutual_information(x, Y, random_state=0), [[parabola, np.log(2), 0]], atol=0.1)


def test_overfitting_does_not_inflate_small_samples():
    X = np.random.default_rng(0).normal(size=(100, 6))
    assert np.nanmax(mutual_information(X, random_state=0)) < 0.1


def test_a_copy_stays_below_the_log_of_the_held_out_rows():
    x = np.random.default_rng(0).normal(size=40)
    assert 1.5 < mutual_information(x, x, n_steps=20, random_state=0)[0, 0] < np.log(10) + 1e-5


def test_many_pairs_land_in_their_cells():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 18))
    X[:, 17] = X[:, 15] + 0.3 * X[:, 17]
    estimate = mutual_information(X, n_steps=2, random_state=0)
    assert np.argwhere(estimate > 0.5).tolist() == [[15, 17], [17, 15]]
    assert_array_equal(np.isnan(estimate), np.eye(18, dtype=bool))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_labelled_and_only_ranks_and_the_seed_matter(frame):
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    state = torch.get_rng_state()
    with torch.no_grad():
        labelled = mutual_information(
            frame({"a": np.exp(a), "b": 1e9 + b}), frame({"sum": a + b}), n_steps=8, random_state=0
        )
    bare = mutual_information(np.column_stack([a, b]), a + b, n_steps=8, random_state=0)
    pd.testing.assert_frame_equal(labelled, pd.DataFrame(bare, ["a", "b"], ["sum"]))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        (np.ones(5), None, "minimum of 20"),
        (np.ones(30), np.ones(40), "inconsistent numbers of samples"),
        (np.ones(30), np.full(30, np.nan), "Y contains NaN"),
        (pd.DataFrame({"city": ["a"] * 30}), None, "'city' of X is not numeric"),
    ],
)
def test_refusals(X, Y, message):
    with pytest.raises(ValueError, match=message):
        mutual_information(X, Y)
