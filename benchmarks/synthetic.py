"""Synthetic rows from real tables without a graph: how lifelike, and how far from the originals."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, main
from benchmarks.ours import flow_density
from benchmarks.reference import read_table
from sklearn_grf.datasets import make_tree

# Defaults were chosen on the first set alone.
TUNING = ["student", "wine_quality", "smartwatch", "adult"]
HELD_OUT = ["abalone", "seoul_bike", "german_credit", "dry_bean"]
_MAX_ROWS = {"adult": 12_000}


class Split(NamedTuple):
    """Three quarters of a table's complete rows, and the rest."""

    train: pd.DataFrame
    test: pd.DataFrame


def _real(name: str, trial: Trial) -> Split:
    if trial.quick:
        raise Skip
    table = read_table(f"tables/{name}").dropna()
    table = table.sample(min(len(table), _MAX_ROWS.get(name, len(table))), random_state=trial.seed)
    return Split(*train_test_split(table, test_size=0.25, shuffle=False))


def _simulated(trial: Trial) -> Split:
    table = make_tree(trial.rows(2000), random_state=trial.seed).frame
    return Split(*train_test_split(table, test_size=0.25, shuffle=False))


def _ours(train: pd.DataFrame, n_rows: int, trial: Trial) -> pd.DataFrame:
    return flow_density(None, trial).fit(train).sample(n_rows, trial.seed)


def _trees(train: pd.DataFrame, n_rows: int, trial: Trial) -> pd.DataFrame:
    """Draw each column from the training rows in its leaf of a tree on the earlier columns."""
    rng, donors = np.random.default_rng(trial.seed), {}
    known, drawn = np.zeros((len(train), 1)), np.zeros((n_rows, 1))
    for name, column in train.items():
        is_number = pd.api.types.is_numeric_dtype(column)
        kind = DecisionTreeRegressor if is_number else DecisionTreeClassifier
        tree = kind(min_samples_leaf=5, random_state=trial.seed).fit(known, column)
        leaves = pd.Series(tree.apply(known))
        members = leaves.groupby(leaves).indices
        donors[name] = rows = [rng.choice(members[leaf]) for leaf in tree.apply(drawn)]
        features = (column.to_frame() if is_number else pd.get_dummies(column)).to_numpy(float)
        known, drawn = np.hstack([known, features]), np.hstack([drawn, features[rows]])
    return pd.DataFrame({name: train[name].to_numpy()[rows] for name, rows in donors.items()})


def _auc(real: pd.DataFrame, drawn: pd.DataFrame, seed: int) -> float:
    rows = pd.concat([real, drawn], ignore_index=True)
    rows = rows.astype(dict.fromkeys(real.select_dtypes(exclude="number"), "category"))
    classifier = HistGradientBoostingClassifier(max_iter=60, random_state=seed)
    folds = StratifiedKFold(3, shuffle=True, random_state=seed)
    is_drawn = rows.index >= len(real)
    return cross_val_score(classifier, rows, is_drawn, cv=folds, scoring="roc_auc").mean()


def _nearness(split: Split, drawn: pd.DataFrame) -> Metrics:
    """Compare draws with held-out rows by their distance to the nearest training row."""
    rows = pd.get_dummies(pd.concat([split.train, split.test, drawn]), dtype=float)
    rows = (rows / split.train.std(numeric_only=True).reindex(rows.columns).fillna(1)).fillna(0)
    train, *others = np.split(rows.to_numpy(), np.cumsum([len(split.train), len(split.test)]))
    search = NearestNeighbors(n_neighbors=1).fit(train)
    held_out, own = (search.kneighbors(each)[0][:, 0] for each in others)
    distinct = held_out[held_out > 1e-6]
    return {
        "distance": np.median(own) / np.median(distinct),
        "near": np.mean(own < np.quantile(distinct, 0.05)),
        "copied": np.mean(own <= 1e-6),
    }


def _evaluate(draw: Callable, split: Split, trial: Trial) -> Metrics:
    with Timer() as timer:
        drawn = draw(split.train, len(split.test), trial)
    auc = _auc(split.test, drawn, trial.seed)
    return {"auc": auc, **_nearness(split, drawn), **timer.metrics("fit")}


STUDY = Study(
    cases={name: partial(_real, name) for name in TUNING + HELD_OUT} | {"simulated": _simulated},
    methods={"trees": partial(_evaluate, _trees), "ours": partial(_evaluate, _ours)},
    metrics={
        "auc": "AUC of a classifier, draws against held-out rows (0.5 is best)",
        "distance": "Median distance to the nearest training row, over that of held-out rows",
        "near": "Share of draws nearer to a training row than 95% of distinct held-out rows are",
        "copied": "Share of draws that equal a training row",
        "fit_{clock}": "Fit and draw, {clock} seconds",
    },
)

if __name__ == "__main__":
    main("synthetic", [STUDY])
