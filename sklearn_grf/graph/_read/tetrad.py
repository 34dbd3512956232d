"""The text that Tetrad and causal-learn write for a graph."""

import re

from sklearn_grf.graph._read.draft import Draft


def parse_tetrad(text: str) -> Draft:
    """Parse the sections ``Graph Nodes:`` and ``Graph Edges:``, and skip the others."""
    _, *parts = re.split(r"^[ \t]*([A-Z][^\n:]*):[ \t]*$", text, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    if not {"Graph Nodes", "Graph Edges"} <= sections.keys():
        raise ValueError("Expected the lines 'Graph Nodes:' and 'Graph Edges:'.")

    draft = Draft()
    for name in re.findall(r"[^;,\s]+", sections["Graph Nodes"]):
        hidden = re.fullmatch(r"\((.+)\)", name)
        draft.add_node(hidden[1] if hidden else name, {"latent": bool(hidden)})
    for line in filter(str.strip, sections["Graph Edges"].splitlines()):
        edge = re.match(r"\s*(?:\d+\.\s+)?(\S+)\s+([-<o]-[->o])\s+(\S+)", line)
        if not edge:
            raise ValueError(f"Expected an edge such as '1. a --> b', but found {line!r}.")
        left, arrow, right = edge.groups()
        if unknown := [name for name in (left, right) if name not in draft.nodes]:
            raise ValueError(f"{unknown[0]!r}, in {line!r}, is not listed under 'Graph Nodes:'.")
        draft.add_edge(left, right, arrow)
    return draft
