from itertools import permutations

import networkx as nx
import numpy as np
import pytest

from sklearn_grf.graph import bind, bind_latent

COLUMNS = ["dose", "level", "effect"]
HIDDEN = [("z10", "dose"), ("z10", "level"), ("z2", "effect"), ("level", "effect")]


def marked(edges, *latent):
    graph = nx.DiGraph(edges)
    graph.add_nodes_from(latent, latent=True)
    return graph


@pytest.mark.parametrize(
    ("dag", "columns", "edges"),
    [
        (None, None, [(0, 1), (0, 2), (1, 2)]),
        (None, COLUMNS, [("dose", "level"), ("dose", "effect"), ("level", "effect")]),
        ([], COLUMNS, []),
        ([(2, 0)], None, [(2, 0)]),
        ([(2, 0)], np.array(COLUMNS), [("effect", "dose")]),
        ([("effect", "dose")], COLUMNS, [("effect", "dose")]),
        ([(2, 0)], ["0", "1", "2"], [("2", "0")]),
        ([(30, 1)], [30, 20, 1], [(30, 1)]),
    ],
)
def test_nodes_are_the_columns_in_order(dag, columns, edges):
    graph = bind(dag, columns, 3)
    assert list(graph) == list(range(3) if columns is None else columns)
    assert list(graph.edges) == edges


def test_no_order_depends_on_that_of_the_edges():
    def layout(graph):
        return tuple((node, *graph.pred[node], None, *graph.succ[node]) for node in graph)

    orders = list(permutations(HIDDEN))
    assert len({layout(bind(dag, [*COLUMNS, "z2", "z10"], 5)) for dag in orders}) == 1
    assert len({layout(bind_latent(dag, COLUMNS, 3)[0]) for dag in orders}) == 1


@pytest.mark.parametrize(
    ("dag", "columns", "message"),
    [
        ([("dose", "efect")], COLUMNS, "'efect'; the nearest is 'effect'"),
        ([("dose", "effect")], None, "columns=.*set_output"),
        ([(1, 3)], None, "node 3: its 3 columns count from 0"),
        ([(0, 1)], ["1", "0", "2"], "position 0 or the column named '0'"),
        ([(0, 1), ("level", "dose")], COLUMNS, "both by name and by its position"),
        (marked([("u", "dose")], "u"), COLUMNS, "marks as latent.*SIReNVAE"),
        ([], ["a", "b"], "2 names, but X has 3 columns"),
        ([], ["a", "b", "a"], "More than one column is named 'a'"),
    ],
)
def test_bind_refusals(dag, columns, message):
    with pytest.raises(ValueError, match=message):
        bind(dag, columns, 3)


def test_a_huge_full_graph_is_refused_before_it_is_built():
    with pytest.raises(ValueError, match="dag=None on 100,000 columns has 4,999,950,000 edges"):
        bind(None, None, 100_000)


@pytest.mark.parametrize(
    ("dag", "latent", "names"),
    [
        (HIDDEN, None, ["z2", "z10"]),
        (HIDDEN, ["z10", "z2"], ["z10", "z2"]),
        (HIDDEN, {"z10": "positive", "z2": (0, 1)}, ["z10", "z2"]),
        (marked(HIDDEN, "z2"), ["z10"], ["z10", "z2"]),
        ([("Dose", "dose")], ["Dose"], ["Dose"]),
        ([(3, 0), (3, 1), ("u", 2)], None, [3, "u"]),
    ],
)
def test_latents_follow_the_columns(dag, latent, names):
    graph, latent_names = bind_latent(dag, COLUMNS, 3, latent)
    assert latent_names == names
    assert list(graph) == COLUMNS + names
    assert graph.size() == nx.DiGraph(dag).size()


def test_named_latents_above_a_bare_array():
    graph, names = bind_latent([("u", 1), ("u", 0)], None, 2)
    assert (list(graph.edges), names) == ([("u", 0), ("u", 1)], ["u"])


@pytest.mark.parametrize(
    ("dag", "columns", "latent", "message"),
    [
        ([("dose", "level"), ("level", "effect")], COLUMNS, None, "no latent node"),
        ([*HIDDEN, ("Level ", "dose")], COLUMNS, None, "'Level '.*looks like the column 'level'"),
        ([*HIDDEN[:2], ("level", "efect")], COLUMNS, None, "column 'effect'.*is 'efect'"),
        ([*HIDDEN, ("dose", "u"), ("u", "v")], COLUMNS, None, "'u', 'v' has no observed desc"),
        (HIDDEN, None, None, "columns="),
        (HIDDEN, None, ["z2", "z10"], "columns="),
        (HIDDEN, COLUMNS, ["z2"], "node 'z10'.*add it to latent="),
        (HIDDEN, COLUMNS, ["z2", "z10", "dose"], "X has a column for 'dose'"),
        (marked(HIDDEN, "dose"), COLUMNS, None, "X has a column for 'dose'"),
        (HIDDEN, COLUMNS, ["z2", "z100"], "'z100', which is not a node.*'z10'"),
        (HIDDEN, COLUMNS, ["z2", "z2", "z10"], "more than once"),
        (HIDDEN, COLUMNS, "z2", r"latent=\['z2'\]"),
    ],
)
def test_bind_latent_refusals(dag, columns, latent, message):
    with pytest.raises(ValueError, match=message):
        bind_latent(dag, columns, 3, latent)
