"""The Bayesian network inside a predictor, in which only the nodes near one column are trained."""

from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np

from sklearn_grf.estimators._base import GraphicalEstimator
from sklearn_grf.estimators._conditional import ConditionalMixin
from sklearn_grf.fitting import (
    describe_table,
    fit_network,
    formulas_along,
    link_features,
    nodes_to_train,
    train_network,
)
from sklearn_grf.graph import Structure, bind
from sklearn_grf.nn.densities import NetworkDensity
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.table import Data, Layout, Table, independent_rows
from sklearn_grf.training import Trainer


@dataclass(repr=False, eq=False, kw_only=True)
class TargetNetwork(ConditionalMixin, GraphicalEstimator):
    """A network for predicting the column at position `target`.

    The nodes that the prediction does not read keep their closed-form start, which serves if a
    value is missing later. With ``dag=None`` all other columns are the target's parents. If there
    are `classes`, the target's column holds their positions, so it is not taken for an identifier.
    """

    target: int = 0
    classes: list | None = None

    def _takes_missing(self) -> bool:
        return True

    def _bind(self, dag: Any, labels: list | None, n_columns: int, y: Any) -> None:
        if dag is None:
            nodes = labels or list(range(n_columns))
            dag = nx.empty_graph(nodes, nx.DiGraph)
            dag.add_edges_from((j, nodes[self.target]) for j in nodes if j != nodes[self.target])
        self.dag_ = bind(dag, labels, n_columns)

    def _can_resume(self, X: Any) -> bool:
        known = self._table.layout.categories[self.target]
        if known is not None:
            X = X.copy(deep=False)
            X[self.target] = np.array(self.classes, dtype=object)[X[self.target]]
        return known == self.classes and super()._can_resume(X)

    def _learn(self, layout: Layout, data: Data) -> None:
        categories = list(layout.categories)
        categories[self.target] = self.classes
        super()._learn(replace(layout, categories=categories), data)

    def _read(self, layout: Layout, X: Any, y: Any, rows: dict[str, Any]) -> Data:
        categories = [None if j == self.target else own for j, own in enumerate(layout.categories)]
        return super()._read(replace(layout, categories=categories), X, y, rows)

    def _canonical(self, data: Data, layout: Layout) -> Data:
        """Keep the groups that the table shows only if the target is constant within them.

        Otherwise new rows are taken to come from the same subjects, as is usual in prediction.
        """
        rows = super()._canonical(data, layout)
        if data.group.max() < 0 and rows.is_grouped:
            n_independent = len(independent_rows(rows.values[:, self.target], rows.group))
            if n_independent == len(rows):
                return replace(rows, group=np.arange(len(rows)))
        return rows

    def _describe(self, layout: Layout, data: Data) -> Table:
        formulas = formulas_along(layout, data, self.column_types, self.dag_)
        table = describe_table(layout, data, self.column_types, self.dag_, formulas)
        if not self._has_graph:
            self.dag_.add_edges_from(link_features(layout, data, layout.labels[self.target]))
        return table

    def _fit_module(self, data: Data, trainer: Trainer) -> NetworkDensity:
        structure, data = Structure.from_dag(self.dag_, list(self.dag_)), self._standardized(data)
        flow = NodewiseFlow(structure, *self._configuration(), self._table.axes())
        module = self._placed(NetworkDensity(flow))
        nodes = nodes_to_train(structure, data, self.target) if self._has_graph else [self.target]
        fit_network(module, data, trainer, self._table, asserted=self._has_graph, nodes=nodes)
        return module

    def _train_further(self, data: Data, trainer: Trainer) -> None:
        train_network(self.module_, self._standardized(data), trainer, self._table, self._has_graph)
