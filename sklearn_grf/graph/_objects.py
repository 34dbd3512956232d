"""Graphs as objects of networkx, pgmpy, causal-learn and lingam, of which only one is imported."""

import copy
from typing import Any

import networkx as nx
import numpy as np

from sklearn_grf.graph._draft import NODE_KEYS, Draft, find_arrow
from sklearn_grf.graph._tables import from_adjacency, from_end_marks
from sklearn_grf.graph._validation import check_size

# What tells `bind` that a node, as another tool wrote it, may mean a column in two ways.
_HINTS = ("column_name", "column_position")
# Other attributes of an edge are the user's own, whatever their values.
_EDGE_KEYS = ("type", "edge_type", "directed")


def from_object(dag: Any) -> nx.DiGraph | None:
    """Read a library's graph or fitted model, or return None for anything else."""
    if isinstance(dag, nx.Graph):
        return _from_networkx(dag)
    # causal-learn's searches return their graph as the attribute or the item G.
    inner = dag.get("G") if isinstance(dag, dict) else getattr(dag, "G", dag)
    if hasattr(inner, "get_nodes") and isinstance(getattr(inner, "graph", None), np.ndarray):
        return _from_causal_learn(inner)
    is_lingam = any("lingam" in own.__module__ for own in type(dag).__mro__)
    return _from_lingam(dag) if is_lingam or hasattr(dag, "causal_order_") else None


def _from_networkx(original: nx.Graph) -> nx.DiGraph:
    if not original.is_directed():
        raise ValueError(
            "dag is an undirected graph. Pass a networkx.DiGraph whose edges run from parent "
            "to child."
        )
    # A graph caches its views on itself, which would change the user's graph's joblib.hash.
    graph, draft = copy.copy(original), Draft()
    check_size(graph.size())
    for node, attributes in graph.nodes(data=True):
        draft.add_node(node, {key: attributes[key] for key in NODE_KEYS if key in attributes})
    for node in getattr(graph, "latents", ()):  # pgmpy's
        draft.add_node(node, {"latent": True})
    for parent, child, attributes in graph.edges(data=True):
        if attributes:
            kind = {key: attributes[key] for key in _EDGE_KEYS if key in attributes}
            draft.add_edge(parent, child, find_arrow(kind), attributes)
        else:
            draft.edges.append((parent, child))
    dag = draft.finish()
    for hint in _HINTS:
        nx.set_node_attributes(dag, nx.get_node_attributes(graph, hint), hint)
    return dag


def _from_causal_learn(graph: Any) -> nx.DiGraph:
    nodes = graph.get_nodes()
    names = [node.get_name() for node in nodes]
    draft = from_end_marks(graph.graph, names)
    for name, node in zip(names, nodes, strict=True):
        kind = node.get_node_type() if hasattr(node, "get_node_type") else None
        draft.add_node(name, {"latent": str(kind) == "LATENT"})
    dag = draft.finish()
    if names == [f"X{j + 1}" for j in range(len(names))]:  # what it calls unnamed columns
        nx.set_node_attributes(dag, {name: j for j, name in enumerate(names)}, "column_position")
    return dag


def _from_lingam(model: Any) -> nx.DiGraph:
    """Read a matrix whose rows are the children."""
    if getattr(model, "adjacency_matrix_", None) is None:
        raise ValueError(
            f"dag is a {type(model).__name__} without an adjacency_matrix_. Fit it first, or pass "
            'one of its adjacency_matrices_ as as_dag(matrix, rows="children").'
        )
    matrix = np.asarray(model.adjacency_matrix_, dtype=float)
    if len(unknown := np.argwhere(np.isnan(matrix))):
        raise ValueError(
            "This model left open whether one of the columns {} and {} acts on the other, since "
            "they may have a hidden common cause. Decide each NaN of its adjacency_matrix_, and "
            'pass as_dag(matrix, rows="children").'.format(*unknown[0])
        )
    return from_adjacency(matrix, range(len(matrix)), range(len(matrix)), "children").finish()
