"""Discrete networks with known tables of probabilities, beside smoothed counting."""

import re
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, main
from benchmarks.ours import flow_density
from benchmarks.reference import reference_path


class Network(NamedTuple):
    """For each node its parents, and its probabilities with an axis for each parent and itself."""

    parents: dict[str, list[str]]
    tables: dict[str, np.ndarray]

    @property
    def dag(self) -> nx.DiGraph:
        """The graph."""
        return nx.DiGraph(self.parents).reverse()

    def sample(self, n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw codes."""
        codes = {}
        for node in nx.topological_sort(self.dag):
            p = self.tables[node][tuple(codes[parent] for parent in self.parents[node])]
            codes[node] = (rng.random((n_rows, 1)) > p.cumsum(-1)[..., :-1]).sum(-1)
        return pd.DataFrame(codes)

    def score(self, codes: pd.DataFrame) -> float:
        """Return the mean log-probability."""
        return sum(np.log(p[self.cells(node, codes)]).mean() for node, p in self.tables.items())

    def cells(self, node: str, codes: pd.DataFrame) -> tuple:
        """Return each row's index into a node's table."""
        return tuple(codes[[*self.parents[node], node]].to_numpy().T)


def read_network(name: str) -> Network:
    """Read a BIF file as bnlearn writes it."""
    text = reference_path(f"graphs/{name}.bif").read_text()
    variables = re.findall(r"variable (\S+) \{\s*type discrete \[.*?\] \{ (.*?) \};", text)
    levels, network = {node: own.split(", ") for node, own in variables}, Network({}, {})
    for family, body in re.findall(r"probability \( (.*?) \) \{(.*?)\}", text, flags=re.DOTALL):
        node, *parents = re.split(r" \| |, ", family)
        table = np.zeros([len(levels[each]) for each in [*parents, node]])
        for given, numbers in re.findall(r"(?:table|\((.*)\)) (.*);", body):
            pairs = zip(parents, given.split(", "), strict=False)
            table[tuple(levels[parent].index(value) for parent, value in pairs)] = numbers.split(
                ","
            )
        network.parents[node], network.tables[node] = parents, table
    return network


class Case(NamedTuple):
    """A network, with rows to fit and to score."""

    network: Network
    train: pd.DataFrame
    test: pd.DataFrame


def _load(name: str, n_rows: int, trial: Trial) -> Case:
    if trial.quick and name != "asia":
        raise Skip
    network, rng = read_network(name), np.random.default_rng(trial.seed)
    return Case(network, network.sample(trial.rows(n_rows), rng), network.sample(20_000, rng))


def _counting(pseudo_count: float, case: Case, trial: Trial) -> Metrics:
    fitted = Network(case.network.parents, {})
    for node, table in case.network.tables.items():
        counts = np.full(table.shape, pseudo_count)
        np.add.at(counts, fitted.cells(node, case.train), 1)
        fitted.tables[node] = counts / counts.sum(-1, keepdims=True)
    return {"gap": case.network.score(case.test) - fitted.score(case.test)}


def _ours(as_text: bool, case: Case, trial: Trial) -> Metrics:
    train, test = (each.astype(str) if as_text else each for each in case[1:])
    with Timer() as timer:
        model = flow_density(case.network.dag, trial).fit(train)
    return {"gap": case.network.score(case.test) - model.score(test), **timer.metrics("fit")}


STUDY = Study(
    cases={
        f"{name}-{n_rows}": partial(_load, name, n_rows)
        for name in ["asia", "alarm", "child"]
        for n_rows in [500, 5000]
    },
    methods={
        "counts+1": partial(_counting, 1.0),
        "counts+0.5": partial(_counting, 0.5),
        "ours": partial(_ours, True),
        "ours-integers": partial(_ours, False),
    },
    metrics={
        "gap": "Test negative log-likelihood minus the true model's, nats per row",
        "fit_{clock}": "fit, {clock} seconds",
    },
    slow=["ours-integers"],
)

if __name__ == "__main__":
    main("discrete", [STUDY])
