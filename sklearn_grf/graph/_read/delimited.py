"""Edge lists and adjacency matrices, as spreadsheets, pandas and R save them."""

import csv
import io
import re
import unicodedata
import warnings
from functools import lru_cache
from itertools import compress, count, dropwhile, islice
from typing import NamedTuple

import numpy as np

from sklearn_grf.graph._draft import ARROW, Draft, find_arrow
from sklearn_grf.graph._tables import NO_MATRIX, find_edge_columns, from_adjacency
from sklearn_grf.graph._validation import MAX_EDGES, check_size

_WORDS = {"": 0.0, "false": 0.0, "true": 1.0}
# The delimiter is the one that splits most of this many lines.
_N_TRIAL_LINES = 1000
# Besides its edges, a list may have a header, a title and comments.
_MAX_LINES = MAX_EDGES + 1000


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def __str__(self) -> str:
        return f"Line {self.line} ({', '.join(self.cells)[:60]})"

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


def parse_csv(text: str, header: bool | None, matrix_rows: str) -> Draft:
    """Parse an edge list, or an adjacency matrix whose rows are the parents or the children."""
    if (n_lines := text.count("\n") - text.count("\n\n")) > _MAX_LINES:
        check_size(n_lines - 1, "The file")
    rows = _rows(text)
    # Titles, lines of one cell, may stand above a header.
    table = list(dropwhile(lambda row: row.n_filled < 2, rows))
    if not table:
        raise ValueError("No line has two cells. Write one edge a line, as parent,child.")
    ends = find_edge_columns(table[0].cells)
    matrix = None if ends and len(table[0].cells) == 2 else _matrix(table, matrix_rows)
    if matrix is not None:
        return matrix
    if matrix_rows != "parents":
        raise ValueError(NO_MATRIX)
    if ends and header is not False:
        names, body = table[0].cells, table[1:]
        # R's write.table numbers the rows, and gives those numbers no heading.
        if all(
            row.n_filled > len(names) and row.cells[0] == str(i) for i, row in enumerate(body, 1)
        ):
            body = [_Row(row.line, row.cells[1:]) for row in body]
        return _edges(body, ends, names)
    if len(table[0].cells) > 2 and not ARROW.fullmatch(table[0].cells[1]):
        raise ValueError(
            f"{table[0]} has {len(table[0].cells)} cells, and {len(table) - 1} rows follow. An "
            "edge list with more than two columns needs a header with 'from' and 'to'; an "
            "adjacency matrix needs one row for each column, with 0 for no edge, and nothing else."
        )
    if header is None:
        _check_first_row_is_an_edge(table)
    return _edges(table[1:] if header else rows, (0, len(table[0].cells) - 1), None)


def _rows(text: str) -> list[_Row]:
    """Split the text into cells, without blank rows, blank columns and comments."""
    text = re.sub(r"^# .*|\Asep=.$", "", text, flags=re.MULTILINE)

    def split(delimiter: str, n_lines: int | None = None) -> list[_Row]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = islice(filter(any, reader), n_lines)
            rows = [_Row(reader.line_num, list(map(str.strip, cells))) for cells in lines]
        except csv.Error as error:
            raise ValueError(f"Line {reader.line_num}: {error}. Check its quotes.") from error
        return [row for row in rows if any(row.cells)]

    def n_split(delimiter: str) -> int:
        return sum(len(row.cells) > 1 for row in split(delimiter, _N_TRIAL_LINES))

    # Names hold spaces and commas more often than tabs or semicolons, so those come last.
    delimiter = max("\t;|,", key=n_split)
    rows = split(delimiter if n_split(delimiter) else " ")
    filled = {i for row in rows for i in compress(count(), row.cells)}
    used = [i in filled for i in range(max(filled, default=0) + 1)]
    return [_Row(row.line, list(compress(row.cells, used))) for row in rows]


@lru_cache(maxsize=64)  # A matrix repeats a few entries millions of times.
def _number(cell: str) -> float | None:
    try:
        return _WORDS[cell.lower()] if cell.lower() in _WORDS else float(cell.replace(",", "."))
    except ValueError:
        return None


def _matrix(table: list[_Row], rows: str) -> Draft | None:
    """Read the table as an adjacency matrix, if it has the shape of one."""
    first, body = table[0].cells, table[1:]
    n_nodes = len(body)
    # Every DAG has a childless node, a row of zeros, which as an edge would be a self loop.
    # In causal-learn's matrix, a parent's row has -1.
    if len(table[-1].cells) <= 2 and not any(
        list(map(_number, row.cells)) in ([0, 0], [0, -1], [-1, 0]) for row in table
    ):
        return None
    parents: list
    children: list
    if len(first) == len(table) and first[0] and _number(first[0]) is not None:
        body = table
        parents = children = list(range(len(table)))
    elif len(first) == n_nodes and len(body[0].cells) == n_nodes:
        parents = children = first
    elif len(first) in (n_nodes, n_nodes + 1) and body and all(row.cells[0] for row in body):
        # R leaves the corner out.
        parents, children = [row.cells[0] for row in body], first[-n_nodes:]
        body = [_Row(row.line, row.cells[1:]) for row in body]
    else:
        return None
    if find_edge_columns(first) and any(
        _number(cell) is None for row in body for cell in row.cells
    ):
        return None

    entries, n_edges = [], 0
    for row in body:
        if len(row.cells) != len(children):
            raise ValueError(f"{row} has {len(row.cells)} entries for {len(children)} nodes.")
        entries.append(list(map(_number, row.cells)))
        if None in entries[-1]:
            raise ValueError(
                f"Line {row.line} has {row.cells[entries[-1].index(None)]!r}, but an adjacency "
                "matrix has one row for each column, and besides their names only numbers, with "
                "0 for no edge. If this is an edge list, give it a header with 'from' and 'to'."
            )
        n_edges += len(children) - entries[-1].count(0)
        check_size(n_edges, "The part of the graph read so far")
    return from_adjacency(np.array(entries), parents, children, rows)


def _check_first_row_is_an_edge(table: list[_Row]) -> None:
    later = {cell for row in table[1:] for cell in row.cells}
    if later and later.isdisjoint(table[0].cells):
        raise ValueError(
            f"{table[0]} could be a header or an edge: its names occur nowhere else. Start the "
            "file with the line from,to, or call read_dag with header=True or header=False."
        )


def _edges(rows: list[_Row], ends: tuple[int, int], header: list[str] | None) -> Draft:
    draft = Draft()
    for row in rows:
        if row.cells == header:  # Files that were joined repeat it.
            continue
        if len(row.cells) <= max(ends) or not all(row.cells[i] for i in ends):
            raise ValueError(
                f"{row} lacks a parent or a child. Remove it: a node without edges need not be "
                "listed."
            )
        if any(row.cells[len(header) if header else max(ends) + 1 :]):
            raise ValueError(f"{row} has too many cells. Write one edge a line.")
        cells = enumerate(row.cells[: len(header)] if header else row.cells)
        others = {header[i] or i if header else i: cell for i, cell in cells if i not in ends}
        draft.add_edge(row.cells[ends[0]], row.cells[ends[1]], find_arrow(others), others)
    _warn_of_lookalikes(list(draft.nodes))
    return draft


def _warn_of_lookalikes(nodes: list[str]) -> None:
    """An edge list repeats each name, so one slip splits a node. But x and X may both be meant."""
    first: dict[str, str] = {}
    for node in nodes:
        key = " ".join(unicodedata.normalize("NFKC", node).casefold().rstrip(".").split())
        if first.setdefault(key, node) != node:
            warnings.warn(
                f"The edge list has both {first[key]!a} and {node!a}, which are read as two "
                "nodes. If they are one, spell it one way.",
                stacklevel=5,
            )
