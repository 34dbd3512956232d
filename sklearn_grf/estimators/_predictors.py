"""A regressor and a classifier, which predict one column of a Bayesian network from the others."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_grf.estimators._base import SharedParameters, draw_seed
from sklearn_grf.estimators._conditional import ConditionalDistribution
from sklearn_grf.estimators._learnt_graph import resolve_dag
from sklearn_grf.estimators._parameters import check_shared, documented
from sklearn_grf.estimators._target_network import TargetNetwork
from sklearn_grf.estimators._vae import SIReNVAE
from sklearn_grf.graph import bind_target, name_target
from sklearn_grf.table import (
    as_frame,
    as_table,
    check_category_count,
    check_intervened,
    column_labels,
    declared_types,
)


@dataclass(repr=False, eq=False, kw_only=True)
class _Predictor(SharedParameters):
    """Fits a network to X and y together, and asks it for the distribution of y."""

    target: Hashable | None = None
    latent: Any = None

    @documented
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, intervened: Any = None
    ) -> Self:
        """Fit the model. If fitting fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        $X
        y : array-like of shape (n_samples,)
            The target, with no missing values.
        $rows

        Returns
        -------
        self
        """
        check_shared(self)
        new = copy.copy(self)
        new._fit(
            as_table(X, self), y, {"sample_weight": sample_weight, "groups": groups}, intervened
        )
        self.__dict__ = new.__dict__
        return self

    @documented
    def conditional(self, X: Any) -> ConditionalDistribution:
        """Return each row's whole distribution of the target.

        Parameters
        ----------
        $X

        Returns
        -------
        ConditionalDistribution
        """
        check_is_fitted(self)
        X = as_table(X, self)
        validate_data(self, X, reset=False, skip_check_array=True)
        self._check_labels(X, self._features)
        X = X if len(self._used) == X.shape[1] else as_frame(X).iloc[:, self._used]
        return self.estimator_._conditional(
            X, self.estimator_._table.layout.labels.index(self.target_)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _encode(self, y: NDArray) -> tuple[NDArray, list | None]:
        """Return the target as numbers, and the classes that they stand for."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, rows: dict[str, Any], intervened: Any) -> None:
        validate_data(self, X, y, skip_check_array=True)
        numbers, classes = self._encode(_check_target(X, y))
        columns, is_search = self._name_columns(X), hasattr(self.dag, "fit")
        dag = None if is_search else self.dag
        labels, j = name_target(dag, columns, X.shape[1], self.target, _name_of(y))
        self.target_, self._features = labels[j], labels[:j] + labels[j + 1 :]
        frame = as_frame(X).copy(deep=False).set_axis(range(X.shape[1]), axis=1)
        frame.insert(j, -1, numbers)
        frame = frame.set_axis(range(len(labels)), axis=1)
        if np.shape(intervened) == X.shape and column_labels(intervened) is None:
            intervened = np.insert(intervened, j, False, axis=1)
        mask, types = (
            check_intervened(intervened, labels, len(X)),
            declared_types(self.column_types, labels),
        )
        if classes is not None or not isinstance(self.column_types, Mapping):
            types[self.target_] = "auto"

        def with_labels() -> pd.DataFrame:
            labelled = frame.copy(deep=False)
            if classes is not None:
                labelled[j] = pd.Categorical.from_codes(numbers, classes)
            return labelled

        if is_search:
            options = {"columns": labels, "column_types": types, "intervened": mask, **rows}
            dag = resolve_dag(
                self.dag, with_labels(), random_state=draw_seed(self.random_state), **options
            )
        graph = None if dag is None else bind_target(dag, labels, self.target_, self.latent)
        kept = [i for i, label in enumerate(labels) if graph is None or label in graph]
        self._used, names = [i - (i > j) for i in kept if i != j], [labels[i] for i in kept]
        shared = {field.name: getattr(self, field.name) for field in fields(SharedParameters)}
        shared |= {"dag": graph, "columns": names, "column_types": {k: types[k] for k in names}}
        if graph is not None and (hidden := [node for node in graph if node not in names]):
            supports = self.latent if isinstance(self.latent, Mapping) else {}
            latent = {node: supports.get(node, "real") for node in hidden}
            estimator: Any = SIReNVAE(**shared, latent=latent)
            frame = with_labels()
        else:
            estimator = TargetNetwork(**shared, target=kept.index(j), classes=classes)
        if self.warm_start and type(earlier := getattr(self, "estimator_", None)) is type(
            estimator
        ):
            estimator = copy.copy(earlier).set_params(**estimator.get_params(deep=False))
        frame = frame.iloc[:, kept].set_axis(range(len(kept)), axis=1)
        self.estimator_: TargetNetwork | SIReNVAE = estimator.fit(
            frame, **rows, intervened=mask[:, kept]
        )
        self.dag_: nx.DiGraph = estimator.dag_


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class GraphicalRegressor(RegressorMixin, _Predictor):
    """Predict a number, and its whole distribution, with or without a graph.

    Features may be numbers or categories, in any units and with missing values. No scaling or
    tuning is needed.

    Parameters
    ----------
    $predictor
    $column_types
    $training

    Attributes
    ----------
    $fitted_predictor

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grf import GraphicalRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> model = GraphicalRegressor(random_state=0).fit(X, 3 * X[:, 0] + rng.normal(size=1000))
    >>> model.predict_quantiles([[1.0, 0.0]], [0.16, 0.5, 0.84]).round()
    array([[2., 3., 4.]])
    """

    @documented
    def predict(self, X: Any) -> NDArray:
        """Return the target's mean in each row.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.conditional(X).mean()

    @documented
    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> NDArray:
        """Return quantiles of the target in each row. They never cross.

        Parameters
        ----------
        $X
        quantiles : float or array-like of shape (n_quantiles,), default=(0.05, 0.5, 0.95)
            From 0 to 1.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_quantiles)
        """
        return self.conditional(X).quantile(quantiles)

    def _encode(self, y: NDArray) -> tuple[NDArray, None]:
        try:
            return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), None
        except ValueError as error:
            raise ValueError(
                f"y must hold finite numbers; for classes use GraphicalClassifier. {error}"
            ) from None


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class GraphicalClassifier(ClassifierMixin, _Predictor):
    """Predict a class, and the probability of each, with or without a graph.

    Features may be numbers or categories, in any units and with missing values. No scaling or
    tuning is needed.

    Parameters
    ----------
    $predictor
    $column_types
    $training

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    $fitted_predictor

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_grf import GraphicalClassifier
    >>> rng = np.random.default_rng(0)
    >>> ill = pd.Series(rng.random(1000) < 0.3, name="ill")
    >>> X = pd.DataFrame({"fever": 37 + 2 * ill + rng.normal(0, 0.5, 1000)})
    >>> model = GraphicalClassifier([("ill", "fever")], random_state=0).fit(X, ill)
    >>> model.predict(pd.DataFrame({"fever": [36.8, 39.2]}))
    array([False,  True])
    """

    @documented
    def predict(self, X: Any) -> NDArray:
        """Return the likeliest class of each row.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    @documented
    def predict_proba(self, X: Any) -> NDArray:
        """Return the probability of each class.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        found = self.conditional(X).probabilities()
        # A class whose rows all have the weight 0 is unknown to a model with hidden nodes.
        if found.shape[1] < len(self.classes_):
            found = found.reindex(columns=self.classes_, fill_value=0.0)
        return found.to_numpy(copy=True)

    def _encode(self, y: NDArray) -> tuple[NDArray, list]:
        if y.dtype.kind == "f":
            check_array(y, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        check_category_count(len(self.classes_), "y")
        return codes, self.classes_.tolist()


def _check_target(X: Any, y: Any) -> NDArray:
    """Return y as a vector with a known value for each row of X."""
    y = column_or_1d(np.asarray(y), warn=True)
    check_consistent_length(np.empty(len(X)), y)
    if (missing := pd.isna(y)).any():
        raise ValueError(
            f"Input y contains NaN, first in row {missing.argmax()}. Drop the rows without a "
            "target, or fit a GraphicalFlowDensity to the whole table and use its conditional."
        )
    return y


def _name_of(y: Any) -> Hashable | None:
    """Return the name of a series, or of a frame's one column."""
    return (column_labels(y) or [getattr(y, "name", None)])[0] or None
