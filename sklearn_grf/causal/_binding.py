"""From a graph and a table to a strategy, and to the numbers of the columns that it needs."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.causal._identify import (
    BACK_DOOR,
    NotIdentifiedError,
    Strategy,
    identify,
    spoiled_by_setting,
)
from sklearn_grf.causal._rows import OUTCOME, Rows
from sklearn_grf.graph import as_dag, bind, find_nearest, list_names
from sklearn_grf.table import Data, Layout, find_subjects

# A node without a column is taken for a misspelling if this much of its name is a column's.
_LOOKALIKE = 0.75
_MAX_ARMS, _FEW_VALUES = 20, 5


def bind_hidden(dag: Any, labels: list, latent: Iterable | None) -> nx.DiGraph:
    """Match a graph with columns. A node without one is hidden, unless it looks misspelt."""
    if dag is None:
        raise ValueError(
            "An effect needs a graph, since no table tells confounders from mediators. For a "
            "randomised trial, dag=[(treatment, outcome)] is enough."
        )
    graph, known = as_dag(dag), set(labels)
    declared = {*nx.get_node_attributes(graph, "latent"), *as_list(latent)}
    if stray := sorted(declared - set(graph), key=str):
        raise ValueError(f"latent lists {list_names(stray)}, which the graph does not have.")
    if measured := sorted(declared & known, key=str):
        raise ValueError(
            f"X has a column for {list_names(measured)}, which latent= or the graph declares "
            "latent. Drop the column from X, or do not declare the node latent."
        )
    absent = (node for node in graph if node not in known)
    hidden = sorted((node for node in absent if isinstance(node, str) or node in declared), key=str)
    if len(hidden) == len(graph) and labels == list(range(len(labels))):
        bind(graph, None, len(labels))  # raises: the graph has names, and X has none
    unused = [label for label in labels if label not in graph]
    for node in set(hidden) - declared:
        # A hidden node with one child confounds nothing, so it is seldom meant.
        nearest = find_nearest(node, labels if graph.out_degree(node) < 2 else unused)
        if SequenceMatcher(None, node.casefold(), str(nearest).casefold()).ratio() >= _LOOKALIKE:
            raise ValueError(
                f"X has no column for the node {node!r}; the nearest is {nearest!r}. Correct the "
                f"name, or pass latent=[{node!r}] if the node is indeed hidden."
            )
    bound = bind(graph, [*labels, *hidden], len(labels) + len(hidden))
    bound.remove_nodes_from([node for node in unused if not bound.degree(node)])
    return bound


def as_list(names: Any) -> list:
    """List one name or several."""
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def choose_strategy(
    dag: nx.DiGraph,
    labels: list,
    treatment: Hashable,
    outcome: Hashable,
    mediators: list,
    data: Data,
) -> tuple[Strategy, Data]:
    """Identify the effect, and give no weight to the rows that an experiment made irrelevant.

    Rows in which the treatment was set have no back door. They are used alone where the other
    rows cannot be adjusted.
    """
    for node in (treatment, outcome, *mediators):
        if node not in dag:
            raise ValueError(
                f"The graph has no node for the column {node!r}; the nearest is "
                f"{find_nearest(node, dag)!r}. Correct the name, or add the node."
            )
    hidden = set(dag).difference(labels)
    is_set = data.intervened[:, labels.index(treatment)]
    try:
        strategy = identify(dag, hidden, treatment, outcome, mediators)
    except NotIdentifiedError:
        if not is_set.any():
            raise
        strategy = None
    if is_set.any() and (strategy is None or strategy.method != BACK_DOOR):
        dag = nx.DiGraph(nx.restricted_view(dag, [], list(dag.in_edges(treatment))))
        strategy = identify(dag, hidden, treatment, outcome, mediators)
        data = replace(data, weight=data.weight * is_set)
    assert strategy is not None
    if data.intervened.any():
        spoiling = spoiled_by_setting(dag, strategy, treatment, outcome)
        is_spoilt = data.intervened[:, [label in spoiling for label in labels]].any(axis=1)
        data = replace(data, weight=data.weight * ~is_spoilt)
    if not data.weight.any():
        raise ValueError(
            f"In every row an experiment set {outcome!r} or a node on the way to it, so no row "
            f"shows how it responds to {treatment!r}. Add rows in which those ran their course."
        )
    return strategy, data


def read_rows(
    frame: pd.DataFrame,
    strategy: Strategy,
    treatment: Hashable,
    outcome: Hashable,
    data: Data,
    seed: int,
) -> tuple[Layout, Rows]:
    """Return the form and the canonical rows of the treatment, the outcome and the other roles."""
    switches = [treatment, *strategy.mediators, *strategy.instruments]
    labels = [treatment, outcome, *switches[1:], *strategy.covariates]
    labels += [label for label in strategy.modifiers if _is_readable(frame[label])]
    used = frame[data.weight > 0]
    # A treatment or a mediator with two values is a switch, and a lone instrument with few values
    # may order the treatment in any way.
    counts = {label: len(np.unique(_comparable(used[label].dropna()))) for label in switches}
    coded = [label for label in switches if counts[label] == 2]
    if len(strategy.instruments) == 1 and counts[switches[-1]] <= _FEW_VALUES:
        coded += strategy.instruments
    coded += [outcome] if used[outcome].dropna().isin([0, 1]).all() else []
    layout = Layout.of(used[labels], labels, coded)
    numbers = layout.read(used[labels]).astype(np.float64)
    _check_columns(layout, numbers, 1 + len(switches) + len(strategy.covariates))

    # The other columns play no part, but they tell copies of a row from rows that agree by chance.
    others = (_comparable(used[label]) for label in used.columns.difference(labels, sort=False))
    data = data[data.weight > 0].with_values(np.column_stack([numbers, *others]))
    if data.group.max() < 0 and strategy.covariates:
        traits = numbers[:, list(map(labels.index, strategy.covariates))]
        subject = find_subjects(traits, data.values)
        data = data if subject is None else replace(data, group=subject)
    data = data.canonical(seed)
    n_levels = tuple(len(categories or ()) for categories in layout.categories)
    values = np.asfortranarray(data.values[:, : len(labels)])
    return layout, Rows(values, n_levels, data.weight, data.group)


def _is_readable(column: pd.Series) -> bool:
    """Return whether a column holds numbers or categories, and not dates or identifiers."""
    try:
        Layout.of(column.to_frame(), [column.name]).read(column.to_frame())
    except (TypeError, ValueError):
        return False
    return True


def _comparable(column: pd.Series) -> NDArray:
    """Return finite numbers that are equal where the cells are, whatever the order of the rows."""
    if column.dtype.kind in "fiub":
        numbers = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isinf(numbers), np.nan, numbers)
    return pd.factorize(column.map(str) if column.dtype == object else column, sort=True)[0]


def _check_columns(layout: Layout, numbers: NDArray, n_needed: int) -> None:
    labels, known = layout.labels, ~np.isnan(numbers)
    for j in range(n_needed):
        if not known[:, j].any():
            raise ValueError(
                f"The column {labels[j]!r} has no values: every cell is missing. Drop it, which "
                "makes its node hidden."
            )
    for j, role in enumerate(["treatment", "outcome"]):
        if np.ptp(seen := numbers[known[:, j], j]) == 0:
            raise ValueError(
                f"The {role} {labels[j]!r} has one value, {layout.values(j, seen[:1])[0]}, in all "
                f"{len(seen)} sample(s), so there is nothing to compare. Add rows with another."
            )
    arms, classes = (categories or () for categories in layout.categories[: OUTCOME + 1])
    if len(arms) > _MAX_ARMS:
        raise ValueError(
            f"The treatment {labels[0]!r} has {len(arms)} categories, above the limit of "
            f"{_MAX_ARMS}. Group them, or convert them to numbers if they are doses."
        )
    if len(classes) > 2:
        raise ValueError(
            f"The outcome {labels[OUTCOME]!r} has {len(classes)} categories, and so no mean. Make "
            f"it a score, or ask about one category: X[{labels[OUTCOME]!r}] == {classes[-1]!r}."
        )
