"""dagitty's model code. It resembles DOT, but DOT's parsers reject its arrows and bare flags."""

import re
from collections import deque

from sklearn_grf.graph._read.draft import Draft

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ARROW = r"<->|<-@|@->|@-@|--@|@--|-->|<--|->|<-|--"
_NAME = rf"{_QUOTED}|[\w.]+"
_OPTIONS = rf"\[(?:{_QUOTED}|[^\]\"])*\]"


def parse_dagitty(text: str) -> Draft:
    """Parse ``dag { ... }``, or the statements alone, such as lines of ``a -> b``."""
    wrapped = re.fullmatch(rf"\s*(dag|pdag|mag|pag)\b\s*(?:{_NAME})?\s*\{{(.*)\}}\s*", text, re.S)
    if wrapped and wrapped[1] in ("mag", "pag"):
        raise ValueError(
            f"The edges of a {wrapped[1].upper()} stand for ancestry, not for direct causes. "
            "Choose a DAG that it represents."
        )
    if not wrapped and re.match(r"\s*(dag|pdag|mag|pag)\s*\{", text):
        raise ValueError("The text must end with the '}' that closes the graph.")
    body = wrapped[2] if wrapped else text
    if not wrapped and (
        words := re.search(r"[\w.]+ +[\w.]+", re.sub(rf"{_OPTIONS}|{_QUOTED}|\{{.*?\}}", ";", body))
    ):
        # dagitty would read two nodes, which is not what a list of arrows means by it.
        raise ValueError(f"Put a name that has spaces in double quotes: {words[0]!r}.")
    tokens = deque(re.findall(rf"{_OPTIONS}|{_ARROW}|{_NAME}|[^\s;,]", body))
    tokens.append("}")
    draft = Draft()
    _statements(tokens, draft)
    if tokens:
        raise ValueError("There is a '}' too many.")
    return draft


def _statements(tokens: deque[str], draft: Draft) -> list[str]:
    """Read up to the closing brace, and return the nodes that were met."""
    met = []
    while _peek(tokens) != "}":
        if len(tokens) > 3 and tokens[1] == "=":  # An option of the graph, such as bb="0,0,1,1".
            for _ in range(3):
                tokens.popleft()
            continue
        left = _group(tokens, draft)
        met += left
        if _peek(tokens).startswith("["):
            flags = re.findall(r"\w+", re.sub(rf"=\s*(?:{_NAME})", "", tokens.popleft()))
            for node in left:
                draft.add_node(node, dict.fromkeys(flags, True))
        while re.fullmatch(_ARROW, _peek(tokens)):
            arrow, right = tokens.popleft(), _group(tokens, draft)
            for one in left:
                for other in right:
                    draft.add_edge(one, other, arrow)
            met += right
            left = right
            if _peek(tokens).startswith("["):  # These options belong to the edge.
                tokens.popleft()
    tokens.popleft()
    return met


def _group(tokens: deque[str], draft: Draft) -> list[str]:
    """Read one node, or several in braces."""
    token = tokens.popleft()
    if token == "{":
        return _statements(tokens, draft)
    if not re.fullmatch(_NAME, token):
        raise ValueError(
            f"Expected a node, but found {token!r}. Put a name that has punctuation in double "
            "quotes, and end every arrow at a node."
        )
    node = token[1:-1].replace('\\"', '"') if token.startswith('"') else token
    draft.add_node(node)
    return [node]


def _peek(tokens: deque[str]) -> str:
    if not tokens:
        raise ValueError("A '{' is never closed.")
    return tokens[0]
