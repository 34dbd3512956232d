"""The density estimator."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor

from sklearn_grf.estimators._base import Chunk, to_numpy
from sklearn_grf.estimators._network import NetworkEstimator
from sklearn_grf.estimators._parameters import check_choice, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.graph import Structure, bind
from sklearn_grf.nn._density import DequantizedDensity, NodewiseDensity
from sklearn_grf.nn.flows import FLOWS, NodewiseFlow
from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise
from sklearn_grf.nn.queries._conditioning import filled
from sklearn_grf.nn.queries._counterfactual import counterfactual
from sklearn_grf.nn.queries._gaps import Gaps
from sklearn_grf.table import Layout, layout_of, like, overwrite
from sklearn_grf.training import Settings


@documented
@dataclass(repr=False, eq=False, kw_only=True)
class GraphicalFlowDensity(OneToOneFeatureMixin, TransformerMixin, NetworkEstimator):
    """The exact density of a table, as a normalizing flow that follows a Bayesian network.

    Columns may be continuous, rounded, counts, categories or mixed with point masses, in any
    units and with missing cells. No scaling or tuning is needed.

    Parameters
    ----------
    $dag
    flow : {"nodewise", "grf", "affine", "monotonic", "continuous"}, default="nodewise"
        "nodewise" factorises exactly as the graph says, and is the only one that takes
        categories, missing cells and queries. In the others a node's term also depends on its
        further ancestors, and ties are dequantised.
    $column_types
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

    _no_gaps = 'Only flow="nodewise" can integrate over missing cells: use it, or impute first.'

    @documented
    def score_samples(self, X: Any) -> NDArray:
        """Return the log-density of each row, in the columns' own units.

        A category counts with its probability, and a tied number with its cell's probability
        over the cell's width. Missing cells are integrated out.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._exact_scores(X)

    @documented
    def score_nodes(self, X: Any) -> Any:
        """Return log p(node | parents) for each cell. A row's terms sum to its `score_samples`.

        A missing cell scores 0, and the known children of missing cells share their joint term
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
        cell is first drawn, in a way that depends only on its row and on `random_state`.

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

    @documented
    def counterfactual(self, X: Any, do: Any, random_state: Any = None) -> Any:
        """Return what each row would have been under an intervention, with its own noise kept.

        Parameters
        ----------
        $X
        do : dict
            As for `sample`.
        random_state : int or RandomState, default=None
            Seeds the part of a row's noise that a tie, a category or a gap leaves open. None
            takes the model's seed. Rows that are alike get independent draws.

        Returns
        -------
        array or frame, like X
            A cell that the intervention does not reach comes back bit for bit. A missing cell
            stays missing, unless it is the one intervened on.
        """
        X, flow = self._checked(X), self._joint("counterfactual", torch.float64)
        seed = self._seed_for(random_state)
        query = Query(self._table, None, do, np.random.default_rng(seed))
        parts, reached, types = [], [], list(self.column_types_.values())
        occurrence = self._occurrences(X)
        for chunk in self._chunks(X, double=True):
            noise = KeyedNoise.of_rows(chunk.values, seed).fork(occurrence[chunk.rows])
            x = filled(flow, chunk.values, noise)
            for j, intervention in query.do.items():
                intervention.factual = to_numpy(chunk.values[:, j]), chunk.numbers[:, j]
            world = counterfactual(flow, x, query.do, noise)
            changed = to_numpy(world != x) & ~np.isnan(chunk.numbers)
            changed[:, list(query.do)] = True
            numbers = chunk.numbers.astype(np.float64)
            nodes = np.flatnonzero(changed.any(axis=0)).tolist()
            for j, new in query.decode(to_numpy(world), nodes):
                if types[j] == "symmetric" and j not in query.do:
                    new = np.copysign(new, numbers[:, j])  # the sign is part of the row's noise
                numbers[:, j] = np.where(changed[:, j], new, numbers[:, j])
            parts.append(numbers)
            reached.append(changed)
        return overwrite(X, self._table.layout, np.concatenate(parts), np.concatenate(reached))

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

    def _tail_probabilities(self, X: Any) -> tuple[Any, NDArray, NDArray]:
        """Return the checked table, each cell's tail probability, and the gaps."""
        X, gaps = self._checked(X), []
        self._joint("explain")

        def tails(module: NodewiseDensity, chunk: Chunk) -> NDArray:
            gaps.append(np.isnan(chunk.numbers))
            x = module.filled(chunk.values, self._seed)
            return to_numpy(module.flow.apply_conditionals(lambda given, v: given.tail(v), x, None))

        return X, self._evaluate(X, tails), np.concatenate(gaps)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("flow", self.flow, FLOWS)

    def _takes_gaps(self) -> bool:
        return getattr(self, "_flow", self.flow) == "nodewise"

    def _joint(self, method: str, dtype: torch.dtype = torch.float32) -> NodewiseFlow:
        if self._flow != "nodewise":
            raise ValueError(
                f"{method} needs each node's distribution given its parents alone, and "
                f'flow="{self._flow}" lets further ancestors leak in. Use flow="nodewise".'
            )
        return self._module(dtype).flow

    def _set_up(self, X: Any, y: Any, labels: list | None) -> None:
        self.dag_, self._flow = bind(self.dag, labels, X.shape[1]), self.flow
        layout = layout_of(X, list(self.dag_), self.column_types)
        self._fit_numbers(layout, layout.read(X))

    def _build(self) -> NodewiseDensity | DequantizedDensity:
        structure = Structure.from_dag(self.dag_, list(self.dag_))
        common = structure, self._architecture, Generator().manual_seed(self._seed)
        if self._flow == "nodewise":
            return NodewiseDensity(NodewiseFlow(*common, self._table.axes()))
        axes = self._ordered_axes(f'flow="{self._flow}"', 'flow="nodewise"')
        return DequantizedDensity(FLOWS[self._flow](*common), Axes(axes))

    def _fit_numbers(self, layout: Layout, numbers: NDArray) -> None:
        x, settings = self._describe(layout, numbers, self.column_types), self._settings()
        module, data = self._build().to(x.device), {"x": x}
        if isinstance(module, NodewiseDensity) and x.isnan().any():
            module, data = self._complete_rows(module, Gaps(x, module), settings)
        module.initialize(**data)
        self._run(module, data, settings)
        self.module_ = module
        if isinstance(module, NodewiseDensity):
            _warn_of_exact_functions(module.flow, layout.labels)

    def _complete_rows(
        self, pilot: NodewiseDensity, gaps: Gaps, settings: Settings
    ) -> tuple[Any, dict[str, Tensor]]:
        """Return a new module, and rows whose gaps a pilot fit has drawn."""
        noise = FreshNoise(self._seed, gaps.x.device)
        gaps.start(pilot, noise)
        data = gaps.completed(pilot, noise)
        if gaps.informed.any():
            pilot.initialize(**data)
            pilot.recipe = replace(pilot.recipe, max_epochs=20, patience=4)
            self._run_quietly(pilot, data, settings)
            data = gaps.completed(pilot, noise)
        return self._build().to(gaps.x.device), data

    def _train_further(self, x: Tensor, numbers: NDArray, y: Any, settings: Settings) -> None:
        module, data = self.module_, {"x": x}
        if isinstance(module, NodewiseDensity) and x.isnan().any():
            data = Gaps(x, module).completed(module, FreshNoise(self._seed, x.device))
        module.resume()
        self._run(module, data, settings)


def _warn_of_exact_functions(flow: NodewiseFlow, labels: list) -> None:
    if exact := [labels[j] for j in flow.gather("determined").nonzero()[:, 0].tolist()]:
        warnings.warn(
            f"{', '.join(map(repr, exact[:10]))}: each is an exact function of its parents, so its "
            "score is the best that the model's resolution allows and says nothing about the fit. "
            "Consider dropping the column.",
            UserWarning,
            stacklevel=8,
        )
