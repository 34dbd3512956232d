"""The whole search: each score finds a start for a dearer one, and the result is then tested."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import threadpool_limits

from sklearn_grf.discovery._additive import AdditiveScore
from sklearn_grf.discovery._directions import find_reversible
from sklearn_grf.discovery._evidence import prune, tabulate
from sklearn_grf.discovery._knowledge import Knowledge, parent_sets
from sklearn_grf.discovery._orders import OrderSearch
from sklearn_grf.discovery._rows import Rows
from sklearn_grf.discovery._scores import FlexibleScore, Score
from sklearn_grf.graph import bind

# The two cheap scores read this many rows.
_ROUGH_ROWS = 1500
# By default a stage restarts this often for each node, unless its work has passed this bound.
_RESTARTS_PER_NODE = 12
_WORK = 250
# A stage also stops moving nodes after this much work for each node, which only a dense table
# needs. The last one, which has a good start, stops after this much for each cell of the table.
_WORK_PER_NODE = 100
_WORK_PER_CELL = 0.003
# Seeking pairs of parents takes time cubic in the nodes.
_MAX_NODES_FOR_PAIRS = 150
# A table with fewer cells is searched, or a step with fewer nodes taken, before workers are ready.
_MIN_PARALLEL_CELLS = 100_000
_MIN_PARALLEL_NODES = 8


def search_graph(
    X: Any,
    *,
    tiers: Any = None,
    required: Any = None,
    forbidden: Any = None,
    max_parents: int | None = None,
    start: Any = None,
    n_restarts: int | None = None,
    n_jobs: int | None = None,
    tick: Callable[[], object] = lambda: None,
    **reading: Any,
) -> tuple[nx.DiGraph, pd.DataFrame]:
    """Return the best graph that is found, and its edges with their evidence.

    The arguments are those of `DAGSearch` and of its `fit`. `tick` is called after each step.
    """
    rows = Rows.read(X, **reading)
    given = [] if start is None else bind(start, rows.labels, len(rows.labels)).edges
    knowledge = Knowledge.of(
        rows.labels, rows.nodes, tiers, required, forbidden, max_parents, given
    )
    rows = rows.with_experiment()
    if len(rows.nodes) > len(rows.labels):
        knowledge = knowledge.with_root()
    parents = list(map(frozenset.union, parent_sets(given, rows.nodes), knowledge.required))

    n_workers = effective_n_jobs(n_jobs) if rows.data.values.size >= _MIN_PARALLEL_CELLS else 1
    # The matrices are small, so that threads would only wait for each other.
    with threadpool_limits(1, "blas"), Parallel(n_workers, max_nbytes="100K") as parallel:
        score = FlexibleScore(rows.sample())
        stages: list[Score] = [score]
        if start is None:
            few = rows.sample(_ROUGH_ROWS) if len(rows.data) > _ROUGH_ROWS else score.sample
            stages = [AdditiveScore(few), FlexibleScore(few, is_rough=True), score]
        order, rng = knowledge.order(parents), np.random.default_rng(rows.seed)
        for stage in stages:
            search = OrderSearch(stage, knowledge, order, parents, tick)
            if n_workers > 1 and isinstance(stage, FlexibleScore):
                search.prepare = partial(_prepare, parallel)
            _optimise(search, n_restarts, rng, is_last=len(stages) > 1 and stage is score)
            order, parents = search.order, search.parents

        pruning = partial(prune, score, knowledge, parents)
        parts = _share(parallel, pruning, range(len(parents)))
        edges = {edge: evidence for part in parts for edge, evidence in part.items()}
        parents = parent_sets(edges, list(range(len(parents))))
        reversible = find_reversible(score, knowledge, parents, tick)

    table = tabulate(edges, rows, oriented=[edge not in reversible for edge in edges])
    dag = nx.empty_graph(rows.labels, nx.DiGraph)
    marks = table[["oriented"]].to_dict("records")
    dag.add_edges_from(zip(table["parent"], table["child"], marks, strict=True))
    return dag, table


def _optimise(
    search: OrderSearch, n_restarts: int | None, rng: np.random.Generator, *, is_last: bool
) -> None:
    score, nodes, max_work = search.score, range(len(search.order)), np.inf
    search.choose_parents(nodes)
    search.reverse_edges(nodes)
    if n_restarts is None:
        n_cells = score.sample.observed.size
        max_work = max(_WORK, _WORK_PER_CELL * n_cells if is_last else _WORK_PER_NODE * len(nodes))
    search.climb(nodes, max_work)
    is_affordable = len(nodes) <= _MAX_NODES_FOR_PAIRS and score.work < max_work
    if isinstance(score, FlexibleScore) and is_affordable:
        for node in nodes:
            search.try_parents(node, score.find_pair(node, search.parents[node]))
    for _ in range(_RESTARTS_PER_NODE * len(nodes) if n_restarts is None else n_restarts):
        if n_restarts is None and score.work > _WORK:
            break
        search.perturb(rng)


def _prepare(parallel: Parallel, search: OrderSearch, step: Callable, nodes: Sequence[int]) -> None:
    """Let workers rehearse a step for some nodes each, and keep only the families that they fit.

    The step itself then finds most of its fits done, and its result is that of a single process.
    """
    if len(nodes) >= _MIN_PARALLEL_NODES:
        rehearsal = OrderSearch(search.score, search.knowledge, search.order, search.parents)
        for families in _share(parallel, partial(_rehearse, rehearsal, step), nodes):
            search.score.prepared.update(families)


def _rehearse(search: OrderSearch, step: Callable, nodes: Sequence[int]) -> dict:
    search = copy(search)
    score = search.score = copy(search.score)
    known = score.families | score.prepared
    score.families, score.prepared = dict(known), {}
    for node in nodes:
        step(search, node)
    return {key: family for key, family in score.families.items() if key not in known}


def _share(parallel: Parallel, function: Callable, nodes: Sequence[int]) -> list:
    """Call a function in each worker, on its share of the nodes."""
    shares = (nodes[k :: parallel.n_jobs] for k in range(parallel.n_jobs))
    return parallel(delayed(_on_one_thread)(function, share) for share in shares)


def _on_one_thread(function: Callable, nodes: Sequence[int]) -> Any:
    with threadpool_limits(1, "blas"):
        return function(nodes)
