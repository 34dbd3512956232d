"""Every public call, from one row to a million and from 10 nodes to 10,000."""

import resource
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.mixture import GaussianMixture

from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, best_time, main
from benchmarks.ours import flow_density
from benchmarks.problems import load_problem
from sklearn_grf import GraphicalOutlierDetector


def _sparse(n_nodes: int) -> nx.DiGraph:
    rng = np.random.default_rng(0)
    pairs = np.sort(rng.integers(n_nodes, size=(3 * n_nodes // 2, 2)), axis=1).tolist()
    return nx.DiGraph([(a, b) for a, b in pairs if a != b])


SHAPES: dict[str, Callable[[int], nx.DiGraph]] = {
    "sparse": _sparse,
    "chain": lambda n_nodes: nx.path_graph(n_nodes, nx.DiGraph),
    "hub": lambda n_nodes: nx.DiGraph([(i, n_nodes - 1) for i in range(min(n_nodes - 1, 200))]),
    "full": lambda n_nodes: nx.DiGraph([(a, b) for b in range(n_nodes) for a in range(b)]),
}


@dataclass(frozen=True)
class _Network:
    """A graph whose nodes are sines of their parents with skewed noise, so all need a network."""

    dag: nx.DiGraph
    n_nodes: int

    def draw(self, n_rows: int, seed: int) -> np.ndarray:
        X = np.asfortranarray(np.random.default_rng(seed).gumbel(0, 0.4, (n_rows, self.n_nodes)))
        for node in sorted(self.dag):
            if parents := list(self.dag.pred[node]):
                X[:, node] += np.sin(2 * X[:, parents].sum(1) / len(parents) ** 0.5)
        return X


def _network(shape: str, n_nodes: int, trial: Trial) -> _Network:
    if trial.quick and n_nodes > 10:
        raise Skip("a quick run takes small graphs only")
    return _Network(SHAPES[shape](n_nodes), n_nodes)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _calls(n_rows: int, network: _Network, trial: Trial) -> Metrics:
    """Time each call on a briefly trained model, whose cost is that of a finished one."""
    if n_rows * network.n_nodes > 10**7 or (trial.quick and n_rows > 100):
        raise Skip("too many cells")
    model = flow_density(network.dag, trial, max_epochs=1, validation_fraction=0)
    train = network.draw(trial.rows(1000), trial.seed)
    detector = GraphicalOutlierDetector(model).fit(train)
    model, X = detector.estimator_, network.draw(n_rows, trial.seed + 1).astype(np.float32)
    frame = pd.DataFrame(X)
    calls: dict[str, Callable[[], Any]] = {
        "floor": partial(
            _multiply, n_rows, sum(weight.numel() for weight in model.module_.parameters())
        ),
        "mixture": partial(GaussianMixture(8, max_iter=2, tol=1e9).fit(train).score_samples, X),
        "score": partial(model.score_samples, X),
        "score_frame": partial(model.score_samples, frame),
        "sample": partial(model.sample, n_rows),
        "do": partial(model.sample, n_rows, do={0: 1.0}),
        "transform": partial(model.transform, X),
        "explain": partial(detector.explain, X),
    }
    if X.size <= 10**6:
        gappy = np.where(np.random.default_rng(0).random(X.shape) < 1 / X.shape[1], np.nan, X)
        calls["inverse"] = partial(model.inverse_transform, X)
        calls["counterfactual"] = partial(model.counterfactual, X, {0: 1.0})
        calls["score_gaps"] = partial(model.score_samples, gappy[:1000])
        calls["impute"] = partial(model.impute, gappy[:1000])
    repeats = 5 if X.size < 10**4 else 1
    timers = {name: best_time(call, repeats).metrics(name, 1000) for name, call in calls.items()}
    return {key: value for metrics in timers.values() for key, value in metrics.items()}


def _multiply(n_rows: int, n_weights: int) -> None:
    """Do as many multiplications as the weights need, in large and efficient products."""
    square = torch.ones(256, 256)
    for first in range(0, max(n_rows * n_weights // 256**2, 1), 4096):
        torch.ones(min(4096, max(n_rows * n_weights // 256**2 - first, 1)), 256) @ square


def _fit_graph(network: _Network, trial: Trial) -> Metrics:
    n_rows = trial.rows(10_000 if network.n_nodes <= 1000 else 300)
    train, test = network.draw(n_rows, trial.seed), network.draw(n_rows // 10, trial.seed + 1)
    with Timer() as timer:
        model = flow_density(network.dag, trial).fit(train)
    entropy = np.log(0.4) + np.euler_gamma + 1
    gap = -model.score(test) / network.n_nodes - entropy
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


_CALLS = {
    "floor": "Matrix products of the model's size",
    "mixture": "GaussianMixture(8).score_samples",
    "score": "score_samples, array",
    "score_frame": "score_samples, frame",
    "sample": "sample",
    "do": "sample with do",
    "transform": "transform",
    "explain": "explain",
    "inverse": "inverse_transform",
    "counterfactual": "counterfactual",
    "score_gaps": "score_samples, at most 1,000 rows with a gap each",
    "impute": "impute, the same rows",
}
_SIZES = [(shape, n) for shape in SHAPES for n in (10, 100, 1000) if (shape, n) != ("full", 1000)]

STUDIES = [
    Study(
        cases={f"{shape}-{n}": partial(_network, shape, n) for shape, n in _SIZES},
        methods={f"{n}-rows": partial(_calls, n) for n in (1, 100, 10_000, 1_000_000)},
        metrics={f"{name}_{{clock}}": f"{title}, {{clock}} ms" for name, title in _CALLS.items()},
    ),
    Study(
        cases={f"fit-{n}": partial(_network, "sparse", n) for n in (10, 100, 1000, 10_000)},
        methods={"fit": _fit_graph},
        metrics={"fit_{clock}": "fit, {clock} seconds", "gap": "Gap per node", "peak": "Peak MB"},
    ),
    Study(
        cases={"tree": lambda trial: None},
        methods={f"fit-{n}-rows": partial(_fit_rows, n) for n in (10_000, 1_000_000)}
        | {"memory": _extra_memory},
        metrics={
            "fit_{clock}": "fit, {clock} seconds",
            "gap": "Gap",
            "extra": "MB beyond input and output to sample and score 10 million rows",
        },
    ),
]

if __name__ == "__main__":
    main("scale", STUDIES)
