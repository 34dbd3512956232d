"""Turn every accepted form of `dag` into one validated `networkx.DiGraph`."""

import copy
import os
from collections.abc import Collection, Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import networkx as nx
import numpy as np
from scipy import sparse

from sklearn_grf.graph._equivalence import undetermined_edges
from sklearn_grf.graph._read import read_dag
from sklearn_grf.graph._tables import from_array, from_frame
from sklearn_grf.graph._validation import build_dag, check_size


def as_dag(dag: Any) -> nx.DiGraph:
    """Return a fresh, validated copy of a directed acyclic graph given in any accepted form.

    Parameters
    ----------
    dag : graph-like
        A `networkx.DiGraph` (pgmpy's models are such), a list of ``(parent, child)`` pairs, a
        dict from node to parents, a frame of edges, an adjacency matrix or frame whose rows are
        the parents, or the path of a file that `read_dag` reads. It is never changed.

    Returns
    -------
    networkx.DiGraph
        The nodes are strings or integers. Those that the input marks as hidden have the
        attribute ``latent=True``. An edge keeps ``oriented=False``; other attributes are dropped.

    Raises
    ------
    ValueError
        If the graph has a cycle or an undirected edge, or is malformed.
    TypeError
        If `dag` is none of these forms.

    Examples
    --------
    >>> list(as_dag({"level": ["dose", "weight"]}).edges)
    [('dose', 'level'), ('weight', 'level')]
    """
    if isinstance(dag, str | os.PathLike):
        return read_dag(dag)
    if isinstance(dag, nx.Graph):
        return _from_networkx(dag)
    if isinstance(dag, np.ndarray) or sparse.issparse(dag):
        return from_array(dag)
    if nw.dependencies.is_into_dataframe(dag):
        return from_frame(nw.from_native(dag, eager_only=True))
    # A graph's `edges` view is both a mapping and a set, and holds edges.
    if isinstance(dag, Mapping) and not isinstance(dag, Set):
        return _from_parents(dag)
    if isinstance(dag, Collection):
        return _from_edges(dag)
    raise TypeError(
        "dag must be a networkx.DiGraph, a list of (parent, child) pairs, a dict from node to "
        f"parents, an adjacency matrix or a file's path, not {type(dag).__name__}."
        + (" It can be read only once: wrap it in list()." if isinstance(dag, Iterable) else "")
    )


def _from_networkx(original: nx.Graph) -> nx.DiGraph:
    if not original.is_directed():
        raise ValueError(
            "dag is an undirected graph. Pass a networkx.DiGraph whose edges run from parent "
            "to child."
        )
    # A graph caches its views on itself, which would change the user's graph's joblib.hash.
    graph = copy.copy(original)
    check_size(graph.size())
    latent = [node for node, marked in graph.nodes(data="latent") if marked]
    pgmpy_latent = getattr(graph, "latents", ())
    dag = build_dag(graph, graph.edges(), [*latent, *pgmpy_latent])
    dag.add_edges_from(undetermined_edges(graph), oriented=False)
    return dag


def _from_parents(parents_of: Mapping) -> nx.DiGraph:
    edges = []
    for child, parents in parents_of.items():
        if isinstance(parents, str | Integral):
            parents = [parents]
        # networkx's dict of dicts maps a node to its children, so it would be read backwards.
        if isinstance(parents, Mapping) or not isinstance(parents, Collection):
            raise ValueError(
                "A dict given as dag maps each node to a list of its parents ([] for none), "
                f"but {child!r} maps to {parents!r}."
            )
        edges += [(parent, child) for parent in parents]
    check_size(len(edges))
    return build_dag(parents_of, edges)


def _from_edges(edges: Collection) -> nx.DiGraph:
    check_size(len(edges))
    if len(edges) == 2 and all(isinstance(end, str | Integral) for end in edges):
        raise ValueError(
            f"dag={edges!r} is a single edge, not a graph: write [{tuple(edges)!r}]. A search "
            "tries each item of a list, so param_grid needs a list of graphs, "
            "{'dag': [edges]}, and not {'dag': edges}."
        )
    for edge in edges:
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) != 2:
            raise ValueError(
                f"Each item of a list given as dag must be a (parent, child) pair, not {edge!r}. "
                "Pass an adjacency matrix as a numpy array."
            )
    return build_dag([], edges)
