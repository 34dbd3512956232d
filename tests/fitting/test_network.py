"""The answers of a fitted network, against least squares, counting and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy.special import expit

import sklearn_grf as grf
from sklearn_grf import GraphicalFlowDensity


def fit(dag, X, **parameters):
    return GraphicalFlowDensity(dag, random_state=0, **parameters).fit(X)


def onto_y(X, **parameters):
    return fit({"y": [name for name in X if name != "y"]}, X, **parameters)


def mean(model, **do):
    return model.sample(40_000, 0, do=do).y.astype(float).mean()


def covariates(rng, n_rows, n_columns):
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("w")


def least_squares(X, y):
    """Return the slopes and their robust standard errors."""
    solver = np.linalg.pinv(X.assign(one=1.0).to_numpy(float))
    slopes = solver @ y.to_numpy(float)
    residuals = y.to_numpy(float) - X.assign(one=1.0).to_numpy(float) @ slopes
    errors = np.sqrt(solver**2 @ residuals**2)
    return pd.Series(slopes[:-1], X.columns), pd.Series(errors[:-1], X.columns)


KINDS = {
    "normal": lambda s, rng: s + rng.normal(size=len(s)),
    "bent": lambda s, rng: np.abs(s) + 0.5 * rng.normal(size=len(s)),
    "uneven": lambda s, rng: s + np.exp(np.tanh(s)) * rng.normal(size=len(s)),
    "skewed": lambda s, rng: rng.gamma(2, np.exp(0.4 * np.tanh(s))),
    "two modes": lambda s, rng: 6 * (rng.random(len(s)) < expit(s - 2)) + rng.normal(size=len(s)),
    "binary": lambda s, rng: (rng.random(len(s)) < expit(s)) * 1,
    "count": lambda s, rng: rng.poisson(np.exp(np.tanh(s))),
    "zeros": lambda s, rng: (rng.random(len(s)) < expit(s)) * rng.exponential(size=len(s)),
}


@pytest.mark.parametrize(("seed", "n_rows"), [*enumerate([200, 1500] * 4)])
def test_draws_have_the_means_and_slopes_of_the_data(seed, n_rows):
    rng, X, dag = default_rng(seed), pd.DataFrame(index=range(n_rows)), {}
    for j, kind in enumerate(rng.choice(list(KINDS), 6)):
        dag[f"x{j}"] = parents = list(X.columns[rng.random(j) < 0.5])
        signal = ((X - X.mean()) / X.std())[parents] @ rng.uniform(-1, 1, len(parents))
        X[f"x{j}"] = KINDS[kind](signal.to_numpy(float), rng)
    drawn = fit(dag, X).sample(100 * n_rows, 0)
    assert ((drawn.mean() - X.mean()).abs() < X.sem()).all()
    for node, parents in dag.items():
        slopes, errors = least_squares(X[parents], X[node])
        assert ((least_squares(drawn[parents], drawn[node])[0] - slopes).abs() < 1.5 * errors).all()


@pytest.mark.parametrize(("n_rows", "n_columns"), [(400, 15), (250, 60)])
@pytest.mark.parametrize("outcome", ["number", "binary", "text"])
def test_idle_covariates_do_not_shrink_an_effect(n_rows, n_columns, outcome):
    X = covariates(rng := default_rng(1), n_rows, n_columns).assign(t=rng.integers(2, size=n_rows))
    y = 0.5 * X.t + rng.normal(size=n_rows)
    y = y if outcome == "number" else (y > 0) * 1
    slopes, errors = least_squares(X, y)
    model = onto_y(X.assign(y=y.astype(str) if outcome == "text" else y))
    assert mean(model, t=1) - mean(model, t=0) == pytest.approx(slopes.t, abs=0.5 * errors.t)


def test_many_weak_confounders_leave_no_effect():
    X = covariates(rng := default_rng(2), 600, 25)
    risk = X.sum(axis=1) / 5
    X["t"], y = (2 * risk + rng.logistic(size=600) > 0) * 1, 0.4 * risk + rng.normal(size=600)
    model, expected = onto_y(X.assign(y=y)), least_squares(X, y)[0].t
    assert mean(model, t=1) - mean(model, t=0) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("n_columns", [1, 12])
def test_an_effect_that_differs_by_group_is_found_whole(n_columns):
    X = covariates(rng := default_rng(3), 1200, n_columns)
    X = X.assign(sex=rng.choice(["f", "m"], 1200), t=rng.integers(2, size=1200))
    both = X.t * (X.sex == "f")
    y = X.w0 + both + rng.normal(size=1200)
    model = onto_y(X.assign(y=y))
    found = [mean(model, sex=sex, t=1) - mean(model, sex=sex, t=0) for sex in "fm"]
    expected = least_squares(X.assign(sex=X.sex == "f", both=both), y)[0].both
    assert found[0] - found[1] == pytest.approx(expected, abs=0.1)


def test_a_minority_that_responds_is_no_outlier():
    X = covariates(rng := default_rng(4), 1000, 1).assign(t=rng.integers(2, size=1000))
    model = onto_y(X.assign(y=X.w0 + rng.normal(size=1000) + 12 * X.t * (rng.random(1000) < 0.1)))
    shares = [(model.sample(20_000, 0, do={"t": t}).y > 6).mean() for t in (0, 1)]
    assert_allclose(shares, [0, 0.1], atol=0.025)


def test_a_rare_far_mode_is_not_mirrored():
    rng = default_rng(5)
    y = rng.normal(size=5000) - (rng.random(5000) < 0.02) * rng.normal(60, 5, 5000)
    drawn = fit([], y[:, None]).sample(100_000, 0)
    assert (drawn < -30).mean() == pytest.approx((y < -30).mean(), abs=0.002)
    assert (drawn > 6).mean() < 0.0003


@pytest.mark.parametrize("shape", [0.05, 0.3])
def test_a_very_skewed_column_keeps_its_mean_and_spread(shape):
    y = default_rng(6).gamma(shape, size=4000)
    drawn = fit([], y[:, None]).sample(300_000, 0)
    assert drawn.mean() == pytest.approx(y.mean(), rel=0.06)
    assert drawn.std() == pytest.approx(y.std(), rel=0.25)


def test_a_far_value_may_be_a_real_dose_or_a_code():
    rng = default_rng(7)
    x = np.where(rng.random(2000) < 0.1, 60.0, rng.uniform(0, 10, 2000))
    noise = 0.3 * rng.normal(size=2000)
    dose = onto_y(pd.DataFrame({"x": x, "y": 0.1 * x + noise}))
    assert_allclose([mean(dose, x=x) for x in (5.0, 60.0, 61.0)], [0.5, 6, 6.1], atol=0.1)
    code = onto_y(pd.DataFrame({"x": x, "y": np.where(x == 60, 2, x) + noise}))
    assert_allclose([mean(code, x=x) for x in (1.0, 9.5, 60.0)], [1, 9.5, 2], atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_between_tested_doses_the_response_goes_straight(seed):
    x = (rng := default_rng(seed)).choice([0.0, 10, 50, 100], 800)
    model = onto_y(pd.DataFrame({"x": x, "y": 5 * x / (20 + x) + 0.3 * rng.normal(size=800)}))
    assert_allclose([mean(model, x=30.0), mean(model, x=75.0)], [2.62, 3.87], atol=0.1)


def test_a_fast_cycle_is_followed():
    x = (rng := default_rng(8)).uniform(0, 8, 5000)
    model = onto_y(pd.DataFrame({"x": x, "y": np.cos(2 * np.pi * x) + 0.2 * rng.normal(size=5000)}))
    assert_allclose([mean(model, x=float(k)) for k in range(1, 8)], 1, atol=0.15)


def test_a_confounder_may_be_coded_as_integers():
    rng = default_rng(9)
    site, level = rng.integers(100, size=3000), rng.normal(size=100)
    X = pd.DataFrame({"site": site, "t": (rng.random(3000) < expit(level[site])) * 1})
    y = X.t + level[site] + rng.normal(size=3000)
    model = fit({"t": ["site"], "y": ["site", "t"]}, X.assign(y=y))
    expected = least_squares(pd.get_dummies(X, columns=["site"]), y)[0].t
    assert mean(model, t=1) - mean(model, t=0) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("dtype", [str, bool, int])
def test_discrete_tables_are_counted(dtype):
    rng = default_rng(10)
    a, b, c = rng.random((3, 4000)) < [[0.02], [0.5], [0.5]]
    X = pd.DataFrame({"a": a, "b": b, "c": c, "gate": a | (b & c)})
    X["y"] = rng.random(4000) < np.where(b ^ c, 0.9, 0.2)
    model = fit({"gate": [*"abc"], "y": [*"bc"]}, X.astype(dtype))
    chances = np.exp(model.score_nodes(X.astype(dtype)))
    assert chances.gate.min() > 0.95
    counted = X.groupby([*"bc"]).y.transform("mean")
    assert_allclose(chances.y, counted.where(X.y, 1 - counted), atol=0.005)


def test_a_rare_class_keeps_its_share_wherever_it_stands():
    is_rare = (rng := default_rng(11)).random(6000) < 0.005
    X = (covariates(rng, 6000, 3) + np.outer(is_rare, [3, -3, 2])).assign(y=is_rare)
    drawn = fit(None, X, max_epochs=5).sample(200_000, 0)
    assert drawn.y.mean() == pytest.approx(is_rare.mean(), rel=0.1)
    assert drawn.w0[drawn.y].mean() == pytest.approx(3, abs=0.6)


def test_preferred_digits_are_drawn_as_often_as_they_were_seen():
    rng = default_rng(12)
    x = rng.normal(size=4000)
    hours = 40 + 6 * x + 8 * rng.normal(size=4000)
    y = np.where(rng.random(4000) < 0.25, 5 * np.rint(hours / 5), np.rint(hours))
    drawn = onto_y(pd.DataFrame({"x": x, "y": y})).sample(50_000, 0).y
    assert (drawn % 5 == 0).mean() == pytest.approx((y % 5 == 0).mean(), abs=0.03)


def test_columns_that_are_usually_equal_stay_so():
    ordered = (rng := default_rng(13)).poisson(8, 2000)
    y = ordered - (rng.random(2000) < 0.1) * rng.integers(1, 3, 2000)
    drawn = onto_y(pd.DataFrame({"ordered": ordered, "y": y})).sample(50_000, 0)
    assert (drawn.y != drawn.ordered).mean() == pytest.approx((y != ordered).mean(), abs=0.015)


def test_an_ensemble_finds_what_a_line_on_many_parents_cannot(tmp_path):
    X = covariates(rng := default_rng(14), 3000, 20)
    X["y"] = X.w0 * X.w1 + np.abs(X.w2 + X.w3) + np.sin(2 * X.w4) + 0.3 * rng.normal(size=3000)
    model = onto_y(X[:2000])
    assert model.score_nodes(X[2000:]).y.mean() > -0.6  # the truth has -0.21, and a line -1.8
    assert model.transform(X[2000:])[:, -1].std() == pytest.approx(1, abs=0.1)
    grf.save(model, tmp_path / "model")
    assert grf.load(tmp_path / "model").score(X) == model.score(X)


@pytest.mark.filterwarnings("ignore:.*exact function")
@pytest.mark.parametrize("dag", [None, {"bill": ["price", "n"], "due": ["bill", "paid"]}])
def test_formulas_hold_in_every_answer(dag, tmp_path):
    rng = default_rng(15)
    price, n, paid = (
        rng.lognormal(2, 0.5, 600).round(2),
        1 + rng.poisson(3, 600),
        rng.integers(9, size=600),
    )
    bill = (price * n).round(2)
    X = pd.DataFrame(
        {"due": (bill - paid).round(2), "bill": bill, "price": price, "n": n, "paid": paid}
    )
    grf.save(fit(dag, X, max_epochs=3), tmp_path / "model")
    model = grf.load(tmp_path / "model")
    answers = [model.sample(3000, 0), model.sample(300, 0, evidence={"n": 2})]
    answers += [model.impute(X[:50].assign(bill=np.nan)), model.impute(X[:50].assign(price=np.nan))]
    if dag:
        answers += [
            model.sample(300, 0, do={"n": 7}),
            model.counterfactual(X, {"n": lambda n: n + 1}),
        ]
    for rows in answers:
        assert_allclose(rows.bill, rows.price * rows.n, atol=0.0051)
        assert_allclose(rows.due, rows.bill - rows.paid, atol=0.0051)


@pytest.mark.parametrize("seed", [0, 2])
def test_a_smoothed_table_keeps_the_mean_of_a_count(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(18, 80, 2000), "smoker": rng.random(2000) < 0.33})
    X["visits"] = rng.poisson(np.exp(0.02 * X.age + 0.7 * X.smoker - 0.8))
    model = GraphicalFlowDensity({"visits": ["age", "smoker"]}, max_epochs=0, random_state=0)
    drawn = model.fit(X).sample(40_000, random_state=0)
    means = [own.groupby("smoker").visits.mean() for own in (drawn, X)]
    np.testing.assert_allclose(*means, atol=0.07)
