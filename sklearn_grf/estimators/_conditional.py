"""One column's distribution given the rest of each row, in the user's units and labels."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from sklearn_grf.estimators._base import Mixin, draw_seed
from sklearn_grf.estimators._column import Column, Purpose
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.table import Histogram, as_table, column_labels, drop_column, find_label, row_index

# The distributions of this many rows are kept between calls. More are computed again, in parts.
_KEPT_ROWS = 500


class ConditionalDistribution:
    """One distribution of a column for each row of a table, as `conditional` returns it.

    Results are arrays with the rows on the first axis, in the column's own units or labels. They
    are computed on request, and a later fit of the model does not change them.
    """

    def __init__(self, column: Column, numbers: NDArray, index: pd.Index | None):
        self._column, self._numbers, self._index = column, numbers, index
        self._layout, self._number = column.table.layout, column.table.columns[column.j]
        self._label = self._layout.labels[column.j]
        self._kept: dict[Purpose, list] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        return f"<ConditionalDistribution of {self._label!r} in {len(self):,} rows>"

    def mean(self) -> NDArray:
        """Return each row's mean, not rounded to the grid; for a boolean, the chance of True.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        levels = self._layout.categories[self._column.j]
        if levels and all(isinstance(level, bool | np.bool_) for level in levels):
            return self.probabilities().to_numpy() @ np.array(levels, dtype=np.float64)
        self._check_numeric("mean")
        return self._gather(lambda _, own: own.mean(), "mean")

    def std(self) -> NDArray:
        """Return each row's standard deviation.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        self._check_numeric("standard deviation")
        return self._gather(lambda _, own: own.std())

    def quantile(self, q: Any) -> NDArray:
        """Return the least values at which `cdf` reaches `q`.

        Parameters
        ----------
        q : float or array-like of shape (n_quantiles,)
            From 0 to 1. At an unbounded end, 0 or 1 gives a value far out in the tail.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_quantiles)
        """
        self._check_numeric("quantiles")
        levels = np.asarray(q, dtype=np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(
                f"Quantiles must be a number from 0 to 1 or a list of them, not {q!r}."
            )
        found = self._gather(lambda rows, own: self._invert(own, np.tile(levels, (len(rows), 1))))
        return found if levels.ndim else found[:, 0]

    def cdf(self, v: Any) -> NDArray:
        """Return each row's probability of a value of at most `v`.

        Parameters
        ----------
        v : float, or array-like of shape (n_rows,), (n_rows, n_values) or (1, n_values)
            One value for all rows, one for each, or several.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_values)
        """
        self._check_numeric("distribution function")
        given = np.asarray(v, dtype=np.float64)
        values = given if given.ndim > 1 else given.reshape(-1, 1)
        if given.ndim > 2 or len(values) not in (1, len(self)):
            raise ValueError(
                f"v has shape {given.shape}, but there are {len(self)} rows. Give one value, or "
                "one for each row. For several values in every row, write cdf([[1.0, 2.0]])."
            )
        values = np.broadcast_to(values, (len(self), values.shape[1]))
        found = self._gather(lambda rows, own: own.cdf(values[rows]))
        return found if given.ndim > 1 else found[:, 0]

    def probabilities(self) -> pd.DataFrame:
        """Return the probability of each category, or of each value of a discrete column.

        Those values span the training range, and the outer two stand for all beyond them too. For
        a "mixed" column the result has the point masses alone, and its rows sum to less than 1.

        Returns
        -------
        pandas.DataFrame of shape (n_rows, n_values)
            With the values as its columns, and the index of X.
        """
        if self._number is None:
            values = self._layout.categories[self._column.j]
            return pd.DataFrame(self._gather(lambda _, own: own.mass), self._index, values)
        atoms, is_mixed = self._atoms(), self._number.ties.kind == "mixed"

        def masses(rows: NDArray, own: Histogram) -> NDArray:
            if is_mixed:
                points = own.mass * (own.lower == own.upper)
                return np.column_stack([points.sum(1, where=own.lower == atom) for atom in atoms])
            return np.diff(own.cdf(np.tile(atoms[:-1], (len(rows), 1))), prepend=0, append=1)

        labels = atoms.astype(int) if self._column.table.is_whole(self._column.j) else atoms
        return pd.DataFrame(self._gather(masses, "bins"), self._index, labels)

    @documented
    def sample(self, n_samples: int = 1, random_state: Any = None) -> NDArray:
        """Draw values, independently for each row.

        Parameters
        ----------
        n_samples : int, default=1
            The number of draws for each row.
        $random_state

        Returns
        -------
        ndarray of shape (n_rows, n_samples)
        """
        check_count("n_samples", n_samples)
        uniform = np.random.default_rng(draw_seed(random_state)).random((len(self), n_samples))
        numbers = self._gather(lambda rows, own: self._invert(own, uniform[rows]))
        return self._layout.values(self._column.j, numbers)

    def _invert(self, histogram: Histogram, q: NDArray) -> NDArray:
        return self._column.snap(histogram.quantile(q))

    def _gather(
        self, function: Callable[[NDArray, Histogram], NDArray], purpose: Purpose = "shape"
    ) -> NDArray:
        """Join ``function(rows, their histograms)`` over all rows."""
        parts: Any = self._kept.get(purpose) or self._column.histograms(self._numbers, purpose)
        if len(self) <= _KEPT_ROWS:
            parts = self._kept[purpose] = list(parts)
        result = None
        for rows, histogram in parts:
            found = function(rows, histogram)
            result = np.empty((len(self), *found.shape[1:])) if result is None else result
            result[rows] = found
        return np.asarray(result)

    def _atoms(self) -> NDArray:
        """Return the tied values within the training range, in rising order."""
        column: Any = self._number
        atoms = column.ties.atoms[~np.isnan(column.ties.atoms)]
        if not len(atoms):
            raise ValueError(
                f"{self._label!r} is continuous, so no single value has a probability. Use cdf."
            )
        atoms = np.unique(atoms.clip(*column.seen))
        atoms = column.squeeze.inverse(atoms, snap=True) if column.squeeze else atoms
        return np.unique(np.r_[atoms, -atoms] if column.declared == "symmetric" else atoms)

    def _check_numeric(self, what: str) -> None:
        if self._number is None:
            raise ValueError(
                f"{self._label!r} is categorical, so it has no {what}. Use probabilities()."
            )


class ConditionalMixin(Mixin):
    """Adds `conditional`, for a model that is a Bayesian network."""

    def conditional(self, X: Any, target: Hashable) -> ConditionalDistribution:
        """Return each row's distribution of one column, given the row's other known values.

        Children count as well as parents. The result is computed wherever the target's parents,
        its children and their other parents are known. Missing ones are integrated out by draws
        that depend only on the row and on `random_state`.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features) or (n_samples, n_features - 1)
            The rows. The target's column may be absent, and is ignored if it is there.
        target : hashable
            The column's name, or its position in `fit`.

        Returns
        -------
        ConditionalDistribution
        """
        check_is_fitted(self)
        layout = self._table.layout
        j = layout.labels.index(find_label(target, layout.labels, "target", "column"))
        X, others = as_table(X, self), layout.without(j)
        names = column_labels(X)
        if X.shape[1] > len(others.labels) or (names is None and X.shape[1] < len(others.labels)):
            X = drop_column(self._checked(X), j)
        elif names not in (None, others.labels, list(range(len(others.labels)))):
            raise ValueError(
                f"X has the columns {names}, but those beside the target are "
                f"{others.labels}. Select them in that order, with NaN for the unknown ones, as "
                "X.reindex(columns=...) does."
            )
        return self._conditional(X, j)

    def _conditional(self, X: Any, j: int) -> ConditionalDistribution:
        """Do as `conditional`, for a checked table of all columns but column `j`."""
        key = "column", j, self._device()
        if key not in self._copies:
            flow = self._network("conditional", torch.float64)
            self._copies[key] = (
                Column(flow, self._table, j, self._seed),
                self._table.layout.without(j),
            )
        column, others = self._copies[key]
        numbers = np.insert(others.read(X), j, np.nan, axis=1)
        # A category that fit did not see may act like any of those that it did.
        new_codes = [len(own) if own else np.nan for own in self._table.layout.categories]
        numbers[numbers == new_codes] = np.nan
        return ConditionalDistribution(column, numbers, row_index(X))
