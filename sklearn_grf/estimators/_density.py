"""The density estimator."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_grf.estimators._attribution import AttributionMixin
from sklearn_grf.estimators._base import Chunk, GraphicalEstimator, to_numpy
from sklearn_grf.estimators._counterfactual import CounterfactualMixin
from sklearn_grf.estimators._imputation import ImputationMixin
from sklearn_grf.estimators._parameters import check_choice, documented
from sklearn_grf.estimators._rarity import rarity
from sklearn_grf.estimators._streaming import StreamingMixin
from sklearn_grf.fitting import (
    connect_fully,
    describe_table,
    fit_flow,
    fit_mixed,
    fit_network,
    fit_uncertainty,
    formulas_along,
    train_flow,
    train_network,
)
from sklearn_grf.graph import Structure, bind
from sklearn_grf.nn.densities import DequantizedDensity, NetworkDensity
from sklearn_grf.nn.flows import FLOWS, Architecture, NodewiseFlow, factorises
from sklearn_grf.nn.mixed import MixedDensity
from sklearn_grf.nn.objective import Objective
from sklearn_grf.table import Data, Layout, Table, like
from sklearn_grf.training import Trainer


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class GraphicalFlowDensity(
    OneToOneFeatureMixin,
    TransformerMixin,
    ImputationMixin,
    AttributionMixin,
    CounterfactualMixin,
    StreamingMixin,
    GraphicalEstimator,
):
    """The exact density of a table, as a normalizing flow that follows a Bayesian network.

    Columns may be continuous, rounded, counts, categories or mixed with point masses, in any
    units and with missing values. No scaling or tuning is needed.

    Parameters
    ----------
    $dag
    flow : {"nodewise", "grf", "affine", "monotonic", "continuous"}, default="nodewise"
        "nodewise" factorises exactly as the graph says, and is the only one that takes
        missing values and queries. In the others a number's term also depends on its further
        ancestors, and ties are dequantised. Categories have the same node models under any flow.
    $column_types
    $half_life
    $training

    Attributes
    ----------
    $fitted

    Examples
    --------
    >>> from sklearn_grf import GraphicalFlowDensity
    >>> from sklearn_grf.datasets import make_arithmetic_circuit
    >>> data = make_arithmetic_circuit(500, random_state=0)
    >>> model = GraphicalFlowDensity(data.dag, random_state=0).fit(data.frame)
    >>> model.score_samples(data.frame).shape
    (500,)
    >>> model.sample(3, do={"z3": -9.0})["z3"].tolist()
    [-9.0, -9.0, -9.0]
    """

    flow: str = "nodewise"

    _missing_advice = (
        'Only flow="nodewise" can integrate over missing values: use it, or impute first.'
    )
    _network_advice = 'A masked flow lets further ancestors leak in. Use flow="nodewise".'

    @documented
    def score_nodes(self, X: Any) -> Any:
        """Return log p(node | parents) for each cell. A row's terms sum to its `score_samples`.

        A missing value scores 0, and the known children of missing values share their joint term
        equally.

        Parameters
        ----------
        $X

        Returns
        -------
        array or frame of shape (n_samples, n_features)
            A frame if X is one.
        """

        def terms(module: Any, chunk: Chunk) -> NDArray:
            return to_numpy(module.log_prob(chunk.values, self._seed)) + chunk.log_jacobian

        X = self._checked(X)
        return like(X, self._evaluate(X, terms), self._table.layout.labels)

    @documented
    def transform(self, X: Any) -> NDArray:
        """Map rows to independent standard normal noise, one column for each node.

        A tied value or a category goes to the middle of its range of probability. A missing
        value is first drawn, in a way that depends only on its row and on `random_state`.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """

        def noise(module: Any, chunk: Chunk) -> NDArray:
            return to_numpy(module.to_normal(chunk.values, self._seed))

        return self._evaluate(self._checked(X), noise)

    def inverse_transform(self, X: Any) -> Any:
        """Map noise to rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Noise, as from `transform`.

        Returns
        -------
        array or frame of shape (n_samples, n_features)
            A frame of the kind and dtypes that `fit` saw, else an array.
        """
        check_is_fitted(self)
        rng = np.random.default_rng(self._seed)

        def decode(module: Any, z: Tensor) -> NDArray:
            return self._table.decode(to_numpy(module.from_normal(z)), rng, snap=False)

        return self._transform_back(X, self._table.layout.labels, decode)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the names of the columns of `transform`, which are those of X.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names that X has. They must agree with those seen in `fit`.

        Returns
        -------
        ndarray of str
        """
        names = super().get_feature_names_out(input_features)
        labels = self._table.layout.labels
        is_named = self.columns is not None or all(isinstance(label, str) for label in labels)
        if input_features is None and is_named:
            return np.array(list(map(str, labels)), dtype=object)
        return names

    def _tail_probabilities(self, X: Any, two_sided: bool = False) -> tuple[Any, NDArray, NDArray]:
        """Return the checked table, each cell's rarity or two-sided tail, and the missing ones."""
        X, missing = self._checked(X), []
        self._network("explain")

        def tails(module: NetworkDensity, chunk: Chunk) -> NDArray:
            missing.append(np.isnan(chunk.numbers))
            x, flow = module.filled(chunk.values, self._seed), module.flow
            if two_sided:
                return to_numpy(flow.apply_conditionals(lambda given, v: given.tail(v), x, None))
            return rarity(flow, self._table, self._uncertainty, self._n_rows_seen, x, chunk.numbers)

        return X, self._evaluate(X, tails), np.concatenate(missing)

    def _node_noise(self, X: Any) -> NDArray:
        """Return each node's normal score given its parents."""
        return np.asarray(self.transform(X))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("flow", self.flow, FLOWS)

    def _takes_missing(self) -> bool:
        return factorises(getattr(self, "_flow", self.flow))

    def _bind(self, dag: Any, labels: list | None, n_columns: int, y: Any) -> None:
        self.dag_, self._flow = bind(dag, labels, n_columns), self.flow

    def _describe(self, layout: Layout, data: Data) -> Table:
        formulas = []
        if factorises(self._flow) and self._has_graph:
            formulas = formulas_along(layout, data, self.column_types, self.dag_)
        elif factorises(self._flow):
            self.dag_, formulas = connect_fully(layout, data, self.column_types)
        return describe_table(layout, data, self.column_types, self.dag_, formulas)

    def _build(self) -> Objective:
        common = Structure.from_dag(self.dag_, list(self.dag_)), *self._configuration()
        flow: Any = FLOWS[self._flow]
        axes = self._table.axes()
        if flow.factorises:
            return NetworkDensity(flow(*common, axes))
        if all(axis.n_levels for axis in axes):  # Nothing is left for the masked flow.
            return NetworkDensity(NodewiseFlow(common[0], Architecture(), common[2], axes))
        if any(axis.n_levels for axis in axes):
            return MixedDensity.of(flow, *common, axes)
        return DequantizedDensity(flow(*common), axes)

    def _fit_module(self, data: Data, trainer: Trainer) -> Objective:
        module, data = self._placed(self._build()), self._standardized(data)
        if isinstance(module, MixedDensity):
            fit_mixed(module, data, trainer, self._table, asserted=self._has_graph)
        elif module.network is None:
            fit_flow(module, data, trainer)
        else:
            drawn = fit_network(module, data, trainer, self._table, asserted=self._has_graph)
            self._study_rows(module.network, data, drawn)
            _warn_of_exact_functions(module.network, self._table.layout.labels)
        return module

    def _train_further(self, data: Data, trainer: Trainer) -> None:
        module, data = self.module_, self._standardized(data)
        if isinstance(module, MixedDensity):
            fit_mixed(module, data, trainer, self._table, asserted=self._has_graph, resume=True)
        elif module.network is None:
            train_flow(module, data, trainer)
        else:
            drawn = train_network(module, data, trainer, self._table, self._has_graph)
            self._study_rows(module.network, data, drawn)

    def _study_rows(self, flow: NodewiseFlow, data: Data, drawn: Data) -> None:
        """Keep what queries need to know of the rows, given them before and after imputation."""
        scored = data.observed & data.natural
        self._uncertainty = fit_uncertainty(flow, drawn, scored) if self._has_graph else {}


def _warn_of_exact_functions(flow: NodewiseFlow, labels: list) -> None:
    if exact := [labels[j] for j in flow.gather("determined").nonzero()[:, 0].tolist()]:
        warnings.warn(
            f"{', '.join(map(repr, exact[:10]))}: each is an exact function of its parents, so its "
            "score is the best that the model's resolution allows and says nothing about the fit. "
            "Consider dropping the column.",
            UserWarning,
            stacklevel=8,
        )
