"""A graph as a file describes it, and the rules that all formats share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

from sklearn_grf.graph._validation import build_dag, check_size

_TRUE = ("true", "yes", "1")
_FALSE = ("false", "no", "0")


@dataclass
class Draft:
    """The nodes, with their attributes, and the edges that a parser has met."""

    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    confounded: list[tuple[str, str]] = field(default_factory=list)

    def add_node(self, node: str, attributes: Mapping[str, Any] | None = None) -> None:
        """Add a node, or more attributes to one."""
        self.nodes.setdefault(node, {}).update(attributes or {})

    def add_edge(self, left: str, right: str, arrow: str = "->") -> None:
        """Add an edge as written, and refuse one whose direction is open."""
        self.add_node(left)
        self.add_node(right)
        if arrow in ("->", "-->"):
            self.edges.append((left, right))
        elif arrow in ("<-", "<--"):
            self.edges.append((right, left))
        elif arrow == "<->":
            self.confounded.append((left, right))
        else:
            raise ValueError(
                f"The edge {left} {arrow} {right} is undirected, or only partly directed. "
                "Give every edge a direction."
            )

    def finish(self) -> nx.DiGraph:
        """Name the nodes, give each bidirected edge its hidden parent, and validate."""
        check_size(len(self.edges))
        name = self._names()
        edges = [(name[parent], name[child]) for parent, child in self.edges]
        latent = [name[node] for node, attributes in self.nodes.items() if _is_latent(attributes)]
        taken = set(name.values())
        for pair in sorted({tuple(sorted(pair)) for pair in self.confounded}):
            cause = "U_" + "_".join(str(name[node]) for node in pair)
            while cause in taken:
                cause += "_"
            taken.add(cause)
            latent.append(cause)
            edges += [(cause, name[node]) for node in pair]
        return build_dag(name.values(), edges, latent)

    def _names(self) -> dict[str, Any]:
        names = list(self.nodes)
        # Editors and igraph number the nodes (0, or n0) and keep the user's names beside them.
        if all(re.fullmatch(r"n?\d+", node) for node in names):
            labels = [a.get("name") or a.get("label") for a in self.nodes.values()]
            names = [str(label or node) for label, node in zip(labels, names, strict=True)]
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise ValueError(f"More than one node is labelled {twice!r}. Rename one.")
        # Numbers that start at 1, or anywhere else, would be the wrong positions.
        if "0" in names and all(re.fullmatch(r"0|[1-9][0-9]*", name) for name in names):
            return dict(zip(self.nodes, map(int, names), strict=True))
        return dict(zip(self.nodes, names, strict=True))


def _is_latent(attributes: Mapping[str, Any]) -> bool:
    """Read our own mark, dagitty's two and DoWhy's."""
    said = {key: str(value).lower() for key, value in attributes.items()}
    return said.get("latent") in _TRUE or "unobserved" in said or said.get("observed") in _FALSE
