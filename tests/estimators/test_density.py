"""The density's mathematics, its graphs, and inputs that break other libraries."""

import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.datasets import make_arithmetic_circuit, make_linear_gaussian, make_tree
from sklearn_grf.nn.flows import FLOWS

CHAIN = [("a", "b"), ("b", "c")]


def fit(X, dag=CHAIN, **parameters):
    return GraphicalFlowDensity(dag, **{"random_state": 0} | parameters).fit(X)


def gap(model, data):
    truth = data.log_joint({name: torch.tensor(data.frame[name].to_numpy()) for name in data.frame})
    return truth.mean().item() - model.score(data.frame)


@pytest.fixture(scope="module", params=FLOWS)
def skewed_pair(request):
    rng = np.random.default_rng(0)
    a = rng.lognormal(0, 0.5, 600)
    X = np.column_stack([a, np.sin(2 * a) + rng.choice([-1, 1], 600) + 0.4 * rng.normal(size=600)])
    depth = None if request.param == "nodewise" else 2
    return X, fit(X, [(0, 1)], flow=request.param, n_blocks=depth, max_epochs=8)


def test_density_integrates_to_one_in_the_users_units(skewed_pair):
    a, b = np.linspace(-2, 12, 500), np.linspace(-9, 9, 200)
    grid = np.stack(np.meshgrid(a, b, indexing="ij"), -1).reshape(-1, 2)
    density = np.exp(skewed_pair[1].score_samples(grid.astype(np.float32))).reshape(500, 200)
    assert np.trapezoid(np.trapezoid(density, b), a) == pytest.approx(1, abs=5e-3)


def test_score_is_the_change_of_variables_of_transform(skewed_pair):
    X, model = skewed_pair[0][:20], skewed_pair[1]
    slopes = [(model.transform(X + h) - model.transform(X - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    log_det = np.log(np.linalg.det(np.stack(slopes, 2)))
    expected = stats.norm.logpdf(model.transform(X)).sum(1) + log_det
    assert_allclose(model.score_samples(X), expected, atol=1e-5)
    assert_allclose(model.score_nodes(X).sum(1), expected, atol=1e-5)


def test_round_trip_holds_for_far_outliers(skewed_pair):
    X, model = skewed_pair
    X = np.vstack([X[:50], [[1, 1e3], [1e3, 0], [-50, -1e6]]])
    assert_allclose(model.inverse_transform(model.transform(X)), X, rtol=1e-6, atol=1e-6)


def test_far_noise_inverts_to_finite_rising_values(skewed_pair):
    levels = np.array([-50.0, -8, 0, 8, 50])
    for j, direction in enumerate(np.eye(2)):
        rows = skewed_pair[1].inverse_transform(np.outer(levels, direction))
        assert np.isfinite(rows).all()
        assert (np.diff(rows[:, j]) > 0).all()


def test_samples_follow_the_density(skewed_pair):
    model = skewed_pair[1]
    for column in model.transform(model.sample(3000, random_state=0)).T:
        assert stats.kstest(column, "norm").statistic < 0.04


def test_an_outlier_leaves_its_neighbours_alone(skewed_pair):
    X, model = skewed_pair[0][:64], skewed_pair[1]
    scores = model.score_samples(np.vstack([X[:63], [1e6, -1e6]]))
    assert np.isfinite(scores).all()
    assert_array_equal(scores[:63], model.score_samples(X)[:63])


@pytest.mark.parametrize(("make", "limit"), [(make_arithmetic_circuit, 0.25), (make_tree, 0.2)])
def test_nonlinear_networks_are_learnt(make, limit):
    train = make(2000, random_state=0)
    assert 0 < gap(fit(train.frame, train.dag), make(20_000, random_state=1)) < limit


def test_a_small_linear_network_is_fitted_as_well_as_by_least_squares():
    data = make_linear_gaussian(5100, n_nodes=20, n_edges=30, random_state=0)
    model = fit(data.frame[:100], data.dag)
    data.frame = data.frame[100:]
    assert gap(model, data) < 1.5 * (30 + 2 * 20) / (2 * 100)


@pytest.mark.parametrize("n_blocks", [1, 4])
def test_a_node_ignores_all_but_its_parents(n_blocks):
    data = make_tree(400, random_state=0)
    model = fit(data.frame, data.dag, n_blocks=n_blocks, max_epochs=5, validation_fraction=0)
    before = model.score_nodes(data.frame)
    for node in data.dag:
        after = model.score_nodes(data.frame.assign(**{node: data.frame[node] + 0.5}))
        assert {name for name in after if not after[name].equals(before[name])} == {
            node,
            *data.dag.succ[node],
        }


@pytest.mark.parametrize(
    "dag",
    [
        nx.DiGraph(CHAIN),
        CHAIN[::-1],
        {"c": ["b"], "b": ["a"]},
        [(0, 1), (1, 2)],
        np.eye(3, k=1),
        pd.DataFrame(np.eye(3, k=-1), [*"cba"], [*"cba"]),
    ],
)
def test_every_form_of_the_graph_gives_the_same_model(chain, dag):
    expected = fit(chain, max_epochs=1).score_samples(chain)
    assert_array_equal(fit(chain, dag, max_epochs=1).score_samples(chain), expected)


def test_arrays_and_frames_give_the_same_model(chain):
    expected = fit(chain, max_epochs=1).score_samples(chain)
    backwards = chain.to_numpy()[::-1].copy()[::-1]
    backwards.flags.writeable = False
    for X, columns in [(backwards, [*"abc"]), (pl.DataFrame(chain.to_dict("list")), None)]:
        model = fit(X, columns=columns, max_epochs=1)
        assert_array_equal(model.score_samples(X), expected)
        assert type(model.sample(2)) is type(model.score_nodes(X)) is type(X)
        assert list(model.get_feature_names_out()) == [*"abc"]


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_columns_never_meet_by_position_when_names_disagree(chain):
    numbered = chain.set_axis([5, 3, 9], axis=1)
    for model, X in [
        (fit(chain, max_epochs=0), chain),
        (fit(chain.to_numpy(), columns=[*"abc"], max_epochs=0), chain),
        (fit(numbered, None, max_epochs=0), numbered),
        (fit(chain.to_numpy(), None, max_epochs=0), pd.DataFrame(chain.to_numpy())),
    ]:
        with pytest.raises(ValueError, match="order"):
            model.score(X.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("dag", "n_edges"), [([], 0), (nx.DiGraph(), 0), (CHAIN[:1], 1), (None, 3)]
)
def test_unmentioned_columns_are_isolated(chain, dag, n_edges):
    model = fit(chain, dag, max_epochs=1)
    assert (list(model.dag_), model.dag_.size()) == ([*"abc"], n_edges)


@pytest.mark.parametrize(
    ("dag", "message"), [([("a", "bb")], "nearest is 'b'"), ([*CHAIN, ("c", "a")], "a.*b.*c.*a")]
)
def test_bad_graphs_are_explained(chain, dag, message):
    with pytest.raises(ValueError, match=message):
        fit(chain, dag)


def test_bad_tables_are_explained(chain):
    for X, message in [
        (chain.assign(b=np.inf), "'b' contains infinity"),
        (chain.assign(c=np.nan), "'c' has no values"),
        (chain[:0], "empty"),
        (chain.to_numpy(), "columns="),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(X)


@pytest.mark.parametrize("name", sorted(GraphicalFlowDensity().get_params().keys() - {"dag"}))
@pytest.mark.parametrize("value", ["nonsense", -1.5])
def test_a_bad_parameter_is_named(chain, name, value):
    with pytest.raises(ValueError, match=name):
        fit(chain, **{name: value})


@pytest.mark.parametrize("flow", ["nodewise", "grf"])
def test_units_only_shift_the_score(chain, flow):
    X = chain.assign(a=np.exp(chain.a), c=chain.c.round(1))
    scores = fit(X, flow=flow, max_epochs=2).score_samples(X)
    scaled = X * [1e-7, 3e8, 0.37]
    moved = fit(scaled, flow=flow, max_epochs=2).score_samples(scaled)
    assert_allclose(moved, scores - np.log(1e-7 * 3e8 * 0.37), atol=1e-6)


def test_a_large_offset_costs_nothing(chain):
    shifted = chain.assign(a=chain.a + 1.7e9)
    expected = fit(chain, max_epochs=0).score(chain)
    assert fit(shifted, max_epochs=0).score(shifted) == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("ignore:Training diverged")
@pytest.mark.parametrize("learning_rate", [None, 1])
def test_a_long_chain_with_heavy_tails_scores_well(learning_rate):
    noise = np.random.default_rng(0).standard_t(2, (2500, 20))
    X = noise.cumsum(1)
    model = fit(X[:500], nx.path_graph(20, nx.DiGraph), learning_rate=learning_rate)
    assert model.score(X[500:]) > stats.t.logpdf(noise[500:], 2).sum(1).mean() - 1.5


def test_tiny_noise_survives_sampling_and_the_round_trip():
    X = np.random.default_rng(0).normal(size=(1000, 2)) @ [[1, 1], [0, 1e-4]]
    model = fit(X, [(0, 1)])
    drawn = model.sample(1_000_000, random_state=0)
    assert np.isfinite(drawn).all()
    assert np.std(drawn[:, 1] - drawn[:, 0]) == pytest.approx(1e-4, rel=0.1)
    assert_allclose(model.inverse_transform(model.transform(drawn[:1000])), drawn[:1000], atol=1e-9)


@pytest.mark.parametrize("column", [0, 1])
def test_one_wild_value_does_not_spoil_the_bulk(column):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (6000, 1)) + rng.normal(size=(6000, 2)) * [0, 0.5]
    spoilt = X[:1000].copy()
    spoilt[0, column] = 1e9
    clean = fit(X[:1000], [(0, 1)]).score(X[1000:])
    assert fit(spoilt, [(0, 1)]).score(X[1000:]) == pytest.approx(clean, abs=0.05)


@pytest.mark.parametrize(("n_rows", "batch_size"), [(30, None), (129, np.int64(128)), (600, None)])
def test_small_and_sorted_tables_train(chain, n_rows, batch_size):
    model = fit(chain[:n_rows].sort_values("a"), batch_size=batch_size)
    best = -3 * np.log(2 * np.pi * np.e) / 2
    assert model.score(chain) > best - 0.1 - 8 / n_rows


def test_hash_seeds_and_global_generators_play_no_part():
    script = """
import numpy as np, torch, sklearn_grf as grf
from sklearn_grf.datasets import make_tree
data = make_tree(100, random_state=0)
states = lambda: (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
before, dag = states(), set(data.dag.edges)
model = grf.GraphicalFlowDensity(dag, max_epochs=2, random_state=0).fit(data.frame)
vae = grf.SIReNVAE(dag, max_epochs=1, random_state=0).fit(data.frame[data.observed])
print(model.score(data.frame), vae.sample(1, 0).to_numpy(), vae.inverse_dag_.edges)
print(states() == before)
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert first.split()[-1] == b"True"


def test_a_job_that_is_too_large_is_refused():
    with pytest.raises(ValueError, match="limit"):
        fit(np.zeros((2, 100_000)), None)
    categories = pd.DataFrame(np.arange(2000)[:, None].repeat(10, 1) % 1000).astype("category")
    with pytest.raises(ValueError, match="limit"):
        fit(categories, None)
