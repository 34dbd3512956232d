"""Compares graphs in which an edge may have the attribute ``oriented=False``."""

from itertools import combinations, permutations

import networkx as nx


def completed(dag: nx.DiGraph) -> nx.DiGraph:
    """Mark the edges that point the other way in a Markov equivalent graph, by Meek's rules."""
    skeleton = dag.to_undirected()
    fixed = {(a, c) for c in dag for a, b in permutations(dag.pred[c], 2) if b not in skeleton[a]}

    def is_forced(u: object, v: object) -> bool:
        sides = [w for w in dag.pred[v] if (w, v) in fixed and w in skeleton[u]]
        return (
            any((w, u) in fixed and w not in skeleton[v] for w in dag.pred[u])
            or any((u, w) in fixed for w in sides)
            or any(a not in skeleton[b] for a, b in combinations(sides, 2))
        )

    while forced := {edge for edge in dag.edges - fixed if is_forced(*edge)}:
        fixed |= forced
    return nx.DiGraph((*edge, {"oriented": edge in fixed}) for edge in dag.edges)


def hamming_distance(found: nx.DiGraph, truth: nx.DiGraph) -> int:
    """Count the pairs of nodes that differ in having an edge, a direction, or the same one."""
    one, other = _links(found), _links(truth)
    return sum(one.get(pair) != other.get(pair) for pair in one.keys() | other.keys())


def count_arrows(found: nx.DiGraph, truth: nx.DiGraph) -> tuple[int, int, int]:
    """Count the oriented edges that are true, that are reversed, and that are neither."""
    arrows = [(u, v) for u, v, oriented in found.edges(data="oriented", default=True) if oriented]
    right = sum(truth.has_edge(u, v) for u, v in arrows)
    backwards = sum(truth.has_edge(v, u) for u, v in arrows)
    return right, backwards, len(arrows) - right - backwards


def _links(graph: nx.DiGraph) -> dict[frozenset, tuple]:
    edges = graph.edges(data="oriented", default=True)
    return {frozenset([u, v]): (u, v) if oriented else () for u, v, oriented in edges}
