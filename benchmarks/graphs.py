"""Graphs of any size, with rows that need a network at every node."""

from collections.abc import Callable

import networkx as nx
import numpy as np
from numpy.typing import NDArray

#: The entropy of each node given its parents.
NOISE_ENTROPY = np.log(0.4) + np.euler_gamma + 1


def _sparse(n_nodes: int) -> list[tuple[int, int]]:
    pairs = np.random.default_rng(0).integers(n_nodes, size=(3 * n_nodes // 2, 2))
    return [(a, b) for a, b in np.sort(pairs, axis=1).tolist() if a != b]


SHAPES: dict[str, Callable[[int], list[tuple[int, int]]]] = {
    "sparse": _sparse,
    "chain": lambda n_nodes: [(i, i + 1) for i in range(n_nodes - 1)],
    "hub": lambda n_nodes: [(i, n_nodes - 1) for i in range(n_nodes - 1)],
    "full": lambda n_nodes: [(a, b) for b in range(n_nodes) for a in range(b)],
}


def make_graph(shape: str, n_nodes: int) -> nx.DiGraph:
    """Return a graph on the nodes 0, 1, ..., in which parents come first."""
    dag = nx.empty_graph(n_nodes, nx.DiGraph)
    dag.add_edges_from(SHAPES[shape](n_nodes))
    return dag


def draw(dag: nx.DiGraph, n_rows: int, seed: int) -> NDArray:
    """Make each node a sine of its parents, with skewed noise."""
    X = np.random.default_rng(seed).gumbel(0, 0.4, (len(dag), n_rows)).T
    for node in dag:
        if parents := list(dag.pred[node]):
            X[:, node] += np.sin(2 * X[:, parents].sum(1) / len(parents) ** 0.5)
    return X
