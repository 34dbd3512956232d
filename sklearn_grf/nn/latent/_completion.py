"""Integrate over a row's missing values, in a model that is no Bayesian network.

The posterior reads only complete rows. So the missing values m are drawn from a proposal r, and
then the latents from the posterior, which gives the weights::

    p(observed, m, z) / (r(m) q(z | observed, m))

Their mean is unbiased for p(observed), whatever r is. The best r is p(m | observed), the decoder's
mean over the latents' posterior. It is approached by population Monte Carlo (Cappé et al., 2004):
r mixes the decoder over the last round's resampled latents, and at first over the prior's.
"""

import math

import torch
from torch import Tensor

from sklearn_grf.nn.latent._importance import flattened, resample
from sklearn_grf.nn.latent._models import SplitModel
from sklearn_grf.nn.latent._posteriors import Posterior
from sklearn_grf.nn.noise import FreshNoise, Noise

_N_ROUNDS = 3
# Each draw's r mixes so many latents, and costs as many runs of the decoder.
_N_MIXED = 16
# All rows choose their first latents among this many draws of the prior.
_N_PRIOR = 1024
# Rows go in parts for which the decoder gives about this many values.
_PART_VALUES = 2**21


@torch.no_grad()
def complete(
    model: SplitModel, posterior: Posterior, x: Tensor, scored: Tensor, n_draws: int, noise: Noise
) -> tuple[Tensor, Tensor]:
    """Return at least `n_draws` draws of all nodes for each row, and their log-weights.

    Only the columns' terms that are `scored` count in the weights.
    """
    n_draws, n_columns = _N_MIXED * math.ceil(n_draws / _N_MIXED), x.shape[1]
    prior = model.sample(_N_PRIOR, FreshNoise(0, x.device))[:, n_columns:]
    size, parts = max(_PART_VALUES // (n_draws * _N_MIXED * sum(model.shape)), 1), []
    for first in range(0, len(x), size):
        rows = slice(first, first + size)
        own = noise[rows]
        centres = prior[(own.uniform(len(x[rows]), n_draws, like=x) * (_N_PRIOR - 0.5)).long()]
        for _ in range(_N_ROUNDS):
            draws, log_weights = _round(model, posterior, x[rows], scored[rows], centres, own)
            centres = resample(draws[..., n_columns:], flattened(log_weights), n_draws, own)
        parts.append((draws, log_weights))
    draws, log_weights = map(torch.cat, zip(*parts, strict=True))
    return draws, log_weights


def _round(
    model: SplitModel, posterior: Posterior, x: Tensor, scored: Tensor, centres: Tensor, own: Noise
) -> tuple[Tensor, Tensor]:
    """Draw the missing values once for each of the `centres`, which are latents."""
    shape, centres = centres.shape[:2], centres.flatten(0, 1)
    index = torch.arange(len(centres), device=x.device)
    rows, own_draw = index // shape[1], index % shape[1]
    uniform = own.uniform(*shape, x.shape[1], like=x).flatten(0, 1)
    gaussian = own.normal(*shape, x.shape[1], like=x).flatten(0, 1)
    filled = model.decoder.draw(uniform, gaussian, centres, known=x[rows])

    others = centres.view(-1, 1, _N_MIXED, centres.shape[1]).expand(-1, _N_MIXED, -1, -1)
    terms = model.decoder.log_prob(filled.repeat_interleave(_N_MIXED, 0), others.flatten(0, 2))
    terms = terms.unflatten(0, (-1, _N_MIXED)).where(x.isnan()[rows, None], 0)
    log_r = terms.sum(2).logsumexp(1) - math.log(_N_MIXED)

    z, log_q, _ = posterior.draw(filled, 1, own[rows].fork(own_draw))
    likelihood, prior = model.log_prob(filled, z[:, 0])
    log_weights = (likelihood * scored[rows]).sum(1) + prior.sum(1) - log_q[:, 0] - log_r
    return torch.cat([filled, z[:, 0]], 1).view(*shape, -1), log_weights.view(shape)
