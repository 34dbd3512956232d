import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklearn_grf import check_dag

CHAIN = [("a", "b"), ("b", "c")]


def first_missing(report):
    return set(report.missing_edges.loc[0, ["parent", "child"]])


def draw_mixed(n_rows, seed):
    rng = np.random.default_rng(seed)
    a = rng.gamma(3, size=n_rows)
    kind = np.array(list("uvw"))[
        (a[:, None] * [0, 0.5, -0.5] + rng.gumbel(size=(n_rows, 3))).argmax(1)
    ]
    b = np.sin(a) + 0.3 * rng.standard_t(3, n_rows)
    twin = np.sin(a) + 0.1 * rng.normal(size=n_rows)
    count = rng.poisson(np.exp(np.tanh(b) + (kind == "v")))
    X = pd.DataFrame({"a": a, "kind": kind, "b": b, "twin": twin, "count": count})
    return X, [("a", "kind"), ("a", "b"), ("a", "twin"), ("b", "count"), ("kind", "count")]


def test_a_true_graph_is_seldom_rejected():
    p_values = np.array([check_dag(*draw_mixed(400, s)[::-1]).p_value for s in range(30)])
    assert np.sum(p_values <= 0.05) <= 3
    assert p_values.min() < 0.5


@pytest.mark.parametrize("place", range(5))
def test_a_deleted_edge_ranks_first(place):
    X, edges = draw_mixed(800, place)
    deleted = edges.pop(place)
    report = check_dag(edges, X)
    assert first_missing(report) == set(deleted)
    assert report.p_value == report.missing_edges["p_value"].min() < 1e-4
    assert report.needless_edges.empty


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda a, b, noise: b + a**2 + noise,
        lambda a, b, noise: b + np.exp(a / 2) * noise,
        lambda a, b, noise: (a > 0) ^ (b > 0) ^ (noise > 1),
    ],
    ids=["curve", "spread", "interaction"],
)
def test_dependence_without_correlation_is_seen(mechanism):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 600))
    X = pd.DataFrame({"a": a, "b": b, "c": mechanism(a, b, noise)})
    assert first_missing(check_dag([("b", "c")], X)) == {"a", "c"}


def test_the_tests_are_the_local_markov_property(chain):
    tests = check_dag([("a", "b")], chain).tests
    found = set(zip(tests["child"], tests["parent"], tests["given"], strict=True))
    assert found == {("a", "c", ()), ("b", "c", ("a",)), ("c", "a", ()), ("c", "b", ())}
    assert tests["p_value"].is_monotonic_increasing


def test_the_report_reads_as_text(chain):
    assert "do not contradict" in str(check_dag(CHAIN, chain))
    report = check_dag([("a", "b"), ("a", "d")], chain.assign(d=chain["a"].to_numpy()[::-1]))
    verdict, missing, needless = str(report).split("\n\n")
    assert "The data contradict" in verdict
    assert "b -> c" in missing.splitlines()[1]
    assert "a -> d" in needless
    assert "no data can refute" in str(full := check_dag(None, chain))
    assert full.p_value == 1


def test_marked_latents_explain_a_dependence():
    u, *noise = np.random.default_rng(0).normal(size=(4, 600))
    X = pd.DataFrame({"a": u + noise[0], "b": u + noise[1], "c": u + noise[1] + noise[2]})
    dag = nx.DiGraph([("u", "a"), ("u", "b"), ("b", "c")])
    dag.nodes["u"]["latent"] = True
    assert check_dag(dag, X).p_value > 0.05
    dag.remove_edge("b", "c")
    assert first_missing(check_dag(dag, X)) == {"b", "c"}


def test_missing_values_make_no_edge(chain):
    holes = chain.mask(np.random.default_rng(0).random(chain.shape) < 0.3)
    assert check_dag(CHAIN, holes).p_value > 0.05
    assert first_missing(check_dag(CHAIN[:1], holes)) == {"b", "c"}


@pytest.mark.parametrize("n_groups", [8, 40])
def test_groups_make_no_edge_and_hide_none(n_groups):
    rng, groups = np.random.default_rng(1), np.arange(800) % n_groups
    X = rng.normal(size=(n_groups, 4))[groups] + rng.normal(size=(800, 4)) / 2
    assert check_dag([], X).p_value < 0.001
    assert check_dag([], X, groups=groups).p_value > 0.05
    X[:, 0] = rng.normal(size=800)
    X[:, 1] = X[:, 0] + rng.normal(size=800)
    assert first_missing(check_dag([], X, groups=groups)) == {0, 1}


def test_weights_undo_a_selection():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 2))
    chance = np.where(X.prod(axis=1) > 0, 1, 0.3)
    kept = rng.random(len(X)) < chance
    assert check_dag([], X[kept]).p_value < 1e-6
    assert check_dag([], X[kept], sample_weight=1 / chance[kept]).p_value > 0.05


def test_a_set_cell_is_not_tested(chain):
    is_set = np.arange(len(chain)) < 300
    X = chain.assign(c=chain["c"].mask(is_set, 2 * chain["a"] + chain["c"] - chain["b"]))
    assert check_dag(CHAIN, X).p_value < 1e-6
    assert check_dag(CHAIN, X, intervened={"c": is_set}).p_value > 0.05


def test_any_form_of_table_gives_the_same_answer(chain):
    expected = check_dag(CHAIN, chain).p_value
    assert check_dag(CHAIN, pl.from_pandas(chain)).p_value == expected
    assert check_dag(CHAIN, chain.to_numpy(), columns=list(chain)).p_value == expected
    assert check_dag(CHAIN, 7 * chain.iloc[::-1, ::-1] + 3).p_value == pytest.approx(expected, 1e-2)


@pytest.mark.parametrize(
    ("dag", "options", "message"),
    [([("a", "B")], {}, "nearest is 'b'"), (CHAIN, {"alpha": 5}, "alpha")],
)
def test_bad_input_is_explained(dag, options, message, chain):
    with pytest.raises(ValueError, match=message):
        check_dag(dag, chain, **options)


def test_an_idle_category_is_a_needless_parent():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1500), "region": rng.choice([*"nesw"], 1500)})
    X["y"] = X.x + rng.logistic(size=1500) > 0
    needless = check_dag({"y": ["x", "region"]}, X).needless_edges
    assert needless[["parent", "child"]].to_numpy().tolist() == [["region", "y"]]
