"""Chapter 5 and appendix A.1.4: four flows under two size budgets."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from benchmarks.harness import Metrics, Skip, Study, Trial
from benchmarks.problems import Problem, load_problem
from benchmarks.studies.hidden import HiddenProblem, load_hidden
from benchmarks.thesis_studies import inversion
from benchmarks.thesis_studies.air import load_air
from benchmarks.thesis_studies.fitting import COST, fit_and_score
from benchmarks.thesis_studies.sizes import BUDGETS, size
from sklearn_grf import BNInverter, GraphicalFlowDensity
from sklearn_grf.graph import Structure

# The epochs that the run can afford.
_DENSITY_EPOCHS = {"circuit": 300, "tree": 300, "ecoli": 300, "protein": 150, "air": 150}


class Case(NamedTuple):
    """A data set and a key of `BUDGETS`, with the rows."""

    name: str
    budget: str
    problem: Any


def density(case: Case, trial: Trial, flow: str = "grf", **parameters: Any) -> Metrics:
    """Fit a flow to all nodes, and invert it. Its size is that for the true graph."""
    dag = case.problem.dag
    sizes = size(case.name, case.budget, flow, Structure.from_dag(dag, list(dag)))
    model = GraphicalFlowDensity(dag, flow=flow, column_types="continuous", **sizes)
    model.set_params(max_epochs=_DENSITY_EPOCHS[case.name])
    metrics = fit_and_score(model.set_params(**parameters), case.problem, trial) | sizes
    return (
        metrics if parameters else metrics | inversion.measure_inversion(model, case.problem.test)
    )


def inference(problem: HiddenProblem, trial: Trial, flow: str) -> Metrics:
    """Fit a flow with its defaults to the posterior of the hidden nodes."""
    network = problem.network
    model = BNInverter(network.dag, log_joint=network.log_joint, flow=flow)
    return fit_and_score(model, problem, trial)


def reduced(case: Case, trial: Trial, rewire: bool = False) -> Metrics:
    """Drop the edges that longer paths imply, and on request add as many other implied ones."""
    true = case.problem.dag
    dag = nx.transitive_reduction(true)
    if rewire:
        implied = sorted(nx.transitive_closure_dag(true).edges - true.edges)
        order = np.random.default_rng(trial.seed).permutation(len(implied))
        dag.add_edges_from([implied[i] for i in order[: len(true.edges) - len(dag.edges)]])
    return density(case, trial, dag=dag)


def _observed(name: str, trial: Trial) -> Problem:
    if name == "air":
        return load_air(trial)
    source = "protein-raw" if name == "protein" else name
    return load_problem(source, trial.rows(10_000), trial.seed, trial.rows(20_000))


def _cases(
    load: Callable[[str, Trial], Any],
    names: list[str],
    budgets: Iterable[str] = BUDGETS,
) -> dict:
    def case(name: str, budget: str, trial: Trial) -> Case:
        return Case(name, budget, load(name, trial))

    return {f"{name}-{budget}": partial(case, name, budget) for budget in budgets for name in names}


def _flows() -> dict:
    flows = {flow: partial(density, flow=flow) for flow in ["affine", "monotonic", "continuous"]}
    lipswish = partial(_small_only, partial(density, activation="lipswish"))
    return flows | {"grf": density, "grf-lipswish": lipswish}


def _small_only(method: Callable[..., Metrics], case: Case, trial: Trial) -> Metrics:
    if case.budget != "small":
        raise Skip()
    return method(case, trial)


_COST = {"weights": "Learnt weights", **COST}

STUDIES = [
    Study(
        cases=_cases(_observed, ["circuit", "tree", "protein", "ecoli", "air"]),
        methods=_flows(),
        metrics={
            "nll": "Tables 5.2 and A.3: test negative log-likelihood",
            "gap": "The same, less the true model's",
            **inversion.HEADINGS,
            **_COST,
        },
    ),
    Study(
        cases={
            f"{name}-known": partial(load_hidden, name) for name in ["circuit", "tree", "ecoli"]
        },
        methods={
            flow: partial(inference, flow=flow)
            for flow in ["affine", "monotonic", "continuous", "grf"]
        },
        metrics={
            "nll": "Table 5.3: test negative ELBO",
            "gap": "The same, less the true -log p(x)",
            **_COST,
        },
        slow=["affine", "monotonic", "continuous"],
    ),
    # The harness stores results by case and method, so "grf" is not fitted again.
    Study(
        cases=_cases(_observed, ["tree", "protein", "ecoli"], budgets=["small"]),
        methods={"grf": density, "rewired": partial(reduced, rewire=True), "reduced": reduced},
        metrics={"nll": "Table A.4: test negative log-likelihood on graphs with one closure"},
    ),
]
