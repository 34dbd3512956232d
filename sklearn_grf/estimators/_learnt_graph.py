"""Lets a search stand in for a graph, as any estimator's `dag`."""

from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_grf.estimators._search import DAGSearch


def resolve_dag(
    dag: Any,
    X: Any,
    *,
    columns: Any = None,
    column_types: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    intervened: Any = None,
    random_state: Any = None,
) -> Any:
    """Return the graph that a `DAGSearch` learns from X, and any other `dag` as it is.

    A clone is fitted. It takes `columns`, `column_types` and `random_state` where it has none of
    its own. A `FrozenEstimator` gives the graph that it has already learnt.
    """
    if isinstance(dag, FrozenEstimator):
        check_is_fitted(dag)
        return dag.dag_
    if not isinstance(dag, DAGSearch):
        return dag
    search = clone(dag)
    inherited = {"columns": columns, "column_types": column_types, "random_state": random_state}
    search.set_params(**{k: v for k, v in inherited.items() if getattr(search, k) is None})
    return search.fit(X, sample_weight=sample_weight, groups=groups, intervened=intervened).dag_
