import joblib
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from sklearn_grf.graph import as_dag

EDGES = [("a", "b"), ("c", "b")]
NAMES = ["a", "b", "c"]
MATRIX = np.array([[0, 1, 0], [0, 0, 0], [0, 1, 0]])
FRAME = pd.DataFrame(MATRIX, index=NAMES, columns=NAMES)


@pytest.mark.parametrize(
    "dag",
    [
        EDGES,
        [["a", "b"], ["c", "b"], ["a", "b"]],
        np.array(EDGES),
        nx.DiGraph(EDGES),
        nx.DiGraph(EDGES).edges,
        nx.MultiDiGraph(EDGES * 2),
        {"b": ["a", "c"], "a": []},
        pd.DataFrame(EDGES),
        pd.DataFrame({"weight": [1, 2], "To": ["b", "b"], "From": ["a", "c"]}),
        pl.DataFrame({"from": ["a", "c"], "to": ["b", "b"]}),
        FRAME,
        FRAME.loc[["c", "a", "b"]].astype(bool),
        FRAME.reset_index(),
        FRAME.reset_index(drop=True),
        pl.DataFrame(MATRIX, schema=NAMES, orient="row"),
    ],
)
def test_named_forms(dag):
    graph = as_dag(dag)
    assert type(graph) is nx.DiGraph
    assert sorted(graph.edges) == EDGES
    assert {type(node) for node in graph} == {str}


@pytest.mark.parametrize(
    "dag",
    [
        MATRIX,
        -0.5 * MATRIX,
        sparse.csr_array(MATRIX),
        sparse.coo_matrix(([1, 1, 0], ([0, 2, 1], [1, 1, 0])), shape=(3, 3)),
        pd.DataFrame(MATRIX),
        np.array([[0, 1], [2, 1]]),
        pd.DataFrame([[0, 1], [2, 1]]),
        pd.DataFrame({"from": [0, 2], "to": [1, 1]}),
        {np.int64(1): np.array([0, 2])},
    ],
)
def test_positional_forms(dag):
    graph = as_dag(dag)
    assert sorted(graph.edges) == [(0, 1), (2, 1)]
    assert {type(node) for node in graph} == {int}


@pytest.mark.parametrize("dag", [[], {}, nx.DiGraph(), pd.DataFrame(columns=["from", "to"])])
def test_empty_forms(dag):
    assert len(as_dag(dag)) == 0


def test_short_forms():
    assert list(as_dag({"level": "dose"}).edges) == [("dose", "level")]
    assert list(as_dag(np.array([[0, 0], [1, 0]])).edges) == [(1, 0)]
    assert list(as_dag(pd.DataFrame({"from": ["a"], "to": ["b"]})).edges) == [("a", "b")]


def test_the_given_graph_is_untouched():
    dag = nx.DiGraph()
    dag.add_edges_from(EDGES)
    dag.add_node("a", latent=True)
    before = joblib.hash(dag)
    graph = as_dag(dag)
    assert nx.get_node_attributes(graph, "latent") == {"a": True}
    graph.add_edge("a", "c")
    graph.nodes["a"].clear()
    assert joblib.hash(dag) == before


def test_latents_are_taken_from_pgmpys_attribute():
    dag = nx.DiGraph(EDGES)
    dag.latents = {"c"}
    assert nx.get_node_attributes(as_dag(dag), "latent") == {"c": True}


@pytest.mark.parametrize(
    ("dag", "message"),
    [
        ([("a", "b"), ("b", "c"), ("c", "a")], "cycle: a -> b -> c -> a"),
        ([("a", "a")], "self loop.*a -> a"),
        (MATRIX + MATRIX.T, "0 -> 1 -> 0.*undirected"),
        (nx.Graph(EDGES), "undirected graph"),
        (("ab", "cd"), "single edge.*param_grid"),
        ([0, 1], "single edge.*param_grid"),
        (["ab", "cd", "ef"], "pair, not 'ab'"),
        (MATRIX.tolist(), "numpy array"),
        ([("a", None)], "holds None"),
        ({"a": {"b": {}}}, "list of its parents"),
        (np.zeros((3, 4)), r"shape \(3, 4\)"),
        (FRAME.where(FRAME > 0), "missing or infinite"),
        (FRAME.rename(index={"a": "A"}), "only one of them has 'A', 'a'"),
        (pd.concat([FRAME, FRAME]), "The data go to fit"),
        (np.tri(2_002, k=-1, dtype=bool), "2,003,001 edges, above the limit"),
    ],
)
def test_refusals(dag, message):
    with pytest.raises(ValueError, match=message):
        as_dag(dag)


def test_an_iterator_is_refused_since_a_second_fit_would_find_it_empty():
    with pytest.raises(TypeError, match=r"wrap it in list\(\)"):
        as_dag(iter(EDGES))
