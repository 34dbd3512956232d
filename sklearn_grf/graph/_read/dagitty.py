"""dagitty's model code, and the two lists that it wrote before version 2.2.

The model code resembles DOT, but has other arrows, bare flags, and no keywords within a graph.
"""

import re
from urllib.parse import unquote

from sklearn_grf.graph._draft import Draft
from sklearn_grf.graph._read.tokens import QUOTED, Tokens, check_depth

_ARROW = re.compile(r"<->|<-@|@->|@-@|--@|@--|-->|<--|->|<-|--")
_WORD = re.compile(r"[\w.]+")
_TOKEN = re.compile(rf"({QUOTED}|{_ARROW.pattern}|{_WORD.pattern}|[^\s;,])", re.DOTALL)
_HEADING = re.compile(
    rf"(?is)\s*(?:strict\s+)?(dag|pdag|mag|pag|digraph|graph)\b\s*+(?:{QUOTED}|[\w.]++)?\s*+\{{"
)
_LATENT_FLAGS = ("latent", "l", "unobserved", "u")
# A name, whether it is an exposure, an outcome, adjusted, unobserved or none of those, and a place.
_OLD_NODE = re.compile(r"(\S++)[ \t]++([1EOAU]++)(?:[ \t]++@\S++)?")


def is_dagitty(text: str) -> bool:
    """Return whether a text has dagitty's heading, its older lists, or nodes and then an arrow."""
    if _HEADING.match(text) or _old_lists(text):
        return True
    bare = re.sub(rf"{QUOTED}|\[[^\[\]]*+\]|\{{[^{{}}]*+\}}", "x", text)
    return bool(re.match(r"(?:\s*+[\w.=]++(?: ++x)?+ *+[;\n])*+\s*+[^,;\t\n]*?(->|<-)", bare))


def parse_dagitty(text: str) -> Draft:
    """Parse ``dag { ... }``, or the statements alone, such as lines of ``a -> b``."""
    if lists := _old_lists(text):
        return _parse_old(*lists)
    heading, draft = _HEADING.match(text), Draft()
    if heading and heading[1].lower() in ("mag", "pag"):
        raise ValueError(
            f"The edges of a {heading[1].upper()} stand for ancestry, not for direct causes. "
            "Choose a DAG that it represents."
        )
    tokens = Tokens(text, _TOKEN, "dagitty code")
    if heading:
        tokens.end = heading.end() - 1
        tokens.take()
        _group(tokens, draft, 0)
    while tokens.next and not heading:
        _statement(tokens, draft, 0)
    if tokens.next:
        raise tokens.error("the end of the file")
    return draft


def _statement(tokens: Tokens, draft: Draft, depth: int) -> dict[str, None]:
    """Read an option of the graph, some nodes, or a chain of edges, and return the nodes met."""
    left = _group(tokens, draft, depth)
    met, options = dict(left), _options(tokens)
    for flag in filter(options.__contains__, _LATENT_FLAGS):
        for node in left:
            draft.add_node(node, {"latent": options[flag]})
    while _ARROW.fullmatch(tokens.next):
        arrow, right = tokens.take(), _group(tokens, draft, depth)
        draft.connect(left, right, arrow, _options(tokens))
        met |= (left := right)
    return met


def _group(tokens: Tokens, draft: Draft, depth: int) -> dict[str, None]:
    """Read one node, or statements in braces."""
    if tokens.skip("{"):
        check_depth(depth + 1)
        met: dict[str, None] = {}
        while not tokens.skip("}"):
            if not tokens.next:
                raise ValueError("The text must end with the '}' that closes the graph.")
            met |= _statement(tokens, draft, depth + 1)
        return met
    end, is_word, node = tokens.end, bool(_WORD.fullmatch(tokens.next)), _name(tokens, "a node")
    if tokens.skip("="):  # An option of the graph, such as bb="0,0,1,1".
        _value(tokens)
        return {}
    between = tokens.text[end : tokens.start]
    if not depth and is_word and _WORD.fullmatch(tokens.next) and not between.strip(" "):
        # dagitty would read two nodes, which is not what a list of arrows means by it.
        raise ValueError(f"Put a name that has spaces in double quotes: '{node} {tokens.next}'.")
    draft.add_node(node)
    return {node: None}


def _options(tokens: Tokens) -> dict[str, str]:
    options = {}
    while tokens.skip("["):
        while not tokens.skip("]"):
            key = _name(tokens, "an option or ']'").lower()
            options[key] = _value(tokens) if tokens.skip("=") else "true"
    return options


def _value(tokens: Tokens) -> str:
    sign = "-" if tokens.skip("-") else ""
    value = sign + _name(tokens, "a value")
    return value + "-" + _name(tokens, "an exponent") if tokens.skip("-") else value


def _name(tokens: Tokens, what: str) -> str:
    if tokens.next.startswith('"'):
        return tokens.take_quoted()
    if not _WORD.fullmatch(tokens.next):
        raise tokens.error(what)
    return tokens.take()


def _old_lists(text: str) -> tuple[dict[str, str], list[list[str]]] | None:
    """Split the older form into each node's status and, after a blank line, lists of children."""
    nodes, *rest = re.split(r"\n[ \t]*+\n", text.strip(), maxsplit=1)
    status = {}
    for line in nodes.splitlines():
        if not (match := _OLD_NODE.fullmatch(line.strip())):
            return None
        status[match[1]] = match[2]
    lines = [[w for w in line.split() if w[0] != "@"] for line in "".join(rest).splitlines()]
    # Without places, the nodes could also be edges into a node called A, E, O or U.
    is_certain = " @" in nodes or (rest and all(w in status for line in lines for w in line))
    return (status, [line for line in lines if line]) if is_certain else None


def _parse_old(status: dict[str, str], families: list[list[str]]) -> Draft:
    draft = Draft({unquote(name): {"latent": "U" in marks} for name, marks in status.items()})
    for parent, *children in families:
        if unknown := [name for name in [parent, *children] if name not in status]:
            raise ValueError(f"{unknown[0]!r} has an edge, but is not among the nodes above.")
        draft.connect([unquote(parent)], list(map(unquote, children)), "->")
    return draft
