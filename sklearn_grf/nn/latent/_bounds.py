"""Lower bounds on log p(x), for a joint that is learnt or given."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sklearn_grf.nn.latent._posteriors import Draws, Posterior
from sklearn_grf.nn.noise import Noise

BOUNDS = ("elbo", "iwae", "dreg")


def lower_bound(
    kind: str,
    log_joint: Callable[[Tensor], Tensor],
    posterior: Posterior,
    x: Tensor,
    n_draws: int,
    noise: Noise,
    weight: Tensor | float = 1,
) -> Tensor:
    """Estimate a bound for each row, with the gradient that `kind` names.

    "elbo" averages the log-weights ``log p(x, z) - log q(z | x)``, and "iwae" the weights. "dreg"
    has the value of "iwae", and its gradient for the joint. For the posterior it takes the path
    derivative with squared weights, which is unbiased and far less noisy (Tucker et al., 2019).

    Parameters
    ----------
    kind : {"elbo", "iwae", "dreg"}
    log_joint : callable
        Maps z of shape (n_rows, n_draws, n_latent) to shape (n_rows, n_draws).
    posterior : Posterior
    x : Tensor of shape (n_rows, n_columns)
    n_draws : int
    noise : Noise
    weight : Tensor of shape (n_latent,), optional
        The weight of each latent's term of log q, during a warm-up.
    """
    if kind == "elbo":
        return _elbo(log_joint, posterior.draw_for_elbo(x, n_draws, noise, weight))
    path = kind == "dreg" and torch.is_grad_enabled()
    z, log_q, _ = posterior.draw(x, n_draws, noise, path, weight)
    log_weights = log_joint(z) - log_q
    if path and z.requires_grad:
        shares = log_weights.detach().softmax(1)[..., None].to(z.dtype)
        z.register_hook(lambda gradient: gradient * shares)
    return log_weights.logsumexp(1) - math.log(n_draws)


def _elbo(log_joint: Callable[[Tensor], Tensor], draws: Draws) -> Tensor:
    log_weights = log_joint(draws.z) - draws.log_q
    if draws.log_choice is not None:
        # Each choice is rewarded by how much its draw beat the row's others. Both parts of the
        # gradient are limited, so that one wild draw cannot undo an epoch.
        n_draws, scores = log_weights.shape[1], log_weights.detach()
        scores = scores.maximum(scores.amax(1, keepdim=True) - 50)
        reward = (scores - scores.mean(1, keepdim=True)) * n_draws / (n_draws - 1)
        log_weights = log_weights + reward * (draws.log_choice - draws.log_choice.detach())
        if draws.z.requires_grad:
            draws.z.register_hook(_limit_draws)
    return log_weights.mean(1)


def _limit_draws(gradient: Tensor) -> Tensor:
    sizes = gradient.norm(dim=2, keepdim=True) + 1e-30
    return gradient * (20 * sizes.median() / sizes).clamp(max=1)
