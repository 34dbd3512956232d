"""Graphs in which some directions are undetermined: those edges have ``oriented=False``."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

import networkx as nx


def undetermined_edges(dag: nx.DiGraph) -> list[tuple]:
    """List the edges that have the attribute ``oriented=False``."""
    return [(u, v) for u, v, oriented in dag.edges(data="oriented", default=True) if not oriented]


def equivalent_dags(dag: nx.DiGraph, limit: int = 1000) -> Iterator[nx.DiGraph]:
    """Iterate over the graphs that the undetermined edges allow, beginning with the given one.

    Such an edge may point either way, so long as no cycle arises and no two of them become a new
    collider ``a -> b <- c`` with a and c not adjacent. For a completed partially directed graph,
    these are the members of its Markov equivalence class.

    Parameters
    ----------
    dag : networkx.DiGraph
        A graph whose undetermined edges have the attribute ``oriented=False``.
    limit : int, default=1000
        The greatest number of graphs. Those with the fewest reversed edges come first.

    Returns
    -------
    iterator of networkx.DiGraph
        Each has the nodes of `dag`, and no undetermined edge.

    Examples
    --------
    >>> chain = nx.DiGraph([("a", "b", {"oriented": False}), ("b", "c", {"oriented": False})])
    >>> [sorted(each.edges) for each in equivalent_dags(chain)]
    [[('a', 'b'), ('b', 'c')], [('b', 'a'), ('b', 'c')], [('b', 'a'), ('c', 'b')]]
    """
    return islice(_reorientations(dag), limit)


def check_determined(
    dag: nx.DiGraph, treatments: Iterable[Hashable], outcomes: Iterable[Hashable] | None = None
) -> None:
    """Refuse an intervention whose effect depends on the direction of an undetermined edge.

    It does so exactly if such an edge begins a path from a treatment to an outcome that may be
    causal and passes no other treatment (Perkovic, 2020). The test takes time linear in the edges
    where there is no such edge at a treatment.

    Parameters
    ----------
    dag : networkx.DiGraph
        A graph whose undetermined edges have the attribute ``oriented=False``.
    treatments : list of nodes
        The nodes that are set.
    outcomes : list of nodes, default=None
        The nodes whose response is asked for. None is all of them.

    Raises
    ------
    ValueError
        If the graphs of `equivalent_dags` disagree about the effect.
    """
    treated = set(treatments)
    asked = set(dag if outcomes is None else outcomes) - treated
    undetermined = undetermined_edges(dag)
    for edge in undetermined:
        for treatment, other in (edge, edge[::-1]):
            if treatment not in treated or other in treated:
                continue
            causes = nx.ancestors(nx.restricted_view(dag, [], undetermined), treatment)
            for node in _possible_descendants(dag, other, avoiding=treated | causes):
                if node in asked:
                    raise ValueError(
                        f"The effect of {treatment!r} on {node!r} depends on whether "
                        f"{treatment!r} causes {other!r} or the reverse, which the data do not "
                        "determine. Tell DAGSearch which it is, with "
                        f"required=[{(treatment, other)!r}] or required=[{(other, treatment)!r}], "
                        "or with tiers= that put the cause first. Or add rows in which an "
                        "experiment set one of the two, and mark them with intervened=."
                    )


def _reorientations(dag: nx.DiGraph) -> Iterator[nx.DiGraph]:
    """Search breadth first by single reversals, which connect the class (Chickering, 1995)."""
    undetermined = undetermined_edges(dag)
    queue: deque[frozenset] = deque([frozenset()])
    seen = set(queue)
    while queue:
        flipped = queue.popleft()
        graph = nx.DiGraph()
        graph.add_nodes_from(dag.nodes(data=True))
        graph.add_edges_from(edge[::-1] if edge in flipped else edge for edge in dag.edges)
        if not nx.is_directed_acyclic_graph(graph):
            continue
        loose = nx.DiGraph(edge[::-1] if edge in flipped else edge for edge in undetermined)
        if any(
            other != v and not _adjacent(dag, other, v)
            for u, v in flipped
            for other in loose.pred[u]
        ):
            continue
        yield graph
        for following in (flipped | {edge} for edge in undetermined):
            if following not in seen:
                seen.add(following)
                queue.append(following)


def _possible_descendants(dag: nx.DiGraph, start: Hashable, avoiding: set) -> Iterator[Hashable]:
    """Follow the paths that may be causal. The shortest have no chord, so only those are taken."""
    queue = deque([] if start in avoiding else [(start, start)])
    seen = set(queue)
    while queue:
        previous, node = queue.popleft()
        yield node
        backwards = (u for u, edge in dag.pred[node].items() if not edge.get("oriented", True))
        for following in [*dag.succ[node], *backwards]:
            turns_back = previous != node and (
                following == previous or _adjacent(dag, previous, following)
            )
            if not (turns_back or following in avoiding or (node, following) in seen):
                seen.add((node, following))
                queue.append((node, following))


def _adjacent(dag: nx.DiGraph, one: Hashable, other: Hashable) -> bool:
    return dag.has_edge(one, other) or dag.has_edge(other, one)
