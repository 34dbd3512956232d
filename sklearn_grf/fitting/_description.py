"""Describe a table's columns in the light of its graph."""

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np

from sklearn_grf.table import (
    Data,
    Formula,
    Layout,
    Table,
    declared_types,
    find_formula,
    find_formulas,
)

# A class is rare below this share of the rows.
_RARE = 0.02


def describe_table(
    layout: Layout, data: Data, column_types: Any, dag: nx.DiGraph, formulas: Sequence[Formula] = ()
) -> Table:
    """Fit the columns' types and warps to canonical raw rows, whose first columns they are."""
    size = len(layout.labels)
    position = {label: j for j, label in enumerate(layout.labels)}
    own = Data(data.values[:, :size], data.weight, data.group, data.intervened[:, :size])
    parents = [_regressors(dag, label, position) for label in position]
    return Table.fit(layout, own, column_types, parents, formulas)


def formulas_along(layout: Layout, data: Data, column_types: Any, dag: nx.DiGraph) -> list[Formula]:
    """Return the formulas that give a column from its parents, each after those of its inputs."""
    position, found = _numeric_columns(layout, column_types), []
    natural = data.natural
    for label in nx.topological_sort(dag):
        if label in position:
            inputs = [position[parent] for parent in dag.pred[label] if parent in position]
            found.append(
                find_formula(data.values, position[label], inputs, natural[:, position[label]])
            )
    return [formula for formula in found if formula]


def connect_fully(
    layout: Layout, data: Data, column_types: Any
) -> tuple[nx.DiGraph, list[Formula]]:
    """Return a complete graph, and the formulas among the columns.

    Any order gives a valid model, so it is that of the columns, with two exceptions. A formula
    follows its inputs. And a column with a rare class comes first: given the class, its few rows
    are easy to describe, whereas the other columns alone hardly show them.
    """
    plain = data.values[~data.intervened.any(axis=1)]
    formulas = find_formulas(plain, list(_numeric_columns(layout, column_types).values()))
    needs, labels = nx.empty_graph(len(layout.labels), nx.DiGraph), layout.labels
    needs.add_edges_from((j, formula.child) for formula in formulas for j in formula.inputs)
    is_late = [not _has_rare_class(data, j, layout) for j in needs]
    order = nx.lexicographical_topological_sort(needs, key=lambda j: (is_late[j], j))
    pairs = sorted(combinations(order, 2))
    dag = nx.empty_graph(labels, nx.DiGraph)
    dag.add_edges_from((labels[i], labels[j]) for i, j in pairs)
    return dag, formulas


def _has_rare_class(data: Data, j: int, layout: Layout) -> bool:
    known = data.values[~np.isnan(data.values[:, j]), j]
    counts = np.unique(known, return_counts=True)[1]
    is_class = layout.categories[j] is not None or len(counts) == 2
    return is_class and counts.min(initial=len(known)) < _RARE * len(known)


def _numeric_columns(layout: Layout, column_types: Any) -> dict[Hashable, int]:
    types = declared_types(column_types, layout.labels)
    return {
        label: j
        for j, label in enumerate(layout.labels)
        if layout.categories[j] is None and types[label] != "symmetric"
    }


def _regressors(dag: nx.DiGraph, column: Hashable, position: dict[Hashable, int]) -> list[int]:
    """Return a column's observed parents, and the earlier columns that stand in for hidden ones."""
    found = set()
    for parent in dag.pred[column]:
        if parent in position:
            found.add(position[parent])
        else:
            siblings = (position.get(child, -1) for child in dag.succ[parent])
            found.update(j for j in siblings if 0 <= j < position[column])
    return sorted(found)
