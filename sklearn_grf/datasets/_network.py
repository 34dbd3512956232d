"""Bayesian networks that are known in full, and the data sets drawn from them."""

from collections.abc import Callable, Mapping
from inspect import signature
from numbers import Integral
from typing import Any, Protocol

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.utils import Bunch, check_random_state, check_scalar
from torch import Tensor

from sklearn_grf.datasets._distributions import Distribution

Mechanisms = dict[str, Callable[..., Distribution]]
Seed = int | np.random.RandomState | None


class Network(Protocol):
    """What a synthetic data set is drawn from."""

    dag: nx.DiGraph

    def sample(self, n_samples: int, rng: np.random.RandomState) -> pd.DataFrame:
        """Draw rows, with one column per node."""

    def log_joint(self, values: Mapping[Any, Tensor]) -> Tensor:
        """Score a dict from node to tensor, all of one shape."""


class FormulaNetwork:
    """A network written as one function per node, whose arguments are named after its parents.

    Parameters
    ----------
    define : callable
        A module-level function that returns the mechanisms, parents first. Lambdas cannot be
        pickled, so a pickle holds this function in their place.
    """

    def __init__(self, define: Callable[[], Mechanisms]) -> None:
        self._define = define
        self._mechanisms = define()
        self._parents = {
            node: list(signature(f).parameters) for node, f in self._mechanisms.items()
        }
        self.dag = nx.DiGraph(self._parents).reverse()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._define,)

    def sample(self, n_samples: int, rng: np.random.RandomState) -> pd.DataFrame:
        values: dict[str, Tensor] = {}
        for node in self._mechanisms:
            values[node] = self.conditional(node, values).sample(n_samples, rng)
        return pd.DataFrame({node: column.numpy() for node, column in values.items()})

    def log_joint(self, values: Mapping[Any, Tensor]) -> Tensor:
        terms = [self.conditional(node, values).log_prob(values[node]) for node in self._parents]
        return torch.stack(terms).sum(0)

    def conditional(self, node: str, values: Mapping[Any, Tensor]) -> Distribution:
        return self._mechanisms[node](*(values[parent] for parent in self._parents[node]))


def draw_dataset(network: Network, latent: list[Any], n_samples: int, random_state: Seed) -> Bunch:
    """Draw from `network`, and bundle the rows with what is known about them."""
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    hidden = set(latent)
    return Bunch(
        frame=network.sample(n_samples, check_random_state(random_state)),
        dag=network.dag,
        latent=latent,
        observed=[node for node in network.dag if node not in hidden],
        log_joint=network.log_joint,
    )
