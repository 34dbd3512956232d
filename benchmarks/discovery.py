"""Learning a graph and testing one: distance from the truth, held-out score, errors and time."""

import resource
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.graph_distance import count_arrows, hamming_distance
from benchmarks.graph_problems import DISCRETE, NUMERIC, GraphProblem, random_family
from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, main
from benchmarks.ours import flow_density
from benchmarks.peers import graph_search
from benchmarks.problems import Problem, load_problem
from benchmarks.reference import read_table
from benchmarks.structural import FAMILIES
from benchmarks.typed_networks import draw_network
from sklearn_grf import DAGSearch, check_dag

PEERS = {name: getattr(graph_search, name) for name in ["flop", "pc", "boss", "dagma"]}
# A quick run searches these alone, and does so without restarts.
QUICK = ("circuit", "held-out-tree", "check")


def _unless_quick(cases: dict[str, Callable]) -> dict[str, Callable]:
    def load(name: str, trial: Trial) -> object:
        if trial.quick and name not in QUICK:
            raise Skip
        return cases[name](trial)

    return {name: partial(load, name) for name in cases}


def _search(trial: Trial) -> DAGSearch:
    return DAGSearch(n_restarts=0 if trial.quick else None, random_state=trial.seed, verbose=0)


def _compare(search: Callable[[], nx.DiGraph], problem: GraphProblem) -> Metrics:
    with Timer() as timer:
        found = search()
    right, backwards, false = count_arrows(found, problem.dag)
    distance = hamming_distance(found, problem.dag)
    counts = {"distance": distance, "right": right, "backwards": backwards, "false": false}
    return counts | timer.metrics("search")


def _ours(problem: GraphProblem, trial: Trial) -> Metrics:
    fit = partial(_search(trial).fit, problem.frame, intervened=problem.intervened)
    metrics = _compare(lambda: fit().dag_, problem)
    return metrics | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def _peer(search: Callable, problem: GraphProblem, trial: Trial) -> Metrics:
    return _compare(partial(search, problem.frame, trial.seed), problem)


def _real_table(name: str, trial: Trial) -> Problem:
    frame = read_table(f"tables/{name}").sample(frac=1, random_state=trial.seed)
    n_train = min(1000, 3 * len(frame) // 4)
    return Problem(None, frame[:n_train], frame[n_train:])


def _held_out(graph: str, problem: Problem, trial: Trial) -> Metrics:
    if graph == "true" and problem.dag is None:
        raise Skip
    dag = {"learnt": _search(trial), "true": problem.dag, "full": None}[graph]
    model = flow_density(dag, trial).fit(problem.train)
    return {"loss": -model.score(problem.test) / problem.test.shape[1]}


def _many_networks(trial: Trial) -> list[GraphProblem]:
    seeds = 3000 + 200 * trial.seed + np.arange(2 if trial.quick else 200)
    return [GraphProblem(*draw_network(trial.rows(1000), seed)) for seed in seeds]


def _check_many(problems: list[GraphProblem], trial: Trial) -> Metrics:
    """Test each true graph, and then the same without one edge, drawn at random."""
    rng, records = np.random.default_rng(trial.seed), []
    for problem in problems:
        edge = list(problem.dag.edges)[rng.integers(len(problem.dag.edges))]
        missing = check_dag(
            nx.restricted_view(problem.dag, [], [edge]), problem.frame
        ).missing_edges
        is_rejected = check_dag(problem.dag, problem.frame).p_value <= 0.05
        records.append((is_rejected, set(missing[["parent", "child"]][:1].stack()) == set(edge)))
    return pd.DataFrame(records, columns=["rejected", "first"]).mean().to_dict()


def _time_check(check: Callable, problem: GraphProblem, trial: Trial) -> Metrics:
    with Timer() as timer:
        check(problem.dag, problem.frame)
    return timer.metrics("check")


_SEARCH_METRICS = {
    "distance": "Structural Hamming distance",
    "right": "Oriented edges that are true",
    "backwards": "Oriented edges that are reversed",
    "false": "Oriented edges between nodes that have none",
    "search_{clock}": "Searching, {clock} seconds",
}
_SEARCH = Study(
    cases=_unless_quick(NUMERIC),
    methods={name: partial(_peer, search) for name, search in PEERS.items()} | {"ours": _ours},
    metrics=_SEARCH_METRICS,
    slow=list(PEERS),
)
_SIZES = [(20, 1000), (100, 10_000), (500, 2000)]

STUDIES = [
    _SEARCH,
    replace(
        _SEARCH,
        cases=_unless_quick(DISCRETE),
        methods={"pgmpy": partial(_peer, graph_search.hill_climbing), "ours": _ours},
    ),
    Study(
        cases=_unless_quick(
            {f"size-{d}x{n}": partial(random_family, "mixed", d, n) for d, n in _SIZES}
        ),
        methods={"ours": _ours},
        metrics=_SEARCH_METRICS | {"memory": "The process's peak memory, GB"},
    ),
    Study(
        cases=_unless_quick(
            {
                f"held-out-{name}": lambda trial, name=name: load_problem(
                    name, trial.rows(1000), trial.seed, trial.rows(5000)
                )
                for name in [*FAMILIES, "tree", "circuit"]
            }
            | {
                f"held-out-{name}": partial(_real_table, name)
                for name in ["auto_mpg", "abalone", "airfoil", "wine_quality", "german_credit"]
            }
        ),
        methods={graph: partial(_held_out, graph) for graph in ["full", "true", "learnt"]},
        metrics={"loss": "Held-out negative log-likelihood, nats per node"},
        slow=["full", "true"],
    ),
    Study(
        cases={"check": _many_networks},
        methods={"ours": _check_many},
        metrics={
            "rejected": "Share of true graphs that check_dag rejects at the 5% level",
            "first": "Share of deleted edges that it ranks first",
        },
    ),
    Study(
        cases={"check-time": partial(random_family, "skewed", 6, 1000)},
        methods={
            "dowhy": partial(_time_check, graph_search.falsify),
            "ours": partial(_time_check, check_dag),
        },
        metrics={"check_{clock}": "Testing a graph of 6 nodes, {clock} seconds"},
        slow=["dowhy"],
    ),
]

if __name__ == "__main__":
    main("discovery", STUDIES)
