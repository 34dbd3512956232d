"""Condition a Bayesian network on any cells of each row: for scores, imputation and evidence.

`condition` is the one entry point. It splits each row into blocks, and chooses for each: a sum
where the unknown nodes are discrete and the treewidth allows, and else Monte Carlo from a proposal
that is the exact posterior of a linear-Gaussian block.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.nn.flows import Interventions, NodewiseFlow
from sklearn_grf.nn.inference._blocks import Blocks, Solved
from sklearn_grf.nn.inference._exact import enumerate_blocks, plan_eliminations
from sklearn_grf.nn.inference._factors import Slots
from sklearn_grf.nn.inference._problem import Cells, Problem, depths
from sklearn_grf.nn.inference._regions import Region
from sklearn_grf.nn.inference._smc import Effort, sample_blocks
from sklearn_grf.nn.inference._states import States
from sklearn_grf.nn.inference._stratified import Stratified
from sklearn_grf.nn.noise import Noise

# Fewer particles than this would bias even a single draw.
_MIN_PARTICLES = 32
# With this many particles for each draw, good weights pick none twice.
PARTICLES_PER_DRAW = 3
# A block gets more particles, in proportion, from this many unknown cells on, up to a limit.
_WIDE, _MAX_PARTICLES = 16, 2048
# A block of n unknown cells takes n / 2 Metropolis steps in a stage, up to this many. Fewer would
# bias the evidence, though hardly a single draw.
_MAX_MOVES = 16
# Weights are final once this share of the particles is effective: for a score or distinct draws,
# for a mean, and for a single draw, whose own noise is far greater than what is left.
_ENOUGH, _ENOUGH_FOR_MEAN, _ENOUGH_FOR_ONE = 0.5, 0.3, 0.15
# An exact answer may take this many times as many evaluations as there are particles.
_EXACT_BUDGET = 2
# The evaluations of one node that `marginal` spends on a row at most.
_MARGINAL_BUDGET = 2**14
# Blocks are solved in batches of about this many cells times particles.
_BATCH = 2**21


@dataclass
class Conditioned:
    """The answer for each row.

    Attributes
    ----------
    x : Tensor of shape (n_rows, n_nodes)
    terms : Tensor of shape (n_rows, n_nodes)
        Each block's log-evidence, shared equally among its known nodes; NaN for other cells.
    values : Tensor of shape (n_missing, n_draws)
        The draws of the missing values, row after row.
    effective_size : Tensor of shape (n_rows,)
        About how many independent draws the particles of the row's hardest block are worth.
        It is infinite where the draws are exact.
    """

    x: Tensor
    terms: Tensor
    values: Tensor
    effective_size: Tensor

    @cached_property
    def draws(self) -> Tensor:
        """Whole rows, of shape (n_rows, n_draws, n_nodes)."""
        draws = self.x[..., None].repeat(1, 1, self.values.shape[1])
        return draws.index_put_((self.x.isnan(),), self.values).mT


@torch.no_grad()
def condition(
    flow: NodewiseFlow,
    x: Tensor,
    n_particles: int,
    noise: Noise,
    *,
    n_draws: int = 0,
    n_moves: int = 3,
    distinct: bool = True,
    do: Interventions | None = None,
    within: Mapping[int, Region] | None = None,
    intervened: NDArray | None = None,
) -> Conditioned:
    """Integrate over the NaN cells of x, and draw them given the others.

    Parameters
    ----------
    flow : NodewiseFlow
        A flow without a context.
    x : Tensor of shape (n_rows, n_nodes)
    n_particles : int
        The least number of particles in a block; a large one gets more.
    noise : Noise
    n_draws : int, default=0
        At most `n_particles`, if they are to be distinct.
    n_moves : int, default=3
        The least number of Metropolis steps after each resampling; a large block gets more.
    distinct : bool, default=True
        False is for a mean: draws may repeat, and are spread more evenly than by chance.
    do : dict, optional
        Interventions on unknown nodes, which may be random.
    within : dict, optional
        From an unknown node to the region that it is seen to lie in.
    intervened : ndarray of bool, of shape (n_rows, n_nodes), optional
        Known values that were set, and so say nothing about their parents.
    """
    problem = Problem(flow, x, do or {}, within or {}, intervened)
    terms, effective_size = torch.full_like(x, torch.nan), x.new_full((len(x),), torch.inf)
    rows, nodes = np.nonzero(problem.missing)
    missing = Slots(problem, rows, nodes, np.arange(len(rows)), len(rows))
    values, tensor = x.new_zeros(len(rows) + 1, n_draws), problem.tensor
    enough = _ENOUGH_FOR_ONE if n_draws == 1 else _ENOUGH if distinct else _ENOUGH_FOR_MEAN
    effort = Effort(n_draws, n_moves, enough, distinct)

    for blocks, log_evidence, drawn, worth in _solve(problem, n_particles, effort, noise):
        known, unknown = ~blocks.unknown, blocks.unknown
        each = log_evidence / tensor(np.bincount(blocks.labels, known)).to(x.dtype)
        own = tensor(blocks.rows[known]), tensor(blocks.nodes[known])
        terms[own] = each[tensor(blocks.labels[known])]
        slots = missing.find(blocks.rows[unknown], blocks.nodes[unknown])
        values[tensor(slots)] = drawn.flatten(0, 1)[tensor(blocks.slots[unknown])]
        if worth is not None:
            effective_size.scatter_reduce_(0, tensor(blocks.rows[blocks.first]), worth, "amin")
    if n_draws:
        _draw_from_parents(missing, values, noise if distinct else Stratified(noise))
    return Conditioned(x, terms, values[:-1], effective_size)


def complete(flow: NodewiseFlow, x: Tensor, n_draws: int, noise: Noise) -> Tensor:
    """Return draws of shape (n_rows, n_draws, n_nodes) that keep each row's known values."""
    size = max(PARTICLES_PER_DRAW * n_draws, _MIN_PARTICLES)
    return condition(flow, x, size, noise, n_draws=n_draws).draws


def filled(
    flow: NodewiseFlow, x: Tensor, noise: Noise, intervened: NDArray | None = None
) -> Tensor:
    """Return x with one draw for each missing value."""
    if not (rows := x.isnan().any(1)).any():
        return x
    own = None if intervened is None else intervened[rows.cpu().numpy()]
    answer = condition(flow, x[rows], _MIN_PARTICLES, noise[rows], n_draws=1, intervened=own)
    return x.index_put((rows,), answer.draws[:, 0])


@torch.no_grad()
def marginal(flow: NodewiseFlow, x: Tensor, node: int) -> Tensor:
    """Return the exact probabilities of a node's values in each row, in which it must be NaN.

    The values are its categories, or its few tied numbers, which `States` must list. A row is NaN
    unless the nodes that it leaves unknown around this one can be summed over.
    """
    problem = Problem(flow, x, target=node)
    result = x.new_full((len(x), States.of(flow).sizes[node]), torch.nan)
    cells = problem.cells
    cells = cells.take(np.isin(cells.labels, cells.labels[cells.nodes == node]))
    cells = cells.take(_log_sizes(problem, cells, _MARGINAL_BUDGET)[1])
    for plan in plan_eliminations(problem, cells, _MARGINAL_BUDGET) if len(cells.rows) else ():
        for rows, probabilities in plan.marginals():
            result[problem.tensor(rows)] = probabilities
    return result


def _solve(problem: Problem, n_particles: int, effort: Effort, noise: Noise) -> Iterator[Solved]:
    """Solve each block by the first method that suits it."""
    if not problem.unknown.any():
        return
    cells, budget = problem.cells, _EXACT_BUDGET * n_particles
    log_size, is_summable = _log_sizes(problem, cells, budget)
    sizes = 2 ** np.ceil(log_size - 1e-9)
    is_left = sizes > min(budget, _MIN_PARTICLES * _EXACT_BUDGET)
    for size in np.unique(sizes[~is_left]).astype(int).tolist():
        for batch in _batches(cells.take(sizes == size), size):
            yield enumerate_blocks(Blocks(problem, batch, size), effort.n_draws, noise)

    if (is_summable := is_summable & is_left).any():
        plans = plan_eliminations(problem, cells.take(is_summable), budget)
        for plan in plans:
            yield from plan.solve(effort.n_draws, noise if effort.distinct else Stratified(noise))
        is_left &= ~np.isin(cells.labels, np.concatenate([[], *(p.cells.labels for p in plans)]))

    cells = cells.take(is_left)
    counts = np.bincount(cells.labels, problem.missing[cells.rows, cells.nodes])[cells.labels]
    widths = 4 ** np.ceil(np.log2(counts.clip(min=4)) / 2)
    for width in np.unique(widths).astype(int).tolist():
        size = max(n_particles, min(n_particles * width // _WIDE, _MAX_PARTICLES))
        n_moves = max(effort.n_moves, min(width // 2, _MAX_MOVES) * (effort.enough == _ENOUGH))
        for batch in _batches(cells.take(widths == width), size):
            blocks = Blocks(problem, batch, size, width)
            yield from sample_blocks(blocks, effort._replace(n_moves=n_moves), noise)


def _log_sizes(problem: Problem, cells: Cells, budget: int) -> tuple[NDArray, NDArray]:
    """Return log2 of the configurations of each cell's block, and whether a sum is conceivable.

    It is not if some node's model would have to be evaluated more than `budget` times.
    """
    states = States.of(problem.flow)
    bits = np.log2(np.where(states.sizes, states.sizes, 2.0**64))
    bits[list(problem.do)] = 64
    own, (parents, children) = (
        problem.unknown[cells.rows, cells.nodes] * bits[cells.nodes],
        problem.links,
    )
    above = np.bincount(children, bits[parents % len(bits)], problem.missing.size)
    in_family = own + above[cells.rows * len(bits) + cells.nodes]
    is_costly = in_family > np.where(states.has_table[cells.nodes], 63, np.log2(budget) + 1e-9)
    total = np.bincount(cells.labels, own).clip(max=64)
    return total[cells.labels], (np.bincount(cells.labels, is_costly) == 0)[cells.labels]


def _batches(cells: Cells, size: int) -> Iterator[Cells]:
    starts = np.flatnonzero(np.diff(cells.labels, prepend=-1))
    cuts = starts[1:][np.diff(starts * max(size, _MIN_PARTICLES) // _BATCH) > 0]
    return map(cells.take, np.split(np.arange(len(cells.labels)), cuts))


def _draw_from_parents(missing: Slots, values: Tensor, noise: Noise) -> None:
    """Draw the missing values that are in no block, parents first."""
    problem, n_draws = missing.problem, values.shape[1]
    free = problem.missing & ~problem.unknown
    depth = depths(problem.flow.structure, free)[missing.rows, missing.nodes]
    rows, nodes = problem.tensor(missing.rows), problem.tensor(missing.nodes)
    for level in range(1, depth.max(initial=0) + 1):
        for factors in missing.factors(np.flatnonzero(depth == level), n_draws):
            own = noise[rows[factors.cell]].fork(nodes[factors.cell])
            shape = len(factors.cell), n_draws
            sources = (factors.fold(f(*shape, like=values)) for f in (own.uniform, own.normal))
            missing.write(factors, factors.given(values).draw(*sources), values)
