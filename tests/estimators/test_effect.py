"""CausalEffect, against closed forms, least squares, counting and simulated truths."""

import os
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_grf import CausalEffect, DAGSearch

DAG = {"t": ["w"], "y": ["t", "w", "sex"]}
TRIAL = [("t", "y")]
CONFOUNDED = {"t": ["u"], "y": ["t", "u"]}

pytestmark = pytest.mark.filterwarnings("error")


def coin(rng, logit):
    return (rng.random(len(logit)) < expit(np.asarray(logit))).astype(int)


def study(seed=0, n=1500):
    """The effect is 1 on women and 2 on men."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"w": rng.normal(size=n), "sex": rng.choice(["f", "m"], n)})
    X["t"] = coin(rng, X.w)
    return X.assign(y=X.t * (1 + (X.sex == "m")) + X.w + rng.normal(size=n)), rng


def fit(X, dag=DAG, given=None, **options):
    return CausalEffect(dag, "t", "y", random_state=0, **options).fit(X, **given or {})


def assert_near(table, truth, precision):
    """Check that the truth is within 3.5 standard errors, and that those are small."""
    table = table.summary() if isinstance(table, CausalEffect) else table
    assert (abs(table.estimate - truth) < 3.5 * table.std_error).all(), table
    assert (table.std_error < precision).all(), table


@pytest.fixture(scope="module")
def effect():
    return fit(study()[0])


def test_a_trial_gives_welchs_test():
    X, _ = study(n=60)
    effect, welch = fit(X, TRIAL), stats.ttest_ind(X.y[X.t == 1], X.y[X.t == 0], equal_var=False)
    assert effect.estimate_ == pytest.approx(X.groupby("t").y.mean().diff().iloc[1])
    assert effect.estimate_ / effect.std_error_ == pytest.approx(welch.statistic, rel=1e-5)
    assert effect.interval(0.9) == pytest.approx(welch.confidence_interval(0.9), rel=0.01)


@pytest.mark.parametrize("population", ["all", "treated", "overlap"])
def test_strata_are_weighted_by_the_population(population):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"w": rng.choice(["a", "b", "c"], 3000)})
    X["t"] = coin(rng, X.w.map({"a": -2, "b": 0, "c": 1.5}))
    X["y"] = X.t * X.w.map({"a": 1, "b": 5, "c": -3}) + rng.normal(size=3000)
    gains = X.pivot_table("y", "w", "t").diff(axis=1)[1]
    size, chance = X.groupby("w").size(), X.groupby("w").t.mean()
    tilt = {"all": 1, "treated": chance, "overlap": chance * (1 - chance)}[population]
    found = fit(X, {"t": ["w"], "y": ["t", "w"]}, population=population)
    assert found.estimate_ == pytest.approx(np.average(gains, weights=size * tilt), abs=2e-3)


def test_subgroups_and_rows_get_their_own_effects(effect):
    X, _ = study()
    assert_near(effect.summary(by="sex"), [1, 2], 0.1)
    assert effect.summary(by=["sex", "w"]).n_rows.sum() == len(X)
    assert effect.predict(X) == pytest.approx(1 + (X.sex == "m"), abs=0.2)
    assert effect.predict(X).mean() == pytest.approx(effect.estimate_)
    assert effect.predict(X.assign(sex=None)).mean() == pytest.approx(1.5, abs=0.15)
    assert effect.curve().estimate.diff().iloc[1] == pytest.approx(effect.estimate_)


def test_the_summary_says_what_was_estimated(effect):
    row = effect.summary().loc["1 vs 0"]
    assert row.estimand == "average effect of t (1 vs 0) on y, on everyone"
    assert (row.method, row.adjusted_for) == ("back door", "w, sex")
    assert (row.estimate, row.low, row.high) == (effect.estimate_, *effect.interval())


def test_a_confounder_as_strong_as_the_robustness_explains_the_effect_away():
    rng = np.random.default_rng(0)
    u, first, second = rng.normal(size=(3, 4000))
    X = pd.DataFrame({"t": 0.3**0.5 * u + 0.7**0.5 * first})
    # Given t, u has the variance 0.7, so it explains 30% of what is left of y too.
    X["y"] = (0.3 / 0.7) ** 0.5 * u + 0.7**0.5 * second
    assert fit(X, TRIAL).summary().robustness.item() == pytest.approx(0.3, abs=0.03)


def test_intervals_cover_and_are_as_narrow_as_least_squares():
    covered, widths = 0, []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(300, 8))).add_prefix("w")
        risk = X.sum(axis=1) / 8**0.5
        X = X.assign(t=(t := coin(rng, 1.5 * risk)), y=0.3 * t + risk + rng.normal(size=300))
        low, high = fit(X, {"y": list(X.columns[:-1])}).interval()
        design = X.assign(y=1).to_numpy()
        covered += low < 0.3 < high
        widths.append((high - low) / 3.92 / np.linalg.inv(design.T @ design)[8, 8] ** 0.5)
    assert covered >= 53
    assert np.mean(widths) < 1.15


def test_nonlinear_confounding_is_removed_whatever_the_seed():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2500, 3)), columns=list("abc"))
    risk = np.sin(2 * X.a + X.b) + 0.5 * X.b * X.c
    X = X.assign(t=(t := coin(rng, risk)), y=t * (1 + X.c) + 2 * risk + rng.normal(size=2500))
    one = fit(X, {"y": [*"abct"]})
    assert_near(one, 1, 0.06)
    assert np.std(one.predict(X) - X.c) < 0.25
    other = clone(one).set_params(random_state=1).fit(X)
    assert 0 < abs(one.estimate_ - other.estimate_) < one.std_error_ / 3
    assert np.array_equal(pickle.loads(pickle.dumps(one)).predict(X), one.predict(X))


def test_a_confounder_of_integer_codes_is_adjusted_for():
    rng = np.random.default_rng(0)
    site, level = rng.integers(80, size=1600), rng.normal(size=80)
    X = pd.DataFrame({"site": site, "t": coin(rng, level[site])})
    X["y"] = X.t + level[site] + rng.normal(size=1600)
    assert_near(fit(X, {"t": ["site"], "y": ["site", "t"]}), 1, 0.08)


def test_a_table_of_counts_gives_the_textbook_risk_ratio():
    X = pd.DataFrame({"t": ["no", "no", "yes", "yes"], "y": ["alive", "dead"] * 2})
    row = fit(X, TRIAL, {"sample_weight": [900, 100, 800, 200]}).summary().loc["yes vs no"]
    half = 1.96 * (1 / 100 + 1 / 200 - 2 / 1000) ** 0.5
    assert (row.estimate, row.risk_ratio) == pytest.approx((0.1, 2), rel=1e-3)
    ends = row.risk_ratio_low, row.risk_ratio_high
    assert ends == pytest.approx(2 * np.exp([-half, half]), rel=0.01)
    assert "P(y = dead)" in row.estimand


def test_an_arm_without_events_has_no_ratio():
    X = pd.DataFrame({"t": [0, 1, 1], "y": [0, 0, 1]})
    row = fit(X, TRIAL, {"sample_weight": [200, 198, 2]}).summary().iloc[0]
    assert np.isnan(row.risk_ratio)
    assert row.low < 0 < row.estimate


def test_counts():
    X, rng = study()
    assert_near(fit(X.assign(y=rng.poisson(np.exp(X.t + X.w)))), np.expm1(1) * np.exp(0.5), 0.2)


def test_categories_are_compared_with_the_first_or_as_asked():
    X, rng = study()
    X["t"] = np.array([*"abc"])[
        (np.outer(X.w, [0, 0.5, 1]) + rng.gumbel(size=(len(X), 3))).argmax(1)
    ]
    X["y"] = X.t.map({"a": 0, "b": 1, "c": 3}) + X.w + rng.normal(size=len(X))
    effect = fit(X)
    assert list(effect.estimate_.index) == ["b vs a", "c vs a"]
    assert effect.predict(X).shape == (len(X), 2)
    assert_near(effect, [1, 3], 0.1)
    assert_near(fit(X, contrast=("c", "b"), population="treated"), -2, 0.1)


def test_a_dose_has_a_slope_a_contrast_and_a_curve():
    X, rng = study()
    X["t"] = 10 + 2 * X.w + 2 * rng.normal(size=len(X))
    X["y"] = 0.05 * X.t**2 + X.w + rng.normal(size=len(X))
    effect = fit(X)
    assert_near(effect, 1, 0.03)
    assert_near(effect.curve([7, 10, 13]), [2.45, 5, 8.45], 0.15)
    assert_near(fit(X, contrast=(8, 10)), 1.8, 0.15)
    with pytest.raises(ValueError, match="near those that the data have"):
        effect.curve([100])


def test_a_few_doses_give_a_secant_and_nothing_between_them():
    X, rng = study()
    X["t"] = rng.choice([0, 10, 100], len(X))
    effect = fit(X.assign(y=X.t.map({0: 0, 10: 2, 100: 3}) + X.w + rng.normal(size=len(X))))
    assert_near(effect.summary().loc[["per unit, 0 to 100"]], 0.03, 0.001)
    assert_near(effect.curve(), [0, 2, 3], 0.06)
    with pytest.raises(ValueError, match="near those that the data have"):
        effect.curve([50])


def test_the_front_door_is_its_formula():
    u = (rng := np.random.default_rng(0)).normal(size=3000)
    X = pd.DataFrame({"t": coin(rng, u)})
    X["m"] = coin(rng, 2 * X.t - 1)
    X["y"] = 2 * X.m * (1 + u) + u + rng.normal(size=3000)
    outer = X.pivot_table("y", "m", "t") @ X.t.value_counts(normalize=True)
    means = pd.crosstab(X.t, X.m, normalize="index") @ outer
    effect = fit(X, {"t": ["u"], "m": ["t"], "y": ["m", "u"]})
    assert effect.curve().estimate.to_numpy() == pytest.approx(means, abs=1e-3)
    assert_near(effect, 2 * (expit(1) - expit(-1)), 0.08)


def test_the_front_door_for_a_dose():
    u, first, second, third = np.random.default_rng(0).normal(size=(4, 1500))
    X = pd.DataFrame({"t": (t := u + first), "m": (m := t / 2 + second), "y": 2 * m + u + third})
    effect = fit(X, {"t": ["u"], "m": ["t"], "y": ["m", "u"]})
    assert_near(effect, 1, 0.06)
    assert_near(effect.curve([-1, 1]), [-1, 1], 0.15)


def test_an_instrument_needs_an_assumption_and_gives_walds_ratio():
    u = (rng := np.random.default_rng(0)).normal(size=1000)
    X = pd.DataFrame({"z": rng.choice(["control", "invited"], 1000)})
    X["t"] = u + (X.z == "invited") > 0.5
    X["y"] = X.t + u + rng.normal(size=1000)
    dag = {"t": ["z", "u"], "y": ["t", "u"]}
    with pytest.raises(ValueError, match=r"only the instrument 'z'.*monotonicity"):
        fit(X, dag)
    effect, change = fit(X, dag, assume="monotonicity"), X.groupby("z").mean().diff().iloc[1]
    assert effect.estimate_ == pytest.approx(change.y / change.t)
    assert_near(effect, 1, 0.3)
    for question in (effect.curve, lambda: effect.predict(X)):
        with pytest.raises(ValueError, match="instrument"):
            question()
    with pytest.raises(ValueError, match="hardly moves"):
        fit(X.assign(t=u > 0), dag, assume="monotonicity")


def test_several_instruments_are_combined():
    u = (rng := np.random.default_rng(0)).normal(size=1500)
    X = pd.DataFrame(rng.normal(size=(1500, 8))).add_prefix("z")
    dag = {"t": ["u", *X], "y": ["t", "u"]}
    X["t"] = 0.2 * X.sum(axis=1) + u + rng.normal(size=1500)
    X["y"] = 2 * X.t + 2 * u + rng.normal(size=1500)
    assert_near(fit(X, dag, assume="constant effect"), 2, 0.13)
    with pytest.raises(ValueError, match="has no arms"):
        fit(X, dag, assume="constant effect", population="overlap")


@pytest.mark.parametrize("is_dose", [False, True])
def test_mediation_splits_the_total(is_dose):
    X, rng = study()
    X["t"] = X.t + is_dose * rng.normal(size=len(X))
    X["m"] = X.t + X.w + rng.normal(size=len(X))
    X["y"] = 0.5 * X.t + X.m * (1 + X.t * (not is_dose)) + X.w + rng.normal(size=len(X))
    dag = {"t": ["w"], "m": ["t", "w"], "y": ["t", "m", "w"]}
    table = fit(X, dag, mediators=["m"]).summary()
    assert list(table.index) == ["total", "direct", "indirect"]
    assert_near(table, [1.5, 0.5, 1] if is_dose else [2.5, 0.5, 2], 0.15)


def test_clusters_count_as_single_observations():
    rng, group = np.random.default_rng(0), np.arange(600) // 30
    X = pd.DataFrame({"t": group % 2, "y": rng.normal(size=20)[group] + rng.normal(size=600)})
    effect, means = fit(X, TRIAL, {"groups": group}), fit(X.groupby(group).mean(), TRIAL)
    assert effect.interval() == pytest.approx(means.interval(), rel=1e-4)
    with pytest.raises(ValueError, match="only 1 independent"):
        fit(X, TRIAL, {"groups": X.t})


def test_weights_set_the_population():
    X, _ = study()
    assert_near(fit(X, given={"sample_weight": 0.5 + 4 * (X.sex == "m")}), 1.9, 0.09)


def test_missing_values_are_imputed_and_widen_the_interval():
    X, rng = study()
    X["y"] += X.w**2
    gaps = X.assign(
        w=X.w.mask(coin(rng, 0.7 * X.y - 2) == 1),
        sex=X.sex.mask(rng.random(len(X)) < 0.1),
        t=X.t.mask(rng.random(len(X)) < 0.05),
        y=X.y.mask(rng.random(len(X)) < 0.05),
    )
    effect = fit(gaps)
    assert_near(effect, 1.5, 0.1)
    assert_near(effect.summary(by="sex"), [1, 2], 0.15)
    assert effect.std_error_ > 1.05 * fit(X).std_error_


def test_an_experiment_rescues_a_confounded_effect():
    u = (rng := np.random.default_rng(0)).normal(size=2000)
    is_set, is_forced = rng.random((2, 2000)) < 0.4
    X = pd.DataFrame({"t": np.where(is_set, rng.integers(2, size=2000), u > 0)})
    X["y"] = np.where(is_forced, 0, X.t + u + rng.normal(size=2000))
    assert_near(fit(X, CONFOUNDED, {"intervened": {"t": is_set, "y": is_forced}}), 1, 0.15)


def test_arms_that_do_not_overlap_are_refused():
    X, rng = study()
    with pytest.raises(ValueError, match="do not overlap"):
        fit(X.assign(t=X.w > 0), population="overlap")
    with pytest.raises(ValueError, match="do not overlap"):
        fit(X.assign(t=2 * X.w))
    X = X.assign(t=(t := coin(rng, X.w * 0) * (X.w > 0.5)), y=t + X.w + rng.normal(size=len(X)))
    with pytest.raises(ValueError, match='population="overlap"'):
        fit(X)
    for population in ("overlap", "treated"):
        assert_near(fit(X, population=population), 1, 0.12)


def test_the_interval_allows_for_a_minority_without_overlap():
    X, rng = study()
    X["t"] = coin(rng, X.w * 0) * (X.w < 0.6)
    effect = fit(X.assign(y=X.t * 2 + rng.normal(size=len(X))))
    assert effect.summary().extrapolated.item() == pytest.approx(0.27, abs=0.05)
    assert effect.interval()[0] < 2 * (X.w < 0.6).mean() + 0.05
    assert effect.summary(by="w").estimate.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X.sample(frac=1, random_state=0).iloc[:, ::-1],
        lambda X: pd.concat([X, X, X]),
        lambda X: X.assign(w=1.7e9 + 1e3 * X.w, y=X.y - 1e6),
        lambda X: X.assign(id=X.index.astype(str), day=pd.Timestamp("2020"), tags=[[1]] * len(X)),
        lambda X: X.assign(t=X.t.map({0: "control", 1: "treated"})),
        pl.from_pandas,
    ],
)
def test_the_form_of_the_table_does_not_matter(effect, change):
    other = fit(change(study()[0]))
    assert (other.estimate_, other.std_error_) == pytest.approx(
        (effect.estimate_, effect.std_error_)
    )


def test_rows_that_agree_by_chance_all_count():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(2000, 5)), columns=[*"abcty"])
    assert fit(X, TRIAL).std_error_ == pytest.approx(2000**-0.5, rel=0.02)


def test_arrays_and_a_separate_outcome(effect):
    X, _ = study()
    assert clone(effect).fit(X.drop(columns="y"), X.y).estimate_ == effect.estimate_
    array = X.to_numpy()
    other = CausalEffect([(0, 2), (0, 3), (1, 3), (2, 3)], 2, 3).fit(array)
    assert other.predict(array) == pytest.approx(effect.predict(X))
    assert list(other.summary(by=1).index) == ["f", "m"]


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({}, {"t": 1}, "treatment 't' has one value"),
        ({}, {"y": 0.0}, "outcome 'y' has one value"),
        ({}, {"w": np.nan}, "every cell is missing"),
        ({}, {"w": lambda X: X.w.mask(X.t == 1)}, "missing in every row of one arm"),
        ({}, {"y": lambda X: X.sex + X.t.astype(str)}, "4 categories, and so no mean"),
        ({"treatment": "y", "outcome": "t"}, {}, "'t' is an ancestor of the treatment"),
        ({"treatment": "sex", "outcome": "t"}, {}, "no directed path"),
        ({"treatment": "Sex"}, {}, "the nearest is 'sex'"),
        ({"outcome": "t"}, {}, "Name two columns"),
        ({"dag": {"t": ["sex"], "y": ["t", "sexx"]}}, {}, "'sexx'; the nearest is 'sex'"),
        ({"dag": CONFOUNDED}, {}, "t <- u -> y stays open"),
        ({"dag": None}, {}, "needs a graph"),
        ({"latent": ["w"]}, {}, "declares latent"),
        ({"contrast": (0, 2)}, {}, "must be one of 0, 1"),
        ({"contrast": 1}, {}, "must be a pair"),
        ({"population": "some"}, {}, "population must be one of"),
        ({"population": "treated"}, {"t": lambda X: X.y}, "is a dose"),
    ],
)
def test_a_refused_fit_says_why_and_keeps_the_earlier_one(effect, options, columns, message):
    other = pickle.loads(pickle.dumps(effect)).set_params(**options)
    with pytest.raises(ValueError, match=message):
        other.fit(study()[0].assign(**columns))
    assert other.summary().equals(effect.summary())


@parametrize_with_checks([CausalEffect([(0, 1)], 0, 1)])
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_search_may_stand_for_the_graph(effect):
    X, _ = study()
    learnt = fit(X, DAGSearch(tiers=[["w", "sex"], ["t"], ["y"]]))
    assert learnt.estimate_ == pytest.approx(effect.estimate_)


def test_bad_questions(effect):
    X, _ = study()
    with pytest.raises(NotFittedError):
        clone(effect).summary()
    with pytest.raises(ValueError, match="the treatment decides"):
        effect.summary(by="y")
    with pytest.raises(ValueError, match="Add it to the graph"):
        fit(X, TRIAL).summary(by="sex")
    with pytest.raises(ValueError, match="did not see the category 'x'"):
        effect.predict(X.assign(sex="x"))
    with pytest.raises(ValueError, match="no column for 'w'"):
        effect.predict(X[["sex"]])
    with pytest.raises(ValueError, match="level"):
        effect.interval(95)


def test_an_undetermined_edge_is_refused():
    dag = nx.DiGraph([("w", "t", {"oriented": False}), ("w", "y"), ("t", "y")])
    with pytest.raises(ValueError, match="required="):
        fit(study()[0], dag)


@pytest.mark.parametrize(
    ("name", "treatment", "outcome", "published"),
    [("nhefs", "qsmk", "wt82_71", 3.45), ("lalonde_nsw", "treat", "re78", 1794)],
)
def test_published_answers(name, treatment, outcome, published):
    if not (folder := os.environ.get("SKLEARN_GRF_REFERENCE_DATA")):
        pytest.skip("needs the reference data")
    X = pd.read_csv(f"{folder}/effects/{name}.csv")
    effect = CausalEffect({outcome: list(X.columns.drop(outcome))}, treatment, outcome).fit(X)
    assert abs(effect.estimate_ - published) < 0.6 * effect.std_error_


def test_the_treated_are_not_guessed_from_the_order_of_names():
    X, _ = study()
    named = X.assign(t=X.t.map({1: "drug", 0: "placebo"}))
    with pytest.raises(ValueError, match="say who the treated are"):
        fit(named, population="treated")
    expected = pytest.approx(fit(X, population="treated").estimate_, abs=0.01)
    assert fit(named, population="treated", contrast=("placebo", "drug")).estimate_ == expected
    assert fit(X.assign(t=X.t.map({1: "yes", 0: "no"})), population="treated").estimate_ == expected


def test_repeated_measurements_of_one_subject_are_a_cluster():
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame(rng.integers(30, size=(200, 5)), columns=[*"abcde"])
    subjects["t"] = coin(rng, (subjects.a - 15) / 20)
    X = subjects.assign(y=subjects.t + rng.normal(size=200)).loc[np.arange(1000) % 200]
    X["y"] += rng.normal(0, 0.2, 1000)
    dag = {"t": [*"abcde"], "y": [*"abcdet"]}
    told = fit(X, dag, given={"groups": X.index})
    assert fit(X, dag).std_error_ == pytest.approx(told.std_error_, rel=0.02)
    assert told.std_error_ > 0.12
