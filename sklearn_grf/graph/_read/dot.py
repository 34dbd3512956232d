"""Graphviz's DOT, through pydot. networkx's own converter drops the edges inside subgraphs."""

import re
from collections.abc import Mapping
from typing import Any

from sklearn_grf.graph._read.draft import Draft

_QUOTED = r'"(?:[^"\\]|\\.)*"'


def parse_dot(text: str) -> Draft:
    """Parse DOT, reading each edge as it would be drawn."""
    # Importing the parser builds its grammar, which only this format should pay for.
    import pyparsing
    from pydot.dot_parser import GraphParser

    try:
        graphs = GraphParser.parser.parse_string(text, parse_all=True)
    except pyparsing.ParseException as error:
        raise ValueError(
            f"Line {error.lineno} is not valid DOT: {error.line.strip()!r}. Check the braces, "
            "and put names with spaces or punctuation in double quotes."
        ) from error
    if len(graphs) > 1:
        raise ValueError(f"The file holds {len(graphs)} graphs. Keep one.")
    graph = graphs[0]
    # pydot takes '--' in a digraph, and forgets that it was not '->'.
    bare = re.sub(
        rf"{_QUOTED}|//[^\n]*|#[^\n]*|/\*.*?\*/|=\s*<.*?>\s*[,;\]]",
        lambda m: m[0].replace("--", ""),
        text,
        flags=re.S,
    )
    if graph.get_type() == "digraph" and (edge := re.search(r"[^\s;{]*\s*--\s*[^\s;}]*", bare)):
        raise ValueError(f"The edge {edge[0]} is undirected. Give every edge a direction.")
    draft = Draft()
    _walk(
        graph.obj_dict, draft, {}, {"dir": "forward" if graph.get_type() == "digraph" else "none"}
    )
    return draft


def _walk(graph: Mapping, draft: Draft, node_defaults: dict, edge_defaults: dict) -> list[str]:
    """Add the statements of a graph or subgraph in their order, and return the nodes met."""
    defaults = {"node": dict(node_defaults), "edge": dict(edge_defaults), "graph": {}}
    statements = [
        s for kind in ("nodes", "edges", "subgraphs") for same in graph[kind].values() for s in same
    ]

    def nodes_of(end: Any) -> list[str]:
        if isinstance(end, Mapping):
            return _walk(end, draft, defaults["node"], defaults["edge"])
        node = _unquote(re.match(rf"{_QUOTED}|[^:]*", str(end))[0])  # type: ignore[index]
        if node not in draft.nodes:
            draft.add_node(node, defaults["node"])
        return [node]

    met = []
    for statement in sorted(statements, key=lambda statement: statement["sequence"]):
        attributes = {
            key: "true" if value is None else _unquote(str(value))
            for key, value in statement["attributes"].items()
        }
        attributes = {key: value for key, value in attributes.items() if value != r"\N"}
        if statement["type"] == "edge":
            tails, heads = map(nodes_of, statement["points"])
            met += tails + heads
            style = defaults["edge"] | attributes
            if "invis" not in style.get("style", ""):  # Such edges only steer the layout.
                for tail in tails:
                    for head in heads:
                        draft.add_edge(tail, head, _arrow(style))
        elif statement["type"] != "node":
            met += nodes_of(statement)
        elif statement["name"] in defaults:
            defaults[statement["name"]].update(attributes)
        else:
            met += nodes_of(statement["name"])
            draft.add_node(met[-1], attributes)
    return met


def _arrow(style: Mapping[str, str]) -> str:
    """Spell an edge as Tetrad would, from the marks that are drawn at its two ends."""

    def mark(end: str, direction: str, point: str) -> str:
        shape = style.get(end, "normal") if style["dir"] in (direction, "both") else "none"
        return {"none": "-", "odot": "o"}.get(shape, point)

    return f"{mark('arrowtail', 'back', '<')}-{mark('arrowhead', 'forward', '>')}"


def _unquote(text: str) -> str:
    return text[1:-1].replace('\\"', '"') if text.startswith('"') else text
