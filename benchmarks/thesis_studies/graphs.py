"""Tables 7.3, 7.4 and 7.6, and figure 7.6: what a graph does for a VAE."""

from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import Any

import networkx as nx
from sklearn.utils import Bunch

from benchmarks.harness import Metrics, Skip, Study, Trial
from benchmarks.studies.hidden import HiddenProblem, load_hidden
from benchmarks.thesis_studies import information
from benchmarks.thesis_studies.air import WEATHER, load_air
from benchmarks.thesis_studies.fitting import COST, THESIS_VAE, fit_and_score
from sklearn_grf import SIReNVAE
from sklearn_grf.graph import random_dag

_NAMES = ["circuit2", "ecoli", "arth", "air"]

_BOUNDS = {
    "": {},
    "-iwae": {"objective": "iwae", "n_importance_samples": 8},
    "-dreg": {"objective": "dreg", "n_importance_samples": 8},
}
_WARM_UPS = {
    "": {},
    "-warm-all": {"warmup_nodes": "all"},
    "-warm-some": {"warmup_nodes": "auto"},
}

# What the run can afford on a large table. Importance samples make up for smaller batches.
_WEIGHTED = {"max_epochs": 18, "batch_size": 64}
_EPOCHS = {"circuit2": 150, "air": 200, "ecoli": 80, "arth": 80}
# The thesis also chooses a rate for each data set. The larger networks keep the default.
_RATES = {"circuit2": 1e-2, "air": 1e-2}


def learn(problem: HiddenProblem, trial: Trial, graph: str, **parameters: Any) -> Metrics:
    """Fit the thesis's model on the "true", a "random" or the "full" graph."""
    if parameters.get("warmup_nodes") == "auto" and problem.network.name in ("ecoli", "air"):
        raise Skip("the thesis finds no collapse to remedy")
    return _fit(_make_vae(problem, trial, graph, **parameters), problem, trial)


def interpret(problem: HiddenProblem, trial: Trial) -> Metrics:
    """Fit the true graph with all the remedies, and compare its latents with the true ones."""
    vae = _make_vae(problem, trial, "true", **_BOUNDS["-dreg"], **_WARM_UPS["-warm-some"])
    return _fit(vae, problem, trial) | information.compare(vae, problem.network, trial)


def _fit(vae: SIReNVAE, problem: HiddenProblem, trial: Trial) -> Metrics:
    return fit_and_score(vae, problem, trial) | {"inactive": len(vae.inactive_latents_)}


def _make_vae(problem: HiddenProblem, trial: Trial, graph: str, **parameters: Any) -> SIReNVAE:
    dag, latent, columns = problem.network.dag, problem.network.latent, problem.network.observed
    if len(problem.train) > 1000:
        plain = {"max_epochs": _EPOCHS[problem.network.name]}
        parameters |= _WEIGHTED if "n_importance_samples" in parameters else plain
        parameters["learning_rate"] = _RATES.get(problem.network.name)
    if "warmup_nodes" in parameters:
        parameters["warmup_epochs"] = min(30, parameters.get("max_epochs", 60) // 2)
    if graph == "random":
        dag = random_dag(latent, columns, len(dag.edges), random_state=trial.seed)
    elif graph == "full":
        dag = nx.DiGraph([*combinations(latent, 2), *product(latent, columns)])
    parts = {"decoder": "masked", "hidden_units": 100 if len(dag) <= 100 else 200}
    return SIReNVAE(dag, column_types="continuous", **THESIS_VAE | parts | parameters)


def _load(name: str, trial: Trial, few: bool = False) -> HiddenProblem:
    problem = _hidden_weather(trial) if name == "air" else load_hidden(name, trial)
    problem.network.name = name
    return replace(problem, train=problem.train[: 2 * len(problem.network.dag)]) if few else problem


def _hidden_weather(trial: Trial) -> HiddenProblem:
    air = load_air(trial)
    observed = [node for node in air.dag if node not in WEATHER]
    network = Bunch(dag=air.dag, frame=air.train, latent=list(WEATHER), observed=observed)
    return HiddenProblem(network, air.train[observed], air.test[observed], air.true_nll)


_MODELS = {
    "vae": partial(learn, graph="full", prior="normal", posterior="normal"),
    **{graph: partial(learn, graph=graph) for graph in ["full", "random", "true"]},
}


def _variants(models: list[str], bounds: list[str], warm_ups: list[str]) -> dict:
    return {
        model + bound + warm_up: partial(_MODELS[model], **_BOUNDS[bound], **_WARM_UPS[warm_up])
        for model, warm_up, bound in product(models, warm_ups, bounds)
    }


def _headings(table: str) -> dict[str, str]:
    return {
        "nll": f"Table {table}: test -log p(x), from 50 importance samples",
        "gap": "The same, less the true model's",
        "inactive": f"Table {table}: inactive latents",
        **COST,
    }


_CASES = {f"{name}-hidden": partial(_load, name) for name in _NAMES}
_INTERPRETED = {"true-dreg-warm-some": interpret}

STUDIES = [
    Study(_CASES, _MODELS, _headings("7.3")),
    Study(
        _CASES, _variants(["true"], list(_BOUNDS), list(_WARM_UPS)) | _INTERPRETED, _headings("7.4")
    ),
    Study(
        {f"{name}-few": partial(_load, name, few=True) for name in _NAMES},
        _variants(["vae", "full", "true"], ["", "-iwae"], [""])
        | _variants(["true"], ["-iwae"], ["-warm-all"]),
        _headings("7.6"),
    ),
    Study(_CASES, _INTERPRETED, information.HEADINGS),
]
