"""Rough posterior draws by annealed Hamiltonian Monte Carlo, one chain for each row.

They tell a posterior where its latents lie, at what scale and in which modes. The ELBO alone
finds these slowly, and drops the modes that it does not start in.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from sklearn_grf.nn.noise import Noise

_N_STEPS = 10

# The inverse temperature beta in each trajectory: hot until the scales are found, then cooling.
_INVERSE_TEMPERATURES = [0.003] * 15 + torch.logspace(-2.5, 0, 60).tolist() + [1.0] * 25


def run_chains(
    log_density: Callable[[Tensor], Tensor], start: Tensor, n_levels: Tensor, noise: Noise
) -> Tensor:
    """Return the last state of chains that begin at `start`, of shape (n_rows, 1, n_latent).

    A discrete latent, whose `n_levels` is not 0, moves by Metropolis steps between trajectories.
    """
    is_number, n_switches = n_levels == 0, 2 * int(n_levels.count_nonzero())

    def evaluate(z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            value = log_density(z) + 0 * z.sum(2)  # which has a gradient even if all are discrete
            (gradient,) = torch.autograd.grad(value.sum(), z)
        return value.detach()[..., None], gradient.nan_to_num(0, 0, 0) * is_number

    z, (value, gradient) = start, evaluate(start)
    stride, scale = torch.full_like(value, 0.3), torch.ones_like(z[0, 0])
    for number, beta in enumerate(_INVERSE_TEMPERATURES):
        # A latent's scale is that of a nudge which changes its gradient by one over that scale.
        nudged = evaluate(z + scale * is_number * noise.normal(*z.shape, like=z))[1]
        stiffness = (beta * scale * (nudged - gradient)[:, 0].abs()).quantile(0.7, dim=0)
        scale = scale * stiffness.rsqrt().clamp(0.01, 3)

        step = stride * scale * is_number * (0.5 + noise.uniform(*value.shape, like=z))
        kick, momentum = 0.5 * beta * step, noise.normal(*z.shape, like=z)
        energy = 0.5 * momentum.square().sum(2, keepdim=True) - beta * value
        new, new_value, new_gradient = z, value, gradient
        for _ in range(_N_STEPS):
            momentum = momentum.addcmul(kick, new_gradient)
            new = new.addcmul(step, momentum).clamp(-1e15, 1e15)
            new_value, new_gradient = evaluate(new)
            momentum = momentum.addcmul(kick, new_gradient).clamp(-1e15, 1e15)
        change = 0.5 * momentum.square().sum(2, keepdim=True) - beta * new_value - energy
        taken = noise.uniform(*value.shape, like=z).log() < -change
        z, gradient = new.where(taken, z), new_gradient.where(taken, gradient)
        value = new_value.where(taken, value)
        stride = stride * torch.where(taken, *((1.4, 0.4) if number < 15 else (1.08, 0.75)))
        for _ in range(n_switches):
            new_value, new_gradient = evaluate(new := switch_classes(z, n_levels, noise))
            taken = noise.uniform(*value.shape, like=z).log() < beta * (new_value - value)
            z, gradient = new.where(taken, z), new_gradient.where(taken, gradient)
            value = new_value.where(taken, value)
    return z


def switch_classes(z: Tensor, n_levels: Tensor, noise: Noise) -> Tensor:
    """Propose a uniform code for one discrete latent of each draw, chosen at random."""
    rank, code = noise.uniform(*z.shape, 2, like=z).unbind(3)
    rank = rank * (n_levels > 0)
    return (code * n_levels).floor().where(rank == rank.amax(2, keepdim=True), z)
