"""Fit a variational autoencoder: a start that no seed changes, then training if need be."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from sklearn_grf.fitting._class_start import find_classes, vary_by_class
from sklearn_grf.fitting._departure import departs
from sklearn_grf.fitting._em import Step, draw_missing, hot_deck, stochastic_em
from sklearn_grf.fitting._flows import as_tensors
from sklearn_grf.fitting._linear_gaussian import draw_latents
from sklearn_grf.fitting._normal_em import normal_draws
from sklearn_grf.fitting._selection import refine
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.latent import Autoencoder, GenerativePosterior, SplitModel, resample
from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.table import CHUNK_VALUES, Data
from sklearn_grf.training import Trainer

# The start is fitted to at most so many rows. A smaller table is repeated, each copy with its own
# draws of the latents, up to about `_COPIED_ROWS` and at most `_MAX_COPIES` times.
_START_ROWS, _COPIED_ROWS, _MAX_COPIES = 40_000, 20_000, 64
# Classes are shared out evenly, and so need fewer copies than draws do.
_CLASS_ROWS = 5000
# Enough rows for a rough estimate, and enough to test the start.
_FEW_ROWS, _TESTED_ROWS = 2000, 5000
# The draws that are kept for each row, and the weighted ones that they are chosen from.
_N_DRAWS, _POOL = 16, 32
# The rounds of EM that fit only the start, and the patience of the pilot fit after them.
_EM_ROUNDS, _PILOT_PATIENCE = 3, 3


def fit_autoencoder(
    module: Autoencoder, data: Data, trainer: Trainer, anchors: Sequence[int]
) -> bool:
    """Start an untrained autoencoder on the CPU, and return whether training then changed it.

    Only training moves it to the device. `anchors` are the columns that order the hidden classes.
    """
    network, settings = module.network, trainer.settings
    is_random = network is None or module.posterior.is_random
    # A missing value without children drops out of the likelihood exactly.
    is_parent = [bool(own) for own in network.structure.children] if network else [True]
    is_drawn = ~data.observed & np.array(is_parent[: data.values.shape[1]])
    scored = data.natural & (data.observed | is_drawn)

    def start(rows: Data, is_last: bool = False) -> NodewiseFlow:
        rows = rows[:_START_ROWS]
        _start(module, rows, scored[: len(rows)], anchors, is_last)
        return cast(NodewiseFlow, network)

    if not is_drawn.any():
        first = hot_deck(data, 0)
    elif network is not None:
        first = stochastic_em(data, [Step(start, _FEW_ROWS)] * _EM_ROUNDS, 0)
    else:  # Such a model can draw no missing value until its posterior is trained.
        n_levels = [axis.n_levels for axis in cast(SplitModel, module.model).decoder.axes.axes]
        values = normal_draws(data, range(data.values.shape[1]), n_levels, 0)
        first = hot_deck(data.with_values(values), 0)
    start(first, is_last=True)
    is_asked = settings.max_epochs is not None or settings.callbacks
    if not is_random and (settings.max_epochs == 0 or not (is_asked or _is_refuted(module, data))):
        return False
    module.to(settings.device)
    has_changed = False
    if not data.observed.all():
        pilot = trainer.preliminary(patience=_PILOT_PATIENCE)
        rows = first if network is None else data
        has_changed, is_random = train_autoencoder(module, rows, pilot, is_random), False
    return train_autoencoder(module, data, trainer, is_random) or has_changed


def train_autoencoder(
    module: Autoencoder, data: Data, trainer: Trainer, is_random: bool = False
) -> bool:
    """Train an autoencoder further unless held-out rows would lose, and say if it changed."""
    if module.network is not None:
        data = draw_missing(module.network, data, trainer.seed)
    elif len(rows := np.flatnonzero(~data.observed.all(axis=1))):
        data = data.with_values(data.values.copy())
        data.values[rows] = posterior_draws(module, data[rows])[:, 0, : data.values.shape[1]]
    is_kept = refine(module, as_tensors(data, trainer), data, trainer, is_random)
    return is_kept and bool(trainer.history)


@torch.no_grad()
def posterior_draws(module: Autoencoder, data: Data) -> NDArray:
    """Return draws of all nodes given each row, of shape (n_rows, n_draws, n_nodes)."""
    like = next(module.eval().parameters())
    noise, x = FreshNoise(0, like.device), like.new_tensor(data.values)
    size = CHUNK_VALUES // (_POOL * len(module.combinations) * (x.shape[1] + module.n_hidden))
    parts = []
    for rows in np.array_split(np.arange(len(x)), min(len(x) // max(size, 1) + 1, len(x))):
        own = slice(rows[0], rows[-1] + 1)
        weighted = module.weighted_draws(x[own], _POOL, noise, False, data.intervened[own])
        parts.append(resample(*weighted, _N_DRAWS, noise).cpu().numpy())
    return np.concatenate(parts)


def _is_refuted(module: Autoencoder, data: Data) -> bool:
    rows = data[: _TESTED_ROWS if data.observed.all() else _FEW_ROWS]
    return departs(cast(NodewiseFlow, module.network), posterior_draws(module, rows), rows)


@torch.no_grad()
def _start(
    module: Autoencoder, data: Data, scored: NDArray, anchors: Sequence[int], is_last: bool
) -> None:
    """Fit the best linear-Gaussian network and its posterior, as far as the parts can hold them."""
    model, posterior, noise = module.model, module.posterior, FreshNoise(0)
    is_scored = np.pad(scored, ((0, 0), (0, module.n_hidden)), constant_values=True)
    if is_last and isinstance(posterior, GenerativePosterior):
        posterior.centre(torch.from_numpy(np.pad(data.values, ((0, 0), (0, len(module.classes))))))
    if (structure := model.structure) is None:
        return

    n_copied = _COPIED_ROWS if posterior.n_latent else _CLASS_ROWS
    copies = int(np.clip(n_copied // len(data) // 2 * 2, 2, _MAX_COPIES))
    copies = min(copies, _START_ROWS // len(data))
    rows, n_known = np.tile(np.arange(len(data)), copies), scored.shape[1] + len(module.classes)
    network = model.network
    axes = (network or cast(SplitModel, model).decoder).axes.axes[:n_known]
    n_levels = [axis.n_levels for axis in axes]
    x, weight, is_scored = data.values[rows], data.weight[rows] / copies, is_scored[rows]
    if module.classes:
        shares = find_classes(structure, axes, data, scored, anchors)
        # A row's copies share out its classes, as evenly as their number allows.
        offset = np.random.default_rng(0).random(len(data))[rows]
        level = (np.arange(len(rows)) // len(data) + offset) / copies
        chosen = (shares.cumsum(axis=1)[rows, :-1] < level[:, None]).sum(axis=1)
        x = np.hstack([x, module.combinations.numpy()[chosen]])
    if posterior.n_latent:
        # One covariance describes only rows without an experiment, so the others hardly count.
        plain = weight * data.natural.all(axis=1).clip(min=1e-3)[rows]
        known = x.copy()
        known[:, : scored.shape[1]][(data.natural & ~scored)[rows]] = np.nan
        x = np.hstack([x, draw_latents(structure, n_levels, known, plain, copies)])
    copied = Data(x.astype(np.float32), weight, data.group[rows], np.zeros(x.shape, dtype=bool))
    values, weights = torch.from_numpy(copied.values), torch.from_numpy(weight[:, None] * is_scored)
    group = torch.from_numpy(copied.dense_group)
    model.initialize(values[:, :n_known], values[:, n_known:], weights, group)
    if network is not None:
        network.set_share(0.0)
        if module.classes and is_last:
            vary_by_class(network, range(scored.shape[1], n_known), copied, is_scored)
    if (inverse := posterior.network) is not None:
        # The model's own draws teach the posterior, since the table may have few rows.
        n_rows = min(40 * len(data) + 400 * structure.n_nodes, _START_ROWS)
        seen, z = model.eval().sample(n_rows, noise).tensor_split([n_known], 1)
        inverse.initialize(z, seen, linear=True)
        inverse.set_share(0.0)
        inverse.become_posterior()
