"""One column's distribution in each row, from the network's values to the user's numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from sklearn_grf.estimators._base import batches, to_numpy
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference import Resolution, complete, predict_node, read_blanket
from sklearn_grf.nn.noise import KeyedNoise
from sklearn_grf.table import CHUNK_VALUES, Histogram, Table

#: What a histogram must be fine enough for: its mean, its shape, or the probability of each bin.
Purpose = Literal["mean", "shape", "bins"]

# With this many adaptive knots, a mean is within 0.002 standard deviations and a cdf within 0.001.
_MEAN_KNOTS, _KNOTS = 48, 192
# The draws of a formula's missing inputs.
_FORMULA_DRAWS = 512


@dataclass(frozen=True)
class Column:
    """Column `j` of a fitted model, whose `flow` is in float64."""

    flow: NodewiseFlow
    table: Table
    j: int
    seed: int

    def histograms(self, numbers: NDArray, purpose: Purpose) -> Iterator[tuple[NDArray, Histogram]]:
        """Yield some rows with their distributions, until all are done. The column is NaN."""
        structure, resolution = self.flow.structure, self._resolution(purpose)
        hidden = (0, 0), (0, structure.n_nodes - numbers.shape[1])
        for chunk in batches(len(numbers), CHUNK_VALUES // structure.n_nodes):
            given, places = numbers[chunk].astype(np.float64), np.arange(chunk.start, chunk.stop)
            values = np.pad(self.table.encode(given)[0], hidden, constant_values=np.nan)
            x = torch.from_numpy(values).to(self.flow.axes.bounds.device)
            if any(formula.child == self.j for formula in self.table.formulas):
                yield from ((places[rows], own) for rows, own in self._by_formula(given, x))
                continue
            is_usual = self._is_usual(values)
            for rows, intervals in predict_node(self.flow, self.j, x, resolution, self.seed):
                first, last = (
                    self._decode(to_numpy(end.T), is_usual[rows]) for end in intervals[:2]
                )
                ends = np.minimum(first, last), np.maximum(first, last)
                yield places[rows], self._histogram(*ends, to_numpy(intervals.mass.T))

    def snap(self, numbers: NDArray) -> NDArray:
        """Move numbers onto the column's grid."""
        if (column := self.table.columns[self.j]) is None:
            return numbers
        sign = np.sign(numbers) if column.declared == "symmetric" else 1
        snapped = column.snap((numbers * sign).ravel()).reshape(numbers.shape)
        return (np.rint(snapped) if self.table.is_whole(self.j) else snapped) * sign

    def _resolution(self, purpose: Purpose) -> Resolution:
        if (column := self.table.columns[self.j]) is None:
            return Resolution(0, np.empty(0))
        # The values at which decoding jumps or turns.
        breaks = np.r_[column.usual, column.squeeze.images if column.squeeze else []]
        breaks = column.warp(breaks[np.isfinite(breaks)])
        if purpose != "mean":
            # Only on a regular grid may one interval stand for several bins.
            return Resolution(_KNOTS, breaks, purpose == "bins" or not column.ties.strict)
        is_rounded = column.ties.step or len(column.ties.edges) or self.table.is_whole(self.j)
        if is_rounded or not (column.is_plain and column.warp.is_linear):
            return Resolution(_MEAN_KNOTS, breaks)
        low, high = column.warp(np.clip(column.usual, *column.bounds)).clip(-1e30, 1e30)
        return Resolution(_MEAN_KNOTS, breaks, linear=(low, high))

    def _histogram(self, lower: NDArray, upper: NDArray, mass: NDArray) -> Histogram:
        if (column := self.table.columns[self.j]) is None:
            return Histogram(lower, upper, mass)
        if column.declared == "symmetric":
            lower, upper = np.hstack([-upper, lower]), np.hstack([-lower, upper])
            mass = np.hstack([mass, mass]) / 2
        grid = (1.0, 0.0) if self.table.is_whole(self.j) else (0.0, 0.0)
        ties = column.ties
        return Histogram(lower, upper, mass, *((ties.step, ties.origin) if ties.step else grid))

    def _decode(self, values: NDArray, is_usual: NDArray) -> NDArray:
        """Do as for draws, but leave a symmetric column without its sign."""
        if (column := self.table.columns[self.j]) is None:
            return values
        numbers = np.empty(values.shape)
        for usual in np.unique(is_usual).tolist():
            own = column.decode(values[is_usual == usual].ravel(), snap=True, usual=usual)
            numbers[is_usual == usual] = own.reshape(-1, values.shape[1])
        return np.rint(numbers) if self.table.is_whole(self.j) else numbers

    def _is_usual(self, values: NDArray) -> NDArray:
        """Return the rows whose blanket is within the training ranges, as their answers are."""
        matters = read_blanket(self.flow.structure, self.j, np.isnan(values))[1]
        low, high = self._ranges
        own = values[:, : len(low)]
        return ~(((own < low) | (own > high)) & matters[:, : len(low)]).any(axis=1)

    def _by_formula(self, numbers: NDArray, x: torch.Tensor) -> Iterator[tuple[NDArray, Histogram]]:
        """Yield a formula's result where its inputs are known, and else that of their draws."""
        table, missing, rng = self.table, np.isnan(numbers), np.random.default_rng(self.seed)
        free = missing & np.isin(np.arange(missing.shape[1]), [f.child for f in table.formulas])
        table.enforce(result := numbers.copy(), free)
        is_known = ~np.isnan(result[:, self.j])
        if is_known.any():
            yield np.flatnonzero(is_known), self._points(result[is_known, self.j, None])
        waiting = np.flatnonzero(~is_known)
        step = max(CHUNK_VALUES // (_FORMULA_DRAWS * x.shape[1]), 1)
        for rows in (waiting[first : first + step] for first in range(0, len(waiting), step)):
            draws = complete(
                self.flow, x[rows], _FORMULA_DRAWS, KeyedNoise.of_rows(x[rows], self.seed)
            )
            given = numbers[rows].repeat(_FORMULA_DRAWS, axis=0)
            drawn = table.decode(to_numpy(draws.flatten(0, 1)[:, : len(given.T)]), rng, usual=True)
            table.enforce(result := np.where(np.isnan(given), drawn, given), np.isnan(given))
            yield rows, self._points(result[:, self.j].reshape(len(rows), -1))

    def _points(self, numbers: NDArray) -> Histogram:
        return self._histogram(numbers, numbers, np.full(numbers.shape, 1 / numbers.shape[1]))

    @cached_property
    def _ranges(self) -> NDArray:
        """The least and the greatest value of each column in training."""
        columns = self.table.columns
        return np.array([c.warp(np.array(c.seen)) if c else [-np.inf, np.inf] for c in columns]).T
