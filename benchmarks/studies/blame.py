"""Detecting a shock of five noise standard deviations to one of 20 nodes, and naming that node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_grf
from benchmarks.harness import Metrics, Study, Timer, Trial
from benchmarks.ours import flow_density
from benchmarks.peers.dowhy_gcm import CausalModel
from benchmarks.structural import StructuralModel

CONTAMINATION = 0.05
N_NODES = 20


@dataclass(frozen=True)
class _Shocks:
    dag: nx.DiGraph
    train: pd.DataFrame
    clean: pd.DataFrame
    shocked: pd.DataFrame
    culprits: np.ndarray

    def auc(self, strangeness: Callable[[pd.DataFrame], np.ndarray]) -> float:
        rows = pd.concat([self.clean, self.shocked], ignore_index=True)
        return roc_auc_score(rows.index >= len(self.clean), strangeness(rows))


def _load(trial: Trial) -> _Shocks:
    # This family's noise is standard normal, so a shock of 5 is one of 5 standard deviations.
    truth, rng = StructuralModel("uneven", trial.seed, N_NODES), np.random.default_rng(trial.seed)
    train, clean = (truth.sample(trial.rows(n_rows), rng) for n_rows in [10_000, 5000])
    noise = truth.draw_noise(trial.rows(1000), rng)
    culprits = rng.integers(N_NODES, size=len(noise))
    noise[np.arange(len(noise)), culprits] += rng.choice([-5, 5], len(noise))
    return _Shocks(truth.dag, train, clean, truth.simulate(noise), culprits)


def _detection(detector: Any, case: _Shocks) -> Metrics:
    with Timer() as timer:
        detector.fit(case.train)
    return {
        "auc": case.auc(lambda rows: -detector.score_samples(rows)),
        "flagged": np.mean(detector.predict(case.clean) == -1),
        **timer.metrics("fit"),
    }


def _generic(build: Callable[[int], Any], case: _Shocks, trial: Trial) -> Metrics:
    return _detection(make_pipeline(StandardScaler(), build(trial.seed)), case)


def _dowhy(case: _Shocks, trial: Trial) -> Metrics:
    model = CausalModel(case.dag, trial.seed)
    with Timer() as fitting:
        model.fit(case.train)
    # `attribute_anomalies` is too slow for many rows, so it is only timed. Its cost explodes with
    # a node's ancestors: give it one with about three.
    target = min(case.dag, key=lambda node: abs(len(nx.ancestors(case.dag, node)) - 3))
    with Timer() as explaining:
        model.attribute(case.shocked[:3], target)
    return fitting.metrics("fit") | explaining.metrics("explain", scale=1000 / 3)


def _ours(case: _Shocks, trial: Trial) -> Metrics:
    density = flow_density(case.dag, trial)
    detector = sklearn_grf.GraphicalOutlierDetector(density, contamination=CONTAMINATION)
    metrics = _detection(detector, case)
    with Timer() as timer:
        tails = detector.explain(case.shocked)
    metrics["first"] = np.mean(np.asarray(tails).argmin(1) == case.culprits)
    return metrics | timer.metrics("explain", scale=1000 / len(case.shocked))


BLAME = Study(
    cases={"shock": _load},
    methods={
        "forest": partial(
            _generic, lambda seed: IsolationForest(contamination=CONTAMINATION, random_state=seed)
        ),
        "lof": partial(
            _generic, lambda seed: LocalOutlierFactor(contamination=CONTAMINATION, novelty=True)
        ),
        "dowhy": _dowhy,
        "ours": _ours,
    },
    metrics={
        "first": "Share of shocked rows in which the shocked node ranks first",
        "auc": "AUC of detection",
        "flagged": f"Share of clean rows flagged, at a contamination of {CONTAMINATION}",
        "explain_{clock}": "Explaining, {clock} ms per row",
    },
    slow=["dowhy"],
)
