"""Read a graph from a file. Each format is a function from text to a `Draft`."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import networkx as nx

from sklearn_grf.graph._draft import Draft
from sklearn_grf.graph._read.bnlearn import parse_bif, parse_model_string
from sklearn_grf.graph._read.dagitty import is_dagitty, parse_dagitty
from sklearn_grf.graph._read.delimited import parse_csv
from sklearn_grf.graph._read.dot import COMMENT, parse_dot
from sklearn_grf.graph._read.gml import parse_gml
from sklearn_grf.graph._read.graphml import parse_graphml
from sklearn_grf.graph._read.tetrad import parse_tetrad
from sklearn_grf.graph._read.tokens import QUOTED
from sklearn_grf.graph._tables import NO_MATRIX, ROWS
from sklearn_grf.graph._validation import check_choice, check_size

#: Room for a list of as many edges as a graph may have, or for a matrix of 5,000 nodes.
MAX_FILE_BYTES = 64_000_000


class _Format(NamedTuple):
    parse: Callable[..., Draft]
    matches: Callable[[str], object]
    edge_marks: tuple[str, ...]  # One of these stands in the text for each edge.


def _starts(pattern: str) -> Callable[[str], object]:
    """Return a test of whether a text begins with a pattern, after any comments."""
    return re.compile(rf"(?:\s++|{COMMENT})*+(?:{pattern})").match


# Several formats have no suffix of their own and all come as .txt, so they are told apart by their
# content. They are tried in this order, and the last matches any text.
_FORMATS = {
    "graphml": _Format(parse_graphml, _starts(r"<(?:\?xml|!|(\w+:)?graphml)"), ("<edge ",)),
    "tetrad": _Format(parse_tetrad, re.compile(r"Graph Nodes:[ \t]*+\n").search, ("->",)),
    "bif": _Format(parse_bif, _starts(r"(network|variable)\s[^{}\n]*+\s*+\{"), ()),
    "dot": _Format(
        parse_dot,
        _starts(
            rf"(?i:(strict\s+)?(di)?graph)\b(?:{QUOTED}|[^{{}}\[,\n])*+(?:\s++|{COMMENT})*+\{{"
        ),
        ("->",),
    ),
    "gml": _Format(
        parse_gml, _starts(r'(?:\w++\s++(?:"[^"]*+"|[-\d.]++)\s++)*+graph\s*+\['), ("source ",)
    ),
    "modelstring": _Format(
        parse_model_string, _starts(r"\"?\[[^\"'{\[\],]*+\]\s*+(\[|\"?\s*+\Z)"), (":", "|")
    ),
    "dagitty": _Format(parse_dagitty, is_dagitty, ("->", "<- ")),
    "csv": _Format(parse_csv, bool, ()),
}
# Pajek's, LEDA's and LGL's files, which igraph also writes, could pass for lists of edges.
_NOT_READ = re.compile(
    r"(?i)\*(vertices|network) |LEDA\.GRAPH|(# \S++\n([^\s#\d][^\s,;|]*+( [-\d.e]++)?\n)*+)++\Z"
)


def read_dag(
    path: str | os.PathLike,
    *,
    format: str | None = None,
    header: bool | None = None,
    rows: str = "parents",
) -> nx.DiGraph:
    """Read a directed acyclic graph from a file.

    Parameters
    ----------
    path : str or path-like
        A text file in UTF-8, of at most 64 MB and nested at most 100 levels deep.
    format : str or None, default=None
        ``"csv"`` (an edge list or an adjacency matrix), ``"dot"``, ``"graphml"``, ``"gml"``,
        ``"dagitty"``, ``"bif"``, ``"modelstring"`` (bnlearn's) or ``"tetrad"``. None tells them
        apart by the file's content.
    header : bool or None, default=None
        Whether the first row of an edge list is a header. It is needed only where the header is
        not a usual one such as ``from,to`` and the rows leave it in doubt; an error then says so.
    rows : {"parents", "children"}, default="parents"
        What the rows of an adjacency matrix are. In lingam's and pcalg's they are the children.

    Returns
    -------
    networkx.DiGraph
        Nodes that the file marks as hidden have the attribute ``latent=True``, and so has the
        common parent ``U_a_b`` that stands for a bidirected edge ``a <-> b``. Nodes are strings,
        unless the file numbers them from 0: then they are integers, which meet the columns that
        have those numbers as names, or else the columns at those positions.

    Raises
    ------
    ValueError
        If the file is malformed or past a limit, or has a cycle or an edge without a direction.
    """
    if format is not None:
        check_choice("format", format, _FORMATS)
    check_choice("rows", rows, ROWS)
    text = _read_text(path)
    if format is None and _NOT_READ.match(text):
        raise ValueError(f"{path} is in Pajek's, LEDA's or LGL's format. Write it as GraphML.")
    format = format or next(name for name, own in _FORMATS.items() if own.matches(text))
    parse, _, edge_marks = _FORMATS[format]
    try:
        if format != "csv" and rows != "parents":
            raise ValueError(NO_MATRIX)
        check_size(sum(map(text.count, edge_marks)), "The file")
        return (parse(text, header, rows) if format == "csv" else parse(text)).finish_file()
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as {format}. {error}") from error


def _read_text(path: str | os.PathLike) -> str:
    with Path(path).open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(
            f"{path} is above the limit of {MAX_FILE_BYTES // 10**6} MB for a graph file. Save "
            "the edges alone, as lines of parent,child."
        )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not text in UTF-8. Save it as such ('CSV UTF-8' in a spreadsheet)."
        ) from error
    if not text.strip():
        raise ValueError(f"{path} is empty. For a graph without edges, pass dag=[].")
    return text
