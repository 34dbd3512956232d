"""GML, through networkx, with the arrowheads and groups that yEd draws."""

import re

import networkx as nx

from sklearn_grf.graph._draft import Draft, drawn_arrow, find_arrow
from sklearn_grf.graph._read.graphml import check_ends
from sklearn_grf.graph._read.tokens import check_depth

_ARROWS = {"last": "->", "first": "<-", "both": "<->", "none": "--"}


def parse_gml(text: str) -> Draft:
    """Parse GML."""
    graph, draft, groups = _parse(text), Draft(), set()
    for node, attributes in graph.nodes(data=True):
        if attributes.get("isGroup"):
            groups.add(str(node))
        else:
            own = {key: str(value) for key, value in attributes.items()}
            draft.add_node(str(node), own)
    is_from_yed = bool(re.match(r'\s*Creator\s+"yFiles', text))
    for source, target, attributes in graph.edges(data=True):
        check_ends(draft, groups, ends := (str(source), str(target)))
        drawn = attributes["graphics"] if isinstance(attributes.get("graphics"), dict) else {}
        if not graph.is_directed():
            raise ValueError(
                "The graph is undirected, with edges such as {} -- {}. If each edge runs from its "
                "source to its target, write 'directed 1'.".format(*map(draft.describe, ends))
            )
        if drawn.get("arrow") in tuple(_ARROWS):
            arrow = _ARROWS[drawn["arrow"]]
        elif is_from_yed or {"sourceArrow", "targetArrow"} & drawn.keys():
            shapes = (str(drawn.get(end, "none")) for end in ("sourceArrow", "targetArrow"))
            arrow = drawn_arrow(*shapes)
        else:
            arrow = find_arrow(attributes)
        draft.add_edge(*ends, arrow, attributes)
    return draft


def _parse(text: str) -> nx.MultiGraph:
    """Bring the text into the narrower form that networkx takes, and parse it."""
    depth, parts = 0, []
    for token in re.finditer(r'"[^"]*+"?|#[^\n]*|[\[\]]|[^"#\[\]]++', text):
        check_depth(depth := depth + (token[0] == "[") - (token[0] == "]"))
        if token[0] == "[" and depth == 1:
            parts.append("[ multigraph 1 ")  # Two nodes may have a directed and a bidirected edge.
        elif token[0][0] != "#":
            parts.append(token[0].replace("\n", " ") if token[0][0] == '"' else token[0])
    try:
        return nx.parse_gml("".join(parts), label=None)
    except (nx.NetworkXError, AttributeError, IndexError, TypeError) as error:
        raise ValueError(f"networkx reports: {str(error)[:200]}") from error
