"""Random networks whose mechanisms have interactions, and whose columns have any type."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax

TYPES = ("real", "positive", "rounded", "binary", "category", "ordinal", "count", "zero-inflated")


def draw_network(
    n_rows: int, seed: int, n_nodes: int = 10, types: tuple[str, ...] = TYPES
) -> tuple[pd.DataFrame, nx.DiGraph]:
    """Draw a graph with up to three parents per node, mechanisms of random types, and rows.

    Children read the recorded value of a parent, so that the graph is true of the table.
    """
    rng = np.random.default_rng([seed, n_nodes, len(types)])
    names = [f"x{node}" for node in range(n_nodes)]
    dag, columns, effects = nx.empty_graph(names, nx.DiGraph), {}, []
    for node, name in enumerate(names):
        parents = rng.choice(node, min(node, rng.choice(4, p=[0.15, 0.35, 0.3, 0.2])), False)
        dag.add_edges_from((names[parent], name) for parent in parents)

        def signal(parents: np.ndarray = parents) -> np.ndarray:
            return _signal([effects[parent]() for parent in parents], n_rows, rng)

        columns[name] = values = _draw(rng.choice(types), signal, rng)
        effects.append(_effect(values, rng))
    return pd.DataFrame(columns), dag


def _effect(values: np.ndarray, rng: np.random.Generator) -> Callable[[], np.ndarray]:
    """Return a function that gives the standardised number which a child reads."""
    if values.dtype.kind != "U":
        return lambda: _standardise(values.astype(float)).clip(-4, 4)
    levels, codes = np.unique(values, return_inverse=True)
    return lambda: _standardise(rng.permutation(len(levels))[codes].astype(float))


def _signal(inputs: list[np.ndarray], n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a function in which every input matters, and most matter together."""
    if not inputs:
        return np.zeros(n_rows)
    u = np.array(inputs) * rng.choice([-1, 1], (len(inputs), 1))
    first, last, rest = u[0], u[-1], u[1:-1].sum(axis=0)
    waves = rng.normal(0, 0.8, (12, len(u))) @ u + rng.uniform(0, 7, (12, 1))
    signals = [
        first * (last + 0.5) + rest,
        np.where(first > 0, last + 1, -0.5 * last) + rest,  # a switch
        (first + 1) / (1 + (last - 0.5) ** 2) + rest / 2,
        np.sqrt(np.square(u - 0.5).sum(axis=0)),  # a distance
        np.log1p(np.exp(2 * u)).prod(axis=0) ** 0.5,
        _standardise(np.cos(waves).sum(axis=0)) + 0.5 * u.sum(axis=0),  # nearly a Gaussian process
    ]
    return _standardise(signals[rng.integers(len(signals))])


def _draw(kind: str, signal: Callable[[], np.ndarray], rng: np.random.Generator) -> np.ndarray:
    mean = signal()
    shape = rng.choice(["normal", "uniform", "logistic", "exponential"])
    noise = _standardise(getattr(rng, shape)(size=len(mean)))
    value = mean + noise * (rng.uniform(0.3, 0.8) if mean.any() else 1)
    match kind:
        case "real":
            return value
        case "positive":
            return np.exp(0.6 * value)
        case "rounded":
            return np.round(50 + 10 * value)
        case "binary":
            return 2 * mean + rng.logistic(size=len(mean)) > rng.uniform(-1, 1)
        case "category":
            logits = 1.5 * np.array([0 * mean, mean, -mean, signal()][: rng.integers(3, 5)])
            codes = (softmax(logits, axis=0).cumsum(axis=0) < rng.random(len(mean))).sum(axis=0)
            return np.array(list("abcd"))[codes]
        case "ordinal":
            return np.digitize(value, [-1.2, -0.4, 0.4, 1.2])
        case "count":
            return rng.poisson(np.exp(1 + 0.7 * mean.clip(-3, 3)))
    return np.where(mean + rng.logistic(size=len(mean)) > 0, np.exp(0.5 * value), 0)


def _standardise(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / (x.std() or 1)
