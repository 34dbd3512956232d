"""`attribute` against shares that are known in closed form."""

import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.plot import plot_attribution

DAG = {"b": ["a"], "y": ["a", "b", "kind"], "later": ["y"], "kind": ["a"]}


def fit(table, dag=DAG):
    return GraphicalFlowDensity(dag, max_epochs=10, random_state=0, verbose=0).fit(table)


def week(n_rows, seed, a_mean=0.0, slope=1.0, share=0.3):
    rng = np.random.default_rng(seed)
    a, e_b, e_y, e_later = rng.normal(size=(4, n_rows))
    a, is_new = a + 1 + a_mean, rng.random(n_rows) < share
    b = slope * a + e_b
    y = 100 + a + 2 * b + 4 * is_new + e_y
    kind = np.where(is_new, "new", "old")
    return pd.DataFrame({"y": y, "a": a, "b": b, "kind": kind, "later": y + e_later})


@pytest.fixture(scope="module")
def model():
    return fit(week(3000, 0))


def test_a_rows_shares_are_its_noises_times_their_total_effects(model):
    rows = week(40, 1).set_axis(range(100, 140))
    rows.loc[100:104, ["b", "y"]] += [6, 12]
    shares, is_new = model.attribute(rows, "y"), rows.kind == "new"
    own = rows.y - 100 - rows.a - 2 * rows.b - 4 * is_new
    expected = [own, 3 * (rows.a - 1), 2 * (rows.b - rows.a), 4 * (is_new - 0.3), 0 * own]
    assert shares.index.equals(rows.index)
    assert np.abs(shares - np.column_stack(expected)).mean().max() < 0.2
    assert (shares[:5].idxmax(axis=1) == "b").all()
    baseline = rows.y - shares.sum(axis=1)
    assert np.ptp(baseline) < 1e-9
    assert baseline.mean() == pytest.approx(104.2, abs=0.25)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"a_mean": 0.5}, {"a": 1.5}),
        ({"slope": 1.5}, {"b": 1.0}),
        ({"share": 0.6}, {"kind": 1.2}),
        ({"a_mean": 1.0, "slope": 2.0}, {"a": 4.0, "b": 3.0}),  # each has half of the interaction
    ],
)
def test_a_change_between_tables_goes_to_the_mechanisms_that_changed(model, change, expected):
    before, after = week(2501, 2), week(1700, 3, **change)
    result = model.attribute(after, "y", reference=before)
    assert result.share.sum() == pytest.approx(after.y.mean() - before.y.mean(), abs=1e-9)
    chance = 3 * (after.a.mean() - before.a.mean() - change.get("a_mean", 0))
    truth = [expected.get(node, 0) + chance * (node == "a") for node in result.index]
    assert_allclose(result.share, truth, atol=0.2)
    assert (result.low[list(expected)] > 0).all()


def test_intervals_cover(model):
    truth, results = pd.Series({"y": 0, "a": 1.5, "b": 0, "kind": 0}), []
    for seed in range(15):
        result = model.attribute(week(200, seed, 0.5), "y", week(300, 50 + seed), level=0.8)[:4]
        results.append(truth.between(result.low, result.high))
    assert 0.68 < np.mean(results) < 0.95


def test_a_child_is_not_blamed_for_following_its_parent_out_of_the_data():
    def calls(seed, delay=0):
        search, ads, own = np.random.default_rng(seed).gamma(3, 0.1, (3, 1500))
        page = np.maximum(search + delay, ads) + own
        return pd.DataFrame({"search": search + delay, "ads": ads, "page": page})

    result = fit(calls(0), {"page": ["search", "ads"]}).attribute(calls(1, 2), "page", calls(2))
    assert_allclose(result.share, [1.9, 0, 0], atol=0.15)


def test_missing_values_single_rows_and_boolean_targets(model):
    rows = week(30, 4)
    holes = rows.assign(y=rows.y.mask(rows.index < 2), b=rows.b.mask(rows.index % 3 == 0))
    shares = model.attribute(holes, "y")
    assert shares.isna().any(axis=1).equals(holes.y.isna())
    assert shares.equals(model.attribute(holes, "y"))
    pair = model.attribute(rows[:1], "y", reference=rows[1:2])
    assert pair.share.sum() == pytest.approx(rows.y[0] - rows.y[1])
    kinds = model.attribute(week(1000, 5, share=0.6), "kind", reference=week(1000, 6))
    assert_allclose(kinds.share.abs(), [0, 0, 0, 0.3, 0], atol=0.05)


def test_questions_without_an_answer_are_refused(model):
    rows = week(100, 0)
    with pytest.raises(ValueError, match="dag=None"):
        fit(rows, None).attribute(rows, "y")
    with pytest.raises(ValueError, match="no mean"):
        fit(three := rows.assign(kind=list("abcd") * 25)).attribute(three, "kind")
    with pytest.raises(ValueError, match="reference has no known value"):
        model.attribute(rows, "y", reference=rows.assign(y=np.nan))
    with pytest.raises(ValueError, match="profit"):
        model.attribute(rows, "profit")


def test_the_picture_shows_steps_that_add_up(model):
    plt.switch_backend("agg")
    result = model.attribute(week(300, 1, a_mean=1), "y", reference=week(300, 2))
    ax = plot_attribution(result.rename({"a": r"$\a_$"}), r"$\y_$", max_nodes=2)
    ax.figure.canvas.draw()
    *steps, total = ax.patches
    assert [label.get_text() for label in ax.get_yticklabels()][::2] == [r"$\a_$", "2 more"]
    assert steps[-1].get_x() + steps[-1].get_width() == pytest.approx(result.share.sum())
    assert total.get_width() == pytest.approx(result.share.sum())
    row = model.attribute(week(1, 0), "y")
    for shares in (row, row.iloc[0], row.to_numpy()):
        assert plot_attribution(shares).patches[-1].get_width() == pytest.approx(row.sum(axis=None))
    plt.close("all")


@pytest.mark.skipif("SKLEARN_GRF_REFERENCE_DATA" not in os.environ, reason="needs reference data")
def test_the_supply_chains_incident_is_traced_to_demand_and_confirmed():
    folder = Path(os.environ["SKLEARN_GRF_REFERENCE_DATA"], "incidents")
    table = pd.read_csv(folder / "supply_chain.csv", index_col="week").drop(columns="asin")
    model = fit(table.loc["w1"], pd.read_csv(folder / "supply_chain_edges.csv").values.tolist())
    shares = model.attribute(table.loc["w2"], "received", reference=table.loc["w1"]).share
    assert set(shares.index[shares.abs() > 0.1 * shares.sum()]) == {"demand", "confirmed"}


def test_a_new_category_of_a_cause_is_refused(model):
    rows = week(300, 1)
    rows.loc[:90, "kind"] = "third"
    with pytest.raises(ValueError, match="'kind' has a category that fit did not see"):
        model.attribute(rows, "y", reference=week(300, 2))
