"""Edge lists and adjacency matrices, as spreadsheets, pandas and R save them."""

import csv
import io
import re
import unicodedata
import warnings
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from sklearn_grf.graph._read.draft import Draft
from sklearn_grf.graph._tables import find_edge_columns, from_adjacency

_WORDS = {"": 0.0, "false": 0.0, "true": 1.0}
_ARROW = re.compile(r"[-<o]-[->o]|->|<-|--")
_EDGE_KINDS = {"undirected": "--", "bidirected": "<->"}


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def __str__(self) -> str:
        return f"Line {self.line} ({', '.join(self.cells)[:60]})"

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


def parse_csv(text: str, header: bool | None = None) -> Draft:
    """Parse an edge list or an adjacency matrix."""
    rows = _rows(text)
    # Titles, lines of one cell, may stand above a header.
    table = list(dropwhile(lambda row: row.n_filled < 2, rows))
    if not table:
        raise ValueError("No line has two cells. Write one edge a line, as parent,child.")
    ends = find_edge_columns(table[0].cells)
    matrix = None if ends and len(table[0].cells) == 2 else _matrix(table)
    if matrix is not None:
        return matrix
    if ends and header is not False:
        names, body = table[0].cells, table[1:]
        # R's write.table numbers the rows, and gives those numbers no heading.
        if all(
            row.n_filled > len(names) and row.cells[0] == str(i) for i, row in enumerate(body, 1)
        ):
            body = [_Row(row.line, row.cells[1:]) for row in body]
        return _edges(body, ends, names)
    if len(table[0].cells) > 2 and not _ARROW.fullmatch(table[0].cells[1]):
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

    def split(delimiter: str) -> list[_Row]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise ValueError(f"Line {reader.line_num}: {error}. Check its quotes.") from error
        return [row for row in rows if row.n_filled]

    def n_split(rows: list[_Row]) -> int:
        return sum(len(row.cells) > 1 for row in rows)

    # Names hold spaces and commas more often than tabs or semicolons, so those come last.
    rows = max(map(split, "\t;|,"), key=n_split)
    if not n_split(rows):
        rows = split(" ")
    used = sorted({i for row in rows for i, cell in enumerate(row.cells) if cell})
    return [_Row(row.line, [row.cells[i] for i in used if i < len(row.cells)]) for row in rows]


def _number(cell: str) -> float | None:
    try:
        return _WORDS[cell.lower()] if cell.lower() in _WORDS else float(cell.replace(",", "."))
    except ValueError:
        return None


def _matrix(table: list[_Row]) -> Draft | None:
    """Read the table as an adjacency matrix, if it has the shape of one."""
    first, body = table[0].cells, table[1:]
    n_nodes = len(body)
    # Every DAG has a childless node, a row of zeros, which as an edge would be a self loop.
    if len(table[-1].cells) <= 2 and not any(
        list(map(_number, row.cells)) == [0, 0] for row in table
    ):
        return None
    if len(first) == len(table) and first[0] and _number(first[0]) is not None:
        body = table
        parents = children = [str(i) for i in range(len(table))]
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

    entries = []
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
    graph = from_adjacency(np.array(entries), parents, children)
    return Draft({node: {} for node in graph}, list(graph.edges))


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
        others = [_EDGE_KINDS.get(c.lower(), c) for i, c in enumerate(row.cells) if i not in ends]
        arrow = next(filter(_ARROW.fullmatch, others), "->")
        draft.add_edge(row.cells[ends[0]], row.cells[ends[1]], arrow)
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
