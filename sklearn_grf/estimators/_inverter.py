"""Amortised inference in a Bayesian network that is known."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklearn_grf.estimators._base import (
    Chunk,
    GraphicalEstimator,
    draw_seed,
    to_numpy,
    weighted_mean,
)
from sklearn_grf.estimators._calibration import CalibrationMixin, raw_numbers
from sklearn_grf.estimators._latent import fresh_names
from sklearn_grf.estimators._parameters import check_choice, check_count, check_flag, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.fitting import (
    PosteriorProblem,
    fit_posterior,
    known_joint,
    train_posterior,
)
from sklearn_grf.graph import invert_dag
from sklearn_grf.nn.flows import FLOWS, Architecture, factorises
from sklearn_grf.nn.latent import Inference
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise
from sklearn_grf.table import Data, Layout, column_labels
from sklearn_grf.training import Trainer

# A row's ELBO is the mean over this many draws.
_ELBO_DRAWS = 32


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class BNInverter(CalibrationMixin, GraphicalEstimator):
    """The posterior of a known network's hidden nodes, learnt once for all observations.

    The posterior is a flow on the faithful inverse of the graph. The network is given by its
    log-density, by simulations of it, or by both. To learn the network too, use `SIReNVAE`.

    With `log_joint`, each row's draws are corrected by importance sampling, or where that fails by
    sequential Monte Carlo. Without it, a row that is unlike all training rows is refused.

    Parameters
    ----------
    $dag
    $latent
    log_joint : callable, default=None
        Maps a dict from each node's name to a float64 tensor, all of one shape, to the joint
        log-density, a tensor of that shape with gradients. A category comes as its position
        among the column's sorted categories, and a discrete latent as its code.
    flow : {"nodewise", "grf", "affine", "monotonic", "continuous"}, default="nodewise"
        The kind of flow.
    objective : {"auto", "elbo", "likelihood", "symmetric"}, default="auto"
        "elbo" needs `log_joint`, and ignores y. "likelihood" maximises log q(y | X), and
        "symmetric" the mean of the two. "auto" is "elbo" if `log_joint` is given, and else
        "likelihood".
    extrapolate : bool, default=False
        Whether to answer a row that is unlike all training rows, where there is no `log_joint`.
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
    extrapolate: bool = False

    _missing_advice = (
        "BNInverter needs every observed node: impute first, or make the node a latent."
    )

    @documented
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:  # type: ignore[override]
        """Fit the posterior. If fitting fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        $X
        y : array-like or frame of shape (n_samples, n_latent), default=None
            The latents that each row was simulated with: by name in a frame, else in the order
            of `latent`, or else of their sorted names.
        sample_weight, groups : array-like of shape (n_samples,), default=None
            As for `GraphicalFlowDensity`.

        Returns
        -------
        self
        """
        return super().fit(X, y, sample_weight, groups)

    @documented
    def predict(self, X: Any) -> NDArray:
        """Return the posterior means and the likeliest classes, in the shape that y had.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples, n_latent) or (n_samples,)
        """
        means, codes = self._posterior_means(X), self._latents.layout.categories
        parts = np.split(means, np.cumsum([len(own or [0]) for own in codes])[:-1], axis=1)
        pairs = zip(parts, codes, strict=True)
        means = np.column_stack([part.argmax(axis=1) if own else part for part, own in pairs])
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
        joint = known_joint(self.log_joint, self._table, self._latents)

        def elbo(module: Inference, chunk: Chunk) -> NDArray:
            x, inference = chunk.values, Inference(module.posterior, joint)
            noise = KeyedNoise.of_rows(x, self._seed)
            return to_numpy(inference.elbo(x, raw_numbers(chunk), _ELBO_DRAWS, noise))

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
        numbers = np.concatenate([query.evidence[j] for j in range(x.shape[1])])[None]
        row = Chunk(slice(0, 1), numbers, x, np.zeros(1))
        noise = FreshNoise(draw_seed(random_state), x.device)
        with torch.no_grad():
            z = self._draw_latents(self._module(x.dtype), row, n_samples, noise)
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
        check_flag("extrapolate", self.extrapolate)
        check_choice("objective", self.objective, ("auto", "elbo", "likelihood", "symmetric"))
        if not callable(self.log_joint) and (self.log_joint, self._objective()) != (
            None,
            "likelihood",
        ):
            raise ValueError(
                f"objective={self.objective!r} needs a function as log_joint, "
                f"not {self.log_joint!r}."
            )

    def _bind(self, dag: Any, labels: list | None, n_columns: int, y: Any) -> None:
        simulated = self._objective() != "elbo"
        if simulated and y is None:
            self._read_y(y, None)
        if dag is None and self.latent is None and not simulated:
            raise ValueError("With dag=None, name the hidden nodes of log_joint in latent=[...].")
        names = _names_in(y, labels or []) if simulated else []
        self._bind_latent(dag, labels, n_columns, names, known=True)
        self.inverse_dag_ = invert_dag(self.dag_, self.latent_names_)
        if not factorises(self.flow) and any(isinstance(k, int) for k in self._supports().values()):
            raise ValueError(f'flow={self.flow!r} has no discrete latents. Use flow="nodewise".')
        self._y_was_flat = simulated and np.asarray(y).ndim == 1
        self._flow, self._generative = self.flow, self._objective() != "likelihood"

    def _read(self, layout: Layout, X: Any, y: Any, rows: dict[str, Any]) -> Data:
        if self._objective() == "elbo":
            return super()._read(layout, X, y, rows)
        return Data.of(np.hstack([layout.read(X), self._read_y(y, X)]), list(self.dag_), **rows)

    def _build(self) -> Inference:
        options = {"generative": self._generative}
        return Inference(
            self._new_posterior(self._flow, self.n_features_in_, *self._configuration(), **options)
        )

    def _build_pilot(self, **options: Any) -> Inference:
        """Return a nodewise posterior, which takes no sizes that are meant for a masked flow."""
        sizes, generator = self._configuration()
        sizes = sizes if factorises(self._flow) else Architecture()
        posterior = self._new_posterior(
            "nodewise", self.n_features_in_, sizes, generator, **options
        )
        return self._placed(Inference(posterior))

    def _fit_module(self, data: Data, trainer: Trainer) -> Inference:
        problem, module = self._problem(data), self._placed(self._build())
        self._latents = fit_posterior(module, self._build_pilot, problem, trainer)
        self._set_domain(problem.columns)
        return module

    def _train_further(self, data: Data, trainer: Trainer) -> None:
        train_posterior(self.module_, self._latents, problem := self._problem(data), trainer)
        self._set_domain(problem.columns)

    def _problem(self, data: Data) -> PosteriorProblem:
        log_joint = None if self._objective() == "likelihood" else self.log_joint
        return PosteriorProblem(self._table, self._supports(), log_joint, data)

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
        for own, (name, size) in zip(y.T, self._supports().items(), strict=True):
            if isinstance(size, int) and len(wrong := np.setdiff1d(own, range(size))):
                raise ValueError(
                    f"y has {wrong[0]:g} for {name!r}, whose {size} classes are coded from 0."
                )
        return y


def _names_in(y: Any, columns: list) -> list:
    labels = column_labels(y)
    if labels is not None and all(isinstance(label, str) for label in labels):
        return labels
    shape = np.asarray(y).shape
    return fresh_names(shape[1] if len(shape) > 1 else 1, columns)
