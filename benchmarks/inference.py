"""Imputation on real tables, the coverage of multiple imputation, and exact discrete queries."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from benchmarks.discrete_networks import read_bif
from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, best_time, main, require
from benchmarks.ours import flow_density
from benchmarks.reference import read_table, reference_path

_TABLES = ("abalone", "seoul_bike", "wine_quality", "student", "german_credit")
_MAX_ROWS, _MISSING = 3000, 0.2


class _Masked(NamedTuple):
    complete: pd.DataFrame
    given: pd.DataFrame

    def error(self, filled: pd.DataFrame) -> Metrics:
        truth = self.complete.select_dtypes("number")
        errors = ((filled[truth.columns].astype(float) - truth) / truth.std()).to_numpy()
        return {"error": np.sqrt(np.mean(errors[self.given[truth.columns].isna()] ** 2))}


def _masked(name: str, trial: Trial) -> _Masked:
    if trial.quick:
        raise Skip
    table = read_table(f"tables/{name}").dropna()
    table = table.sample(min(len(table), _MAX_ROWS), random_state=trial.seed, ignore_index=True)
    mask = np.random.default_rng(trial.seed).random(table.shape) < _MISSING
    return _Masked(table, table.mask(mask))


def _iterative(is_forest: bool, case: _Masked, trial: Trial) -> Metrics:
    """Impute standardised columns, with categories as indicators."""
    categories = case.given.select_dtypes(exclude="number")
    parts = [case.given.select_dtypes("number")]
    for name, own in categories.items():
        parts.append(pd.get_dummies(own, name, drop_first=True, dtype=float).mask(own.isna()))
    coded = pd.concat(parts, axis=1)
    mean, scale = coded.mean(), coded.std().replace(0, 1)
    forest = ExtraTreesRegressor(50, min_samples_leaf=2, random_state=trial.seed)
    imputer = IterativeImputer(forest, max_iter=4) if is_forest else IterativeImputer()
    with Timer() as timer, warnings.catch_warnings(action="ignore"):
        filled = imputer.set_output(transform="pandas").fit_transform((coded - mean) / scale)
    return case.error(filled * scale + mean) | timer.metrics("total")


def _impute(case: _Masked, trial: Trial) -> Metrics:
    with Timer() as total:
        model = flow_density(None, trial).fit(case.given)
        with Timer() as imputing:
            filled = model.impute(case.given)
    return case.error(filled) | total.metrics("total") | imputing.metrics("impute")


IMPUTATION = Study(
    cases={name: partial(_masked, name) for name in _TABLES},
    methods={
        "linear": partial(_iterative, False),
        "forest": partial(_iterative, True),
        "ours": _impute,
    },
    metrics={
        "error": "Root mean square error of imputed numbers, in their columns' standard deviations",
        "total_{clock}": "Fitting and imputing, {clock} seconds",
        "impute_{clock}": "Of which imputing",
    },
)

_N_ROWS, _N_TABLES, _N_REPEATS, _SLOPE = 300, 20, 100, 0.5


def _coverage(interval: Callable, case: tuple[str, float], trial: Trial) -> Metrics:
    (lost, share), rng, covers = case, np.random.default_rng(trial.seed), []
    for _ in range(1 if trial.quick else _N_REPEATS):
        x, noise = rng.normal(size=(2, _N_ROWS))
        table = pd.DataFrame({"x": x, "y": _SLOPE * x + noise})
        for name in lost:
            table[name] = table[name].mask(rng.random(_N_ROWS) < share)
        slope, error, freedom = interval(table, trial)
        covers.append(abs(slope - _SLOPE) < stats.t.ppf(0.975, freedom) * error)
    return {"coverage": 100 * np.mean(covers)}


def _complete_rows(table: pd.DataFrame, trial: Trial) -> tuple[float, float, float]:
    """Use least squares, whose interval is exact here, and so shows the luck of the tables."""
    rows = table.dropna()
    fit = stats.linregress(rows.x, rows.y)
    return fit.slope, fit.stderr, len(rows) - 2


def _rubin(table: pd.DataFrame, trial: Trial) -> tuple[float, float, float]:
    """Pool the slope of y on x by Rubin's rules, with Barnard and Rubin's degrees of freedom."""
    model = flow_density(None, trial).fit(table)
    fits = [stats.linregress(own.x, own.y) for own in model.impute(table, _N_TABLES)]
    slopes, errors = np.array([(fit.slope, fit.stderr) for fit in fits]).T
    between = (1 + 1 / _N_TABLES) * slopes.var(ddof=1)
    total = np.mean(errors**2) + between
    fraction = between / total
    freedom = 1 / (fraction**2 / (_N_TABLES - 1) + 1 / ((1 - fraction) * (_N_ROWS - 2)))
    return slopes.mean(), total**0.5, freedom


RUBIN = Study(
    cases={
        f"{lost}-{share:.0%}-missing": partial(lambda case, _: case, (lost, share))
        for lost, share in [("xy", 0.2), ("x", 0.5), ("y", 0.5)]
    },
    methods={
        "complete-rows": partial(_coverage, _complete_rows),
        "ours": partial(_coverage, _rubin),
    },
    metrics={"coverage": "How often the 95% interval of a pooled slope covers it, per cent"},
)


class _Findings(NamedTuple):
    """Rows drawn from Alarm, and further ones in which only ten values are known."""

    dag: nx.DiGraph
    train: pd.DataFrame
    rows: pd.DataFrame
    target: str = "LVFAILURE"


def _alarm(trial: Trial) -> _Findings:
    if trial.quick:
        raise Skip
    network, rng = read_bif("alarm"), np.random.default_rng(trial.seed)
    table = network.sample(11_000, rng).astype(str)
    case = _Findings(network.dag, table[1000:], table[:1000])
    rows = case.rows.drop(columns=case.target)
    return case._replace(rows=rows.where(rng.random(rows.shape).argsort(axis=1) < 10))


def _time_queries(ask: Any, case: _Findings) -> Metrics:
    singles = [case.rows[i : i + 1] for i in range(20)]
    one = best_time(lambda: list(map(ask, singles))).metrics("one", 1e3 / len(singles))
    return one | best_time(partial(ask, case.rows), 1).metrics("all", 1e3)


def _conditional(case: _Findings, trial: Trial) -> Metrics:
    model = flow_density(case.dag, trial).fit(case.train)
    return _time_queries(lambda rows: model.conditional(rows, case.target).probabilities(), case)


def _pgmpy(case: _Findings, trial: Trial) -> Metrics:
    require("pgmpy")
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    network = BIFReader(str(reference_path("graphs/alarm.bif"))).get_model()
    engine = VariableElimination(network)
    names = {node: {str(k): own for k, own in enumerate(network.states[node])} for node in network}
    case = case._replace(rows=case.rows.replace(names))

    def ask(rows: pd.DataFrame) -> list:
        findings = (row.dropna().to_dict() for _, row in rows.iterrows())
        return [engine.query([case.target], own, show_progress=False) for own in findings]

    return _time_queries(ask, case)


DISCRETE = Study(
    cases={"alarm": _alarm},
    methods={"pgmpy": _pgmpy, "ours": _conditional},
    metrics={
        "one_{clock}": "One node's probabilities given ten findings, one row, {clock} ms",
        "all_{clock}": "The same for 1,000 rows, each with findings of its own",
    },
)

if __name__ == "__main__":
    main("inference", [IMPUTATION, RUBIN, DISCRETE])
