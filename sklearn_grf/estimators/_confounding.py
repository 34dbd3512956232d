"""Withhold the columns whose answer to an intervention hidden causes leave open."""

import warnings
from collections.abc import Collection, Hashable

import networkx as nx

from sklearn_grf.causal import find_confounding

_REASON = (
    "so models that fit the data equally well disagree about it. Measure such a cause, or a node "
    "between the two."
)


def withheld_columns(
    dag: nx.DiGraph, latents: list, treatments: list, given: Collection[Hashable]
) -> list:
    """Return the columns on which the effect of setting `treatments` is not identified, and warn.

    The effect is that in rows with certain values of the `given` columns. If it is identified for
    none of the columns that it reaches, the query is refused.
    """
    columns = [node for node in dag if node not in latents and node not in treatments]
    outcome = max(map(str, dag), key=len) + "_"  # a name that no node has

    def link(nodes: Collection[Hashable]) -> str | None:
        """Ask about some nodes jointly, through a child that they all share."""
        graph = nx.DiGraph(dag.edges)
        graph.add_nodes_from([*dag, outcome])
        graph.add_edges_from((node, outcome) for node in {*nodes, *given})
        return find_confounding(graph, latents, treatments, outcome)

    if not treatments or link(columns) is None:
        return []
    below = set().union(*(nx.descendants(dag, node) for node in treatments))
    links = {node: link([node]) for node in columns if node in below and node not in given}
    withheld = [node for node, own in links.items() if own] if links else columns
    subject = f"The effect of do({', '.join(map(repr, treatments))})"
    if withheld:
        message = (
            f"{subject} on {', '.join(map(repr, withheld[:10]))} is not identified: hidden common "
            f"causes link a node that is set to its child ({link(withheld[:1])}), {_REASON}"
        )
        if len(withheld) >= len(links):
            raise ValueError(message)
        warnings.warn(f"{message} Those values are left missing.", UserWarning, stacklevel=4)
    if joint := link([node for node in columns if node not in withheld]):
        warnings.warn(
            f"{subject} on each column is identified, but not how the columns then vary together "
            f"({joint}). Read them one at a time.",
            UserWarning,
            stacklevel=4,
        )
    return withheld
