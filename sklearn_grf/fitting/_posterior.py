"""Fit the posterior of a known network, from its log-density, from simulations, or from both."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.fitting._network import fit_network
from sklearn_grf.fitting._selection import refine
from sklearn_grf.nn import normal
from sklearn_grf.nn.densities import NetworkDensity
from sklearn_grf.nn.latent import (
    GenerativePosterior,
    Inference,
    KnownJoint,
    NormalizingPosterior,
    run_chains,
)
from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.nn.warp import Warp
from sklearn_grf.table import Data, Table
from sklearn_grf.training import Trainer

# The rows of the Markov chains, and of each round of importance resampling.
_N_CHAINS, _N_RESAMPLED, _N_ROUNDS = 4096, 12_000, 3
# Those rounds only have to find the modes, so they train briefly.
_BRIEF = {"max_epochs": 40, "patience": 5}
# A masked flow that learns from simulations has only a linear start, and so further to go.
_FROM_LINEAR = {"learning_rate": 1e-2, "max_epochs": 400}
# The ELBO is worst on rare rows, so one in so many is repeated so often. That biases no posterior.
_RARE, _N_REPEATS = 200, 10
# A posterior that is this close to the truth, in nats over so many rows with the rare ones among
# them, has little to gain, and trains for only a few epochs.
_CLOSE, _CHECKED_ROWS, _POLISH_EPOCHS = 0.1, 2000, 6


@dataclass(frozen=True)
class PosteriorProblem:
    """What is known of a network.

    Parameters
    ----------
    table : Table
        The observed columns.
    supports : dict
        Each latent's declared support.
    log_joint : callable or None
        None if only simulations are to be learnt from.
    data : Data
        Canonical rows of raw values: the columns, and then the latents if they were simulated.
    """

    table: Table
    supports: dict[Hashable, Any]
    log_joint: Callable | None
    data: Data

    @property
    def columns(self) -> NDArray:
        return self.data.values[:, : len(self.table.columns)]

    @property
    def latents(self) -> NDArray | None:
        is_simulated = self.data.values.shape[1] > len(self.table.columns)
        return self.data.values[:, len(self.table.columns) :] if is_simulated else None

    def joint(self, latents: Table) -> KnownJoint:
        """Return the log-joint as a density of these standardised latents."""
        assert self.log_joint is not None
        return known_joint(self.log_joint, self.table, latents)


def known_joint(log_joint: Callable, table: Table, latents: Table) -> KnownJoint:
    """Return a user's function as a density of standardised latents and the codes of classes."""
    warps = {name: latents.warps.get(name, Warp()) for name in latents.layout.labels}
    n_levels = [axis.n_levels for axis in latents.axes()]
    return KnownJoint(log_joint, table.layout.labels, warps, n_levels)


def fit_posterior(
    module: Inference,
    build_pilot: Callable[..., Inference],
    problem: PosteriorProblem,
    trainer: Trainer,
) -> Table:
    """Train a new posterior, and return the description of its latents.

    `build_pilot` makes a nodewise posterior, on request with so many `n_components`.
    """
    rows, draws = np.arange(len(problem.data)), problem.latents
    if draws is None:
        rows = np.resize(rows, _N_CHAINS)
        draws = _explore(problem, rows, trainer)
        for number in range(_N_ROUNDS):
            latents = _imitate(pilot := build_pilot(), problem, rows, draws, trainer)
            rows = np.resize(np.arange(len(problem.data)), _N_RESAMPLED)
            draws = _resample(pilot, latents, problem, rows, trainer, trainer.seed + number)
    posterior, first = module.posterior, module
    if isinstance(posterior, GenerativePosterior):
        first = build_pilot(n_components=1)
        posterior.begin_at(first.posterior.network)
    latents, network = _imitate(first, problem, rows, draws, trainer), first.posterior.network
    if network is not None and problem.log_joint is not None:
        network.become_posterior()
    if network is None or problem.log_joint is not None:
        train_posterior(module, latents, problem, trainer)
    return latents


def train_posterior(
    module: Inference, latents: Table, problem: PosteriorProblem, trainer: Trainer
) -> None:
    """Train a posterior further, unless held-out rows would lose."""
    posterior, rows = module.posterior, np.arange(len(problem.data))
    x = problem.table.standardize(problem.columns)
    if problem.latents is None:
        rarest = np.argsort(-np.abs(x).max(axis=1))[: len(x) // _RARE]
        rows = np.concatenate([rows, np.tile(rarest, _N_REPEATS)])
    objective, tensors = Inference(posterior), {"x": trainer.tensor(x[rows])}
    if problem.latents is not None:
        tensors["z"] = trainer.tensor(latents.standardize(problem.latents))
    if problem.log_joint is not None:
        joint, tensors["numbers"] = problem.joint(latents), _raw(problem, rows, trainer)
        noise = FreshNoise(trainer.seed, trainer.settings.device)
        seen, numbers = tensors["x"][-_CHECKED_ROWS:], tensors["numbers"][-_CHECKED_ROWS:]
        joint.check(numbers[-500:], posterior.sample(seen[-500:], 4, noise))
        objective = Inference(posterior, joint)
        if objective.divergence(seen, numbers, noise) < _CLOSE:
            objective.recipe = replace(objective.recipe, max_epochs=_POLISH_EPOCHS)
    if isinstance(posterior, NormalizingPosterior):
        objective.recipe = replace(objective.recipe, **_FROM_LINEAR)  # type: ignore[arg-type]
    refine(objective, tensors, problem.data[rows], trainer)


def _imitate(
    module: Inference, problem: PosteriorProblem, rows: NDArray, draws: NDArray, trainer: Trainer
) -> Table:
    """Start a new posterior from some rows and their latents, and describe those latents."""
    latents, posterior = Table.of_latents(problem.supports, draws), module.posterior
    z, x = latents.standardize(draws), problem.table.standardize(problem.columns[rows])
    if posterior.network is None:
        posterior.initialize(trainer.tensor(z), trainer.tensor(x))
        return latents
    # The forward divergence separates by node, so this is the fit of a network with a context.
    density, values, own = NetworkDensity(posterior.network), np.hstack([z, x]), problem.data[rows]
    group = own.group if problem.latents is not None else np.arange(len(rows))  # each is a new draw
    data = Data(values, own.weight, group, np.zeros(values.shape, dtype=bool))
    if problem.log_joint is None:
        fit_network(density, data, trainer)
    else:
        density.recipe = replace(density.recipe, **_BRIEF)
        brief = trainer.preliminary(learning_rate=None, batch_size=None)
        fit_network(density, data, brief, terms=False)
    return latents


def _explore(problem: PosteriorProblem, rows: NDArray, trainer: Trainer) -> NDArray:
    """Return a rough draw of the latents for each of some rows."""
    unscaled, seen = Table.of_latents(problem.supports), _raw(problem, rows, trainer)
    joint, noise = problem.joint(unscaled), FreshNoise(trainer.seed, seen.device)
    n_levels = seen.new_tensor(joint.n_levels)
    start = noise.normal(len(rows), 1, len(n_levels), like=seen)
    start = start.where(n_levels == 0, (normal.cdf(start) * n_levels).floor().minimum(n_levels - 1))
    joint.check(seen, start)
    return _decoded(unscaled, run_chains(lambda z: joint(seen, z), start, n_levels, noise)[:, 0])


def _resample(
    module: Inference,
    latents: Table,
    problem: PosteriorProblem,
    rows: NDArray,
    trainer: Trainer,
    seed: int,
) -> NDArray:
    """Return for each of some rows a better draw than the present posterior's own."""
    inference = Inference(module.posterior, problem.joint(latents))
    x = trainer.tensor(problem.table.standardize(problem.columns[rows]))
    noise = FreshNoise(seed, x.device)
    return _decoded(latents, inference.resampled(x, _raw(problem, rows, trainer), noise))


def _raw(problem: PosteriorProblem, rows: NDArray, trainer: Trainer) -> Tensor:
    return torch.tensor(problem.columns[rows], dtype=torch.float64, device=trainer.settings.device)


def _decoded(latents: Table, z: Tensor) -> NDArray:
    return latents.decode(z.cpu().numpy(), np.random.default_rng(0), snap=False)
