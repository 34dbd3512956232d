"""Missing cells are integrated out, in fitting, scoring and imputing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from sklearn_grf import GraphicalFlowDensity, GraphicalImputer, SIReNVAE
from sklearn_grf.datasets import make_arithmetic_circuit, make_linear_gaussian

DATA = make_linear_gaussian(3300, n_nodes=10, n_edges=14, random_state=0)
GAPPY = DATA.frame.mask(np.random.default_rng(0).random(DATA.frame.shape) < 0.2)
TRAIN, TEST = GAPPY[:3000], GAPPY[3000:]


def exact(rows):
    """Return each row's Gaussian marginal log-density, and the rows with conditional means."""
    mean, covariance = DATA.mean()[rows.columns], DATA.covariance().loc[rows.columns, rows.columns]
    mean, covariance, scores, filled = (
        mean.to_numpy(),
        covariance.to_numpy(),
        [],
        rows.to_numpy().copy(),
    )
    for row in filled:
        seen = ~np.isnan(row)
        block = covariance[seen][:, seen]
        scores.append(
            stats.multivariate_normal(mean[seen], block).logpdf(row[seen]) if seen.any() else 0
        )
        row[:] = mean + covariance[:, seen] @ np.linalg.solve(block, (row - mean)[seen])
    return np.array(scores), filled


@pytest.fixture(scope="module")
def model():
    return GraphicalFlowDensity(DATA.dag, max_epochs=3, random_state=0).fit(TRAIN)


def test_scores_are_the_gaussian_marginals(model):
    errors = model.score_samples(TEST) - exact(TEST)[0]
    assert abs(errors.mean()) < 0.05
    assert errors.std() < 0.3
    assert_allclose(model.score_nodes(TEST).sum(axis=1), model.score_samples(TEST))


def test_a_missing_leaf_drops_out_exactly_and_an_empty_row_scores_zero(model):
    rows, leaf = DATA.frame[:20], DATA.observed[0]
    expected = model.score_nodes(rows).drop(columns=leaf).sum(axis=1)
    assert_allclose(model.score_samples(rows.assign(**{leaf: np.nan})), expected)
    assert (model.score_samples(rows * np.nan) == 0).all()


def test_a_row_does_not_depend_on_its_neighbours(model):
    scores, filled = model.score_samples(TEST), model.impute(TEST)
    assert_allclose(model.score_samples(TEST[::-7]), scores[::-7], atol=1e-7)
    assert_allclose(model.impute(TEST[::-7]), filled[::-7], atol=1e-7)


def test_imputed_means_are_the_conditional_means(model):
    filled = model.impute(TEST)
    assert filled.where(TEST.notna()).equals(TEST)
    errors = [np.linalg.norm(each - DATA.frame[3000:]) for each in (filled, exact(TEST)[1])]
    assert errors[0] < 1.03 * errors[1]


def test_multiple_draws_have_the_spread_of_the_errors(model):
    draws, gaps = np.stack(model.impute(TEST, n_draws=40)), TEST.isna().to_numpy()
    z = (DATA.frame[3000:].to_numpy() - draws.mean(0))[gaps] / draws.std(0)[gaps]
    assert z.std() == pytest.approx(1, abs=0.15)


def test_a_thin_nonlinear_gap_is_integrated_like_quadrature():
    data = make_arithmetic_circuit(1500, random_state=0)
    model = GraphicalFlowDensity(data.dag, max_epochs=10, random_state=0).fit(data.frame)
    rows, grid = data.frame[:20], np.linspace(-5, 15, 2001)
    spread = rows.loc[rows.index.repeat(len(grid))].assign(z0=np.tile(grid, len(rows)))
    expected = np.log(np.trapezoid(np.exp(model.score_samples(spread)).reshape(20, -1), grid))
    errors = model.score_samples(rows.assign(z0=np.nan)) - expected
    assert abs(errors.mean()) < 0.1
    assert np.abs(errors).max() < 0.6


def test_gaps_that_depend_on_another_column_do_not_bias_the_fit():
    X = np.random.default_rng(0).normal(size=(3000, 2)) @ [[1, 1], [0, 1]]
    X[X[:, 1] > 0.7, 0] = np.nan
    assert np.nanmean(X[:, 0]) < -0.3
    drawn = GraphicalFlowDensity([(0, 1)], random_state=0).fit(X).sample(20_000, random_state=0)
    assert_allclose([drawn[:, 0].mean(), drawn[:, 0].std()], [0, 1], atol=0.08)


def test_a_missing_category_is_summed_over_and_recovered():
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b", "c"], 900)
    X = pd.DataFrame(
        {"group": group, "x": 4.0 * (group == "a") - 4 * (group == "c") + rng.normal(size=900)}
    )
    gappy = X.assign(group=X.group.mask(rng.random(900) < 0.3))
    model = GraphicalFlowDensity([("group", "x")], random_state=0).fit(gappy)
    total = sum(np.exp(model.score_samples(X.assign(group=name))) for name in "abc")
    assert np.abs(model.score_samples(X.assign(group=None)) - np.log(total)).mean() < 0.12
    assert (model.impute(gappy).group == X.group)[gappy.group.isna()].mean() > 0.92


@pytest.mark.parametrize("sample_posterior", [False, True])
def test_the_imputer_works_in_a_pipeline(sample_posterior):
    imputer = GraphicalImputer(
        GraphicalFlowDensity(DATA.dag, max_epochs=0),
        sample_posterior=sample_posterior,
        random_state=0,
    )
    y = DATA.frame.sum(axis=1)
    pipeline = make_pipeline(imputer, Ridge()).fit(TRAIN[:600], y[:600])
    complete = TEST.notna().all(axis=1)
    assert pipeline.score(TEST[complete], y[3000:][complete]) > 0.9
    is_mean = np.allclose(imputer.transform(TEST), imputer.estimator_.impute(TEST))
    assert is_mean != sample_posterior


def test_the_vae_integrates_over_gaps_too():
    train, test = TRAIN[DATA.observed][:1500], TEST[DATA.observed]
    vae = SIReNVAE(DATA.dag, max_epochs=1, random_state=0).fit(train)
    assert vae.score(test) == pytest.approx(exact(test)[0].mean(), abs=0.06)
    assert np.isfinite(vae.transform(test)).all()
    assert (vae.score_samples(test[:3] * np.nan) == 0).all()


def test_other_flows_say_which_flow_takes_gaps():
    with pytest.raises(ValueError, match=r'contains NaN.*flow="nodewise"'):
        GraphicalFlowDensity(DATA.dag, flow="grf").fit(TRAIN)


def test_rows_that_are_alike_are_fitted_and_imputed_with_draws_of_their_own():
    rng = np.random.default_rng(0)
    height = rng.normal(size=1000)
    table = pd.DataFrame({"height": height, "tall": height + rng.normal(size=1000) > 0})
    table.loc[:499, "height"] = np.nan
    model = GraphicalFlowDensity(random_state=0).fit(table)
    assert model.score(table.assign(height=height)[:500]) == pytest.approx(-1.92, abs=0.1)
    (drawn,) = model.impute(table, n_draws=1)
    assert drawn.height[:500].nunique() == 500
    assert drawn.height[:500].std() == pytest.approx(1, abs=0.15)


def test_a_vae_imputes_through_its_latents():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 3)), columns=[*"abc"])
    vae = SIReNVAE({name: ["z"] for name in table}, max_epochs=0, random_state=0).fit(table)
    filled = vae.impute(table[:100].assign(c=np.nan))
    assert np.abs(filled.c - (filled.a + filled.b) / 3).mean() < 0.15


def test_an_imputed_count_is_its_mean_and_a_drawn_one_is_whole():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"w": rng.normal(size=1000), "y": rng.poisson(0.3, 1000)})
    model = GraphicalFlowDensity([("w", "y")], max_epochs=0, random_state=0).fit(table)
    rows = table.assign(y=np.nan)
    assert model.impute(rows).y.mean() == pytest.approx(table.y.mean(), abs=0.02)
    assert (model.impute(rows, n_draws=1)[0].y % 1 == 0).all()


def test_the_noise_is_found_where_almost_no_row_is_complete():
    rng = np.random.default_rng(1)
    parents = pd.DataFrame(rng.normal(size=(4000, 4)), columns=[*"abcd"])
    y = parents.sum(axis=1) + 0.4 * rng.normal(size=4000)
    table = parents.mask(rng.random(parents.shape) < 0.7).assign(y=y)
    model = GraphicalFlowDensity({"y": [*"abcd"]}, max_epochs=2, random_state=0).fit(table)
    drawn = model.sample(5000, 0, evidence=dict.fromkeys("abcd", 0.0))
    assert drawn.y.std() == pytest.approx(0.4, abs=0.12)


def test_a_linear_gaussian_block_has_almost_no_monte_carlo_error():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 4)).cumsum(1))
    model = GraphicalFlowDensity([(0, 1), (1, 2), (2, 3)], max_epochs=0, random_state=0).fit(table)
    grid = np.linspace(-9, 9, 121)
    mesh = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
    for first, last in table.to_numpy()[:3, [0, 3]]:
        scores = model.score_samples(
            np.c_[np.full(len(mesh), first), mesh, np.full(len(mesh), last)]
        )
        expected = np.log(np.exp(scores).sum() * (grid[1] - grid[0]) ** 2)
        found = model.score_samples([[first, np.nan, np.nan, last]])
        assert found[0] == pytest.approx(expected, abs=0.005)


def test_both_roots_of_a_square_are_imputed():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": (x := rng.normal(size=2000)), "y": x**2 + rng.normal(0, 0.03, 2000)})
    model = GraphicalFlowDensity([("x", "y")], max_epochs=0, random_state=0).fit(table)
    rows = pd.DataFrame({"x": np.nan, "y": np.linspace(0.5, 3, 30)})
    draws = np.stack([each.x for each in model.impute(rows, n_draws=50)])
    assert np.median(np.abs(draws**2 - rows.y.to_numpy())) < 0.06
    assert np.abs((draws > 0).mean(axis=0) - 0.5).mean() < 0.15


def test_a_rare_category_that_alone_explains_a_row_is_found_beside_a_missing_number():
    rng = np.random.default_rng(0)
    state, load = (
        rng.choice(["fine", "idle", "faulty"], 4000, p=[0.7, 0.29, 0.01]),
        rng.normal(size=4000),
    )
    heat = load + 12 * (state == "faulty") + 0.5 * rng.normal(size=4000)
    table = pd.DataFrame({"state": state, "load": load, "heat": heat})
    model = GraphicalFlowDensity({"heat": ["state", "load"]}, max_epochs=0, random_state=0).fit(
        table
    )
    rows = table[state == "faulty"].assign(state=None, load=np.nan)
    assert (model.impute(rows).state == "faulty").all()


@pytest.mark.parametrize("is_event", [False, True])
def test_rubins_rules_give_the_error_of_the_complete_rows(is_event):
    # Rows that lack y say nothing of its slope, so imputing them must not shorten its interval.
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 1500))
    X = pd.DataFrame({"x": x, "y": 0.5 * x + noise > 0 if is_event else 0.5 * x + noise})
    X["y"] = X.y.mask(rng.random(1500) < 0.7)
    model = GraphicalFlowDensity([("x", "y")], max_epochs=0, random_state=0).fit(X)
    slopes, variances = np.transpose([slope_and_variance(own) for own in model.impute(X, 300)])
    expected = slope_and_variance(X.dropna())[1] ** 0.5
    assert np.sqrt(variances.mean() + slopes.var()) == pytest.approx(expected, rel=0.12)


def slope_and_variance(table):
    x, y = (table.astype(float) - table.astype(float).mean()).T.to_numpy()
    slope = x @ y / (x @ x)
    return slope, np.sum((x * (y - slope * x)) ** 2) / (x @ x) ** 2
