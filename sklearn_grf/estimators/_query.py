"""Evidence and interventions, from the user's names and units to the flow's."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.table import Table, column_labels, find_label


class Intervention:
    """Maps the values that a node would take to those that it is forced to take.

    Attributes
    ----------
    numbers : ndarray
        The last result in the user's units, which decoding would not give back bit for bit.
    factual : pair of ndarray, optional
        Values with the numbers that they came from, for the same reason.
    """

    def __init__(self, table: Table, j: int, action: Any, rng: np.random.Generator):
        self.table, self.j, self.action, self.rng = table, j, action, rng
        self.factual: tuple[NDArray, NDArray] | None = None
        self.numbers = np.empty(0) if callable(action) else _one_number(table, j, action, "do")

    def __call__(self, values: Tensor) -> Tensor:
        if callable(self.action):
            self.numbers = self._apply(values.cpu().numpy())
        forced = self.table.encode_column(self.j, self.numbers)[0]
        return torch.from_numpy(forced).to(values).expand_as(values)

    def _apply(self, values: NDArray) -> NDArray:
        natural = self.table.decode_column(self.j, values, self.rng, snap=True)
        if self.factual is not None:
            natural = np.where(values == self.factual[0], self.factual[1], natural)
        given = self.table.layout.values(self.j, natural)
        is_boolean = given.dtype == object and set(map(type, given)) == {bool}
        numbers = self.table.parse(self.j, self.action(given.astype(bool) if is_boolean else given))
        if len(numbers) not in (1, len(values)):
            raise ValueError(
                f"The function in do[{self.table.layout.labels[self.j]!r}] returned "
                f"{len(numbers)} values for {len(values)}. It must treat each value on its own."
            )
        return numbers


class Query:
    """Checked evidence and interventions, keyed by the position of their node in `table`."""

    def __init__(self, table: Table, evidence: Any, do: Any, rng: np.random.Generator):
        self.table, self.rng = table, rng
        self.evidence = {
            j: _one_number(table, j, value, "evidence")
            for j, value in self._by_position(as_mapping(evidence), "evidence").items()
        }
        self.do = {
            j: Intervention(table, j, action, rng)
            for j, action in self._by_position(do, "do").items()
        }
        if both := sorted(self.evidence.keys() & self.do.keys()):
            raise ValueError(
                f"{table.layout.labels[both[0]]!r} is in both evidence and do. A forced value is "
                "no evidence of anything: leave the node out of one of them."
            )

    def evidence_row(self) -> NDArray:
        """Return one row of values, with NaN where there is no evidence."""
        row = np.full((1, len(self.table.columns)), np.nan)
        for j, number in self.evidence.items():
            row[:, j] = self.table.encode_column(j, number)[0]
        return row

    def far_evidence(self) -> list[Hashable]:
        """Return the numeric nodes whose evidence is far beyond the training range."""
        columns, labels = self.table.columns, self.table.layout.labels
        return [
            labels[j]
            for j, number in self.evidence.items()
            if (column := columns[j]) and column.excess(number)[0] > 0.5
        ]

    def decode(self, values: NDArray, numbers: NDArray, free: NDArray | None = None) -> None:
        """Write the raw numbers of rows just drawn under this query, or only the `free` ones."""
        usual, n_columns = self._is_usual(), numbers.shape[1]
        for j in range(n_columns) if free is None else np.flatnonzero(free.any(axis=0)).tolist():
            if j in self.do:
                new = self.do[j].numbers
            elif j in self.evidence:
                new = self.evidence[j]
            else:
                new = self.table.decode_column(j, values[:, j], self.rng, snap=True, usual=usual)
            np.copyto(numbers[:, j], new, where=True if free is None else free[:, j])
        if self.table.formulas:
            free = np.ones(numbers.shape, dtype=bool) if free is None else free.copy()
            free[:, [j for j in (*self.do, *self.evidence) if j < n_columns]] = False
            self.table.enforce(numbers, free, cut=self.do)

    def _is_usual(self) -> bool:
        """Return whether the query stays within the training ranges, so that its answers should."""
        given = self.evidence | {j: action.numbers for j, action in self.do.items()}
        columns = self.table.columns
        return all(column.excess(x).max() <= 0 for j, x in given.items() if (column := columns[j]))

    def _by_position(self, given: Any, name: str) -> dict[int, Any]:
        if not isinstance(given, Mapping | None):
            raise ValueError(f"{name} must be a dict from node to value, not {given!r}.")
        labels = self.table.layout.labels
        return {
            labels.index(find_label(node, labels, name)): v for node, v in (given or {}).items()
        }


def as_mapping(row: Any) -> Any:
    """Return the known cells of a dict, a Series, a frame of one row or an array."""
    if isinstance(row, pd.Series):
        row = row.to_dict()
    labels = column_labels(row)
    if labels is not None:
        if len(row) != 1:
            raise ValueError(f"evidence must be one row, not {len(row)}. Sample for each in turn.")
        cells = zip(labels, (row[label].to_list()[0] for label in labels), strict=True)
    elif isinstance(row, np.ndarray) and row.size == row.shape[-1]:
        cells = zip(range(row.size), row.ravel().tolist(), strict=True)
    elif isinstance(row, Mapping):
        cells = zip(row.keys(), row.values(), strict=True)
    else:
        return row
    return {label: value for label, value in cells if np.ndim(value) or not pd.isna(value)}


def _one_number(table: Table, j: int, value: Any, name: str) -> NDArray:
    if np.ndim(value):
        raise ValueError(f"{name}[{table.layout.labels[j]!r}] must be one value, not {value!r}.")
    numbers = table.parse(j, value)
    table.encode_column(j, numbers)  # refuses a value outside a declared support
    return numbers
