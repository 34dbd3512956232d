"""Splitting a change in a node's mean between the two mechanisms that changed, among seven."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.harness import Metrics, Study, Timer, Trial
from benchmarks.ours import flow_density
from benchmarks.peers.dowhy_gcm import CausalModel
from benchmarks.structural import StructuralModel

N_NODES, N_ROWS = 7, 2000


@dataclass(frozen=True)
class _Change:
    dag: nx.DiGraph
    before: pd.DataFrame
    after: pd.DataFrame
    target: str
    shares: pd.Series

    def error(self, found: pd.Series) -> float:
        errors = found.reindex(self.shares.index, fill_value=0) - self.shares
        return errors.abs().sum() / self.before[self.target].std()


def _load(family: str, trial: Trial) -> _Change:
    truth, rng = StructuralModel(family, trial.seed, N_NODES), np.random.default_rng(trial.seed)
    target = max(truth.dag, key=lambda node: len(nx.ancestors(truth.dag, node)))
    causes = sorted(nx.ancestors(truth.dag, target) | {target})
    first, second = (list(truth.dag).index(name) for name in rng.choice(causes, 2, replace=False))
    population = truth.draw_noise(trial.rows(400_000), rng)
    shifts = rng.choice([-1, 1], N_NODES) * population.std(axis=0)

    def rows(noise: np.ndarray, *changed: int) -> pd.DataFrame:
        """Shift the noise of the changed nodes by its standard deviation, and widen it."""
        is_changed = np.isin(np.arange(N_NODES), changed)
        return truth.simulate(np.where(is_changed, 1.2 * noise + shifts, noise))

    coalitions = (), (first,), (second,), (first, second)
    none, one, other, both = (rows(population, *own)[target].mean() for own in coalitions)
    shares = pd.Series(0.0, list(truth.dag))
    shares.iloc[[first, second]] = (both - none + np.array([1, -1]) * (one - other)) / 2
    before, after = (truth.draw_noise(trial.rows(N_ROWS), rng) for _ in range(2))
    return _Change(truth.dag, rows(before), rows(after, first, second), target, shares[causes])


def _measure(fit: Callable, attribute: Callable) -> tuple[pd.Series | pd.DataFrame, Metrics]:
    with Timer() as fitting:
        model = fit()
    with Timer() as answering:
        result = attribute(model)
    return result, fitting.metrics("fit") | answering.metrics("attribute")


def _dowhy(case: _Change, trial: Trial) -> Metrics:
    shares, times = _measure(
        partial(CausalModel(case.dag, trial.seed).fit, case.before),
        lambda model: model.attribute_change(case.before, case.after, case.target),
    )
    return {"error": case.error(shares), **times}


def _ours(case: _Change, trial: Trial) -> Metrics:
    table, times = _measure(
        partial(flow_density(case.dag, trial).fit, case.before),
        lambda model: model.attribute(case.after, case.target, reference=case.before),
    )
    table = table.loc[case.shares.index]
    covered = case.shares.between(table.low, table.high).mean()
    return {"error": case.error(table.share), "covered": covered, **times}


ATTRIBUTION = Study(
    cases={f"{family}-change": partial(_load, family) for family in ["uneven", "mixed"]},
    methods={"dowhy": _dowhy, "ours": _ours},
    metrics={
        "error": "Sum of the errors of the nodes' shares, in standard deviations of the target",
        "covered": "Share of the 95% intervals that hold the true share",
        "fit_{clock}": "Fitting, {clock} seconds",
        "attribute_{clock}": "Attributing, {clock} seconds",
    },
    slow=["dowhy"],
)
