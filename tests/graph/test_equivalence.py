from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pytest

from sklearn_grf.graph import (
    as_dag,
    bind,
    bind_latent,
    check_determined,
    equivalent_dags,
    undetermined_edges,
)

N_NODES = 5


def colliders(edges):
    pairs = set(map(frozenset, edges))
    return {
        (frozenset([a, c]), b)
        for (a, b), (c, d) in combinations(edges, 2)
        if b == d and frozenset([a, c]) not in pairs
    }


def random_class(seed):
    """Return a marked graph and its class, by trying every order, with one direction known."""
    rng = np.random.default_rng(seed)
    edges = [edge for edge in combinations(range(N_NODES), 2) if rng.random() < 0.6]
    known = {edges[rng.integers(len(edges))]} if seed % 2 else set()
    orders = permutations(range(N_NODES))
    members = {frozenset(tuple(sorted(e, key=order.index)) for e in edges) for order in orders}
    members = {each for each in members if colliders(each) == colliders(edges) and known <= each}
    dag = nx.empty_graph(N_NODES, nx.DiGraph)
    dag.add_edges_from((*e, {"oriented": all(e in each for each in members)}) for e in edges)
    return dag, members


def effects(edges, covariance, treatments):
    """Return a linear model's effects, with coefficients by least squares."""
    weights = np.zeros((N_NODES, N_NODES))
    for node in set(range(N_NODES)) - set(treatments):
        parents = [u for u, v in edges if v == node]
        weights[parents, node] = np.linalg.solve(
            covariance[np.ix_(parents, parents)], covariance[parents, node]
        )
    return np.linalg.inv(np.eye(N_NODES) - weights)[list(treatments)]


@pytest.mark.parametrize("seed", range(30))
def test_graphs_and_refusals_agree_with_enumeration(seed):
    dag, members = random_class(seed)
    found = [frozenset(each.edges) for each in equivalent_dags(dag)]
    assert found[0] == set(dag.edges)
    assert sorted(map(sorted, found)) == sorted(map(sorted, members))

    weights = nx.to_numpy_array(dag) * np.random.default_rng(seed).uniform(0.5, 1, (N_NODES,) * 2)
    total = np.linalg.inv(np.eye(N_NODES) - weights)
    for treatments in [*combinations(dag, 1), *combinations(dag, 2)]:
        answers = [effects(each, total.T @ total, treatments) for each in members]
        differs = np.ptp(answers, axis=0).max(axis=0) > 1e-9
        for outcomes in [None, *([node] for node in dag)]:
            if differs[outcomes].any():
                with pytest.raises(ValueError, match="do not determine"):
                    check_determined(dag, treatments, outcomes)
            else:
                check_determined(dag, treatments, outcomes)


def test_a_huge_class_is_cut_off():
    dag = nx.DiGraph((u, v, {"oriented": False}) for u, v in combinations(range(12), 2))
    assert len({frozenset(each.edges) for each in equivalent_dags(dag, limit=20)}) == 20


def test_the_refusal_names_the_edge_and_the_remedies():
    dag = nx.DiGraph([("m", "t", {"oriented": False}), ("m", "y", {"oriented": False})])
    with pytest.raises(ValueError, match=r"'t' on 'y'.*required=\[\('t', 'm'\)\].*tiers.*interv"):
        check_determined(dag, ["t"], ["y"])


def test_marks_survive_parsing_and_binding():
    dag = nx.DiGraph([(0, 1, {"oriented": False}), (1, 2, {"oriented": True})])
    assert undetermined_edges(as_dag(dag)) == [(0, 1)]
    assert undetermined_edges(bind(dag, ["a", "b", "c"], 3)) == [("a", "b")]
    dag.add_edge("z", 2)
    assert undetermined_edges(bind_latent(dag, ["a", "b", "c"], 3)[0]) == [("a", "b")]
