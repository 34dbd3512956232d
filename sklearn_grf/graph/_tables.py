"""Graphs that come as tables: adjacency matrices, and edge lists in two columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_grf.graph._draft import ARROW, Draft, find_arrow
from sklearn_grf.graph._validation import check_node, check_size, list_names

ROWS = ("parents", "children")
NO_MATRIX = 'rows="children" describes a plain adjacency matrix, and this graph is none. Omit it.'

_EDGE_HEADERS = (
    ("from", "to"),
    ("source", "target"),
    ("parent", "child"),
    ("cause", "effect"),
    ("src", "dst"),
    ("source", "destination"),
    ("tail", "head"),
)
# causal-learn's entry (i, j) is the mark at i of the edge between i and j: a tail, an arrowhead or
# a circle. 4 and 5 are a tail and an arrowhead of an edge that has a bidirected one beside it.
_END_MARKS = {-1: "--", 1: "<>", 2: "oo", 4: "--", 5: "<>"}


def find_edge_columns(header: Sequence[object]) -> tuple[int, int] | None:
    """Return the positions of the parents' and the children's columns, if the header names them."""
    names = [str(name).strip().casefold() for name in header]
    for parent, child in _EDGE_HEADERS:
        if parent in names and child in names:
            return names.index(parent), names.index(child)
    return None


def from_array(array: Any, rows: str) -> Draft:
    """Read a square numeric array as an adjacency matrix, and two other columns as edges."""
    if array.ndim == 2:
        n_rows, n_columns = array.shape
        if n_rows == n_columns and array.dtype.kind in "biuf" and not _two_edges(array):
            return from_adjacency(array, range(n_rows), range(n_rows), rows)
        if n_columns == 2 and not sparse.issparse(array):
            return _from_edges(dict(enumerate(array.T.tolist())), (0, 1), rows)
    raise ValueError(
        "An array given as dag must be a square numeric adjacency matrix or two columns of "
        f"edges, but this one has shape {array.shape} and dtype {array.dtype}."
    )


def _two_edges(array: Any) -> bool:
    # Every DAG has a childless node, a row of zeros, which as an edge would be a self loop.
    dense_integers = isinstance(array, np.ndarray) and array.dtype.kind in "iu"
    return dense_integers and array.shape == (2, 2) and bool((array.max(axis=1) > 0).all())


def from_frame(frame: nw.DataFrame, rows: str) -> Draft:
    """Read a data frame as an adjacency matrix or as a list of edges."""
    columns = list(frame.columns)
    numeric = [dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.dtypes()]
    index = nw.maybe_get_index(frame)
    names = list(range(len(frame)) if index is None else index)
    square = len(frame) == len(columns) and all(numeric) and not _two_edges(frame.to_numpy())
    ends = find_edge_columns(columns)

    if square and set(names) == set(columns):
        return from_adjacency(frame.to_numpy(), names, columns, rows)
    if len(frame) == len(columns) - 1 > 0 and all(numeric[1:]) and not numeric[0]:
        # What read_csv gives for a matrix with row names, and polars's only way to hold them.
        return from_adjacency(frame[:, 1:].to_numpy(), frame[:, 0].to_list(), columns[1:], rows)
    if square and (ends is None or len(columns) > 2):
        unnamed = names == list(range(len(frame)))
        return from_adjacency(frame.to_numpy(), columns if unnamed else names, columns, rows)
    is_spelt = len(columns) == 3 and len(frame) and ARROW.fullmatch(str(frame.item(0, 1)))
    if ends is not None or len(columns) == 2 or is_spelt:
        check_size(len(frame))
        cells = {name: frame[:, i].to_list() for i, name in enumerate(columns)}
        return _from_edges(cells, [columns[i] for i in ends or (0, -1)], rows)
    raise ValueError(
        "A frame given as dag must be a square numeric adjacency matrix, or list edges in "
        f"columns 'from' and 'to', but this one has shape {frame.shape} and the columns "
        f"{list_names(columns)}. The data go to fit, not to dag."
    )


def _from_edges(cells: dict[Any, list], ends: Sequence, rows: str) -> Draft:
    """Read columns of which two hold the edges' ends, and others may hold their types."""
    if rows != "parents":
        raise ValueError(NO_MATRIX)
    draft, (parents, children) = Draft(), map(cells.pop, ends)
    check_size(len(parents))
    for parent, child, *others in zip(parents, children, *cells.values(), strict=True):
        attributes = dict(zip(cells, others, strict=True))
        draft.add_edge(check_node(parent), check_node(child), find_arrow(attributes), attributes)
    return draft


def from_adjacency(matrix: Any, names: Sequence, columns: Sequence, rows: str) -> Draft:
    """Read each entry other than zero as an edge, unless the entries are causal-learn's marks.

    The rows are called `names`, and `rows` says whether they are the parents or the children.
    """
    for labels in (columns, names):
        if twice := [name for name, count in Counter(labels).items() if count > 1]:
            raise ValueError(f"The adjacency matrix names {list_names(twice)} twice. Rename one.")
    if unmatched := set(names) ^ set(columns):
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
    place = {name: j for j, name in enumerate(columns)}
    own = np.array([place[name] for name in names], dtype=int)[entries.row]
    entries = sparse.coo_array((entries.data, (own, entries.col)), shape=entries.shape)
    if _has_end_marks(entries.tocsr()):
        if rows != "parents":
            raise ValueError(f"This matrix has causal-learn's marks, -1 and 1. {NO_MATRIX}")
        return from_end_marks(entries, columns)
    ends = (entries.row, entries.col) if rows == "parents" else (entries.col, entries.row)
    pairs = zip(*(end.tolist() for end in ends), strict=True)
    return Draft({node: {} for node in columns}, [(columns[i], columns[j]) for i, j in pairs])


def _has_end_marks(matrix: sparse.csr_array) -> bool:
    """Return whether each edge has a mark at both ends, which as weights would be a cycle."""
    marks, present = set(np.unique(matrix.data).tolist()), matrix.astype(bool)
    return bool(marks <= _END_MARKS.keys() and marks & {-1, 4} and not (present != present.T).nnz)


def from_end_marks(matrix: Any, names: Sequence) -> Draft:
    """Read causal-learn's matrix, in which ``i -> j`` has -1 at (i, j) and 1 at (j, i)."""
    draft, marks = Draft({name: {} for name in names}), dict(sparse.dok_array(matrix).items())
    for (i, j), mark in sorted(marks.items()):
        if i > j and (j, i) in marks:
            continue
        left, right = _END_MARKS.get(mark, "??")[0], _END_MARKS.get(marks.get((j, i), 0), "??")[1]
        draft.add_edge(names[i], names[j], f"{left}-{right}")
        if mark in (4, 5):
            draft.add_edge(names[i], names[j], "<->")
    return draft
