"""Correct an amortised posterior row by row, where the joint is known.

Its draws are weighted by importance. Where few of them would take all the weight, the row is solved
anew by tempered sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), from a wide reference
distribution r through ``r^(1 - beta) p^beta``. Both methods underestimate the evidence when they
fail, so the second result is used unless its estimate is clearly the lower.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sklearn_grf.nn import normal
from sklearn_grf.nn.latent._chains import switch_classes
from sklearn_grf.nn.latent._importance import (
    LEAST_SHARE,
    effective_share,
    flattened,
    largest_power,
    resample,
)
from sklearn_grf.nn.latent._inference import KnownJoint
from sklearn_grf.nn.latent._posteriors import Draws
from sklearn_grf.nn.noise import Noise

# The particles of a row, and of all rows that are solved together.
_LEAST_PARTICLES, _BATCH = 256, 2**17
# Each stage keeps half of the particles effective, and then moves them once or twice per latent.
_MAX_STAGES, _KEPT_SHARE, _MOVES = 100, 0.5, (9, 45)
# A standardised latent's reference is the sinh of a Gaussian with this scale.
_REFERENCE_SCALE = 1.2
# An unbiased estimate of the evidence is this many nats too high in under one row of a thousand.
_CHANCE = 7.0


@torch.no_grad()
def corrected(
    draws: Draws, joint: KnownJoint, numbers: Tensor, is_far: Tensor, noise: Noise
) -> tuple[Tensor, Tensor, Tensor]:
    """Return as many draws, their weights, and which rows remain poor. `is_far` are in doubt."""
    z, n_draws = draws.z.clone(), draws.z.shape[1]
    log_weights = _finite(joint(numbers, z) - draws.log_q)
    weights = flattened(log_weights).to(z.dtype)
    is_poor = effective_share(log_weights) < LEAST_SHARE
    evidence, size = log_weights.logsumexp(1) - math.log(n_draws), max(n_draws, _LEAST_PARTICLES)
    doubted = (is_poor | is_far).nonzero()[:, 0]
    for rows in doubted.split(max(_BATCH // size, 1)) if len(doubted) else ():
        own = noise[rows]
        particles, estimate = _temper(joint, numbers[rows], size, own)
        is_better = estimate > evidence[rows] - _CHANCE
        even = torch.full_like(particles[..., 0], 1 / size)
        rows, particles = rows[is_better], resample(particles, even, n_draws, own)[is_better]
        z[rows], weights[rows], is_poor[rows] = particles.to(z.dtype), 1 / n_draws, False
    return z, weights, is_poor


def _temper(joint: KnownJoint, numbers: Tensor, size: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Return each row's particles and log-evidence, which is -inf if beta never reached 1."""
    n_levels = numbers.new_tensor(joint.n_levels)
    shape, is_class = (len(numbers), size, len(n_levels)), n_levels > 0
    codes = (noise.uniform(*shape, like=numbers) * n_levels).floor()
    z = codes.where(is_class, (_REFERENCE_SCALE * noise.normal(*shape, like=numbers)).sinh())
    beta, evidence = numbers.new_zeros(len(z), 1), numbers.new_zeros(len(z))

    def log_reference(z: Tensor) -> Tensor:
        own = normal.log_density(z.asinh() / _REFERENCE_SCALE) - 0.5 * z.square().log1p()
        return (-n_levels.log()).where(is_class, own - math.log(_REFERENCE_SCALE)).sum(2)

    def advance(rows: Tensor, noise: Noise) -> None:
        seen, rest = numbers[rows], 1 - beta[rows]
        log_weights = rest * _finite(joint(seen, z[rows]) - log_reference(z[rows]))
        power = largest_power(log_weights, _KEPT_SHARE)
        evidence[rows] += (power * log_weights).logsumexp(1) - math.log(size)
        beta[rows] = now = 1 - rest * (1 - power)

        def log_density(z: Tensor) -> Tensor:
            return _finite(log_reference(z).lerp(joint(seen, z), now))

        chosen = resample(z[rows], (power * log_weights).softmax(1), size, noise)
        z[rows] = _move(log_density, chosen, n_levels, noise)

    for stage in range(_MAX_STAGES):
        if not len(rows := (beta[:, 0] < 1).nonzero()[:, 0]):
            break
        advance(rows, noise[rows].fork(torch.full_like(rows, stage)))
    return z, evidence.masked_fill(beta[:, 0] < 1, -torch.inf)


def _move(
    log_density: Callable[[Tensor], Tensor], z: Tensor, n_levels: Tensor, noise: Noise
) -> Tensor:
    """Take Metropolis steps: by a fitted Gaussian, along two particles, and between classes."""
    is_number, value, width = n_levels == 0, log_density(z), z.shape[2]
    centre = z.mean(1, keepdim=True)
    spread = (z - centre) * is_number
    covariance = spread.mT @ spread / z.shape[1]
    ridge = 1e-6 * covariance.diagonal(dim1=1, dim2=2) + 1e-24 + ~is_number
    factor = torch.linalg.cholesky(covariance + ridge.diag_embed()).mT
    whiten = torch.linalg.inv(factor)
    kinds = ["gaussian", "difference"] * bool(is_number.any()) + ["class"] * bool(n_levels.any())
    for number in range(min(max(3 * width, _MOVES[0]), _MOVES[1])):
        stride, chance = noise.uniform(*value.shape, 2, like=z).chunk(2, 2)
        odds: Tensor | float = 0.0
        match kinds[number % len(kinds)]:
            case "gaussian":  # Crank and Nicolson's step, which leaves that Gaussian invariant
                old = ((z - centre) * is_number) @ whiten
                fresh = noise.normal(*z.shape, like=z) * is_number
                white = (1 - stride**2).sqrt() * old + stride * fresh
                new = (centre + white @ factor).where(is_number, z)
                odds = 0.5 * (white.square() - old.square()).sum(2)
            case "difference":
                step = spread.roll(1 + number, 1) - spread.roll(-2 - 2 * number, 1)
                new = z + step * 0.02**stride
            case _:
                new = switch_classes(z, n_levels, noise)
        new_value = log_density(new)
        taken = chance[..., 0].log() < new_value - value + odds
        z, value = new.where(taken[..., None], z), new_value.where(taken, value)
    return z


def _finite(log_values: Tensor) -> Tensor:
    return log_values.nan_to_num(-1e30, -1e30, -1e30)
