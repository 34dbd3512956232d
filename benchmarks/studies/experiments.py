"""Predicting real experiments in a light tunnel, which set a colour beyond its training range."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.harness import Metrics, Study, Trial
from benchmarks.problems import Problem
from benchmarks.reference import read_edges, read_table
from benchmarks.studies.interventions import CAUSAL_MODELS

SENSORS = ["current", "ir_1", "vis_1", "ir_2", "vis_2", "ir_3", "vis_3"]


def _load(trial: Trial) -> Problem:
    train = read_table("tables/light_tunnel")
    dag = read_edges("tables/light_tunnel_edges", train.columns)
    experiments = read_table("tables/light_tunnel_interventions")
    return Problem(dag, train[: trial.rows(len(train))], experiments)


def _evaluate(build: Callable[..., Any], problem: Problem, trial: Trial) -> Metrics:
    model = build(problem.dag, trial).fit(problem.train)
    errors: dict[str, list[float]] = {}
    for experiment, rows in problem.test.groupby("experiment"):
        colour, strength = experiment.split("_")
        # Each experiment moves the colour's uniform distribution, and keeps its width.
        shift = round(rows[colour].mean() - problem.train[colour].mean())
        drawn = model.sample(trial.rows(10_000), do={colour: lambda x, shift=shift: x + shift})
        for sensor in SENSORS:
            real, predicted = rows[sensor], drawn[sensor]
            bias = abs(predicted.mean() - real.mean())
            distance = stats.wasserstein_distance(predicted, real)
            errors.setdefault(f"bias_{strength}", []).append(bias / real.std())
            errors.setdefault(f"distance_{strength}", []).append(distance / real.std())
    return {name: float(np.mean(values)) for name, values in errors.items()}


LIGHT_TUNNEL = Study(
    cases={"light-tunnel": _load},
    methods={name: partial(_evaluate, CAUSAL_MODELS[name]) for name in ["linear", "ours"]},
    metrics={
        f"{metric}_{strength}": f"{heading}, in standard deviations; colours at {levels}"
        for metric, heading in [
            ("bias", "Error of a sensor's mean"),
            ("distance", "Wasserstein distance to a sensor's readings"),
        ]
        for strength, levels in [("mid", "86-170"), ("strong", "171-255")]
    },
)
