"""`attribute`: which nodes made a target change."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import stdtrit
from torch import Tensor

from sklearn_grf.causal import Attribution, Cases
from sklearn_grf.estimators._base import to_numpy
from sklearn_grf.estimators._generative import GenerativeMixin
from sklearn_grf.estimators._parameters import check_between, documented
from sklearn_grf.graph import check_determined
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference import filled
from sklearn_grf.nn.noise import KeyedNoise
from sklearn_grf.table import find_label, like

# A new category in this share of a table's rows is too rare to move its shares.
_FEW_NEW = 0.01
# Time grows with the square of the target's ancestors, and at this many a row can take a minute.
_MAX_CAUSES = 500


class AttributionMixin(GenerativeMixin):
    """Adds `attribute`."""

    @documented
    def attribute(
        self,
        X: Any,
        target: Any,
        reference: Any = None,
        *,
        level: float = 0.95,
        random_state: Any = None,
    ) -> Any:
        """Split a change of the target among the nodes where it arose.

        The shares are Shapley values in the target's units, and add up to the change. A node gets
        nothing for what it only passed on from its parents.

        Parameters
        ----------
        $X
        target : column label
            A numeric column, or one of two categories, whose second counts as 1.
        reference : array-like or frame, default=None
            Rows to compare X with. The change is then the difference between the tables' means.
            With None, it is each row's distance from the model's mean.
        level : float, default=0.95
            That of the intervals between tables, whose rows must be independent.
        random_state : int or RandomState, default=None
            Seeds the orders of the nodes and the pairs of rows. None takes the model's seed.

        Returns
        -------
        array or frame
            Without `reference`, one share for each cell of X, as a frame if X is one. With it, a
            pandas frame with a row for each node and the columns ``share``, ``std_error``,
            ``low`` and ``high``. A row whose target is missing has NaN, or is left out.
        """
        X, flow = self._checked(X), self._network("attribute", torch.float64)
        check_between("level", level, 0, 1)
        labels, seed = self._table.layout.labels, self._seed_for(random_state)
        nodes = self._causes_of(find_label(target, labels, "target", "column"))
        attribution = Attribution(
            flow, nodes, lambda values: self._decoded(nodes[-1], values), self._uncertainty, seed
        )
        rows, is_known = self._rows_to_explain(X, "X", flow, nodes[-1], seed)
        self._check_categories(rows, nodes[:-1], 0 if reference is None else _FEW_NEW)
        if reference is None:
            shares = np.where(is_known[:, None], np.zeros(X.shape), np.nan)
            with torch.no_grad():
                shares[np.flatnonzero(is_known)[:, None], nodes] = to_numpy(
                    attribution.of_rows(rows)
                )
            return like(X, shares, labels)
        before = self._rows_to_explain(self._checked(reference), "reference", flow, nodes[-1], seed)
        self._check_categories(before[0], nodes[:-1], _FEW_NEW)
        with torch.no_grad():
            *results, freedom = attribution.of_tables(before[0], rows)
        share, error = np.zeros((2, len(labels)))
        share[nodes], error[nodes] = map(to_numpy, results)
        reach = stdtrit(freedom, (1 + level) / 2) * error
        columns = {"share": share, "std_error": error, "low": share - reach, "high": share + reach}
        return pd.DataFrame(columns, pd.Index(labels, name="node", tupleize_cols=False))

    def _causes_of(self, target: Any) -> list[int]:
        """Return the target's ancestors with parents first and then itself, or refuse."""
        place = {label: j for j, label in enumerate(self._table.layout.labels)}
        if not self._has_graph:
            raise ValueError(
                f"Which nodes moved {target!r} depends on what causes what, and this model was "
                "fitted with dag=None, which does not say. Pass the graph."
            )
        levels, column = (
            self._table.layout.categories[place[target]],
            self._table.columns[place[target]],
        )
        if len(levels or ()) > 2 or (column and column.declared == "symmetric"):
            raise ValueError(
                f"The target {target!r} has {'categories' if levels else 'a symmetric type'}, so "
                "it has no mean whose change could be split. Fit the model with a numeric or "
                "boolean column that says what you want explained."
            )
        causes = nx.ancestors(self.dag_, target) | {target}
        if len(causes) > _MAX_CAUSES:
            raise ValueError(
                f"{target!r} has {len(causes) - 1:,} ancestors, and attribute takes fewer than "
                f"{_MAX_CAUSES}. Fit a model to the nodes that lie nearest to it."
            )
        for cause in sorted(causes - {target}, key=place.__getitem__):
            check_determined(self.dag_, [cause], [target])
        check_determined(self.dag_, [target])
        return [place[node] for node in nx.topological_sort(self.dag_) if node in causes]

    def _check_categories(self, rows: Cases, causes: list[int], allowed: float) -> None:
        """Refuse if over this share of the rows have a cause whose category is new."""
        layout = self._table.layout
        for j in causes:
            known = layout.categories[j]
            if known and (rows.values[:, j] == len(known)).double().mean() > allowed:
                raise ValueError(
                    f"{layout.labels[j]!r} has a category that fit did not see, so the model "
                    "cannot tell its effect from a change in the nodes below it. Fit the model to "
                    "rows that include it, such as both tables together."
                )

    def _rows_to_explain(
        self, X: Any, name: str, flow: NodewiseFlow, target: int, seed: int
    ) -> tuple[Cases, NDArray]:
        """Return the rows that have a target, with missing values drawn, and their mask."""
        values, numbers = [], []
        for chunk in self._chunks(X, double=True):
            values.append(filled(flow, chunk.values, KeyedNoise.of_rows(chunk.values, seed)))
            numbers.append(chunk.numbers[:, target])
        y, levels = np.concatenate(numbers), self._table.layout.categories[target]
        if not (is_known := y < (len(levels) if levels else np.inf)).any():
            label = self._table.layout.labels[target]
            raise ValueError(f"{name} has no known value of {label!r}, so nothing to explain.")
        x = torch.cat(values)[np.flatnonzero(is_known).tolist()]
        return Cases(x, x.new_tensor(y[is_known])), is_known

    def _decoded(self, j: int, values: Tensor) -> Tensor:
        if (column := self._table.columns[j]) is None:
            return values.clone()
        numbers = column.decode(to_numpy(values).ravel(), snap=False, usual=False)
        return values.new_tensor(numbers).view(values.shape)
