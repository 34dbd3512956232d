"""What the density peers share: they see standardised columns, and answer in the table's units."""

from abc import ABC, abstractmethod
from typing import Self

import networkx as nx
import numpy as np
import pandas as pd


class StandardisedPeer(ABC):
    """A density on numeric frames. Subclasses work on standardised arrays.

    Parameters
    ----------
    dag : networkx.DiGraph
        With a node for each column.
    random_state : int
        Seeds the fit, and the draws that follow it.
    """

    def __init__(self, dag: nx.DiGraph, random_state: int) -> None:
        self.dag = dag
        self.random_state = random_state

    def fit(self, frame: pd.DataFrame) -> Self:
        """Fit to complete rows."""
        self.columns = frame.columns
        self.centre, self.scale = frame.mean().to_numpy(), frame.std().to_numpy()
        self._fit(self._standardise(frame))
        return self

    def score_samples(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's log-density, with the Jacobian of the standardisation."""
        return self._score(self._standardise(frame)) - np.log(self.scale).sum()

    def sample(self, n_samples: int) -> pd.DataFrame:
        """Draw rows."""
        rows = self._sample(n_samples) * self.scale + self.centre
        return pd.DataFrame(rows, columns=self.columns)

    def _standardise(self, frame: pd.DataFrame) -> np.ndarray:
        return np.ascontiguousarray((frame.to_numpy() - self.centre) / self.scale)

    @abstractmethod
    def _fit(self, x: np.ndarray) -> None: ...

    @abstractmethod
    def _score(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _sample(self, n_samples: int) -> np.ndarray: ...
