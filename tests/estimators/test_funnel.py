import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_grf import FunnelFlow

BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]


def sheet(n_rows, seed):
    rng = np.random.default_rng(seed)
    s, t = rng.uniform(-1, 1, (2, n_rows))
    bent = np.column_stack([2 * s, 2 * t, np.sin(3 * s), 2 * s * t, t**2])
    return bent @ BASIS[:5] + rng.normal(0, 0.05, (n_rows, 10))


def reconstruction_error(model, X):
    return np.mean((model.inverse_transform(model.transform(X)) - X) ** 2)


@pytest.fixture(scope="module")
def funnel():
    return FunnelFlow(max_epochs=20, random_state=0).fit(sheet(1000, 0))


@parametrize_with_checks([FunnelFlow(max_epochs=1, hidden_units=4, n_blocks=1, random_state=0)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_bent_sheet_is_summarised_better_than_by_pca_or_by_the_start(funnel):
    train, test = sheet(1000, 0), sheet(1000, 1)
    pca, start = PCA(2).fit(train), FunnelFlow(max_epochs=0, random_state=0).fit(train)
    assert funnel.score(test) > start.score(test) + 0.5 > pca.score(test) + 5
    assert reconstruction_error(funnel, test) < reconstruction_error(pca, test) / 5


def test_components_are_nonlinear_and_survive_a_round_trip(funnel):
    X = sheet(300, 1)
    z, design = funnel.transform(X), np.column_stack([X, np.ones(len(X))])
    assert np.std(z - design @ np.linalg.lstsq(design, z)[0]) > 0.005
    np.testing.assert_allclose(funnel.transform(funnel.inverse_transform(z)), z, atol=1e-6)


def test_samples_lie_on_the_sheet(funnel):
    drawn = funnel.sample(2000, random_state=0)
    s, t, _, product = (drawn @ BASIS[:4].T / 2).T
    assert np.median(np.abs(product - s * t)) < 0.06
    np.testing.assert_allclose(drawn.std(axis=0), sheet(2000, 1).std(axis=0), rtol=0.15)


def test_gaussian_rows_score_as_under_pca():
    rng = np.random.default_rng(0)
    # The first column is nearly pure noise, which standardising alone would blow up.
    loadings = 5 * BASIS[:2] * np.geomspace(0.01, 3, 10)
    train, test = np.split(rng.normal(size=(4000, 2)) @ loadings + rng.normal(size=(4000, 10)), 2)
    model = FunnelFlow(patience=3, random_state=0).fit(train)
    assert model.score(test) > PCA(2).fit(train).score(test) - 0.01


@pytest.mark.parametrize("n_components", [1, 2])
def test_the_density_integrates_to_one(n_components):
    rng = np.random.default_rng(0)
    t = rng.normal(size=600)
    X = np.column_stack([30 * t + 100, t + np.sin(2 * t) + rng.normal(0, 0.3, 600)])
    model = FunnelFlow(n_components=n_components, max_epochs=5, validation_fraction=0)
    model.set_params(random_state=0).fit(X)
    a, b = np.linspace(-100, 300, 300), np.linspace(-8, 8, 300)
    density = np.exp(model.score_samples(np.stack(np.meshgrid(a, b), -1).reshape(-1, 2)))
    assert density.sum() * (a[1] - a[0]) * (b[1] - b[0]) == pytest.approx(1, abs=0.005)


def test_an_edge_explains_what_one_component_cannot():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=1000)
    X = pd.DataFrame(cause[:, None] + rng.normal(size=(1000, 4)), columns=list("abcd"))
    X["e"] = rng.normal(size=1000)
    X["echo"] = X["e"] + rng.normal(0, 0.01, 1000)
    plain, told = (
        FunnelFlow(dag, n_components=1, max_epochs=0, random_state=0).fit(X)
        for dag in (None, [("e", "echo")])
    )
    assert abs(np.corrcoef(told.transform(X)[:, 0], cause)[0, 1]) > 0.85
    assert told.score(X) > plain.score(X) + 0.5


def test_units_move_the_score_and_not_the_components():
    X, units = sheet(300, 0), np.geomspace(1e-3, 1e5, 10)
    plain, scaled = (FunnelFlow(max_epochs=0, random_state=0).fit(X * c) for c in (1, units))
    assert scaled.score(X * units) == pytest.approx(plain.score(X) - np.log(units).sum(), abs=1e-3)
    np.testing.assert_allclose(scaled.transform(X * units), plain.transform(X), atol=1e-3)


def test_frames_keep_their_names_and_grids():
    X = pd.DataFrame(sheet(200, 0)[:, :3], columns=list("abc"), index=range(5, 205))
    X = X.assign(count=(3 * X["a"]).round().astype(int), constant=2.5)
    model = FunnelFlow(max_epochs=1, random_state=0).set_output(transform="pandas")
    z = model.fit_transform(X)
    assert list(z) == ["funnelflow0", "funnelflow1"]
    back = model.inverse_transform(z)
    assert back.index.equals(X.index)
    assert back.dtypes.equals(X.dtypes)
    assert (back["constant"] == 2.5).all()
    assert np.isfinite(model.score_samples(X)).all()


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(520, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=(520, 30))
    model = FunnelFlow(max_epochs=0, random_state=0).fit(X[:20])
    # Each column's own variance, from 20 rows, costs about a tenth of a nat.
    assert model.score(X[20:]) > PCA(2).fit(X[:20]).score(X[20:]) - 0.15 * 30


def test_refusals(funnel):
    with pytest.raises(ValueError, match="n_components=11 is more than"):
        FunnelFlow(n_components=11).fit(sheet(20, 0))
    with pytest.raises(ValueError, match="categorical column 'kind'"):
        FunnelFlow().fit(pd.DataFrame({"size": [1.0, 2.5, 4.0], "kind": list("aba")}))
    with pytest.raises(ValueError, match="transform returns 2"):
        funnel.inverse_transform(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="Use GraphicalFlowDensity"):
        funnel.sample(do={0: 1.0})


def test_a_small_table_gets_no_logarithm_whose_pole_new_rows_would_pass():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(5060, 2)) @ rng.normal(size=(2, 10))
    train, test = np.split(X + np.sin(2 * X) + rng.normal(0, 0.2, X.shape), [60])
    assert FunnelFlow(random_state=1).fit(train).score(test) > PCA(2).fit(train).score(test)
