"""Interventions by row, by rule and by chance, and the counterfactuals of categories."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_grf import GraphicalFlowDensity, Policy


def fit(table, dag):
    return GraphicalFlowDensity(dag, max_epochs=0, random_state=0).fit(table)


@pytest.fixture(scope="module")
def table():
    """The dose is a root, and the weight comes a generation later."""
    age, dose, weight, level = np.random.default_rng(0).normal(size=(4, 8000))
    columns = {"dose": dose, "age": age, "weight": age + weight}
    return pd.DataFrame(columns).assign(level=2 * dose - age - weight + level)


@pytest.fixture(scope="module")
def model(table):
    return fit(table, {"weight": ["age"], "level": ["dose", "weight"]})


BY_WEIGHT = Policy(lambda rows, rng: rows["weight"] / 4, reads=["weight"])


def test_a_policy_reads_a_node_that_is_no_parent(model, table):
    drawn = model.sample(8000, 0, do={"dose": BY_WEIGHT})
    assert (drawn.dose == drawn.weight / 4).all()
    assert stats.linregress(drawn.weight, drawn.level).slope == pytest.approx(-0.5, abs=0.04)
    rows = table[:50]
    answer = model.counterfactual(rows, {"dose": BY_WEIGHT})
    assert answer.dose.equals(rows.weight / 4)
    assert_allclose(answer.level, rows.level + 2 * (answer.dose - rows.dose), atol=0.1)


def test_evidence_informs_what_a_policy_reads(model):
    drawn = model.sample(4000, 0, do={"dose": BY_WEIGHT}, evidence={"level": 3.0})
    assert (drawn.dose == drawn.weight / 4).all()
    # The level is -weight / 2 plus unit noise, and the weight has the variance 2.
    assert_allclose([drawn.weight.mean(), drawn.weight.var()], [-2, 4 / 3], atol=0.12)


def test_a_random_policy_is_weighed_by_the_evidence_and_follows_the_seed(model):
    lottery = Policy(lambda rows, rng: rng.random(len(rows)) < 0.1)
    query = {"do": {"dose": lottery}, "evidence": {"level": 4.0}}
    drawn = model.sample(4000, 0, **query)
    yes, no = [0.1, 0.9] * stats.norm.pdf(4, [2, 0], 3**0.5)
    assert drawn.dose.mean() == pytest.approx(yes / (yes + no), abs=0.04)
    assert_allclose(drawn.groupby("dose").weight.mean(), [-8 / 3, -4 / 3], atol=0.15)
    assert drawn.equals(model.sample(4000, 0, **query))


def test_each_row_can_get_its_own_value(model, table):
    doses = np.linspace(-1, 1, 1500)
    drawn = model.sample(1500, 0, do={"dose": doses})
    assert (drawn.dose == doses).all()
    assert stats.linregress(doses, drawn.level).slope == pytest.approx(2, abs=0.2)
    seen = model.sample(1500, 0, do={"dose": doses}, evidence={"level": 0.0})
    assert (seen.dose == doses).all()
    assert stats.linregress(doses, seen.weight).slope == pytest.approx(4 / 3, abs=0.12)
    rows = table[:20]
    assert model.counterfactual(rows, {"dose": rows.dose[::-1]}).equals(rows)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (Policy(lambda rows, rng: rows["level"], reads=["level"]), "itself depends on 'dose'"),
        (Policy(lambda rows, rng: 0, reads=["wieght"]), "nearest is 'weight'"),
        ([1.0, 2.0], "2 values for 5 rows"),
        ({1.0, 2.0}, "pass a Policy"),
    ],
)
def test_bad_interventions_are_named(model, action, message):
    with pytest.raises(ValueError, match=message):
        model.sample(5, do={"dose": action})


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_integers_that_a_float_would_round_come_back_exact(library):
    rng, given = np.random.default_rng(0), 2**60 + 12_345
    time = 2**60 + rng.integers(-(2**50), 2**50, 300)
    rows = library({"time": time, "y": (time - 2**60) / 2**50 + rng.normal(size=300)})
    model = fit(rows, [("time", "y")])
    for answer in (
        model.sample(3, evidence={"time": given}),
        model.sample(3, do={"time": given}),
        model.counterfactual(rows[:3], {"time": given}),
    ):
        assert answer["time"].to_list() == [given] * 3
        assert list(answer.dtypes) == list(rows.dtypes)


@pytest.fixture(scope="module")
def commutes():
    """A strike makes the train less attractive, and leaves the odds among the others alone."""
    rng = np.random.default_rng(0)
    strike = rng.random(6000) < 0.5
    utility = rng.gumbel(size=(6000, 3)) - np.outer(strike, [1.5, 0, 0])
    return strike, utility.argmax(axis=1)


@pytest.mark.parametrize("names", ["abc", "bac", "cab"])
def test_a_categorys_counterfactual_ignores_how_levels_are_spelt(commutes, names):
    strike, code = commutes
    table = pd.DataFrame({"strike": strike, "mode": np.array([*names])[code]})
    rows = table[~strike]
    after = fit(table, [("strike", "mode")]).counterfactual(rows, {"strike": True})["mode"]
    shares = pd.crosstab(rows["mode"], after, normalize="index").loc[[*names], [*names]]
    stay = (code[strike] == 0).mean() / (code[~strike] == 0).mean()
    assert_allclose(shares, [[stay, *[(1 - stay) / 2] * 2], [0, 1, 0], [0, 0, 1]], atol=0.06)


def test_an_ordered_category_keeps_its_quantile(commutes):
    strike, code = commutes
    grade = pd.Categorical.from_codes(code, ["low", "mid", "high"], ordered=True)
    table = pd.DataFrame({"strike": strike, "grade": grade})
    rows = table[~strike]
    after = fit(table, [("strike", "grade")]).counterfactual(rows, {"strike": True}).grade
    assert set((after.cat.codes - rows.grade.cat.codes).tolist()) == {0, 1}
