"""The checks that every graph passes, whatever form it came in."""

import re
from collections.abc import Hashable, Iterable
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
