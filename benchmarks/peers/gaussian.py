"""Baselines made of Gaussians."""

from collections.abc import Mapping
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.mixture import GaussianMixture

from benchmarks.peers.base import StandardisedPeer


class LinearGaussian:
    """Least squares of each node on its parents, with Gaussian residuals.

    Parameters
    ----------
    dag : networkx.DiGraph
        With a node for each column.
    random_state : int
        Seeds the draws.
    """

    def __init__(self, dag: nx.DiGraph, random_state: int) -> None:
        self.dag = dag
        self._rng = np.random.default_rng(random_state)

    def fit(self, frame: pd.DataFrame) -> Self:
        """Fit to complete rows."""
        self._columns = frame.columns
        self._mean, scale = frame.mean().to_numpy(), frame.std().to_numpy()
        x = (frame.to_numpy() - self._mean) / scale
        self._weights = np.zeros((len(scale), len(scale)))
        for node, name in enumerate(frame):
            parents = frame.columns.get_indexer(list(self.dag.pred[name]))
            slopes = np.linalg.lstsq(x[:, parents], x[:, node])[0]
            self._weights[parents, node] = slopes * scale[node] / scale[parents]
        self._sd = self._residuals(frame).std(0)
        return self

    def score_samples(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's log-density."""
        squares = np.square(self._residuals(frame) / self._sd).sum(1)
        return -0.5 * (squares + np.log(2 * np.pi * self._sd**2).sum())

    def sample(self, n_samples: int, do: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Draw rows. `do` maps a node to a value, or to a function of its natural value."""
        return self._simulate(self._rng.normal(0, self._sd, (n_samples, len(self._sd))), do or {})

    def counterfactual(self, frame: pd.DataFrame, do: Mapping[str, Any]) -> pd.DataFrame:
        """Replay the rows' own residuals under `do`."""
        return self._simulate(self._residuals(frame), do)

    def _residuals(self, frame: pd.DataFrame) -> np.ndarray:
        centred = frame.to_numpy() - self._mean
        return centred - centred @ self._weights

    def _simulate(self, residuals: np.ndarray, do: Mapping[str, Any]) -> pd.DataFrame:
        centred = np.array(residuals, order="F")
        for name in nx.topological_sort(self.dag):
            node = self._columns.get_loc(name)
            centred[:, node] += centred @ self._weights[:, node]
            if name in do:
                natural = centred[:, node] + self._mean[node]
                value = do[name](natural) if callable(do[name]) else do[name]
                centred[:, node] = value - self._mean[node]
        return pd.DataFrame(centred + self._mean, columns=self._columns)


class MixtureByBIC(StandardisedPeer):
    """scikit-learn's `GaussianMixture`, with 1, 2, 4, ..., 32 components by BIC. No graph."""

    def _fit(self, x: np.ndarray) -> None:
        fits = (GaussianMixture(2**k, random_state=self.random_state).fit(x) for k in range(6))
        self._mixture = min(fits, key=lambda mixture: mixture.bic(x))

    def _score(self, x: np.ndarray) -> np.ndarray:
        return self._mixture.score_samples(x)

    def _sample(self, n_samples: int) -> np.ndarray:
        return self._mixture.sample(n_samples)[0]


class GaussianCopula:
    """Empirical marginals, joined by the correlation of their normal scores.

    Parameters
    ----------
    dag : networkx.DiGraph or None
        Ignored.
    random_state : int
        Seeds the draws.
    """

    def __init__(self, dag: nx.DiGraph | None, random_state: int) -> None:
        self._rng = np.random.default_rng(random_state)

    def fit(self, frame: pd.DataFrame) -> Self:
        """Fit to complete rows. Categories are ranked in the order of their names."""
        self._sorted = {name: np.sort(frame[name].to_numpy()) for name in frame}
        self._correlation = np.corrcoef(stats.norm.ppf(frame.rank() / (len(frame) + 1)).T)
        return self

    def sample(self, n_samples: int) -> pd.DataFrame:
        """Draw rows, whose cells are all values seen in training."""
        zeros = np.zeros(len(self._sorted))
        levels = stats.norm.cdf(self._rng.multivariate_normal(zeros, self._correlation, n_samples))
        columns = zip(self._sorted.items(), levels.T, strict=True)
        return pd.DataFrame({name: x[(u * len(x)).astype(int)] for (name, x), u in columns})
