"""Fitting, scoring and imputing with a fifth of the cells missing at random, in all rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import StandardScaler

from benchmarks.closed_form import ExactGaussian
from benchmarks.harness import Metrics, Skip, Study, Timer, Trial
from benchmarks.ours import flow_density
from benchmarks.problems import Problem, load_problem, make_ecoli


@dataclass(frozen=True)
class _Incomplete:
    complete: Problem
    train: pd.DataFrame
    test: pd.DataFrame
    exact: ExactGaussian | None

    def errors(self, imputed: Any) -> Metrics:
        error = self._error(imputed)
        if self.exact is None:
            return {"error": error}
        return {
            "error": error,
            "excess": 100 * (error / self._error(self.exact.impute(self.test)) - 1),
        }

    def _error(self, imputed: Any) -> float:
        truth = self.complete.test
        errors = ((np.asarray(imputed) - truth) / truth.std()).to_numpy()
        return np.sqrt(np.mean(errors[self.test.isna()] ** 2))


def _load(name: str, trial: Trial) -> _Incomplete:
    problem = load_problem(name, trial.rows(10_000), trial.seed, trial.rows(2000))
    rng = np.random.default_rng(trial.seed)
    train, test = (x.mask(rng.random(x.shape) < 0.2) for x in [problem.train, problem.test])
    exact = ExactGaussian(make_ecoli(1, random_state=0)) if name == "ecoli" else None
    return _Incomplete(problem, train, test, exact)


def _exact(case: _Incomplete, trial: Trial) -> Metrics:
    if case.exact is None:
        raise Skip("there is no closed form")
    return case.errors(case.exact.impute(case.test))


def _imputer(build: Callable[[int], Any], case: _Incomplete, trial: Trial) -> Metrics:
    scaler = StandardScaler()
    with Timer() as fitting:
        imputer = build(trial.seed).fit(scaler.fit_transform(case.train))
    with Timer() as imputing:
        imputed = scaler.inverse_transform(imputer.transform(scaler.transform(case.test)))
    return case.errors(imputed) | fitting.metrics("fit") | imputing.metrics("impute")


def _ours(case: _Incomplete, trial: Trial) -> Metrics:
    with Timer() as complete:
        flow_density(case.complete.dag, trial).fit(case.complete.train)
    with Timer() as fitting:
        model = flow_density(case.complete.dag, trial).fit(case.train)
    with Timer() as imputing:
        imputed = model.impute(case.test)
    metrics = case.errors(imputed) | fitting.metrics("fit") | imputing.metrics("impute")
    metrics |= {
        "slower_cpu": fitting.cpu / complete.cpu,
        "slower_wall": fitting.wall / complete.wall,
    }
    if case.exact is not None:
        metrics["gap"] = case.exact.score_samples(case.test).mean() - model.score(case.test)
    return metrics


MISSING_CELLS = Study(
    cases={f"{name}-missing": partial(_load, name) for name in ["ecoli", "circuit"]},
    methods={
        "exact": _exact,
        "iterative": partial(_imputer, lambda seed: IterativeImputer(random_state=seed)),
        "knn": partial(_imputer, lambda seed: KNNImputer()),
        "ours": _ours,
    },
    metrics={
        "error": "Root mean square error of imputed cells, in their columns' standard deviations",
        "excess": "That error's excess over the exact conditional mean's, per cent",
        "gap": "The exact marginal log-density minus the model's, nats per row",
        "fit_{clock}": "fit with missing cells, {clock} seconds",
        "slower_{clock}": "That time over the time on complete rows",
        "impute_{clock}": "Imputing the test rows, {clock} seconds",
    },
)
