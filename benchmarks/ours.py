"""Builds this project's estimator for a trial."""

from typing import Any

import networkx as nx

import sklearn_grf
from benchmarks.harness import Trial


def flow_density(dag: nx.DiGraph | None, trial: Trial, **parameters: Any) -> Any:
    """Return a `GraphicalFlowDensity` with its defaults, or with two epochs in a quick run."""
    shortened = {"max_epochs": 2} if trial.quick else {}
    return sklearn_grf.GraphicalFlowDensity(dag, random_state=trial.seed, **shortened | parameters)
