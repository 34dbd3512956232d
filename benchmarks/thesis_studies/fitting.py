"""What every study does with a model."""

from typing import Any

import numpy as np

from benchmarks.harness import Metrics, Timer, Trial

#: The tables on the cost of a fit, which follow each study's own.
COST = {"epochs": "Epochs", "fit_{clock}": "fit, {clock} seconds"}

#: The parameters that make `SIReNVAE` the model of section 7.1.2, but for its decoder.
THESIS_VAE = {
    "prior": "grf",
    "posterior": "grf",
    "n_blocks": 5,
    "hidden_units": 100,
    "objective": "elbo",
    "n_importance_samples": 1,
}


def fit_and_score(model: Any, problem: Any, trial: Trial) -> Metrics:
    """Fit `model` in place to a problem's `train`, and score its `test` against its `true_nll`."""
    model.set_params(random_state=trial.seed, verbose=0, **{"max_epochs": 1} if trial.quick else {})
    with Timer() as timer:
        model.fit(problem.train)
    nll = -model.score(problem.test.astype(np.float32))
    gap = {} if problem.true_nll is None else {"gap": nll - problem.true_nll}
    n_weights = sum(weight.numel() for weight in model.module_.parameters())
    sizes = {"epochs": len(model.history_), "weights": n_weights}
    return {"nll": nll} | gap | sizes | timer.metrics("fit")
