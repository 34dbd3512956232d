"""Monte Carlo for many blocks at once: importance sampling, and tempering where that falls short.

Tempering raises the inverse temperature of the weights as far as keeps half of the particles
effective, resamples, and spreads the particles again with Metropolis steps. So many observations,
small noise and unlikely values cost a few more stages each, where plain weighting would need
exponentially many more particles (Del Moral, Doucet and Jasra, 2006).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_grf.nn.inference._blocks import Blocks, Solved
from sklearn_grf.nn.inference._linearization import linearize
from sklearn_grf.nn.inference._moves import Population, spread
from sklearn_grf.nn.inference._proposal import Steering, propose
from sklearn_grf.nn.inference._stratified import Stratified, resample
from sklearn_grf.nn.noise import Noise
from sklearn_grf.nn.weights import effective_size

# A poor proposal is fitted once more, and given this many times as many particles, unless they are
# ample already. That costs about one stage of tempering, and finds narrow modes more surely.
_GROWTH, _AMPLE = 4, 2048
# A score needs as many times fewer where the block's outlook and its effective share exceed these.
# The proposal is then all but the posterior.
_NEARLY_LINEAR, _EVEN = 0.9, 0.75
# However many particles there are, weights that leave a smaller share effective are not trusted.
_LEAST_EFFECTIVE = 0.1
# Hard blocks go in batches that take no more memory than the first, but of at least this many.
_LEAST_BATCH = 16
# The last stage takes whatever is left, so that impossible evidence ends in bounded time.
_MAX_STAGES = 60
# The share of the particles that a stage keeps effective, and the halvings that find its size.
_KEPT, _N_BISECTIONS = 0.5, 6
# Draws count as distinct while at most this share of them are copies.
_COPIES = 0.01
# Tempering costs at least as much as the most of these runs, and mixes badly in many dimensions.
_N_RUNS = (16, 8, 4, 2, 1)
# Weights that are worth fewer draws than this may have missed the likeliest ones.
_TRUSTED = 100


class Effort(NamedTuple):
    """What is asked of Monte Carlo.

    Attributes
    ----------
    n_draws : int
    n_moves : int
        The number of Metropolis steps after each resampling.
    enough : float
        The share of effective particles with which weights are final.
    distinct : bool
        Whether draws must differ. For a mean they need not.
    """

    n_draws: int
    n_moves: int
    enough: float
    distinct: bool


def sample_blocks(blocks: Blocks, effort: Effort, of_rows: Noise) -> Iterator[Solved]:
    """Yield the answers, for the easy blocks first."""
    steering, outlook = linearize(blocks, Steering.none(blocks), _stream(blocks, of_rows, -1))
    if not effort.n_draws and (is_linear := outlook > _NEARLY_LINEAR).any():
        few = blocks[is_linear].resized(blocks.size // _GROWTH)
        first = _weighted(few, steering.take(is_linear), of_rows, -2)
        if (is_even := _effective_share(first.particles.log_weight)[:, 0] > _EVEN).any():
            yield from _temper(first[is_even], effort, of_rows)
        if not (is_left := ~is_linear.masked_scatter(is_linear, is_even)).any():
            return
        blocks, steering, outlook = blocks[is_left], steering.take(is_left), outlook[is_left]

    # Too few particles can all miss a narrow mode, and then look effective.
    is_hard = outlook < effort.enough
    if not is_hard.all():
        first = _weighted(blocks[~is_hard], steering.take(~is_hard), of_rows, -2)
        share = _effective_share(first.particles.log_weight)[:, 0]
        is_poor = share < min(effort.enough, 2 * _TRUSTED / blocks.size)
        if not is_poor.all():
            yield from _finish(first[~is_poor], effort, of_rows)
        is_hard = is_hard.masked_scatter(~is_hard, is_poor)

    size = max(blocks.size, min(_GROWTH * blocks.size, _AMPLE))
    effort = effort._replace(enough=max(effort.enough * blocks.size / size, _LEAST_EFFECTIVE))
    hard, step = is_hard.nonzero()[:, 0], max(len(blocks) * blocks.size // size, _LEAST_BATCH)
    for some in hard.split(step) if len(hard) else ():
        own = blocks[torch.zeros_like(is_hard).index_fill_(0, some, True)].resized(size)
        again = linearize(own, steering.take(some), _stream(own, of_rows, -3))[0]
        yield from _finish(_weighted(own, again, of_rows, -4), effort, of_rows)


def _weighted(blocks: Blocks, steering: Steering, of_rows: Noise, label: int) -> Population:
    particles = propose(blocks, steering, blocks.size, _stream(blocks, of_rows, label))
    return Population.of(blocks, steering, particles)


def _stream(blocks: Blocks, of_rows: Noise, label: int) -> Noise:
    """Return each block's noise for one stage. The proposals', before stage 0, is stratified."""
    noise = blocks.noise(of_rows).fork(blocks.block.new_full((len(blocks),), label))
    return Stratified(noise) if label < 0 else noise


def _finish(population: Population, effort: Effort, of_rows: Noise) -> Iterator[Solved]:
    """Take many draws from several independent runs where those suffice, and else temper."""
    weights, n_draws = population.particles.log_weight.softmax(1), effort.n_draws
    n_runs = torch.zeros_like(weights[:, 0])
    if effort.distinct and n_draws > 1:
        for count in _N_RUNS:
            n_runs = n_runs.where(~_are_distinct(weights, -(-n_draws // count)), count)
        n_runs *= effective_size(weights) >= _TRUSTED
    for count in n_runs.unique().long().tolist():
        own = population[n_runs == count]
        yield from _pool(own, count, n_draws, of_rows) if count else _temper(own, effort, of_rows)


def _pool(first: Population, n_runs: int, n_draws: int, of_rows: Noise) -> Iterator[Solved]:
    blocks, parts = first.blocks, []
    for run in range(n_runs):
        label = -5 - 2 * run  # after those of the pilots and the first runs
        own = (_weighted(blocks, first.steering, of_rows, label) if run else first).particles
        noise, log_weight = _stream(blocks, of_rows, label - 1), own.log_weight
        chosen = resample(log_weight.softmax(1), -(-n_draws // n_runs), noise)
        evidence = log_weight.logsumexp(1) - own.control.sum(1).log()
        worth = effective_size(log_weight.softmax(1))
        parts.append((evidence, own.values.take_along_dim(chosen[:, None], 2), worth))
    evidences, values, worths = zip(*parts, strict=True)
    log_evidence = torch.stack(evidences).logsumexp(0) - math.log(n_runs)
    yield Solved(
        blocks, log_evidence, torch.cat(values, 2)[..., :n_draws], torch.stack(worths).sum(0)
    )


def _are_distinct(weights: Tensor, n_draws: int) -> Tensor:
    """Return where systematic resampling would make hardly any copies."""
    return (n_draws * weights - 1).clamp(min=0).sum(1) <= _COPIES * n_draws


def _temper(population: Population, effort: Effort, of_rows: Noise) -> Iterator[Solved]:
    size, n_draws = population.blocks.size, effort.n_draws
    for stage in range(_MAX_STAGES):
        log_weight, room = population.particles.log_weight, 1 - population.inverse_temperature
        is_last = (_effective_share(room * log_weight) >= effort.enough) | (
            stage == _MAX_STAGES - 1
        )
        step = room if is_last.all() else room.where(is_last, _next_step(log_weight, room))
        weights = (step * log_weight).softmax(1)
        # Dividing by the control's sum, and not the count, is exact where the steering is.
        count = population.particles.control.sum(1) if stage == 0 else torch.full_like(room, size)
        population.log_evidence += (step * log_weight).logsumexp(1) - count.flatten().log()
        population.inverse_temperature = (population.inverse_temperature + step).where(~is_last, 1)
        population.diversity *= _effective_share(step * log_weight)

        is_done = is_last[:, 0] & (_are_distinct(weights, n_draws) | (not effort.distinct))
        if is_done.any():
            yield _answer(population[is_done], weights[is_done], n_draws, of_rows)
        if is_done.all():
            return
        population, weights, is_last = population[~is_done], weights[~is_done], is_last[~is_done, 0]
        noise = _stream(population.blocks, of_rows, stage)
        population.keep(resample(weights, size, noise))
        spread(population, effort.n_moves, noise)
        if is_last.any():
            equal = torch.full_like(weights[is_last], 1 / size)
            yield _answer(population[is_last], equal, n_draws, of_rows)
        if is_last.all():
            return
        population = population[~is_last]


def _answer(population: Population, weights: Tensor, n_draws: int, of_rows: Noise) -> Solved:
    blocks = population.blocks
    chosen = resample(weights, n_draws, blocks.noise(of_rows))
    values = population.particles.values.take_along_dim(chosen[:, None], 2)
    return Solved(blocks, population.log_evidence, values, blocks.size * population.diversity[:, 0])


def _effective_share(log_weights: Tensor) -> Tensor:
    return effective_size(log_weights.softmax(1))[:, None] / log_weights.shape[1]


def _next_step(log_weight: Tensor, room: Tensor) -> Tensor:
    """Find the greatest rise in inverse temperature that keeps enough particles effective."""
    scale = log_weight.amax(1) - log_weight.kthvalue(log_weight.shape[1] // 4, 1).values
    safe, risky = torch.minimum(0.25 / scale[:, None], room / 2), room
    for _ in range(_N_BISECTIONS):
        middle = (safe * risky).sqrt()
        is_safe = _effective_share(middle * log_weight) >= _KEPT
        safe, risky = middle.where(is_safe, safe), risky.where(is_safe, middle)
    return safe
