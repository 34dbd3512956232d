"""The text that Tetrad and causal-learn write for a graph."""

import re

from sklearn_grf.graph._draft import Draft

_ARROW = re.compile(r" ([-<o]-[->o]) ")
# What may follow an edge's second node: its properties, and its frequencies in a bootstrap.
_PROPERTIES = ("dd", "nl", "pd", "pl")


def parse_tetrad(text: str) -> Draft:
    """Parse the sections ``Graph Nodes:`` and ``Graph Edges:``, and skip the others."""
    _, *parts = re.split(r"^[ \t]*+([A-Z][^\n:]*+):[ \t]*+$", text, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    if not {"Graph Nodes", "Graph Edges"} <= sections.keys():
        raise ValueError("Expected the lines 'Graph Nodes:' and 'Graph Edges:'.")

    draft, listed = Draft(), sections["Graph Nodes"]
    # Successive versions of Tetrad have parted the names by spaces, commas and semicolons.
    separator = next((mark for mark in ";," if mark in listed), " ")
    for name in filter(None, map(_name, re.split(rf"[{separator}\n]", listed))):
        hidden = re.fullmatch(r"\((.+)\)", name)
        draft.add_node(hidden[1] if hidden else name, {"latent": bool(hidden)})
    for line in filter(None, map(_name, sections["Graph Edges"].splitlines())):
        parts = _ARROW.split(re.sub(r"^\d+\. ", "", line), maxsplit=1)
        if len(parts) < 3:
            raise ValueError(f"Expected an edge such as '1. a --> b', but found {line[:80]!r}.")
        left, arrow, right = _name(parts[0]), parts[1], _name(parts[2])
        if right not in draft.nodes:
            right = _name(re.split(r" \[(?:no edge|[^\[\]]* [-<o]-[->o] )", right)[0])
        for _ in _PROPERTIES:
            if right not in draft.nodes and right.rpartition(" ")[2] in _PROPERTIES:
                right = _name(right.rpartition(" ")[0])
        if unknown := [name for name in (left, right) if name not in draft.nodes]:
            raise ValueError(
                f"{unknown[0][:80]!r}, in {line[:80]!r}, is not listed under 'Graph Nodes:'."
            )
        draft.add_edge(left, right, arrow)
    return draft


def _name(text: str) -> str:
    return " ".join(text.replace('"', "").split())
