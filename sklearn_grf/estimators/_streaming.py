"""Learning from a table in chunks."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.estimators._generative import GenerativeMixin
from sklearn_grf.estimators._parameters import check_between, documented
from sklearn_grf.fitting import Stream
from sklearn_grf.table import Data, Layout

# Where earlier rows are gone, this many of the model's draws stand in for each, up to a limit.
_DRAWS_PER_ROW, _MAX_DRAWS = 4, 20_000
# Enough rows to compare a chunk with the fitted ones.
_WATCHED_ROWS = 1000
# Standardised values and scores are clipped to this range about their centre for that comparison.
_WATCHED_RANGE = 20.0


@dataclass(repr=False, eq=False, kw_only=True)
class StreamingMixin(GenerativeMixin):
    """Adds `partial_fit`."""

    half_life: float | None = None

    @documented
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        intervened: Any = None,
    ) -> Self:
        """Learn from one more chunk of rows. All rows count alike, in any order and chunks.

        The model keeps a fair sample of the rows in memory, and is fitted to it anew whenever the
        rows since the last fit differ from the earlier ones, or add a tenth to them. The sample is
        neither saved nor pickled. Where it is gone, as after `fit`, the model's own draws stand in.

        Parameters
        ----------
        $X
        $y
        $rows

        Returns
        -------
        self
        """
        self._check_parameters()
        rows = {"sample_weight": sample_weight, "groups": groups, "intervened": intervened}
        if self.__sklearn_is_fitted__():
            return self._atomically(lambda new: new._add_chunk(self._checked(X), rows))
        return self._atomically(lambda new: new._begin_stream(X, y, rows))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_between("half_life", self.half_life, 0, math.inf, also=(None,))

    def _begin_stream(self, X: Any, y: Any, rows: dict[str, Any]) -> None:
        data = self._start(X, y, rows)
        stream = Stream(data[:0]).extended(data, self.half_life, self._seed)
        self._stream = stream.refitted(self._statistics(stream.sample))

    def _add_chunk(self, X: Any, rows: dict[str, Any]) -> None:
        layout = _widened(self._table.layout.extended(X), X)
        chunk = self._read(layout, X, None, rows)
        stream = (self._stream or self._replayed()).extended(chunk, self.half_life, self._seed)
        if not stream.has_grown and self._table.covers(X, self._n_rows_seen):
            self._stream = stream = stream.watching(self._statistics(chunk))
            if not stream.has_drifted and layout == self._table.layout:
                self._n_rows_seen = float(stream.sample.weight.sum())
                return
        self._learn(layout, stream.sample)
        self._stream = stream.refitted(self._statistics(stream.sample))

    def _replayed(self) -> Stream:
        """Return a stream of the model's own draws, which stand in for the rows that it saw."""
        size = int(np.clip(_DRAWS_PER_ROW * self._n_rows_seen, _WATCHED_ROWS, _MAX_DRAWS))
        labels, numbers = self._table.layout.labels, self._draw_numbers(size, self._seed)
        if self._missingness:
            self._blank(numbers, self._seed)
        draws = Data.of(numbers, labels, self._n_rows_seen / size)
        return Stream(draws).refitted(self._statistics(draws))

    def _statistics(self, data: Data) -> NDArray:
        """Return the standardised values and the scores of a random choice of raw rows."""
        self.module_.cpu().eval()
        self._copies.clear()
        rows = np.random.default_rng(self._seed).permutation(np.flatnonzero(data.weight))
        numbers = data.values[rows[:_WATCHED_ROWS]]
        values, log_slope = self._table.encode(numbers)
        table = self._table.layout.write(numbers)
        scores = self.score_samples(table) - (log_slope * ~np.isnan(numbers)).sum(axis=1)
        statistics = np.column_stack([np.nan_to_num(values), scores / values.shape[1]])
        return statistics.clip(-_WATCHED_RANGE, _WATCHED_RANGE)


def _widened(layout: Layout, X: Any) -> Layout:
    """Give a column of integers the dtype that it has in X, if it holds fractions there."""
    later, has_fractions = Layout.outline(X, layout.labels), (layout.read(X) % 1 > 0).any(axis=0)
    is_whole = np.array([dtype.lower().startswith(("int", "uint")) for dtype in layout.dtypes])
    widen = has_fractions & is_whole & (later.library == layout.library)
    widen |= widen.any() and layout.library == "numpy"
    return replace(layout, dtypes=np.where(widen, later.dtypes, layout.dtypes).tolist())
