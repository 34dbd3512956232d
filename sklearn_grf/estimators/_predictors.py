"""A regressor and a classifier, which predict one column of a Bayesian network from the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from sklearn_grf.estimators._parameters import documented
from sklearn_grf.estimators._supervised import Predictor
from sklearn_grf.table import check_category_count


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class GraphicalRegressor(RegressorMixin, Predictor):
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
class GraphicalClassifier(ClassifierMixin, Predictor):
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
