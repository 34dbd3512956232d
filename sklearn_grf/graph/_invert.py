"""Invert a generative graph, to get the graph of its posterior."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import networkx as nx
import numpy as np

from sklearn_grf.graph._parse import as_dag
from sklearn_grf.graph._validation import (
    ancestors_of,
    check_choice,
    check_latent,
    check_size,
    in_order,
)

_METHODS = ("faithful", "flipped", "moral", "full")
_ORDERS = ("topological", "reverse", "sparsest")


def invert_dag(
    dag: Any,
    latent: Iterable[Hashable] | None = None,
    *,
    method: str = "faithful",
    order: str = "topological",
) -> nx.DiGraph:
    """Return a graph along which the posterior of the latent nodes factorises.

    Parameters
    ----------
    dag : graph-like
        The generative graph, in any form that `as_dag` takes. Observed nodes may have children.
    latent : list or None, default=None
        The latent nodes; ties go to the one listed first. None takes those that `dag` marks.
    method : {"faithful", "flipped", "moral", "full"}, default="faithful"
        ``"faithful"`` is the variable elimination of Webb et al. [1]_: the result claims no
        independence that `dag` lacks, and would if it lost any edge. The rest are for comparison.
        ``"flipped"`` turns the edges round, and ``"moral"`` also links nodes that share a child;
        both can claim false independences. ``"full"`` claims none, and uses nothing of `dag`
        but its order.
    order : {"topological", "reverse", "sparsest"}, default="topological"
        The order in which the latents are eliminated; the posterior draws them the other way
        round. So ``"topological"`` runs from the data back to the roots, and ``"reverse"`` draws
        the roots first, as the model does. ``"sparsest"`` keeps whichever has fewer edges.

    Returns
    -------
    networkx.DiGraph
        It has the nodes of `dag`, in their order. The observed ones have no parents.

    References
    ----------
    .. [1] Webb et al. (2018). Faithful inversion of generative models for effective amortized
       inference. As given in Algorithm 2 of Mouton's thesis (2023).

    Examples
    --------
    Seeing their common effect makes two independent causes dependent:

    >>> list(invert_dag([("u", "x"), ("v", "x")], ["u", "v"]).edges)
    [('x', 'u'), ('x', 'v'), ('v', 'u')]
    """
    check_choice("method", method, _METHODS)
    check_choice("order", order, _ORDERS)
    graph = as_dag(dag)
    names = check_latent(latent, graph)
    # With the latents first, a node's number says whether it is latent, and breaks ties.
    nodes = list(dict.fromkeys([*names, *graph]))
    numbered = nx.relabel_nodes(graph, {node: i for i, node in enumerate(nodes)})

    directions = {"topological": [False], "reverse": [True], "sparsest": [False, True]}[order]
    parents = min(
        (_parents(numbered, len(names), method, reverse) for reverse in directions), key=_n_edges
    )
    check_size(_n_edges(parents), "The inverse graph")
    edges = (
        (nodes[i], name) for name, bits in zip(names, parents, strict=True) for i in _ones(bits)
    )
    return in_order(list(graph), edges)


# Sets of nodes are the bits of an int. Elimination makes large cliques even in a sparse graph,
# and then a union or a count of sets must not cost a step per member.
def _bits(nodes: Iterable[int]) -> int:
    return sum(1 << node for node in nodes)


def _ones(bits: int) -> list[int]:
    octets = np.frombuffer(bits.to_bytes((bits.bit_length() + 7) // 8, "little"), dtype=np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little")).tolist()


def _n_edges(parents: list[int]) -> int:
    return sum(bits.bit_count() for bits in parents)


def _parents(graph: nx.DiGraph, n_latent: int, method: str, reverse: bool) -> list[int]:
    """Return each latent's parents in the inverse."""
    if method == "faithful":
        return _faithful_parents(graph, n_latent, reverse)
    everything = (1 << len(graph)) - 1
    if method == "flipped":
        links = [_bits(nx.all_neighbors(graph, node)) for node in range(n_latent)]
    elif method == "moral":
        links = _moral_neighbours(graph, graph, n_latent)
    else:
        links = [everything] * n_latent
    remaining = everything
    for node in nx.lexicographical_topological_sort(
        graph.reverse(copy=False) if reverse else graph
    ):
        if node < n_latent:
            remaining ^= 1 << node
            links[node] &= remaining
    return links


def _moral_neighbours(graph: nx.DiGraph, children: Iterable[int], n_latent: int) -> list[int]:
    """Link each of `children` and its parents with one another, and return the latents' links."""
    links = [0] * n_latent
    for child in children:
        family = [child, *graph.pred[child]]
        bits = _bits(family)
        for node in family:
            if node < n_latent:
                links[node] |= bits ^ (1 << node)
    return links


def _faithful_parents(graph: nx.DiGraph, n_latent: int, reverse: bool) -> list[int]:
    # A latent with no observed descendant keeps its prior, and does not couple its parents.
    informed = ancestors_of(graph, range(n_latent, len(graph)))
    parents = [_bits(graph.pred[node]) for node in range(n_latent)]
    precedence = nx.DiGraph(graph.subgraph(node for node in informed if node < n_latent))
    links = _moral_neighbours(graph, informed, n_latent)
    for node, neighbours in _eliminate(links, precedence.reverse() if reverse else precedence):
        parents[node] = neighbours
    return parents


def _eliminate(links: list[int], precedence: nx.DiGraph) -> Iterator[tuple[int, int]]:
    """Yield each latent with its remaining neighbours, which are then linked with one another.

    Of the latents whose predecessors are gone, the next is the one that adds the fewest links.
    Links between two observed nodes never become edges, so they are neither kept nor counted.
    """
    latent_bits = (1 << len(links)) - 1

    def new_links(node: int) -> int:
        clique = links[node]
        members = _ones(clique & latent_bits)
        # A link between two latents is seen from both ends, so count the others twice too.
        missing = [clique & ~links[member] for member in members]
        doubled = sum(2 * bits.bit_count() - (bits & latent_bits).bit_count() for bits in missing)
        return (doubled - len(members)) // 2

    waiting = dict(precedence.in_degree)
    cost = {node: new_links(node) for node, count in waiting.items() if count == 0}
    while cost:
        _, node = min(zip(cost.values(), cost, strict=True))
        del cost[node]
        clique = links[node]
        yield node, clique

        grown = 0
        for member in _ones(clique & latent_bits):
            added = clique & ~links[member] ^ (1 << member)
            links[member] = (links[member] | added) ^ (1 << node)
            grown |= added and 1 << member
        for other in cost:
            if clique >> other & 1 or (
                links[other] & grown and (links[other] & clique).bit_count() > 1
            ):
                cost[other] = new_links(other)
        for successor in precedence.succ[node]:
            waiting[successor] -= 1
            if waiting[successor] == 0:
                cost[successor] = new_links(successor)
