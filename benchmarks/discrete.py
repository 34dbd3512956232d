"""Discrete networks with known tables of probabilities, beside smoothed counting."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.discrete_networks import Network, read_bif
from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, main
from benchmarks.ours import flow_density


class Case(NamedTuple):
    """A network, with rows to fit and to score."""

    network: Network
    train: pd.DataFrame
    test: pd.DataFrame


def _load(name: str, n_rows: int, trial: Trial) -> Case:
    if trial.quick and name != "asia":
        raise Skip
    network, rng = read_bif(name), np.random.default_rng(trial.seed)
    return Case(network, network.sample(trial.rows(n_rows), rng), network.sample(20_000, rng))


def _counting(pseudo_count: float, case: Case, trial: Trial) -> Metrics:
    fitted = Network(case.network.parents, {})
    for node, table in case.network.tables.items():
        counts = np.full(table.shape, pseudo_count)
        np.add.at(counts, fitted.cells(node, case.train), 1)
        fitted.tables[node] = counts / counts.sum(-1, keepdims=True)
    return {"gap": case.network.score(case.test) - fitted.score(case.test)}


def _ours(as_text: bool, case: Case, trial: Trial) -> Metrics:
    train, test = (each.astype(str) if as_text else each for each in case[1:])
    with Timer() as timer:
        model = flow_density(case.network.dag, trial).fit(train)
    return {"gap": case.network.score(case.test) - model.score(test), **timer.metrics("fit")}


STUDY = Study(
    cases={
        f"{name}-{n_rows}": partial(_load, name, n_rows)
        for name in ["asia", "alarm", "child"]
        for n_rows in [500, 5000]
    },
    methods={
        "counts+1": partial(_counting, 1.0),
        "counts+0.5": partial(_counting, 0.5),
        "ours": partial(_ours, True),
        "ours-integers": partial(_ours, False),
    },
    metrics={
        "gap": "Test negative log-likelihood minus the true model's, nats per row",
        "fit_{clock}": "fit, {clock} seconds",
    },
    slow=["ours-integers"],
)

if __name__ == "__main__":
    main("discrete", [STUDY])
