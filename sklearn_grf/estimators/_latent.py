"""What the estimators with hidden nodes share: naming latents, and reading their posterior."""

from collections.abc import Hashable, Mapping
from itertools import combinations, product
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_grf.estimators._base import Chunk, Mixin, draw_seed, to_numpy
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.graph import Structure, bind_latent, check_size
from sklearn_grf.nn.latent import Posterior, make_posterior, resample
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise, Noise
from sklearn_grf.table import Table, check_type

# A posterior mean is that of this many draws, in antithetic pairs. Counting classes takes more.
_MEAN_DRAWS, _CLASS_DRAWS = 64, 512
# Draws are chosen from at least this many weighted ones, and from so many for each.
_LEAST_POOL, _POOL_PER_DRAW = 64, 2


class PosteriorMixin(TransformerMixin, Mixin):
    """The methods of an estimator whose `module_` has a `posterior`."""

    latent: Any
    latent_names_: list
    _latents: Table
    #: Whether posterior draws are corrected by the joint. In files of format 1 they are not.
    _is_weighted = False

    @documented
    def transform(self, X: Any) -> NDArray:
        """Return the posterior mean of each latent, and the probability of each hidden class.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples, n_latent)
            In the order of `latent_names_`, with one column for each value of a discrete latent.
        """
        return self._posterior_means(X)

    def _posterior_means(self, X: Any) -> NDArray:
        X = self._checked(X)
        n_draws = _CLASS_DRAWS if self.module_.posterior.has_classes else _MEAN_DRAWS

        def mean(module: Any, chunk: Chunk) -> NDArray:
            noise = KeyedNoise.of_rows(chunk.values, self._seed)
            z, weights = self._weighted_latents(module, chunk, n_draws, noise, antithetic=True)
            latents = np.moveaxis(self._decode_latents(z), 2, 0)
            parts = [
                own[..., None] if codes is None else own[..., None] == codes
                for own, codes in zip(latents, self._latents.layout.categories, strict=True)
            ]
            return (to_numpy(weights)[:, None] @ np.concatenate(parts, 2, dtype=float))[:, 0]

        return self._evaluate(X, mean, self._cost(n_draws))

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
            A discrete latent comes as its code.
        """
        X = self._checked(X)
        check_count("n_samples", n_samples)
        noise = FreshNoise(draw_seed(random_state), self._device())

        def draws(module: Any, chunk: Chunk) -> NDArray:
            return self._decode_latents(self._draw_latents(module, chunk, n_samples, noise))

        return self._evaluate(X, draws, self._cost(_pool(n_samples)))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the names of the columns of `transform`: the latents, and "kind_0" for a class.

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
        return np.array(list(map(str, self._output_names())), dtype=object)

    def _output_names(self) -> list:
        names: list = []
        for name, codes in zip(self.latent_names_, self._latents.layout.categories, strict=True):
            names += [name] if codes is None else [f"{name}_{code}" for code in codes]
        return names

    def _weighted_latents(
        self, module: Any, chunk: Chunk, n_draws: int, noise: Noise, antithetic: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return about `n_draws` draws for each row, and their weights, which sum to one."""
        z = module.posterior.sample(chunk.values, n_draws, noise, antithetic)
        return z, torch.full_like(z[..., 0], 1 / n_draws)

    def _draw_latents(self, module: Any, chunk: Chunk, n_draws: int, noise: Noise) -> Tensor:
        weighted = self._weighted_latents(module, chunk, _pool(n_draws), noise)
        return resample(*weighted, int(n_draws), noise)

    def _decode_latents(self, z: Tensor) -> NDArray:
        values = to_numpy(z.flatten(0, 1))
        return self._latents.decode(values, np.random.default_rng(0), snap=False).reshape(z.shape)

    def _bind_latent(
        self, dag: Any, labels: list | None, n_columns: int, default_names: list, known: bool
    ) -> None:
        """Set the graph and the latents' names. `default_names` serve where there is no graph."""
        latent = self.latent
        if dag is None:
            latent = default_names if latent is None else latent
            n_edges = len(latent) * (2 * n_columns + len(latent) - 1) // 2
            check_size(n_edges, f"dag=None with {len(latent):,} latents")
            dag = nx.DiGraph(
                [*combinations(latent, 2), *product(latent, labels or range(n_columns))]
            )
        self.dag_, self.latent_names_ = bind_latent(dag, labels, n_columns, latent, known)

    def _supports(self) -> dict[Hashable, Any]:
        """Return each latent's declared support, as a column type or a number of classes."""
        declared = self.latent if isinstance(self.latent, Mapping) else {}
        checked = {
            name: _check_support(declared.get(name), f"latent[{name!r}]")
            for name in self.latent_names_
        }
        return {name: "continuous" if kind == "real" else kind for name, kind in checked.items()}

    def _new_posterior(
        self, kind: str, n_given: int, *configuration: Any, **options: Any
    ) -> Posterior:
        """Build the posterior of the nodes after the first `n_given`."""
        nodes, axes = (
            list(self.dag_),
            self._table.axes() + Table.of_latents(self._supports()).axes(),
        )
        structure = Structure.from_dag(self.inverse_dag_, nodes[n_given:], nodes[:n_given])
        return make_posterior(
            kind, structure, axes[:n_given], *configuration, latent_axes=axes[n_given:], **options
        )


def _pool(n_draws: int) -> int:
    return max(_LEAST_POOL, _POOL_PER_DRAW * int(n_draws))


def _check_support(declared: Any, where: str) -> Any:
    if isinstance(declared, Integral):
        check_count(f"{where}, as a number of classes,", declared)
        return int(declared)
    return check_type(
        declared or "real", f"{where}, if not a number of classes,", ("real", "positive")
    )


def fresh_names(count: int, taken: list[Hashable]) -> list[str]:
    """Return names for latents that no column has."""
    prefix = "z"
    while any(f"{prefix}{i}" in taken for i in range(count)):
        prefix += "_"
    return [f"{prefix}{i}" for i in range(count)]
