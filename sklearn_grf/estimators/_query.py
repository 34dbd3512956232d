"""Evidence and interventions, from the user's names and units to the flow's."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.estimators._interventions import Intervention
from sklearn_grf.estimators._ranges import Range, is_range, parse_range
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.table import Table, column_labels, exceeds_float, find_label

# Evidence is far if it lies beyond the training range by this share of that range's length.
_FAR = 0.5


class Query:
    """Checked evidence and interventions, keyed by the position of their node in `table`.

    Attributes
    ----------
    evidence : dict
        The number of each node that is seen to have one value.
    ranges : dict
        The `Range` of each node that is seen to lie in an interval or a set.
    do : dict
        The `Intervention` on each node.
    """

    def __init__(self, table: Table, evidence: Any, do: Any, rng: np.random.Generator):
        self.table, self.rng = table, rng
        self.evidence: dict[int, NDArray] = {}
        self.ranges: dict[int, Range] = {}
        self._seen = self._by_position(as_mapping(evidence), "evidence")
        for j, given in list(self._seen.items()):
            if isinstance(given, set | frozenset | range) and len(given) == 1:
                (given,) = (self._seen[j],) = given
            if is_range(given):
                self.ranges[j] = parse_range(table, j, given)
            else:
                self.evidence[j] = _one_number(table, j, given)
        self.do = {
            j: Intervention(table, j, action, self._natural, rng)
            for j, action in self._by_position(do, "do").items()
        }
        if both := sorted(self._seen.keys() & self.do.keys()):
            raise ValueError(
                f"{table.layout.labels[both[0]]!r} is in both evidence and do. A forced value is "
                "no evidence of anything: leave the node out of one of them."
            )
        self._read = {j for action in self.do.values() for j in action.reads}
        self._factual: tuple[NDArray, NDArray] | None = None
        self.begin(slice(None))

    @property
    def has_evidence(self) -> bool:
        return bool(self._seen)

    def align(self, n_rows: int, index: pd.Index | None = None) -> None:
        """Check that interventions which are given row by row fit these rows."""
        for action in self.do.values():
            action.align(n_rows, index)

    def begin(self, rows: slice, factual: tuple[NDArray, NDArray] | None = None) -> None:
        """Turn to some rows. Any `factual` values come with the numbers that they encode."""
        self._factual = factual
        for action in self.do.values():
            action.begin(rows)

    def network(self, flow: NodewiseFlow) -> NodewiseFlow:
        """Return the flow with each policy after the nodes that it reads, or refuse a loop."""
        flow = flow.reading({j: action.reads for j, action in self.do.items()})
        for j, action in self.do.items():
            if looped := action.reads and set(action.reads) & set(flow.structure.descendants([j])):
                cause, effect = (self.table.layout.labels[i] for i in (j, min(looped)))
                raise ValueError(
                    f"The Policy for {cause!r} reads {effect!r}, which itself depends on "
                    f"{cause!r}. A policy can only read what is settled before it acts."
                )
        return flow

    def evidence_row(self) -> NDArray:
        """Return one row of values, with NaN where no single value is seen."""
        row = np.full((1, len(self.table.columns)), np.nan)
        for j, number in self.evidence.items():
            row[:, j] = self.table.encode_column(j, number)[0]
        return row

    def far_evidence(self) -> list[Hashable]:
        """Return the numeric nodes whose evidence is far beyond the training range."""
        return [self.table.layout.labels[j] for j, far in self._excess({}).items() if far > _FAR]

    def decode(self, values: NDArray, numbers: NDArray, free: NDArray | None = None) -> None:
        """Write the raw numbers of rows just drawn under this query, or only the `free` ones."""
        usual, n_columns = self._is_usual(self.do), numbers.shape[1]
        for j in range(n_columns) if free is None else np.flatnonzero(free.any(axis=0)).tolist():
            new = self._numbers(j, values[:, j], None if j in self._read else usual)
            np.copyto(numbers[:, j], new, where=True if free is None else free[:, j])
        if not self.table.formulas:
            return
        free = np.ones(numbers.shape, dtype=bool) if free is None else free.copy()
        free[:, [j for j in (*self.do, *self.evidence) if j < n_columns]] = False
        self.table.enforce(numbers, free, cut=self.do)
        # A number that rounding took out of its range is put back, and then counts as given.
        for j in self.ranges.keys() & range(n_columns):
            inside = self.ranges[j].nearest(numbers[:, j])
            free[:, j], numbers[:, j] = inside == numbers[:, j], inside
            self.table.enforce(numbers, free, cut=self.do)

    def with_exact_integers(self, numbers: NDArray) -> NDArray:
        """Return all rows' numbers, as objects if the query names integers that a float rounds."""
        named = self._seen | {j: own.action for j, own in self.do.items() if own.fixed is not None}
        for j in named.keys() & range(numbers.shape[1]):
            if self.table.columns[j] and exceeds_float(given := np.asarray(named[j]).ravel()):
                numbers = numbers.astype(object, copy=False)
                numbers[:, j] = given.astype(object)
        return numbers

    def _numbers(self, j: int, values: NDArray, usual: bool | None) -> NDArray:
        """Decode a node. One that a policy reads, with `usual` None, cannot wait for its result."""
        if j in self.do:
            return self.do[j].numbers_of(values)
        if j in self.evidence:
            return self.evidence[j].repeat(len(values))
        if usual is None:
            usual = self._is_usual({j: own for j, own in self.do.items() if own.fixed is not None})
        numbers = self.table.decode_column(j, values, self.rng, snap=True, usual=usual)
        return self.ranges[j].nearest(numbers) if j in self.ranges else numbers

    def _natural(self, j: int, values: NDArray, is_own: bool) -> NDArray:
        """Return the numbers that a function sees, of its own node before it acts or another."""
        if is_own:
            numbers = self.table.decode_column(j, values, self.rng, snap=True)
        else:
            numbers = self._numbers(j, values, None)
        if self._factual is None or (j in self.do and not is_own):
            return numbers
        encoded, raw = self._factual
        return np.where(values == encoded[:, j], raw[:, j], numbers)

    def _is_usual(self, do: Mapping[int, Intervention]) -> bool:
        """Return whether the query stays within the training ranges, so that its answers should."""
        return all(excess <= 0 for excess in self._excess(do).values())

    def _excess(self, do: Mapping[int, Intervention]) -> dict[int, float]:
        """Return how far the evidence and the interventions lie beyond the training ranges."""
        columns, given = self.table.columns, self.evidence | {j: do[j].numbers for j in do}
        for j, own in self.ranges.items():
            if column := columns[j]:
                given[j] = own.nearest(np.mean(column.seen, keepdims=True))
        return {j: column.excess(x).max() for j, x in given.items() if (column := columns[j])}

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


def _one_number(table: Table, j: int, value: Any) -> NDArray:
    if np.ndim(value):
        raise ValueError(
            f"evidence[{table.layout.labels[j]!r}] must be one value, a set of values or a "
            f"pandas.Interval, not {value!r}."
        )
    numbers = table.parse(j, value)
    table.encode_column(j, numbers)  # refuses a value outside a declared support
    return numbers
