"""bnlearn's formats: model strings, and BIF, of which only the graph is read."""

import re
from collections.abc import Iterator

from sklearn_grf.graph._draft import Draft
from sklearn_grf.graph._read.tokens import check_depth
from sklearn_grf.graph._validation import check_size

_QUOTED = r'"[^"\n]*+"'
_NAME = rf'{_QUOTED}|[^\s,|"]+'
# Quoted text is matched too, since it may hold what looks like a comment or a brace.
_COMMENT = re.compile(rf"({_QUOTED})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BLOCK = re.compile(rf"((?:{_QUOTED}|[^{{}}])*+)([{{}}]|\Z)")


def parse_bif(text: str) -> Draft:
    """Parse the ``variable`` and ``probability`` headings of the Bayesian Interchange Format."""
    variables, families = set(), []
    for heading in _headings(_COMMENT.sub(r"\1", text)):
        if variable := re.fullmatch(r"variable\s(.+)", heading, re.DOTALL):
            variables.add(variable[1].strip().strip('"'))
        elif family := re.fullmatch(r"probability\s*+\((.*)\)", heading, re.DOTALL):
            families.append(family[1].strip())
        elif not heading.startswith("network"):
            raise ValueError(
                f"Expected 'variable a' or 'probability ( b | a )', but found {heading[:60]!r}."
            )

    def names(family: str) -> list[str]:
        # The child comes first. The older dialect has no bar or commas after it.
        parted = [name.strip() for name in re.split("[|,]", family)]
        if variables.issuperset(parted):
            return parted
        return [name.strip('"') for name in re.findall(_NAME, family)]

    check_size(sum(family.count(",") + family.count("|") for family in families))
    draft = _from_families(list(map(names, families)))
    if odd := sorted(variables ^ set(draft.nodes)):
        raise ValueError(f"{odd[0]!r} needs both a 'variable' block and a 'probability' block.")
    return draft


def _headings(text: str) -> Iterator[str]:
    """Yield what stands before each outermost pair of braces."""
    depth = 0
    for block in _BLOCK.finditer(text):
        before, brace = block[1].strip(" \t\n;"), block[2]
        if not depth and brace == "{":
            yield before
        elif (not depth and (before or brace)) or (depth and not brace):
            raise ValueError(f"The braces do not pair up, near {before[-60:] + brace!r}.")
        check_depth(depth := depth + (brace == "{") - (brace == "}"))


def parse_model_string(text: str) -> Draft:
    """Parse ``[a][b][c|a:b]``."""
    term = r"\[([^\[\]|]++)(?:\|([^\[\]|]++))?\]"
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
