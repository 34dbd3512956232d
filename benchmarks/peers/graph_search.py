"""Other libraries' searches for a graph, and DoWhy's test of one."""

import contextlib
import io

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.graph_distance import completed
from benchmarks.harness import require


def flop(frame: pd.DataFrame, seed: int) -> nx.DiGraph:
    """FLOP, with a penalty of 2 and 50 restarts."""
    require("flopsearch")
    import flopsearch

    matrix = flopsearch.flop(_standardised(frame), 2.0, restarts=50)
    return _graph(frame, matrix == 1, matrix == 2)


def pc(frame: pd.DataFrame, seed: int) -> nx.DiGraph:
    """causal-learn's PC, with Fisher's test at the level 0.05."""
    require("causallearn")
    from causallearn.search.ConstraintBased.PC import pc

    return _from_marks(frame, pc(_standardised(frame), show_progress=False).G.graph)


def boss(frame: pd.DataFrame, seed: int) -> nx.DiGraph:
    """causal-learn's BOSS, with its linear BIC."""
    require("causallearn")
    from causallearn.search.PermutationBased.BOSS import boss

    with contextlib.redirect_stdout(io.StringIO()):
        return _from_marks(frame, boss(_standardised(frame), verbose=False).graph)


def dagma(frame: pd.DataFrame, seed: int) -> nx.DiGraph:
    """Linear DAGMA, with an L1 penalty of 0.02."""
    require("dagma")
    from dagma.linear import DagmaLinear

    with contextlib.redirect_stderr(io.StringIO()):
        weights = DagmaLinear("l2").fit(_standardised(frame), lambda1=0.02)
    return _graph(frame, weights != 0, np.zeros_like(weights))


def hill_climbing(frame: pd.DataFrame, seed: int) -> nx.DiGraph:
    """The equivalence class of pgmpy's hill climbing, with the discrete BIC."""
    require("pgmpy")
    from pgmpy.estimators import HillClimbSearch

    found = HillClimbSearch(frame).estimate("bic-d", show_progress=False)
    return completed(nx.DiGraph(list(found.edges)))


def falsify(dag: nx.DiGraph, frame: pd.DataFrame) -> None:
    """Run DoWhy's `falsify_graph` with its defaults, in one process."""
    require("dowhy")
    from dowhy.gcm import config
    from dowhy.gcm.falsify import falsify_graph

    config.disable_progress_bars()
    config.set_default_n_jobs(1)  # Worker processes would escape the CPU clock.
    falsify_graph(dag, frame, n_jobs=1)


def _standardised(frame: pd.DataFrame) -> np.ndarray:
    """Return the columns as standardised numbers, with codes for categories."""
    numbers = frame.apply(lambda x: x if x.dtype.kind in "fiub" else pd.factorize(x)[0])
    numbers = numbers.to_numpy(float)
    return (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)


def _from_marks(frame: pd.DataFrame, marks: np.ndarray) -> nx.DiGraph:
    directed = (marks == -1) & (marks.T == 1)
    return _graph(frame, directed, (marks != 0) & ~directed & ~directed.T)


def _graph(frame: pd.DataFrame, directed: np.ndarray, undirected: np.ndarray) -> nx.DiGraph:
    graph = nx.DiGraph()
    for matrix, oriented in [(directed, True), (np.triu(undirected + undirected.T), False)]:
        graph.add_edges_from(
            (frame.columns[ends] for ends in np.argwhere(matrix)), oriented=oriented
        )
    return graph
