"""DoWhy's graphical causal model, with its automatic mechanisms."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import networkx as nx
import pandas as pd

from benchmarks.harness import require


class CausalModel:
    """An invertible structural causal model, at DoWhy's default quality.

    Parameters
    ----------
    dag : networkx.DiGraph
        With a node for each column.
    random_state : int
        Seeds the fit, and the draws that follow it.
    """

    def __init__(self, dag: nx.DiGraph, random_state: int) -> None:
        require("dowhy")
        from dowhy import gcm

        gcm.config.disable_progress_bars()
        gcm.config.set_default_n_jobs(1)  # Worker processes would escape the CPU clock.
        gcm.util.general.set_random_seed(random_state)
        self._gcm = gcm
        self._model = gcm.InvertibleStructuralCausalModel(dag.copy())

    def fit(self, frame: pd.DataFrame) -> Self:
        """Choose and fit a mechanism for each node."""
        self._gcm.auto.assign_causal_mechanisms(self._model, frame)
        self._gcm.fit(self._model, frame)
        return self

    def sample(self, n_samples: int, do: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Draw rows. `do` maps a node to a value, or to a function of its natural value."""
        if not do:
            return self._gcm.draw_samples(self._model, n_samples)
        return self._gcm.interventional_samples(
            self._model, _functions(do), num_samples_to_draw=n_samples
        )

    def counterfactual(self, frame: pd.DataFrame, do: Mapping[str, Any]) -> pd.DataFrame:
        """Replay the rows' own noise under `do`."""
        return self._gcm.counterfactual_samples(self._model, _functions(do), observed_data=frame)

    def attribute(self, frame: pd.DataFrame, target: str) -> pd.DataFrame:
        """Share the anomaly of `target` between it and its ancestors."""
        return pd.DataFrame(self._gcm.attribute_anomalies(self._model, target, frame))

    def attribute_change(self, before: pd.DataFrame, after: pd.DataFrame, target: str) -> pd.Series:
        """Share the change in the mean of `target` among the mechanisms."""
        shares = self._gcm.distribution_change(
            self._model, before, after, target, difference_estimation_func=_mean_difference
        )
        return pd.Series(shares)


def _mean_difference(before: Any, after: Any) -> float:
    return after.mean() - before.mean()


def _functions(do: Mapping[str, Any]) -> dict[str, Callable[[Any], Any]]:
    def constant(value: float) -> Callable[[Any], float]:
        return lambda _: value

    return {node: value if callable(value) else constant(value) for node, value in do.items()}
