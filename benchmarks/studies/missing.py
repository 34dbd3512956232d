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
class _Gaps:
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


def _load(name: str, trial: Trial) -> _Gaps:
    problem = load_problem(name, trial.rows(10_000), trial.seed, trial.rows(2000))
    rng = np.random.default_rng(trial.seed)
    train, test = (x.mask(rng.random(x.shape) < 0.2) for x in [problem.train, problem.test])
    exact = ExactGaussian(make_ecoli(1, random_state=0)) if name == "ecoli" else None
    return _Gaps(problem, train, test, exact)


def _exact(gaps: _Gaps, trial: Trial) -> Metrics:
    if gaps.exact is None:
        raise Skip("there is no closed form")
    return gaps.errors(gaps.exact.impute(gaps.test))


def _imputer(build: Callable[[int], Any], gaps: _Gaps, trial: Trial) -> Metrics:
    scaler = StandardScaler()
    with Timer() as fitting:
        imputer = build(trial.seed).fit(scaler.fit_transform(gaps.train))
    with Timer() as imputing:
        imputed = scaler.inverse_transform(imputer.transform(scaler.transform(gaps.test)))
    return gaps.errors(imputed) | fitting.metrics("fit") | imputing.metrics("impute")


def _ours(gaps: _Gaps, trial: Trial) -> Metrics:
    with Timer() as complete:
        flow_density(gaps.complete.dag, trial).fit(gaps.complete.train)
    with Timer() as fitting:
        model = flow_density(gaps.complete.dag, trial).fit(gaps.train)
    with Timer() as imputing:
        imputed = model.impute(gaps.test)
    metrics = gaps.errors(imputed) | fitting.metrics("fit") | imputing.metrics("impute")
    metrics |= {
        "slower_cpu": fitting.cpu / complete.cpu,
        "slower_wall": fitting.wall / complete.wall,
    }
    if gaps.exact is not None:
        metrics["gap"] = gaps.exact.score_samples(gaps.test).mean() - model.score(gaps.test)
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
