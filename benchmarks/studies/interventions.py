"""Interventional means and counterfactuals on random nonlinear models with confounding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.harness import Metrics, Study, Timer, Trial, best_time
from benchmarks.ours import flow_density
from benchmarks.peers.dowhy_gcm import CausalModel
from benchmarks.peers.gaussian import LinearGaussian
from benchmarks.structural import StructuralModel

CAUSAL_MODELS: dict[str, Callable[[nx.DiGraph, Trial], Any]] = {
    "linear": lambda dag, trial: LinearGaussian(dag, trial.seed),
    "dowhy": lambda dag, trial: CausalModel(dag, trial.seed),
    "ours": flow_density,
}


def _n_confounded(dag: nx.DiGraph, node: str) -> int:
    """Count the descendants that an ancestor of `node` also reaches by a path around it."""
    around, causes = nx.restricted_view(dag, [node], []), nx.ancestors(dag, node)
    return sum(bool(causes & nx.ancestors(around, other)) for other in nx.descendants(dag, node))


def _evaluate(build: Callable[..., Any], truth: StructuralModel, trial: Trial) -> Metrics:
    rng, dag = np.random.default_rng(trial.seed), truth.dag
    train = truth.sample(trial.rows(10_000), rng)
    treatment = max(dag, key=lambda node: (_n_confounded(dag, node), dag.out_degree[node]))
    effects = sorted(nx.descendants(dag, treatment))
    actions = [{treatment: value} for value in train[treatment].quantile([0.1, 0.5, 0.9])]
    own_noise = truth.draw_noise(trial.rows(1000), rng)
    factual = truth.simulate(own_noise)

    model = build(dag, trial)
    # The peers answer every query, so the errors of ours include those that it would refuse.
    always = {"extrapolate": True} if build is flow_density else {}
    with Timer() as timer:
        model.fit(train)
        means = [model.sample(trial.rows(50_000), do=do, **always).mean() for do in actions]
        replays = [model.counterfactual(factual, do=do, **always) for do in actions]

    def error(answers: pd.DataFrame, expected: pd.DataFrame) -> float:
        differences = answers[effects].to_numpy() - expected[effects].to_numpy()
        return np.sqrt(np.mean((differences / train[effects].std().to_numpy()) ** 2))

    population = truth.draw_noise(trial.rows(500_000), rng)
    true_means = [truth.simulate(population, do).mean() for do in actions]
    true_replays = [truth.simulate(own_noise, do) for do in actions]
    plain = best_time(partial(model.sample, trial.rows(10_000)))
    unchanged = {treatment: lambda value: value}  # which is checked, and never refused
    doing = best_time(partial(model.sample, trial.rows(10_000), do=unchanged))
    return {
        "do_error": error(pd.DataFrame(means), pd.DataFrame(true_means)),
        "counterfactual_error": error(pd.concat(replays), pd.concat(true_replays)),
        "do_cost_cpu": doing.cpu / plain.cpu,
        "do_cost_wall": doing.wall / plain.wall,
        **timer.metrics("answer"),
    }


def _load(family: str, trial: Trial) -> StructuralModel:
    return StructuralModel(family, trial.seed)


INTERVENTIONS = Study(
    cases={f"{family}-do": partial(_load, family) for family in ["uneven", "mixed"]},
    methods={name: partial(_evaluate, build) for name, build in CAUSAL_MODELS.items()},
    metrics={
        "do_error": "Root mean square error of interventional means, in standard deviations",
        "counterfactual_error": "Root mean square error of counterfactuals, in standard deviations",
        "answer_{clock}": "Fitting and answering, {clock} seconds",
        "do_cost_{clock}": "The time of sampling with do over that of plain sampling",
    },
    slow=["dowhy"],
)
