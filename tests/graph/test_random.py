import networkx as nx
import pytest

from sklearn_grf.graph import random_dag


@pytest.mark.parametrize(("n_latent", "n_observed"), [(1, 1), (1, 4), (5, 1), (4, 4), (6, 3)])
def test_every_feasible_number_of_edges(n_latent, n_observed):
    most = n_latent * n_observed + n_latent * (n_latent - 1) // 2
    for n_edges in range(max(n_latent, n_observed), most + 1):
        for seed in range(3):
            graph = random_dag(n_latent, n_observed, n_edges, random_state=seed)
            latent = set(nx.get_node_attributes(graph, "latent"))
            observed = set(graph) - latent
            assert (len(latent), len(observed), graph.size()) == (n_latent, n_observed, n_edges)
            assert nx.is_directed_acyclic_graph(graph)
            assert all(graph.pred[node] and not graph.succ[node] for node in observed)
            assert all(nx.descendants(graph, node) & observed for node in latent)


def test_the_seed_decides_and_every_edge_can_occur():
    def edges(seed):
        return list(random_dag(["u", "v"], ["a", "b"], 3, random_state=seed).edges)

    assert edges(0) == edges(0)
    seen = {"".join(edge) for seed in range(30) for edge in edges(seed)}
    assert seen == {"uv", "vu", "ua", "ub", "va", "vb"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 3, 2), "from 3 to 7"),
        ((2, 3, 8), "from 3 to 7"),
        ((0, 3, 3), "at least one node"),
        ((["a"], ["a"], 1), "no name twice"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        random_dag(*arguments)
