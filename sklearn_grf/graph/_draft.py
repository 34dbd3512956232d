"""A graph as another tool describes it, and the rules that all such descriptions share."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import networkx as nx

from sklearn_grf.graph._validation import MAX_EDGES, build_dag, check_size, natural_key, plain_name

#: An edge with the marks at its ends, as Tetrad or dagitty spells it.
ARROW = re.compile(r"[-<o@]-[->o@]|->|<-|--")
#: The attributes of a node that `Draft` reads.
NODE_KEYS = ("latent", "unobserved", "observed", "name", "label")

_EDGE_KINDS = {"undirected": "--", "bidirected": "<->", "bidirectional": "<->"}
_TRUE = ("true", "t", "yes", "y", "1", "1.0")
_FALSE = ("false", "f", "no", "n", "0", "0.0")
_BLANK = ("", "none", "null", "nan", "na", "<na>")


@dataclass
class Draft:
    """The nodes, with their attributes, and the edges that a reader has met."""

    nodes: dict[Any, dict[str, Any]] = field(default_factory=dict)
    edges: list[tuple] = field(default_factory=list)
    confounded: list[tuple] = field(default_factory=list)
    undetermined: list[tuple] = field(default_factory=list)

    def add_node(self, node: Any, attributes: Mapping[str, Any] | None = None) -> None:
        """Add a node, or more attributes to one."""
        self.nodes.setdefault(node, {}).update(attributes or {})

    def add_edge(
        self, left: Any, right: Any, arrow: str = "->", attributes: Mapping | None = None
    ) -> None:
        """Add an edge as written, with any nodes that are new."""
        self.nodes.setdefault(left, {})
        self.nodes.setdefault(right, {})
        self.connect([left], [right], arrow, attributes)

    def connect(
        self, lefts: Collection, rights: Collection, arrow: str, attributes: Mapping | None = None
    ) -> None:
        """Join each of some nodes to each of others, and refuse edges whose direction is open."""
        size = len(self.edges) + len(self.confounded) + len(lefts) * len(rights)
        if size > MAX_EDGES:
            check_size(size, "The part of the graph read so far")
        if not lefts or not rights:
            return
        if arrow in ("<-", "<--"):
            lefts, rights, arrow = rights, lefts, "->"
        if arrow == "<->":
            self.confounded += product(lefts, rights)
        elif arrow in ("->", "-->"):
            self.edges += product(lefts, rights)
            if attributes and _says(attributes, "oriented", _FALSE):
                self.undetermined += product(lefts, rights)
        else:
            left, right = (self.describe(next(iter(ends))) for ends in (lefts, rights))
            raise ValueError(
                f"The edge {left} {arrow} {right} is undirected, or only partly directed. "
                "Give every edge a direction."
            )

    def describe(self, node: Any) -> str:
        """Return what the author of a file would call a node."""
        attributes = self.nodes.get(node, {})
        return str(attributes.get("name") or attributes.get("label") or node)

    def finish(self, names: Mapping | None = None) -> nx.DiGraph:
        """Rename the nodes, give each bidirected edge its hidden parent, and validate."""
        name = names or {node: node for node in self.nodes}
        edges = [(name[parent], name[child]) for parent, child in self.edges]
        latent = [name[node] for node in self.nodes if self._is_latent(node)]
        taken = set(name.values())
        pairs = {tuple(sorted((name[a], name[b]), key=str)) for a, b in self.confounded}
        for pair in sorted(pairs, key=lambda pair: list(map(natural_key, pair))):
            if pair[0] == pair[1]:
                raise ValueError(f"A bidirected edge joins {pair[0]!r} to itself. Remove it.")
            cause = "U_{}_{}".format(*pair)
            while cause in taken:
                cause += "_"
            taken.add(cause)
            latent.append(cause)
            edges += [(cause, node) for node in pair]
        check_size(len(edges))
        graph = build_dag(name.values(), edges, latent)
        graph.add_edges_from(((name[a], name[b]) for a, b in self.undetermined), oriented=False)
        return graph

    def finish_file(self) -> nx.DiGraph:
        """Finish a graph whose nodes are text, which may stand for a label or for a position."""
        names = list(self.nodes)
        # Editors and igraph number the nodes (0, n0 or n0::n1), and keep the names beside them.
        if all(re.fullmatch(r"n?\d+(::n\d+)*", str(node)) for node in names):
            names = [self.describe(n) if isinstance(n, str) else n for n in names]
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"More than one node is labelled {twice[0]!r}. Rename one.")
        # Numbers that start at 1, or anywhere else, would be the wrong positions.
        if "0" not in names or not all(re.fullmatch(r"0|[1-9][0-9]{0,8}", n) for n in names):
            return self.finish(dict(zip(self.nodes, names, strict=True)))
        graph = self.finish(dict(zip(self.nodes, map(int, names), strict=True)))
        nx.set_node_attributes(graph, {int(name): name for name in names}, "column_name")
        return graph

    def _is_latent(self, node: Any) -> bool:
        """Read our own mark, dagitty's and DoWhy's."""
        attributes = self.nodes[node]
        if "latent" in attributes and not _says(attributes, "latent", _TRUE + _FALSE + _BLANK):
            raise ValueError(
                f"The node {self.describe(node)!r} has latent={attributes['latent']!r}. "
                "Write true or false."
            )
        marks = [("latent", _TRUE), ("unobserved", _TRUE), ("observed", _FALSE)]
        return any(_says(attributes, key, words) for key, words in marks)


def find_arrow(attributes: Mapping[Any, Any]) -> str:
    """Return the arrow that an edge's other cells or attributes give it, such as its type."""
    for key, value in attributes.items():
        if plain_name(key) == "directed" and _says(attributes, key, _FALSE):
            return "--"
        if isinstance(value, str) and ARROW.fullmatch(value.strip()):
            return value.strip()
        if isinstance(value, str) and plain_name(value) in _EDGE_KINDS:
            return _EDGE_KINDS[plain_name(value)]
    return "->"


def drawn_arrow(left: str, right: str) -> str:
    """Spell an edge from the shapes that Graphviz or yEd draws at its two ends."""
    marks = {"none": "-", "odot": "o", "circle": "o", "transparent_circle": "o"}
    return f"{marks.get(left, '<')}-{marks.get(right, '>')}"


def _says(attributes: Mapping, key: Any, words: tuple[str, ...]) -> bool:
    return key in attributes and str(attributes[key]).strip().lower() in words
