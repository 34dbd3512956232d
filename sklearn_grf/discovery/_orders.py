"""Search over orders of the nodes, in which each node takes its parents from the earlier ones.

Each node in turn moves to its best place, as in BOSS (Andrews et al., 2023). Parents are grown
and shrunk from those that a node had before the move, and the best order is perturbed to leave a
local optimum, as in FLOP (Wienöbst et al., 2025).
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from sklearn_grf.discovery._knowledge import Knowledge, Parents
from sklearn_grf.discovery._scores import Score

#: New parents for some nodes.
Change = dict[int, frozenset[int]]

# Growth ends when this many of the most promising parents have failed.
_N_TRIALS = 2
_N_FORCED_MOVES = 3
# Dropping a parent seldom gains more nats than this.
_MAX_SAVING = 30.0
# Equivalent graphs differ by up to this many nats through rounding.
_TIE = 0.01


def best_parents(
    score: Score,
    knowledge: Knowledge,
    node: int,
    parents: frozenset[int],
    is_allowed: Callable[[int], bool],
) -> frozenset[int]:
    """Add and drop single parents, from the given ones, while the node's score rises."""
    required, forbidden = knowledge.required[node], knowledge.forbidden[node]
    while True:
        family = score(node, parents)
        candidates = (j for j in family.promising if j not in forbidden and is_allowed(j))
        new = list(islice(candidates, _N_TRIALS))
        if (room := knowledge.room(parents)) > 0:
            trials = [*(parents | {j} for j in new), parents.union(new[:room])]
        else:
            trials = [parents - {i} | {j} for j in new[:1] for i in sorted(parents - required)]
            trials = [trial for trial in trials if knowledge.room(trial) >= 0]
        optional = [j for j in family.doubtful if j not in required]
        for trial in [*trials, *(parents - {j} for j in optional)]:
            if score(node, trial).score > family.score + _TIE:
                parents = trial
                break
        else:
            return parents


def gain(score: Score, parents: Parents | Change, change: Change) -> float:
    """Return by how much a change raises a graph's score."""
    return sum(score(v, new).score - score(v, parents[v]).score for v, new in change.items())


def may_reverse(knowledge: Knowledge, parents: Parents, u: int, v: int) -> bool:
    """Return whether u -> v can become v -> u without a cycle or a breach of the knowledge."""
    others = knowledge.ancestors(parents, (parents[v] - {u}) | knowledge.earlier[v])
    return u not in others and v not in knowledge.forbidden[u]


def reverse(score: Score, knowledge: Knowledge, old: Change, u: int, v: int) -> Change:
    """Return the change that reverses u -> v, given the `old` parents of both.

    Both take each other's parents, which keeps every distribution possible (Shachter, 1986).
    Then they drop those that they do not need, unless the result is hopeless.
    """
    shared = (old[u] | old[v]) - {u}
    new = {u: (shared | {v}) - knowledge.forbidden[u], v: shared - knowledge.forbidden[v]}
    if -gain(score, old, new) > score.obvious_loss + _MAX_SAVING * (len(new[u]) + len(new[v])):
        return new
    return {j: best_parents(score, knowledge, j, own, lambda _: False) for j, own in new.items()}


class OrderSearch:
    """An order of the nodes and their parents, which the methods improve."""

    def __init__(
        self,
        score: Score,
        knowledge: Knowledge,
        order: list[int],
        parents: Parents,
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        self.score, self.knowledge, self.tick = score, knowledge, tick
        self.order, self.parents = list(order), list(parents)
        #: Is told each step and its nodes beforehand, so that it may fit families in advance.
        self.prepare: Callable[[OrderSearch, Callable, Sequence[int]], None] = lambda *_: None

    def choose_parents(self, nodes: Sequence[int]) -> None:
        """Give some nodes their best parents in the present order."""
        self.prepare(self, OrderSearch._best_in_place, nodes)
        for node in nodes:
            self.parents[node] = self._best_in_place(node)
            self.tick()

    def reverse_edges(self, nodes: Sequence[int]) -> None:
        """Reverse the edges into these nodes, and then into those touched, while that gains."""
        while nodes:
            self.prepare(self, OrderSearch._best_reversal, nodes)
            touched: set[int] = set()
            for node in nodes:
                for v, new in self._best_reversal(node).items():
                    touched |= {v, *(j for j, own in enumerate(self.parents) if v in own)}
                    self.parents[v] = new
                self.tick()
            nodes = sorted(touched)
            if touched:
                self.order = self.knowledge.order(self.parents)

    def climb(self, nodes: Sequence[int], max_work: float = np.inf) -> None:
        """Move these nodes, and then those that the moves have touched, until no move gains."""
        while nodes and self.score.work < max_work:
            self.prepare(self, OrderSearch._best_move, nodes)
            touched: set[int] = set()
            for node in nodes:
                touched.discard(node)
                if self.score.work < max_work and (move := self._best_move(node)):
                    touched |= self._move(node, *move)
                self.tick()
            nodes = sorted(touched)

    def perturb(self, rng: np.random.Generator) -> None:
        """Force a few moves in one part of the graph, climb, and keep the result unless worse."""
        order, parents = list(self.order), list(self.parents)
        touched = {int(rng.integers(len(order)))}
        for _ in range(_N_FORCED_MOVES):
            node = sorted(touched)[rng.integers(len(touched))]
            step, n_changes = int(rng.choice([-1, 1])), int(rng.integers(1, 4))
            if moves := list(islice(self._slide(node, step), n_changes)):
                touched |= self._move(node, *moves[-1])
        self.climb(rng.permutation(sorted(touched)).tolist())
        change = {v: new for v, new in enumerate(self.parents) if new != parents[v]}
        if gain(self.score, parents, change) < -_TIE:
            self.order, self.parents = order, parents

    def try_parents(self, node: int, new: frozenset[int]) -> None:
        """Give a node further parents at once, if that gains and is allowed."""
        own = self.parents[node] | new
        is_allowed = self.knowledge.room(own) >= 0 and not new & self.knowledge.forbidden[node]
        if not is_allowed or node in self.knowledge.ancestors(self.parents, new):
            return
        if gain(self.score, self.parents, {node: own}) > _TIE:
            self.parents[node] = own
            self.order = self.knowledge.order(self.parents)
            self.climb(sorted(own | {node}))

    def _best_in_place(self, node: int) -> frozenset[int]:
        earlier = set(self.order[: self.order.index(node)])
        return self._best(node, self.parents[node], earlier.__contains__)

    def _best_reversal(self, node: int) -> Change:
        best, most = {}, _TIE
        for parent in sorted(self.parents[node]):
            if may_reverse(self.knowledge, self.parents, parent, node):
                old = {v: self.parents[v] for v in (parent, node)}
                change = reverse(self.score, self.knowledge, old, parent, node)
                fits = min(map(self.knowledge.room, change.values())) >= 0
                if fits and (gained := gain(self.score, old, change)) > most:
                    best, most = change, gained
        return best

    def _best_move(self, node: int) -> tuple[int, Change] | None:
        best, most = None, 0.0
        for step in (-1, 1):
            top, failures = 0.0, 0
            for place, change in self._slide(node, step):
                gained = gain(self.score, self.parents, change)
                if gained > most + _TIE:
                    best, most = (place, change), gained
                top, failures = max(top, gained), 0 if gained > top - _TIE else failures + 1
                if failures == self.score.patience:
                    break
        return best

    def _slide(self, node: int, step: int) -> Iterator[tuple[int, Change]]:
        """Move a node left or right in thought, and yield each place at which the graph changes."""
        start = self.order.index(node)
        position = {other: place for place, other in enumerate(self.order)}
        change: Change = {}
        for place in range(start + step, len(self.order) if step > 0 else -1, step):
            other = self.order[place]
            first, second = (other, node) if step > 0 else (node, other)
            if second in self.knowledge.earlier[first]:
                return
            position[other], position[node] = place - step, place
            own, their = (change.get(v, self.parents[v]) for v in (first, second))
            new = {}
            if second in own:
                new[first] = self._best(first, own - {second}, _before(position, first))
                # With the parents of both, the reversed edge can hold the same distribution.
                both = (their | own | {first}) - {second} - self.knowledge.forbidden[second]
                fits = self.knowledge.room(both) >= 0
                new[second] = self._best(second, both if fits else their, _before(position, second))
            elif first in self.score(second, their).promising:
                better = self._best(second, their, _before(position, second))
                new = {second: better} if better != their else {}
            if new:
                change = change | new
                yield place, change

    def _move(self, node: int, place: int, change: Change) -> set[int]:
        """Make a move, and return the nodes whose edges it changed."""
        self.order.remove(node)
        self.order.insert(place, node)
        touched = set(change)
        for v, new in change.items():
            touched |= new | self.parents[v]
            self.parents[v] = new
        return touched

    def _best(self, node: int, parents: frozenset[int], is_allowed: Callable) -> frozenset[int]:
        return best_parents(self.score, self.knowledge, node, parents, is_allowed)


def _before(position: dict[int, int], node: int) -> Callable[[int], bool]:
    return lambda other: position[other] < position[node]
