"""Pictures of graphs: a DAG, its inverse, and the blame for an outlier."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, rgb_to_hsv, to_rgb
from matplotlib.patches import FancyBboxPatch, Patch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from sklearn_grf.discovery import DAGReport
from sklearn_grf.graph import as_dag, invert_dag
from sklearn_grf.plot._axes import AS_TYPED, FONT_SIZE, make_axes, points
from sklearn_grf.plot._edges import describe_edges, draw_edges, edge_legend
from sklearn_grf.plot._inputs import fitted
from sklearn_grf.plot._layers import BOX_HEIGHT, Layers, lay_out
from sklearn_grf.table import as_frame, find_label

_OBSERVED: dict[str, Any] = {"facecolor": "#d5e5f3", "edgecolor": "0.3"}
_HIDDEN: dict[str, Any] = {"facecolor": "white", "edgecolor": "0.3", "linestyle": "--"}
_LEGEND_INCHES = 5.5


def plot_dag(dag: Any, latent: Iterable[Hashable] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a graph in layers, with parents to the left and hidden nodes dashed.

    An edge whose direction is undetermined has no arrowhead. The edges of a `DAGSearch` or of a
    report of `check_dag` are the thicker the stronger. A report also shows the ten strongest
    missing edges, and those that earn nothing.

    Parameters
    ----------
    dag : graph-like, fitted estimator or DAGReport
        Any form of graph that the estimators take, an estimator, whose `dag_` is drawn, or what
        `check_dag` returns.
    latent : list, default=None
        The hidden nodes. None takes the estimator's, or those that the graph marks.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the graph.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = plot_dag([("skill", "maths"), ("skill", "music")], latent=["skill"])
    >>> [text.get_text() for text in ax.texts]
    ['skill', 'maths', 'music']
    """
    graph, hidden = _graph_and_latents(dag, latent)
    layers = lay_out(describe_edges(graph, dag))
    entries = edge_legend(layers.lines)
    width, height = _inches(layers)
    size = (
        (max(width, _LEGEND_INCHES), height + 0.12 * len(entries)) if entries else (width, height)
    )
    [ax] = make_axes(ax, size)
    _draw(ax, layers, hidden)
    _add_legend(ax, hidden, entries)
    return ax


def plot_inverse(
    dag: Any, latent: Iterable[Hashable] | None = None, *, axes: Any = None
) -> NDArray:
    """Draw a graph with hidden nodes, and the graph along which its posterior factorises.

    Parameters
    ----------
    dag : graph-like or fitted estimator
        A graph, which is inverted faithfully, or an estimator that has an `inverse_dag_`.
    latent : list, default=None
        The hidden nodes. None takes the estimator's, or those that the graph marks.
    axes : pair of matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits both graphs.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (2,)
    """
    graph, hidden = _graph_and_latents(dag, latent)
    if not hidden:
        raise ValueError("The graph has no hidden nodes to invert for. Name them in latent=[...].")
    own = getattr(dag, "inverse_dag_", None) if latent is None else None
    both = lay_out(graph), lay_out(invert_dag(graph, hidden) if own is None else own)
    width, height = np.maximum(*map(_inches, both))
    n_columns = 1 if width > 2 * height else 2
    axes = make_axes(axes, (width * n_columns, height * 2 / n_columns), 2, n_columns)
    for ax, layers, title in zip(axes, both, ("Model", "Posterior"), strict=True):
        _draw(ax, layers, hidden)
        ax.set_title(title)
    _add_legend(axes[1], hidden)
    return axes


def plot_blame(detector: Any, row: Any, *, ax: Axes | None = None) -> Axes:
    """Colour each node of the graph by how unlikely one row's value is, given its parents.

    Parameters
    ----------
    detector : GraphicalOutlierDetector
        A fitted detector.
    row : array-like or frame of shape (1, n_features) or (n_features,)
        The row to explain. A missing value is drawn as a hidden node.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the graph.

    Returns
    -------
    matplotlib.axes.Axes
    """
    graph = fitted(detector, "explain", "GraphicalOutlierDetector").estimator_.dag_
    if np.ndim(row) == 1:
        row = pd.DataFrame([row]) if isinstance(row, pd.Series) else [row]
    if len(row) != 1:
        raise ValueError(f"row must be one row, but has {len(row)}.")
    tails = as_frame(detector.explain(row)).iloc[0].set_axis(list(graph)).astype(float).dropna()
    surprise = -np.log10(tails.clip(lower=1e-12))
    # The scale never ends below 1 in a million, so that a normal row stays pale.
    scale = ScalarMappable(Normalize(0, max([6, *surprise])), "Reds")

    layers = lay_out(describe_edges(graph))
    [ax] = make_axes(ax, np.maximum(_inches(layers) * (1.2, 1), (5.5, 2.6)))
    ax.figure.colorbar(scale, ax=ax, label="-log10 of tail probability", aspect=40)
    fills = {node: scale.to_rgba(value) for node, value in surprise.items()}
    _draw(ax, layers, graph.nodes - fills.keys(), fills)
    if len(tails):
        ax.set_title(f"Least likely given its parents: {tails.idxmin()}", **AS_TYPED)
    return ax


def _graph_and_latents(dag: Any, latent: Iterable[Hashable] | None) -> tuple[nx.DiGraph, list]:
    if isinstance(dag, BaseEstimator):
        model = fitted(dag, "dag_", "estimator of sklearn_grf")
        graph, marked = model.dag_, getattr(model, "latent_names_", [])
    else:
        graph = as_dag(dag.dag if isinstance(dag, DAGReport) else dag)
        marked = [node for node, is_latent in graph.nodes(data="latent") if is_latent]
    if not graph:
        raise ValueError("The graph has no nodes to draw.")
    if latent is None:
        return graph, marked
    names = [latent] if isinstance(latent, str) else latent
    return graph, [find_label(name, list(graph), "latent", "node") for name in names]


def _inches(layers: Layers) -> NDArray:
    return np.ptp(layers.corners, axis=0) * FONT_SIZE / 72 * 1.1 + (0.5, 0.8)


def _draw(ax: Axes, layers: Layers, hidden: Collection, fills: Mapping | None = None) -> None:
    corners = layers.corners
    font_size = min(1.2 * FONT_SIZE, *(points(ax) / np.ptp(corners, axis=0)))
    line_width = font_size / FONT_SIZE
    draw_edges(ax, layers.lines, line_width)
    for node, (left, right, y) in layers.boxes.items():
        corner, shape = (left, y - BOX_HEIGHT / 2), "round,pad=0,rounding_size=0.5"
        style = _HIDDEN if node in hidden else _OBSERVED
        box = FancyBboxPatch(corner, right - left, BOX_HEIGHT, shape, lw=line_width, **style)
        box.set_facecolor((fills or {}).get(node, style["facecolor"]))
        ax.add_artist(box)
        _, saturation, _ = rgb_to_hsv(to_rgb(box.get_facecolor()))
        text = ax.text((left + right) / 2, y, str(node), ha="center", va="center", **AS_TYPED)
        text.set(fontsize=font_size, color="white" if saturation > 0.75 else "black")
    # A fixed aspect would do the same, but makes a constrained layout cut off the title.
    limits = corners.mean(axis=0) + np.outer((-0.5, 0.5), points(ax) / font_size)
    ax.set(xlim=limits[:, 0], ylim=limits[:, 1])
    ax.set_axis_off()


def _add_legend(ax: Axes, hidden: Collection, entries: Collection = ()) -> None:
    boxes = [Patch(label="observed", **_OBSERVED), Patch(label="hidden", **_HIDDEN)]
    if handles := [*(boxes if hidden else []), *entries]:
        ax.legend(
            handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False
        )
