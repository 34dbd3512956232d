"""Draws with missing values where the data have them."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.estimators._base import Mixin, batches
from sklearn_grf.fitting import Blanking, draw_missingness, fit_missingness
from sklearn_grf.table import CHUNK_VALUES, Data


class MissingnessMixin(Mixin):
    """Learns which values go missing, apart from the model of the values themselves."""

    # None for a model from a file of format 1.
    _missingness: list[Blanking] | None = None

    def _note_rows(self, data: Data) -> None:
        self._missingness = []
        if not data.observed.all():
            n_levels = [len(own or ()) for own in self._table.layout.categories]
            self._missingness = fit_missingness(self._standardized(data), n_levels)

    def _blank(self, numbers: NDArray, seed: int, kept: Collection[int] = ()) -> None:
        """Put NaN into drawn rows, but for the `kept` columns."""
        if self._missingness is None:
            raise ValueError(
                "missing=True needs to know which values were missing in training, and this "
                "model's file is from a version that did not record it. Fit the model again."
            )
        rng = np.random.default_rng([seed, len(numbers)])  # apart from the stream of the values
        for rows in batches(len(numbers), CHUNK_VALUES // numbers.shape[1]):
            values = self._table.standardize(numbers[rows])
            numbers[rows][draw_missingness(self._missingness, values, kept, rng)] = np.nan
