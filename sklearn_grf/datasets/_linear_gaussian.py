"""Linear-Gaussian networks, whose marginals and posteriors have closed forms."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular
from sklearn.utils import Bunch, check_random_state, check_scalar
from sklearn.utils.random import sample_without_replacement
from torch import Tensor

from sklearn_grf.datasets._network import Seed, draw_dataset
from sklearn_grf.nn.normal import LOG_SQRT_2PI

Parameters = Mapping[Any, Mapping[str, Any]]


class LinearGaussianNetwork:
    """The model ``A x = intercept + sd * noise``, where ``A = I - weights`` is sparse.

    Drawing solves that system and scoring evaluates it, so both cost time linear in the edges.
    """

    def __init__(self, parameters: Parameters) -> None:
        self.dag = _checked_dag(parameters)
        self._columns = list(parameters)
        self._nodes = list(nx.topological_sort(self.dag))
        self._intercept = np.array([parameters[node]["intercept"] for node in self._nodes], float)
        self._sd = np.array([parameters[node]["sd"] for node in self._nodes], float)
        weights = nx.to_scipy_sparse_array(self.dag, self._nodes, dtype=float).T
        self._system = (sparse.eye_array(len(self._nodes)) - weights).tocoo()

    def sample(self, n_samples: int, rng: np.random.RandomState) -> pd.DataFrame:
        noise = rng.standard_normal((n_samples, len(self._nodes)))
        return self._solve(self._intercept + self._sd * noise)

    def log_joint(self, values: Mapping[Any, Tensor]) -> Tensor:
        stacked = torch.stack([values[node] for node in self._nodes])
        x = stacked.reshape(len(self._nodes), -1)
        rows, columns = (torch.tensor(i, device=x.device).long() for i in self._system.coords)
        terms = x.new_tensor(self._system.data)[:, None] * x.index_select(0, columns)
        residual = x.new_tensor(-self._intercept)[:, None].expand_as(x).index_add(0, rows, terms)
        distance = x.new_tensor(self._sd**-2) @ residual.square()
        constant = float(np.sum(np.log(self._sd) + LOG_SQRT_2PI))
        return (-0.5 * distance - constant).reshape(stacked.shape[1:])

    def mean(self) -> pd.Series:
        return self._solve(self._intercept[None]).iloc[0].rename(None)

    def covariance(self) -> pd.DataFrame:
        factor = self._solve(np.diag(self._sd))
        return factor.T @ factor

    def _solve(self, right_sides: np.ndarray) -> pd.DataFrame:
        system = self._system.tocsr()
        # The solver of SciPy 1.15 refuses the 64-bit indices that networkx makes.
        system.indices, system.indptr = (
            system.indices.astype(np.intc),
            system.indptr.astype(np.intc),
        )
        x = spsolve_triangular(system, right_sides.T, lower=True)
        return pd.DataFrame(x.T, columns=self._nodes)[self._columns]


def _checked_dag(parameters: Parameters) -> nx.DiGraph:
    if not parameters:
        raise ValueError("parameters must describe at least one node.")
    dag = nx.DiGraph()
    dag.add_nodes_from(parameters)
    for node, mechanism in parameters.items():
        if missing := {"intercept", "parents", "sd"} - set(mechanism):
            raise ValueError(f"The parameters of {node!r} lack {sorted(missing)}.")
        if not mechanism["sd"] > 0:
            raise ValueError(f"The sd of {node!r} must be positive, got {mechanism['sd']}.")
        for parent, weight in mechanism["parents"].items():
            if parent not in parameters:
                raise ValueError(f"{parent!r}, a parent of {node!r}, has no parameters.")
            dag.add_edge(parent, node, weight=weight)
    if not nx.is_directed_acyclic_graph(dag):
        raise ValueError(f"parameters has a cycle: {nx.find_cycle(dag)}.")
    return dag


def _random_parameters(n_nodes: int, n_edges: int | None, rng: np.random.RandomState) -> Parameters:
    check_scalar(n_nodes, "n_nodes", Integral, min_val=1)
    n_pairs = n_nodes * (n_nodes - 1) // 2
    if n_edges is None:
        n_edges = min(3 * n_nodes // 2, n_pairs)
    check_scalar(n_edges, "n_edges", Integral, min_val=0, max_val=n_pairs)

    # Number the pairs child by child, so that drawing some never lists them all.
    pairs = np.sort(sample_without_replacement(n_pairs, n_edges, random_state=rng))
    first_pair = np.arange(n_nodes) * (np.arange(n_nodes) - 1) // 2
    parameters = {}
    for child, own_pairs in enumerate(np.split(pairs, np.searchsorted(pairs, first_pair[1:]))):
        parents = [f"x{parent}" for parent in own_pairs - first_pair[child]]
        weights = rng.choice([-1, 1], len(parents)) * rng.uniform(0.5, 1, len(parents))
        # Unscaled weights would make the variance grow exponentially with depth.
        weights /= np.sqrt(max(len(parents), 1))
        parameters[f"x{child}"] = {
            "intercept": rng.normal(),
            "parents": dict(zip(parents, weights.tolist(), strict=True)),
            "sd": rng.uniform(0.3, 1),
        }
    return parameters


def make_linear_gaussian(
    n_samples: int = 1000,
    *,
    n_nodes: int = 10,
    n_edges: int | None = None,
    parameters: Parameters | None = None,
    random_state: Seed = None,
) -> Bunch:
    """Draw from a network in which each node is linear in its parents, plus Gaussian noise.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_nodes : int, default=10
        The number of nodes of a random network. They are named x0, x1, ..., parents first.
    n_edges : int, default=None
        The number of edges of a random network. By default 1.5 per node, where that many fit.
    parameters : dict, default=None
        The network to use instead of a random one, in any order of nodes, as
        ``{node: {"intercept": float, "parents": {parent: weight}, "sd": float}}``.
    random_state : int, RandomState instance or None, default=None
        Decides the random network, which does not depend on `n_samples`, and the rows.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        The attributes that :func:`make_arithmetic_circuit` gives, with the leaves as `observed`
        and the other nodes as `latent`, and these.

        parameters : dict
            The network, in the form above. Pass it back for more rows.
        mean, covariance : callable
            Called without arguments, they return the exact moments as a Series and a DataFrame.
            Only `covariance` takes memory quadratic in the number of nodes.

    Examples
    --------
    >>> parameters = {
    ...     "a": {"intercept": 1.0, "parents": {}, "sd": 1.0},
    ...     "b": {"intercept": 0.0, "parents": {"a": 2.0}, "sd": 1.0},
    ... }
    >>> make_linear_gaussian(parameters=parameters).covariance()
         a    b
    a  1.0  2.0
    b  2.0  5.0
    """
    rng = check_random_state(random_state)
    if parameters is None:
        parameters = _random_parameters(n_nodes, n_edges, rng)
    network = LinearGaussianNetwork(parameters)
    latent = [node for node, n_children in network.dag.out_degree if n_children]
    data = draw_dataset(network, latent, n_samples, rng)
    data.update(parameters=parameters, mean=network.mean, covariance=network.covariance)
    return data
