from functools import partial
from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from pandas.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import estimator_checks

from sklearn_grf import DAGSearch, GraphicalFlowDensity
from sklearn_grf.discovery import _search
from sklearn_grf.estimators._learnt_graph import resolve_dag
from sklearn_grf.graph import undetermined_edges

Quick = partial(DAGSearch, n_restarts=1)
TRUTH = {("a", "c"), ("b", "c"), ("c", "d"), ("d", "e")}


def draw(n_rows=600, seed=0):
    a, b, *noise = np.random.default_rng(seed).normal(size=(5, n_rows))
    c = a * (b + 1) + 0.3 * noise[0]
    d = np.tanh(c) + 0.2 * noise[1]
    return pd.DataFrame({"d": d, "e": np.exp(d) * noise[2], "c": c, "b": b, "a": a})


def arrows(search):
    return set(search.dag_.edges) - set(undetermined_edges(search.dag_))


def links(edges):
    return set(map(frozenset, edges))


@pytest.fixture(scope="module")
def fitted():
    return Quick().fit(draw())


@estimator_checks.parametrize_with_checks([DAGSearch(n_restarts=0, max_parents=1)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_nonlinear_mechanisms_orient_every_edge(fitted):
    assert list(fitted.dag_) == list(draw())
    assert arrows(fitted) == set(fitted.dag_.edges) == TRUTH
    edges = fitted.edges_.set_index(["parent", "child"])
    assert list(edges.index) == list(fitted.dag_.edges)
    assert edges["oriented"].all()
    assert edges["support"].between(0.99, 1).all()
    assert edges.loc[("c", "d"), "strength"] > 2 * edges.loc[("d", "e"), "strength"] > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_linear_normal_network_gets_its_equivalence_class(seed):
    rng = np.random.default_rng(seed)
    edges = [edge for edge in combinations(range(5), 2) if rng.random() < 0.45]
    X = rng.normal(size=(3000, 5))
    for u, v in edges:
        X[:, v] += rng.uniform(0.3, 0.5) * X[:, u]  # stronger paths could cancel an edge

    def colliders(graph):
        pairs = combinations(graph, 2)
        return {
            (*sorted([a, c]), b)
            for (a, b), (c, d) in pairs
            if b == d and {a, c} not in links(edges)
        }

    turned = (
        {tuple(sorted(e, key=order.index)) for e in edges} for order in permutations(range(5))
    )
    compelled = set.intersection(*(each for each in turned if colliders(each) == colliders(edges)))
    search = Quick().fit(X)
    assert links(search.dag_.edges) == links(edges)
    assert arrows(search) == compelled


def test_columns_of_every_type():
    rng, n_rows = np.random.default_rng(0), 1500
    x, site, flag = rng.normal(size=n_rows), rng.integers(40, size=n_rows), rng.random(n_rows) < 0.4
    count = rng.poisson(np.exp(0.7 * x + flag))
    cost = (rng.logistic(size=n_rows) < count - 2) * rng.lognormal(rng.normal(size=40)[site])
    X = pd.DataFrame(
        {"x": x, "site": pd.Categorical(site), "flag": flag, "count": count, "cost": cost, "one": 1}
    )
    truth = {("x", "count"), ("flag", "count"), ("count", "cost"), ("site", "cost")}
    assert arrows(search := Quick().fit(X)) == set(search.dag_.edges) == truth


def test_categories_in_a_chain_have_no_direction():
    steps = np.random.default_rng(0).choice(3, (2000, 3), p=[0.7, 0.2, 0.1])
    search = Quick().fit(pd.DataFrame(steps.cumsum(axis=1) % 3).astype("category"))
    assert (
        links(undetermined_edges(search.dag_))
        == links(search.dag_.edges)
        == links([(0, 1), (1, 2)])
    )


def test_parents_that_matter_only_together():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 600)) < 0.5
    X = pd.DataFrame({"a": a, "b": b, "y": 2 * (a ^ b) + rng.normal(size=600)})
    assert nx.is_weakly_connected(Quick().fit(X).dag_)


def test_an_exact_sum_has_its_terms_as_parents():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    assert arrows(Quick().fit(np.c_[a + b, a, b])) == {(1, 0), (2, 0)}


def test_neither_order_nor_units_matter(fitted):
    X = draw().iloc[::-1, [2, 0, 4, 3, 1]]
    edges = Quick().fit((X * [1e-6, 3, 1e5, 1, 40] + [0, 1e6, 0, -5, 2]).to_numpy()).edges_
    edges[["parent", "child"]] = edges[["parent", "child"]].map(X.columns.__getitem__)
    both = (each.set_index(["parent", "child"]).sort_index() for each in (edges, fitted.edges_))
    assert_frame_equal(*both, atol=0.01, check_index_type=False)


def test_missing_values_add_no_edge():
    X = draw(1000)
    assert (
        arrows(search := Quick().fit(X.mask(np.random.default_rng(0).random(X.shape) < 0.2)))
        <= TRUTH
    )
    assert links(search.dag_.edges) == links(TRUTH)


def test_weights_count_rows_and_zero_drops_them(fitted):
    X = pd.concat([draw(), 5 * draw(100, 1)])
    assert_frame_equal(Quick().fit(X, sample_weight=np.arange(700) < 600).edges_, fitted.edges_)
    counts = np.random.default_rng(0).integers(3, size=600)
    repeated = Quick().fit(draw().loc[draw().index.repeat(counts)])
    assert_frame_equal(Quick().fit(draw(), sample_weight=counts).edges_, repeated.edges_)


def test_groups_add_no_edge():
    rng, groups = np.random.default_rng(0), np.arange(600) // 20
    X = rng.normal(size=(30, 3))[groups] + rng.normal(size=(600, 3)) / 2
    X[:, 1] += 2 * X[:, 0]
    assert len(Quick().fit(X).edges_) > 1
    assert links(Quick().fit(X, groups=groups).dag_.edges) == links([(0, 1)])


@pytest.mark.parametrize("column", ["a", "b"])
def test_an_experiment_orients_an_edge_despite_its_side_effects(column):
    rng, is_set = np.random.default_rng(0), np.arange(800) < 400
    X = pd.DataFrame(rng.normal(size=(800, 4)), columns=list("abcd"))
    X["a"] += 2 * is_set * (column == "a")
    X["b"] += X["a"] * ~(is_set & (column == "b"))
    X[["c", "d"]] += 3 * is_set[:, None]
    search = Quick().fit(X, intervened={column: is_set})
    assert arrows(search) == set(search.dag_.edges) == {("a", "b")}


@pytest.mark.parametrize(
    ("knowledge", "expected"),
    [
        ({}, set()),
        ({"required": [("a", "b")]}, {"ab", "bc"}),
        ({"required": {"c": ["b"]}}, {"bc"}),
        ({"forbidden": [("b", "c")]}, {"cb", "ba"}),
        ({"tiers": [["b"], ["a", "c"]]}, {"ba", "bc"}),
        ({"tiers": ["c", "b"]}, {"cb", "ba"}),
        ({"start": [("a", "c")]}, set()),
    ],
)
def test_knowledge_orients_what_follows_from_it(knowledge, expected, chain):
    search = Quick(**knowledge).fit(chain)
    assert links(search.dag_.edges) == links(["ab", "bc"])
    assert arrows(search) == set(map(tuple, expected))


def test_knowledge_holds_against_the_data():
    forbidden = [("c", "d"), ("d", "c")]
    options = {"required": [("e", "b")], "tiers": [["d"], ["a"]], "max_parents": 1}
    dag = DAGSearch(forbidden=forbidden, n_restarts=5, **options).fit(draw(300)).dag_
    assert dag.edges["e", "b"]["oriented"]
    assert not set(forbidden) & set(dag.edges)
    assert not nx.has_path(dag, "a", "d")
    assert max(degree for _, degree in dag.in_degree) == 1


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "'a' -> 'b' is both in required"),
        ({"required": [("a", "b"), ("b", "a")]}, "cycle: 'a' -> 'b' -> 'a'"),
        ({"required": [("a", "b"), ("b", "c")], "tiers": [["c"], ["a"]]}, "puts 'c' before 'a'"),
        ({"required": [("a", "c"), ("b", "c")], "max_parents": 1}, "'c' has the parents 'a', 'b'"),
        ({"start": [("a", "b")], "forbidden": [("a", "b")]}, "both in start"),
        ({"tiers": [["a"], ["a", "b"]]}, "'a' in two tiers"),
        ({"tiers": [["A"]]}, "nearest is 'a'"),
        ({"required": ("a", "b")}, "pairs"),
        ({"max_parents": -1}, "max_parents"),
    ],
)
def test_contradictions_are_refused_by_name(knowledge, message, chain):
    with pytest.raises(ValueError, match=message):
        DAGSearch(**knowledge).fit(chain)


def test_a_refused_table_leaves_the_earlier_fit(chain):
    search = Quick().fit(chain)
    with pytest.raises(ValueError, match="1,001 columns, above the limit"):
        search.fit(np.zeros((5, 1001)))
    with pytest.raises(ValueError, match="'d' has no values"):
        search.fit(chain.assign(d=np.nan))
    assert list(search.feature_names_in_) == list(search.dag_) == ["a", "b", "c"]


def test_workers_do_not_change_the_result(fitted, monkeypatch):
    monkeypatch.setattr(_search, "_MIN_PARALLEL_CELLS", 0)
    monkeypatch.setattr(_search, "_MIN_PARALLEL_NODES", 0)
    with parallel_config(backend="threading"):
        assert_frame_equal(Quick(n_jobs=2).fit(draw()).edges_, fitted.edges_)


def test_a_search_stands_in_for_a_graph(fitted, chain):
    search = Quick()
    assert links(resolve_dag(search, chain.to_numpy(), columns=list("xyz")).edges) == links(
        ["xy", "yz"]
    )
    assert not hasattr(search, "dag_")
    assert resolve_dag(FrozenEstimator(fitted), chain) is fitted.dag_
    with pytest.raises(NotFittedError):
        resolve_dag(FrozenEstimator(search), chain)


def test_a_model_refuses_an_effect_until_knowledge_settles_it(chain):
    model = GraphicalFlowDensity(Quick(), max_epochs=0, random_state=0).fit(chain)
    with pytest.raises(ValueError, match="do not determine"):
        model.sample(10, do={"b": 1.0})
    model.set_params(dag__tiers=[["a"], ["b"]]).fit(chain)
    means = model.sample(4000, do={"b": 1.0}, random_state=0).mean()
    np.testing.assert_allclose(means, [0, 1, 1], atol=0.15)


@pytest.mark.parametrize("chances", [(0.05, 0.2), (0.5, 0.8)])
def test_a_cause_of_whether_a_column_is_zero_is_found(chances):
    rng = np.random.default_rng(0)
    t = rng.integers(2, size=1500)
    cost = (rng.random(1500) < np.take(chances, t)) * rng.lognormal(3, 1, 1500)
    search = DAGSearch(tiers=[["t"], ["cost"]]).fit(pd.DataFrame({"t": t, "cost": cost}))
    assert list(search.dag_.edges) == [("t", "cost")]


@pytest.mark.parametrize("skew", [0.125, 0.5, 1.0])
def test_a_log_normal_column_brings_no_false_edge_or_direction(skew):
    a, b, c = np.random.default_rng(1).normal(size=(3, 1000)).cumsum(axis=0)
    edges = DAGSearch().fit(pd.DataFrame({"a": a, "b": np.exp(skew * b), "c": c})).edges_
    assert sorted(map(sorted, zip(edges.parent, edges.child, strict=True))) == [[*"ab"], [*"bc"]]
    assert not edges.oriented.any()


@pytest.mark.parametrize("draw", ["lognormal", "exponential", "weibull"])
def test_a_category_is_not_called_the_effect_of_a_number_that_it_shapes(draw):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=1500)
    X = pd.DataFrame({"kind": np.take([*"abc"], kind), "x": getattr(rng, draw)(1.0 + kind)})
    (edge,) = DAGSearch().fit(X).edges_.itertuples()
    assert edge.parent == "kind" or not edge.oriented
