"""The estimator that learns a graph."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import validate_data
from tqdm.auto import tqdm

from sklearn_grf.discovery import search_graph
from sklearn_grf.table import as_table


@dataclass(repr=False, eq=False)
class DAGSearch(BaseEstimator):
    """Learn a directed acyclic graph from a table of numbers and categories.

    The search maximises a penalised likelihood in which mechanisms may be nonlinear and noise may
    have any shape and a changing spread. It assumes that no two columns share a hidden cause.
    Where the data leave an edge's direction open, the edge is marked, and the effects that depend
    on it are refused. A search can be given as any estimator's `dag`.

    Parameters
    ----------
    tiers : list of lists of columns, default=None
        Columns in order of time: none is a cause of one in an earlier tier, even indirectly.
        Columns that are not listed may stand anywhere.
    required : list of (parent, child) pairs, default=None
        Edges that the graph must have.
    forbidden : list of (parent, child) pairs, default=None
        Edges that it must not have. Forbid both directions to keep two columns apart.
    max_parents : int, default=None
        The greatest number of parents of a node. A limit shortens the search on a dense table.
    start : graph-like, default=None
        A graph to improve. None starts from a search with cheaper scores.
    n_restarts : int, default=None
        How often each stage perturbs its best graph and climbs again. None does so up to 12 times
        for each node, within a few seconds' work, and also bounds the first climb.
    columns : list, default=None
        The names of an array's columns.
    column_types : str or dict, default=None
        As for `GraphicalFlowDensity`. Only "categorical" changes the search.
    n_jobs : int, default=None
        The number of processes for a table of 100,000 cells or more. It does not change the result.
    random_state : int or RandomState, default=None
        Seeds the restarts, the spreading of ties, and the choice of rows from a long table. None
        is a fixed seed.
    verbose : int, default=1
        0 is silent. 1 shows progress once a search takes two seconds, on a terminal or in a
        notebook.

    Attributes
    ----------
    dag_ : networkx.DiGraph
        The graph, on the columns' labels. Each edge has the attribute `oriented`.
    edges_ : DataFrame
        A row for each edge, with its `parent` and `child`, and these. `support`, from 0 to 1, is
        about the share of similar tables in which the edge would raise the score. `strength` is
        the log-likelihood that it adds, in nats a row. `oriented` is False if a graph with the
        opposite edge is about as good.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        The columns' names, if `fit` saw a frame that had them.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> dose, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> X = pd.DataFrame({"level": np.tanh(2 * dose) + 0.2 * noise, "dose": dose})
    >>> list(DAGSearch().fit(X).dag_.edges(data="oriented"))
    [('dose', 'level', True)]
    """

    _: KW_ONLY
    tiers: Any = None
    required: Any = None
    forbidden: Any = None
    max_parents: int | None = None
    start: Any = None
    n_restarts: int | None = None
    columns: Any = None
    column_types: Any = None
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 1

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        intervened: Any = None,
    ) -> Self:
        """Search for the graph. If that fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            At most 1,000 columns, which may have missing values. At most 20,000 rows and
            4 million cells are used, drawn at random.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        groups : array-like of shape (n_samples,), default=None
            A label that dependent rows share, such as the visits of one subject.
        intervened : boolean table like X, or dict from column to a mask of rows, default=None
            The cells that an experiment set. They orient the edges at their columns.

        Returns
        -------
        self
        """
        for name in ("max_parents", "n_restarts", "verbose"):
            if (value := getattr(self, name)) is not None:
                check_scalar(value, name, Integral, min_val=0)
        X, options = as_table(X, self), self.get_params(deep=False)
        is_off = None if options.pop("verbose") else True
        per_row = {"sample_weight": sample_weight, "groups": groups, "intervened": intervened}
        with tqdm(desc="Searching", unit=" steps", delay=2, leave=False, disable=is_off) as bar:
            dag, edges = search_graph(X, **options, **per_row, tick=bar.update)
        validate_data(self, X, skip_check_array=True)
        self.dag_, self.edges_ = dag, edges
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
