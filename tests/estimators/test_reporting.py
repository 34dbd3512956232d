"""What a VAE reports of its hidden nodes, against closed forms and repeated samples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import sklearn_grf as grf
from sklearn_grf.fitting._covariance import Gaussian
from sklearn_grf.fitting._linear_gaussian import LinearNetwork
from sklearn_grf.fitting._linear_inference import Estimates

LOADINGS = np.array([0.8, -0.7, 0.6, -0.8, 0.7, 0.6])
DAG = [("u", "v"), *(("uv"[j // 3], f"x{j}") for j in range(6))]
ONE = [("u", f"x{j}") for j in range(3)]


def table(n_rows, seed=0, path=0.5):
    noise = np.random.default_rng(seed).normal(size=(8, n_rows))
    u, v = noise[6], path * noise[6] + (1 - path**2) ** 0.5 * noise[7]
    x = np.repeat([u, v], 3, axis=0).T * LOADINGS + noise[:6].T * (1 - LOADINGS**2) ** 0.5
    return pd.DataFrame(x * [1, 10, 1, 3, 1, 1]).add_prefix("x")


def fit(X, dag=DAG, **parameters):
    return grf.SIReNVAE(dag, **{"random_state": 0} | parameters).fit(X)


def test_three_indicators_give_the_closed_form():
    X = table(400).iloc[:, :3]
    vae, r, s = fit(X, ONE), X.corr().to_numpy(), X.cov().to_numpy()
    first = (r[0, 1] * r[0, 2] / r[1, 2]) ** 0.5
    exact = np.array([first, r[0, 1] / first, r[0, 2] / first])
    assert_allclose(vae.loadings_.loading, exact, atol=1e-3)
    assert_allclose(vae.loadings_.coefficient, [1, s[1, 2] / s[0, 2], s[1, 2] / s[0, 1]], rtol=1e-3)
    summary, signal = vae.summary(), (exact**2 / (1 - exact**2)).sum()
    assert_allclose(summary.explained[:3], exact**2, atol=1e-3)
    assert summary.reliability["u"] == pytest.approx(signal / (1 + signal), abs=0.03)
    assert summary.gain["u"] == pytest.approx(-np.linalg.slogdet(r)[1] / 2, abs=0.03)
    assert not vae.history_


@pytest.mark.parametrize("missing", [0, 0.3])
def test_standard_errors_match_the_spread_over_samples(missing):
    def linear_fit(seed):
        x = table(500, seed).to_numpy(copy=True)
        x[np.random.default_rng(seed).random(x.shape) < missing] = np.nan
        columns = Gaussian(x, np.ones(len(x)))
        network = LinearNetwork([[6]] * 3 + [[7]] * 3 + [[], [6]], columns.covariance, 1e5)
        start = np.r_[LOADINGS, 0.5, np.full(8, -0.3)]
        return Estimates(network, network.fit(start), columns, None).standardized()

    loadings, errors = np.array([linear_fit(seed) for seed in range(60)]).transpose(1, 0, 2)
    assert_allclose(loadings.mean(axis=0), [*LOADINGS, 0.5], atol=0.02)
    assert_allclose(errors.mean(axis=0), loadings.std(axis=0), rtol=0.25)


def test_repeated_visits_do_not_shrink_the_errors():
    X = table(200)
    visits = pd.concat([X] * 4) + np.random.default_rng(0).normal(0, 0.01, (800, 6))
    grouped = grf.SIReNVAE(DAG, max_epochs=0).fit(visits, groups=visits.index)
    assert_allclose(grouped.loadings_.std_error, fit(X).loadings_.std_error, rtol=0.3)


def test_a_small_table_gives_one_fit_for_any_seed_and_order():
    X = table(150).assign(x2=lambda X: np.exp(X.x2))
    first, second = fit(X), fit(X[::-1], DAG[::-1], random_state=1)
    assert_array_equal(first.transform(X), second.transform(X))
    assert_frame_equal(first.loadings_, second.loadings_)


def test_each_latent_has_unit_scale_and_rises_with_its_anchor():
    X = table(1200)
    for anchors, signs in [(None, [1, -1]), ({"u": "x1", "v": "x4"}, [-1, 1])]:
        vae = fit(X, anchors=anchors)
        z = vae.sample_posterior(X, 4, random_state=0).reshape(-1, 2)
        assert_allclose([z.mean(axis=0), z.std(axis=0) - 1], 0, atol=0.04)
        expected = [*LOADINGS * np.repeat(signs, 3), -0.5]
        assert_allclose(vae.loadings_.loading, expected, atol=0.08)
        assert np.sign(vae.sample(500, 0, do={"u": 2.0}).x0.mean()) == signs[0]
        assert np.sign(vae.inverse_transform([[2.0, 0]]).x0[0]) == signs[0]
    with pytest.raises(ValueError, match="must be one of that latent's children"):
        fit(X, anchors={"u": "x5"})


def test_a_needless_latent_gains_nothing():
    gain = fit(table(600, path=1.0)).summary().gain
    assert gain["v"] < 0.005 < 0.3 < gain["u"]


def test_what_two_indicators_leave_open_has_an_infinite_error():
    edges = fit(table(300).iloc[:, :2], ONE[:2]).loadings_
    assert np.isinf(edges.std_error).all()
    assert edges.coefficient[1:].isna().all()


def test_a_bent_edge_is_trained_and_reported():
    u, *noise = np.random.default_rng(0).normal(size=(5, 600))
    X = pd.DataFrame(np.c_[u, u, u, u**2] + 0.4 * np.transpose(noise)).add_prefix("x")
    vae = fit(X, [*ONE, ("u", "x3")], patience=3)
    assert_allclose(vae.loadings_.nonlinearity, [0, 0, 0, 0.9], atol=0.08)
    assert vae.summary().explained["x3"] == pytest.approx(2 / 2.16, abs=0.06)


def test_a_category_has_a_loading_for_each_level_and_the_report_is_saved(tmp_path):
    X = table(600).iloc[:, :3].assign(site=np.resize([*"abc"], 600))
    X["x0"] += 2 * (X.site == "c")
    vae = fit(X, [*ONE, ("site", "x0")])
    edges = vae.loadings_.set_index("parent").loc[["site=b", "site=c"]]
    assert (np.abs(edges.coefficient - [0, 2]) < 3 * edges.coefficient_error).all()
    grf.save(vae, tmp_path / "vae")
    loaded = grf.load(tmp_path / "vae")
    assert_frame_equal(loaded.loadings_, vae.loadings_)
    assert_frame_equal(loaded.summary(), vae.summary())
    assert_array_equal(loaded.transform(X), vae.transform(X))


def test_the_checks_of_a_graph_find_a_cause_that_it_lacks():
    X = table(1000)
    assert grf.check_dag(fit(X), X).p_value > 0.05
    X[["x2", "x5"]] += np.random.default_rng(1).normal(0, 0.7, (1000, 1))
    vae = fit(X, max_epochs=0)
    assert {*grf.check_dag(vae, X).missing_edges.iloc[0][["parent", "child"]]} == {"x2", "x5"}
    pytest.importorskip("matplotlib").use("agg")
    from sklearn_grf.plot import plot_calibration

    left_over = plot_calibration(vae, X)[1].images[0].get_array()
    assert divmod(left_over.argmax(), 8) == (2, 5)


def test_an_effect_that_is_identified_column_by_column_says_so():
    dag = [("u", "x0"), ("u", "x1"), ("v", "x1"), ("v", "x2"), ("x0", "x2")]
    vae = fit(table(300).iloc[:, :3], dag, max_epochs=0)
    with pytest.warns(UserWarning, match="not how the columns then vary together"):
        assert vae.sample(5, 0, do={"x0": 1.0}).notna().all(axis=None)
    with pytest.raises(ValueError, match="not identified"):
        vae.sample(5, 0, do={"x0": 1.0}, evidence={"x1": 0.0})


def test_a_detector_blames_an_indicator_that_disagrees_or_the_latent_that_is_extreme():
    detector = grf.GraphicalOutlierDetector(grf.SIReNVAE(DAG, max_epochs=0), random_state=0)
    detector.fit(table(1000))
    rows = pd.DataFrame([[0, 0, 4, 0, 0, 0], [0, 0, 0, -12, 3.5, 3]]).add_prefix("x")
    assert detector.explain(rows).idxmin(axis=1).tolist() == ["x2", "v"]
    assert (detector.predict(rows) == -1).all()
    flagged = (detector.predict(table(1000, seed=1)) == -1).mean()
    assert flagged == pytest.approx(detector.contamination, abs=0.04)
    imputer = grf.GraphicalImputer(grf.SIReNVAE(DAG, max_epochs=0)).fit(table(300))
    assert imputer.transform(rows.assign(x4=np.nan)).x4[1] > 1.5


def test_a_counterfactual_keeps_each_rows_latents_and_noise():
    X = table(1000).iloc[:, :3].assign(dose=np.random.default_rng(1).normal(size=1000))
    X["x0"] += 2 * X.dose
    vae = fit(X, [*ONE, ("dose", "x0")], max_epochs=0)
    changed = vae.counterfactual(X, {"dose": lambda dose: dose + 1})
    assert_allclose(changed.x0 - X.x0, 2, atol=0.15)
    assert_frame_equal(changed[["x1", "x2"]], X[["x1", "x2"]])
    raised = vae.counterfactual(X, {"u": lambda u: u + 1})
    assert (raised.x2 - X.x2).mean() == pytest.approx(0.6, abs=0.07)
    confounded = fit(X, [*ONE, ("u", "dose"), ("dose", "x0")], max_epochs=0)
    with pytest.raises(ValueError, match="not identified"):
        confounded.counterfactual(X, {"dose": 0.0})


def test_skewed_indicators_change_neither_a_path_nor_a_gain():
    rng = np.random.default_rng(1)
    f = rng.normal(size=(1000, 1))
    g = 0.5 * f + 0.75**0.5 * rng.normal(size=(1000, 1))
    X = 0.75 * np.hstack([f, g]).repeat(3, axis=1) + rng.normal(0, 0.66, (1000, 6))
    X = pd.DataFrame(X, columns=[*"abcuvw"])
    dag = dict.fromkeys("abcg", ("f",)) | dict.fromkeys("uvw", ("g",))
    plain, skewed = (grf.SIReNVAE(dag).fit(each) for each in (X, np.exp(2 * X)))
    paths = [own.loadings_.query("child == 'g'").loading.item() for own in (plain, skewed)]
    assert paths[1] == pytest.approx(paths[0], abs=0.04)
    gains = [own.summary().gain.dropna() for own in (plain, skewed)]
    np.testing.assert_allclose(gains[1], gains[0], rtol=0.25)
