"""What is known of the graph before the search."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from sklearn_grf.graph import as_dag, list_names
from sklearn_grf.table import find_label

Parents = list[frozenset[int]]


@dataclass(frozen=True)
class Knowledge:
    """Constraints on a graph whose nodes are numbered. Each list has a set for each node.

    Parameters
    ----------
    required, forbidden : list of frozenset
        The parents that the node must have, and those that it must not.
    earlier : list of frozenset
        The nodes that cannot descend from it: its required parents and the earlier tiers.
    max_parents : int
    root : int or None
        A node that is no column of the user's, and so does not count towards `max_parents`.
    """

    required: Parents
    forbidden: Parents
    earlier: Parents
    max_parents: int
    root: int | None = None

    @classmethod
    def of(
        cls,
        labels: list,
        nodes: list,
        tiers: Any = None,
        required: Any = None,
        forbidden: Any = None,
        max_parents: int | None = None,
        start: Iterable[tuple] = (),
    ) -> "Knowledge":
        """Check the user's knowledge of columns with these `labels`, numbered as in `nodes`.

        The edges of a `start` must agree with it, but do not become part of it.
        """
        tier = _read_tiers(tiers, labels)
        needed = _read_edges(required, labels, "required")
        barred = _read_edges(forbidden, labels, "forbidden")
        limit = len(labels) if max_parents is None else max_parents
        _check_agreement(needed, "required", tier, barred, limit)
        _check_agreement([*needed, *start], "start", tier, barred, limit)

        earlier = [(u, v) for u in tier for v in tier if tier[u] < tier[v]]
        return cls(
            parent_sets(needed, nodes),
            parent_sets(barred, nodes),
            parent_sets([*needed, *earlier], nodes),
            limit,
        )

    def with_root(self) -> "Knowledge":
        """Add a last node, which comes before all others."""
        root, nothing = len(self.earlier), frozenset[int]()
        earlier = [*(own | {root} for own in self.earlier), nothing]
        required, forbidden = [*self.required, nothing], [*self.forbidden, nothing]
        return Knowledge(required, forbidden, earlier, self.max_parents, root)

    def room(self, parents: frozenset[int]) -> int:
        """Return how many more parents a node may have, which is negative if it has too many."""
        return self.max_parents - len(parents) + (self.root in parents)

    def ancestors(self, parents: Parents, nodes: frozenset[int]) -> set[int]:
        """Return some nodes, and all that these parents or the knowledge put before them."""
        found: set[int] = set()
        while nodes:
            found |= nodes
            nodes = frozenset().union(*(parents[j] | self.earlier[j] for j in nodes)) - found
        return found

    def order(self, parents: Parents) -> list[int]:
        """Return an order of the nodes that agrees with these parents and with the knowledge."""
        graph = nx.DiGraph({v: sorted(own | self.earlier[v]) for v, own in enumerate(parents)})
        return list(nx.topological_sort(graph))[::-1]


def parent_sets(edges: Iterable[tuple], nodes: list) -> Parents:
    """Return the numbers of each node's parents."""
    number = {node: j for j, node in enumerate(nodes)}
    parents: list[set[int]] = [set() for _ in nodes]
    for parent, child in edges:
        parents[number[child]].add(number[parent])
    return list(map(frozenset, parents))


def _read_tiers(tiers: Any, labels: list) -> dict:
    if isinstance(tiers, str | set | dict) or not isinstance(tiers, Iterable | None):
        raise ValueError(
            f"tiers must be a list of lists of columns, earliest first, not {tiers!r}."
        )
    tier: dict = {}
    for place, names in enumerate(() if tiers is None else tiers):
        is_single = isinstance(names, str) or not isinstance(names, Iterable)
        for name in [names] if is_single else names:
            label = find_label(name, labels, "tiers", "column")
            if tier.setdefault(label, place) != place:
                raise ValueError(f"tiers lists {label!r} in two tiers. Keep it in one.")
    return tier


def _read_edges(edges: Any, labels: list, where: str) -> list[tuple]:
    """Read pairs, or any other form of a graph. Only pairs may run both ways."""
    if edges is None:
        return []
    if not isinstance(edges, list | tuple | set | frozenset):
        edges = as_dag(edges).edges
    for edge in edges:
        if isinstance(edge, str) or not isinstance(edge, Sequence) or len(edge) != 2:
            raise ValueError(
                f"{where} must be a list of (parent, child) pairs, but it holds {edge!r}."
            )
    return [tuple(find_label(end, labels, where, "column") for end in edge) for edge in edges]


def _check_agreement(edges: list, where: str, tier: dict, forbidden: list, limit: int) -> None:
    graph, remedy = nx.DiGraph(edges), "Drop one of the two statements."
    for parent, child in forbidden:
        if graph.has_edge(parent, child):
            raise ValueError(
                f"The edge {parent!r} -> {child!r} is both in {where} and in forbidden. {remedy}"
            )
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [parent for parent, _ in nx.find_cycle(graph)]
        raise ValueError(
            f"With the edges in {where}, the graph has a cycle: {_path([*cycle, cycle[0]])}. "
            "Remove one of these edges."
        )
    for node in graph:
        if graph.in_degree[node] > limit:
            raise ValueError(
                f"With the edges in {where}, {node!r} has the parents "
                f"{list_names(graph.pred[node])}, but max_parents is {limit}. {remedy}"
            )
        paths = nx.single_source_shortest_path(graph, node) if node in tier else {}
        for end, path in paths.items():
            if tier.get(end, tier[node]) < tier[node]:
                raise ValueError(
                    f"With the edges in {where}, the graph has {_path(path)}, but tiers puts "
                    f"{end!r} before {node!r}. {remedy}"
                )


def _path(nodes: list) -> str:
    return " -> ".join(map(repr, nodes))
