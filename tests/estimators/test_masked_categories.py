"""A masked flow on a table whose categories and numbers alternate along the graph."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm

import sklearn_grf as grf

DAG = [("site", "dose"), ("dose", "sick"), ("sick", "fever"), ("dose", "fever")]
SITES = pd.Series({"north": 0.5, "east": 0.3, "south": 0.2})
MEANS = pd.Series({"north": 0.0, "east": 2.0, "south": -1.0})
SMALL = {"n_blocks": 2, "hidden_units": 12, "max_epochs": 3, "random_state": 0, "verbose": 0}


def draw(n_rows, seed):
    rng = np.random.default_rng(seed)
    site = rng.choice(SITES.index, n_rows, p=SITES)
    dose = rng.normal(MEANS[site])
    sick = rng.random(n_rows) < expit(1.5 * dose)
    fever = rng.normal(3 * sick - dose / 2, 0.5)
    return pd.DataFrame({"fever": fever, "sick": sick, "dose": dose, "site": site})


def true_score(X):
    sick = np.log(expit(np.where(X.sick, 1.5, -1.5) * X.dose))
    numbers = norm.logpdf(X.dose, MEANS[X.site]) + norm.logpdf(
        X.fever, 3 * X.sick - X.dose / 2, 0.5
    )
    return np.mean(np.log(SITES[X.site].to_numpy()) + sick + numbers)


TRAIN, TEST = draw(1500, 0), draw(4000, 1)


@pytest.fixture(scope="module", params=["grf", "affine", "monotonic", "continuous"])
def model(request):
    return grf.GraphicalFlowDensity(DAG, flow=request.param, **SMALL).fit(TRAIN)


def test_the_score_is_near_the_truth(model):
    assert model.score(TEST) == pytest.approx(true_score(TEST), abs=0.03)


def test_the_density_sums_to_one_and_draws_follow_it(model):
    step = 0.2
    axis = np.arange(-9, 10, step)
    grid = pd.MultiIndex.from_product([axis, [False, True], axis, SITES.index], names=list(TRAIN))
    grid = grid.to_frame(index=False)
    grid["mass"] = np.exp(model.score_samples(grid)) * step**2
    assert grid.mass.sum() == pytest.approx(1, abs=1e-3)

    draws, cells = model.sample(20_000, random_state=0), ["site", "sick"]
    assert (draws.dtypes == TRAIN.dtypes).all()
    mass = grid.groupby(cells).mass.sum()
    assert_allclose(draws.groupby(cells).size() / len(draws), mass, atol=0.01)
    for name in "dose", "fever":
        means = (grid[name] * grid.mass).groupby([grid.site, grid.sick]).sum() / mass
        own = draws.groupby(cells)[name]
        assert (abs(own.mean() - means) < 4 * own.sem()).all()


def test_noise_maps_back_to_its_rows(model):
    rows = TEST[:50]
    pd.testing.assert_frame_equal(model.inverse_transform(model.transform(rows)), rows, atol=1e-6)


def test_a_new_category_is_improbable_and_not_impossible(model):
    terms = model.score_nodes(TEST[:5].assign(site="west"))
    assert np.isfinite(terms).all(axis=None)
    assert (terms.site < -7).all()


def test_a_saved_model_is_the_same(model, tmp_path):
    grf.save(model, tmp_path / "model.safetensors")
    loaded = grf.load(tmp_path / "model.safetensors")
    assert_allclose(loaded.score_samples(TEST[:9]), model.score_samples(TEST[:9]), rtol=0)
    assert loaded.sample(9, random_state=0).equals(model.sample(9, random_state=0))


def test_values_that_an_experiment_set_do_not_count_for_their_own_node():
    is_set = TRAIN.index % 2 == 0
    X = TRAIN.assign(sick=TRAIN.sick | is_set, fever=TRAIN.fever.mask(is_set, -TRAIN.fever))
    model = grf.GraphicalFlowDensity(DAG, flow="affine", **SMALL)
    model.fit(X, intervened={"sick": is_set, "fever": is_set})
    assert model.score(TEST) == pytest.approx(true_score(TEST), abs=0.05)


@pytest.mark.parametrize(
    "columns", [list(TRAIN), ["sick", "dose"], ["dose", "sick"], ["site", "sick"]]
)
def test_any_mix_of_columns_is_fitted_and_trained_further(columns):
    model = grf.GraphicalFlowDensity(flow="affine", warm_start=True, **SMALL)
    before = model.fit(TRAIN[columns][:300]).score(TEST[columns])
    assert model.fit(TRAIN[columns][300:600]).score(TEST[columns]) > before - 0.05
    draws = model.sample(2000, random_state=0)
    assert draws.sick.mean() == pytest.approx(TRAIN.sick.mean(), abs=0.07)
