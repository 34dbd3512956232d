"""Sequential Monte Carlo, from the prior to the posterior of many puzzles at once.

Each puzzle raises the power of its likelihood as far as keeps half of its particles effective,
resamples, and spreads them again with Metropolis steps. So many observations, small noise and
unlikely values cost a few more stages each, where plain weighting would need exponentially many
more particles.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_grf.nn.noise import Noise
from sklearn_grf.nn.queries._puzzles import Puzzles

_MAX_STAGES = 60


class Solved(NamedTuple):
    """For each puzzle: its log-evidence, draws on the last axis, and what they are worth."""

    log_evidence: Tensor
    positions: Tensor
    effective_size: Tensor


@dataclass
class _Swarm:
    """The particles of the puzzles that are still being solved, which are on the first axis."""

    index: Tensor
    positions: Tensor
    prior: Tensor
    likelihood: Tensor
    power: Tensor
    stride: Tensor  # the size of a Gaussian step, from 1 (an independent draw) down
    diversity: Tensor  # about the share of the particles that are independent

    def __getitem__(self, chosen: Tensor) -> "_Swarm":
        return _Swarm(*(getattr(self, field.name)[chosen] for field in fields(self)))


def temper(puzzles: Puzzles, size: int, n_moves: int, noise: Noise, n_draws: int) -> Solved:
    """Solve the puzzles with `size` particles each, in a bounded number of stages."""
    like, shape = puzzles.x, (len(puzzles), puzzles.width, size)
    positions = puzzles.draw(noise.uniform(*shape, like=like), noise.normal(*shape, like=like))
    ones = like.new_ones(len(puzzles), 1)
    index = torch.arange(len(puzzles), device=like.device)
    prior, likelihood = puzzles.log_densities(positions)
    swarm = _Swarm(index, positions, prior, likelihood, 0 * ones, ones, ones)
    solved = Solved(0 * ones[:, 0], like.new_empty(*shape[:2], n_draws), 0 * ones[:, 0])

    for stage in range(_MAX_STAGES):
        room = 1 - swarm.power
        step = room if stage == _MAX_STAGES - 1 else _next_step(swarm.likelihood, room)
        log_weights = step * swarm.likelihood
        weights = log_weights.softmax(1)
        top, heaviest = log_weights.amax(1), weights.amax(1)
        solved.log_evidence.index_add_(0, swarm.index, top - (size * heaviest).log())
        swarm.power = torch.where(step < room, swarm.power + step, 1)
        swarm.diversity = swarm.diversity * _effective_share(weights)
        if not n_draws:  # the evidence is complete without a last spreading
            if not (active := swarm.power[:, 0] < 1).any():
                break
            puzzles, swarm, weights = puzzles[active], swarm[active], weights[active]

        own_noise = noise[swarm.index].fork(torch.full_like(swarm.index, stage))
        _resample(swarm, weights, own_noise)
        _spread(swarm, puzzles, n_moves, own_noise)
        if n_draws:
            done = swarm.power[:, 0] == 1
            order = own_noise.uniform(len(done), 1, size, like=like)[done].argsort(2)[..., :n_draws]
            solved.positions[swarm.index[done]] = swarm.positions[done].take_along_dim(order, 2)
            solved.effective_size[swarm.index[done]] = size * swarm.diversity[done, 0]
            if done.all():
                break
            puzzles, swarm = puzzles[~done], swarm[~done]
    return solved


def _effective_share(weights: Tensor) -> Tensor:
    return 1 / (weights.shape[1] * weights.square().sum(1, keepdim=True))


def _next_step(likelihood: Tensor, room: Tensor) -> Tensor:
    """Find the greatest rise in power that keeps half of the particles effective, by bisection."""

    def is_safe(step: Tensor) -> Tensor:
        return _effective_share((step * likelihood).softmax(1)) >= 0.5

    safe = torch.minimum(0.5 / (likelihood.amax(1) - likelihood.amin(1))[:, None], room / 2)
    risky = room
    for _ in range(6):
        middle = (safe * risky).sqrt()
        keeps_half = is_safe(middle)
        safe, risky = middle.where(keeps_half, safe), risky.where(keeps_half, middle)
    return room.where(is_safe(room), safe)


def _resample(swarm: _Swarm, weights: Tensor, noise: Noise) -> None:
    n_puzzles, size = weights.shape
    comb = torch.arange(size, device=weights.device) + noise.uniform(n_puzzles, 1, like=weights)
    chosen = torch.searchsorted(weights.cumsum(1), comb / size).clamp(max=size - 1)
    swarm.positions = swarm.positions.take_along_dim(chosen[:, None], 2)
    swarm.prior, swarm.likelihood = (
        swarm.prior.gather(1, chosen),
        swarm.likelihood.gather(1, chosen),
    )


def _spread(swarm: _Swarm, puzzles: Puzzles, n_moves: int, noise: Noise) -> None:
    """Move the particles by steps that leave the tempered posterior as it is."""
    start, numeric = swarm.positions, (puzzles.n_levels == 0).to(swarm.positions.dtype)
    mean = start.mean(2, keepdim=True)
    factor = _cholesky_of_covariance((start - mean) * numeric, numeric)
    identity = torch.eye(puzzles.width, dtype=start.dtype, device=start.device)
    whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
    category_noise = noise.fork(torch.full_like(swarm.index, -1))

    for move in range(n_moves):
        here = swarm.positions
        if move % 3 == 1:
            _accept(swarm, puzzles, here + numeric * _difference(here, noise), 0, noise)
        else:
            # This step keeps the fitted Gaussian, so it is always taken where that is exact.
            white = whitener @ ((here - mean) * numeric)
            kept, stride = (1 - swarm.stride.square()).sqrt()[..., None], swarm.stride[..., None]
            new = kept * white + stride * numeric * noise.normal(*here.shape, like=here)
            correction = 0.5 * (new.square() - white.square()).sum(1)
            rate = _accept(swarm, puzzles, here + factor @ (new - white), correction, noise)
            swarm.stride = (swarm.stride * (3 * (rate - 0.25)).exp()).clamp(max=1)
        if (puzzles.n_levels > 0).any():
            proposal = _switch_category(swarm.positions, puzzles.n_levels, category_noise)
            _accept(swarm, puzzles, proposal, 0, category_noise)

    # Independent particles lie a squared distance of twice the variance from where they began.
    variance = start.var(2)
    travelled = (swarm.positions - start).square().mean(2) / (2 * variance)
    mixed = travelled.where(variance > 0, (puzzles.n_levels[..., 0] != 0).to(start.dtype))
    swarm.diversity = swarm.diversity.lerp(
        torch.ones_like(swarm.diversity), mixed.amin(1, True).clamp(max=1)
    )


def _cholesky_of_covariance(centred: Tensor, numeric: Tensor) -> Tensor:
    covariance = centred.double() @ centred.double().mT / centred.shape[2]
    jitter = 1e-9 * covariance.diagonal(dim1=1, dim2=2) + 1e-14 + (1 - numeric[..., 0])
    return torch.linalg.cholesky(covariance + jitter.diag_embed()).to(centred.dtype)


def _difference(positions: Tensor, noise: Noise) -> Tensor:
    """Return a multiple of the gap between two other particles, which follows ridges and modes."""
    n_puzzles, _, size = positions.shape
    first, second, length = noise.uniform(n_puzzles, 3, size, like=positions).chunk(3, 1)
    ends = [
        positions.take_along_dim((u * size).long().clamp(max=size - 1), 2) for u in (first, second)
    ]
    return (ends[0] - ends[1]) * (1.1 * length).clamp(max=1) ** 3


def _switch_category(positions: Tensor, n_levels: Tensor, noise: Noise) -> Tensor:
    """Give about one categorical slot of each particle a category at random."""
    which, level = (noise.uniform(*positions.shape, like=positions) for _ in range(2))
    switched = (n_levels > 0) & (which * (n_levels > 0).sum(1, keepdim=True) < 1)
    return (level * n_levels).floor().minimum(n_levels - 1).where(switched, positions)


def _accept(
    swarm: _Swarm, puzzles: Puzzles, proposal: Tensor, correction: Tensor | float, noise: Noise
) -> Tensor:
    """Take each proposal by Metropolis's rule, and return each puzzle's rate of acceptance."""
    prior, likelihood = puzzles.log_densities(proposal)
    log_odds = prior - swarm.prior + swarm.power * (likelihood - swarm.likelihood) + correction
    taken = noise.uniform(*prior.shape, like=prior).log() < log_odds
    swarm.positions = proposal.where(taken[:, None], swarm.positions)
    swarm.prior = prior.where(taken, swarm.prior)
    swarm.likelihood = likelihood.where(taken, swarm.likelihood)
    return taken.to(prior.dtype).mean(1, keepdim=True)
