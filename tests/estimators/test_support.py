"""Interventions are refused where the data leave their answer open, and only there."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import sklearn_grf
from sklearn_grf import GraphicalFlowDensity

DAG = {"t": ["w"], "y": ["w", "t"]}


def fit(table, dag=DAG, **rows):
    return GraphicalFlowDensity(dag, max_epochs=10, random_state=0, verbose=0).fit(table, **rows)


def study(assign, respond, n_rows=800, seed=0):
    rng = np.random.default_rng(seed)
    w = rng.normal(size=n_rows)
    t = assign(w, rng)
    return pd.DataFrame({"w": w, "t": t, "y": respond(w, t) + 0.4 * rng.normal(size=n_rows)})


def by_threshold(w, rng):
    return (w > 0) * 1


def by_lot(w, rng):
    return (w + rng.logistic(size=len(w)) > 0) * 1


def dose(w, rng):
    return 0.5 * w + rng.normal(size=len(w))


def step(w, t):
    return 2 * np.tanh(3 * w)


@pytest.fixture(scope="module")
def separated():
    table = study(by_threshold, step)
    return table, fit(table)


def test_no_overlap_is_refused_with_the_node_and_the_share(separated):
    table, model = separated
    with pytest.raises(ValueError, match=r"determine 'y'.*extrapolate=True") as caught:
        model.sample(1000, 0, do={"t": 1})
    assert 15 < int(re.search(r"(\d+)%", str(caught.value))[1]) <= 55  # half were never treated
    with pytest.raises(ValueError, match="determine 'y'"):
        model.counterfactual(table.sort_values("w", ascending=False), {"t": 1})
    assert (model.sample(50, 0, do={"t": 1}, extrapolate=True).t == 1).all()
    assert (model.counterfactual(table, {"t": 1}, extrapolate=True).t == 1).all()


def test_rows_near_the_threshold_and_rows_that_do_not_change_are_answered(separated):
    table, model = separated
    assert (model.counterfactual(table[table.w > -0.1], {"t": 1}).t == 1).all()
    foreign = table.assign(w=table.w + 50)
    assert model.counterfactual(foreign, {"t": lambda t: t}).equals(foreign)


def test_a_saved_model_refuses_too(separated, tmp_path):
    sklearn_grf.save(separated[1], tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="determine 'y'"):
        sklearn_grf.load(tmp_path / "model.safetensors").sample(500, 0, do={"t": 0})


@pytest.mark.parametrize(
    ("assign", "respond", "value"),
    [
        (dose, lambda w, t: np.tanh(2 * t), 8.0),
        (dose, lambda w, t: t**2 + w, -8.0),
        (lambda w, rng: w + 1e-3 * rng.normal(size=len(w)), lambda w, t: w, 2.0),
        (lambda w, rng: rng.integers(2, size=len(w)) * 10.0, lambda w, t: np.tanh(t), 40.0),
    ],
    ids=["saturation", "parabola", "collinear parents", "two doses"],
)
def test_an_open_answer_is_refused(assign, respond, value):
    with pytest.raises(ValueError, match="determine 'y'"):
        fit(study(assign, respond)).sample(500, 0, do={"t": value})


@pytest.mark.parametrize(
    ("assign", "respond", "value"),
    [
        (dose, lambda w, t: w + t, 10.0),
        (by_threshold, lambda w, t: w + t, 1),
        (by_lot, step, 1),
        (dose, lambda w, t: np.sin(2 * t) + w * t, 1.0),
    ],
    ids=["far along a line", "a line across a threshold", "overlap", "within a curve"],
)
def test_a_determined_answer_is_given(assign, respond, value):
    table = study(assign, respond)
    model, truth = fit(table), respond(table.w, value).mean()
    assert model.sample(4000, 0, do={"t": value}).y.mean() == pytest.approx(truth, abs=0.3)
    assert all(len(model.sample(1, seed, do={"t": value})) == 1 for seed in range(30))


def test_a_configuration_that_never_occurred_is_refused():
    rng = np.random.default_rng(0)
    w, coin = rng.integers(2, size=(2, 600))
    table = pd.DataFrame({"w": np.array(["a", "b"])[w], "t": w * coin})
    model = fit(table.assign(y=w + table.t + rng.normal(size=600)))
    assert (model.sample(500, 0, do={"t": 0}).t == 0).all()
    with pytest.raises(ValueError, match="determine 'y'"):
        model.sample(500, 0, do={"t": 1})


def test_an_experiment_supplies_the_overlap():
    is_set = np.arange(800) < 300
    table = study(lambda w, rng: np.where(is_set, rng.integers(2, size=800), w > 0), step)
    drawn = fit(table, intervened={"t": is_set}).sample(4000, 0, do={"t": 1})
    assert drawn.y.mean() == pytest.approx(0, abs=0.25)


def test_as_many_parents_as_rows_do_not_refuse_a_trial():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 60))).add_prefix("w")
    table["t"] = rng.integers(2, size=60)
    model = fit(table.assign(y=3 * table.t + rng.normal(size=60)), {"y": list(table)})
    assert (model.sample(500, 0, do={"t": 1}).t == 1).all()


def test_a_line_has_the_variance_of_least_squares():
    table = study(dose, lambda w, t: w - t, seed=1)
    model = fit(table)
    uncertainty, values = model._uncertainty[2], model._table.encode(table.to_numpy())[0]
    design = np.column_stack([np.ones(len(table)), values[:, :2]])
    noise = np.linalg.lstsq(design, values[:, 2])[1] / len(table)
    expected = noise * (design @ np.linalg.inv(design.T @ design) * design).sum(1)
    found = uncertainty.variance(torch.from_numpy(values)) * uncertainty.spread**2
    np.testing.assert_allclose(found, expected, rtol=0.1)


def test_a_model_with_hidden_nodes_refuses_too():
    rng = np.random.default_rng(0)
    u, w, *noise = rng.normal(size=(6, 800))
    X = pd.DataFrame({"w": w, "t": by_threshold(w, rng), "a": u + noise[0], "b": u + noise[1]})
    X["y"] = np.sin(2 * w) + 0.3 * u + 0.3 * noise[2]
    dag = DAG | {"a": ["u"], "b": ["u"], "y": ["w", "t", "u"]}
    model = sklearn_grf.SIReNVAE(dag, max_epochs=10, random_state=0).fit(X)
    for query in (lambda do: model.sample(500, 0, do=do), lambda do: model.counterfactual(X, do)):
        with pytest.raises(ValueError, match="do not determine 'y'"):
            query({"t": 1})
        assert query({"w": 0.5}).y.notna().all()
