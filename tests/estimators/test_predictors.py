"""The regressor and the classifier, against scikit-learn's checks and against known truths."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sklearn_grf import DAGSearch, GraphicalClassifier, GraphicalRegressor, load, save

QUICK = [GraphicalRegressor(max_epochs=0), GraphicalClassifier(max_epochs=0)]
START = {"max_epochs": 0, "random_state": 0}
CHAIN = [("a", "b"), ("b", "c")]


def rms(error):
    return np.sqrt(np.mean(np.square(error)))


@pytest.fixture(scope="module")
def patients():
    """A class with two Gaussian symptoms, and its true probability."""
    rng = np.random.default_rng(0)
    ill = rng.random(2000) < 0.5
    X = pd.DataFrame(rng.normal(size=(2000, 2)) + ill[:, None], columns=["fever", "pain"])
    return X, pd.Series(np.where(ill, "yes", "no"), name="ill"), expit(X.sum(axis=1) - 1)


@estimator_checks.parametrize_with_checks(QUICK)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", QUICK, ids=repr)
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_a_nonlinear_mean_and_its_intervals():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 6))
    mean = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3])
    y = mean + 0.5 * rng.normal(size=2500)
    model = GraphicalRegressor(random_state=0).fit(X[:1000], y[:1000])
    assert rms(model.predict(X[1000:]) - mean[1000:]) < 0.3
    low, high = model.predict_quantiles(X[1000:], [0.05, 0.95]).T
    assert 0.87 < np.mean((low < y[1000:]) & (y[1000:] < high)) < 0.94


@pytest.mark.parametrize("dag", [None, CHAIN, DAGSearch()], ids=["none", "chain", "search"])
def test_children_count_as_well_as_parents(chain, dag):
    X = chain[["a", "c"]]
    model = GraphicalRegressor(dag, **START).fit(X, chain["b"])
    assert model.target_ == "b"
    assert rms(model.predict(X) - X.mean(axis=1)) < 0.1


def test_the_target_is_found_by_position_or_as_the_spare_node(chain):
    X, y = chain[["a", "c"]], chain["b"].to_numpy()
    expected = GraphicalRegressor(CHAIN, **START).fit(X, y).predict(X)
    for model in (
        GraphicalRegressor([(0, 1), (1, 2)], target=1, **START),
        GraphicalRegressor([(0, 2), (2, 1)], **START),
        GraphicalRegressor(CHAIN, columns=["a", "c"], **START),
    ):
        assert_allclose(model.fit(X.to_numpy(), y).predict(X.to_numpy()), expected, atol=0.02)
    with pytest.raises(ValueError, match="Drop it"):
        GraphicalRegressor(CHAIN).fit(chain, chain["b"])
    with pytest.raises(ValueError, match="target="):
        GraphicalRegressor(CHAIN).fit(chain[["a"]], y)


def test_only_the_nodes_near_the_target_are_fitted():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=600), "id": [f"row {i}" for i in range(600)]})
    X["b"] = X["a"] * rng.normal(size=600)  # an uneven spread, which only a network learns
    y = X["b"] * rng.normal(size=600)
    model = GraphicalRegressor(CHAIN, max_epochs=20, random_state=0).fit(X, y.rename("c"))
    assert list(model.dag_) == ["a", "b", "c"]
    assert (model.estimator_.module_.flow.gather("share") > 0).tolist() == [False, False, True]
    assert model.predict(X[:2]).shape == (2,)


def test_a_feature_that_was_never_missing_is_inferred_from_the_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1)) + 0.1 * rng.normal(size=(1000, 3))
    model = GraphicalRegressor(**START).fit(X, 5 * X[:, 0] + rng.normal(size=1000))
    given = model.conditional(np.where([True, False, False], np.nan, X[:20]))
    assert rms(given.mean() - 5 * X[:20, 1:].mean(axis=1)) < 0.2
    assert_allclose(given.std().mean(), np.sqrt(1 + 25 * 0.015), rtol=0.1)


def test_being_missing_can_predict():
    rng = np.random.default_rng(0)
    X, is_missing = rng.normal(size=(800, 2)), rng.random(800) < 0.3
    y = X[:, 0] + 3 * is_missing + 0.5 * rng.normal(size=800)
    X[is_missing, 1] = np.nan
    model = GraphicalRegressor(**START).fit(X, y)
    assert_allclose(model.predict([[1, 0], [1, np.nan]]), [1, 4], atol=0.2)


def test_a_feature_without_any_value_is_left_out(chain):
    X = chain[["a"]].assign(empty=np.nan)
    model = GraphicalRegressor(**START).fit(X, chain["b"])
    assert rms(model.predict(X.assign(empty=1.0)) - chain["a"]) < 0.2


def test_rows_of_known_subjects_are_not_held_out_together():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(20), 30)
    X = np.column_stack([rng.normal(size=(20, 2))[subject], rng.normal(size=(600, 3))])
    mean = rng.normal(size=20)[subject]
    model = GraphicalRegressor(random_state=0).fit(X, mean + 0.3 * rng.normal(size=600))
    X[:, 2:] = rng.normal(size=(600, 3))
    assert rms(model.predict(X) - mean) < 0.2


def test_values_that_were_set_are_not_learnt_from(chain):
    was_set = np.arange(600) < 200
    y = chain["b"].mask(was_set, 10.0)
    model = GraphicalRegressor(**START).fit(chain[["a"]], y, intervened={"b": was_set})
    assert rms(model.predict(chain[["a"]]) - chain["a"]) < 0.2


@pytest.mark.parametrize("dag", [None, [("ill", "fever"), ("ill", "pain")]])
def test_probabilities_are_the_true_ones(patients, dag):
    X, y, truth = patients
    model = GraphicalClassifier(dag, **START).fit(X, y)
    assert model.classes_.tolist() == ["no", "yes"]
    assert rms(model.predict_proba(X)[:, 1] - truth) < 0.03
    found = model.conditional(X[:50].assign(pain=np.nan)).probabilities()["yes"]
    assert rms(found - expit(X["fever"][:50] - 0.5)) < 0.04


def test_scoring_calibration_and_pipelines(patients):
    X, y, truth = patients
    model = make_pipeline(StandardScaler(), GraphicalClassifier(**START))
    assert_allclose(cross_val_score(model, X, y, scoring="roc_auc", cv=2).mean(), 0.841, atol=0.02)
    calibrated = CalibratedClassifierCV(model, cv=2).fit(X, y)
    assert rms(calibrated.predict_proba(X)[:, 1] - truth) < 0.05


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_many_rare_classes_are_no_identifier():
    y = np.r_[np.arange(40), np.zeros(20, int)]
    X = pl.DataFrame({"x": y + np.random.default_rng(0).normal(0, 0.1, 60)})
    model = GraphicalClassifier(**START).fit(X, [f"class {k:02}" for k in y])
    assert model.predict_proba(X).shape == (60, 40)
    assert (model.predict(X[40:]) == "class 00").all()


def test_a_hidden_node():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 1)) + 0.5 * rng.normal(size=(1000, 3)))
    X, y = X[[0, 1]].set_axis(["a", "b"], axis=1), X[2].rename("c")
    model = GraphicalRegressor([("z", name) for name in "abc"], **START).fit(X, y)
    assert rms(model.predict(X[:30]) - X[:30].sum(axis=1) * 4 / 9) < 0.1


def test_a_warm_start_goes_on_and_a_failed_fit_changes_nothing(patients):
    X, y, _ = patients
    model = GraphicalClassifier(max_epochs=2, warm_start=True, random_state=0).fit(X, y)
    assert len(model.fit(X, y).estimator_.history_) == 4
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(X.assign(pain=np.inf), y.map({"yes": 1, "no": 0}))
    assert model.classes_.tolist() == ["no", "yes"]
    assert_array_equal(model.predict_proba(X), before)


def test_files(patients, tmp_path):
    X, y, truth = patients
    X = X.assign(pain=X["pain"].mask(X["fever"] > 2))
    for model, target in [(GraphicalClassifier(**START), y), (GraphicalRegressor(**START), truth)]:
        save(model.fit(X, target), tmp_path / "model.safetensors")
        loaded = load(tmp_path / "model.safetensors")
        assert_array_equal(loaded.predict(X[:40]), model.predict(X[:40]))
        assert loaded.predict(X[:1]).dtype == model.predict(X[:1]).dtype


def test_a_new_category_has_the_spread_of_all_known_ones():
    rng = np.random.default_rng(0)
    site, x = np.arange(600) % 30, rng.normal(size=600)
    effect = 2 * rng.normal(size=30)
    X, y = (
        pd.DataFrame({"x": x, "site": np.char.add("s", site.astype(str))}),
        x + effect[site] + rng.normal(size=600),
    )
    rows = pd.DataFrame({"x": 0.0, "site": ["s1", "new"]})
    given = GraphicalRegressor(random_state=0).fit(X, y).conditional(rows)
    np.testing.assert_allclose(given.std(), [1, np.hypot(1, effect.std())], rtol=0.15)
    assert given.mean()[1] == pytest.approx(effect.mean(), abs=0.25)
