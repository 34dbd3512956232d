"""What `do` can set a node to: one value, a value for each row, a function or a policy."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.table import Table, find_label


@dataclass(frozen=True)
class Policy:
    """A rule that sets a node from other nodes, or at random. Pass it as a value in `do`.

    Parameters
    ----------
    rule : callable
        ``rule(rows, rng)`` returns a value for each row of `rows`, a pandas frame with the columns
        `reads`. It must treat each row on its own, and may be called many times with any number of
        rows. It should take its random numbers from `rng`, a numpy generator, so that
        `random_state` repeats them.
    reads : list, default=()
        The nodes that the rule looks at, none of which may be an effect of the node that it sets.
        That node's own name stands for the value that it would have taken.

    Examples
    --------
    >>> from sklearn_grf import Policy
    >>> by_weight = Policy(lambda rows, rng: rows["weight"] / 10, reads=["weight"])
    >>> lottery = Policy(lambda rows, rng: rng.random(len(rows)) < 0.3)
    """

    rule: Callable[[pd.DataFrame, np.random.Generator], Any]
    reads: Sequence[Hashable] = ()

    def __post_init__(self) -> None:
        if not callable(self.rule):
            raise ValueError(f"A Policy needs a function rule(rows, rng), not {self.rule!r}.")
        if isinstance(self.reads, str) or not np.iterable(self.reads):
            raise ValueError(f"reads must be a list of nodes, such as reads=[{self.reads!r}].")
        object.__setattr__(self, "reads", tuple(self.reads))


class Intervention:
    """Maps the values that a node would take, and those that it reads, to the forced ones.

    Parameters
    ----------
    table : Table
    j : int
    action
        The user's entry in `do`.
    decode : callable
        From a node, its values and whether it is `j`, to the numbers that a function is to see.
    rng : Generator

    Attributes
    ----------
    fixed : ndarray or None
        The number of all rows or of each, unless a function gives them.
    numbers : ndarray
        The last result in the user's units, which decoding would not give back bit for bit.
    reads : tuple of int
        The other nodes that a policy reads.
    """

    def __init__(
        self,
        table: Table,
        j: int,
        action: Any,
        decode: Callable[[int, NDArray, bool], NDArray],
        rng: np.random.Generator,
    ):
        self.table, self.j, self.action, self.decode, self.rng = table, j, action, decode, rng
        labels = table.layout.labels
        self.name = f"do[{labels[j]!r}]"
        names = action.reads if isinstance(action, Policy) else ()
        self._columns = [labels.index(find_label(name, labels, "reads")) for name in names]
        self.reads = tuple(sorted(set(self._columns) - {j}))
        for read in self.reads:
            if (column := table.columns[read]) and column.declared == "symmetric":
                raise ValueError(
                    f"The Policy in {self.name} cannot read {labels[read]!r}: the sign of a "
                    "symmetric column is not modelled. Fit the column as a plain one."
                )
        is_function = isinstance(action, Policy) or callable(action)
        self.fixed = None if is_function else self._parse(action)
        self.numbers = np.empty(0)
        self._results: list[tuple[NDArray, NDArray]] = []

    def align(self, n_rows: int, index: pd.Index | None) -> None:
        """Check values that are given row by row. A Series with the rows' labels follows them."""
        if self.fixed is None or not np.ndim(self.action):
            return
        if len(self.fixed) != n_rows:
            raise ValueError(
                f"{self.name} has {len(self.fixed)} values for {n_rows} rows. Give one value, or "
                "one for each row."
            )
        own = self.action.index if isinstance(self.action, pd.Series) else None
        if own is not None and index is not None and own.is_unique and index.isin(own).all():
            self.action = self.action.iloc[own.get_indexer(index)]
            self.fixed = self._parse(self.action)

    def begin(self, rows: slice) -> None:
        """Turn to some of the rows, and forget the results for earlier ones."""
        self._results = []
        if self.fixed is not None:
            self.encode(self.fixed[rows] if len(self.fixed) > 1 else self.fixed)

    def __call__(self, values: Tensor, *read: Tensor) -> Tensor:
        if self.fixed is None:
            columns = zip((self.j, *self.reads), (values, *read), strict=True)
            self.encode(self._apply({j: own.cpu().numpy() for j, own in columns}))
        return torch.from_numpy(self.values(len(values))).to(values)

    def encode(self, numbers: NDArray) -> None:
        """Take these numbers as the latest result."""
        self.numbers = numbers
        self._results.append((self.table.encode_column(self.j, numbers)[0], numbers))

    def values(self, n_rows: int) -> NDArray:
        """Return the latest result as standardised values, repeated as needed."""
        values = self._results[-1][0]
        return np.tile(values, -(-n_rows // len(values)))[:n_rows]

    def numbers_of(self, values: NDArray) -> NDArray:
        """Return the exact numbers behind values that came from any of the results so far."""
        if np.array_equal(self.values(len(values)).astype(values.dtype), values):
            return self.numbers[np.arange(len(values)) % len(self.numbers)]
        encoded, numbers = map(np.concatenate, zip(*self._results, strict=True))
        encoded, first = np.unique(encoded.astype(values.dtype), return_index=True)
        return numbers[first[np.searchsorted(encoded, values).clip(max=len(first) - 1)]]

    def _apply(self, values: dict[int, NDArray]) -> NDArray:
        def column(j: int) -> NDArray:
            given = self.table.layout.values(j, self.decode(j, values[j], j == self.j))
            is_boolean = given.dtype == object and set(map(type, given)) == {bool}
            return given.astype(bool) if is_boolean else given

        n_rows, labels = len(values[self.j]), self.table.layout.labels
        if isinstance(self.action, Policy):
            rows = pd.DataFrame({labels[j]: column(j) for j in self._columns}, range(n_rows))
            try:
                result = self.action.rule(rows, self.rng)
            except (KeyError, AttributeError) as error:
                error.add_note(
                    f"The Policy in {self.name} sees only the columns {list(rows)}. List every "
                    "node that it looks at in reads=."
                )
                raise
            numbers = self._parse(result)
        else:
            numbers = self._parse(self.action(column(self.j)))
        if len(numbers) not in (1, n_rows):
            raise ValueError(
                f"The function in {self.name} returned {len(numbers)} values for {n_rows}. It must "
                "treat each row on its own."
            )
        return numbers

    def _parse(self, given: Any) -> NDArray:
        if np.ndim(given) > 1 or isinstance(given, set | frozenset | pd.Interval):
            raise ValueError(
                f"{self.name} must give one value, or one for each row. To draw it from a set or a "
                "range, pass a Policy."
            )
        numbers = self.table.parse(self.j, given)
        self.table.encode_column(self.j, numbers)  # refuses a value outside a declared support
        return numbers
