"""A variational autoencoder whose prior, decoder and posterior follow a Bayesian network."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from sklearn_grf.estimators._base import Chunk, GraphicalEstimator, to_numpy
from sklearn_grf.estimators._imputation import ImputationMixin
from sklearn_grf.estimators._latent import PosteriorMixin
from sklearn_grf.estimators._parameters import check_choice, check_count, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.estimators._streaming import StreamingMixin
from sklearn_grf.fitting import activity, fit_autoencoder, train_autoencoder
from sklearn_grf.graph import collapsible_latents, confounded_children
from sklearn_grf.nn.densities import N_PARTICLES, NetworkDensity
from sklearn_grf.nn.flows import FLOWS, factorises
from sklearn_grf.nn.inference import condition
from sklearn_grf.nn.latent import BOUNDS, N_COMPONENTS, Autoencoder, make_model
from sklearn_grf.nn.noise import KeyedNoise, Noise
from sklearn_grf.table import Data, Layout, Table, find_label
from sklearn_grf.training import Trainer

#: The closed-form start costs the cube of the number of nodes.
MAX_NODES = 3000

# The thesis's threshold of activity.
_INACTIVE = 0.01
# An expected row is the mean of this many stratified draws.
_DECODE_DRAWS = 64


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class SIReNVAE(PosteriorMixin, ImputationMixin, StreamingMixin, GraphicalEstimator):
    """A Bayesian network with hidden nodes, learnt from the graph and the observed columns.

    A learnt latent is identified at best up to a monotone map, and one with a single child not
    at all. It has a scale near 1, before any declared support is applied.

    Parameters
    ----------
    $dag
    $latent
    n_components : int, default=2
        The number of latents where ``dag=None``. They are fully connected, and are the only
        parents of every column.
    prior : {"nodewise", "normal", "grf", "affine", "monotonic", "continuous"}, default="nodewise"
        The flow of the latents, or "normal" for independent standard ones. Missing values and
        queries need "nodewise", with a built-in decoder.
    posterior : str, default="nodewise"
        Likewise the flow on the inverted graph, or "normal" for the plain VAE's encoder.
    decoder : {"mixture", "gaussian"} or torch.nn.Module, default="mixture"
        Each column's distribution given its parents. With "gaussian" or a module, a column of
        zeros and ones is Bernoulli. A module, which is copied, maps the latents to one logit or
        standardised mean per column, optionally followed by one log-scale per column.
    $column_types
    objective : {"dreg", "iwae", "elbo"}, default="dreg"
        The bound to train on. "dreg" is the importance-weighted bound, with a steadier gradient.
    n_importance_samples : int, default=5
        The number of draws per row in training.
    n_score_samples : int, default=50
        The number of draws per row in `score_samples`, whatever the objective.
    warmup_epochs : int, default=0
        The number of epochs over which the weight of the latents' divergence rises to 1, which
        counters collapse where `prior` or `posterior` is not "nodewise".
    warmup_nodes : "auto", "all" or list, default="auto"
        The latents to warm up. "auto" takes those with no observed child, and roots that share
        a child.
    $half_life
    $training

    Attributes
    ----------
    latent_names_ : list
        The hidden nodes, in the order of the columns of `transform`.
    inverse_dag_ : networkx.DiGraph
        The graph along which the posterior factorises.
    activity_ : ndarray of shape (n_latent,)
        The share of each latent's variance that the columns explain, Var(E[z | x]) / Var(z).
    inactive_latents_ : list
        The latents that have collapsed: their activity is at most 0.01.
    $fitted

    Examples
    --------
    >>> from sklearn_grf import SIReNVAE
    >>> from sklearn_grf.datasets import make_arithmetic_circuit2
    >>> data = make_arithmetic_circuit2(100, random_state=0)
    >>> X = data.frame[data.observed]
    >>> vae = SIReNVAE(data.dag, max_epochs=3, random_state=0).fit(X)
    >>> vae.latent_names_, vae.transform(X).shape
    (['z0', 'z1', 'z2', 'z3', 'z4'], (100, 5))
    """

    latent: Any = None
    n_components: int = 2
    prior: str = "nodewise"
    posterior: str = "nodewise"
    decoder: Any = "mixture"
    objective: str = "dreg"
    n_importance_samples: int = 5
    n_score_samples: int = 50
    warmup_epochs: int = 0
    warmup_nodes: Any = "auto"

    _missing_advice = (
        'Missing values need prior="nodewise" and a built-in decoder; else impute first.'
    )
    _network_advice = 'Use prior="nodewise" with a built-in decoder.'

    @documented
    def score_samples(self, X: Any, intervened: Any = None) -> NDArray:
        """Estimate the log-density of each row, by importance sampling.

        The estimate is a lower bound in expectation, and rises with `n_score_samples`. A row
        with missing values is integrated by sequential Monte Carlo instead.

        Parameters
        ----------
        $X
        $intervened

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._checked(X)
        check_count("n_score_samples", self.n_score_samples)
        mask = self._intervened(X, intervened)
        mask = np.broadcast_to(False, X.shape) if mask is None else mask

        def evidence(module: Autoencoder, chunk: Chunk) -> NDArray:
            x, noise = chunk.values, KeyedNoise.of_rows(chunk.values, self._seed)
            was_set = np.pad(mask[chunk.rows], ((0, 0), (0, len(self.latent_names_))))
            scored = x.new_tensor(~was_set)
            n_draws, own = int(self.n_score_samples), scored[:, : x.shape[1]]
            scores = module.evidence(
                x.nan_to_num(0), "iwae", n_draws, noise, scored=own if was_set.any() else None
            )
            if (partial := x.isnan().any(1)).any():
                density = NetworkDensity(self._network("A missing value", x.dtype))
                terms = density.log_prob(
                    self._padded(x[partial]), self._seed, was_set[to_numpy(partial)]
                )
                scores[partial] = (terms * scored[partial]).sum(1)
            return to_numpy(scores) + (chunk.log_jacobian * ~mask[chunk.rows]).sum(axis=1)

        return self._evaluate(X, evidence, self._cost(self.n_score_samples))

    def inverse_transform(self, X: Any) -> Any:
        """Return the row that is expected for given latents: means, and likeliest categories.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latent)
            The latents, as from `transform`.

        Returns
        -------
        array or frame of shape (n_samples, n_features)
            A frame of the kind and dtypes that `fit` saw, else an array.
        """
        check_is_fitted(self)
        table, rng = self._table, np.random.default_rng(self._seed)
        # All rows share one stratified set of draws, so the result is smooth in the latents.
        strata = (np.arange(_DECODE_DRAWS) + 0.5) / _DECODE_DRAWS
        shared = rng.permuted(np.tile(strata, (2, self.n_features_in_, 1)), axis=2)

        def decode(module: Autoencoder, latents: Tensor) -> NDArray:
            z = torch.from_numpy(self._latents.encode(to_numpy(latents))[0]).to(latents)
            uniform, second = torch.from_numpy(shared).to(z).mT
            noise = (u.repeat(len(z), 1) for u in (uniform, torch.special.ndtri(second)))
            values = module.model.decode(z.repeat_interleave(_DECODE_DRAWS, 0), *noise)
            drawn = table.decode(to_numpy(values), rng, usual=True).T
            by_row = drawn.reshape(len(drawn), -1, _DECODE_DRAWS)
            return np.column_stack([table.typical(j, own) for j, own in enumerate(by_row)])

        return self._transform_back(X, self.latent_names_, decode, _DECODE_DRAWS)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in ("prior", "posterior"):
            check_choice(name, getattr(self, name), [*FLOWS, "normal"])
        if not isinstance(self.decoder, nn.Module):
            check_choice("decoder, if not a torch module,", self.decoder, ("mixture", "gaussian"))
        check_choice("objective", self.objective, BOUNDS)
        for name in ("n_components", "n_importance_samples", "n_score_samples"):
            check_count(name, getattr(self, name))
        check_count("warmup_epochs", self.warmup_epochs, least=0)
        if not isinstance(self.warmup_nodes, list | tuple | set):
            check_choice("warmup_nodes, if not a list,", self.warmup_nodes, ("auto", "all"))

    def _takes_missing(self) -> bool:
        parts = getattr(self, "_parts", None) or self._name_parts()
        return factorises(parts["prior"]) and parts["decoder"] != "module"

    def _name_parts(self) -> dict[str, str]:
        decoder = self.decoder if isinstance(self.decoder, str) else "module"
        return {"prior": self.prior, "posterior": self.posterior, "decoder": decoder}

    def _bind(self, dag: Any, labels: list | None, n_columns: int, y: Any) -> None:
        names = _fresh_names(self.n_components, labels or [])
        self._bind_latent(dag, labels, n_columns, names, known=False)
        if len(self.dag_) > MAX_NODES:
            raise ValueError(
                f"The graph has {len(self.dag_):,} nodes, above SIReNVAE's limit of "
                f"{MAX_NODES:,}. Fit its parts on their own, or use fewer columns."
            )
        self._parts, self._latents = self._name_parts(), Table.of_latents(self._supports())

    def _learn(self, layout: Layout, data: Data) -> None:
        if self._parts["decoder"] != "mixture":
            layout = layout.with_binary_columns(data.values[data.weight > 0])
        super()._learn(layout, data)

    def _build(self) -> Autoencoder:
        configuration, parts = self._configuration(), self._parts
        decoder = self.decoder if parts["decoder"] == "module" else parts["decoder"]
        model = make_model(self.dag_, self._table.axes(), parts["prior"], decoder, *configuration)
        posterior = self._new_posterior(
            parts["posterior"], *configuration, n_components=N_COMPONENTS
        )
        return Autoencoder(model, posterior)

    def _fit_module(self, data: Data, trainer: Trainer) -> Autoencoder:
        self._train(module := self._placed(self._build()), fit_autoencoder, data, trainer)
        return module

    def _train_further(self, data: Data, trainer: Trainer) -> None:
        self._train(self.module_, train_autoencoder, data, trainer)

    def _train(self, module: Autoencoder, fit: Callable, data: Data, trainer: Trainer) -> None:
        names, data = self.latent_names_, self._standardized(data)
        module.bound, module.n_draws = self.objective, int(self.n_importance_samples)
        if isinstance(self.warmup_nodes, str):
            warm = names if self.warmup_nodes == "all" else collapsible_latents(self.dag_, names)
        else:
            warm = [find_label(name, names, "warmup_nodes", "latent") for name in self.warmup_nodes]
        module.warm, module.warmup_epochs = [name in warm for name in names], self.warmup_epochs
        fit(module, data, trainer)
        self.activity_ = activity(module, data, trainer)
        is_active = zip(names, self.activity_ > _INACTIVE, strict=True)
        self.inactive_latents_ = [name for name, active in is_active if not active]

    def _draw_latents(
        self, module: Any, x: Tensor, n_draws: int, noise: Noise, antithetic: bool = False
    ) -> Tensor:
        z = module.posterior.sample(x.nan_to_num(0), n_draws, noise[:], antithetic)
        if (partial := x.isnan().any(1)).any():
            rows, size = self._padded(x[partial]), max(n_draws, N_PARTICLES // 2)
            answer = condition(module.model.flow, rows, size, noise[partial], n_draws=n_draws)
            z[partial] = answer.draws[..., x.shape[1] :]
        return z

    def _nodes(self) -> Table:
        return self._table.joined(self._latents)

    def _query(self, evidence: Any, do: Any, seed: int) -> Query:
        query, columns = super()._query(evidence, do, seed), self._table.layout.labels
        for node in (columns[j] for j in query.do if j < len(columns)):
            for child, link in confounded_children(self.dag_, self.latent_names_, node).items():
                raise ValueError(
                    f"The effect of do({node!r}) is not identified: hidden common causes link it "
                    f"to its child {child!r} ({link}), so models that fit the data equally well "
                    "disagree about it. Measure such a cause, or a node between the two."
                )
        return query


def _fresh_names(count: int, taken: list[Hashable]) -> list[str]:
    prefix = "z"
    while any(f"{prefix}{i}" in taken for i in range(count)):
        prefix += "_"
    return [f"{prefix}{i}" for i in range(count)]
