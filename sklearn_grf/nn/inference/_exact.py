"""Exact answers for blocks whose unknown nodes all take a few values.

Small blocks are enumerated, whatever their nodes. Larger ones go through bucket elimination
(Dechter, 1999) on the log scale, with the blocks on a first axis, and are drawn from in the reverse
order. The cost is exponential only in the treewidth.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.nn.inference._blocks import Blocks, Solved
from sklearn_grf.nn.inference._problem import Cells, Problem
from sklearn_grf.nn.inference._regions import Choice
from sklearn_grf.nn.inference._states import States, log_probability
from sklearn_grf.nn.inference._stratified import resample
from sklearn_grf.nn.noise import Noise

# Adding this many entries of tables costs about as much as one particle of a block.
_ENTRIES_PER_PARTICLE = 2**10
# Blocks are eliminated together while their tables have at most this many entries in all.
_MAX_ENTRIES = 2**23
# Blocks with other unknown nodes share tables of this many entries each, rather than take turns.
_SHARED_ENTRIES = 2**16


def enumerate_blocks(blocks: Blocks, n_draws: int, of_rows: Noise) -> Solved:
    """Solve blocks that have at most `blocks.size` configurations, with a particle for each."""
    problem, size, states = blocks.problem, blocks.size, States.of(blocks.problem.flow)
    sizes = problem.tensor(blocks.by_slot(states.sizes, 1))[..., None]
    nodes = problem.tensor(blocks.by_slot(np.arange(len(states.sizes)), 0))[..., None]
    counter, strides = torch.arange(size, device=sizes.device), sizes.cumprod(1)
    values = blocks.new_values(size)
    values[:-1] = states.values[nodes, counter // (strides // sizes) % sizes].flatten(0, 1)
    total = values.new_zeros(len(blocks), size).masked_fill(counter >= strides[:, -1], -torch.inf)
    for factors in blocks.factors(np.flatnonzero(blocks.unknown), size):
        value = factors.fold(values[factors.slot])
        term = log_probability(factors.given(values), value)
        if (region := problem.within.get(factors.node)) is not None:
            term = term.where(region.contains(value), -torch.inf)
        total.index_add_(0, blocks.block[factors.cell], factors.unfold(term, size))
    for factors, value in blocks.known(size):
        term = factors.given(values).log_prob(value)
        total.index_add_(0, blocks.block[factors.cell], factors.unfold(term, size))
    chosen = resample(total.softmax(1), n_draws, blocks.noise(of_rows))
    drawn = values[:-1].view(len(blocks), -1, size).take_along_dim(chosen[:, None], 2)
    return Solved(blocks, total.logsumexp(1), drawn)


class _Table(NamedTuple):
    """A log-factor, with an axis for the blocks and then one for each node in `scope`."""

    scope: list[int]
    entries: Tensor


class Elimination:
    """The plan for some blocks: which nodes are summed over, in which order, and at what cost.

    A node that is unknown in any block is a variable in all, and is pinned where it is known.
    """

    def __init__(self, problem: Problem, cells: Cells):
        self.problem, self.cells, self.states = problem, cells, States.of(problem.flow)
        variables = np.unique(cells.nodes[problem.missing[cells.rows, cells.nodes]]).tolist()
        self.order = sorted(variables, key=lambda j: (j == problem.target, self.states.rank(j)))
        self.place = place = {node: i for i, node in enumerate(self.order)}
        parents, sizes = problem.flow.structure.parents, self.states.sizes.tolist()
        self.scopes = {
            node: sorted(place.keys() & {node, *parents[node]}, key=place.__getitem__)
            for node in np.unique(cells.nodes).tolist()
        }

        def count(scope: set[int] | list[int]) -> int:
            return reduce(lambda product, node: product * sizes[node], scope, 1)

        #: The most evaluations of one node's model, and the entries of all sums, for each block.
        self.n_evaluations = max(
            1 if self.states.has_table[node] else count(own) for node, own in self.scopes.items()
        )
        self.n_entries, buckets = 0, defaultdict(set)
        for scope in self.scopes.values():
            buckets[scope[0]].update(scope)
        for node in self.order:
            self.n_entries += count(buckets[node])
            if rest := buckets[node] - {node}:
                buckets[min(rest, key=place.__getitem__)] |= rest

    def solve(self, n_draws: int, of_rows: Noise) -> Iterator[Solved]:
        """Yield the blocks' evidence, and draws."""
        for blocks in self._batches(n_draws):
            log_evidence, buckets = self._eliminate(blocks)
            values = blocks.new_values(n_draws)
            if n_draws:
                codes = self._draw(blocks, buckets, n_draws, blocks.noise(of_rows))
                labels, nodes = blocks.labels[blocks.unknown], blocks.nodes[blocks.unknown]
                places = np.array([self.place[node] for node in nodes.tolist()])
                own = codes[self.problem.tensor(places), self.problem.tensor(labels)]
                drawn = self.states.values[self.problem.tensor(nodes)[:, None], own]
                values[self.problem.tensor(blocks.slots[blocks.unknown])] = drawn
            yield Solved(blocks, log_evidence, values[:-1].unflatten(0, (len(blocks), -1)))

    def marginals(self) -> Iterator[tuple[NDArray, Tensor]]:
        """Yield rows, and the probabilities of the target's values in them."""
        for blocks in self._batches(0):
            yield blocks.rows[blocks.first], self._eliminate(blocks)[1][-1].entries.softmax(1)

    def _batches(self, n_draws: int) -> Iterator[Blocks]:
        per_block = self.n_entries + n_draws * int(self.states.sizes[self.order].sum())
        number = np.cumsum(np.diff(self.cells.labels, prepend=-1) != 0) - 1
        batch = number // max(1, _MAX_ENTRIES // per_block)
        for own in np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1):
            yield Blocks(self.problem, self.cells.take(own), 1)

    def _eliminate(self, blocks: Blocks) -> tuple[Tensor, list[_Table]]:
        """Return the log-evidence, and each variable's table just before it is summed out."""
        waiting, buckets = defaultdict(list), []
        for table in self._tables(blocks):
            waiting[table.scope[0]].append(table)
        total = self.problem.x.new_zeros(len(blocks))
        for node in self.order:
            tables = waiting.pop(node)
            scope = sorted({j for table in tables for j in table.scope}, key=self.place.__getitem__)
            aligned = (
                entries[(slice(None), *(slice(None) if j in own else None for j in scope))]
                for own, entries in tables
            )
            buckets.append(_Table(scope, reduce(torch.add, aligned)))
            message = buckets[-1].entries.logsumexp(1)
            if scope[1:]:
                waiting[scope[1]].append(_Table(scope[1:], message))
            else:
                total = total + message
        return total, buckets

    def _tables(self, blocks: Blocks) -> Iterator[_Table]:
        """Yield the factor of each node, and the values that each variable is allowed."""
        problem, states, parents = self.problem, self.states, self.problem.flow.structure.parents
        x = problem.x[problem.tensor(blocks.rows[blocks.first])]
        codes, is_member = states.codes(x), np.zeros(x.shape, bool)
        is_member[blocks.labels, blocks.nodes] = True
        member, missing = problem.tensor(is_member), problem.missing[blocks.rows[blocks.first]]
        is_listed = ((codes >= 0).cpu().numpy() | missing).all(axis=0)
        # A missing value of another block, or of none, is pinned to its first value.
        is_free = member & problem.tensor(missing)
        codes, is_everywhere = codes.clamp(min=0), np.asarray(is_member.all(axis=0))
        is_always_free = is_everywhere & missing.all(axis=0)
        for node, scope in self.scopes.items():
            family = [*parents[node], node]
            if states.has_table[node] and is_listed[family].all():
                fixed = [j for j in family if j not in self.place]
                entries = states.table(node).permute([family.index(j) for j in fixed + scope])
                entries = entries[tuple(codes[:, j] for j in fixed)] if fixed else entries[None]
                has_mass = True
            else:
                entries = states.log_probabilities(node, scope, x.nan_to_num(0))
                has_mass = node in scope
            if has_mass and problem.flow.axes.axes[node].has_bins:  # a known value has a density
                nodes = codes.new_tensor(node)
                width = problem.flow.axes.span(nodes, x[:, node].nan_to_num(0)).log_width
                entries = entries - width.where(~is_free[:, node], 0).view(-1, *[1] * len(scope))
            if not is_everywhere[node]:
                entries = entries.where(member[:, node].view(-1, *[1] * len(scope)), 0)
            yield _Table(scope, entries.expand(len(x), *entries.shape[1:]))
        for node in self.order:
            if not is_always_free[node] or node in problem.within:
                values = states.values[node, : states.sizes[node]]
                is_own = codes[:, node, None] == torch.arange(len(values), device=x.device)
                region = problem.within.get(node)
                is_inside = region.contains(values) if region else torch.ones_like(is_own)
                yield _Table([node], is_inside.where(is_free[:, node, None], is_own).to(x).log())

    def _draw(self, blocks: Blocks, buckets: list[_Table], n_draws: int, noise: Noise) -> Tensor:
        """Return codes of shape (n_variables, n_blocks, n_draws)."""
        codes = blocks.block.new_zeros(len(buckets), len(blocks), n_draws)
        block = torch.arange(len(blocks), device=codes.device)[:, None].expand(-1, n_draws)
        for place, ((node, *later), entries) in reversed(list(enumerate(buckets))):
            logits = entries.movedim(1, -1)[(block, *(codes[self.place[j]] for j in later))]
            own = noise.fork(torch.full_like(block[:, 0], node))
            uniform = own.uniform(len(blocks), n_draws, like=logits)
            codes[place] = Choice(logits.softmax(2).mT).draw(uniform, uniform).long()
        return codes


def plan_eliminations(problem: Problem, cells: Cells, budget: int) -> list[Elimination]:
    """Return plans for those of the blocks that cost no more than `budget` particles would."""

    def is_affordable(plan: Elimination, n_entries: int) -> bool:
        return plan.n_evaluations <= budget and plan.n_entries <= min(n_entries, _MAX_ENTRIES)

    states, limit = States.of(problem.flow), budget * _ENTRIES_PER_PARTICLE
    shared = Elimination(problem, cells)
    starts = np.flatnonzero(np.diff(cells.labels, prepend=-1))
    if len(starts) == 1:
        return [shared] * is_affordable(shared, limit)
    rows = cells.rows[starts]
    is_listed = (states.codes(problem.x[problem.tensor(rows)]) >= 0).cpu().numpy()
    is_plain = (is_listed | problem.missing[rows])[:, shared.order].all(axis=1)
    is_plain &= is_affordable(shared, min(limit, _SHARED_ENTRIES))
    if is_plain.all():
        return [shared]
    signed = np.where(problem.missing[cells.rows, cells.nodes], ~cells.nodes, cells.nodes)
    groups = defaultdict(list)
    for own, plain in zip(np.split(np.arange(len(signed)), starts[1:]), is_plain, strict=True):
        groups[b"" if plain else signed[own].tobytes()].append(own)
    plans = (Elimination(problem, cells.take(np.concatenate(own))) for own in groups.values())
    return [plan for plan in plans if is_affordable(plan, limit)]
