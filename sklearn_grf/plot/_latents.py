"""Pictures of what hidden nodes have learnt."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sklearn_grf.graph import as_dag
from sklearn_grf.plot._axes import draw_matrix, inches_for, make_axes, name_ticks
from sklearn_grf.plot._inputs import fitted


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
