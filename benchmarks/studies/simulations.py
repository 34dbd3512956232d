"""Posteriors from simulations alone, beside sbi's neural posterior estimation.

The measure is the accuracy of a classifier between a method's draws and the true posterior's. At
0.5 it cannot tell them apart.
"""

import contextlib
import io
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

from benchmarks.harness import Metrics, Study, Timer, Trial, require
from sklearn_grf import BNInverter

_N_SIMULATIONS, _N_OBSERVATIONS, _N_DRAWS = 10_000, 5, 2000
_TIMES = np.linspace(0, 3, 10)


class Task(NamedTuple):
    """A uniform prior on a cube around 0, a simulator, and a sampler of the true posterior."""

    size: int
    bound: float
    simulate: Callable[[NDArray, Generator], NDArray]
    #: Draws from the likelihood, as a distribution of the parameters, given one row.
    invert: Callable[[NDArray, int, Generator], NDArray]

    def posterior(self, x: NDArray, rng: Generator) -> NDArray:
        kept = np.empty((0, self.size))
        while len(kept) < _N_DRAWS:
            draws = self.invert(x, 200 * _N_DRAWS, rng)
            kept = np.vstack([kept, draws[(np.abs(draws) < self.bound).all(axis=1)]])
        return kept[:_N_DRAWS]


def _crescent(n_rows: int, rng: Generator) -> NDArray:
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, n_rows), rng.normal(0.1, 0.01, n_rows)
    return np.column_stack([radius * np.cos(angle) + 0.25, radius * np.sin(angle)])


def _moons(z: NDArray, rng: Generator) -> NDArray:
    return _crescent(len(z), rng) + np.c_[-np.abs(z.sum(axis=1)), z[:, 1] - z[:, 0]] / 2**0.5


def _invert_moons(x: NDArray, n_rows: int, rng: Generator) -> NDArray:
    shift = x - _crescent(n_rows, rng)
    along, across = shift[shift[:, 0] < 0].T
    along = along * rng.choice([-1, 1], len(along))
    return np.column_stack([along - across, along + across]) / 2**0.5


def _additive(size: int, bound: float, scales: list[float]) -> Task:
    def noisy(z: NDArray, rng: Generator) -> NDArray:
        return rng.normal(z, rng.choice(scales, (len(z), 1)))

    return Task(size, bound, noisy, lambda x, n_rows, rng: noisy(np.tile(x, (n_rows, 1)), rng))


def _curve(z: NDArray) -> NDArray:
    return (2 + z[:, :1]) * np.exp(-np.exp(z[:, 1:]) * _TIMES)


def _invert_curve(x: NDArray, n_rows: int, rng: Generator) -> NDArray:
    z = rng.uniform(-1, 1, (n_rows, 2))
    weights = special.softmax(-0.5 * np.square((x - _curve(z)) / 0.2).sum(axis=1))
    return rng.choice(z, _N_DRAWS, p=weights)


TASKS = {
    "two-moons": Task(2, 1, _moons, _invert_moons),
    "gaussian": _additive(10, 1, [0.1**0.5]),
    "two-scales": _additive(2, 10, [1, 0.1]),
    "decay": Task(2, 1, lambda z, rng: rng.normal(_curve(z), 0.2), _invert_curve),
}


def _ours(task: Task, z: NDArray, x: NDArray, seed: int) -> Callable[[NDArray], NDArray]:
    latent = {f"z{i}": (-task.bound, task.bound) for i in range(task.size)}
    inverter = BNInverter(latent=latent, random_state=seed).fit(x, z)
    return lambda row: inverter.sample_posterior(row[None], _N_DRAWS, seed)[0]


def _sbi(task: Task, z: NDArray, x: NDArray, seed: int) -> Callable[[NDArray], NDArray]:
    require("sbi")
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    torch.manual_seed(seed)
    corner = torch.full((task.size,), float(task.bound))
    # It writes logs into the working folder, and its progress to the terminal.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        peer = NPE(BoxUniform(-corner, corner), show_progress_bars=False)
        with contextlib.redirect_stdout(io.StringIO()):
            peer.append_simulations(torch.tensor(z).float(), torch.tensor(x).float()).train()
    sample = partial(peer.build_posterior().sample, (_N_DRAWS,), show_progress_bars=False)
    return lambda row: sample(torch.tensor(row).float()).numpy()


def _compare(fit: Callable, task: Task, trial: Trial) -> Metrics:
    rng = np.random.default_rng(trial.seed)
    z = rng.uniform(
        -task.bound, task.bound, (trial.rows(_N_SIMULATIONS) + _N_OBSERVATIONS, task.size)
    )
    x, labels, accuracies = task.simulate(z, rng), np.repeat([0, 1], _N_DRAWS), []
    with Timer() as timer:
        sample = fit(task, z[_N_OBSERVATIONS:], x[_N_OBSERVATIONS:], trial.seed)
    for row in x[:_N_OBSERVATIONS]:
        draws = np.vstack([sample(row), task.posterior(row, rng)])
        classifier = HistGradientBoostingClassifier(max_iter=60, random_state=0)
        accuracies.append(cross_val_score(classifier, draws, labels, cv=3).mean())
    return {"accuracy": float(np.mean(accuracies)), **timer.metrics("fit")}


STUDY = Study(
    cases={name: lambda trial, task=task: task for name, task in TASKS.items()},
    methods={"simulated": partial(_compare, _ours), "sbi": partial(_compare, _sbi)},
    metrics={"accuracy": "A classifier's accuracy", "fit_{clock}": "fit, {clock} seconds"},
    slow=["simulated", "sbi"],
)
