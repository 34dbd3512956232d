"""Pictures of what hidden nodes have learnt."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.stats import binom

from sklearn_grf.graph import as_dag
from sklearn_grf.plot._axes import AS_TYPED, draw_matrix, inches_for, make_axes, name_ticks
from sklearn_grf.plot._inputs import fitted

_N_BINS, _PANELS_PER_ROW = 10, 4
# The chance that any bar of a right posterior leaves the band.
_LEVEL = 0.05


def plot_activity(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the share of each latent's variance that the columns explain, and mark collapsed ones.

    Parameters
    ----------
    model : SIReNVAE
        A fitted model.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the latents.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = fitted(model, "activity_", "SIReNVAE")
    names = model.latent_names_
    [ax] = make_axes(ax, (5.5, inches_for(len(names)) - 0.7))
    ax.barh(range(len(names)), model.activity_, 0.7)
    if rows := [names.index(name) for name in model.inactive_latents_]:
        ax.plot(model.activity_[rows], rows, "x", color="C3", clip_on=False, label="collapsed")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="activity, Var(E[z | x]) / Var(z)")
    name_ticks(ax.yaxis, names)
    return ax


def plot_ranks(model: Any, X: Any, y: Any, *, axes: Any = None) -> NDArray:
    """Show whether a posterior is calibrated, by the ranks of simulated latents among its draws.

    Each tenth of the posterior should hold the truth in 10% of the rows. Under a right posterior
    all bars end within the grey band 19 times in 20, and any other is red. High ends mean that it
    is too sure, a high middle too unsure, and a slope that it is biased.

    Parameters
    ----------
    model : BNInverter
        A fitted model.
    X, y : array-like or frame
        New simulations, as for its `posterior_ranks`.
    axes : sequence of matplotlib.axes.Axes, default=None
        Where to draw, with one for each latent. None makes a figure that fits them.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (n_latent,)
    """
    model = fitted(model, "posterior_ranks", "BNInverter")
    ranks, names = model.posterior_ranks(X, y, random_state=0), model.latent_names_
    n_rows, width = len(ranks), min(len(names), _PANELS_PER_ROW)
    band = np.array(binom.interval(1 - _LEVEL / _N_BINS / len(names), n_rows, 1 / _N_BINS))
    axes = make_axes(axes, (0.6 + 2.7 * width, 2.5 * -(-len(names) // width)), len(names), width)
    for number, (ax, name, own) in enumerate(zip(axes, names, ranks.T, strict=True)):
        counts, edges = np.histogram(own, _N_BINS, (0, 1))
        colours = np.where((band[0] <= counts) & (counts <= band[1]), "C0", "C3")
        ax.axhspan(*100 * band / n_rows, color="0.85", zorder=0)
        ax.bar(edges[:-1] + 0.5 / _N_BINS, 100 * counts / n_rows, 0.7 / _N_BINS, color=colours)
        ax.set(xlim=(0, 1), xlabel="rank of the truth", ylabel="% of rows" * (number % width == 0))
        ax.set_title(str(name), **AS_TYPED)
    return axes


def plot_mutual_information(matrix: Any, dag: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw a matrix of mutual information, with a dot wherever a graph has an edge.

    Parameters
    ----------
    matrix : array-like or pandas.DataFrame of shape (n_x, n_y)
        As from :func:`sklearn_grf.metrics.mutual_information`.
    dag : graph-like, default=None
        A graph whose nodes are the labels of `matrix`, or its positions if it has none.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the matrix.

    Returns
    -------
    matplotlib.axes.Axes
    """
    matrix = pd.DataFrame(matrix).astype(float)
    if matrix.empty:
        raise ValueError(f"matrix is empty: its shape is {matrix.shape}.")
    graph = None if dag is None else as_dag(dag).to_undirected()
    if graph is not None and not any(name in graph for name in [*matrix.index, *matrix.columns]):
        raise ValueError("No label of matrix is a node of dag. Pass frames to mutual_information.")
    [ax] = make_axes(ax, (inches_for(matrix.shape[1]) + 0.8, inches_for(len(matrix)) - 0.3))
    # The scale never ends below a tenth of a nat, so that estimation noise stays pale.
    most = max(0.1, matrix.fillna(0).max(axis=None))
    draw_matrix(ax, matrix, "mutual information, nats", "Blues", (0, most))
    if graph is not None:
        linked = [[graph.has_edge(a, b) for b in matrix.columns] for a in matrix.index]
        rows, columns = np.nonzero(linked)
        size = 0.5 * ax.get_yticklabels()[0].get_fontproperties().get_size()
        ax.scatter(columns, rows, size**2, "C1", label="edge of the graph")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
    return ax
