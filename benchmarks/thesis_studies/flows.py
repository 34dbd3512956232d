"""Chapter 5 and appendix A.1.4: four flows under two size budgets."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from benchmarks.harness import Metrics, Skip, Study, Trial
from benchmarks.problems import Problem, load_problem
from benchmarks.studies.hidden import load_hidden
from benchmarks.thesis_studies import inversion
from benchmarks.thesis_studies.air import load_air
from benchmarks.thesis_studies.fitting import COST, fit_and_score
from benchmarks.thesis_studies.sizes import BUDGETS, size
from sklearn_grf import BNInverter, GraphicalFlowDensity
from sklearn_grf.graph import Structure

# How many blocks carry every observation to every latent that it informs (Table 5.1).
_LEAST_DEPTH = {"circuit": 3, "tree": 2, "ecoli": 4}

# The epochs that the run can afford. Of the posteriors, only the circuit's is slow to learn.
_INFERENCE_EPOCHS = {"circuit": 60, "tree": 25, "ecoli": 25}
_DENSITY_EPOCHS = {"circuit": 300, "tree": 300, "ecoli": 300, "protein": 150, "air": 150}
_CONTINUOUS_EPOCHS = 80


class Case(NamedTuple):
    """A data set and a key of `BUDGETS`, with the rows."""

    name: str
    budget: str
    problem: Any


def density(case: Case, trial: Trial, flow: str = "grf", **parameters: Any) -> Metrics:
    """Fit a flow to all nodes, and invert it. Its size is that for the true graph."""
    dag = case.problem.dag
    sizes = _size(case, flow, Structure.from_dag(dag, list(dag)))
    model = GraphicalFlowDensity(dag, flow=flow, column_types="continuous", **sizes)
    model.set_params(
        max_epochs=_CONTINUOUS_EPOCHS if flow == "continuous" else _DENSITY_EPOCHS[case.name]
    )
    metrics = fit_and_score(model.set_params(**parameters), case.problem, trial) | sizes
    return (
        metrics if parameters else metrics | inversion.measure_inversion(model, case.problem.test)
    )


def inference(case: Case, trial: Trial, flow: str = "grf", **parameters: Any) -> Metrics:
    """Fit a flow to the posterior of the hidden nodes."""
    network = case.problem.network
    # The weights are counted on the inverse graph, which an untrained fit reveals.
    simulations = (network.frame[nodes][:100] for nodes in (network.observed, network.latent))
    inverse = BNInverter(network.dag, flow="affine", max_epochs=0).fit(*simulations).inverse_dag_
    structure = Structure.from_dag(inverse, network.latent, network.observed)
    sizes = _size(case, flow, structure, _LEAST_DEPTH[case.name])
    model = BNInverter(network.dag, log_joint=network.log_joint, flow=flow, **sizes, **parameters)
    model.set_params(max_epochs=_INFERENCE_EPOCHS[case.name], batch_size=100)
    return fit_and_score(model, case.problem, trial) | sizes


def reduced(case: Case, trial: Trial, rewire: bool = False) -> Metrics:
    """Drop the edges that longer paths imply, and on request add as many other implied ones."""
    true = case.problem.dag
    dag = nx.transitive_reduction(true)
    if rewire:
        implied = sorted(nx.transitive_closure_dag(true).edges - true.edges)
        order = np.random.default_rng(trial.seed).permutation(len(implied))
        dag.add_edges_from([implied[i] for i in order[: len(true.edges) - len(dag.edges)]])
    return density(case, trial, dag=dag)


def _size(case: Case, flow: str, structure: Structure, least_depth: int = 1) -> dict:
    return size(case.name, case.budget, flow, structure, least_depth)


def _observed(name: str, trial: Trial) -> Problem:
    if name == "air":
        return load_air(trial)
    source = "protein-raw" if name == "protein" else name
    return load_problem(source, trial.rows(10_000), trial.seed, trial.rows(20_000))


def _cases(
    load: Callable[[str, Trial], Any],
    names: list[str],
    suffix: str = "",
    budgets: Iterable[str] = BUDGETS,
) -> dict:
    def case(name: str, budget: str, trial: Trial) -> Case:
        return Case(name, budget, load(name, trial))

    return {
        f"{name}{suffix}-{budget}": partial(case, name, budget)
        for budget in budgets
        for name in names
    }


def _flows(method: Callable[..., Metrics]) -> dict:
    flows = {flow: partial(method, flow=flow) for flow in ["affine", "monotonic", "continuous"]}
    lipswish = partial(_small_only, partial(method, activation="lipswish"))
    return flows | {"grf": method, "grf-lipswish": lipswish}


def _small_only(method: Callable[..., Metrics], case: Case, trial: Trial) -> Metrics:
    if case.budget != "small":
        raise Skip()
    return method(case, trial)


_COST = {"weights": "Learnt weights", **COST}

STUDIES = [
    Study(
        cases=_cases(_observed, ["circuit", "tree", "protein", "ecoli", "air"]),
        methods=_flows(density),
        metrics={
            "nll": "Tables 5.2 and A.3: test negative log-likelihood",
            "gap": "The same, less the true model's",
            **inversion.HEADINGS,
            **_COST,
        },
    ),
    Study(
        cases=_cases(load_hidden, list(_LEAST_DEPTH), "-known"),
        methods=_flows(inference),
        metrics={
            "nll": "Tables 5.3 and A.3: test negative ELBO",
            "gap": "The same, less the true -log p(x)",
            **_COST,
        },
        slow=["affine", "monotonic", "continuous", "grf-lipswish"],
    ),
    # The harness stores results by case and method, so "grf" is not fitted again.
    Study(
        cases=_cases(_observed, ["tree", "protein", "ecoli"], budgets=["small"]),
        methods={"grf": density, "rewired": partial(reduced, rewire=True), "reduced": reduced},
        metrics={"nll": "Table A.4: test negative log-likelihood on graphs with one closure"},
    ),
]
