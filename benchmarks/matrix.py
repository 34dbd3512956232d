"""Times each public call of each estimator and flow, by rows, nodes and shape of graph.

A case is named like ``vae-sparse-100-10000``: the model, the graph, its nodes and the rows.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import KNNImputer
from sklearn.mixture import GaussianMixture
from sklearn.utils import _safe_indexing

from benchmarks.graphs import draw, make_graph
from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, best_time, main
from sklearn_grf import (
    BNInverter,
    CausalEffect,
    DAGSearch,
    FunnelFlow,
    GraphicalFlowDensity,
    GraphicalOutlierDetector,
    GraphicalRegressor,
    SIReNVAE,
    check_dag,
)

# A call is left out if fewer rows suggest that it would take longer than this.
_MAX_SECONDS = 6
_N_TRAIN, _N_TEST = 1000, 10_000
# Calls that learn from their rows need this many.
_LEARNING, _FEWEST_ROWS = ("epoch", "fit", "boosting-fit", "check"), 100
_FULLY_FITTED = ("regressor", "effect", "search")
_MASKED = ("grf", "affine", "monotonic", "continuous")

# One epoch gives a model whose calls cost what a finished one's do.
_BRIEF = {"max_epochs": 1, "validation_fraction": 0, "verbose": 0}


@dataclass
class Subject:
    """A fitted model with its peers, and rows for it: observed ones, and their hidden values."""

    model: Any
    X: Any
    hidden: Any = None
    peers: dict[str, Any] = field(default_factory=dict)
    timers: dict[tuple[str, int], Timer] = field(default_factory=dict)

    def rows(self, n_rows: int, table: Any = None) -> Any:
        table = self.X if table is None else table
        return _safe_indexing(table, np.arange(n_rows) % len(table))

    def with_missing(self, n_rows: int) -> Any:
        """Return rows with one missing value each."""
        X = self.rows(n_rows)
        lost = np.random.default_rng(0).integers(X.shape[1], size=(n_rows, 1)) == range(X.shape[1])
        return X.mask(lost) if isinstance(X, pd.DataFrame) else np.where(lost, np.nan, X)

    def cell(self, position: int) -> dict:
        """Return one column's first value, as evidence or an intervention."""
        label = list(self.model.column_types_)[position]
        return {label: np.asarray(self.X[:1])[0, position]}


def _split(X: Any) -> tuple[Any, Any]:
    return X[:_N_TRAIN], X[_N_TRAIN:]


def _mixture(train: Any) -> GaussianMixture:
    return GaussianMixture(8, max_iter=2, tol=1e9, random_state=0).fit(train.astype(np.float64))


def _nodewise(dag: nx.DiGraph, X: Any) -> Subject:
    train, test = _split(X)
    detector = GraphicalOutlierDetector(GraphicalFlowDensity(dag, **_BRIEF), random_state=0)
    peers = {"detector": detector.fit(train)}
    if isinstance(X, np.ndarray):
        peers |= {"mixture": _mixture(train), "knn": KNNImputer().fit(train)}
    return Subject(detector.estimator_, test, peers=peers)


def _frame(dag: nx.DiGraph, X: Any) -> Subject:
    """Use a frame whose columns are in turn continuous, rounded and text."""
    frame = pd.DataFrame(X).astype(np.float64)
    for j in frame.columns[1::3]:
        frame[j] = frame[j].round(1)
    for j in frame.columns[2::3]:
        frame[j] = pd.qcut(frame[j], 3, labels=["low", "mid", "high"]).astype(str)
    return _nodewise(nx.relabel_nodes(dag, "x{}".format), frame.add_prefix("x"))


def _masked(flow: str, dag: nx.DiGraph, X: Any) -> Subject:
    train, test = _split(X)
    model = GraphicalFlowDensity(dag, flow=flow, random_state=0, **_BRIEF)
    return Subject(model.fit(train), test)


def _funnel(dag: nx.DiGraph, X: Any) -> Subject:
    train, test = _split(X)
    model = FunnelFlow(random_state=0, **_BRIEF).fit(train)
    return Subject(model, test, peers={"pca": PCA(2).fit(train)})


def _with_latents(estimator: type, dag: nx.DiGraph, X: Any) -> Subject:
    """Hide every fifth node that has a child."""
    latent = [node for node in dag if dag.out_degree(node)][::5]
    names = nx.relabel_nodes(dag, "x{}".format)
    frame = pd.DataFrame(X).add_prefix("x")
    hidden = frame.iloc[:, latent]
    (train, test), (y, y_test) = _split(frame.drop(columns=hidden.columns)), _split(hidden)
    model = estimator(names, latent=list(hidden), random_state=0, **_BRIEF).fit(train, y)
    if estimator is BNInverter:
        model.set_params(log_joint=lambda nodes: -sum(value**2 for value in nodes.values()))
    return Subject(model, test, y_test)


def _regressor(dag: nx.DiGraph, X: Any) -> Subject:
    """Predict the last column from all others."""
    (train, test), (y, y_test) = _split(X[:, :-1]), _split(X[:, -1])
    peers = {"boosting": HistGradientBoostingRegressor(random_state=0).fit(train, y)}
    return Subject(GraphicalRegressor(random_state=0, verbose=0).fit(train, y), test, y_test, peers)


def _effect(dag: nx.DiGraph, X: Any) -> Subject:
    """Estimate the effect along an edge into the node that has the most parents."""
    (train, test), outcome = _split(X), max(dag, key=dag.in_degree)
    model = CausalEffect(dag, max(dag.pred[outcome]), outcome, random_state=0)
    return Subject(model.fit(train), test)


def _search(dag: nx.DiGraph, X: Any) -> Subject:
    return Subject(DAGSearch(verbose=0), X[_N_TRAIN:], peers={"dag": dag})


def _multiply(subject: Subject, n_rows: int) -> Callable[[], object]:
    """Do one multiplication for each weight and row, in large and efficient products."""
    n_weights = sum(weight.numel() for weight in subject.model.module_.parameters())
    n_lines, square = max(n_rows * n_weights // 256**2, 1), torch.ones(256, 256)
    lines, product = torch.ones(2, 1024, 256)
    sizes = np.diff([*range(0, n_lines, 1024), n_lines]).tolist()
    return lambda: [torch.mm(lines[:size], square, out=product[:size]) for size in sizes]


def _epoch(subject: Subject, n_rows: int) -> Callable[[], object]:
    """Train a copy of the model for one more epoch."""
    y = None if subject.hidden is None else subject.rows(n_rows, subject.hidden)
    model = object.__new__(type(subject.model))
    vars(model).update(vars(subject.model), warm_start=True)
    if isinstance(model, BNInverter):
        model.set_params(log_joint=None)
    return partial(model.fit, subject.rows(n_rows), y)


def _fit(subject: Subject, n_rows: int, peer: str | None = None) -> Callable[[], object]:
    """Fit anew, with default parameters."""
    y = None if subject.hidden is None else subject.rows(n_rows, subject.hidden)
    model = clone(subject.peers[peer] if peer else subject.model)
    return partial(model.fit, subject.rows(n_rows), y)


Call = Callable[[Subject, int], Callable[[], object]]


def _on_rows(method: str, peer: str | None = None, missing: bool = False) -> Call:
    def call(subject: Subject, n_rows: int) -> Callable[[], object]:
        if peer and peer not in subject.peers:
            raise Skip(f"{peer} takes only numbers")
        X = subject.with_missing(n_rows) if missing else subject.rows(n_rows)
        return partial(getattr(subject.peers[peer] if peer else subject.model, method), X)

    return call


def _attribute(subject: Subject, n_rows: int) -> Callable[[], object]:
    types = subject.model.column_types_
    if len(types) > 201:
        raise Skip("too many nodes")
    target = [name for name, own in types.items() if own != "categorical"][-1]
    return partial(subject.model.attribute, subject.rows(n_rows), target)


def _inverse(subject: Subject, n_rows: int) -> Callable[[], object]:
    image = subject.model.transform(subject.rows(min(n_rows, 100)))
    return partial(subject.model.inverse_transform, subject.rows(n_rows, image))


_FLOW_CALLS: dict[str, Call] = {
    "floor": _multiply,
    "epoch": _epoch,
    "score": _on_rows("score_samples"),
    "transform": _on_rows("transform"),
    "inverse": _inverse,
    "sample": lambda s, n: partial(s.model.sample, n),
}
_EVIDENCE: dict[str, Call] = {
    "evidence": lambda s, n: partial(s.model.sample, n, evidence=s.cell(-1)),
    "score-missing": _on_rows("score_samples", missing=True),
}
_NODEWISE_CALLS: dict[str, Call] = {
    "mixture": _on_rows("score_samples", "mixture"),
    **_FLOW_CALLS,
    "nodes": _on_rows("score_nodes"),
    "explain": _on_rows("explain", "detector"),
    "do": lambda s, n: partial(s.model.sample, n, do=s.cell(0)),
    "counterfactual": lambda s, n: partial(s.model.counterfactual, s.rows(n), s.cell(0)),
    "conditional": lambda s, n: lambda: s.model.conditional(s.rows(n), *s.cell(0)).mean(),
    "attribute": _attribute,
    **_EVIDENCE,
    "impute": _on_rows("impute", missing=True),
    "knn": _on_rows("transform", "knn", missing=True),
}
_INVERTER_CALLS: dict[str, Call] = {
    **{name: _FLOW_CALLS[name] for name in ("floor", "epoch", "score", "transform")},
    "posterior": _on_rows("sample_posterior"),
    "log-q": lambda s, n: partial(s.model.score_posterior, s.rows(n), s.rows(n, s.hidden)),
    "sample": lambda s, n: partial(s.model.sample, n, evidence=s.rows(1)),
}
_REGRESSOR_CALLS: dict[str, Call] = {
    "fit": _fit,
    "boosting-fit": partial(_fit, peer="boosting"),
    "predict": _on_rows("predict"),
    "boosting": _on_rows("predict", "boosting"),
    "quantiles": lambda s, n: partial(s.model.predict_quantiles, s.rows(n), [0.05, 0.95]),
}
_EFFECT_CALLS: dict[str, Call] = {"fit": _fit, "predict": _on_rows("predict")}
_SEARCH_CALLS: dict[str, Call] = {
    "fit": _fit,
    "check": lambda s, n: partial(check_dag, s.peers["dag"], s.rows(n)),
}

MODELS: dict[str, tuple[Callable[[nx.DiGraph, Any], Subject], dict[str, Call]]] = {
    "nodewise": (_nodewise, _NODEWISE_CALLS),
    "frame": (_frame, _NODEWISE_CALLS),
    **{flow: (partial(_masked, flow), _FLOW_CALLS) for flow in _MASKED},
    "funnel": (_funnel, _FLOW_CALLS | {"pca": _on_rows("score_samples", "pca")}),
    "vae": (
        partial(_with_latents, SIReNVAE),
        _FLOW_CALLS | {"posterior": _on_rows("sample_posterior")} | _EVIDENCE,
    ),
    "inverter": (partial(_with_latents, BNInverter), _INVERTER_CALLS),
    "regressor": (_regressor, _REGRESSOR_CALLS),
    "effect": (_effect, _EFFECT_CALLS),
    "search": (_search, _SEARCH_CALLS),
}


@lru_cache(maxsize=1)
def _subject(model: str, shape: str, n_nodes: int, seed: int) -> Subject:
    dag = make_graph(shape, n_nodes)
    return MODELS[model][0](dag, draw(dag, _N_TRAIN + _N_TEST, seed).astype(np.float32))


def _case(model: str, shape: str, n_nodes: int, n_rows: int, trial: Trial) -> tuple[Subject, int]:
    if trial.quick and (shape, n_nodes, n_rows) != ("sparse", 10, 100):
        raise Skip()
    return _subject(model, shape, n_nodes, trial.seed), n_rows


def _time(name: str, call: Call, case: tuple[Subject, int], trial: Trial) -> Metrics:
    """Work up to the case's rows by factors of ten, and give up where that gets slow."""
    subject, n_rows = case
    if name in _LEARNING and n_rows < _FEWEST_ROWS:
        raise Skip()
    seconds: list[float] = []
    fewest = _FEWEST_ROWS if name in _LEARNING else 1
    for size in [10**power for power in range(7) if fewest <= 10**power <= n_rows]:
        if (name, size) not in subject.timers:
            if len(seconds) > 1 and seconds[-1] + 10 * (seconds[-1] - seconds[-2]) > _MAX_SECONDS:
                raise Skip(f"{size // 10} rows took {seconds[-1]:.1f} s")
            function = call(subject, size)
            with warnings.catch_warnings(action="ignore"):
                timer = best_time(function, 1)
                # The first call also prepares the weights.
                repeats = max(min(int(0.2 / timer.cpu), 10), size == 1) * (not trial.quick)
                subject.timers[name, size] = best_time(function, repeats) if repeats else timer
        seconds.append(subject.timers[name, size].cpu)
    return subject.timers[name, n_rows].metrics("time", 1e3)


_NODES = {"sparse": (10, 100, 1000), "chain": (100, 1000), "hub": (201,), "full": (10, 100)}


def _graphs(model: str) -> list[tuple[str, int]]:
    """Leave out shapes that make no difference, and graphs whose full fits would take long."""
    shapes = ["sparse"] if model in ("frame", "funnel", *_FULLY_FITTED) else list(_NODES)
    limit = 100 if model in _FULLY_FITTED else 1000
    return [(shape, n) for shape in shapes for n in _NODES[shape] if n <= limit]


STUDIES = [
    Study(
        cases={
            f"{model}-{shape}-{n_nodes}-{n_rows}": partial(_case, model, shape, n_nodes, n_rows)
            for shape, n_nodes in _graphs(model)
            for n_rows in (1, 100, 10_000, 1_000_000)
            if n_nodes * n_rows <= 10**7 and (n_rows <= _N_TEST or model not in _FULLY_FITTED)
        },
        methods={name: partial(_time, name, call) for name, call in calls.items()},
        metrics={"time_{clock}": f"{model}, {{clock}} ms"},
    )
    for model, (_, calls) in MODELS.items()
]

if __name__ == "__main__":
    main("matrix", STUDIES)
