"""What the estimators whose nodes each have a distribution share: filling missing values."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from sklearn_grf.estimators._base import to_numpy
from sklearn_grf.estimators._conditional import ConditionalMixin
from sklearn_grf.estimators._generative import GenerativeMixin
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.nn.inference import complete
from sklearn_grf.nn.noise import KeyedNoise
from sklearn_grf.table import overwrite

# An imputed mean is that of this many draws.
_MEAN_DRAWS = 128


class ImputationMixin(ConditionalMixin, GenerativeMixin):
    """Adds `impute`, for a model that is a Bayesian network."""

    @documented
    def impute(self, X: Any, n_draws: int | None = None, random_state: Any = None) -> Any:
        """Fill the missing values, given the rest of their row.

        Parameters
        ----------
        $X
        n_draws : int, default=None
            None fills a number with its conditional mean, moved onto the column's grid, and a
            category with the likeliest one. A count asks for that many tables of joint draws,
            for multiple imputation. Rows that are alike get independent draws.
        random_state : int or RandomState, default=None
            Seeds the draws. None takes the model's seed, so that a call can be repeated.

        Returns
        -------
        array or frame like X, or a list of `n_draws` of them
            Known values are unchanged.
        """
        X = self._checked(X)
        self._network("impute")
        check_count("n_draws", n_draws, optional=True)
        seed = self._seed_for(random_state)
        rng, size, table = np.random.default_rng(seed), int(n_draws or _MEAN_DRAWS), self._table
        occurrence = self._occurrences(X) if n_draws else None
        parts, masks = [], []
        for chunk in self._chunks(X, repeats=self._cost(max(size // 4, 1))):
            missing = np.isnan(chunk.numbers)
            rows = missing.any(axis=1)
            x = self._padded(chunk.values[rows])
            noise = KeyedNoise.of_rows(x, seed)
            noise = noise if occurrence is None else noise.fork(occurrence[chunk.rows][rows])
            draws = to_numpy(complete(self._network("impute", x.dtype), x, size, noise))
            filled = np.repeat(chunk.numbers[None].astype(np.float64), n_draws or 1, axis=0)
            for j in np.flatnonzero(missing.any(axis=0)).tolist():
                values = draws[missing[rows, j], :, j]
                numbers = table.decode_column(j, values.ravel(), rng, snap=True, usual=True)
                numbers = numbers.reshape(values.shape)
                filled[:, missing[:, j], j] = numbers.T if n_draws else table.typical(j, numbers)
            for each in filled if table.formulas else ():
                table.enforce(each, missing)
            parts.append(filled)
            masks.append(missing)
        missing = np.concatenate(masks)
        tables = [
            overwrite(X, table.layout, each, missing) for each in np.concatenate(parts, axis=1)
        ]
        return tables if n_draws else tables[0]

    def _padded(self, x: Tensor) -> Tensor:
        """Add any latents to rows, as missing values."""
        return pad(x, (0, len(self.dag_) - x.shape[1]), value=np.nan)
