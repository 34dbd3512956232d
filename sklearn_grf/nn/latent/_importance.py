"""Weighted draws, of shape (n_rows, n_draws, n_nodes), and their weights."""

import torch
from torch import Tensor

from sklearn_grf.nn.noise import Noise

#: Flattened weights are worth at least this share of their draws.
LEAST_SHARE = 0.1
_N_BISECTIONS = 10


def effective_share(log_weights: Tensor) -> Tensor:
    """Return the share of each row's draws that they are worth: Kish's ``1 / (n sum w^2)``."""
    return (1 / log_weights.softmax(1).square().sum(1) / log_weights.shape[1]).nan_to_num(0)


def largest_power(log_weights: Tensor, share: float) -> Tensor:
    """Return for each row the largest power of its weights, up to 1, that keeps this share."""
    # The search is over the logarithm, since a far row's weights need a tiny power.
    high = torch.zeros_like(log_weights[:, :1])
    low = high - 40
    for _ in range(_N_BISECTIONS):
        middle = (low + high) / 2
        holds = effective_share(middle.exp() * log_weights)[:, None] >= share
        low, high = middle.where(holds, low), high.where(holds, middle)
    return low.exp().masked_fill(effective_share(log_weights)[:, None] >= share, 1)


def flattened(log_weights: Tensor) -> Tensor:
    """Return normalised weights, drawn towards equal ones where a few draws would take them all."""
    log_weights = log_weights.nan_to_num(-1e30, -1e30, -1e30)
    return (largest_power(log_weights, LEAST_SHARE) * log_weights).softmax(1)


def resample(draws: Tensor, weights: Tensor, n_draws: int, noise: Noise) -> Tensor:
    """Return equally weighted draws in random order, by systematic resampling."""
    uniform = noise.uniform(len(draws), n_draws + 1, like=weights)
    levels = (uniform[:, 1:].argsort(1) + uniform[:, :1]) / n_draws
    chosen = torch.searchsorted(weights.cumsum(1), levels.contiguous())
    return draws.take_along_dim(chosen.clamp(max=draws.shape[1] - 1)[..., None], 1)
