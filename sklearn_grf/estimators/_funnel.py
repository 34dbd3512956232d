"""Nonlinear dimension reduction with an exact likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor

from sklearn_grf.estimators._base import Chunk, to_numpy
from sklearn_grf.estimators._generative import GenerativeEstimator
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.graph import Structure, bind
from sklearn_grf.nn._funnel import Funnel, FunnelDensity
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.table import Layout, Table, layout_of
from sklearn_grf.training import Settings

#: The closed-form start costs the cube of the number of columns.
MAX_COLUMNS = 1000


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class FunnelFlow(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GenerativeEstimator):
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
    $training

    Attributes
    ----------
    n_components_ : int
        The number of columns of `transform`.
    $fitted

    Notes
    -----
    Categories, missing cells, evidence and interventions are not supported, and ties are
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

    _no_gaps = "FunnelFlow needs every cell: impute first, for instance with GraphicalImputer."

    @documented
    def score_samples(self, X: Any) -> NDArray:
        """Return the log-density of each whole row, in the columns' own units.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._exact_scores(X)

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

    def _joint(self, method: str, dtype: torch.dtype = torch.float32) -> NodewiseFlow:
        raise ValueError(
            f"{method} needs each column's distribution given its parents, and FunnelFlow mixes "
            "the columns. Use GraphicalFlowDensity or SIReNVAE."
        )

    def _set_up(self, X: Any, y: Any, labels: list | None) -> None:
        if self.n_components > X.shape[1]:
            raise ValueError(
                f"n_components={self.n_components} is more than the n_features={X.shape[1]} of X."
            )
        if X.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X has {X.shape[1]:,} columns, above FunnelFlow's limit of {MAX_COLUMNS:,}. "
                "Reduce them with PCA first."
            )
        self.dag_ = bind([] if self.dag is None else self.dag, labels, X.shape[1])
        self.n_components_ = int(self.n_components)
        layout = layout_of(X, list(self.dag_), self.column_types)
        self._fit_numbers(layout, layout.read(X))

    def _build(self) -> FunnelDensity:
        structure = Structure.from_dag(self.dag_, list(self.dag_))
        axes = self._ordered_axes("FunnelFlow", "SIReNVAE")
        generator = Generator().manual_seed(self._seed)
        funnel = Funnel(structure, self._architecture, generator, self.n_components_)
        return FunnelDensity(funnel, Axes(axes))

    def _fit_numbers(self, layout: Layout, numbers: NDArray) -> None:
        # The columns get mixed, so none may be warped whose relation to the others is linear.
        columns = range(numbers.shape[1])
        others = [[other for other in columns if other != j] for j in columns]
        self._table = Table.fit(layout, numbers, self.column_types, others)
        x = self._training_values(numbers)
        self.module_ = self._build().to(x.device)
        self.module_.initialize(x)
        self._train_further(x, numbers, None, self._settings())

    def _train_further(self, x: Tensor, numbers: NDArray, y: Any, settings: Settings) -> None:
        self.module_.resume()
        self._run(self.module_, {"x": x}, settings)
