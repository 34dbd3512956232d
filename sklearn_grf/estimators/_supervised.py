"""What the regressor and the classifier share: joining X and y into the table of one network."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_grf.estimators._base import SharedParameters, draw_seed
from sklearn_grf.estimators._conditional import ConditionalDistribution
from sklearn_grf.estimators._learnt_graph import resolve_dag
from sklearn_grf.estimators._parameters import check_shared, documented
from sklearn_grf.estimators._search import DAGSearch
from sklearn_grf.estimators._target_network import TargetNetwork
from sklearn_grf.estimators._vae import SIReNVAE
from sklearn_grf.fitting import informative_absences
from sklearn_grf.graph import bind_target, name_target
from sklearn_grf.table import (
    as_frame,
    as_table,
    check_intervened,
    check_weights,
    column_labels,
    declared_types,
)


@dataclass(repr=False, eq=False, kw_only=True)
class Predictor(SharedParameters):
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
        if self._marked or len(self._used) < X.shape[1]:
            X = _with_marks(as_frame(X), self._marked).iloc[:, self._used]
        self.estimator_.device = self.device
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
        dag = None if isinstance(self.dag, DAGSearch) else resolve_dag(self.dag, X)
        labels, j = name_target(dag, self._name_columns(X), X.shape[1], self.target, _name_of(y))
        self.target_, self._features = labels[j], labels[:j] + labels[j + 1 :]
        if column_labels(intervened) is None and np.shape(intervened) == X.shape:
            intervened = np.insert(intervened, j, False, axis=1)
        mask, frame = check_intervened(intervened, labels, len(X)), as_frame(X)
        types = declared_types(self.column_types, labels)
        if classes is not None or not isinstance(self.column_types, Mapping):
            types[self.target_] = "auto"

        self._marked = []
        if self.dag is None:
            weight = check_weights(rows["sample_weight"], len(X))
            self._marked = informative_absences(
                frame.isna().to_numpy(), numbers, weight, classes is not None
            )
            labels += [f"{self._features[i]!r} is missing" for i in self._marked]
            frame = _with_marks(frame, self._marked)
            mask = np.pad(mask, [(0, 0), (0, len(self._marked))])
        named = numbers if classes is None else pd.Categorical.from_codes(numbers, classes)
        if isinstance(self.dag, DAGSearch):
            options = {"columns": labels, "column_types": types, "intervened": mask, **rows}
            options["random_state"] = draw_seed(self.random_state)
            dag = resolve_dag(self.dag, _joined(frame, j, named), **options)

        graph = None if dag is None else bind_target(dag, labels, self.target_, self.latent)
        is_empty = np.insert(frame.isna().all().to_numpy(), j, False)
        kept = [i for i, own in enumerate(labels) if (own in graph if graph else not is_empty[i])]
        self._used, j = [i - (i > j) for i in kept if i != j], kept.index(j)
        estimator = self._new_estimator(
            graph, {labels[i]: types.get(labels[i], "auto") for i in kept}, classes
        )
        own = numbers if isinstance(estimator, TargetNetwork) else named
        table = _joined(frame.iloc[:, self._used], j, own)
        self.estimator_ = estimator.fit(table, **rows, intervened=mask[:, kept])
        self.dag_ = estimator.dag_

    def _new_estimator(
        self, graph: nx.DiGraph | None, types: dict, classes: list | None
    ) -> TargetNetwork | SIReNVAE:
        """Return the network to fit, whose columns have these labels and types."""
        given = {field.name: getattr(self, field.name) for field in fields(SharedParameters)}
        given |= {"dag": graph, "columns": list(types), "column_types": types}
        kind: Any = TargetNetwork
        if hidden := [node for node in graph or () if node not in types]:
            supports = self.latent if isinstance(self.latent, Mapping) else {}
            kind, given["latent"] = SIReNVAE, {node: supports.get(node, "real") for node in hidden}
        else:
            given |= {"target": list(types).index(self.target_), "classes": classes}
        earlier: Any = getattr(self, "estimator_", None)
        if self.warm_start and type(earlier) is kind and earlier.columns == given["columns"]:
            return copy.copy(earlier).set_params(**given)
        return kind(**given)


def _with_marks(frame: pd.DataFrame, marked: list[int]) -> pd.DataFrame:
    """Add a column for each marked one that says where it is missing."""
    return pd.concat([frame, frame.iloc[:, marked].isna()], axis=1) if marked else frame


def _joined(frame: pd.DataFrame, j: int, target: Any) -> pd.DataFrame:
    """Return the features with the target at position `j`, and with positions as their labels."""
    joined = frame.copy(deep=False).set_axis([i + (i >= j) for i in range(frame.shape[1])], axis=1)
    joined.insert(j, j, target)
    return joined


def _check_target(X: Any, y: Any) -> NDArray:
    """Return y as a vector with a known value for each row of X."""
    y = column_or_1d(np.asarray(y), warn=True)
    if len(y) != len(X):
        raise ValueError(f"X and y have inconsistent numbers of samples: {len(X)} and {len(y)}.")
    if (missing := pd.isna(y)).any():
        raise ValueError(
            f"Input y contains NaN, first in row {missing.argmax()}. Drop the rows without a "
            "target, or fit a GraphicalFlowDensity to the whole table and use its conditional."
        )
    return y


def _name_of(y: Any) -> Hashable | None:
    """Return the name of a series, or of a frame's one column."""
    return (column_labels(y) or [getattr(y, "name", None)])[0] or None
