"""Fitting and memory, from 10 nodes to 10,000 and up to tables that come in chunks."""

import resource
from functools import partial

import networkx as nx

from benchmarks.graphs import NOISE_ENTROPY, draw, make_graph
from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, main
from benchmarks.ours import flow_density
from benchmarks.problems import load_problem
from sklearn_grf.datasets import make_tree


def _sparse_graph(n_nodes: int, trial: Trial) -> nx.DiGraph:
    if trial.quick and n_nodes > 10:
        raise Skip("a quick run takes small graphs only")
    return make_graph("sparse", n_nodes)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _fit_graph(dag: nx.DiGraph, trial: Trial) -> Metrics:
    n_rows = trial.rows(10_000 if len(dag) <= 1000 else 300)
    train, test = draw(dag, n_rows, trial.seed), draw(dag, n_rows // 10, trial.seed + 1)
    with Timer() as timer:
        model = flow_density(dag, trial).fit(train)
    gap = -model.score(test) / len(dag) - NOISE_ENTROPY
    return timer.metrics("fit") | {"gap": gap, "peak": _peak_megabytes()}


def _fit_rows(n_rows: int, _: None, trial: Trial) -> Metrics:
    problem = load_problem("tree", trial.rows(n_rows), trial.seed, trial.rows(200_000))
    with Timer() as timer:
        model = flow_density(problem.dag, trial).fit(problem.train)
    return timer.metrics("fit") | {"gap": -model.score(problem.test) - problem.true_nll}


def _extra_memory(_: None, trial: Trial) -> Metrics:
    """Measure the rise in the process's peak memory, so run this in a process of its own."""
    problem = load_problem("tree", trial.rows(2000), trial.seed)
    model = flow_density(problem.dag, trial).fit(problem.train)
    before = _peak_megabytes()
    rows = model.sample(trial.rows(10**7), random_state=0)
    scores = model.score_samples(rows)
    return {"extra": _peak_megabytes() - before - (rows.size * 8 + scores.nbytes) / 2**20}


def _stream(_: None, trial: Trial) -> Metrics:
    """Learn from more rows than the process ever holds, so run this in a process of its own."""
    problem = load_problem("tree", 2, trial.seed, trial.rows(200_000))
    model, n_bytes = flow_density(problem.dag, trial, max_epochs=1), 0
    with Timer() as timer:
        for number in range(2 if trial.quick else 50):
            chunk = make_tree(trial.rows(400_000), random_state=1000 + number).frame
            model.partial_fit(chunk)
            n_bytes += chunk.memory_usage().sum()
    sizes = {"streamed": n_bytes / 2**20, "peak": _peak_megabytes()}
    return timer.metrics("fit") | sizes | {"gap": -model.score(problem.test) - problem.true_nll}


STUDIES = [
    Study(
        cases={f"fit-{n}": partial(_sparse_graph, n) for n in (10, 100, 1000, 10_000)},
        methods={"fit": _fit_graph},
        metrics={"fit_{clock}": "fit, {clock} seconds", "gap": "Gap per node", "peak": "Peak MB"},
    ),
    Study(
        cases={"tree": lambda trial: None},
        methods={f"fit-{n}-rows": partial(_fit_rows, n) for n in (10_000, 1_000_000)}
        | {"memory": _extra_memory, "stream": _stream},
        metrics={
            "fit_{clock}": "fit, {clock} seconds",
            "gap": "Gap",
            "streamed": "MB given to partial_fit",
            "peak": "Peak MB",
            "extra": "MB beyond input and output to sample and score 10 million rows",
        },
    ),
]

if __name__ == "__main__":
    main("scale", STUDIES)
