"""Match the nodes of a graph with the columns of a table."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

import networkx as nx

from sklearn_grf.graph._parse import as_dag
from sklearn_grf.graph._validation import (
    ancestors_of,
    check_latent,
    check_node,
    check_size,
    find_nearest,
    in_order,
    list_names,
    natural_key,
    plain_name,
)

_NO_NAMES = (
    "The graph names its nodes ({nodes}), but X has no column names. Pass a data frame, or name "
    "the columns with columns=[...]. After a scaler in a pipeline, keep the names with "
    'set_output(transform="pandas").'
)


def bind(dag: Any, columns: Sequence[Hashable] | None, n_columns: int) -> nx.DiGraph:
    """Match a graph with a table in which every node has a column.

    Parameters
    ----------
    dag : graph-like or None
        Anything that `as_dag` takes. None is fully connected in column order. Named nodes meet
        columns by name and integers by position, unless the columns' own labels are integers.
    columns : sequence or None
        The columns' names, or None if the table has none.
    n_columns : int
        The number of columns.

    Returns
    -------
    networkx.DiGraph
        Its nodes are the columns' labels (their names, or ``0 .. n_columns - 1``) in column
        order, and its edges are sorted likewise. A column that `dag` omits is an isolated node.

    Examples
    --------
    >>> graph = bind([(2, 0)], ["a", "b", "c"], 3)
    >>> list(graph), list(graph.edges)
    (['a', 'b', 'c'], [('c', 'a')])
    """
    labels = _labels(columns, n_columns)
    if dag is None:
        check_size(n_columns * (n_columns - 1) // 2, f"dag=None on {n_columns:,} columns")
        return in_order(labels, combinations(labels, 2))

    graph, unmatched = _match(as_dag(dag), labels)
    if not unmatched:
        return in_order(labels, graph.edges(data=True))
    named = [node for node in unmatched if isinstance(node, str)]
    if named and columns is None:
        raise ValueError(_NO_NAMES.format(nodes=list_names(named)))
    others = f" Nor is there one for {list_names(unmatched[1:])}." if unmatched[1:] else ""
    raise ValueError(
        f"{_no_column(unmatched[0], graph, labels)}{others} Every node needs a column here; "
        "SIReNVAE and BNInverter take graphs with hidden nodes."
    )


def bind_latent(
    dag: Any,
    columns: Sequence[Hashable] | None,
    n_columns: int,
    latent: Iterable[Hashable] | None = None,
    known: bool = False,
) -> tuple[nx.DiGraph, list]:
    """Match a graph with a table, taking the nodes that have no column as latent.

    Parameters
    ----------
    dag : graph-like
        Anything that `as_dag` takes. Nodes meet columns as in `bind`.
    columns : sequence or None
        The columns' names, or None if the table has none.
    n_columns : int
        The number of columns.
    latent : list, dict or None, default=None
        All the latent nodes, but for those that the graph itself marks. If None, or a dict of some,
        whatever looks like a misspelling is refused: a column that the graph omits, and a latent
        whose name is a column's but for case, spaces or punctuation.
    known : bool, default=False
        Whether the network's distributions are given. A latent with no observed descendant then
        still has a posterior, provided that some path links it with a column.

    Returns
    -------
    graph : networkx.DiGraph
        Its nodes are the columns' labels in column order, then the latents.
    latent_names : list
        In the order of `latent`, else sorted with numbers read as numbers.

    Examples
    --------
    >>> graph, latent_names = bind_latent([("z10", "a"), ("z2", "b")], ["a", "b"], 2)
    >>> list(graph), latent_names
    (['a', 'b', 'z2', 'z10'], ['z2', 'z10'])
    """
    labels = _labels(columns, n_columns)
    given = as_dag(dag)
    graph, hidden = _match(given, labels)
    if columns is None and hidden and len(hidden) == len(graph) and isinstance(hidden[-1], str):
        raise ValueError(_NO_NAMES.format(nodes=list_names(hidden)))

    declared = dict.fromkeys([*check_latent(latent, given), *check_latent(None, given)])
    if observed := sorted(declared.keys() - hidden, key=natural_key):
        raise ValueError(
            f"X has a column for {list_names(observed)}, which latent= or the graph declares "
            "latent. Drop the column from X, or do not declare the node latent."
        )
    undeclared = [node for node in hidden if node not in declared]
    if latent is None or (undeclared and isinstance(latent, Mapping)):
        _check_spelling(graph, labels, undeclared)
    elif undeclared:
        raise ValueError(
            f"{_no_column(undeclared[0], graph, labels)} If it is hidden, add it to latent=, "
            "which must list every latent."
        )
    if not hidden:
        raise ValueError(
            "The graph has no latent node: every node has a column in X. Add the hidden nodes "
            "to the graph, drop their columns from X, or use GraphicalFlowDensity."
        )

    names = hidden if latent is None or undeclared else list(declared)
    graph = in_order([*labels, *names], graph.edges(data=True))
    _check_observed_descendants(
        graph.to_undirected().to_directed() if known else graph, labels, names
    )
    return graph, names


def _labels(columns: Sequence[Hashable] | None, n_columns: int) -> list:
    if columns is None:
        return list(range(n_columns))
    if len(columns) != n_columns:
        raise ValueError(f"columns has {len(columns)} names, but X has {n_columns} columns.")
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise ValueError(f"More than one column is named {list_names(repeated)}. Rename them.")
    return [check_node(name) if isinstance(name, str | Integral) else name for name in columns]


def _match(graph: nx.DiGraph, labels: list) -> tuple[nx.DiGraph, list]:
    """Rename positions after their columns, and list the nodes that have no column.

    A number in a file may be a column's name, and a name that a tool made up may be a position.
    """
    known = set(labels)
    names = nx.get_node_attributes(graph, "column_name")
    positions = nx.get_node_attributes(graph, "column_position")
    if names and (known.issuperset(names.values()) or known.issubset(names.values())):
        graph = nx.relabel_nodes(graph, {n: name for n, name in names.items() if name in known})
    elif len(positions) == len(labels) and known.isdisjoint(positions):
        graph = nx.relabel_nodes(graph, {node: labels[j] for node, j in positions.items()})
    elif not any(isinstance(label, int) for label in labels):
        renamed = {i: label for i, label in enumerate(labels) if i in graph}
        for node in sorted(node for node in graph if isinstance(node, int)):
            if str(node) in known and renamed.get(node) != str(node):
                raise ValueError(
                    f"The node {node} could mean the column at position {node} or the column "
                    f"named '{node}'. Give the graph's nodes as strings."
                )
            if node in renamed and renamed[node] in graph:
                raise ValueError(
                    f"The graph has the column {renamed[node]!r} both by name and by its "
                    f"position, {node}. Use one or the other."
                )
        if renamed:
            graph = nx.relabel_nodes(graph, renamed)
    return graph, sorted((node for node in graph if node not in known), key=natural_key)


def _no_column(node: Hashable, graph: nx.DiGraph, labels: list) -> str:
    if graph.nodes[node].get("latent"):
        return f"X has no column for the node {node!r}, which the graph marks as latent."
    if isinstance(node, int):
        return f"X has no column for the node {node}: its {len(labels)} columns count from 0."
    # Among equally near columns, the one that the graph omits is the likelier to be meant.
    nearest = find_nearest(node, sorted(labels, key=graph.has_node))
    return f"X has no column for the node {node!r}; the nearest is {nearest!r}."


def _check_spelling(graph: nx.DiGraph, labels: list, undeclared: list) -> None:
    lookalikes = {plain_name(label): label for label in labels}
    for node in undeclared:
        if plain_name(node) in lookalikes:
            raise ValueError(
                f"The node {node!r} would be latent, but it looks like the column "
                f"{lookalikes[plain_name(node)]!r}. Correct the name, or list the latents in "
                "latent= if the two do differ."
            )
    if omitted := [label for label in labels if label not in graph]:
        nearest = find_nearest(omitted[0], undeclared if isinstance(omitted[0], str) else [])
        hint = "" if nearest is None else f" The nearest node without a column is {nearest!r}."
        raise ValueError(
            f"The graph does not mention the column {list_names(omitted)}.{hint} A misspelt node "
            "would become a latent, so correct the name, drop the column, or list the latents in "
            "latent= to model the column as an isolated node."
        )


def _check_observed_descendants(graph: nx.DiGraph, labels: list, latent: list) -> None:
    informed = ancestors_of(graph, labels)
    if barren := [node for node in latent if node not in informed]:
        raise ValueError(
            f"The latent {list_names(barren)} has no observed descendant, so the data say "
            "nothing about it. Remove it from the graph, give it a path to a column, or add its "
            "column to X."
        )
