"""Estimators that put a fitted density to one use: filling missing values, or finding faults."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlog1py
from sklearn.base import (
    BaseEstimator,
    MetaEstimatorMixin,
    OneToOneFeatureMixin,
    OutlierMixin,
    TransformerMixin,
    clone,
)
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklearn_grf.estimators._base import draw_seed
from sklearn_grf.estimators._density import GraphicalFlowDensity
from sklearn_grf.estimators._parameters import check_between, check_flag, documented
from sklearn_grf.estimators._vae import SIReNVAE
from sklearn_grf.nn.weights import effective_size
from sklearn_grf.table import Data, as_table, layout_of, like

# One fold in this many sets a detector's threshold.
_N_FOLDS = 5

_Network = GraphicalFlowDensity | SIReNVAE


class _DensityWrapper(MetaEstimatorMixin, BaseEstimator):
    estimator: _Network | None
    random_state: Any
    estimator_: _Network

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray:
        """The columns' names, if `fit` saw a frame that had them."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _new_estimator(self) -> _Network:
        """Return an estimator to fit, or the one within a `FrozenEstimator`."""
        estimator = GraphicalFlowDensity() if self.estimator is None else self.estimator
        estimator = estimator.estimator if self._is_frozen else estimator
        if not isinstance(estimator, _Network):
            raise ValueError(
                f"estimator must be a GraphicalFlowDensity or a SIReNVAE, not {estimator!r}. To "
                f"use a graph, write {type(self).__name__}(GraphicalFlowDensity(dag))."
            )
        if not estimator._is_network():
            raise ValueError(
                f"{type(self).__name__} needs each node's distribution given its parents alone. "
                + estimator._network_advice
            )
        if self._is_frozen:
            check_is_fitted(estimator)
            return copy.copy(estimator)  # which a later fit of the original leaves as it is
        estimator = clone(estimator)
        seed = estimator.random_state if self.random_state is None else self.random_state
        return estimator.set_params(random_state=seed)

    @property
    def _is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)


@documented
class GraphicalImputer(OneToOneFeatureMixin, TransformerMixin, _DensityWrapper):
    """Fill missing values from their distribution given the rest of the row.

    Parameters
    ----------
    estimator : GraphicalFlowDensity or SIReNVAE, default=None
        The model to fit, with its graph. None is fully connected. A fitted model within a
        ``FrozenEstimator`` is used as it is.
    sample_posterior : bool, default=False
        Whether to fill with a joint draw, rather than with means and likeliest categories. Rows
        that are alike get independent draws. For several tables from one fit, call
        ``estimator_.impute(X, n_draws=...)``.
    random_state : int or RandomState, default=None
        If given, it replaces the estimator's.

    Attributes
    ----------
    estimator_ : GraphicalFlowDensity or SIReNVAE
        The fitted model.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grf import GraphicalImputer
    >>> X = np.random.default_rng(0).normal(size=(200, 2)) @ [[1, 2], [0, 0.01]]
    >>> GraphicalImputer(random_state=0).fit(X).transform([[np.nan, 1.0]]).round(1)
    array([[0.5, 1. ]])
    """

    def __init__(
        self,
        estimator: _Network | None = None,
        *,
        sample_posterior: bool = False,
        random_state: Any = None,
    ):
        self.estimator = estimator
        self.sample_posterior = sample_posterior
        self.random_state = random_state

    @documented
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        intervened: Any = None,
    ) -> Self:
        """Fit the density, integrating over the missing values.

        Parameters
        ----------
        $X
        $y
        $rows

        Returns
        -------
        self
        """
        check_flag("sample_posterior", self.sample_posterior)
        estimator = self._new_estimator()
        if self._is_frozen:
            estimator._checked(X)
        else:
            estimator.fit(X, None, sample_weight, groups, intervened)
        self.estimator_ = estimator
        return self

    @documented
    def transform(self, X: Any) -> Any:
        """Return X with its missing values filled.

        Parameters
        ----------
        $X

        Returns
        -------
        array or frame
            A frame if both X and the table in `fit` are, with names.
        """
        check_is_fitted(self)
        filled = self.estimator_.impute(X, n_draws=1 if self.sample_posterior else None)
        filled = filled[0] if self.sample_posterior else filled
        # Under `set_output`, a frame with other names than ours would be reindexed to NaN.
        return filled if hasattr(self, "feature_names_in_") else np.asarray(filled)


@documented
class GraphicalOutlierDetector(OutlierMixin, _DensityWrapper):
    """Flag new rows in which some node does not follow from its parents, and say which.

    A row's score is the log of the chance that a normal row would have some cell as far out in
    its tail as this row's worst. That is free of units and of the number of missing values. As
    with ``LocalOutlierFactor(novelty=True)``, fit on normal rows and predict on new ones.

    Parameters
    ----------
    estimator : GraphicalFlowDensity or SIReNVAE, default=None
        The model to fit, with its graph. None is fully connected. A fitted model within a
        ``FrozenEstimator`` is used as it is.
    contamination : float, default=0.05
        The share of normal rows to flag, at most 0.5. The threshold is set on a fifth of the
        rows, which the model is not fitted to; for a frozen model, on all of them.
    random_state : int or RandomState, default=None
        If given, it replaces the estimator's.

    Attributes
    ----------
    estimator_ : GraphicalFlowDensity or SIReNVAE
        The fitted model.
    offset_ : float
        The score below which a row is flagged.

    Examples
    --------
    >>> from sklearn_grf import GraphicalFlowDensity, GraphicalOutlierDetector
    >>> from sklearn_grf.datasets import make_arithmetic_circuit
    >>> data = make_arithmetic_circuit(500, random_state=0)
    >>> density = GraphicalFlowDensity(data.dag, random_state=0)
    >>> detector = GraphicalOutlierDetector(density).fit(data.frame)
    >>> faulty = data.frame[:1].assign(x0=lambda row: row.x0 + 1)
    >>> detector.predict(faulty), detector.explain(faulty).idxmin(axis=1).tolist()
    (array([-1]), ['x0'])
    """

    #: scikit-learn's mark of a detector whose threshold is meant for new rows.
    novelty = True
    # The threshold in a file of format 1 was set on two-sided tails, and holds for those alone.
    _two_sided = True

    def __init__(
        self,
        estimator: _Network | None = None,
        *,
        contamination: float = 0.05,
        random_state: Any = None,
    ):
        self.estimator = estimator
        self.contamination = contamination
        self.random_state = random_state

    @documented
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        intervened: Any = None,
    ) -> Self:
        """Fit the density to normal rows, and set the threshold on others.

        Parameters
        ----------
        $X
        $y
        $rows

        Returns
        -------
        self
        """
        check_between("contamination", self.contamination, 0, 0.5, also=(0.5,))
        estimator, X = self._new_estimator(), as_table(X, self)
        rows, seed = (sample_weight, groups, intervened), draw_seed(estimator.random_state)
        if self._is_frozen:
            layout, X = estimator._table.layout, estimator._checked(X)
            held_out = Data.of(layout.read(X), layout.labels, *rows).canonical(seed)
        else:
            labels = estimator._name_columns(X) or list(range(X.shape[1]))
            layout = layout_of(X, labels, estimator.column_types)
            data = Data.of(layout.read(X), labels, *rows).canonical(seed)
            if len(data) < 3:
                raise ValueError(
                    f"X has {len(data)} sample(s), and a threshold needs at least 3 rows."
                )
            rest, held_out = data[data.folds(_N_FOLDS) > 0], data[data.folds(_N_FOLDS) == 0]
            estimator.fit(layout.write(rest.values), None, rest.weight, rest.group, rest.intervened)
        _, tails, missing = estimator._tail_probabilities(layout.write(held_out.values))
        missing[:, : len(layout.labels)] |= held_out.intervened
        scores = _row_scores(tails, missing)
        self.offset_ = _threshold(scores, held_out.weight, self.contamination)
        self.estimator_, self._two_sided = estimator, False
        return self

    @documented
    def explain(self, X: Any) -> Any:
        """Return the probability of a value as unusual as each cell's, given its parents.

        For a number this is the two-sided tail probability, or less where the density is low
        between two modes. For a category it is the total probability of those that are no
        likelier. A fault shows in the node where it arose, and not in those that it disturbed
        downstream: they still follow from their parents, within the model's uncertainty where
        those have left the training data. A missing parent is drawn given the rest of its row.

        Parameters
        ----------
        $X

        Returns
        -------
        array or frame of shape (n_samples, n_features)
            A frame if X is one. Missing values have NaN. A `SIReNVAE` adds a column for each
            latent, and gives two-sided tails, averaged over the row's posterior.
        """
        check_is_fitted(self)
        X, tails, missing = self.estimator_._tail_probabilities(X, self._two_sided)
        return like(X, np.where(missing, np.nan, tails), list(self.estimator_.dag_))

    @documented
    def score_samples(self, X: Any) -> NDArray:
        """Return the log of each row's tail probability. Lower is more abnormal.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        return _row_scores(*self.estimator_._tail_probabilities(X, self._two_sided)[1:])

    @documented
    def decision_function(self, X: Any) -> NDArray:
        """Return `score_samples` less `offset_`, which is negative for an outlier.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.score_samples(X) - self.offset_

    @documented
    def predict(self, X: Any) -> NDArray:
        """Return -1 for an outlier and 1 for a normal row.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    @available_if(lambda _: False)
    def fit_predict(self, X: Any, y: Any = None) -> NDArray:
        """Not available: the threshold holds for new rows, not for those that were fitted."""
        raise NotImplementedError


def _threshold(scores: NDArray, weight: NDArray, share: float) -> float:
    """Return the score that a new row falls below with the chance `share`.

    It falls below the k-th least of n scores with chance k / (n + 1). Where even the least is too
    common, the model's own tail probabilities carry on from it.
    """
    order, size = scores.argsort(), effective_size(weight)
    mass = weight[order] * size / weight.sum()
    chances = (np.cumsum(mass) - mass / 2 + 0.5) / (size + 1)
    return float(np.interp(share, chances, scores[order]) + min(0, np.log(share / chances[0])))


def _row_scores(tails: NDArray, missing: NDArray) -> NDArray:
    """Return log(1 - (1 - p)^m) for the least p of a row's m known cells: Sidak's correction."""
    least = np.where(missing, 1, tails.astype(np.float64)).min(axis=1).clip(min=1e-300)
    return np.log(-np.expm1(xlog1py((~missing).sum(axis=1).clip(min=1), -least)))
