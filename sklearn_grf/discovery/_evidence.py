"""How much the data support each edge of a graph."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sklearn_grf.discovery._independence import IndependenceTest
from sklearn_grf.discovery._knowledge import Knowledge, Parents
from sklearn_grf.discovery._orders import Change
from sklearn_grf.discovery._rows import Rows
from sklearn_grf.discovery._scores import FlexibleScore

# An edge needs a p-value below this, which is about as strict as its cost in the score.
_LEVEL = 5e-4
# An edge needs no test if it gains this many standard errors, and this many nats a row.
_BEYOND_LUCK = 4.0
_STRONG = 0.1


class Loss(NamedTuple):
    """How much a change lowers a graph's score, with the standard error of Vuong (1989)."""

    nats: float
    error: float


class Evidence(NamedTuple):
    """For an edge: the loss without it, and the log-likelihood that it adds to each row."""

    loss: Loss
    strength: float


def measure_loss(score: FlexibleScore, old: Change, new: Change) -> Loss:
    """Compare two sets of parents for some nodes, on the rows in which all of them are observed."""
    sample = score.sample
    weight = sample.complete(sorted(set(old).union(*old.values(), *new.values())))
    differences, cost = np.zeros(len(weight)), 0.0
    for node in old:
        rows = ~sample.intervened[node] & (weight > 0)
        for sign, parents in ((1, sorted(old[node])), (-1, sorted(new[node]))):
            fit = score.fit(node, parents, weight * rows)
            differences += sign * fit.log_likelihood * rows
            cost += sign * (fit.cost + score.edge_costs[node, parents].sum())
    total = weight @ differences
    centred = (differences - total / (weight.sum() + 1e-12)) * (weight > 0)
    return Loss(float(total - cost), float(np.sqrt(sample.variance_of_sum(centred))))


def weigh_edge(score: FlexibleScore, node: int, parents: frozenset[int], parent: int) -> Evidence:
    """Compare a node's parents with the same without one."""
    loss = measure_loss(score, {node: parents}, {node: parents - {parent}})
    n_rows = score.sample.complete([node, *parents]) @ ~score.sample.intervened[node]
    return Evidence(
        loss, float(max(loss.nats + score.edge_costs[node, parent], 0) / max(n_rows, 1))
    )


def prune(
    score: FlexibleScore, knowledge: Knowledge, graph: Parents, nodes: Iterable[int]
) -> dict[tuple[int, int], Evidence]:
    """Drop some nodes' parents that only luck has kept, and return the other edges' evidence.

    A search tries many edges, and keeps those whose fits happened to go well. So an edge must
    also gain beyond doubt, or pass a test of independence, as in CAM (Bühlmann et al., 2014).
    """
    edges: dict[tuple[int, int], Evidence] = {}
    for node in nodes:
        parents = graph[node]
        while True:
            own = {j: weigh_edge(score, node, parents, j) for j in sorted(parents)}
            p_values = {
                j: IndependenceTest(score, node, sorted(parents - {j})).p_value(j)
                for j, (loss, strength) in own.items()
                if loss.nats <= _BEYOND_LUCK * loss.error or strength < _STRONG
                if j not in knowledge.required[node]
            }
            if max(p_values.values(), default=0) <= _LEVEL:
                break
            parents -= {max(p_values, key=p_values.__getitem__)}
        edges |= {(j, node): evidence for j, evidence in own.items()}
    return edges


def tabulate(
    edges: dict[tuple[int, int], Evidence], rows: Rows, **more: list[bool]
) -> pd.DataFrame:
    """List the edges between columns in the columns' order, with their evidence."""
    place = {label: j for j, label in enumerate(rows.labels)}
    records = [
        (rows.nodes[u], rows.nodes[v], ndtr(loss.nats / (loss.error + 1e-9)), strength, *marks)
        for ((u, v), (loss, strength)), *marks in zip(edges.items(), *more.values(), strict=True)
        if rows.nodes[u] in place
    ]
    records.sort(key=lambda record: (place[record[0]], place[record[1]]))
    dtypes = {"support": float, "strength": float} | dict.fromkeys(more, bool)
    return pd.DataFrame(records, columns=["parent", "child", *dtypes]).astype(dtypes)
