"""Density problems: a graph, rows to fit, rows to score and, where it is known, the true score."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.utils import Bunch

from benchmarks.reference import read_edges, read_network, read_table
from benchmarks.structural import FAMILIES, StructuralModel
from sklearn_grf.datasets import make_arithmetic_circuit, make_linear_gaussian, make_tree


@dataclass(frozen=True)
class Problem:
    """Data for a density estimator.

    Parameters
    ----------
    dag : networkx.DiGraph
        With a node for each column.
    train, test : DataFrame
        The rows to fit and to score.
    true_nll : float, default=None
        The true model's mean negative log-likelihood on `test`, where there is a true model.
    """

    dag: nx.DiGraph
    train: pd.DataFrame
    test: pd.DataFrame
    true_nll: float | None = None


def make_ecoli(n_samples: int, *, random_state: int) -> Bunch:
    """Draw from the 44-node variant of the EColi network, as `make_linear_gaussian` does."""
    parameters = read_network("ecoli_thesis")
    return make_linear_gaussian(n_samples, parameters=parameters, random_state=random_state)


def load_problem(name: str, n_train: int = 10_000, seed: int = 0, n_test: int = 20_000) -> Problem:
    """Build one of `PROBLEMS`.

    Parameters
    ----------
    name : str
        "circuit", "tree", "ecoli", "protein" (smoothed), "protein-raw", or a family of
        `StructuralModel`, for which each seed gives a new graph and new mechanisms.
    n_train : int, default=10_000
        The number of rows to fit. Protein has no more than 10,000.
    seed : int, default=0
        Decides the rows.
    n_test : int, default=20_000
        The number of rows to score. Protein has no more than 1,672.

    Returns
    -------
    problem : Problem
    """
    return PROBLEMS[name](n_train, n_test, seed)


def _known_network(make: Callable[..., Bunch], n_train: int, n_test: int, seed: int) -> Problem:
    data = make(n_test + n_train, random_state=seed)
    test, train = data.frame[:n_test], data.frame[n_test:].reset_index(drop=True)
    scores = data.log_joint({name: torch.tensor(test[name].to_numpy()) for name in test})
    return Problem(data.dag, train, test, -scores.mean().item())


def _random_model(family: str, n_train: int, n_test: int, seed: int) -> Problem:
    model, rng = StructuralModel(family, seed), np.random.default_rng(seed)
    test, train = model.sample(n_test, rng), model.sample(n_train, rng)
    return Problem(model.dag, train, test, -model.log_density(test).mean())


def _protein(n_train: int, n_test: int, seed: int, *, smooth: bool) -> Problem:
    rng = np.random.default_rng(seed)
    train, test = (read_table(f"sachs/sachs_wehenkel_{part}") for part in ["train", "test"])
    if smooth:
        train, test = _smoothed(train, rng), _smoothed(test, rng)
    # All 10,000 rows set the units, so that scores compare between sizes of training set.
    train, test = ((part - train.mean()) / train.std() for part in [train, test])
    dag = read_edges("sachs/sachs_edges_20", train.columns)
    return Problem(dag, train.sample(n_train, random_state=rng, ignore_index=True), test[:n_test])


def _smoothed(frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Spread the ties at the floor and on the grid, on which a density could gain without limit."""
    below_floor = -rng.exponential(0.5, frame.shape)
    within_cell = rng.uniform(-0.0045, 0.0045, frame.shape)
    return frame * np.exp(np.where(frame == 1, below_floor, within_cell))


PROBLEMS: dict[str, Callable[[int, int, int], Problem]] = {
    "circuit": partial(_known_network, make_arithmetic_circuit),
    "tree": partial(_known_network, make_tree),
    "ecoli": partial(_known_network, make_ecoli),
    "protein": partial(_protein, smooth=True),
    **{family: partial(_random_model, family) for family in FAMILIES},
    "protein-raw": partial(_protein, smooth=False),
}
