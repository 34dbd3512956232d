"""Discrete Bayesian networks with known tables of probabilities."""

import re
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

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


def read_bif(name: str) -> Network:
    """Read a BIF file as bnlearn writes it."""
    text = reference_path(f"graphs/{name}.bif").read_text()
    variables = re.findall(r"variable (\S+) \{\s*type discrete \[.*?\] \{ (.*?) \};", text)
    levels, network = {node: own.split(", ") for node, own in variables}, Network({}, {})
    for family, body in re.findall(r"probability \( (.*?) \) \{(.*?)\}", text, flags=re.DOTALL):
        node, *parents = re.split(r" \| |, ", family)
        table = np.zeros([len(levels[each]) for each in [*parents, node]])
        for given, numbers in re.findall(r"(?:table|\((.*)\)) (.*);", body):
            pairs = zip(parents, given.split(", "), strict=False)
            place = tuple(levels[parent].index(value) for parent, value in pairs)
            table[place] = numbers.split(",")
        network.parents[node], network.tables[node] = parents, table
    return network
