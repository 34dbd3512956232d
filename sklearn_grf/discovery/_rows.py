"""Reads a table so that neither its units nor the order of its rows and columns matter."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from sklearn_grf.discovery._sample import Sample
from sklearn_grf.graph import bind
from sklearn_grf.table import Data, as_table, column_labels, layout_of

#: A wider table is refused: time grows with the square of the columns.
MAX_COLUMNS = 1000
# A longer table is sampled down to these sizes. Its models' misfit would outgrow its noise.
_MAX_ROWS = 20_000
_MAX_CELLS = 4_000_000
# More patterns of set cells than this come from a draw for each row, not from separate runs.
_MAX_EXPERIMENTS = 100


@dataclass(frozen=True)
class Rows:
    """A table's canonical rows, with its columns in an order that follows from their content.

    Parameters
    ----------
    labels : list
        The columns' labels, in the user's order.
    nodes : list
        The same, in the order of `data`.
    data : Data
    is_categorical : list of bool
    seed : int
    """

    labels: list
    nodes: list
    data: Data
    is_categorical: list[bool]
    seed: int

    @classmethod
    def read(
        cls, X: Any, columns: Any, column_types: Any, random_state: Any, **per_row: Any
    ) -> "Rows":
        """Check a table, and `sample_weight`, `groups` and `intervened` for its rows."""
        X = as_table(X)
        if X.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X has {X.shape[1]:,} columns, above the limit of {MAX_COLUMNS:,} for learning or "
                "testing a graph. Select the columns that bear on your question."
            )
        if len(X) < 2:
            raise ValueError("X has 1 sample, and a dependence needs at least 2 rows.")
        labels = _labels(X, columns)
        layout = layout_of(X, labels, column_types)
        data = Data.of(layout.read(X).astype(np.float64), labels, **per_row)
        data = data[data.weight > 0]
        is_categorical = [
            categories is not None and dtype != "ordered"
            for categories, dtype in zip(layout.categories, layout.dtypes, strict=True)
        ]
        keys = [_key(x, data.weight, label) for x, label in zip(data.values.T, labels, strict=True)]
        order = sorted(range(len(labels)), key=keys.__getitem__)
        data = replace(data, values=data.values[:, order], intervened=data.intervened[:, order])
        seed = int(check_random_state(0 if random_state is None else random_state).randint(2**31))
        data = data.canonical(seed)[: min(_MAX_ROWS, _MAX_CELLS // len(labels))]
        return cls(
            labels, [labels[j] for j in order], data, [is_categorical[j] for j in order], seed
        )

    def with_experiment(self) -> "Rows":
        """Add a last column for the experiment that each row comes from, if there are several.

        Experiments also differ in ways that nobody set, such as by batch or by a drug's side
        effects. Without this column as a parent, all that they shift would seem to be linked.
        """
        marks = self.data.intervened
        patterns, experiment = np.unique(marks[:, marks.any(axis=0)], axis=0, return_inverse=True)
        if not 1 < len(patterns) <= _MAX_EXPERIMENTS:
            return self
        values = np.column_stack([self.data.values, experiment.ravel()])
        data = replace(self.data, values=values, intervened=np.pad(marks, [(0, 0), (0, 1)]))
        is_categorical = [*self.is_categorical, True]
        return replace(
            self, nodes=[*self.nodes, object()], data=data, is_categorical=is_categorical
        )

    def sample(self, n_rows: int | None = None) -> Sample:
        """Prepare all the rows, or a random part of them."""
        return Sample.of(self.data[:n_rows], self.is_categorical, self.seed)


def _labels(X: Any, columns: Any) -> list:
    own = column_labels(X)
    if columns is not None and own not in (None, list(columns), list(range(X.shape[1]))):
        raise ValueError(f"columns={list(columns)} differs from the names that X has, {own}.")
    return list(bind([], own if columns is None else list(columns), X.shape[1]))


def _key(x: NDArray, weight: NDArray, label: Any) -> tuple:
    """Return what sorts a column among the others, whatever its units and the order of the rows."""
    known = ~np.isnan(x)
    if not known.any():
        raise ValueError(f"The column {label!r} has no values: every cell is missing. Drop it.")
    x, share = x[known], weight[known] / weight[known].sum()
    x = (x - x.min()) / (np.ptp(x) or 1)
    return round(share @ x, 6), round(share @ x**2, 6), str(label)
