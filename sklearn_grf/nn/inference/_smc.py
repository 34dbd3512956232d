"""Sequential Monte Carlo, from the prior to the posterior of many blocks at once.

Each block raises the inverse temperature of its likelihood as far as keeps half of its particles effective,
resamples, and spreads them again with Metropolis steps. So many observations, small noise and
unlikely values cost a few more stages each, where plain weighting would need exponentially many
more particles (Del Moral, Doucet and Jasra, 2006).
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_grf.nn.inference._blocks import Blocks
from sklearn_grf.nn.noise import Noise
from sklearn_grf.nn.weights import effective_size

_MAX_STAGES = 60


class Solved(NamedTuple):
    """For each block: its log-evidence, draws on the last axis, and what they are worth."""

    log_evidence: Tensor
    positions: Tensor
    effective_size: Tensor


@dataclass
class _Particles:
    """The particles of the blocks that are still being solved, which are on the first axis."""

    index: Tensor
    positions: Tensor
    prior: Tensor
    likelihood: Tensor
    inverse_temperature: Tensor
    stride: Tensor  # the size of a Gaussian step, from 1 (an independent draw) down
    diversity: Tensor  # about the share of the particles that are independent

    def __getitem__(self, chosen: Tensor) -> "_Particles":
        return _Particles(*(getattr(self, field.name)[chosen] for field in fields(self)))


def temper(blocks: Blocks, size: int, n_moves: int, noise: Noise, n_draws: int) -> Solved:
    """Solve the blocks with `size` particles each, in a bounded number of stages."""
    like, shape = blocks.x, (len(blocks), blocks.width, size)
    positions = blocks.draw(noise.uniform(*shape, like=like), noise.normal(*shape, like=like))
    ones = like.new_ones(len(blocks), 1)
    index = torch.arange(len(blocks), device=like.device)
    prior, likelihood = blocks.log_densities(positions)
    particles = _Particles(index, positions, prior, likelihood, 0 * ones, ones, ones)
    solved = Solved(0 * ones[:, 0], like.new_empty(*shape[:2], n_draws), 0 * ones[:, 0])

    for stage in range(_MAX_STAGES):
        room = 1 - particles.inverse_temperature
        step = room if stage == _MAX_STAGES - 1 else _next_step(particles.likelihood, room)
        log_weights = step * particles.likelihood
        weights = log_weights.softmax(1)
        top, heaviest = log_weights.amax(1), weights.amax(1)
        solved.log_evidence.index_add_(0, particles.index, top - (size * heaviest).log())
        particles.inverse_temperature = torch.where(
            step < room, particles.inverse_temperature + step, 1
        )
        particles.diversity = particles.diversity * _effective_share(weights)
        if not n_draws:  # the evidence is complete without a last spreading
            if not (active := particles.inverse_temperature[:, 0] < 1).any():
                break
            blocks, particles, weights = blocks[active], particles[active], weights[active]

        own_noise = noise[particles.index].fork(torch.full_like(particles.index, stage))
        _resample(particles, weights, own_noise)
        _spread(particles, blocks, n_moves, own_noise)
        if n_draws:
            done = particles.inverse_temperature[:, 0] == 1
            order = own_noise.uniform(len(done), 1, size, like=like)[done].argsort(2)[..., :n_draws]
            solved.positions[particles.index[done]] = particles.positions[done].take_along_dim(
                order, 2
            )
            solved.effective_size[particles.index[done]] = size * particles.diversity[done, 0]
            if done.all():
                break
            blocks, particles = blocks[~done], particles[~done]
    return solved


def _effective_share(weights: Tensor) -> Tensor:
    return effective_size(weights)[:, None] / weights.shape[1]


def _next_step(likelihood: Tensor, room: Tensor) -> Tensor:
    """Find the greatest rise in inverse temperature that keeps half of the particles effective, by bisection."""

    def is_safe(step: Tensor) -> Tensor:
        return _effective_share((step * likelihood).softmax(1)) >= 0.5

    safe = torch.minimum(0.5 / (likelihood.amax(1) - likelihood.amin(1))[:, None], room / 2)
    risky = room
    for _ in range(6):
        middle = (safe * risky).sqrt()
        keeps_half = is_safe(middle)
        safe, risky = middle.where(keeps_half, safe), risky.where(keeps_half, middle)
    return room.where(is_safe(room), safe)


def _resample(particles: _Particles, weights: Tensor, noise: Noise) -> None:
    n_blocks, size = weights.shape
    comb = torch.arange(size, device=weights.device) + noise.uniform(n_blocks, 1, like=weights)
    chosen = torch.searchsorted(weights.cumsum(1), comb / size).clamp(max=size - 1)
    particles.positions = particles.positions.take_along_dim(chosen[:, None], 2)
    particles.prior, particles.likelihood = (
        particles.prior.gather(1, chosen),
        particles.likelihood.gather(1, chosen),
    )


def _spread(particles: _Particles, blocks: Blocks, n_moves: int, noise: Noise) -> None:
    """Move the particles by steps that leave the tempered posterior as it is."""
    start, numeric = particles.positions, (blocks.n_levels == 0).to(particles.positions.dtype)
    mean = start.mean(2, keepdim=True)
    factor = _cholesky_of_covariance((start - mean) * numeric, numeric)
    identity = torch.eye(blocks.width, dtype=start.dtype, device=start.device)
    whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
    category_noise = noise.fork(torch.full_like(particles.index, -1))

    for move in range(n_moves):
        here = particles.positions
        if move % 3 == 1:
            _accept(particles, blocks, here + numeric * _difference(here, noise), 0, noise)
        else:
            # This step keeps the fitted Gaussian, so it is always taken where that is exact.
            white = whitener @ ((here - mean) * numeric)
            kept, stride = (
                (1 - particles.stride.square()).sqrt()[..., None],
                particles.stride[..., None],
            )
            new = kept * white + stride * numeric * noise.normal(*here.shape, like=here)
            correction = 0.5 * (new.square() - white.square()).sum(1)
            rate = _accept(particles, blocks, here + factor @ (new - white), correction, noise)
            particles.stride = (particles.stride * (3 * (rate - 0.25)).exp()).clamp(max=1)
        if (blocks.n_levels > 0).any():
            proposal = _switch_category(particles.positions, blocks.n_levels, category_noise)
            _accept(particles, blocks, proposal, 0, category_noise)

    # Independent particles lie a squared distance of twice the variance from where they began.
    variance = start.var(2)
    travelled = (particles.positions - start).square().mean(2) / (2 * variance)
    mixed = travelled.where(variance > 0, (blocks.n_levels[..., 0] != 0).to(start.dtype))
    particles.diversity = particles.diversity.lerp(
        torch.ones_like(particles.diversity), mixed.amin(1, True).clamp(max=1)
    )


def _cholesky_of_covariance(centred: Tensor, numeric: Tensor) -> Tensor:
    covariance = centred.double() @ centred.double().mT / centred.shape[2]
    jitter = 1e-9 * covariance.diagonal(dim1=1, dim2=2) + 1e-14 + (1 - numeric[..., 0])
    return torch.linalg.cholesky(covariance + jitter.diag_embed()).to(centred.dtype)


def _difference(positions: Tensor, noise: Noise) -> Tensor:
    """Return a multiple of the gap between two other particles, which follows ridges and modes."""
    n_blocks, _, size = positions.shape
    first, second, length = noise.uniform(n_blocks, 3, size, like=positions).chunk(3, 1)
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
    particles: _Particles,
    blocks: Blocks,
    proposal: Tensor,
    correction: Tensor | float,
    noise: Noise,
) -> Tensor:
    """Take each proposal by Metropolis's rule, and return each block's rate of acceptance."""
    prior, likelihood = blocks.log_densities(proposal)
    log_odds = (
        prior
        - particles.prior
        + particles.inverse_temperature * (likelihood - particles.likelihood)
        + correction
    )
    taken = noise.uniform(*prior.shape, like=prior).log() < log_odds
    particles.positions = proposal.where(taken[:, None], particles.positions)
    particles.prior = prior.where(taken, particles.prior)
    particles.likelihood = likelihood.where(taken, particles.likelihood)
    return taken.to(prior.dtype).mean(1, keepdim=True)
