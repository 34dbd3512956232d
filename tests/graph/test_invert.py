import os
import subprocess
import sys
from itertools import combinations

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_grf.graph import invert_dag, random_dag

quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)
orders = st.sampled_from(["topological", "reverse"])

# A root with two branches: a -> b -> d and a -> c -> e, with d and e observed.
BRANCHES = [("a", "b"), ("a", "c"), ("b", "d"), ("c", "e")]


@st.composite
def models(draw):
    """Any DAG with any nodes latent, so also latent leaves and observed parents."""
    rng = draw(st.randoms(use_true_random=True))
    nodes = rng.sample(range(11), rng.randint(1, 11))
    density = rng.uniform(0.15, 0.5)
    graph = nx.DiGraph()
    graph.add_nodes_from(sorted(nodes))
    graph.add_edges_from(pair for pair in combinations(nodes, 2) if rng.random() < density)
    return graph, [node for node in graph if rng.random() < 0.6]


def conditionals(inverse, latent):
    """Yield each latent, its parents, and the other nodes that are known when it is drawn."""
    known = set(inverse) - set(latent)
    for node in nx.topological_sort(inverse):
        if node in latent:
            parents = set(inverse.pred[node])
            yield node, parents, known - parents
            known.add(node)


def is_faithful(graph, inverse, latent):
    return all(
        nx.is_d_separator(graph, {node}, rest, parents)
        for node, parents, rest in conditionals(inverse, latent)
    )


@quick
@given(models(), orders)
def test_inverse_is_faithful_and_minimal(model, order):
    graph, latent = model
    inverse = invert_dag(graph, latent, order=order)
    assert list(inverse) == list(graph)
    assert {child for _, child in inverse.edges} <= set(latent)
    assert is_faithful(graph, inverse, latent)
    for node, parents, rest in conditionals(inverse, latent):
        for parent in parents:
            assert not nx.is_d_separator(graph, {node}, rest | {parent}, parents - {parent})


def eliminate_naively(graph, latent, order):
    moral, remaining, edges = nx.moral_graph(graph), list(latent), set()
    before = graph.pred if order == "topological" else graph.succ

    def fill(node):
        pairs = combinations(moral[node], 2)
        return [pair for pair in pairs if not moral.has_edge(*pair) and set(pair) & set(latent)]

    while remaining:
        ready = [node for node in remaining if not set(before[node]) & set(remaining)]
        node = min(ready, key=lambda node: len(fill(node)))
        edges |= {(neighbour, node) for neighbour in moral[node]}
        moral.add_edges_from(fill(node))
        moral.remove_node(node)
        remaining.remove(node)
    return edges


@pytest.mark.parametrize("order", ["topological", "reverse"])
@pytest.mark.parametrize("seed", range(10))
def test_greedy_choice_equals_naive_elimination(seed, order):
    graph = random_dag(25, 15, 45, random_state=seed)
    latent = list(graph)[:25]
    assert set(invert_dag(graph, order=order).edges) == eliminate_naively(graph, latent, order)


@pytest.mark.parametrize(
    ("method", "order", "edges", "faithful"),
    [
        ("faithful", "topological", "ba ca cb db dc ec", True),
        ("faithful", "reverse", "ab db ac ec da ea", True),
        ("flipped", "topological", "ba ca db ec", False),
        ("moral", "topological", "ba ca db ec", False),
        ("full", "topological", "ba ca cb da db dc ea eb ec", True),
    ],
)
def test_schemes_on_two_branches(method, order, edges, faithful):
    inverse = invert_dag(BRANCHES, list("abc"), method=method, order=order)
    assert set(inverse.edges) == set(map(tuple, edges.split()))
    assert is_faithful(nx.DiGraph(BRANCHES), inverse, list("abc")) == faithful


def test_moral_links_the_parents_of_a_child():
    dag = [("u", "x"), ("v", "x")]
    flipped, moral = (invert_dag(dag, ["u", "v"], method=m) for m in ("flipped", "moral"))
    assert moral.edges - flipped.edges == {("v", "u")}


@quick
@given(models(), orders, st.sampled_from(["flipped", "moral", "full"]))
def test_simple_schemes_are_posteriors_that_keep_the_latents_links(model, order, method):
    graph, latent = model
    inverse = invert_dag(graph, latent, method=method, order=order)
    assert nx.is_directed_acyclic_graph(inverse)
    assert {child for _, child in inverse.edges} <= set(latent)
    links = {frozenset(edge) for edge in graph.edges if set(edge) & set(latent)}
    assert links <= set(map(frozenset, inverse.edges))


def test_an_observed_node_between_latents_separates_them():
    inverse = invert_dag([("u", "x"), ("x", "v"), ("v", "y")], ["u", "v"])
    assert set(inverse.edges) == {("x", "u"), ("x", "v"), ("y", "v")}


def test_sparsest_takes_the_better_order():
    winners = set()
    for seed in range(12):
        graph = random_dag(8, 8, 18, random_state=seed)
        sizes = [invert_dag(graph, order=order).size() for order in ("topological", "reverse")]
        assert invert_dag(graph, order="sparsest").size() == min(sizes)
        winners.add(sizes.index(min(sizes)))
    assert winners == {0, 1}


def test_same_edges_under_any_hash_seed():
    # Sets of edges and of latents also come in another order under each seed.
    code = (
        "import sys; from sklearn_grf.graph import *\n"
        "graph = random_dag(12, 8, 30, random_state=0)\n"
        "bound, latent = bind_latent(set(graph.edges), list(graph)[12:], 8)\n"
        "print(bound.edges, invert_dag(bound, set(latent)).edges)"
    )
    # An empty stand-in for the top package skips its imports, and shows that none is needed here.
    root = os.path.dirname(sys.modules["sklearn_grf"].__file__)
    alone = (
        "import sys, types; top = sys.modules['sklearn_grf'] = types.ModuleType('sklearn_grf')\n"
        f"top.__path__ = [{root!r}]; sys.modules['torch'] = sys.modules['sklearn'] = None\n"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", alone + code], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert b"z11" in first
    assert first == second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latent": ["aa"]}, "'aa', which is not a node.*nearest is 'a'"),
        ({"method": "webb"}, "method must be one of"),
        ({"order": "up"}, "order must be one of"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        invert_dag(BRANCHES, **options)


def test_an_inverse_that_is_too_large_is_refused():
    chain = nx.path_graph(2_100, create_using=nx.DiGraph)
    with pytest.raises(ValueError, match="inverse graph has 2,203,950 edges"):
        invert_dag(chain, range(2_099), method="full")
