"""Amortised inference in a Bayesian network that is known."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor

from sklearn_grf.estimators._base import Chunk, draw_seed, to_numpy, weighted_mean
from sklearn_grf.estimators._latent import LatentEstimator
from sklearn_grf.estimators._parameters import check_choice, check_count, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.nn._density import NodewiseDensity
from sklearn_grf.nn.flows import FLOWS
from sklearn_grf.nn.latent._chains import run_chains
from sklearn_grf.nn.latent._inference import Inference, KnownJoint, Support
from sklearn_grf.nn.latent._posteriors import (
    GenerativePosterior,
    NodewisePosterior,
    NormalizingPosterior,
)
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise
from sklearn_grf.table import Table, column_labels, layout_of
from sklearn_grf.training import Settings

# The rows of the Markov chains, and of each round of importance resampling.
_N_CHAINS, _N_RESAMPLED = 4096, 12_000
_N_ROUNDS = 3
_ELBO_DRAWS = 32


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class BNInverter(LatentEstimator):
    """The posterior of a known network's hidden nodes, learnt once for all observations.

    The posterior is a flow on the faithful inverse of the graph. The network is given by its
    log-density, by simulations of it, or by both. To learn the network too, use `SIReNVAE`.

    Parameters
    ----------
    $dag
    $latent
    log_joint : callable, default=None
        Maps a dict from each node's name to a float64 tensor, all of one shape, to the joint
        log-density, a tensor of that shape with gradients. A category comes as its position
        among the column's sorted categories.
    flow : {"nodewise", "grf", "affine", "monotonic", "continuous"}, default="nodewise"
        The kind of flow.
    objective : {"auto", "elbo", "likelihood", "symmetric"}, default="auto"
        "elbo" needs `log_joint`, and ignores y. "likelihood" maximises log q(y | X), and
        "symmetric" the mean of the two. "auto" is "elbo" if `log_joint` is given, and else
        "likelihood".
    $column_types
    $training

    Attributes
    ----------
    latent_names_ : list
        The hidden nodes, in the order of the columns of `transform`.
    inverse_dag_ : networkx.DiGraph
        The graph along which the posterior factorises.
    $fitted

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grf import BNInverter
    >>> def log_joint(nodes):
    ...     return -0.5 * nodes["z"] ** 2 - 0.5 * (nodes["x"] - nodes["z"]) ** 2
    >>> X = np.random.default_rng(0).normal(0, 2**0.5, (300, 1))
    >>> inverter = BNInverter([("z", "x")], columns=["x"], log_joint=log_joint, random_state=0)
    >>> inverter.fit(X).transform([[2.0]]).round(1)
    array([[1.]])
    """

    latent: Any = None
    log_joint: Any = None
    flow: str = "nodewise"
    objective: str = "auto"
    column_types: Any = None

    _no_gaps = "BNInverter needs every observed node: impute first, or make the node a latent."

    @documented
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the posterior. If fitting fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        $X
        y : array-like or frame of shape (n_samples, n_latent), default=None
            The latents that each row was simulated with: by name in a frame, else in the order
            of `latent`, or else of their sorted names.

        Returns
        -------
        self
        """
        return super().fit(X, y)

    @documented
    def predict(self, X: Any) -> NDArray:
        """Return the posterior means, in the shape that y had.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples, n_latent) or (n_samples,)
        """
        means = self._posterior_means(X)
        return means[:, 0] if self._y_was_flat else means

    @available_if(lambda self: self.log_joint is not None)
    @documented
    def score_samples(self, X: Any) -> NDArray:
        """Return each row's ELBO, a lower bound on log p(x). It needs `log_joint`.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._checked(X)
        joint = self._known_joint(self._latents)

        def elbo(module: Inference, chunk: Chunk) -> NDArray:
            x, numbers = chunk.values, self._as_tensor(chunk.numbers)
            noise = KeyedNoise.of_rows(x, self._seed)
            return to_numpy(Inference(module.posterior, joint).elbo(x, numbers, _ELBO_DRAWS, noise))

        return self._evaluate(X, elbo, self._cost(_ELBO_DRAWS))

    @documented
    def score_posterior(self, X: Any, y: Any) -> NDArray:
        """Return log q(y | X) for each row.

        Parameters
        ----------
        $X
        y : array-like or frame of shape (n_samples, n_latent)
            The latents, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._checked(X)
        values, log_slope = self._latents.encode(self._read_y(y, X))
        z = torch.from_numpy(values)

        def log_q(module: Inference, chunk: Chunk) -> NDArray:
            own = z[chunk.rows].to(chunk.values)
            return to_numpy(module.posterior.log_prob(own, chunk.values).sum(1))

        return self._evaluate(X, log_q, self._cost(1)) + log_slope.sum(axis=-1)

    @documented
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean ELBO if there is a `log_joint`, and else the mean of log q(y | X).

        Parameters
        ----------
        $X
        y : array-like or frame of shape (n_samples, n_latent), default=None
            The latents, as in `fit`.
        $sample_weight

        Returns
        -------
        float
        """
        if self.log_joint is None and y is None:
            raise ValueError("Without log_joint, score needs each row's latents: call score(X, y).")
        scores = self.score_posterior(X, y) if self.log_joint is None else self.score_samples(X)
        return weighted_mean(scores, sample_weight)

    @documented
    def sample(self, n_samples: int = 1, random_state: Any = None, *, evidence: Any = None) -> Any:
        """Draw the latents given one observed row.

        Parameters
        ----------
        n_samples : int, default=1
            The number of draws.
        $random_state
        evidence : dict or row
            A value for every observed node.

        Returns
        -------
        array or frame of shape (n_samples, n_latent)
            A frame if `fit` saw one.
        """
        check_is_fitted(self)
        check_count("n_samples", n_samples)
        query = Query(self._table, evidence, None, np.random.default_rng(0))
        layout = self._table.layout
        if lacking := [label for j, label in enumerate(layout.labels) if j not in query.evidence]:
            raise ValueError(f"evidence must give every observed node, and lacks {lacking[:10]}.")
        x = torch.from_numpy(query.evidence_row()).to(self._device())
        noise = FreshNoise(draw_seed(random_state), x.device)
        with torch.no_grad():
            z = self._draw_latents(self._module(x.dtype), x, n_samples, noise)
        return layout.of_numbers(self.latent_names_).write(self._decode_latents(z)[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._objective() != "elbo"
        tags.target_tags.multi_output = True
        return tags

    def _objective(self) -> str:
        by_default = "likelihood" if self.log_joint is None else "elbo"
        return by_default if self.objective == "auto" else self.objective

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("flow", self.flow, FLOWS)
        check_choice("objective", self.objective, ("auto", "elbo", "likelihood", "symmetric"))
        if not callable(self.log_joint) and (self.log_joint, self._objective()) != (
            None,
            "likelihood",
        ):
            raise ValueError(
                f"objective={self.objective!r} needs a function as log_joint, "
                f"not {self.log_joint!r}."
            )

    def _set_up(self, X: Any, y: Any, labels: list | None) -> None:
        simulated = self._objective() != "elbo"
        if simulated and y is None:
            self._read_y(y, X)
        if self.dag is None and self.latent is None and not simulated:
            raise ValueError("With dag=None, name the hidden nodes of log_joint in latent=[...].")
        self._bind(labels, X.shape[1], _names_in(y) if simulated else [], known=True)
        layout = layout_of(X, list(self.dag_)[: X.shape[1]], self.column_types)
        numbers = layout.read(X)
        x, settings = self._describe(layout, numbers, self.column_types), self._settings()
        self._y_was_flat = simulated and np.asarray(y).ndim == 1
        self._flow, self._generative = self.flow, self._objective() != "likelihood"
        x_start, latents = (x, self._read_y(y, X)) if simulated else self._explore(x, numbers)
        self._imitate(x_start, latents, settings)
        if self._flow == "nodewise":
            for number in range(0 if simulated else _N_ROUNDS):
                self._imitate(*self._resample(x, numbers, self._seed + number), settings)
            if not self._generative:
                return
            self.module_.posterior.flow.become_posterior()
        self._train_further(x, numbers, y, settings)

    def _imitate(self, x: Tensor, latents: NDArray, settings: Settings) -> None:
        """Start a new posterior from rows and their latents, as far as its flow allows."""
        self._latents = Table.of_latents(self._supports(), latents)
        z = torch.from_numpy(self._latents.encode(latents)[0]).to(x)
        self.module_ = self._build().to(x.device)
        posterior = self.module_.posterior
        self.module_.is_blank = isinstance(posterior, GenerativePosterior)
        if isinstance(posterior, NormalizingPosterior):
            posterior.flow.initialize(z, posterior.indicators(x))
        elif isinstance(posterior, NodewisePosterior):
            # The forward divergence separates by node, so each node gets its own stopping.
            density, data = NodewiseDensity(posterior.flow), {"x": z, "context": x}
            density.initialize(**data)
            if self._generative:
                density.recipe = replace(density.recipe, max_epochs=40, patience=5)
                self._run_quietly(
                    density, data, replace(settings, learning_rate=None, batch_size=None)
                )
            else:
                self._run(density, data, settings)

    def _build(self) -> Inference:
        generator = Generator().manual_seed(self._seed)
        return Inference(self._new_posterior(self._flow, generator, generative=self._generative))

    def _train_further(self, x: Tensor, numbers: NDArray, y: Any, settings: Settings) -> None:
        posterior, data = self.module_.posterior, {"x": x}
        objective = Inference(posterior)
        if self._objective() != "elbo":
            data["z"] = torch.from_numpy(self._latents.encode(self._read_y(y, x))[0]).to(x)
        if self._objective() != "likelihood":
            joint, data["numbers"] = self._known_joint(self._latents), self._as_tensor(numbers)
            z = posterior.sample(x[:500], 4, FreshNoise(self._seed, x.device))
            joint.check(data["numbers"][:500], z)
            objective = Inference(posterior, joint)
        if self._objective() == "elbo":
            # The ELBO is worst on rare rows, and repeating a row biases no posterior.
            rarest = x.abs().amax(1).topk(len(x) // 200).indices.repeat(10)
            data = {name: torch.cat([rows, rows[rarest]]) for name, rows in data.items()}
        if not isinstance(posterior, NodewisePosterior):
            objective.recipe = replace(objective.recipe, learning_rate=1e-2, max_epochs=400)
        objective.is_blank, self.module_.is_blank = self.module_.is_blank, False
        objective.resume()
        self._run(objective, data, settings)

    def _explore(self, x: Tensor, numbers: NDArray) -> tuple[Tensor, NDArray]:
        """Return some rows, each with a rough draw of its latents."""
        unscaled = Table.of_latents(self._supports())
        joint, noise = self._known_joint(unscaled), FreshNoise(self._seed, x.device)
        rows = np.resize(np.random.default_rng(self._seed).permutation(len(x)), _N_CHAINS)
        seen = self._as_tensor(numbers[rows])
        start = noise.normal(_N_CHAINS, 1, len(self.latent_names_), like=seen)
        joint.check(seen, start)
        z = to_numpy(run_chains(lambda z: joint(seen, z), start, noise)[:, 0])
        return x[rows], unscaled.decode(z, np.random.default_rng(0), snap=False)

    def _resample(self, x: Tensor, numbers: NDArray, seed: int) -> tuple[Tensor, NDArray]:
        """Return some rows, each with a better draw than the present posterior's own."""
        rows = np.resize(np.random.default_rng(seed).permutation(len(x)), _N_RESAMPLED)
        inference = Inference(self.module_.posterior, self._known_joint(self._latents))
        z = inference.resampled(x[rows], self._as_tensor(numbers[rows]), FreshNoise(seed, x.device))
        return x[rows], self._decode_latents(z[:, None])[:, 0]

    def _known_joint(self, latents: Table) -> KnownJoint:
        warps = (column.warp for column in latents.columns if column)
        supports = (Support(w.lower, w.upper, w.centre, w.scale) for w in warps)
        named = dict(zip(self.latent_names_, supports, strict=True))
        return KnownJoint(self.log_joint, self._table.layout.labels, named)

    def _as_tensor(self, numbers: NDArray) -> Tensor:
        return torch.tensor(np.array(numbers, dtype=np.float64), device=self._device())

    def _read_y(self, y: Any, X: Any) -> NDArray:
        if y is None:
            raise ValueError(
                "BNInverter requires y to be passed, but the target y is None. It needs the "
                "network: pass log_joint, or simulated latents as y. To learn a network with "
                "hidden nodes from X alone, use SIReNVAE."
            )
        names, given = self.latent_names_, column_labels(y)
        if given is not None and given != list(range(len(given))):
            if lacking := [name for name in names if name not in given]:
                raise ValueError(f"y has no column for the latents {lacking}; it has {given}.")
            y = y[names]
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y", estimator=self)
        check_consistent_length(X, y)
        if (y := y.reshape(len(y), -1)).shape[1] != len(names):
            raise ValueError(f"y has {y.shape[1]} columns, but the latents are {names}.")
        return y


def _names_in(y: Any) -> list:
    labels = column_labels(y)
    if labels is not None and all(isinstance(label, str) for label in labels):
        return labels
    shape = np.asarray(y).shape
    return [f"z{i}" for i in range(shape[1] if len(shape) > 1 else 1)]
