"""Fit a variational autoencoder, from the best linear-Gaussian network."""

import copy
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.fitting._em import Step, draw_missing, stochastic_em
from sklearn_grf.fitting._flows import as_tensors
from sklearn_grf.fitting._linear_gaussian import draw_latents
from sklearn_grf.fitting._selection import refine
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.latent import Autoencoder
from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.table import Data
from sklearn_grf.training import Trainer

# The start is fitted to about this many draws of the latents, and at most so many for each row.
_START_ROWS, _MAX_COPIES = 40_000, 64
# Enough rows for a rough estimate.
_FEW_ROWS = 2000
# The rounds of EM that fit only the start, and the patience of the pilot fit after them.
_EM_ROUNDS, _PILOT_PATIENCE = 3, 3


def fit_autoencoder(module: Autoencoder, data: Data, trainer: Trainer) -> None:
    """Start an untrained autoencoder as far as its parts allow, and train it."""
    is_random = module.network is None or module.posterior.network is None

    def start(rows: Data) -> NodewiseFlow:
        _start(module, rows[:_START_ROWS], trainer)
        return cast(NodewiseFlow, module.network)

    def pilot(rows: Data) -> NodewiseFlow:
        network, brief = start(rows), trainer.preliminary(patience=_PILOT_PATIENCE)
        refine(module, as_tensors(rows, trainer), rows, brief, is_random)
        return network

    if data.observed.all():
        start(data)
    else:
        steps = [*[Step(start, _FEW_ROWS)] * _EM_ROUNDS, Step(pilot)]
        data, is_random = stochastic_em(data, steps, trainer.seed), False
    refine(module, as_tensors(data, trainer), data, trainer, is_random)


def train_autoencoder(module: Autoencoder, data: Data, trainer: Trainer) -> None:
    """Train a fitted autoencoder further, unless held-out rows would lose."""
    data = _completed(module, data, trainer.seed)
    refine(module, as_tensors(data, trainer), data, trainer)


def activity(module: Autoencoder, data: Data, trainer: Trainer) -> NDArray:
    """Return Var(E[z | x]) / Var(z) for each latent."""
    rows = _completed(module, data.resampled(_FEW_ROWS), trainer.seed)
    return module.activity(trainer.tensor(rows.values), trainer.seed)


def _completed(module: Autoencoder, data: Data, seed: int) -> Data:
    return data if module.network is None else draw_missing(module.network, data, seed)


@torch.no_grad()
def _start(module: Autoencoder, data: Data, trainer: Trainer) -> None:
    """Fit the best linear-Gaussian network and its posterior, as far as the parts can hold them."""
    model, posterior, noise = module.model, module.posterior, FreshNoise(trainer.seed)
    x, n_columns = torch.from_numpy(data.values), data.values.shape[1]
    scored = np.pad(data.natural, ((0, 0), (0, posterior.n_latent)), constant_values=True)
    weight, group = (
        torch.from_numpy(data.weight[:, None] * scored),
        torch.from_numpy(data.dense_group),
    )
    if (network := model.network) is None:
        model.initialize(x, noise.normal(len(x), posterior.n_latent, like=x), weight, None)
        return

    copies = min(_START_ROWS // len(x), _MAX_COPIES)
    copies -= copies % 2 * (copies > 1)
    # One covariance describes only rows without an experiment, so the others hardly count.
    plain = torch.from_numpy(data.weight * data.natural.all(axis=1).clip(min=1e-3))
    z = draw_latents(network.structure, _as_numbers(x, network), plain, copies, noise)
    model.initialize(
        x.repeat(copies, 1), z, weight.repeat(copies, 1) / copies, group.repeat(copies)
    )
    network.set_share(0.0)
    if (inverse := posterior.network) is not None:
        # The model's own draws teach the posterior, since the table may have few rows.
        n_rows = min(100 * len(x) + 100 * network.structure.n_nodes, _START_ROWS)
        x, z = copy.deepcopy(model).cpu().sample(n_rows, noise).tensor_split([n_columns], 1)
        inverse.initialize(z, x, linear=True)
        inverse.set_share(0.0)
        inverse.become_posterior()


def _as_numbers(x: Tensor, network: NodewiseFlow) -> Tensor:
    """Stand in for each categorical column by whether it has its commonest category."""
    is_categorical = torch.tensor([axis.n_levels > 0 for axis in network.axes.axes[: x.shape[1]]])
    return x.where(~is_categorical, (x == x.mode(0).values).to(x.dtype))
