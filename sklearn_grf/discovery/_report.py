"""The result of testing a graph, and its text."""

import textwrap
from dataclasses import dataclass

import networkx as nx
import pandas as pd

_MAX_LINES = 10


@dataclass(frozen=True, repr=False, eq=False)
class DAGReport:
    """What `check_dag` found. Print it for a summary, or pass it to ``plot_dag``.

    Attributes
    ----------
    p_value : float
        For the hypothesis that every independence which the graph implies is true.
    missing_edges : DataFrame
        The pairs that are dependent although the graph separates them, as `parent`, `child`,
        `p_value` (adjusted for all tests) and `strength`, strongest first. A hidden common cause
        shows in the same way, and one missing edge can make other pairs dependent too.
    needless_edges : DataFrame
        Those rows of `edges` whose gain does not pay for their parameters.
    edges : DataFrame
        The graph's edges, as `parent`, `child`, `support` and `strength`, which mean what they do
        in ``DAGSearch.edges_``. Those into a node with a hidden parent are left out.
    tests : DataFrame
        Each test of whether `child` is independent of `parent` given the nodes in `given`, with
        its adjusted `p_value`, least first.
    dag : networkx.DiGraph
        The graph that was tested.
    alpha : float
        The level at which an edge is called missing.
    n_rows : int
        The number of rows that were used.
    """

    p_value: float
    missing_edges: pd.DataFrame
    needless_edges: pd.DataFrame
    edges: pd.DataFrame
    tests: pd.DataFrame
    dag: nx.DiGraph
    alpha: float
    n_rows: int

    def __repr__(self) -> str:
        if self.tests.empty:
            parts = ["The graph implies no independence of two columns, so no data can refute it."]
        else:
            verb = "contradict" if self.p_value <= self.alpha else "do not contradict"
            verdict = (
                f"The data {verb} the graph ({_p(self.p_value)}, from {len(self.tests):,} tests of "
                f"conditional independence on {self.n_rows:,} rows, with Holm's adjustment)."
            )
            parts = [textwrap.fill(verdict, 90)]
        if len(missing := self.missing_edges):
            strengths = missing["strength"].map(", {:.3f} nats a row".format, na_action="ignore")
            notes = missing["p_value"].map(_p) + strengths.astype(object).fillna("")
            title = (
                "Missing edges or hidden common causes, strongest first. Add one, then test again:"
            )
            parts.append(_listing(title, missing, notes))
        if len(needless := self.needless_edges):
            notes = needless["support"].map("support {:.2f}".format)
            parts.append(_listing("Edges that earn nothing in these rows:", needless, notes))
        return "\n\n".join(parts)


def _p(value: float) -> str:
    return "p < 1e-10" if value < 1e-10 else f"p = {value:.2g}"


def _listing(title: str, edges: pd.DataFrame, notes: pd.Series) -> str:
    arrows = [f"{u} -> {v}" for u, v in zip(edges["parent"], edges["child"], strict=True)]
    shown = arrows[:_MAX_LINES]
    width = max(map(len, shown))
    lines = [f"  {arrow:{width}}   {note}" for arrow, note in zip(shown, notes, strict=False)]
    more = [f"  and {len(arrows) - _MAX_LINES:,} more"] if len(arrows) > _MAX_LINES else []
    return "\n".join([title, *lines, *more])
