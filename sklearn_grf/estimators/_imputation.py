"""What the estimators whose nodes each have a distribution share: filling missing values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from sklearn_grf.estimators._base import to_numpy
from sklearn_grf.estimators._conditional import ConditionalMixin
from sklearn_grf.estimators._generative import GenerativeMixin
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference import N_CANDIDATES, PARTICLES_PER_DRAW, choose_draws, condition
from sklearn_grf.nn.noise import KeyedNoise, Noise
from sklearn_grf.table import Data, Table, overwrite

# An imputed mean is that of this many evenly spread draws, from at least this many particles. What
# error is left adds about half a percent to that of the prediction itself.
_MEAN_DRAWS, _PARTICLES = 128, 64
# Rows are taken in parts with about this many draws of missing values, which bounds memory.
_MAX_DRAWS = 2**22


class ImputationMixin(ConditionalMixin, GenerativeMixin):
    """Adds `impute`, for a model that is a Bayesian network."""

    # For each node, the rows that informed it. None for a model from a file of format 1.
    _n_informative: list[float] | None = None

    @documented
    def impute(self, X: Any, n_draws: int | None = None, random_state: Any = None) -> Any:
        """Fill the missing values, given the rest of their row.

        Parameters
        ----------
        $X
        n_draws : int, default=None
            None fills a number with its conditional mean, which is not rounded, and a category
            with the likeliest one. A count asks for that many tables of joint draws, on the
            columns' grids, for multiple imputation. The tables also differ by the uncertainty of
            the fit, as Rubin's rules require. Rows that are alike get draws of their own.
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
        rng, table, parts, masks = np.random.default_rng(seed), self._table, [], []
        occurrence = self._occurrences(X) if n_draws else None
        for chunk in self._chunks(X, repeats=self._cost(1)):
            missing, x = np.isnan(chunk.numbers), self._padded(chunk.values)
            noise = KeyedNoise.of_rows(x, seed)
            noise = noise if occurrence is None else noise.fork(occurrence[chunk.rows])
            filled = np.repeat(chunk.numbers[None].astype(np.float64), n_draws or 1, axis=0)
            flow = self._network("impute", x.dtype)
            for rows, j, values in self._draws(
                flow, x, missing, n_draws and int(n_draws), noise, seed
            ):
                numbers = table.decode_column(j, values.ravel(), rng, snap=True, usual=True)
                numbers = numbers.reshape(values.shape)
                filled[:, rows, j] = numbers.T if n_draws else _summary(table, j, numbers)
            for each in filled if table.formulas else ():
                table.enforce(each, missing, snap=bool(n_draws))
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

    def _note_rows(self, data: Data) -> None:
        super()._note_rows(data)
        total = data.weight.sum()
        share = dict(zip(self.dag_, data.weight @ data.observed / total, strict=False))
        self._n_informative = [
            total * share.get(node, 1) * min((share.get(j, 1) for j in parents), default=1)
            for node, parents in self.dag_.pred.items()
        ]

    def _draws(
        self,
        flow: NodewiseFlow,
        x: Tensor,
        missing: NDArray,
        n_tables: int | None,
        noise: Noise,
        seed: int,
    ) -> Iterator[tuple[NDArray, int, NDArray]]:
        """Yield rows that lack a column, that column, and their draws for tables or a mean."""
        counts = self._n_informative if n_tables else None
        n_draws = n_tables * (N_CANDIDATES if counts else 1) if n_tables else _MEAN_DRAWS
        size = max(PARTICLES_PER_DRAW * n_draws if n_tables else 0, _PARTICLES)
        incomplete, unknown = np.flatnonzero(missing.any(axis=1)), to_numpy(x.isnan())
        part = unknown[incomplete].sum(axis=1).cumsum() * n_draws // _MAX_DRAWS
        for rows in np.split(incomplete, np.flatnonzero(np.diff(part)) + 1):
            own = torch.as_tensor(rows, device=x.device)
            drawn = condition(
                flow, x[own], size, noise[own], n_draws=n_draws, distinct=bool(n_tables)
            ).values
            if counts:
                apart = noise[own].fork(torch.full_like(own, -1))
                drawn = choose_draws(flow, x[own], drawn, counts, seed, apart)
            values, (place, node) = to_numpy(drawn), np.nonzero(unknown[rows])
            for j in np.flatnonzero(missing[rows].any(axis=0)).tolist():
                yield rows[place[node == j]], j, values[node == j]


def _summary(table: Table, j: int, draws: NDArray) -> NDArray:
    """Return each row's mean, or its commonest category."""
    if (column := table.columns[j]) is None:
        return table.typical(j, draws)
    if column.declared == "symmetric":
        return np.zeros(len(draws))
    return draws.mean(axis=1).clip(draws.min(axis=1), draws.max(axis=1))  # exact if all agree
