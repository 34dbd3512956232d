"""A variational autoencoder whose prior, decoder and posterior follow a Bayesian network."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from sklearn_grf.estimators._base import Chunk, GraphicalEstimator, to_numpy
from sklearn_grf.estimators._confounding import withheld_columns
from sklearn_grf.estimators._counterfactual import CounterfactualMixin
from sklearn_grf.estimators._imputation import ImputationMixin
from sklearn_grf.estimators._latent import fresh_names
from sklearn_grf.estimators._parameters import check_choice, check_count, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.estimators._reporting import ReportingMixin
from sklearn_grf.estimators._streaming import StreamingMixin
from sklearn_grf.fitting import fit_autoencoder, train_autoencoder, unwarp_within_classes
from sklearn_grf.graph import Structure, collapsible_latents, invert_dag
from sklearn_grf.nn.flows import FLOWS
from sklearn_grf.nn.latent import (
    BOUNDS,
    N_COMPONENTS,
    Autoencoder,
    make_model,
    makes_network,
    resample,
)
from sklearn_grf.nn.nodes import Axis
from sklearn_grf.nn.noise import KeyedNoise, Noise
from sklearn_grf.table import Data, Layout, Table, find_label
from sklearn_grf.training import Trainer

#: The closed-form start costs the cube of the number of nodes.
MAX_NODES = 3000

#: Every row is scored once for each combination of hidden classes.
MAX_COMBINATIONS = 256

# Up to this many rows no seed is used, since it would move a fit about as much as the rows do.
_SMALL_TABLE = 1000
# One draw of a row's latents is chosen from this many weighted ones.
_POOL = 32
# An expected row is the mean of this many stratified draws.
_DECODE_DRAWS = 64


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class SIReNVAE(
    ReportingMixin, ImputationMixin, CounterfactualMixin, StreamingMixin, GraphicalEstimator
):
    """A Bayesian network with hidden nodes, learnt from the graph and the observed columns.

    The fit starts from the best linear-Gaussian network, which no seed changes, and departs from
    it only where the rows give good evidence against it. A learnt latent is identified at best up
    to a monotone map, and one with a single child not at all. It has mean 0 and variance 1, before
    any declared support is applied, and rises with its anchor. With the default prior, a table of
    up to 1,000 rows gives the same fit for every `random_state`.

    Parameters
    ----------
    $dag
    $latent
    anchors : dict, default=None
        From a latent to the child that it rises with, by default its first in the order of the
        columns. Hidden classes are numbered by that child's mean, from the lowest.
    n_components : int, default=2
        The number of latents where ``dag=None``. They are fully connected, and are the only
        parents of every column.
    prior : {"nodewise", "normal", "grf", "affine", "monotonic", "continuous"}, default="nodewise"
        The flow of the latents, or "normal" for independent standard ones. Queries and hidden
        classes need "nodewise", with the decoder "mixture" or "gaussian".
    posterior : str, default="nodewise"
        Likewise the flow on the inverted graph, or "normal" for the plain VAE's encoder.
    decoder : {"mixture", "gaussian", "masked"} or torch.nn.Module, default="mixture"
        Each column's distribution given its parents. The first two have a small network for each
        column. "masked" is the thesis's: Gaussians, from one network that the graph masks. With
        any but "mixture", a column of zeros and ones is Bernoulli. A module, which is copied, maps
        the latents to one logit or standardised mean per column, optionally followed by one
        log-scale per column.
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
        The hidden nodes, in the order of the columns of `transform`. Hidden classes come first.
    inverse_dag_ : networkx.DiGraph
        The graph along which the posterior factorises, given the columns and any hidden classes.
    loadings_ : pandas.DataFrame
        A row for each edge, with its `parent` and `child`. `loading` is the standardised
        regression coefficient, and `std_error` its error, which is infinite where a linear model
        cannot identify it. `nonlinearity` is the share of the child's variance that the edge
        explains beyond a line. If the model is linear, `coefficient` and `coefficient_error` are
        in the columns' units, with each latent in those of its anchor.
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
    anchors: Any = None
    n_components: int = 2
    prior: str = "nodewise"
    posterior: str = "nodewise"
    decoder: Any = "mixture"
    objective: str = "dreg"
    n_importance_samples: int = 5
    n_score_samples: int = 50
    warmup_epochs: int = 0
    warmup_nodes: Any = "auto"

    _network_advice = 'Use prior="nodewise" with decoder="mixture" or "gaussian".'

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
            was_set, n_draws = mask[chunk.rows], int(self.n_score_samples)
            scored = x.new_tensor(~was_set) if was_set.any() else None
            scores = module.evidence(x.nan_to_num(0), "iwae", n_draws, noise, scored=scored)
            if (partial := x.isnan().any(1)).any():
                rows = to_numpy(partial)
                scores[partial] = module.partial_evidence(x[partial], self._seed, was_set[rows])
            return to_numpy(scores) + (chunk.log_jacobian * ~mask[chunk.rows]).sum(axis=1)

        return self._evaluate(X, evidence, self._cost(self.n_score_samples))

    def inverse_transform(self, X: Any) -> Any:
        """Return the row that is expected for given latents: means, and likeliest categories.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latent)
            The latents, and the probabilities of any hidden classes, as from `transform`.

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
        sizes = list(self.module_.classes)
        levels = [rng.permutation(strata)[:, None] for _ in sizes]

        def decode(module: Autoencoder, latents: Tensor) -> NDArray:
            *shares, rest = np.split(to_numpy(latents)[:, None], np.cumsum(sizes, dtype=int), 2)
            codes = [
                (own.cumsum(2)[..., :-1] < level * own.sum(2, keepdims=True)).sum(2, keepdims=True)
                for own, level in zip(shares, levels, strict=True)
            ]
            numbers = np.concatenate([*codes, rest.repeat(_DECODE_DRAWS, 1)], 2)
            z = latents.new_tensor(self._latents.encode(numbers.reshape(-1, numbers.shape[2]))[0])
            uniform, second = torch.from_numpy(shared).to(z).mT
            noise = (u.repeat(len(latents), 1) for u in (uniform, torch.special.ndtri(second)))
            values = module.model.decode(z, *noise)
            drawn = table.decode(to_numpy(values), rng, usual=True).T
            by_row = drawn.reshape(len(drawn), -1, _DECODE_DRAWS)
            return np.column_stack([table.typical(j, own) for j, own in enumerate(by_row)])

        return self._transform_back(X, self._output_names(), decode, _DECODE_DRAWS)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in ("prior", "posterior"):
            check_choice(name, getattr(self, name), [*FLOWS, "normal"])
        if not isinstance(self.decoder, nn.Module):
            built_in = "mixture", "gaussian", "masked"
            check_choice("decoder, if not a torch module,", self.decoder, built_in)
        check_choice("objective", self.objective, BOUNDS)
        for name in ("n_components", "n_importance_samples", "n_score_samples"):
            check_count(name, getattr(self, name))
        check_count("warmup_epochs", self.warmup_epochs, least=0)
        if not isinstance(self.warmup_nodes, list | tuple | set):
            check_choice("warmup_nodes, if not a list,", self.warmup_nodes, ("auto", "all"))

    def _takes_missing(self) -> bool:
        return True

    def _is_network(self) -> bool:
        parts = getattr(self, "_parts", None) or self._name_parts()
        return makes_network(parts["prior"], parts["decoder"])

    def _name_parts(self) -> dict[str, str]:
        decoder = self.decoder if isinstance(self.decoder, str) else "module"
        return {"prior": self.prior, "posterior": self.posterior, "decoder": decoder}

    def _bind(self, dag: Any, labels: list | None, n_columns: int, y: Any) -> None:
        names = fresh_names(self.n_components, labels or [])
        self._bind_latent(dag, labels, n_columns, names, known=False)
        if len(self.dag_) > MAX_NODES:
            raise ValueError(
                f"The graph has {len(self.dag_):,} nodes, above SIReNVAE's limit of "
                f"{MAX_NODES:,}. Fit its parts on their own, or use fewer columns."
            )
        self._parts, classes = self._name_parts(), self._classes()
        if classes and not self._is_network():
            raise ValueError(
                f"The hidden class {next(iter(classes))!r} cannot be summed out. "
                + self._network_advice
            )
        if (count := math.prod(classes.values())) > MAX_COMBINATIONS:
            raise ValueError(
                f"The hidden classes have {count:,} combinations, above the limit of "
                f"{MAX_COMBINATIONS}. Use fewer, or make some of the latents continuous."
            )
        continuous = [name for name in self.latent_names_ if name not in classes]
        self.latent_names_ = [*classes, *continuous]
        graph = nx.empty_graph([*list(self.dag_)[:n_columns], *self.latent_names_], nx.DiGraph)
        graph.update(self.dag_)
        self.dag_, self.inverse_dag_ = graph, invert_dag(graph, continuous)

    def _learn(self, layout: Layout, data: Data) -> None:
        if self._parts["decoder"] != "mixture":
            layout = layout.with_binary_columns(data.values[data.weight > 0])
        if self._is_network() and len(data.canonical(0)) <= _SMALL_TABLE:
            self._seed = 0
        super()._learn(layout, data)

    def _canonical(self, data: Data, layout: Layout) -> Data:
        # No seed orders the rows, so that none changes the columns' warps or the start.
        return data.canonical(0)

    def _describe(self, layout: Layout, data: Data) -> Table:
        table, sizes = super()._describe(layout, data), list(self._classes().values())
        structure = Structure.from_dag(self.dag_, list(self.dag_))
        return unwarp_within_classes(table, structure, sizes, data) if sizes else table

    def _cost(self, n_draws: int) -> int:
        return super()._cost(n_draws * len(self.module_.combinations))

    def _classes(self) -> dict[Hashable, int]:
        return {name: size for name, size in self._supports().items() if isinstance(size, int)}

    def _build(self) -> Autoencoder:
        configuration, parts = self._configuration(), self._parts
        sizes = list(self._classes().values())
        decoder = self.decoder if parts["decoder"] == "module" else parts["decoder"]
        axes = self._table.axes() + [Axis(n_levels=size) for size in sizes]
        model = make_model(self.dag_, axes, parts["prior"], decoder, *configuration)
        posterior = self._new_posterior(
            parts["posterior"], len(axes), *configuration, n_components=N_COMPONENTS
        )
        return Autoencoder(model, posterior, sizes)

    def _fit_module(self, data: Data, trainer: Trainer) -> Autoencoder:
        module = self._configured(self._build().to("cpu", torch.float32))
        anchors = self._anchor_columns()[: len(module.classes)]
        self._is_linear = not fit_autoencoder(module, self._standardized(data), trainer, anchors)
        self._is_weighted = True
        self._report(module, data)
        return module

    def _train_further(self, data: Data, trainer: Trainer) -> None:
        module = self._configured(self.module_)
        has_changed = train_autoencoder(module, self._standardized(data), trainer)
        self._is_linear = getattr(self, "_is_linear", False) and not has_changed
        self._report(module, data)

    def _configured(self, module: Autoencoder) -> Autoencoder:
        names = self.latent_names_[len(module.classes) :]
        module.bound, module.n_draws = self.objective, int(self.n_importance_samples)
        if isinstance(self.warmup_nodes, str):
            warm = names if self.warmup_nodes == "all" else collapsible_latents(self.dag_, names)
        else:
            warm = [find_label(name, names, "warmup_nodes", "latent") for name in self.warmup_nodes]
        module.warm, module.warmup_epochs = [name in warm for name in names], self.warmup_epochs
        return module

    def _weighted_latents(
        self, module: Any, chunk: Chunk, n_draws: int, noise: Noise, antithetic: bool = False
    ) -> tuple[Tensor, Tensor]:
        draws, weights = module.weighted_draws(
            chunk.values, n_draws, noise, antithetic, reweigh=self._is_weighted
        )
        return draws[..., self.n_features_in_ :], weights

    def _nodes(self) -> Table:
        return self._table.joined(self._latents)

    def _withheld(self, query: Query, of_rows: bool = False) -> list[int]:
        labels = self._table.layout.labels
        treatments = [labels[j] for j in query.do if j < len(labels)]
        read = {j for action in query.do.values() for j in action.reads}.difference(query.do)
        given = [labels[j] for j in (*query.evidence, *query.ranges, *read) if j < len(labels)]
        if of_rows:  # a counterfactual reads all that came before the intervention
            below = set().union(*(nx.descendants(self.dag_, node) for node in treatments))
            given = [label for label in labels if label not in {*below, *treatments}]
        withheld = withheld_columns(self.dag_, self.latent_names_, treatments, given)
        return list(map(labels.index, withheld))

    def _completion_cost(self) -> int:
        return self._cost(_POOL)

    def _completed(self, chunk: Chunk, noise: Noise, n_draws: int = 1) -> Tensor:
        """Return draws of all nodes given each row, one row's after the other."""
        self._network("A draw of all nodes")
        draws, weights = self._module(chunk.values.dtype).weighted_draws(chunk.values, _POOL, noise)
        return resample(draws, weights, n_draws, noise).flatten(0, 1)

    def _tail_probabilities(self, X: Any, two_sided: bool = True) -> tuple[Any, NDArray, NDArray]:
        """Return the checked table, each node's mean tail over the posterior, and the missing."""
        X, missing = self._checked(X), []

        def tails(module: Autoencoder, chunk: Chunk) -> NDArray:
            missing.append(np.pad(np.isnan(chunk.numbers), ((0, 0), (0, module.n_hidden))))
            x = self._completed(chunk, KeyedNoise.of_rows(chunk.values, self._seed), _POOL)
            flow = self._network("explain", x.dtype)
            own = flow.apply_conditionals(lambda given, value: given.tail(value), x, None)
            return to_numpy(own.unflatten(0, (-1, _POOL)).mean(1))

        return X, self._evaluate(X, tails, self._cost(_POOL)), np.concatenate(missing)

    def _node_noise(self, X: Any) -> NDArray:
        """Return each node's normal score given its parents, at one draw of the latents."""
        X, parts = self._checked(X), []
        occurrence = self._occurrences(X)
        for chunk in self._chunks(X, self._cost(_POOL)):
            noise = KeyedNoise.of_rows(chunk.values, self._seed).fork(occurrence[chunk.rows])
            x = self._completed(chunk, noise)
            with torch.no_grad():
                parts.append(to_numpy(self._network("This check", x.dtype).to_normal(x)))
        return np.concatenate(parts)
