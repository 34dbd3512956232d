"""Which directions of a graph's edges the data determine."""

from collections import Counter, deque
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from sklearn_grf.discovery._evidence import Loss, measure_loss
from sklearn_grf.discovery._knowledge import Knowledge, Parents
from sklearn_grf.discovery._orders import Change, gain, may_reverse, reverse
from sklearn_grf.discovery._sample import Sample
from sklearn_grf.discovery._scores import FlexibleScore

# A graph is clearly worse if it loses this many nats, a Bayes factor of 20, and this many standard
# errors. The part of an error that a few coefficients make is in the score's costs already.
_MIN_LOSS = 3.0
_STANDARD_ERRORS = 2.0
_PAID_ERROR = 2.0
# A loss of fewer nats than this needs no standard error.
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

    Such graphs are reached by reversing one edge at a time. Where the score is equal on a Markov
    equivalence class, that walks through the class.
    """
    queue = deque([_Rival(parents, set(range(len(parents))), 0.0, 0.0)])
    seen, n_families, reversible = set(enumerate(parents)), Counter[int](), set()
    judge = cache(partial(_judge, score, knowledge))
    while queue:
        graph, touched, lost, tolerance = queue.popleft()
        tick()
        for v, own in enumerate(graph):
            for u in sorted(own if v in touched else own & touched):
                if not may_reverse(knowledge, graph, u, v):
                    continue
                change, loss = judge(u, v, graph[u], own)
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


def _judge(
    score: FlexibleScore, knowledge: Knowledge, u: int, v: int, of_u: frozenset, of_v: frozenset
) -> tuple[Change, Loss]:
    """Return the change that reverses u -> v, given their parents, and what it loses."""
    old = {u: of_u, v: of_v}
    if of_v == of_u | {u} and _sorts_into_classes(score.sample, u, v):
        return {u: of_u | {v}, v: of_u}, Loss(0.0, 0.0)
    change = reverse(score, knowledge, old, u, v)
    lost, sample = -gain(score, old, change), score.sample
    is_plain = not sample.is_grouped and sample.observed[[v, *of_u, *of_v]].all()
    if is_plain and (abs(lost) < _NEGLIGIBLE or lost > score.obvious_loss):
        return change, Loss(lost, 0.0)
    return change, measure_loss(score, old, change)


def _sorts_into_classes(sample: Sample, u: int, v: int) -> bool:
    """Return whether a number points to a category, and no experiment set either.

    Classes that give the number distributions of different shapes imply the same rows, by Bayes's
    rule. The score has no such model, so its preference is no evidence.
    """
    cause, effect = sample.variables[u], sample.variables[v]
    is_category = not effect.continuous and effect.discrete and not effect.discrete.is_ordered
    return bool(cause.continuous and is_category and not sample.intervened[[u, v]].any())


def _tolerance(loss: Loss) -> float:
    """Return the greatest loss that chance explains."""
    return max(_MIN_LOSS, _STANDARD_ERRORS * (loss.error - _PAID_ERROR))
