"""Read a graph from a file. Each format is a function from text to a `Draft`."""

import os
import re
from pathlib import Path

import networkx as nx

from sklearn_grf.graph._read.bnlearn import parse_bif, parse_model_string
from sklearn_grf.graph._read.dagitty import parse_dagitty
from sklearn_grf.graph._read.delimited import parse_csv
from sklearn_grf.graph._read.dot import parse_dot
from sklearn_grf.graph._read.markup import parse_gml, parse_graphml
from sklearn_grf.graph._read.tetrad import parse_tetrad
from sklearn_grf.graph._validation import check_choice

# Several formats have no suffix of their own and all come as .txt, so each has a signature: a
# pattern that starts one of its lines. They are tried in this order, and the last matches any text.
_FORMATS = {
    "graphml": (parse_graphml, r"<.*graphml"),
    "tetrad": (parse_tetrad, r"Graph Nodes:"),
    "bif": (parse_bif, r"(network|variable)\s[^{}\n]*\s*\{"),
    "dot": (parse_dot, r"(?i:(strict\s+)?(di)?graph)\b[^{}\[,\n]*\s*\{"),
    "gml": (parse_gml, r"graph\s*\["),
    "modelstring": (parse_model_string, r"\A\s*\"?\[[^\"'{\[\],]*\]\s*(\[|\"?\s*\Z)"),
    "dagitty": (parse_dagitty, r"(dag|pdag|mag|pag)\b[^{}\n]*\s*\{|\A[^,;\t\n]*(->|<-)"),
    "csv": (parse_csv, r""),
}


def read_dag(
    path: str | os.PathLike, *, format: str | None = None, header: bool | None = None
) -> nx.DiGraph:
    """Read a directed acyclic graph from a file.

    Parameters
    ----------
    path : str or path-like
        A text file in UTF-8.
    format : str or None, default=None
        ``"csv"`` (an edge list, or an adjacency matrix whose rows are the parents), ``"dot"``,
        ``"graphml"``, ``"gml"``, ``"dagitty"``, ``"bif"``, ``"modelstring"`` (bnlearn's) or
        ``"tetrad"``. None tells them apart by the file's content.
    header : bool or None, default=None
        Whether the first row of an edge list is a header. It is needed only where the header is
        not a usual one such as ``from,to`` and the rows leave it in doubt; an error then says so.

    Returns
    -------
    networkx.DiGraph
        Nodes that the file marks as hidden have the attribute ``latent=True``, and so has the
        common parent ``U_a_b`` that stands for a bidirected edge ``a <-> b``. Nodes are strings,
        unless the file numbers them all from 0: then they are integers, the columns' positions.

    Raises
    ------
    ValueError
        If the file is malformed, or has a cycle or an edge without a direction.
    """
    if format is not None:
        check_choice("format", format, _FORMATS)
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not text in UTF-8. Save it as such ('CSV UTF-8' in a spreadsheet)."
        ) from error
    if not text.strip():
        raise ValueError(f"{path} is empty. For a graph without edges, pass dag=[].")

    format = format or next(
        name
        for name, (_, signature) in _FORMATS.items()
        if re.search(rf"^[ \t]*(?:{signature})", text, re.MULTILINE)
    )
    parse, _ = _FORMATS[format]
    try:
        return (parse_csv(text, header) if format == "csv" else parse(text)).finish()
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as {format}. {error}") from error
