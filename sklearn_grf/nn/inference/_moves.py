"""Metropolis steps that spread resampled particles, and leave their distribution as it is.

They alternate between the preconditioned Crank-Nicolson step (Cotter et al., 2013) about the
particles' own Gaussian, differential evolution (ter Braak, 2006), and a switch of category.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from sklearn_grf.nn.inference._blocks import Blocks
from sklearn_grf.nn.inference._proposal import Particles, Steering, weigh
from sklearn_grf.nn.noise import Noise

# The stride is tuned to this rate of acceptance (Roberts, Gelman and Gilks, 1997), this fast.
_ACCEPTANCE, _ADAPTATION = 0.25, 3.0


@dataclass
class Population:
    """The state of the blocks that are still being solved, which are on each first axis."""

    blocks: Blocks
    steering: Steering
    particles: Particles
    log_evidence: Tensor
    inverse_temperature: Tensor
    stride: Tensor  # the size of a Gaussian step, from 1 (an independent draw) down
    diversity: Tensor  # about the share of the particles that are independent

    @classmethod
    def of(cls, blocks: Blocks, steering: Steering, particles: Particles) -> "Population":
        """Start from draws of the proposal."""
        zeros = particles.log_weight.new_zeros(len(blocks), 1)
        return cls(blocks, steering, particles, zeros[:, 0].clone(), zeros, zeros + 1, zeros + 1)

    def __getitem__(self, chosen: Tensor) -> "Population":
        if chosen.all():
            return self
        particles = self.particles.map(lambda each: each[chosen])
        rest = (getattr(self, field.name)[chosen] for field in fields(self)[3:])
        return Population(self.blocks[chosen], self.steering.take(chosen), particles, *rest)

    def keep(self, index: Tensor) -> None:
        """Replace each block's particles by those at its row of `index`."""
        self.particles = self.particles.map(
            lambda each: each.take_along_dim(index if each.dim() == 2 else index[:, None], -1)
        )


def spread(population: Population, n_moves: int, noise: Noise) -> None:
    """Move the particles, and note how far they have parted."""
    n_levels, start = population.blocks.n_levels, population.particles.positions
    numeric, mean = (n_levels == 0).to(start.dtype), start.mean(2, keepdim=True)
    factor = _cholesky_of_covariance((start - mean) * numeric, numeric)
    category_noise = noise.fork(n_levels.new_full((len(start),), -1))

    for move in range(n_moves):
        here = population.particles.positions
        if move % 3 == 1:
            _accept(population, here + numeric * _difference(here, noise), 0, noise)
        else:
            # This step keeps the fitted Gaussian, so it is always taken where that is exact.
            white = torch.linalg.solve_triangular(factor, (here - mean) * numeric, upper=False)
            stride, fresh = population.stride[..., None], noise.normal(*here.shape, like=here)
            new = (1 - stride.square()).sqrt() * white + stride * numeric * fresh
            correction = 0.5 * (new.square() - white.square()).sum(1)
            rate = _accept(population, here + factor @ (new - white), correction, noise)
            population.stride = (stride[..., 0] * (_ADAPTATION * (rate - _ACCEPTANCE)).exp()).clamp(
                max=1
            )
        if (n_levels > 0).any():
            switched = _switch_category(population.particles.positions, n_levels, category_noise)
            _accept(population, switched, 0, category_noise)

    # Independent particles lie a squared distance of twice the variance from where they began.
    variance = start.var(2)
    travelled = (population.particles.positions - start).square().mean(2) / (2 * variance)
    mixed = travelled.where(variance > 0, 1 - numeric[..., 0]).amin(1, True).clamp(max=1)
    population.diversity = population.diversity.lerp(torch.ones_like(mixed), mixed)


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
    # Most steps are short, and one in eleven is the whole gap, which jumps between modes.
    return (ends[0] - ends[1]) * (1.1 * length).clamp(max=1) ** 3


def _switch_category(positions: Tensor, n_levels: Tensor, noise: Noise) -> Tensor:
    """Give about one categorical slot of each particle a category at random."""
    which, level = (noise.uniform(*positions.shape, like=positions) for _ in range(2))
    switched = (n_levels > 0) & (which * (n_levels > 0).sum(1, keepdim=True) < 1)
    return (level * n_levels).floor().minimum(n_levels - 1).where(switched, positions)


def _accept(
    population: Population, positions: Tensor, correction: Tensor | float, noise: Noise
) -> Tensor:
    """Take each new position by Metropolis's rule, and return each block's rate of acceptance."""
    old, new = population.particles, weigh(population.blocks, population.steering, positions)
    gain = population.inverse_temperature * (new.log_weight - old.log_weight)
    log_odds = new.log_proposal - old.log_proposal + gain + correction
    taken = noise.uniform(*log_odds.shape, like=log_odds).log() < log_odds
    population.particles = new.map(
        lambda new, old: new.where(taken if new.dim() == 2 else taken[:, None], old), old
    )
    return taken.to(gain.dtype).mean(1, keepdim=True)
