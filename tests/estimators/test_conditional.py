"""`conditional`, against the model's own draws and scores, and against closed forms."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_grf import GraphicalFlowDensity, SIReNVAE

N_DRAWS = 100_000
LEVELS = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
KINDS = {
    "plain": lambda x, e, u: 2 * x + e,
    "skewed": lambda x, e, u: np.exp(x + 0.7 * e),
    "far mode": lambda x, e, u: x + e + 100 * (u < 0.02),
    "binary": lambda x, e, u: (x + e > 0).astype(int),
    "count": lambda x, e, u: np.rint(np.exp(1 + 0.4 * x + 0.3 * e)).astype(int),
    "many bins": lambda x, e, u: np.rint(100 * x + 40 * e).astype(int),
    "uneven grid": lambda x, e, u: np.array([1, 2, 5, 10, 500.0])[
        np.digitize(x + e, [-1, 0, 1, 2])
    ],
    "zero-inflated": lambda x, e, u: np.exp(0.5 * x + 0.5 * e) * (u < 0.6),
    "censored": lambda x, e, u: np.minimum(x + e, 0.8),
    "folded": lambda x, e, u: np.abs(0.3 * x + e),
    "cents": lambda x, e, u: np.round(np.exp(3 + 0.5 * x + 0.3 * e), 2),
    "sentinel": lambda x, e, u: np.where(u < 0.1, -999, x + e),
    "interval": lambda x, e, u: 1 / (1 + np.exp(-x - e)),
    "symmetric": lambda x, e, u: (4 + 0.5 * x + 0.5 * e) * np.sign(u - 0.5),
}


@pytest.fixture(scope="module")
def kinds():
    """A model with one child of x for each kind of column, and its draws at x = 0.5."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    columns = {name: f(x, rng.normal(size=1000), rng.random(1000)) for name, f in KINDS.items()}
    columns["label"] = np.array(["a", "b", "c"])[np.digitize(x + rng.normal(size=1000), [0, 1])]
    types = {"interval": (0, 1), "symmetric": "symmetric"}
    dag = [("x", name) for name in columns]
    model = GraphicalFlowDensity(dag, column_types=types, max_epochs=4, random_state=0)
    draws = model.fit(pd.DataFrame({"x": x} | columns)).sample(N_DRAWS, 0, do={"x": 0.5})
    return model, draws


@pytest.fixture(scope="module")
def network():
    """A linear-Gaussian network a -> b -> c -> d, with e -> c, its rows and their covariance."""
    mixing = np.eye(5)
    for child, parents in [(1, [0]), (2, [1, 4]), (3, [2])]:
        mixing[child] += mixing[parents].sum(axis=0)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 5)) @ mixing.T)
    frame.columns = list("abcde")
    dag = [("a", "b"), ("b", "c"), ("c", "d"), ("e", "c")]
    model = GraphicalFlowDensity(dag, max_epochs=0, random_state=0).fit(frame)
    return model, frame[:40], mixing @ mixing.T


def by_scores(model, row, target, grid):
    """Return the probabilities of an even grid of values, from the joint density."""
    scores = model.score_samples(row.iloc[[0] * len(grid)].assign(**{target: grid}))
    return (weights := np.exp(scores - scores.max())) / weights.sum()


@pytest.mark.parametrize("name", KINDS)
def test_agrees_with_draws_given_the_parents(kinds, name):
    model, draws = kinds
    given, drawn = model.conditional(draws[:1], name), draws[name].to_numpy(float)
    assert abs(given.mean()[0] - drawn.mean()) < 4.5 * drawn.std() / N_DRAWS**0.5
    if name not in ("skewed", "zero-inflated"):  # whose spread rests on draws too rare to count
        assert_allclose(given.std(), drawn.std(), rtol=0.03)
    values = np.quantile(drawn, LEVELS, method="inverted_cdf")
    assert_allclose(given.cdf([values])[0], (drawn[:, None] <= values).mean(axis=0), atol=0.006)
    quantiles = given.quantile(LEVELS)[0]
    assert ((drawn[:, None] <= quantiles).mean(axis=0) > LEVELS - 0.006).all()
    assert ((drawn[:, None] < quantiles).mean(axis=0) < LEVELS + 0.006).all()
    own = given.sample(20_000, random_state=0)[0]
    assert_allclose((own[:, None] <= values).mean(axis=0), given.cdf([values])[0], atol=0.015)


@pytest.mark.parametrize(
    "name", ["label", "binary", "count", "many bins", "uneven grid", "zero-inflated", "censored"]
)
def test_probabilities_are_the_shares_of_draws(kinds, name):
    model, draws = kinds
    found = model.conditional(draws[5:6], name).probabilities()
    shares = draws[name].value_counts(normalize=True).reindex(found.columns, fill_value=0)
    assert found.index.tolist() == [5]
    assert shares.sum() > 0.3
    assert (abs(found.iloc[0] - shares) < 5 * np.sqrt(found.iloc[0] / N_DRAWS) + 1e-5).all()


def test_the_moments_of_a_long_tail_are_those_of_the_density(kinds):
    model, draws = kinds
    row, grid = draws[:1].assign(**dict.fromkeys(KINDS, np.nan)), np.geomspace(0.01, 1e5, 4000)
    weights, given = by_scores(model, row, "skewed", grid) * grid, model.conditional(row, "skewed")
    mean = np.average(grid, weights=weights)
    assert_allclose(given.mean(), mean, rtol=0.002)
    assert_allclose(given.std() ** 2, np.average((grid - mean) ** 2, weights=weights), rtol=0.02)


def test_draws_keep_labels_and_grids(kinds):
    model, draws = kinds
    assert set(model.conditional(draws[:3], "label").sample(100, 0).ravel()) == {"a", "b", "c"}
    cents = model.conditional(draws[:3], "cents").sample(100, 0)
    assert_array_equal(cents, cents.round(2))


@pytest.mark.parametrize("name", ["plain", "skewed", "binary", "count", "zero-inflated"])
def test_a_missing_parent_is_integrated_out(kinds, name):
    model, draws = kinds
    given = model.conditional(pd.DataFrame(np.nan, [0], draws.columns), name)
    drawn = model.sample(20_000, random_state=1)[name]
    assert abs(given.mean()[0] - drawn.mean()) < 0.2 * drawn.std()
    assert abs(given.cdf(drawn.median())[0] - (drawn <= drawn.median()).mean()) < 0.07


def test_many_children_of_all_kinds_inform_their_parent(kinds):
    model, draws = kinds
    grid = np.linspace(-2, 3, 2001)
    weights, given = by_scores(model, draws, "x", grid), model.conditional(draws[:1], "x")
    mean = weights @ grid
    std = np.sqrt(weights @ (grid - mean) ** 2)
    assert_allclose([given.mean()[0], given.std()[0]], [mean, std], atol=0.003 * std)


@pytest.mark.parametrize("unknown", ["", "a", "c", "cd", "e", "ace"])
def test_gaussian_conditioning(network, unknown):
    model, rows, covariance = network
    known = [j for j, name in enumerate("abcde") if name not in "b" + unknown]
    slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, 1])
    std = np.sqrt(covariance[1, 1] - slopes @ covariance[known, 1])
    given = model.conditional(rows.assign(**dict.fromkeys(unknown, np.nan)), "b")
    error = given.mean() - rows.to_numpy()[:, known] @ slopes
    assert np.sqrt(np.mean(error**2)) < (0.04 if unknown in ("", "cd") else 0.1) * std
    assert_allclose(given.std().mean(), std, rtol=0.03)


@pytest.mark.parametrize("noise", [0.05, 1e-4])
def test_a_narrow_likelihood_with_two_peaks(noise):
    rng = np.random.default_rng(0)
    x = rng.normal(0.3, 1, 2000)
    frame = pd.DataFrame({"x": x, "y": x**2 + noise * rng.normal(size=2000)})
    types = "continuous"
    model = GraphicalFlowDensity([("x", "y")], column_types=types, max_epochs=0, random_state=0)
    row = pd.DataFrame({"x": [0.0], "y": [1.44]})
    window = np.linspace(-0.3, 0.3, 30_001)
    grid = np.r_[window - 1.2, window + 1.2]
    weights = by_scores(model.fit(frame), row, "x", grid)
    given = model.conditional(row, "x")
    assert 0.1 < weights[grid < 0].sum() < 0.9
    assert_allclose(given.cdf(0.0), weights[grid < 0].sum(), atol=0.003)
    assert_allclose(
        given.quantile(0.9), grid[np.searchsorted(weights.cumsum(), 0.9)], atol=noise / 5
    )


@pytest.mark.filterwarnings("ignore:.*exact function")
def test_a_formula_holds():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"price": rng.uniform(5, 50, 500).round(2), "items": rng.poisson(3, 500) + 1}
    )
    frame["bill"] = (frame["price"] * frame["items"]).round(2)
    dag = [("price", "bill"), ("items", "bill")]
    model, rows = GraphicalFlowDensity(dag, max_epochs=0, random_state=0).fit(frame), frame[:30]
    bill = model.conditional(rows, "bill")
    assert_array_equal(bill.mean(), rows["bill"])
    assert_array_equal(bill.std(), 0)
    assert_array_equal(bill.quantile(0.99), rows["bill"])
    assert_allclose(model.conditional(rows, "items").mean(), rows["items"], atol=1e-3)
    assert_allclose(model.conditional(rows, "price").mean(), rows["price"], atol=0.01)
    drawn = model.conditional(rows.assign(items=np.nan), "bill").sample(20, 0)
    items = drawn / rows[["price"]].to_numpy()
    assert_allclose(items, items.round(), atol=1e-6)


def test_a_row_is_answered_on_its_own(network):
    model, rows, _ = network
    rows = rows[:12].mask(np.random.default_rng(0).random((12, 5)) < 0.2)
    whole = model.conditional(rows, "b")
    for i in range(len(rows)):
        one = model.conditional(rows[i : i + 1], "b")
        assert_allclose(one.mean(), whole.mean()[i], rtol=1e-9)
        assert_allclose(one.quantile(0.1), whole.quantile(0.1)[i], rtol=1e-7)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_target_is_ignored_and_may_be_absent(network):
    model, rows, _ = network
    expected, without = model.conditional(rows, "b").mean(), rows.drop(columns="b")
    others = rows.assign(b="?"), without, without.to_numpy(), pl.DataFrame(rows.to_dict("list"))
    for X in others:
        assert_array_equal(model.conditional(X, 1).mean(), expected)
    with pytest.raises(ValueError, match="beside the target"):
        model.conditional(rows.drop(columns="a"), "b")


def test_questions_without_an_answer_are_refused(kinds):
    model, draws = kinds
    label, plain = model.conditional(draws[:3], "label"), model.conditional(draws[:3], "plain")
    for call, message in [
        (label.mean, "categorical"),
        (plain.probabilities, "continuous"),
        (lambda: plain.quantile(95), "from 0 to 1"),
        (lambda: plain.cdf([1.0, 2.0]), "3 rows"),
        (lambda: model.conditional(draws, "plane"), "nearest is 'plain'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_hidden_nodes_carry_information():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 1)) + 0.5 * rng.normal(size=(2000, 3)))
    frame.columns = list("abc")
    vae = SIReNVAE([("z", name) for name in frame], max_epochs=0, random_state=0).fit(frame)
    given = vae.conditional(frame[:30], "c")
    assert_allclose(given.mean(), (frame["a"] + frame["b"])[:30] * 4 / 9, atol=0.15)
    assert_allclose(given.std().mean(), np.sqrt(1 / 4 + 1 / 9), rtol=0.08)


def test_a_booleans_mean_is_its_chance_and_absent_columns_are_explained():
    X = pd.DataFrame(np.random.default_rng(0).random((400, 3)) < 0.3, columns=[*"abc"])
    model = GraphicalFlowDensity([("a", "b")], random_state=0).fit(X)
    counted = X.groupby("a").b.transform("mean")
    np.testing.assert_allclose(model.conditional(X, "b").mean(), counted, atol=0.01)
    with pytest.raises(ValueError, match="NaN for the unknown ones"):
        model.conditional(X[["a"]], "b")
