import random
from itertools import combinations

import networkx as nx
import pytest

from sklearn_grf.graph import confounded_children


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        pytest.param("Ux Uy xy", {"y": "x <- U -> y"}, id="bow"),
        pytest.param("Ux Uy xm my", {}, id="front door"),
        pytest.param("zx zy xy", {}, id="observed confounder"),
        pytest.param("zx Ux Uy xy", {"y": "x <- U -> y"}, id="instrument"),
        pytest.param("Ux Uz Vz Vy xy", {"y": "x <- U -> z <- V -> y"}, id="chain of causes"),
        pytest.param("Ux UM xM My", {"y": "x <- U -> M -> y"}, id="confounded hidden mediator"),
        pytest.param("xM My Mz", {}, id="hidden mediator"),
        pytest.param("Ux UW VW Vy xy", {}, id="hidden collider"),
    ],
)
def test_known_graphs(edges, expected):
    latent = {letter for letter in edges if letter.isupper()}
    assert confounded_children(list(map(tuple, edges.split())), latent, "x") == expected


def test_equals_the_test_on_an_explicit_projection():
    rng, verdicts = random.Random(0), set()
    for _ in range(60):
        graph = nx.empty_graph(9, nx.DiGraph)
        graph.add_edges_from(pair for pair in combinations(range(9), 2) if rng.random() < 0.3)
        latent = rng.sample(range(9), 4)
        observed = set(graph) - set(latent)
        effects = {node: set() for node in graph}
        for node in reversed(range(9)):
            for child in graph.succ[node]:
                effects[node] |= effects[child] if child in latent else {child}
        bidirected = nx.empty_graph(observed)
        for cause in latent:
            bidirected.add_edges_from(combinations(effects[cause], 2))
        for node in observed:
            expected = effects[node] & nx.node_connected_component(bidirected, node)
            assert set(confounded_children(graph, latent, node)) == expected
            verdicts.add(bool(expected))
    assert verdicts == {True, False}


@pytest.mark.parametrize("node", ["u", "absent"])
def test_node_must_be_observed(node):
    with pytest.raises(ValueError, match="must be an observed node"):
        confounded_children([("u", "x")], ["u"], node)
