"""One column from the others on real tables, beside CatBoost with its defaults."""

import json
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import sklearn_grf
from benchmarks.harness import RESULTS, Metrics, Skip, Study, Timer, Trial, main, require
from benchmarks.reference import read_table

# From table to target column. Defaults were chosen on the first set alone.
TUNING = {
    "yacht": "res-resist",
    "auto_mpg": "mpg",
    "student": "G3",
    "wine_quality": "quality",
    "smartwatch": "activity",
    "adult": "Income",
}
HELD_OUT = {
    "airfoil": "Pressure",
    "abalone": "Rings",
    "seoul_bike": "RentedBikeCount",
    "german_credit": "credit_risk",
    "dry_bean": "Class",
}
_CLASS_TARGETS = {"activity", "Income", "credit_risk", "Class"}
_ADULT_ROWS = 12_000


class Split(NamedTuple):
    """Three quarters of a table's rows to train on, and the rest."""

    X: pd.DataFrame
    X_test: pd.DataFrame
    y: pd.Series
    y_test: pd.Series

    @property
    def has_classes(self) -> bool:
        """Whether the loss is the log loss, and not the root mean square error."""
        return self.y.name in _CLASS_TARGETS


def _split(table: pd.DataFrame, target: str, trial: Trial) -> Split:
    if (n_rows := trial.rows(len(table))) < len(table):
        table = table.sample(n_rows, random_state=trial.seed)
    X, y = table.drop(columns=target), table[target]
    return Split(*train_test_split(X, y, test_size=0.25, random_state=trial.seed))


def _real(name: str, target: str, trial: Trial) -> Split:
    if trial.quick:
        raise Skip
    table = read_table(f"tables/{name}").dropna()
    if name == "adult":
        table = table.sample(_ADULT_ROWS, random_state=trial.seed)
    return _split(table, target, trial)


def _friedman(trial: Trial) -> Split:
    """Return a table that needs no files, and that no mean over tables includes."""
    X, y = make_friedman1(1000, noise=1, random_state=trial.seed)
    return _split(pd.DataFrame(X).add_prefix("x").assign(y=y), "y", trial)


def _measure(model: Any, split: Split) -> Metrics:
    with Timer() as timer:
        model.fit(split.X, split.y)
        found = (model.predict_proba if split.has_classes else model.predict)(split.X_test)
    if split.has_classes:
        loss = log_loss(split.y_test, found, labels=model.classes_)
    else:
        loss = root_mean_squared_error(split.y_test, found)
    return {"loss": loss} | timer.metrics("time")


def _ours(split: Split, trial: Trial) -> Metrics:
    kind = sklearn_grf.GraphicalClassifier if split.has_classes else sklearn_grf.GraphicalRegressor
    model = kind(random_state=trial.seed)
    metrics = _measure(model, split)
    if not split.has_classes:
        low, high = np.asarray(model.predict_quantiles(split.X_test, [0.05, 0.95])).T
        metrics["coverage"] = split.y_test.between(low, high).mean()
        metrics["split_coverage"] = _split_coverage(model.conditional(split.X_test), split)
    return metrics


def _split_coverage(given: Any, split: Split) -> float:
    """Return the coverage if a tied value counts by the share of its probability that is inside.

    An interval with whole bins at its ends must cover more than 90%, whatever the model.
    """
    y, gap = split.y_test.to_numpy(float), np.diff(np.unique(split.y)).min()
    below, upto = given.cdf(np.column_stack([y - gap / 2, y])).T
    upto = np.maximum(upto, below + 1e-12)
    return float(np.mean((upto.clip(0.05, 0.95) - below.clip(0.05, 0.95)) / (upto - below)))


def _catboost(split: Split, trial: Trial) -> Metrics:
    require("catboost")
    import catboost

    one_hot = pd.get_dummies(pd.concat([split.X, split.X_test]), dtype=float).to_numpy(float)
    X, X_test = np.split(one_hot, [len(split.X)])
    kind = catboost.CatBoostClassifier if split.has_classes else catboost.CatBoostRegressor
    model = kind(
        thread_count=torch.get_num_threads(),
        random_seed=trial.seed,
        verbose=0,
        allow_writing_files=False,
    )
    return _measure(model, split._replace(X=X, X_test=X_test))


def _print_ratios(path: Path) -> None:
    """Print our loss and time over CatBoost's, from the stored one-thread runs that both have."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    runs = {(r["method"], r["case"], r["seed"]): r["metrics"] for r in records if r["threads"] == 1}
    paired = {
        (method, table, seed): metrics
        for (method, table, seed), metrics in runs.items()
        if all((each, table, seed) in runs for each in STUDY.methods)
    }
    if not paired:
        return
    means = pd.DataFrame(paired).T.groupby(level=[0, 1]).mean()
    ratio, seconds = means["loss"]["ours"] / means["loss"]["catboost"], means["time_cpu"]
    print("\n### Ours over CatBoost's\n\n| | loss | cpu time |\n| --- | ---: | ---: |")
    sets = {"tuning": TUNING, "held-out": HELD_OUT, "all": TUNING | HELD_OUT}
    rows = {table: [table] for table in sets["all"] if table in ratio}
    for name, tables in sets.items():
        if run := [table for table in tables if table in ratio]:
            rows[f"**{name}, {len(run)} of {len(tables)} tables**"] = run
    for label, run in rows.items():
        time = seconds["ours"][run].sum() / seconds["catboost"][run].sum()
        print(f"| {label} | {gmean(ratio[run]):.3f} | {time:.2f} |")
    print("\nOver several tables, the loss is a geometric mean and the time a ratio of sums.")


STUDY = Study(
    cases={name: partial(_real, name, target) for name, target in (TUNING | HELD_OUT).items()}
    | {"friedman": _friedman},
    methods={"catboost": _catboost, "ours": _ours},
    metrics={
        "loss": "Root mean square error, or log loss for a class",
        "coverage": "Coverage of 90% intervals",
        "split_coverage": "Coverage of 90% intervals, with the ties at their ends split",
        "time_{clock}": "Fit and predict, {clock} seconds",
    },
    slow=["catboost"],
)

if __name__ == "__main__":
    main("prediction", [STUDY])
    _print_ratios(RESULTS / "prediction.jsonl")
