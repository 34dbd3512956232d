"""`FunnelFlow` beside PCA, by held-out likelihood on bent and on Gaussian tables."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from benchmarks.harness import Metrics, Study, Timer, Trial, main
from sklearn_grf import FunnelFlow

_N_TEST = 5000


def _table(bent: bool, n_rows: int, n_columns: int, trial: Trial) -> list[NDArray]:
    """Mix two factors, on request through sines, and add equal noise: PCA's own assumption."""
    rng, n_rows = np.random.default_rng(trial.seed), trial.rows(n_rows)
    X = rng.normal(size=(n_rows + _N_TEST, 2)) @ rng.normal(size=(2, n_columns))
    X = X + np.sin(2 * X) if bent else X
    return np.split(X + rng.normal(0, 0.2, X.shape), [n_rows])


def _score(make: Callable[..., PCA | FunnelFlow], rows: list[NDArray], trial: Trial) -> Metrics:
    with Timer() as timer:
        model = make(n_components=2, random_state=trial.seed).fit(rows[0])
    return timer.metrics("fit") | {"nll": -model.score(rows[1])}


STUDIES = [
    Study(
        cases={
            f"{name}-{n_rows}x{n_columns}": partial(_table, name == "bent", n_rows, n_columns)
            for name in ("bent", "gaussian")
            for n_rows, n_columns in [(60, 10), (500, 30), (5000, 10)]
        },
        methods={"pca": partial(_score, PCA), "funnel": partial(_score, FunnelFlow)},
        metrics={"nll": "Test negative log-likelihood", "fit_{clock}": "fit, {clock} seconds"},
    )
]

if __name__ == "__main__":
    main("funnel", STUDIES)
