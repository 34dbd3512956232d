"""Rough posterior draws by annealed Hamiltonian Monte Carlo, one chain for each row.

They tell a posterior where its latents lie, at what scale and in which modes. The ELBO alone
finds these slowly, and drops the modes that it does not start in.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from sklearn_grf.nn._noise import Noise

_N_TRAJECTORIES = 120
_N_STEPS = 10
_HOTTEST = 0.01


def run_chains(log_density: Callable[[Tensor], Tensor], start: Tensor, noise: Noise) -> Tensor:
    """Return the last state of chains that begin at `start`, of shape (n_chains, n_latent)."""

    def evaluate(z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            value = log_density(z)
            (gradient,) = torch.autograd.grad(value.sum(), z)
        return value.detach(), gradient.nan_to_num(0, 0, 0)

    z, (value, gradient) = start, evaluate(start)
    stride = torch.full_like(z[:, :1], 0.3)
    for trajectory in range(_N_TRAJECTORIES):
        power = _HOTTEST ** max(0, 1 - trajectory / (0.6 * _N_TRAJECTORIES))
        # A latent's typical gradient is about one over its scale given the others.
        scale = 1 / (power**0.5 * gradient.abs().nanmedian(0).values.clamp(min=1e-12))
        step = stride * scale * (0.5 + noise.uniform(len(z), 1, like=z))
        momentum = noise.normal(*z.shape, like=z)
        energy = 0.5 * momentum.square().sum(1) - power * value
        new, new_value, new_gradient = z, value, gradient
        for _ in range(_N_STEPS):
            momentum = momentum + 0.5 * power * step * new_gradient
            new = (new + step * momentum).clamp(-1e15, 1e15)
            new_value, new_gradient = evaluate(new)
            momentum = (momentum + 0.5 * power * step * new_gradient).clamp(-1e15, 1e15)
        change = 0.5 * momentum.square().sum(1) - power * new_value - energy
        taken = (noise.uniform(len(z), like=z).log() < -change)[:, None]
        z, gradient = new.where(taken, z), new_gradient.where(taken, gradient)
        value = new_value.where(taken[:, 0], value)
        early = trajectory < _N_TRAJECTORIES / 3
        stride = stride * torch.where(taken, *((1.4, 0.4) if early else (1.08, 0.75)))
    return z
