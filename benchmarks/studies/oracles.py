"""What 30 rows of the second circuit can give, to estimators that are told more than ours."""

from functools import partial

import numpy as np
import torch

from benchmarks.harness import Metrics, Study, Trial
from benchmarks.studies.hidden import HiddenProblem, load_hidden, mixture_nll
from sklearn_grf import GraphicalFlowDensity, SIReNVAE

_N_DRAWS = 200_000


def _linear(problem: HiddenProblem, trial: Trial) -> Metrics:
    """Fit the linear network to all 10,000 rows."""
    network = problem.network
    vae = SIReNVAE(network.dag, max_epochs=0).fit(network.frame[network.observed])
    return {"nll": -vae.score(problem.test.astype(np.float32))}


def _told_latents(problem: HiddenProblem, trial: Trial) -> Metrics:
    """Fit the default flow to the rows with their true latents, and integrate those out."""
    rows = problem.network.frame[: len(problem.train)]
    density = GraphicalFlowDensity(problem.network.dag, random_state=trial.seed).fit(rows)
    return {"nll": -density.score(problem.test.reindex(columns=rows.columns).astype(np.float32))}


def _told_formulas(problem: HiddenProblem, trial: Trial) -> Metrics:
    """Regress each node on its true mean, with the true latents, which leaves it three numbers."""
    truth, rng = problem.network.log_joint.__self__, np.random.default_rng(trial.seed)
    rows = {
        node: torch.tensor(own.values[: len(problem.train)])
        for node, own in problem.network.frame.items()
    }
    draws, means, sds = {}, {}, {}
    for node, y in rows.items():
        slope, given, drawn = 0.0, *(truth.conditional(node, own).loc for own in (rows, draws))
        if truth.dag.pred[node]:
            slope = np.polyfit(given, y, 1)[0]
        rest = y - slope * given
        means[node], sds[node] = rest.mean() + slope * drawn, float(rest.std())
        draws[node] = means[node] + torch.from_numpy(rng.normal(0, sds[node], _N_DRAWS))
    leaves = ([own[node] for node in problem.test] for own in (means, sds))
    return {"nll": mixture_nll(problem.test, *leaves)}


STUDY = Study(
    cases={"circuit2-small": partial(load_hidden, "circuit2", small=True)},
    methods={"linear": _linear, "told-latents": _told_latents, "told-formulas": _told_formulas},
    metrics={"nll": "Test -log p(x), with more knowledge than the 30 rows"},
    slow=["linear", "told-latents", "told-formulas"],
)
