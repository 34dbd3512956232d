"""Rows that are not all alike: their order, copies, weights, groups, experiments and chunks."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold

import sklearn_grf as grf
from sklearn_grf.datasets import make_tree

TREE = make_tree(4000, random_state=0)


def fit(dag, X, **rows):
    return grf.GraphicalFlowDensity(dag, random_state=0).fit(X, **rows)


def mean(model, node="y", **query):
    return model.sample(20_000, 0, **query)[node].mean()


def visits(n_subjects, n_visits, seed):
    rng = np.random.default_rng(seed)
    height, age, own = np.repeat(rng.normal(size=(3, n_subjects)), n_visits, axis=1)
    y = 0.5 * height + own + 0.3 * rng.normal(size=len(own))
    return pd.DataFrame({"height": height, "age": age, "y": y})


@pytest.mark.parametrize(
    "estimator",
    [
        grf.GraphicalFlowDensity(TREE.dag, max_epochs=3),
        grf.GraphicalFlowDensity(flow="affine", n_blocks=1, max_epochs=2),
        grf.FunnelFlow(max_epochs=2),
        grf.SIReNVAE(n_components=1, max_epochs=1),
        grf.GraphicalOutlierDetector(grf.GraphicalFlowDensity(max_epochs=1)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_neither_order_nor_repetition_changes_a_fit(estimator):
    X, counts = TREE.frame[:150], np.random.default_rng(0).integers(0, 4, 150)
    estimator.set_params(random_state=0)
    expected = estimator.fit(X, sample_weight=counts).score_samples(X[:10])
    repeated = X.loc[X.index.repeat(counts)].sample(frac=1, random_state=1)
    assert_array_equal(estimator.fit(repeated).score_samples(X[:10]), expected)


def test_a_long_table_of_alternating_rows_keeps_its_effect():
    after = np.arange(50_002) % 2
    X = pd.DataFrame(
        {"after": after, "y": 2 * after + np.random.default_rng(0).normal(size=50_002)}
    )
    model = grf.GraphicalFlowDensity([("after", "y")], max_epochs=1, random_state=0).fit(X)
    assert mean(model, do={"after": 1}) - mean(model, do={"after": 0}) == pytest.approx(2, abs=0.03)


def test_copies_do_not_leak_into_validation_or_look_like_ties():
    X = np.random.default_rng(0).normal(size=(2400, 4))
    expected = fit(None, X[:400]).score(X[400:])
    assert fit(None, np.tile(X[:400], (3, 1))).score(X[400:]) == expected
    resampled = fit(None, X[np.random.default_rng(1).integers(400, size=400)])
    assert set(resampled.column_types_.values()) == {"continuous"}
    assert resampled.score(X[400:]) == pytest.approx(expected, abs=0.1)


def test_a_table_of_counts_is_as_good_as_its_rows():
    X = pd.DataFrame({"smokes": [True, True, False, False], "ill": ["yes", "no", "yes", "no"]})
    model = fit([("smokes", "ill")], X, sample_weight=[300, 700, 200, 3800])
    assert_allclose(np.exp(model.score_samples(X)), [0.06, 0.14, 0.04, 0.76], atol=0.002)


@pytest.mark.parametrize("form", ["with a total", "fractional counts"])
def test_equal_rows_of_a_questionnaire_all_count(form):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(3000, 4)), columns=[*"tabc"])
    X, weight = X.assign(y=(rng.random(3000) < 0.3 + 0.1 * X.t) * 1), None
    expected = X.groupby("t").y.mean().diff()[1]
    if form == "with a total":
        X = X.assign(total=X.sum(axis=1))
    else:
        X = X.value_counts().reset_index()
        weight = X.pop("count") + 0.1
    model = fit([("t", "y")], X, sample_weight=weight)
    assert mean(model, do={"t": 1}) - mean(model, do={"t": 0}) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("n_sites", [1, 2, 4])
def test_a_few_sites_do_not_widen_the_noise(n_sites):
    site = np.arange(600) % n_sites
    X = pd.DataFrame({"y": 3 * site + np.random.default_rng(0).normal(size=600)})
    assert fit([], X, groups=site).sample(20_000, 0).y.std() == pytest.approx(X.y.std(), rel=0.1)


def test_weights_undo_a_biased_sample():
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1.3, 3000)
    X = pd.DataFrame({"x": x, "y": x + rng.normal(size=3000)})
    weight = 500 * stats.norm.pdf(x) / stats.norm.pdf(x, 1, 1.3)
    drawn = fit([("x", "y")], X, sample_weight=weight).sample(20_000, 0)
    assert_allclose([drawn.x.mean(), drawn.x.std(), drawn.y.mean()], [0, 1, 0], atol=0.08)


def test_a_row_without_weight_brings_no_category():
    X = pd.DataFrame({"kind": ["a", "b"] * 20 + ["c"], "x": np.arange(41.0)})
    assert set(fit(None, X, sample_weight=[1] * 40 + [0]).sample(5000, 0).kind) == {"a", "b"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"sample_weight": [-1] + [1] * 29}, "row 0 has -1"),
        ({"sample_weight": [1] * 29 + [np.nan]}, "row 29 has nan"),
        ({"sample_weight": np.zeros(30)}, "Every sample_weight is zero"),
        ({"sample_weight": np.ones(29)}, "X has 30 rows"),
        ({"groups": "subject"}, "pass its values"),
        ({"groups": [None] + [1] * 29}, "no label for row 0"),
        ({"intervened": {"x00": [True] * 30}}, "nearest is 'x0'"),
        ({"intervened": {"x0": np.arange(30)}}, "not the value itself"),
        ({"intervened": np.ones(30, bool)}, "boolean table like X"),
    ],
)
def test_bad_arguments_are_explained(rows, message):
    with pytest.raises(ValueError, match=message):
        fit(TREE.dag, TREE.frame[:30], **rows)


@pytest.mark.parametrize("groups", [None, np.repeat([f"s{i}" for i in range(100)], 20)])
def test_new_subjects_are_not_mistaken_for_outliers(groups):
    X, new, dag = visits(100, 20, 0), visits(1500, 1, 1), {"y": ["height", "age"]}
    truth = stats.norm.logpdf(new.y, 0.5 * new.height, 1.09**0.5).mean()
    assert fit(dag, X, groups=groups).score_nodes(new).y.mean() > truth - 0.1
    detector = grf.GraphicalOutlierDetector(grf.GraphicalFlowDensity(dag), random_state=0)
    assert (detector.fit(X, groups=groups).predict(new) < 0).mean() < 0.15


@pytest.mark.parametrize("form", ["dict", "frame", "array"])
def test_an_experiment_informs_children_and_not_the_node_itself(form):
    rng = np.random.default_rng(0)
    w, was_set = rng.normal(size=1200), np.arange(1200) < 600
    t = np.where(was_set, 5.0, w + 0.5 * rng.normal(size=1200))
    X = pd.DataFrame({"w": w, "t": t, "y": np.minimum(t, 3) + 0.3 * rng.normal(size=1200)})
    mask = pd.DataFrame({"w": False, "t": was_set, "y": False})
    given = {"dict": {"t": was_set}, "frame": mask[["t"]], "array": mask.to_numpy()}[form]
    model = fit([("w", "t"), ("t", "y")], X, intervened=given)
    drawn = model.sample(20_000, 0)
    assert model.column_types_["t"] == "continuous"
    assert (drawn.t - drawn.w).std() == pytest.approx(0.5, abs=0.04)
    assert mean(model, do={"t": 5.0}) == pytest.approx(3, abs=0.05)
    expected = model.score_nodes(X).where(~mask, 0).sum(axis=1)
    assert_allclose(model.score_samples(X, intervened=given), expected)


def test_a_value_that_was_set_says_nothing_about_a_missing_parent(chain):
    model, rows = fit([("a", "b"), ("b", "c")], chain), chain[:5].assign(a=np.nan)
    scores = model.score_samples(rows, intervened={"b": True})
    assert_allclose(scores, model.score_nodes(chain[:5]).c)


def test_a_search_routes_weights_and_groups():
    X, subject = visits(30, 5, 0), np.repeat(range(30), 5)
    with sklearn.config_context(enable_metadata_routing=True):
        model = grf.GraphicalFlowDensity(max_epochs=0, random_state=0)
        model.set_fit_request(sample_weight=True, groups=True).set_score_request(sample_weight=True)
        search = GridSearchCV(model, {"dag": [[("height", "y")]]}, cv=GroupKFold(2))
        search.fit(X, sample_weight=1 + subject % 3, groups=subject)
    expected = model.set_params(dag=[("height", "y")]).fit(X, None, 1 + subject % 3, subject)
    assert search.score(X) == expected.score(X)


@pytest.mark.parametrize("size", [50, 700])
def test_sorted_chunks_come_close_to_one_fit(size):
    rng, level = np.random.default_rng(0), np.repeat([0, 1, 2], 700)
    X = pd.DataFrame({"site": np.array([*"abc"])[level], "y": level + rng.normal(size=2100)})
    model = grf.GraphicalFlowDensity([("site", "y")], max_epochs=1, random_state=0)
    for first in range(0, 2100, size):
        model.partial_fit(X[first : first + size])
    assert_allclose(model.sample(20_000, 0).site.value_counts(normalize=True), 1 / 3, atol=0.02)
    assert model.score(X) > fit([("site", "y")], X).score(X) - 0.02


def test_forgetting_is_an_option():
    X = np.random.default_rng(0).normal(size=(2000, 1)) + np.repeat([[0], [3]], 1000, axis=0)
    for half_life, expected in [(None, 1.5), (100, 3)]:
        model = grf.GraphicalFlowDensity(half_life=half_life, max_epochs=0, random_state=0)
        for chunk in np.split(X, 4):
            model.partial_fit(chunk)
        assert model.sample(5000, 0).mean() == pytest.approx(expected, abs=0.2)


def test_the_rows_of_a_stream_are_never_pickled_but_still_count():
    X = np.random.default_rng(0).normal(size=(4000, 1)) + np.repeat(
        [[0], [4]], [3000, 1000], axis=0
    )
    model = grf.GraphicalFlowDensity(max_epochs=0, random_state=0).partial_fit(X[:3000])
    stored = pickle.dumps(model)
    assert X[7].tobytes() not in stored
    drawn = pickle.loads(stored).partial_fit(X[3000:]).sample(20_000, 0)
    assert drawn.mean() == pytest.approx(1, abs=0.08)


def test_a_later_chunk_may_bring_fractions():
    rng = np.random.default_rng(0)
    model = grf.GraphicalFlowDensity(max_epochs=0, random_state=0)
    model.partial_fit(pd.DataFrame({"x": rng.integers(5, size=100)}))
    model.partial_fit(pd.DataFrame({"x": rng.uniform(0, 4, 300)}))
    assert (model.sample(1000, 0).x % 1 > 0).mean() == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize("method", ["sample", "counterfactual"])
def test_without_a_graph_nothing_can_be_set(chain, method):
    model, first = fit(None, chain), {"sample": 5, "counterfactual": chain}[method]
    with pytest.raises(ValueError, match=r"dag=None.*Pass the graph"):
        getattr(model.set_params(dag=[("a", "b")]), method)(first, do={"a": 1.0})


def test_the_wrappers_take_a_frozen_model(chain, tmp_path):
    model, rows = fit([("a", "b"), ("b", "c")], chain[:300]), chain[:5].assign(b=np.nan)
    imputer = grf.GraphicalImputer(FrozenEstimator(model)).fit(chain[300:])
    detector = grf.GraphicalOutlierDetector(FrozenEstimator(model), contamination=0.2)
    assert (detector.fit(chain[300:]).predict(chain[300:]) < 0).mean() == pytest.approx(
        0.2, abs=0.01
    )
    grf.save(imputer, tmp_path / "imputer")
    assert grf.load(tmp_path / "imputer").transform(rows).equals(model.impute(rows))
