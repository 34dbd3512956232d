"""Tests a graph by the conditional independences that it implies."""

from collections import defaultdict
from collections.abc import Iterator
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_scalar
from threadpoolctl import threadpool_limits

from sklearn_grf.discovery._evidence import tabulate, weigh_edge
from sklearn_grf.discovery._independence import IndependenceTest
from sklearn_grf.discovery._report import DAGReport
from sklearn_grf.discovery._rows import Rows
from sklearn_grf.discovery._scores import FlexibleScore
from sklearn_grf.graph import as_dag, bind, bind_latent
from sklearn_grf.table import as_frame, check_intervened

# A node's suspects are looked at closely until this many have been confirmed.
_MAX_CONFIRMED = 8
# An edge earns nothing if it gains fewer nats than this over all rows, beyond its terms' cost.
_NEGLIGIBLE_GAIN = 0.5


def check_dag(
    dag: Any,
    X: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    intervened: Any = None,
    columns: Any = None,
    column_types: Any = None,
    alpha: float = 0.05,
    random_state: Any = None,
) -> DAGReport:
    """Test whether the data contradict a graph, and find the edges to add and to drop.

    A graph says that each node, given its parents, is independent of all that does not descend
    from it. Each such pair is tested for dependence in the mean, linear or not, and in the spread.
    Graphs that imply the same independences, such as a chain and its reverse, pass or fail alike.

    Parameters
    ----------
    dag : graph-like or fitted estimator
        Any form of graph that the estimators take, or an estimator's `dag_`. Nodes that the graph
        marks as latent need no column. Test a learnt graph on rows that it was not learnt from.
        A fitted `SIReNVAE` draws its latents from the posterior, and they are tested like columns.
    X : array-like or frame of shape (n_samples, n_features)
        Numbers and categories. Each test uses the rows in which its columns are observed.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    groups : array-like of shape (n_samples,), default=None
        A label that dependent rows share, such as the visits of one subject.
    intervened : boolean table like X, or dict from column to a mask of rows, default=None
        The cells that an experiment set.
    columns : list, default=None
        The names of an array's columns.
    column_types : str or dict, default=None
        As for `GraphicalFlowDensity`. Only "categorical" changes the tests.
    alpha : float, default=0.05
        The chance of calling any edge missing from a true graph.
    random_state : int or RandomState, default=None
        Seeds the spreading of ties and the choice of rows from a long table. None is a fixed seed.

    Returns
    -------
    DAGReport

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> a, b, noise = rng.normal(size=(3, 500))
    >>> X = pd.DataFrame({"a": a, "b": b, "c": a + b**2 + noise})
    >>> report = check_dag([("a", "b"), ("a", "c")], X)
    >>> report.missing_edges[["parent", "child"]].values.tolist()
    [['b', 'c']]
    >>> report.needless_edges[["parent", "child"]].values.tolist()
    [['a', 'b']]
    """
    check_scalar(alpha, "alpha", Real, min_val=0, max_val=1, include_boundaries="neither")
    if hasattr(dag, "sample_posterior") and hasattr(dag, "dag_"):
        X, intervened, columns = *_with_latents(dag, X, intervened, random_state), None
        dag = nx.from_dict_of_lists(nx.to_dict_of_lists(dag.dag_), nx.DiGraph)
    per_row = {"sample_weight": sample_weight, "groups": groups, "intervened": intervened}
    rows = Rows.read(X, columns, column_types, random_state, **per_row)
    graph = _bind(getattr(dag, "dag_", dag), rows.labels)
    # Hidden nodes get the numbers after the columns.
    names = [*rows.nodes, *list(graph)[len(rows.nodes) :]]
    numbered = nx.relabel_nodes(graph, {name: j for j, name in enumerate(names)})
    observed = set(range(len(rows.nodes)))

    with threadpool_limits(1, "blas"):
        score = FlexibleScore(rows.sample())
        claims = defaultdict(list)
        for node, other, given in _independences(numbered, observed):
            claims[node, given].append(other)
        records = [
            (names[other], names[node], tuple(names[j] for j in sorted(given)), *result)
            for (node, given), others in claims.items()
            for other, *result in _test(score, node, given, others, alpha)
        ]
        families = {v: frozenset(numbered.pred[v]) for v in sorted(observed)}
        evidence = {
            (u, v): weigh_edge(score, v, parents, u)
            for v, parents in families.items()
            for u in (parents if parents <= observed else ())
        }

    tests = pd.DataFrame(records, columns=["parent", "child", "given", "p_value", "strength"])
    tests = tests.astype({"p_value": float, "strength": float}).sort_values(
        "p_value", kind="stable"
    )
    tests["p_value"] = _holm(tests["p_value"].to_numpy())
    edges = tabulate(evidence, rows)
    is_needless = edges["strength"] * score.n_rows < _NEGLIGIBLE_GAIN
    return DAGReport(
        p_value=float(min(tests["p_value"], default=1)),
        missing_edges=_missing_edges(tests, alpha),
        needless_edges=edges[is_needless].reset_index(drop=True),
        edges=edges,
        tests=tests.drop(columns="strength").reset_index(drop=True),
        dag=graph,
        alpha=alpha,
        n_rows=len(rows.data),
    )


def _with_latents(model: Any, X: Any, intervened: Any, random_state: Any) -> tuple[Any, Any]:
    """Add one posterior draw to each row. Under a right model that makes it a draw of all nodes."""
    labels = list(model.dag_)[: model.n_features_in_]
    draws = model.sample_posterior(X, 1, 0 if random_state is None else random_state)[:, 0]
    frame = as_frame(X).set_axis(labels, axis=1).reset_index(drop=True)
    was_set = pd.DataFrame(check_intervened(intervened, labels, len(frame)), columns=labels)
    return frame.join(pd.DataFrame(draws, columns=model.latent_names_)), was_set


def _bind(dag: Any, labels: list) -> nx.DiGraph:
    names = None if labels == list(range(len(labels))) else labels
    if dag is None or not nx.get_node_attributes(dag := as_dag(dag), "latent"):
        return bind(dag, names, len(labels))
    graph, hidden = bind_latent(dag, names, len(labels), latent=[])
    graph.add_nodes_from(hidden, latent=True)
    return graph


def _independences(dag: nx.DiGraph, observed: set[int]) -> Iterator[tuple[int, int, frozenset]]:
    """Yield each node, a non-descendant, and observed nodes that separate the two."""
    for node in sorted(observed):
        parents = frozenset(dag.pred[node])
        for other in sorted(observed - parents - nx.descendants(dag, node) - {node}):
            if parents <= observed:
                yield node, other, parents
            elif (
                given := nx.find_minimal_d_separator(dag, node, other, restricted=observed)
            ) is not None:
                yield node, other, frozenset(given)


def _test(
    score: FlexibleScore, node: int, given: frozenset[int], others: list[int], alpha: float
) -> Iterator[tuple[int, float, float]]:
    """Yield the others with their p-values and, for the most suspect, their strength as parents."""
    test, n_confirmed = IndependenceTest(score, node, sorted(given)), 0
    for p_value, other in sorted((test.p_value(j, thorough=False), j) for j in others):
        strength = np.nan
        if p_value * len(others) <= alpha and n_confirmed < _MAX_CONFIRMED:
            p_value = test.p_value(other)
            if p_value * len(others) <= alpha:
                strength = weigh_edge(score, node, given | {other}, other).strength
                n_confirmed += 1
        yield other, p_value, strength


def _holm(ordered: NDArray) -> NDArray:
    """Adjust rising p-values for their number (Holm, 1979)."""
    return np.maximum.accumulate(ordered * np.arange(len(ordered), 0, -1)).clip(max=1)


def _missing_edges(tests: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """List each dependent pair once, in the direction that gains more."""
    found = tests[tests["p_value"] <= alpha].drop(columns="given")
    found = found.sort_values("strength", ascending=False, kind="stable")
    pairs = pd.Series(
        map(frozenset, zip(found["parent"], found["child"], strict=True)), found.index
    )
    found["p_value"] = found["p_value"].groupby(pd.factorize(pairs)[0]).transform("min")
    return found[~pairs.duplicated()].reset_index(drop=True)
