"""Per-node calibration: where a density's fit or graph is wrong."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import binom

from sklearn_grf.plot._axes import draw_matrix, inches_for, make_axes
from sklearn_grf.plot._inputs import fitted
from sklearn_grf.table import as_frame

_N_BINS = 10
_N_DRAWS = 10_000
_N_COLOURS = 256
# The chance that a right model leaves any colour in a panel.
_LEVEL = 0.05
# Probabilities this close count as tied, which allows for single precision.
_TIE = 1e-5


def plot_calibration(model: Any, X: Any, *, axes: Any = None) -> NDArray:
    """Show, node by node, where a density is wrong. A right one leaves both panels white.

    The first panel checks the fit: each tenth of a node's distribution given its parents should
    hold 10% of the rows. Red ends mean that the model is too sure, and a red middle too unsure.
    The second checks the graph: the nodes' noises should be independent, so a correlation points
    to a missing edge or a hidden common cause, at those two nodes or their ancestors. It can miss
    a dependence that is not monotone, which `check_dag` would find.

    Colour begins beyond the band that each colour bar marks as chance. Under a right model, all
    cells of a panel stay within it 19 times in 20.

    Parameters
    ----------
    model : GraphicalFlowDensity or SIReNVAE
        A fitted density, or a detector or imputer that wraps one. Hidden nodes are drawn once
        from each row's posterior, and then checked like columns.
    X : array-like or frame of shape (n_samples, n_features)
        Rows that the model was not fitted to. Missing cells are left out.
    axes : pair of matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the nodes.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (2,)
    """
    model = fitted(model, "_node_noise", "GraphicalFlowDensity or SIReNVAE")
    nodes, rng = list(model.dag_), np.random.default_rng(0)
    missing = np.pad(as_frame(X).isna(), ((0, 0), (0, len(nodes) - model.n_features_in_)))
    levels = pd.DataFrame(_levels(model, X), columns=nodes).mask(missing)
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
    counts = levels.count().clip(lower=1).to_numpy()[:, None]
    band = np.array(binom.interval(1 - _LEVEL / tenths.size, counts, 1 / _N_BINS)) * 100 / counts
    _draw_beyond_chance(
        fit, tenths, "% of rows", band, (0, max(200 / _N_BINS, 2 * band[1].min() - 100 / _N_BINS))
    )
    fit.set(title="Fit of each node", xlabel="tenth of its distribution, given its parents")
    known = levels.notna().to_numpy(float)
    z = -ndtri(_LEVEL / max(len(nodes) * (len(nodes) - 1), 2))
    chance = np.tanh(z / np.sqrt((known.T @ known - 3).clip(min=1)))  # by Fisher's transformation
    limit = min(1, max(4 * chance.min(), correlations.abs().fillna(0).max(axis=None)))
    band = np.array([-chance, chance])
    _draw_beyond_chance(graph, correlations, "correlation of noises", band, (-limit, limit))
    graph.set_title("Dependence left over")
    return axes


def _draw_beyond_chance(
    ax: Axes, matrix: pd.DataFrame, label: str, band: NDArray, limits: tuple[float, float]
) -> None:
    """Draw a matrix in which the cells between `band[0]` and `band[1]` are white.

    Missing values widen some cells' bands. The colour bar shows the narrowest.
    """
    draw_matrix(ax, matrix, label, "RdBu_r", limits)
    image, narrowest = ax.images[-1], (band[0].max(), band[1].min())
    # Each end keeps the outer part of its half of the colours, so that it differs from white.
    values = np.linspace(*limits, _N_COLOURS)
    shades = np.interp(
        values, [sum(narrowest) - limits[1], *narrowest, limits[1]], [0, 0.4, 0.6, 1]
    )
    colours = image.cmap(shades)
    step = values[1] - values[0]
    colours[(narrowest[0] - step <= values) & (values <= narrowest[1] + step)] = 1
    image.set_cmap(ListedColormap(colours).with_extremes(bad="0.75"))
    cells = matrix.to_numpy(float)
    image.set_alpha(np.where((band[0] <= cells) & (cells <= band[1]), 0.0, 1.0))
    for axis, size in zip((ax.yaxis, ax.xaxis), matrix.shape, strict=True):
        axis.set_ticks(np.arange(size) - 0.5, minor=True)
    ax.grid(which="minor", color="0.9", lw=0.5)
    ax.tick_params(which="minor", length=0)

    bar = image.colorbar.ax  # type: ignore[union-attr]
    bar.hlines(narrowest, 0, 1, color="0.2", lw=0.8)
    bar.text(-0.2, np.mean(narrowest), "chance", rotation=90, ha="right", va="center", size=8)


def _levels(model: Any, X: Any) -> NDArray:
    """Return each cell's cumulative probability, given its parents."""
    return ndtr(np.asarray(model._node_noise(X), dtype=np.float64))


def _shares(levels: pd.Series, own: NDArray, rng: np.random.Generator) -> NDArray:
    """Return the percentage of `levels` in each bin of the sorted `own`, with ties split evenly."""
    if levels.empty:
        return np.full(_N_BINS, np.nan)
    ranks = rng.uniform(own.searchsorted(levels - _TIE), own.searchsorted(levels + _TIE))
    return 100 * np.histogram(ranks, _N_BINS, (0, len(own)))[0] / len(levels)
