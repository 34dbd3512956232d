"""Whether the data and the graph fix the effect of an intervention."""

from collections.abc import Hashable, Iterable
from typing import Any

import networkx as nx

from sklearn_grf.graph._parse import as_dag
from sklearn_grf.graph._validation import check_latent, natural_key


def confounded_children(
    dag: Any, latent: Iterable[Hashable] | None, node: Hashable
) -> dict[Hashable, str]:
    """Find the children of an observed node that hidden common causes link with it.

    By Tian and Pearl's criterion, the effect of ``do(node)`` on all the other observed nodes is
    identified exactly if there is none. The test is made on the latent projection: a child is an
    observed node that `node` reaches through latents alone, and the link may pass through other
    observed nodes, each sharing a hidden cause with the next.

    Parameters
    ----------
    dag : graph-like
        Anything that `as_dag` takes.
    latent : list or None
        The latent nodes. None takes those that `dag` marks.
    node : str or int
        The observed node to intervene on.

    Returns
    -------
    dict
        For each such child, a shortest link, as text. It is empty if the effect is identified.

    Examples
    --------
    >>> hidden = [("u", "x"), ("u", "y")]
    >>> confounded_children([*hidden, ("x", "y")], ["u"], "x")
    {'y': 'x <- u -> y'}
    >>> confounded_children([*hidden, ("x", "m"), ("m", "y")], ["u"], "x")
    {}
    """
    graph = as_dag(dag)
    hidden = set(check_latent(latent, graph))
    if node not in graph or node in hidden:
        raise ValueError(f"node must be an observed node of the graph, and {node!r} is not.")

    reached = nx.descendants(graph.subgraph([node, *hidden]), node)
    children = nx.node_boundary(graph, {node, *reached})

    # A link climbs from an observed node to a hidden cause and descends to the next observed
    # node. It may not turn upwards at a latent, so each state holds the arrow it was reached by.
    steps = nx.DiGraph()
    steps.add_node(("->", node))
    for cause in sorted(hidden, key=natural_key):
        for effect in sorted(graph.succ[cause], key=natural_key):
            steps.add_edge(("<-" if effect in hidden else "->", effect), ("<-", cause))
            steps.add_edge(("<-", cause), ("->", effect))
            steps.add_edge(("->", cause), ("->", effect))
    paths = nx.single_source_shortest_path(steps, ("->", node))
    return {
        child: f"{node}" + "".join(f" {arrow} {name}" for arrow, name in paths["->", child][1:])
        for child in sorted(children, key=natural_key)
        if ("->", child) in paths
    }


def collapsible_latents(dag: nx.DiGraph, latent: list) -> list:
    """Return the latents that a VAE is most likely to leave unused.

    They are those with no observed child, and roots that share a child with another root.

    Examples
    --------
    >>> collapsible_latents(nx.DiGraph([("a", "b"), ("b", "x")]), ["a", "b"])
    ['a']
    """
    hidden = set(latent)
    roots = {node for node in latent if not dag.pred[node]}
    shared = {node for node in dag if len(roots.intersection(dag.pred[node])) > 1}
    return [
        node
        for node in latent
        if hidden.issuperset(dag.succ[node]) or (node in roots and shared & set(dag.succ[node]))
    ]
