"""Open paths between nodes, and whether any formula at all identifies an effect."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import networkx as nx

from sklearn_grf.graph import ancestors_of, as_dag, confounded_children, find_nearest


def open_paths(
    dag: nx.DiGraph, source: Hashable, given: Collection = (), cut: Collection = ()
) -> dict[Hashable, tuple]:
    """Map each node that is d-connected with `source`, given some nodes, to a shortest open path.

    A path alternates nodes and arrows, as ``("x", "<-", "u", "->", "y")``, and uses no edge out of
    a node in `cut`. A given node is listed if it is connected given the others. The search is
    Shachter's Bayes ball (1998).
    """
    given, cut = set(given), set(cut)
    opens_collider = ancestors_of(dag, given)
    paths: dict[Hashable, tuple] = {}
    queue, seen = deque([("<-", source)]), {("<-", source), ("->", source)}
    routes: dict[tuple, tuple] = {queue[0]: (source,)}
    while queue:
        arrow, node = state = queue.popleft()
        paths.setdefault(node, routes[state])
        passes = node == source or node not in given
        steps = [("->", child) for child in dag.succ[node] if passes and node not in cut]
        if passes if arrow == "<-" else node in opens_collider:
            steps += [("<-", parent) for parent in dag.pred[node] if parent not in cut]
        for step in steps:
            if step not in seen:
                seen.add(step)
                routes[step] = routes[state] + step
                queue.append(step)
    return paths


def spell(path: tuple) -> str:
    """Write a path as text."""
    return " ".join(map(str, path))


def find_confounding(
    dag: Any, latent: Iterable[Hashable] | None, treatments: Iterable[Hashable], outcome: Hashable
) -> str | None:
    """Name a hidden link that keeps the data from fixing the effect of treatments on one outcome.

    This decides the question completely, by Tian and Pearl's algorithm (2002; Shpitser and Pearl,
    2006). The outcome's ancestors, with the treatments removed, fall into districts: sets that
    hidden causes hold together. Each must be separable from the treatments in its own district by
    turns of keeping its ancestors, and keeping its district among those.

    Parameters
    ----------
    dag : graph-like
        Anything that `as_dag` takes.
    latent : list or None
        The hidden nodes. None takes those that `dag` marks.
    treatments : list of nodes
        The observed nodes that are set.
    outcome : str or int
        An observed node.

    Returns
    -------
    str or None
        None if the effect is identified. Otherwise a link through hidden causes, from a treatment
        to one of its children on the way to the outcome.

    Examples
    --------
    >>> hidden = [("u", "x"), ("u", "y")]
    >>> find_confounding([*hidden, ("x", "y")], ["u"], ["x"], "y")
    'x <- u -> y'
    >>> find_confounding([*hidden, ("x", "y"), ("x", "other")], ["u"], ["x"], "other") is None
    True
    """
    graph, treatments = as_dag(dag), list(treatments)
    hidden = set(nx.get_node_attributes(graph, "latent") if latent is None else latent)
    observed = [node for node in graph if node not in hidden]
    for node in [*treatments, outcome]:
        if node not in observed:
            raise ValueError(
                f"{node!r} is not an observed node; the nearest is "
                f"{find_nearest(node, observed)!r}."
            )
    if outcome in treatments:
        return None

    def ancestors(nodes: Iterable, among: set) -> set:
        return ancestors_of(graph.subgraph(among | hidden), nodes) - hidden

    causes = ancestors([outcome], set(observed).difference(treatments))
    for district in _districts(graph, hidden, causes):
        around = set(observed)
        while around != district:
            districts = _districts(graph, hidden, ancestors(district, around))
            smaller = next(each for each in districts if district <= each)
            if smaller == around:
                return _link(graph.subgraph(around | hidden), hidden, treatments)
            around = smaller
    return None


def _districts(dag: nx.DiGraph, hidden: set, nodes: set) -> list[set]:
    """Group observed nodes by the hidden causes that reach them through hidden nodes alone."""
    causes = ancestors_of(dag.subgraph(nodes | hidden), nodes)
    links = nx.Graph()
    links.add_nodes_from(node for node in dag if node in nodes)
    links.add_edges_from(edge for edge in dag.out_edges(causes & hidden) if edge[1] in causes)
    return [part - hidden for part in nx.connected_components(links)]


def _link(hedge: nx.DiGraph, hidden: set, treatments: list) -> str:
    """Return the shortest link between a treatment and its child, which share a district."""
    links = [
        link
        for treatment in treatments
        if treatment in hedge
        for child, link in confounded_children(hedge, hidden, treatment).items()
        if child not in treatments
    ]
    return min(links, key=lambda link: (link.count(" "), link))
