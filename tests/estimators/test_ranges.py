"""Evidence as an interval or a set, against truncated Gaussians and against rejection."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_grf import GraphicalFlowDensity

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def pair():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, 2)).cumsum(1), columns=[*"ab"])
    return GraphicalFlowDensity([("a", "b")], max_epochs=0, random_state=0).fit(X)


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    site, age = rng.choice([*"abc"], 2000), rng.integers(18, 80, 2000)
    items = rng.poisson(1 + age / 20 + 2 * (site == "a"))
    price = rng.lognormal(age / 50, 0.3).round(2)
    columns = {"site": site, "age": age, "items": items, "price": price}
    table = pd.DataFrame(columns).assign(total=(items * price).round(2))
    dag = {"items": ["site", "age"], "price": ["age"], "total": ["items", "price"]}
    return GraphicalFlowDensity(dag, max_epochs=2, random_state=0).fit(table)


@pytest.mark.parametrize("ends", [(0.5, 2), (4.5, np.inf), (-np.inf, -1), (3, 3.001)])
def test_an_interval_gives_the_truncated_gaussian(pair, ends):
    drawn = pair.sample(4000, 0, evidence={"b": pd.Interval(*ends)})
    truth = stats.truncnorm(*np.divide(ends, 2**0.5), scale=2**0.5)
    assert drawn.b.between(*ends).all()
    assert drawn.a.nunique() > 3900
    assert_allclose([drawn.b.mean(), drawn.a.mean()], [truth.mean(), truth.mean() / 2], atol=0.08)
    assert drawn.a.var() == pytest.approx(0.5 + truth.var() / 4, abs=0.06)


def test_a_set_of_intervals_weighs_each_by_its_probability(pair):
    pieces = {pd.Interval(-np.inf, -2), pd.Interval(0, 1), pd.Interval(0.5, 2)}
    drawn = pair.sample(4000, 0, evidence={"b": pieces})
    low, high = np.diff(stats.norm.cdf([[-np.inf, -2], [0, 2]], scale=2**0.5))[:, 0]
    assert (drawn.b < -1).mean() == pytest.approx(low / (low + high), abs=0.025)


@pytest.mark.parametrize(
    ("evidence", "rule"),
    [
        ({"age": pd.Interval(40, 60), "site": {"a", "b"}}, "40 < age <= 60 and site != 'c'"),
        ({"items": pd.Interval(2, 5, closed="left")}, "2 <= items < 5"),
        ({"items": {0, 7}, "price": pd.Interval(0, 3)}, "items in (0, 7) and price <= 3"),
        ({"items": range(8, 99), "site": "c"}, "items >= 8 and site == 'c'"),
        ({"total": pd.Interval(20, 25)}, "20 < total <= 25"),
    ],
)
def test_ranges_on_any_column_agree_with_rejection(shop, evidence, rule):
    drawn, kept = shop.sample(2000, 0, evidence=evidence), shop.sample(100_000, 1).query(rule)
    assert len(drawn.query(rule)) == len(drawn)
    for name in ["age", "items", "price"]:
        assert stats.ks_2samp(drawn[name], kept[name]).statistic < 0.06
    assert (drawn.site == "a").mean() == pytest.approx((kept.site == "a").mean(), abs=0.04)
    assert_allclose(drawn.total, drawn["items"] * drawn.price, atol=0.0051)


def test_a_formula_holds_given_its_result(shop):
    drawn = shop.sample(500, 0, evidence={"total": 12.0})
    assert (drawn.total == 12).all()
    assert_allclose(drawn["items"] * drawn.price, 12, atol=0.0051)


def test_a_formula_holds_among_imputed_means(shop):
    rows = shop.sample(40, 0)
    filled = shop.impute(rows.assign(items=np.nan, total=np.nan))
    assert_allclose(filled.total, filled["items"] * filled.price, atol=1e-4)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"age": pd.Interval(40.2, 40.7)}, "holds no value"),
        ({"items": pd.Interval(-5, -1)}, "holds no value"),
        ({"site": set()}, "holds no value"),
        ({"site": {"a", "z"}}, "'z' is not a value of 'site'"),
        ({"site": pd.Interval(0, 1)}, "Give a set"),
        ({"age": [40, 60]}, "a set of values or a pandas.Interval"),
    ],
)
def test_bad_ranges_are_named(shop, evidence, message):
    with pytest.raises(ValueError, match=message):
        shop.sample(evidence=evidence)


def test_single_values_of_a_continuous_column_are_refused(pair):
    with pytest.raises(ValueError, match="probability 0"):
        pair.sample(evidence={"b": {1.0, 2.0}})
