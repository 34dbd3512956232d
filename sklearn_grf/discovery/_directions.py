"""Which directions of a graph's edges the data determine."""

from collections import Counter, deque
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from sklearn_grf.discovery._evidence import Loss, measure_loss
from sklearn_grf.discovery._knowledge import Knowledge, Parents
from sklearn_grf.discovery._orders import Change, best_parents, gain
from sklearn_grf.discovery._scores import FlexibleScore

# A graph is clearly worse if it loses this many nats, a Bayes factor of 20, and this many standard
# errors. The part of an error that a few coefficients make is in the score's costs already.
_MIN_LOSS = 3.0
_STANDARD_ERRORS = 2.0
_PAID_ERROR = 2.0
# A loss of this many nats times the root of the rows is clear without a standard error.
_OBVIOUS = 3.0
# And a loss of fewer nats than this needs none either.
_NEGLIGIBLE = 0.5
# Graphs that are as good as the best are followed until each node has had this many families.
_MAX_FAMILIES = 40


class _Rival(NamedTuple):
    """A graph that is nearly as good as the best, and the nodes of its last reversal."""

    parents: Parents
    touched: set[int]
    lost: float
    tolerance: float


def find_reversible(
    score: FlexibleScore, knowledge: Knowledge, parents: Parents, tick: Callable[[], object]
) -> set[tuple]:
    """Return the edges that point the other way in some graph that is not clearly worse.

    Such graphs are reached by reversing one edge at a time. Both ends take each other's parents,
    which keeps every distribution possible (Shachter, 1986), and drop those that they do not need.
    Where the score is equal on a Markov equivalence class, that walks through the class.
    """
    queue = deque([_Rival(parents, set(range(len(parents))), 0.0, 0.0)])
    seen, n_families, reversible = set(enumerate(parents)), Counter[int](), set()
    reverse = cache(partial(_reverse, score, knowledge))
    while queue:
        graph, touched, lost, tolerance = queue.popleft()
        tick()
        for v, own in enumerate(graph):
            for u in sorted(own if v in touched else own & touched):
                others = knowledge.ancestors(graph, (own - {u}) | knowledge.earlier[v])
                if u in others or v in knowledge.forbidden[u]:
                    continue
                change, loss = reverse(u, v, graph[u], own)
                rival = _Rival(
                    [change.get(j, old) for j, old in enumerate(graph)],
                    {u, v},
                    lost + loss.nats,
                    max(tolerance, _tolerance(loss)),
                )
                if loss.nats > _tolerance(loss) or rival.lost > rival.tolerance:
                    continue
                is_new = n_families[v] < _MAX_FAMILIES and not seen.issuperset(change.items())
                if is_new or (u, v) not in reversible:
                    queue.append(rival)
                    n_families[v] += 1
                    seen.update(change.items())
                    reversible.add((u, v))
    return {(u, v) for u, v in reversible if u in parents[v]}


def _reverse(
    score: FlexibleScore, knowledge: Knowledge, u: int, v: int, of_u: frozenset, of_v: frozenset
) -> tuple[Change, Loss]:
    """Return the change that reverses u -> v, given their parents, and what it loses."""
    sample, old, shared = score.sample, {u: of_u, v: of_v}, (of_u | of_v) - {u}
    change = {u: (shared | {v}) - knowledge.forbidden[u], v: shared - knowledge.forbidden[v]}
    for node, own in change.items():
        change[node] = best_parents(score, knowledge, node, own, lambda _: False)
    lost = -gain(score, old, change)
    is_plain = not sample.is_grouped and sample.observed[[u, v, *shared]].all()
    if is_plain and (abs(lost) < _NEGLIGIBLE or lost > _OBVIOUS * np.sqrt(sample.weight.sum())):
        return change, Loss(lost, 0.0)
    return change, measure_loss(score, old, change)


def _tolerance(loss: Loss) -> float:
    """Return the greatest loss that chance explains."""
    return max(_MIN_LOSS, _STANDARD_ERRORS * (loss.error - _PAID_ERROR))
