"""Keep a known network's posterior honest: corrections, refusals and a check by simulation."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.stats import kstest
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from sklearn_grf.estimators._base import Chunk, draw_seed, to_numpy
from sklearn_grf.estimators._latent import PosteriorMixin
from sklearn_grf.estimators._parameters import documented
from sklearn_grf.fitting import Domain, known_joint
from sklearn_grf.nn.latent import corrected
from sklearn_grf.nn.noise import Noise

# A value is far if it lies beyond the training range by this share of that range's length, or by
# twice that before any logarithm. A table of not many more rows than this gets a wider margin.
_FAR, _FEW_ROWS = 0.5, 20


class CalibrationMixin(PosteriorMixin):
    """Adds `posterior_ranks` and `check_calibration`, and corrects or refuses each row."""

    log_joint: Any
    extrapolate: bool
    _read_y: Callable[..., NDArray]

    @documented
    def posterior_ranks(
        self, X: Any, y: Any, n_samples: int = 199, random_state: Any = None
    ) -> NDArray:
        """Return where each simulated latent falls among its row's posterior draws, from 0 to 1.

        Under a right posterior these ranks are uniform (Talts et al., 2018).

        Parameters
        ----------
        $X
        y : array-like or frame of shape (n_rows, n_latent)
            The latents that the rows were simulated with, as in `fit`, but new.
        n_samples : int, default=199
            The number of draws for each row.
        $random_state

        Returns
        -------
        ndarray of shape (n_rows, n_latent)
        """
        seed, truth = draw_seed(random_state), self._read_y(y, self._checked(X))[:, None]
        draws = self.sample_posterior(X, n_samples, seed)
        below, equal = (draws < truth).sum(axis=1), (draws == truth).sum(axis=1)
        return (below + np.random.default_rng(seed).random(below.shape) * (equal + 1)) / (
            n_samples + 1
        )

    @documented
    def check_calibration(self, X: Any, y: Any, random_state: Any = None) -> pd.DataFrame:
        """Test the posterior on new simulations, by simulation-based calibration.

        A posterior that ignores the rows would pass too, so read `score` beside it.

        Parameters
        ----------
        $X
        y : array-like or frame of shape (n_samples, n_latent)
            As for `posterior_ranks`.
        $random_state

        Returns
        -------
        pandas.DataFrame
            For each latent, the share of the rows that central 50% and 90% intervals cover, and
            the p-value of Kolmogorov and Smirnov's test that its ranks are uniform.
        """
        ranks = self.posterior_ranks(X, y, random_state=random_state)
        covered = {f"coverage_{k}": (np.abs(ranks - 0.5) < k / 200).mean(axis=0) for k in (50, 90)}
        p_value = kstest(ranks, "uniform", axis=0).pvalue
        return pd.DataFrame({**covered, "p_value": p_value}, self.latent_names_)

    def _set_domain(self, numbers: NDArray) -> None:
        self._domain, self._is_weighted = Domain.of(self._table.standardize(numbers)), True

    def _weighted_latents(
        self, module: Any, chunk: Chunk, n_draws: int, noise: Noise, antithetic: bool = False
    ) -> tuple[Tensor, Tensor]:
        is_far = self._find_far(chunk) if self._is_weighted else None
        if is_far is None or self.log_joint is None or self.log_joint is lost_log_joint:
            if is_far is not None and is_far.any() and not self.extrapolate:
                raise ValueError(self._describe_far(chunk, is_far))
            return super()._weighted_latents(module, chunk, n_draws, noise, antithetic)
        draws = module.posterior.draw(chunk.values, n_draws, noise, antithetic=antithetic)
        joint = known_joint(self.log_joint, self._table, self._latents)
        doubted = torch.as_tensor(is_far.any(axis=1), device=draws.z.device)
        z, weights, is_poor = corrected(draws, joint, raw_numbers(chunk), doubted, noise)
        if rows := (chunk.rows.start + is_poor.nonzero()[:, 0]).tolist():
            warnings.warn(
                f"The posteriors of the rows at positions {rows[:5]}, of {len(rows)} in all, could "
                "not be corrected, and may be poor. Fit to more rows that are like them.",
                ConvergenceWarning,
                stacklevel=6,
            )
        return z, weights

    def _find_far(self, chunk: Chunk) -> NDArray:
        """Mark the values that are beyond training, and in a last column the rows that are."""
        limit, table, far = _FAR + _FEW_ROWS / self._n_rows_seen, self._table, []
        each = zip(chunk.numbers.T, table.columns, table.layout.categories, strict=True)
        for x, column, categories in each:
            if column is None:
                far.append(x >= len(categories or ()))
                continue
            (low, high), is_as_given = (
                column.seen,
                not column.squeeze and column.type != "symmetric",
            )
            is_beyond = np.maximum(low - x, x - high) > 2 * limit * (high - low)
            far.append((column.excess(x) > limit) | (is_beyond & is_as_given))
        return np.column_stack([*far, self._domain.distance(to_numpy(chunk.values)) > 1])

    def _describe_far(self, chunk: Chunk, is_far: NDArray) -> str:
        row, j = np.argwhere(is_far)[0]
        cause = "its values do not go together as they did in any training row"
        if j < self.n_features_in_:
            label, column = self._table.layout.labels[j], self._table.columns[j]
            cause = f"its category of {label!r} did not occur in training"
            if column:
                value, (low, high) = chunk.numbers[row, j], column.seen
                cause = f"{label!r} is {value:g}, and training saw {low:g} to {high:g}"
        return (
            f"The posterior of the row at position {chunk.rows.start + row} cannot be trusted: "
            f"{cause}. Fit to simulations that cover it, give log_joint so that it can be "
            "corrected, or set extrapolate=True to take the network's guess."
        )


def raw_numbers(chunk: Chunk) -> Tensor:
    """Return rows as `log_joint` takes them."""
    return chunk.values.new_tensor(np.array(chunk.numbers), dtype=torch.float64)


def lost_log_joint(nodes: Any) -> Any:
    """Stand in for the function of a model that was loaded without it."""
    raise ValueError(
        "This model was fitted with log_joint, which is code, and a model file holds none. Supply "
        "it again: sklearn_grf.load(path, log_joint=...)."
    )
