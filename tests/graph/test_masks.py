from functools import reduce

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_grf.graph import Structure
from sklearn_grf.graph._masks import build_masks, context_distance, parent_mask


@pytest.fixture(params=range(5))
def graph(request):
    """Return 8 shuffled nodes with 2 columns of context, and the matrix of their parents."""
    rng = np.random.default_rng(request.param)
    order = rng.permutation(8)
    reads = np.hstack(
        [np.tril(rng.random((8, 8)) < 0.4, -1)[order][:, order], rng.random((8, 2)) < 0.3]
    )
    return Structure(tuple(tuple(np.flatnonzero(row).tolist()) for row in reads), 2), reads


def count_paths(layers):
    return reduce(np.matmul, [layer.toarray().astype(int) for layer in reversed(layers)])


@pytest.mark.parametrize("parents_only", [False, True])
@pytest.mark.parametrize("hidden_units", [(8,), (37,), (20, 8, 31)])
@pytest.mark.parametrize("sparse", [False, True])
def test_outputs_read_exactly_what_the_graph_allows(graph, hidden_units, parents_only, sparse):
    structure, reads = graph
    masks = build_masks(structure, hidden_units, parents_only=parents_only, sparse=sparse)
    expected = reads if parents_only else reads | np.eye(8, 10, dtype=bool)
    assert_array_equal(count_paths(masks.layers) > 0, expected)


def test_some_unit_sees_each_whole_family(graph):
    structure, reads = graph
    first, _ = build_masks(structure, [8]).layers
    assert_array_equal(first.toarray(), reads | np.eye(8, 10, dtype=bool))


@pytest.mark.parametrize("sparse", [False, True])
def test_paths_from_a_node_to_itself_stay_among_its_own_units(graph, sparse):
    masks = build_masks(graph[0], (20, 11, 31), sparse=sparse)
    owned = [
        layer.multiply(masks.owners[i + 1][:, None] == masks.owners[i])
        for i, layer in enumerate(masks.layers)
    ]
    assert_array_equal(count_paths(owned).diagonal(), count_paths(masks.layers).diagonal())


def test_parent_mask(graph):
    structure, reads = graph
    assert_array_equal(parent_mask(structure).toarray(), reads)


def test_context_distance(graph):
    structure, _ = graph
    dag = nx.DiGraph(dict(enumerate(structure.children)))
    expected = max(max(nx.shortest_path_length(dag, source).values()) for source in (8, 9))
    assert context_distance(structure) == expected
    assert context_distance(Structure(((), (0,)))) == 0


@pytest.mark.parametrize("hidden_units", [(), (7,), (16, 7)])
def test_too_narrow(graph, hidden_units):
    with pytest.raises(ValueError, match="at least 8 units"):
        build_masks(graph[0], hidden_units)
