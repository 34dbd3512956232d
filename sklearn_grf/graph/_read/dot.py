"""Graphviz's DOT, by recursive descent on its grammar.

    graph     : [strict] (graph | digraph) [ID] '{' statement* '}'
    statement : (ID '=' ID | (graph | node | edge) attributes | end (arrow end)* attributes) [';']
    end       : ID [port] (',' ID [port])* | [subgraph [ID]] '{' statement* '}'
    attributes: ('[' (ID ['=' ID] [';' | ','])* ']')*

The parsers in pure Python reject parts of this, and none can stop at a limit on the edges.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from sklearn_grf.graph._draft import NODE_KEYS, Draft, drawn_arrow
from sklearn_grf.graph._read.tokens import QUOTED, Tokens, check_depth

COMMENT = r"//[^\n]*|#[^\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_WORD = re.compile(r"[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*|-?(?:\.\d+|\d+\.?\d*)")
_TOKEN = re.compile(rf"{COMMENT}|({QUOTED}|->|--|{_WORD.pattern}|\S)", re.DOTALL)
_ANGLE = re.compile("[<>]")
_KEYWORDS = ("strict", "graph", "digraph", "subgraph", "node", "edge")
_KEYS = (*NODE_KEYS, "dir", "arrowhead", "arrowtail", "style", "oriented")


@dataclass
class _Scope:
    """A graph or subgraph: its default attributes, its nodes, and its named subgraphs."""

    parent: "_Scope | None" = None
    defaults: dict[str, dict] = field(default_factory=dict)
    nodes: dict[str, None] = field(default_factory=dict)
    subgraphs: dict[str, "_Scope"] = field(default_factory=dict)

    def inherited(self, kind: str) -> dict[str, str]:
        """Return the attributes that a new node or edge gets here."""
        return (self.parent.inherited(kind) if self.parent else {}) | self.defaults.get(kind, {})


def parse_dot(text: str) -> Draft:
    """Parse DOT, reading each edge as it would be drawn."""
    return _Parser(text).graph()


class _Parser:
    def __init__(self, text: str):
        self.tokens, self.draft = Tokens(text, _TOKEN, "DOT"), Draft()
        self.tokens.skip("strict")
        self.is_directed = self.tokens.skip("digraph")

    def graph(self) -> Draft:
        if not self.is_directed:
            self.tokens.expect("graph")
        if self.tokens.next != "{":
            self.name()
        self.block(_Scope(), 1)
        if self.tokens.next.lower() in _KEYWORDS:
            raise ValueError("The file holds several graphs. Keep one.")
        self.tokens.skip(";")
        if self.tokens.next:
            raise self.tokens.error("the end of the file")
        return self.draft

    def block(self, scope: _Scope, depth: int) -> None:
        check_depth(depth)
        self.tokens.expect("{")
        while not self.tokens.skip("}"):
            self.statement(scope, depth)
            self.tokens.skip(";")

    def statement(self, scope: _Scope, depth: int) -> None:
        tokens = self.tokens
        if tokens.next.lower() in ("graph", "node", "edge"):
            kind = tokens.take().lower()
            if tokens.next != "[":
                raise tokens.error(f"'[' after the keyword {kind}")
            scope.defaults.setdefault(kind, {}).update(self.attributes())
            return
        first = None if tokens.next.lower() in ("{", "subgraph") else self.name()
        if first is not None and tokens.skip("="):
            self.name()
            return
        ends, operators = [self.end(scope, depth, first)], []
        while tokens.next in ("->", "--"):
            operators.append(tokens.take())
            ends.append(self.end(scope, depth))
        attributes = self.attributes()
        for node in ends[0] if first is not None and not operators else ():
            self.draft.add_node(node, attributes)
        for operator, (tails, heads) in zip(operators, pairwise(ends), strict=True):
            style = scope.inherited("edge") | attributes
            if "invis" not in style.get("style", ""):  # Such edges only steer the layout.
                self.draft.connect(tails, heads, self.arrow(operator, style), style)

    def end(self, scope: _Scope, depth: int, first: str | None = None) -> dict[str, None]:
        """Read a list of nodes or a subgraph, and return its nodes."""
        tokens = self.tokens
        if first is None and tokens.next.lower() in ("{", "subgraph"):
            inner = _Scope(scope)
            if tokens.skip("subgraph") and tokens.next != "{":
                inner = scope.subgraphs.setdefault(self.name(), inner)
            self.block(inner, depth + 1)
            return inner.nodes
        nodes: dict[str, None] = {}
        while not nodes or tokens.skip(","):
            node, first = self.name() if first is None else first, None
            while tokens.skip(":"):  # a port
                self.name()
            if node not in self.draft.nodes:
                self.draft.add_node(node, scope.inherited("node"))
            nodes[node] = None
        outer: _Scope | None = scope
        while outer:
            outer.nodes.update(nodes)
            outer = outer.parent
        return nodes

    def attributes(self) -> dict[str, str]:
        found = {}
        while self.tokens.skip("["):
            while not self.tokens.skip("]"):
                key = self.name()
                value = self.name() if self.tokens.skip("=") else "true"
                if key in _KEYS:
                    found[key] = "" if value == r"\N" else value
                self.tokens.skip(";", ",")
        return found

    def name(self) -> str:
        tokens = self.tokens
        if tokens.next.startswith('"'):
            parts = [tokens.take_quoted()]
            while tokens.skip("+"):
                parts.append(tokens.take_quoted())
            return "".join(parts)
        if tokens.next == "<":
            return self.html()
        if not _WORD.fullmatch(tokens.next) or tokens.next.lower() in _KEYWORDS:
            raise tokens.error("a name")
        end, word = tokens.end, tokens.take()
        # Graphviz would warn, and read 2nd or x.1 as two nodes.
        if tokens.start == end and _WORD.fullmatch(tokens.next):
            raise tokens.error(f"a space after {word!r}")
        return word

    def html(self) -> str:
        """Read text in angle brackets, which nest, and return it without its tags."""
        tokens, depth = self.tokens, 0
        for bracket in _ANGLE.finditer(tokens.text, tokens.start):
            if not (depth := depth + (1 if bracket[0] == "<" else -1)):
                inner, tokens.end = tokens.text[tokens.end : bracket.start()], bracket.end()
                tokens.take()
                return re.sub("<[^<>]*>", "", inner).strip()
        raise tokens.error("a closing '>'")

    def arrow(self, operator: str, style: dict[str, str]) -> str:
        if self.is_directed and operator == "--":
            return operator
        direction = style.get("dir") or ("forward" if operator == "->" else "none")
        return drawn_arrow(
            style.get("arrowtail", "normal") if direction in ("back", "both") else "none",
            style.get("arrowhead", "normal") if direction in ("forward", "both") else "none",
        )
