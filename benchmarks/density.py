"""Accuracy and speed of `GraphicalFlowDensity`, beside other density estimators."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, best_time, main
from benchmarks.ours import flow_density
from benchmarks.peers.gaussian import LinearGaussian, MixtureByBIC
from benchmarks.peers.nbn_network import NeuralNetwork
from benchmarks.peers.zuko_flow import ZukoFlow
from benchmarks.problems import PROBLEMS, Problem, load_problem

Builder = Callable[[nx.DiGraph, Trial], Any]

NEURAL_PEERS = ["nbn", "zuko-1", "zuko-3"]
MODELS: dict[str, Builder] = {
    "linear": lambda dag, trial: LinearGaussian(dag, trial.seed),
    "mixture": lambda dag, trial: MixtureByBIC(dag, trial.seed),
    "nbn": lambda dag, trial: NeuralNetwork(dag, trial.seed),
    "zuko-1": lambda dag, trial: ZukoFlow(dag, trial.seed, n_steps=1),
    "zuko-3": lambda dag, trial: ZukoFlow(dag, trial.seed, n_steps=3),
    "ours": flow_density,
}


def _load(name: str, n_train: int, trial: Trial) -> Problem:
    return load_problem(name, trial.rows(n_train), trial.seed, trial.rows(20_000))


def _fit_and_score(model: Any, problem: Problem) -> Metrics:
    with Timer() as timer:
        model.fit(problem.train)
    nll = -np.mean(model.score_samples(problem.test), dtype=float)
    gap = {} if problem.true_nll is None else {"gap": nll - problem.true_nll}
    return {"nll": nll, **gap, **timer.metrics("fit")}


def _evaluate(build: Builder, problem: Problem, trial: Trial) -> Metrics:
    model = build(problem.dag, trial)
    metrics = _fit_and_score(model, problem)
    if len(problem.train) <= 100:
        return metrics  # The speed of a query is measured on the larger case.
    rows = problem.test.sample(trial.rows(10_000), replace=True, random_state=0, ignore_index=True)
    queries = {
        "score32": partial(model.score_samples, rows.astype(np.float32)),
        "score64": partial(model.score_samples, rows),
        "sample": partial(model.sample, len(rows)),
    }
    for name, query in queries.items():
        metrics |= best_time(query).metrics(name, scale=1000 * 10_000 / len(rows))
    return metrics


def _race(problem: Problem, trial: Trial) -> Metrics:
    """Refit with 0, 1, 2, 4, ... epochs, and time the first to equal the best neural peer."""
    if missing := [name for name in NEURAL_PEERS if name not in trial.others]:
        raise Skip(f"it needs the results of {', '.join(missing)}")
    peer = min((trial.others[name] for name in NEURAL_PEERS), key=lambda metrics: metrics["nll"])
    for max_epochs in [0, *(2**k for k in range(11))]:
        model = flow_density(problem.dag, trial, max_epochs=max_epochs)
        ours = _fit_and_score(model, problem)
        reached = ours["nll"] <= peer["nll"]
        if reached or len(model.history_) < max_epochs:
            break
    metrics = {"epochs": max_epochs if reached else math.inf}
    for clock in ["cpu", "wall"]:
        seconds = ours[f"fit_{clock}"] if reached else math.inf
        metrics |= {f"reach_{clock}": seconds, f"sooner_{clock}": peer[f"fit_{clock}"] / seconds}
    return metrics


STUDY = Study(
    cases={
        name + suffix: partial(_load, name, n_train)
        for suffix, n_train in [("", 10_000), ("-100", 100)]
        for name in PROBLEMS
    },
    methods={name: partial(_evaluate, build) for name, build in MODELS.items()} | {"race": _race},
    metrics={
        "gap": "Test negative log-likelihood minus the true model's, nats per row",
        "nll": "Test negative log-likelihood, nats per row",
        "fit_{clock}": "fit, {clock} seconds",
        "score32_{clock}": "score_samples on float32, {clock} ms per 10,000 rows",
        "score64_{clock}": "score_samples on float64, {clock} ms per 10,000 rows",
        "sample_{clock}": "sample, {clock} ms per 10,000 rows",
        "reach_{clock}": "Our fit that reaches the best neural peer's score, {clock} seconds",
        "sooner_{clock}": "That peer's fit time over ours (0: never reached)",
    },
    slow=[*NEURAL_PEERS, "race"],
)

if __name__ == "__main__":
    main("density", [STUDY])
