"""Nonlinear dimension reduction with an exact likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_grf.estimators._base import Chunk, GraphicalEstimator, to_numpy
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.estimators._streaming import StreamingMixin
from sklearn_grf.fitting import fit_flow, train_flow
from sklearn_grf.graph import Structure, bind
from sklearn_grf.nn.funnel import Funnel, FunnelDensity
from sklearn_grf.table import Data, Layout, Table
from sklearn_grf.training import Trainer

#: The closed-form start costs the cube of the number of columns.
MAX_COLUMNS = 1000


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class FunnelFlow(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, StreamingMixin, GraphicalEstimator
):
    """A nonlinear stand-in for PCA, with an exact likelihood.

    An invertible map splits a row into `n_components` coordinates that are kept and others that
    are dropped. The dropped ones are modelled as independent given the kept ones, so the
    likelihood rises as those summarise the row. The fit starts in closed form, and keeps its
    training only if held-out rows gain. Unlike PCA's, it does not depend on the columns' units.

    Parameters
    ----------
    dag : graph-like, default=None
        Direct linear effects between columns, in any form that `GraphicalFlowDensity` takes.
        They are fitted together with the factors and subtracted, so that the components
        summarise what the graph does not explain. None has no edges.
    n_components : int, default=2
        The number of coordinates to keep, at most the number of columns.
    $column_types
    $half_life
    $training

    Attributes
    ----------
    n_components_ : int
        The number of columns of `transform`.
    $fitted

    Notes
    -----
    Categories, missing values, evidence and interventions are not supported, and ties are
    dequantised. A curve that is closed or tightly wound may stay folded.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grf import FunnelFlow
    >>> rng = np.random.default_rng(0)
    >>> t = rng.uniform(-2, 2, 300)
    >>> X = np.column_stack([t, t + np.sin(2 * t), t**3]) + rng.normal(0, 0.1, (300, 3))
    >>> funnel = FunnelFlow(n_components=1, max_epochs=5, random_state=0).fit(X)
    >>> funnel.transform(X).shape, funnel.inverse_transform([[0.0], [1.0]]).shape
    ((300, 1), (2, 3))
    """

    n_components: int = 2

    _missing_advice = (
        "FunnelFlow needs every value: impute first, for instance with GraphicalImputer."
    )
    _network_advice = "FunnelFlow mixes the columns. Use GraphicalFlowDensity or SIReNVAE."

    @documented
    def transform(self, X: Any) -> NDArray:
        """Return the kept coordinates, which have a scale near 1 and need not be Gaussian.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """

        def components(module: FunnelDensity, chunk: Chunk) -> NDArray:
            return to_numpy(module.components(chunk.values))

        return self._evaluate(self._checked(X), components)

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows that have these components, and the expected dropped coordinates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Components, as from `transform`.

        Returns
        -------
        array or frame of shape (n_samples, n_features)
            A frame of the kind and dtypes that `fit` saw, else an array.
        """
        check_is_fitted(self)
        rng = np.random.default_rng(self._seed)

        def decode(module: FunnelDensity, z: Tensor) -> NDArray:
            return self._table.decode(to_numpy(module.reconstruct(z)), rng)

        return self._transform_back(X, self.get_feature_names_out().tolist(), decode)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("n_components", self.n_components)

    def _query(self, evidence: Any, do: Any, seed: int) -> Query:
        if do:
            self._network("sample with do=")
        return super()._query(evidence, do, seed)

    def _intervened(self, X: Any, intervened: Any) -> None:
        if intervened is not None:
            self._network("intervened")

    def _bind(self, dag: Any, labels: list | None, n_columns: int, y: Any) -> None:
        if self.n_components > n_columns:
            raise ValueError(
                f"n_components={self.n_components} is more than the n_features={n_columns} of X."
            )
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"X has {n_columns:,} columns, above FunnelFlow's limit of {MAX_COLUMNS:,}. "
                "Reduce them with PCA first."
            )
        self.dag_ = bind([] if dag is None else dag, labels, n_columns)
        self.n_components_ = int(self.n_components)

    def _describe(self, layout: Layout, data: Data) -> Table:
        # The columns get mixed, so none may be warped whose relation to the others is linear.
        columns = range(self.n_features_in_)
        others = [[other for other in columns if other != j] for j in columns]
        return Table.fit(layout, data, self.column_types, others)

    def _canonical(self, data: Data, layout: Layout) -> Data:
        if data.intervened.any():
            raise ValueError(f"intervened needs a term for each column. {self._network_advice}")
        return super()._canonical(data, layout)

    def _build(self) -> FunnelDensity:
        structure = Structure.from_dag(self.dag_, list(self.dag_))
        funnel = Funnel(structure, *self._configuration(), self.n_components_)
        return FunnelDensity(funnel, self._ordered_axes("FunnelFlow", "SIReNVAE"))

    def _fit_module(self, data: Data, trainer: Trainer) -> FunnelDensity:
        fit_flow(module := self._placed(self._build()), self._standardized(data), trainer)
        return module

    def _train_further(self, data: Data, trainer: Trainer) -> None:
        train_flow(self.module_, self._standardized(data), trainer)
