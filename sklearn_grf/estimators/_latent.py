"""What the estimators with hidden nodes share: naming latents, and reading their posterior."""

from collections.abc import Hashable, Mapping
from itertools import combinations, product
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_grf.estimators._base import Chunk, Mixin, draw_seed, to_numpy
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.graph import Structure, bind_latent, check_size, invert_dag
from sklearn_grf.nn.latent import Posterior, make_posterior
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise, Noise
from sklearn_grf.table import Table, check_type

# A posterior mean is that of this many draws, in antithetic pairs.
_MEAN_DRAWS = 64


class PosteriorMixin(TransformerMixin, Mixin):
    """The methods of an estimator whose `module_` has a `posterior`."""

    latent: Any
    latent_names_: list
    _latents: Table

    @documented
    def transform(self, X: Any) -> NDArray:
        """Return the posterior mean of each latent.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples, n_latent)
            In the order of `latent_names_`.
        """
        return self._posterior_means(X)

    def _posterior_means(self, X: Any) -> NDArray:
        def mean(module: Any, chunk: Chunk) -> NDArray:
            noise = KeyedNoise.of_rows(chunk.values, self._seed)
            z = self._draw_latents(module, chunk.values, _MEAN_DRAWS, noise, antithetic=True)
            return self._decode_latents(z).mean(axis=1)

        return self._evaluate(self._checked(X), mean, self._cost(_MEAN_DRAWS))

    @documented
    def sample_posterior(self, X: Any, n_samples: int = 1, random_state: Any = None) -> NDArray:
        """Draw the latents for each row.

        Parameters
        ----------
        $X
        n_samples : int, default=1
            The number of draws for each row.
        $random_state

        Returns
        -------
        ndarray of shape (n_rows, n_samples, n_latent)
        """
        X = self._checked(X)
        check_count("n_samples", n_samples)
        noise = FreshNoise(draw_seed(random_state), self._device())

        def draws(module: Any, chunk: Chunk) -> NDArray:
            return self._decode_latents(self._draw_latents(module, chunk.values, n_samples, noise))

        return self._evaluate(X, draws, self._cost(n_samples))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the names of the latents, which are the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(list(map(str, self.latent_names_)), dtype=object)

    def _draw_latents(
        self, module: Any, x: Tensor, n_draws: int, noise: Noise, antithetic: bool = False
    ) -> Tensor:
        return module.posterior.sample(x, n_draws, noise, antithetic)

    def _decode_latents(self, z: Tensor) -> NDArray:
        values = to_numpy(z.flatten(0, 1))
        return self._latents.decode(values, np.random.default_rng(0), snap=False).reshape(z.shape)

    def _bind_latent(
        self, dag: Any, labels: list | None, n_columns: int, default_names: list, known: bool
    ) -> None:
        """Set the graphs and the latents' names. `default_names` serve where there is no graph."""
        latent = self.latent
        if dag is None:
            latent = default_names if latent is None else latent
            n_edges = len(latent) * (2 * n_columns + len(latent) - 1) // 2
            check_size(n_edges, f"dag=None with {len(latent):,} latents")
            dag = nx.DiGraph(
                [*combinations(latent, 2), *product(latent, labels or range(n_columns))]
            )
        self.dag_, self.latent_names_ = bind_latent(dag, labels, n_columns, latent, known)
        self.inverse_dag_ = invert_dag(self.dag_, self.latent_names_)

    def _supports(self) -> dict[Hashable, Any]:
        """Return each latent's declared support, as a column type."""
        declared = self.latent if isinstance(self.latent, Mapping) else {}
        checked = {
            name: check_type(
                declared.get(name) or "real", f"latent[{name!r}]", ("real", "positive")
            )
            for name in self.latent_names_
        }
        return {name: "continuous" if kind == "real" else kind for name, kind in checked.items()}

    def _new_posterior(self, kind: str, *configuration: Any, **options: Any) -> Posterior:
        structure = Structure.from_dag(
            self.inverse_dag_, self.latent_names_, self._table.layout.labels
        )
        axes = self._table.axes()
        return make_posterior(kind, structure, axes, *configuration, **options)
