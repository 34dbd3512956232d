"""How well a classifier tells a model's samples from held-out rows of a real table."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split

from benchmarks.harness import Metrics, Study, Timer, Trial
from benchmarks.ours import flow_density
from benchmarks.peers.gaussian import GaussianCopula
from benchmarks.peers.nbn_network import NeuralTable
from benchmarks.reference import read_edges, read_table

TABLES = {
    "auto-mpg": ("tables/auto_mpg", "tables/auto_mpg_edges"),
    "sachs": ("sachs/sachs_raw", "sachs/sachs_edges_20"),
    "light-tunnel": ("tables/light_tunnel", "tables/light_tunnel_edges"),
    "adult": ("tables/adult", None),
    "beijing": ("tables/beijing_air_dongsi", None),
}


class _Table(NamedTuple):
    dag: nx.DiGraph | None
    train: pd.DataFrame
    test: pd.DataFrame


def _load(name: str, trial: Trial, *, complete: bool = True) -> _Table:
    table, edges = TABLES[name]
    frame = read_table(table).drop(columns="condition", errors="ignore")
    frame = frame.dropna() if complete else frame
    frame = frame.sample(trial.rows(len(frame)), random_state=trial.seed)
    train, test = train_test_split(frame, test_size=0.25, shuffle=False)
    return _Table(read_edges(edges, frame.columns) if edges else None, train, test)


def _classifier_auc(real: pd.DataFrame, drawn: pd.DataFrame, seed: int) -> float:
    rows = pd.concat([real, drawn[real.columns]], ignore_index=True)
    rows = rows.astype(dict.fromkeys(real.select_dtypes(exclude="number"), "category"))
    is_drawn = rows.index >= len(real)
    classifier = HistGradientBoostingClassifier(random_state=seed)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    return cross_val_score(classifier, rows, is_drawn, cv=folds, scoring="roc_auc").mean()


def _evaluate(build: Callable[..., Any], table: _Table, trial: Trial) -> Metrics:
    model = build(table.dag, trial)
    with Timer() as timer:
        model.fit(table.train)
    auc = _classifier_auc(table.test, model.sample(len(table.test)), trial.seed)
    return {"auc": auc, **timer.metrics("fit")}


def _fit_as_read(table: _Table, trial: Trial) -> Metrics:
    with Timer() as timer:
        model = flow_density(table.dag, trial).fit(table.train)
    return {"nll": -model.score(table.test), **timer.metrics("fit")}


COMPLETE_ROWS = Study(
    cases={name: partial(_load, name) for name in TABLES},
    methods={
        "copula": partial(_evaluate, lambda dag, trial: GaussianCopula(dag, trial.seed)),
        "nbn": partial(_evaluate, lambda dag, trial: NeuralTable(dag, trial.seed)),
        "ours": partial(_evaluate, flow_density),
    },
    metrics={
        "auc": "AUC of a classifier, samples against held-out rows (0.5 is best)",
        "fit_{clock}": "fit on three quarters of the complete rows, {clock} seconds",
    },
    slow=["nbn"],
)
AS_READ = Study(
    cases={
        f"{name}-incomplete": partial(_load, name, complete=False) for name in ["adult", "beijing"]
    },
    methods={"ours": _fit_as_read},
    metrics={
        "nll": "Test negative log-likelihood with the table's own missing cells, nats per row",
        "fit_{clock}": "fit on three quarters of those rows, {clock} seconds",
    },
)
