"""Checks and small helpers that the modules of this package share."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from numbers import Integral

import networkx as nx

# networkx spends some 150 bytes and a microsecond or two on an edge, in every copy of a graph.
MAX_EDGES = 2_000_000


def check_size(n_edges: int, what: str = "The graph") -> None:
    """Refuse a graph that is too large, so that callers can do so before they build it."""
    if n_edges > MAX_EDGES:
        raise ValueError(
            f"{what} has {n_edges:,} edges, above the limit of {MAX_EDGES:,}. "
            "Pass a sparser dag, or fewer columns."
        )


def check_node(node: object) -> str | int:
    """Return a node's name as a plain string or integer."""
    if isinstance(node, str):
        return str(node)
    if isinstance(node, Integral) and not isinstance(node, bool):
        return int(node)
    raise ValueError(f"A node must be a name (str) or a position (int), but dag holds {node!r}.")


def build_dag(
    nodes: Iterable[object], edges: Iterable[tuple[object, object]], latent: Iterable[object] = ()
) -> nx.DiGraph:
    """Make a graph from its parts, and check that it is acyclic."""
    graph = nx.DiGraph()
    graph.add_nodes_from(map(check_node, nodes))
    graph.add_edges_from((check_node(parent), check_node(child)) for parent, child in edges)
    graph.add_nodes_from(map(check_node, latent), latent=True)
    if not nx.is_directed_acyclic_graph(graph):
        raise ValueError(_describe_cycle(graph))
    return graph


def _describe_cycle(graph: nx.DiGraph) -> str:
    path = [parent for parent, _ in nx.find_cycle(graph)]
    cycle = " -> ".join(map(str, [*path, path[0]]))
    if len(path) == 1:
        return f"The graph has a self loop, a cycle of one node: {cycle}. Remove that edge."
    if len(path) == 2:
        return (
            f"The graph has a cycle: {cycle}. If that stands for an undirected edge, as in a "
            "symmetric matrix or a CPDAG, choose one direction for it."
        )
    return f"The graph has a cycle: {cycle}. Remove or reverse one of these edges."


def natural_key(node: Hashable) -> tuple:
    """Sort integers first, then names with their numbers read as numbers: z2 before z10."""
    if isinstance(node, int):
        return (0, node)
    parts = re.split(r"(\d+)", str(node))
    return (1, [int(part) if i % 2 else part for i, part in enumerate(parts)], str(node))


def list_names(names: Iterable[Hashable], limit: int = 8) -> str:
    """Quote the first few names, for an error message."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more


def in_order(nodes: list, edges: Iterable[tuple]) -> nx.DiGraph:
    """Build a graph in which no order depends on how the edges were listed."""
    position = {node: i for i, node in enumerate(nodes)}
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(sorted(edges, key=lambda edge: (position[edge[0]], position[edge[1]])))
    return graph


def plain_name(name: Hashable) -> str:
    """Drop case, spaces and punctuation."""
    return "".join(filter(str.isalnum, str(name).casefold()))


def find_nearest(name: Hashable, candidates: Iterable[Hashable]) -> Hashable:
    """Return the first of the candidates whose spelling is closest, or None if there are none."""

    def likeness(other: Hashable) -> float:
        return difflib.SequenceMatcher(None, plain_name(name), plain_name(other)).ratio()

    return max(candidates, key=likeness, default=None)


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_latent(latent: Iterable[Hashable] | None, graph: nx.DiGraph) -> list:
    """List the given latent nodes, or else the marked ones, in a reproducible order."""
    if latent is None:
        return sorted(nx.get_node_attributes(graph, "latent"), key=natural_key)
    if isinstance(latent, str) or not isinstance(latent, Iterable):
        raise ValueError(f"latent must be a list of nodes or a dict: write latent=[{latent!r}].")
    names = list(map(check_node, latent))
    if isinstance(latent, set | frozenset):
        names.sort(key=natural_key)
    for name, count in Counter(names).items():
        if name not in graph:
            nearest = find_nearest(name, sorted(graph, key=natural_key))
            hint = "" if nearest is None else f"; the nearest is {nearest!r}"
            raise ValueError(f"latent lists {name!r}, which is not a node of the graph{hint}.")
        if count > 1:
            raise ValueError(f"latent lists {name!r} more than once.")
    return names


def ancestors_of(graph: nx.DiGraph, nodes: Iterable[Hashable]) -> set:
    """Return `nodes` and all their ancestors."""
    layers = nx.bfs_layers(graph.reverse(copy=False), list(nodes))
    return {node for layer in layers for node in layer}
