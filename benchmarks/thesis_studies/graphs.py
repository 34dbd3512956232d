"""Tables 7.3, 7.4 and 7.6, and figure 7.6: what a graph does for a VAE."""

from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import Any

import networkx as nx
import torch
from sklearn.utils import Bunch

from benchmarks.harness import Metrics, Skip, Study, Trial
from benchmarks.studies.hidden import HiddenProblem, load_hidden
from benchmarks.thesis_studies import information
from benchmarks.thesis_studies.air import WEATHER, load_air
from benchmarks.thesis_studies.decoders import MaskedDecoder
from benchmarks.thesis_studies.fitting import COST, THESIS_VAE, fit_and_score
from sklearn_grf import SIReNVAE
from sklearn_grf.graph import bind_latent, collapsible_latents, random_dag

_NAMES = ["circuit2", "ecoli", "arth", "air"]

_BOUNDS = {
    "": {},
    "-iwae": {"objective": "iwae", "n_importance_samples": 8},
    "-dreg": {"objective": "dreg", "n_importance_samples": 8},
}
_WARM_UPS = {
    "": {},
    "-warm-all": {"warmup_epochs": 30, "warmup_nodes": "all"},
    "-warm-some": {"warmup_epochs": 30, "warmup_nodes": "auto"},
}

# An epoch with importance samples costs several plain ones, so on a large table it gets fewer.
_WEIGHTED_EPOCHS = 60


def learn(problem: HiddenProblem, trial: Trial, graph: str, **parameters: Any) -> Metrics:
    """Fit the thesis's model on the "true", a "random" or the "full" graph."""
    network = problem.network
    selects = parameters.get("warmup_nodes") == "auto"
    if selects and not collapsible_latents(network.dag, network.latent):
        raise Skip("no latent is prone to collapse")
    vae = _make_vae(problem, trial, graph, **parameters)
    return fit_and_score(vae, problem, trial) | {"inactive": len(vae.inactive_latents_)}


def interpret(problem: HiddenProblem, trial: Trial) -> Metrics:
    """Fit the true graph with all the remedies, and compare its latents with the true ones."""
    remedies = _BOUNDS["-dreg"] | _WARM_UPS["-warm-some"]
    vae = _make_vae(problem, trial, "true", **remedies)
    return fit_and_score(vae, problem, trial) | information.compare(vae, problem.network, trial)


def _make_vae(problem: HiddenProblem, trial: Trial, graph: str, **parameters: Any) -> SIReNVAE:
    dag, latent, columns = problem.network.dag, problem.network.latent, problem.network.observed
    if "n_importance_samples" in parameters and len(problem.train) > 1000:
        parameters["max_epochs"] = _WEIGHTED_EPOCHS
    if graph == "random":
        dag = random_dag(latent, columns, len(dag.edges), random_state=trial.seed)
    elif graph == "full":
        dag = nx.DiGraph([*combinations(latent, 2), *product(latent, columns)])
    _, ordered = bind_latent(dag, columns, len(columns))
    width = 100 if len(dag) <= 100 else 200
    torch.manual_seed(trial.seed)
    parts = {"decoder": MaskedDecoder(dag, ordered, columns, width), "hidden_units": width}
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

STUDIES = [
    Study(_CASES, _MODELS, _headings("7.3")),
    Study(_CASES, _variants(["true"], list(_BOUNDS), list(_WARM_UPS)), _headings("7.4")),
    Study(
        {f"{name}-few": partial(_load, name, few=True) for name in _NAMES},
        _variants(["vae", "full", "true"], ["", "-iwae"], [""])
        | _variants(["true"], ["-iwae"], ["-warm-all"]),
        _headings("7.6"),
    ),
    Study(_CASES, {"information": interpret}, information.HEADINGS),
]
