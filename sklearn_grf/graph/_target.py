"""Match a graph with a table of features and the target that they predict."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import networkx as nx

from sklearn_grf.graph._bind import bind, bind_latent
from sklearn_grf.graph._parse import as_dag
from sklearn_grf.graph._validation import ancestors_of, find_nearest, list_names


def name_target(
    dag: Any,
    columns: Sequence[Hashable] | None,
    n_columns: int,
    target: Hashable | None,
    name: Hashable | None,
) -> tuple[list, int]:
    """Return the labels of the features and the target together, and the target's position.

    The target is `target` if that is given, else y's `name`, else the one node without a column.
    Where both it and the columns are positions, the columns are the other positions in order.
    """
    labels = list(range(n_columns) if columns is None else columns)
    if dag is not None:
        target = _find_target(as_dag(dag), labels, target, name)
    elif target is None:
        target = name if isinstance(name, str) else "y"
        while target in labels:
            target += "_"
    if columns is None and isinstance(target, Integral) and 0 <= int(target) <= n_columns:
        return list(range(n_columns + 1)), int(target)
    if target in labels:
        raise ValueError(f"X has a column for the target {target!r}. Drop it, and pass it as y.")
    return [*labels, target], n_columns


def bind_target(dag: Any, labels: list, target: Hashable, latent: Any) -> nx.DiGraph:
    """Do as `bind` or `bind_latent`, and keep the nodes that can say something about the target."""
    given = as_dag(dag)
    is_hidden = (not (n in labels or n in range(len(labels))) for n in given)
    if latent is None and not any(is_hidden):
        graph = bind(given, labels, len(labels))
    else:
        graph = bind_latent(given, labels, len(labels), latent)[0]
    linked = nx.node_connected_component(graph.to_undirected(as_view=True), target)
    graph.remove_nodes_from(set(graph) - (linked & ancestors_of(graph, labels)))
    return graph


def _find_target(
    graph: nx.DiGraph, labels: list, target: Hashable | None, name: Hashable | None
) -> Hashable:
    if target is None and name in graph:
        return name
    columns = {*labels, *range(len(labels)), *nx.get_node_attributes(graph, "latent")}
    spare = [node for node in graph if node not in columns]
    if target is None and len(spare) == 1:
        return spare[0]
    if target is None:
        found = f" The nodes without a column are {list_names(spare)}." if spare else ""
        raise ValueError(
            "Which node of the graph is y? Name it with target=, and leave its column out of X."
            + found
        )
    if target not in graph:
        raise ValueError(
            f"The target {target!r} is not a node of the graph; the nearest is "
            f"{find_nearest(target, spare or list(graph))!r}."
        )
    return target
