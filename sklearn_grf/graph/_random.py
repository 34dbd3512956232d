"""Random graphs with latent nodes, as a baseline for a graph that is believed to be true."""

from collections.abc import Hashable, Iterable
from numbers import Integral

import networkx as nx
import numpy as np

from sklearn_grf.graph._validation import check_node, check_size, in_order


def random_dag(
    latent: int | Iterable[Hashable],
    observed: int | Iterable[Hashable],
    n_edges: int,
    *,
    random_state: int | np.random.Generator | None = None,
) -> nx.DiGraph:
    """Draw a graph whose edges all start at latent nodes, as in section 7.1.2 of Mouton (2023).

    Each observed node gets a latent parent, each latent that is still childless gets a child,
    and the other edges are drawn uniformly. So every latent has an observed descendant.

    Parameters
    ----------
    latent : int or list
        The latent nodes, or their number, which names them ``z0``, ``z1`` and so on.
    observed : int or list
        The observed nodes, or their number, which names them ``x0``, ``x1`` and so on.
    n_edges : int
        The number of edges: at least that of the latent nodes, and that of the observed ones.
    random_state : int, numpy.random.Generator or None, default=None
        The seed.

    Returns
    -------
    networkx.DiGraph
        The latent nodes come first, and have the attribute ``latent=True``.

    Examples
    --------
    >>> graph = random_dag(2, ["a", "b", "c"], n_edges=5, random_state=0)
    >>> list(graph), graph.number_of_edges()
    (['z0', 'z1', 'a', 'b', 'c'], 5)
    """
    hidden, seen = _names(latent, "z"), _names(observed, "x")
    n_latent, n_observed = len(hidden), len(seen)
    n_nodes = n_latent + n_observed
    if not hidden or not seen or len({*hidden, *seen}) < n_nodes:
        raise ValueError("latent and observed each need at least one node, and no name twice.")
    # Latent i may point at any later node. Number those pairs, so as to draw from them directly.
    first_pair = np.cumsum([0, *(n_nodes - 1 - np.arange(n_latent))])
    fewest, most = max(n_latent, n_observed), int(first_pair[-1])
    if not isinstance(n_edges, Integral) or not fewest <= n_edges <= most:
        raise ValueError(
            f"n_edges must be an integer from {fewest} to {most} for {n_latent} latent and "
            f"{n_observed} observed nodes, not {n_edges!r}."
        )
    check_size(n_edges)
    rng = np.random.default_rng(random_state)

    # Few edges leave too few for the childless latents, so enough of these parents must differ.
    n_distinct = max(0, n_nodes - n_edges)
    distinct = rng.permutation(n_latent)[:n_distinct]
    parents = rng.permutation([*distinct, *rng.integers(n_latent, size=n_observed - n_distinct)])
    edges = set(zip(parents.tolist(), range(n_latent, n_nodes), strict=True))
    for childless in np.setdiff1d(np.arange(n_latent), parents).tolist():
        edges.add((childless, int(rng.integers(childless + 1, n_nodes))))

    pairs = rng.choice(most, size=n_edges, replace=False)
    tails = np.searchsorted(first_pair, pairs, side="right") - 1
    heads = tails + 1 + pairs - first_pair[tails]
    unused = [e for e in zip(tails.tolist(), heads.tolist(), strict=True) if e not in edges]
    edges.update(unused[: n_edges - len(edges)])

    nodes = [hidden[i] for i in rng.permutation(n_latent)] + seen
    graph = in_order([*hidden, *seen], ((nodes[tail], nodes[head]) for tail, head in edges))
    graph.add_nodes_from(hidden, latent=True)
    return graph


def _names(nodes: int | Iterable[Hashable], prefix: str) -> list:
    if isinstance(nodes, Iterable):
        return list(map(check_node, nodes))
    return [f"{prefix}{i}" for i in range(nodes)]
