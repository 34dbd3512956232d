"""Learning a graph from a table, and testing a graph against one. Plain functions on numpy."""

from sklearn_grf.discovery._check import check_dag
from sklearn_grf.discovery._report import DAGReport
from sklearn_grf.discovery._search import search_graph

__all__ = ["DAGReport", "check_dag", "search_graph"]
