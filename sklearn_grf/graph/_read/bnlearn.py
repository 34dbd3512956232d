"""bnlearn's formats: model strings, and BIF, of which only the graph is read."""

import re

from sklearn_grf.graph._read.draft import Draft

_NAME = r'"[^"]*"|[^\s,|"(){}]+'


def parse_bif(text: str) -> Draft:
    """Parse the ``variable`` and ``probability`` headings of the Bayesian Interchange Format."""
    # Quoted text is matched too, and put back, since it may hold what looks like a comment.
    text = re.sub(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', r"\1", text, flags=re.DOTALL)
    variables = [name.strip('"') for name in re.findall(rf"\bvariable\s+({_NAME})\s*\{{", text)]
    # The child comes first. The older dialect has no bar or commas after it.
    families = [
        [name.strip('"') for name in re.findall(_NAME, family)]
        for family in re.findall(r"\bprobability\s*\(([^{}]*)\)\s*\{", text)
    ]
    draft = _from_families(families)
    if odd := sorted(set(variables) ^ set(draft.nodes)):
        raise ValueError(f"{odd[0]!r} needs both a 'variable' block and a 'probability' block.")
    return draft


def parse_model_string(text: str) -> Draft:
    """Parse ``[a][b][c|a:b]``."""
    term = r"\[([^\[\]|]+)(?:\|([^\[\]|]+))?\]"
    text = text.strip().strip('"')
    if rest := re.sub(term, " ", text).strip():
        raise ValueError(f"Expected terms such as [a] and [c|a:b], but found {rest[:40]!r}.")
    return _from_families(
        [
            [name.strip() for name in [child, *parents.split(":")] if name.strip()]
            for child, parents in re.findall(term, text)
        ]
    )


def _from_families(families: list[list[str]]) -> Draft:
    """Build a graph from lists of a child and then its parents, one for each node."""
    if not families or not all(families):
        raise ValueError("Expected a list of nodes, each with its name and its parents.")
    draft = Draft()
    for child, *_ in families:
        if child in draft.nodes:
            raise ValueError(f"The parents of {child!r} are given twice. Keep one entry.")
        draft.add_node(child)
    for child, *parents in families:
        for parent in parents:
            if parent not in draft.nodes:
                raise ValueError(
                    f"{parent!r}, a parent of {child!r}, has no entry of its own. Add one, or "
                    "correct the name."
                )
            draft.add_edge(parent, child)
    return draft
