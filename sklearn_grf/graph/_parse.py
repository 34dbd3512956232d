"""Turn every accepted form of `dag` into one validated `networkx.DiGraph`."""

import os
from collections.abc import Collection, Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import networkx as nx
import numpy as np
from scipy import sparse

from sklearn_grf.graph._objects import from_object
from sklearn_grf.graph._read import read_dag
from sklearn_grf.graph._tables import NO_MATRIX, ROWS, from_array, from_frame
from sklearn_grf.graph._validation import build_dag, check_choice, check_size


def as_dag(dag: Any, *, rows: str = "parents") -> nx.DiGraph:
    """Return a fresh, validated copy of a directed acyclic graph given in any accepted form.

    Parameters
    ----------
    dag : graph-like
        A `networkx.DiGraph` (pgmpy's models and its ``ADMG`` are such), a list of
        ``(parent, child)`` pairs, a dict from node to parents, a frame of edges, an adjacency
        matrix or frame, a graph or matrix of causal-learn, a fitted model of lingam, or the path
        of a file that `read_dag` reads. It is never changed.
    rows : {"parents", "children"}, default="parents"
        What the rows of an adjacency matrix are. In lingam's and pcalg's they are the children.

    Returns
    -------
    networkx.DiGraph
        The nodes are strings or integers. Those that the input marks as hidden have the
        attribute ``latent=True``, and so has the common parent ``U_a_b`` that stands for a
        bidirected edge. An edge keeps ``oriented=False``; other attributes are dropped.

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
    check_choice("rows", rows, ROWS)
    if isinstance(dag, str | os.PathLike):
        return read_dag(dag, rows=rows)
    if isinstance(dag, np.ndarray) or sparse.issparse(dag):
        return from_array(dag, rows).finish()
    if nw.dependencies.is_into_dataframe(dag):
        return from_frame(nw.from_native(dag, eager_only=True), rows).finish()
    if rows != "parents":
        raise ValueError(NO_MATRIX)
    if (graph := from_object(dag)) is not None:
        return graph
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
