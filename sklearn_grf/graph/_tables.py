"""Graphs that come as tables: adjacency matrices, and edge lists in two columns."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import networkx as nx
import numpy as np
from scipy import sparse

from sklearn_grf.graph._validation import build_dag, check_size, list_names

_EDGE_HEADERS = (
    ("from", "to"),
    ("source", "target"),
    ("parent", "child"),
    ("cause", "effect"),
    ("src", "dst"),
    ("source", "destination"),
    ("tail", "head"),
)


def find_edge_columns(header: Sequence[object]) -> tuple[int, int] | None:
    """Return the positions of the parents' and the children's columns, if the header names them."""
    names = [str(name).strip().casefold() for name in header]
    for parent, child in _EDGE_HEADERS:
        if parent in names and child in names:
            return names.index(parent), names.index(child)
    return None


def from_array(array: Any) -> nx.DiGraph:
    """Read a square numeric array as an adjacency matrix, and two other columns as edges."""
    if array.ndim == 2:
        n_rows, n_columns = array.shape
        if n_rows == n_columns and array.dtype.kind in "biuf" and not _two_edges(array):
            return from_adjacency(array, range(n_rows), range(n_rows))
        if n_columns == 2 and not sparse.issparse(array):
            return build_dag([], array.tolist())
    raise ValueError(
        "An array given as dag must be a square numeric adjacency matrix or two columns of "
        f"edges, but this one has shape {array.shape} and dtype {array.dtype}."
    )


def _two_edges(array: Any) -> bool:
    # Every DAG has a childless node, a row of zeros, which as an edge would be a self loop.
    dense_integers = isinstance(array, np.ndarray) and array.dtype.kind in "iu"
    return dense_integers and array.shape == (2, 2) and bool(array.any(axis=1).all())


def from_frame(frame: nw.DataFrame) -> nx.DiGraph:
    """Read a data frame as an adjacency matrix or as a list of edges."""
    columns = list(frame.columns)
    numeric = [dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.dtypes()]
    index = nw.maybe_get_index(frame)
    rows = list(range(len(frame)) if index is None else index)
    square = len(frame) == len(columns) and all(numeric) and not _two_edges(frame.to_numpy())
    ends = find_edge_columns(columns)

    if square and set(rows) == set(columns):
        return from_adjacency(frame.to_numpy(), rows, columns)
    if len(frame) == len(columns) - 1 > 0 and all(numeric[1:]) and not numeric[0]:
        # What read_csv gives for a matrix with row names, and polars's only way to hold them.
        return from_adjacency(frame[:, 1:].to_numpy(), frame[:, 0].to_list(), columns[1:])
    if square and (ends is None or len(columns) > 2):
        unnamed = rows == list(range(len(frame)))
        return from_adjacency(frame.to_numpy(), columns if unnamed else rows, columns)
    if ends is not None or len(columns) == 2:
        parents, children = (frame[:, i].to_list() for i in ends or (0, 1))
        return build_dag([], zip(parents, children, strict=True))
    raise ValueError(
        "A frame given as dag must be a square numeric adjacency matrix, or list edges in "
        f"columns 'from' and 'to', but this one has shape {frame.shape} and the columns "
        f"{list_names(columns)}. The data go to fit, not to dag."
    )


def from_adjacency(matrix: Any, rows: Sequence[object], columns: Sequence[object]) -> nx.DiGraph:
    """Read each entry other than zero as an edge from its row to its column."""
    if len(set(columns)) < len(columns):
        twice = dict.fromkeys(name for name in columns if columns.count(name) > 1)
        raise ValueError(f"The adjacency matrix names {list_names(twice)} twice. Rename one.")
    if unmatched := set(rows) ^ set(columns):
        raise ValueError(
            "An adjacency matrix needs the same names on its rows as on its columns, but only "
            f"one of them has {list_names(sorted(unmatched, key=str))}."
        )
    if not sparse.issparse(matrix):
        matrix = np.asarray(matrix, dtype=float if matrix.dtype == object else None)
        check_size(int(np.count_nonzero(matrix)))
    entries = sparse.coo_array(matrix, dtype=float, copy=True)
    entries.eliminate_zeros()
    check_size(entries.nnz)
    if not np.isfinite(entries.data).all():
        raise ValueError(
            "The adjacency matrix has missing or infinite entries. Put 0 where there is no edge."
        )
    pairs = zip(entries.row.tolist(), entries.col.tolist(), strict=True)
    return build_dag(columns, ((rows[i], columns[j]) for i, j in pairs))
