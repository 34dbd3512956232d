"""Per-node calibration: where a density's fit or graph is wrong."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from sklearn_grf.plot._axes import draw_matrix, inches_for, make_axes
from sklearn_grf.plot._inputs import fitted
from sklearn_grf.table import as_frame

_N_BINS = 10
_N_DRAWS = 10_000
# Probabilities this close count as tied, which allows for single precision.
_TIE = 1e-5


def plot_calibration(model: Any, X: Any, *, axes: Any = None) -> NDArray:
    """Show, node by node, where a density is wrong. A right one leaves both panels pale.

    The first panel checks the fit: each tenth of a node's distribution given its parents should
    hold 10% of the rows. Red ends mean that the model is too sure, and a red middle too unsure.
    The second checks the graph: the nodes' noises should be independent, so a correlation points
    to a missing edge or a hidden common cause, at those two nodes or their ancestors. It can miss
    a dependence that is not monotone.

    Parameters
    ----------
    model : GraphicalFlowDensity
        A fitted density, or a detector or imputer that wraps one.
    X : array-like or frame of shape (n_samples, n_features)
        Rows that the model was not fitted to. Missing cells are left out.
    axes : pair of matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the nodes.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (2,)
    """
    model = fitted(model, "score_nodes", "GraphicalFlowDensity")
    nodes, rng = list(model.dag_), np.random.default_rng(0)
    levels = pd.DataFrame(_levels(model, X), columns=nodes).mask(as_frame(X).isna().to_numpy())
    # Ties and categories sit mid-range, so their levels are not uniform even under a right model.
    # Their ranks among the levels of the model's own draws are.
    own = np.sort(_levels(model, model.sample(_N_DRAWS, random_state=0)), axis=0)
    shares = [_shares(levels[node].dropna(), own[:, j], rng) for j, node in enumerate(nodes)]
    correlations = levels.corr().mask(np.eye(len(nodes), dtype=bool))

    side = inches_for(len(nodes))
    is_new, axes = axes is None, make_axes(axes, (side + 5.5, side), 2, 2)
    if is_new:
        axes[0].get_gridspec().set_width_ratios([3.2, side - 0.8])
    fit, graph = axes
    tenths = pd.DataFrame(shares, index=nodes, columns=range(1, _N_BINS + 1))
    draw_matrix(fit, tenths, "% of rows", "RdBu_r", (0, 200 / _N_BINS))
    fit.set(title="Fit of each node", xlabel="tenth of its distribution, given its parents")
    # The scale ends at many standard errors, so that chance correlations stay pale.
    limit = min(1, max(12 / len(levels) ** 0.5, correlations.abs().fillna(0).max(axis=None)))
    draw_matrix(graph, correlations, "correlation of noises", "RdBu_r", (-limit, limit))
    graph.set_title("Dependence left over")
    return axes


def _levels(model: Any, X: Any) -> NDArray:
    """Return each cell's cumulative probability, given its parents."""
    return ndtr(np.asarray(model.transform(X), dtype=np.float64))


def _shares(levels: pd.Series, own: NDArray, rng: np.random.Generator) -> NDArray:
    """Return the percentage of `levels` in each bin of the sorted `own`, with ties split evenly."""
    if levels.empty:
        return np.full(_N_BINS, np.nan)
    ranks = rng.uniform(own.searchsorted(levels - _TIE), own.searchsorted(levels + _TIE))
    return 100 * np.histogram(ranks, _N_BINS, (0, len(own)))[0] / len(levels)
