"""Categories, counts, ties and tails."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import KFold, cross_validate

from sklearn_grf import GraphicalFlowDensity

TYPES = {
    "x": "continuous",
    "colour": "categorical",
    "flag": "categorical",
    "size": "categorical",
    "grade": "discrete",
    "count": "discrete",
    "rounded": "discrete",
    "dose": "discrete",
    "rain": "mixed",
    "floored": "mixed",
    "share": "continuous",
    "mass": "continuous",
    "fixed": "constant",
}
DAG = [("x", name) for name in TYPES if name != "x"] + [("colour", "rounded"), ("flag", "count")]


def fit(X, dag=None, **parameters):
    return GraphicalFlowDensity(dag, random_state=0, **parameters).fit(X)


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=n_rows), rng.normal(size=(8, n_rows))
    colour = np.array(["red", "green", "blue"])[np.digitize(x + noise[0], [-1, 1])]
    return pd.DataFrame(
        {
            "x": x,
            "colour": colour,
            "flag": x + noise[1] > 0,
            "size": pd.Categorical.from_codes(rng.integers(2, size=n_rows), [*"SML"], ordered=True),
            "grade": 1 + np.digitize(x + noise[2], [-1, 0, 1]).astype(np.uint8),
            "count": rng.poisson(np.exp(0.5 * x + 1)),
            "rounded": (x + (colour == "red") + 0.3 * noise[3]).round(1),
            "dose": rng.choice([0.5, 2.0, 7.5, 40.0], n_rows),
            "rain": np.where(rng.random(n_rows) < 0.8, 0, np.exp(noise[4])),
            "floored": np.maximum(x + noise[5], -1),
            "share": rng.random(n_rows),
            "mass": np.exp(x + noise[6]).astype(np.float32),
            "fixed": 2.5,
        }
    )


TRAIN, TEST = table(1500), table(1000, seed=1)


@pytest.fixture(scope="module")
def model():
    return fit(TRAIN, DAG)


def test_types_are_inferred(model):
    assert model.column_types_ == TYPES


def test_samples_keep_dtypes_categories_and_support(model):
    drawn = model.sample(20_000, random_state=0)
    assert drawn.dtypes.equals(TRAIN.dtypes)
    for name in ["colour", "flag", "size", "grade", "dose", "fixed"]:
        assert set(drawn[name]) == set(TRAIN[name])
    assert drawn.rounded.equals(drawn.rounded.round(1))
    assert drawn[["count", "rain", "floored"]].min().tolist() == [0, 0, -1]
    assert drawn.mass.min() > 0
    assert 0 <= drawn.share.min() < drawn.share.max() < 1.005
    assert (drawn.rain == 0).mean() == pytest.approx((TRAIN.rain == 0).mean(), abs=0.03)
    assert (drawn.floored == -1).mean() == pytest.approx((TRAIN.floored == -1).mean(), abs=0.03)


def test_samples_keep_dependence_on_and_of_categories(model):
    drawn = model.sample(20_000, random_state=0)
    means = [X.groupby("colour")[["x", "rounded"]].mean() for X in (drawn, TRAIN)]
    assert_allclose(*means, atol=0.12)


@pytest.mark.parametrize(
    ("name", "values", "width"),
    [
        ("colour", ["red", "green", "blue"], 1),
        ("flag", [False, True], 1),
        ("grade", [1, 2, 3, 4], 1),
        ("count", range(60), 1),
        ("rounded", np.arange(-100, 100) / 10, 0.1),
    ],
)
def test_discrete_probabilities_sum_to_one(model, name, values, width):
    rows = TEST.iloc[[0] * len(values)].assign(**{name: list(values)})
    assert width * np.exp(model.score_nodes(rows)[name]).sum() == pytest.approx(1, abs=2e-3)


def test_counts_score_near_their_true_probability(model):
    truth = stats.poisson.logpmf(TEST["count"], np.exp(0.5 * TEST.x + 1)).mean()
    assert model.score_nodes(TEST)["count"].mean() == pytest.approx(truth, abs=0.04)


def test_transform_is_deterministic_and_gives_the_row_back(model):
    noise = model.transform(TEST)
    assert_allclose(model.transform(TEST[::-1])[::-1], noise, atol=1e-10)
    pd.testing.assert_frame_equal(model.inverse_transform(noise), TEST, rtol=1e-6, atol=1e-9)


def test_nothing_new_scores_minus_infinity(model):
    new = {"colour": "pink", "size": "L", "grade": 9, "count": -3, "rounded": 0.123, "dose": 1e6}
    new |= {"rain": -1.0, "floored": -7.0, "share": 2.0, "mass": -1.0, "fixed": 3.0}
    terms = model.score_nodes(TEST[:5].assign(**new))
    assert np.isfinite(terms).all(axis=None)
    assert (terms[[*new.keys() - {"rounded"}]] < -3).all(axis=None)


def test_types_and_scores_are_stable_between_folds_and_graphs():
    X = TRAIN.assign(fixed=np.where(np.arange(len(TRAIN)) == 0, 1, 0))
    folds = cross_validate(
        GraphicalFlowDensity(DAG, max_epochs=10, random_state=0),
        X,
        cv=KFold(3),
        return_estimator=True,
    )
    assert [fold.column_types_["fixed"] for fold in folds["estimator"]] == [
        "constant",
        "discrete",
        "discrete",
    ]
    for fold in [*folds["estimator"], fit(TRAIN, [], max_epochs=0)]:
        assert fold.column_types_ | {"fixed": "constant"} == TYPES
    assert np.ptp([fold.score(TEST.assign(fixed=0)) for fold in folds["estimator"]]) < 0.25


@pytest.mark.parametrize("flow", ["nodewise", "grf"])
def test_ties_earn_no_ever_growing_score(flow):
    X = TRAIN[["rain", "grade"]][:500]
    long = fit(X, [], flow=flow, n_blocks=3, max_epochs=60, patience=60, validation_fraction=0)
    share, width = (X.rain == 0).mean(), 1e-4 * X.rain[X.rain > 0].median()
    terms = long.score_nodes(X)
    assert terms.rain[X.rain == 0].mean() == pytest.approx(np.log(share / width), abs=0.5)
    assert terms.grade.mean() < -stats.entropy(X.grade.value_counts()) + 0.05
    drawn = long.sample(2000, random_state=0)
    assert (drawn.rain == 0).mean() == pytest.approx(share, abs=0.05)
    assert set(drawn.grade) == {1, 2, 3, 4}


@pytest.mark.parametrize("whole", [False, True])
def test_an_exact_function_warns_and_scores_within_bounds(whole):
    X = pd.DataFrame(np.random.default_rng(0).lognormal(3, 0.7, (1000, 2)), columns=["a", "b"])
    X = (X.astype(int) if whole else X).eval("total = a + b")
    with pytest.warns(UserWarning, match="^'total'.*exact function"):
        model = fit(X)
    assert -0.5 < model.score_nodes(X).total.mean() < (0 if whole else 12)
    drawn = model.sample(1000, random_state=0)
    assert np.isclose(drawn.a + drawn.b, drawn.total, atol=0.01).mean() > 0.9


def test_heavy_tails_are_matched():
    rng = np.random.default_rng(0)
    X = np.column_stack([a := rng.normal(size=10_000), a + rng.standard_t(2, 10_000)])
    noise = np.column_stack([np.zeros(2), stats.norm.ppf([0.001, 0.999])])
    quantiles = fit(X).inverse_transform(noise)[:, 1]
    assert_allclose(np.log(quantiles / stats.t.ppf([0.001, 0.999], 2)), 0, atol=np.log(1.5))


def test_declared_types_are_kept():
    declared = {"grade": "categorical", "count": "continuous", "mass": "positive", "share": (0, 1)}
    X = TRAIN[[*declared, "x"]]
    model = fit(X, column_types=declared | {"x": "symmetric"}, max_epochs=5)
    assert model.column_types_ == declared | {"x": "symmetric"}
    drawn = model.sample(5000, random_state=0)
    assert drawn.dtypes.equals(X.dtypes)
    assert drawn.share.between(0, 1).all()
    assert (drawn.x < 0).mean() == pytest.approx(0.5, abs=0.03)
    assert_allclose(model.score_samples(X.assign(x=-X.x)), model.score_samples(X))
    with pytest.raises(ValueError, match="'share' lies outside its declared support"):
        model.score(X.assign(share=1.5))


@pytest.mark.parametrize(("declared", "low", "high"), [("symmetric", -8, 8), ((0, 1), 0, 1)])
def test_a_declared_support_holds_all_the_probability(declared, low, high):
    x = TRAIN[["x" if declared == "symmetric" else "share"]].to_numpy()
    grid = np.linspace(low, high, 20_001)
    grid = (grid[1:] + grid[:-1]) / 2
    density = np.exp(fit(x, column_types=declared, max_epochs=5).score_samples(grid[:, None]))
    assert density.mean() * (high - low) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"id{i}" for i in range(100)], "identifier"),
        (pd.date_range("2020-01-01", periods=100), "dates"),
        ([*map(str, range(99)), "?"], r"numbers as text, such as '\?'"),
        ([f"{i},5" for i in range(100)], "decimal="),
        ([f"${i % 30},000.50" for i in range(100)], "numbers as text"),
        ([*"1234?"] * 20, "numbers as text"),
        ([f"2020-01-{1 + i % 30:02}" for i in range(100)], "dates"),
    ],
)
def test_columns_that_are_neither_numbers_nor_categories_are_refused(values, message):
    with pytest.raises(ValueError, match=f"'odd'.*{message}"):
        fit(TRAIN[["x"]][:100].assign(odd=values))


def test_mistakes_in_column_types_are_named():
    for types, message in [
        ({"colur": "categorical"}, "nearest is 'colour'"),
        ({"colour": "positive"}, "holds categories"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(TRAIN, column_types=types)


@pytest.mark.parametrize("kind", ["polars", "nullable", "objects"])
def test_other_containers_come_back_as_they_came(kind):
    X = TRAIN[["x", "colour", "flag", "size", "count"]][:200]
    X = X.convert_dtypes().mask(np.eye(200, 5, dtype=bool))
    if kind == "polars":
        X = pl.from_pandas(X).cast({"size": pl.Enum([*"SML"])})
    if kind == "objects":
        X = X.to_numpy(dtype=object, na_value=None)
    model = fit(X, max_epochs=1)
    for result in (model.sample(50), *model.impute(X, n_draws=1)):
        assert type(result) is type(X)
        assert list(getattr(result, "dtypes", [])) == list(getattr(X, "dtypes", []))
        assert not pd.isna(np.asarray(result)).any()
    assert type(model.impute(X)) is type(X)


@pytest.mark.filterwarnings("ignore:.*exact function")
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 99),
    n_rows=st.sampled_from([2, 7, 60, 500]),
    digits=st.sampled_from([-1, 0, 1, 3, 12]),
    floor=st.sampled_from([-np.inf, -3.0, 4.0]),
    skewed=st.booleans(),
    unit=st.sampled_from([1e-30, 1.0, -7.3, 1e30]),
)
def test_any_numeric_column_gives_finite_scores_and_a_round_trip(
    seed, n_rows, digits, floor, skewed, unit
):
    x = np.random.default_rng(seed).normal(0, 1, (n_rows + 20, 1))
    x = unit * np.maximum(np.exp(2 * x) if skewed else 5 * x, floor).round(digits)
    model = fit(x[:n_rows], max_epochs=0)
    assert np.isfinite(model.score_samples(x)).all()
    assert np.isfinite(model.sample(50, random_state=0)).all()
    back = model.inverse_transform(model.transform(x[:n_rows]))
    assert_allclose(back / unit, x[:n_rows] / unit, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "counts",
    [
        {0: 990, 1: 10},
        dict.fromkeys(range(1, 6), 190) | {999: 50},
        dict.fromkeys(range(1, 6), 180) | {-9: 30, 99998: 20, 99999: 50},
        dict.fromkeys(range(1, 6), 194) | {3.5: 30},
        dict.fromkeys([0, 0.1, 1, 10, 100, 1000], 166),
    ],
    ids=["rare event", "sentinel", "sentinels", "half step", "doses"],
)
@pytest.mark.parametrize("max_epochs", [0, None])
def test_few_values_are_drawn_as_often_as_they_were_seen(counts, max_epochs):
    X = pd.DataFrame({"y": np.repeat(list(counts), list(counts.values()))})
    model = fit(X, max_epochs=max_epochs)
    drawn = model.sample(50_000, random_state=0).y.value_counts(normalize=True)
    assert_allclose(drawn.sort_index(), X.y.value_counts(normalize=True).sort_index(), rtol=0.35)
    assert model.inverse_transform(model.transform(X)).equals(X)


@pytest.mark.parametrize("digits", [1, 12])
def test_a_sentinel_among_measurements_keeps_its_share(digits):
    X = TRAIN[["x"]].round(digits).mask(TRAIN[["share"]].to_numpy() < 0.04, -999)
    model = fit(X)
    drawn = model.sample(20_000, random_state=0).x
    assert (drawn == -999).mean() == pytest.approx((X.x == -999).mean(), rel=0.3)
    assert drawn[drawn != -999].between(-5, 5).mean() > 0.999
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)


def test_a_rare_event_keeps_its_cause_and_its_support():
    X = TRAIN[["x"]].assign(
        y=(TRAIN.x + np.random.default_rng(1).normal(size=len(TRAIN)) > 3.2) * 1
    )
    for query in ({"do": {"x": 2.5}}, {"evidence": {"x": 2.5}}):
        drawn = GraphicalFlowDensity([("x", "y")], random_state=0).fit(X).sample(4000, 0, **query).y
        assert set(drawn) == {0, 1}
        assert drawn.mean() == pytest.approx(stats.norm.cdf(-0.7), abs=0.12)


def test_repeating_a_table_makes_no_grid():
    assert fit(pd.concat([TRAIN[["x"]]] * 2), max_epochs=0).column_types_ == {"x": "continuous"}


@pytest.mark.filterwarnings("error")
def test_more_columns_than_rows_do_not_fit_the_noise():
    X = np.random.default_rng(0).normal(size=(520, 30))
    assert fit(X[:20]).score(X[20:]) / 30 > -1.8


def test_cells_that_are_not_changed_come_back_as_they_were(model):
    X = TRAIN[["x", "size"]][:200].assign(stamp=1_700_000_000_000_000_001 + np.arange(200) ** 6)
    X = X.assign(x=X.x.where(X.x < 1), size=X["size"].where(X.x > -1))
    small = fit(X, [("stamp", "x")], max_epochs=0)
    assert small.impute(X).stamp.equals(X.stamp)
    assert small.counterfactual(X, {"x": 0.5}).equals(X.assign(x=0.5))
    filled = model.impute(TEST[:1].assign(colour=np.nan, flag=np.nan))
    assert filled.dtypes.equals(TRAIN.dtypes)
    assert model.counterfactual(TEST, {"flag": lambda flag: ~flag}).flag.equals(~TEST.flag)


@pytest.mark.parametrize("seed", range(3))
def test_draws_of_a_skewed_column_have_its_mean_and_spread(seed):
    x = stats.expon.rvs(size=(400, 1), random_state=seed)
    drawn = GraphicalFlowDensity(random_state=0).fit(x).sample(50_000, random_state=0)
    assert_allclose([drawn.mean(), drawn.std()], [x.mean(), x.std()], rtol=0.15)


def test_money_keeps_its_cents_and_its_zeros_score_alike_in_any_units():
    rng = np.random.default_rng(0)
    cost = ((rng.random((300, 1)) < 0.7) * rng.lognormal(10, 1, (300, 1))).round(2)
    model, other = (
        GraphicalFlowDensity(max_epochs=0, random_state=0).fit(x) for x in (cost, np.pi * cost)
    )
    drawn = model.sample(100, random_state=0)
    assert_allclose(drawn, drawn.round(2), rtol=0, atol=1e-8)
    assert model.score([[0.0]]) == pytest.approx(other.score([[0.0]]) + np.log(np.pi), abs=0.1)
