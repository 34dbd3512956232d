"""Samples against data."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import NDArray

from sklearn_grf.plot._axes import (
    AS_TYPED,
    MAX_LEVELS,
    make_axes,
    name_ticks,
    scatter_positions,
    space_ticks,
)
from sklearn_grf.table import as_frame, find_label

_COLOURS = ("C0", "C1")
_N_BINS = 40
_MAX_POINTS = 2000


def plot_samples(
    X: Any,
    samples: Any,
    panels: Iterable | None = None,
    *,
    labels: Sequence[str] = ("data", "samples"),
    axes: Any = None,
) -> NDArray:
    """Compare two tables, column by column or pair by pair.

    Missing values are left out, and so are numbers far beyond the rest, which would squeeze them.
    In a scatter plot, categories and numbers with few values are jittered.

    Parameters
    ----------
    X : array-like or frame of shape (n_rows, n_features)
        The data.
    samples : array-like or frame of shape (n_samples, n_features)
        A table with the same columns, as from `sample`.
    panels : list, default=None
        A column gives a histogram, and a pair of columns a scatter plot of equally many rows from
        each table. None takes every column; a graph's ``edges`` show its mechanisms.
    labels : pair of str, default=("data", "samples")
        What the legend calls the two tables.
    axes : array-like of matplotlib.axes.Axes, default=None
        One for each panel. None makes a grid.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (n_panels,)

    Examples
    --------
    >>> from sklearn_grf.datasets import make_tree
    >>> first, second = (make_tree(200, random_state=seed).frame for seed in (0, 1))
    >>> [ax.get_xlabel() for ax in plot_samples(first, second, ["x0", ("z2", "z3")])]
    ['x0', 'z2']
    """
    tables = as_frame(X), as_frame(samples)
    columns, others = (list(table.columns) for table in tables)
    if set(columns) != set(others):
        raise ValueError(f"X has the columns {columns}, but samples has {others}.")
    chosen = [panels] if isinstance(panels, str) else columns if panels is None else panels
    shown = [_columns_of(panel, columns) for panel in chosen]
    if not shown:
        raise ValueError("panels is empty. Name at least one column or pair of columns.")
    n_rows = math.isqrt(len(shown))
    n_columns = math.ceil(len(shown) / n_rows)
    axes = make_axes(axes, (0.6 + 2.3 * n_columns, 0.6 + 1.9 * n_rows), len(shown), n_columns)
    for ax, names in zip(axes, shown, strict=True):
        both = [[table[name] for table in tables] for name in names]
        if len(both) == 1:
            _draw_shares(ax, both[0])
        else:
            _draw_points(ax, both[0], both[1])
        for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
            axis.set_label_text(str(name), **AS_TYPED)
        ax.spines[["top", "right"]].set_visible(False)
    handles = [Patch(color=colour) for colour in _COLOURS]
    legend = axes[0].legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2,
        frameon=False,
        handlelength=0.8,
        columnspacing=1,
        borderaxespad=0,
    )
    for text in legend.get_texts():
        text.set(**AS_TYPED)
    return axes


def _columns_of(panel: Any, columns: list) -> list:
    is_pair = isinstance(panel, list | tuple) and panel not in columns
    if is_pair and len(panel) != 2:
        raise ValueError(f"A panel is a column or a pair of columns, not {panel!r}.")
    return [
        find_label(name, columns, "panels", "column") for name in (panel if is_pair else [panel])
    ]


def _draw_shares(ax: Axes, both: list[pd.Series]) -> None:
    pooled = pd.concat(both).dropna()
    if _is_numeric(pooled) and pooled.nunique() > MAX_LEVELS:
        edges = _bin_edges(pooled)
        first, second = (np.histogram(x.dropna(), edges)[0] / max(x.count(), 1) for x in both)
        ax.stairs(first, edges, color=_COLOURS[0], fill=True, alpha=0.5)
        ax.stairs(second, edges, color=_COLOURS[1], linewidth=1.5)
        space_ticks(ax)
    elif len(pooled):
        levels = pd.Categorical(pooled).categories
        for x, colour, shift in zip(both, _COLOURS, (-0.2, 0.2), strict=True):
            shares = x.value_counts(normalize=True).reindex(levels, fill_value=0)
            ax.bar(np.arange(len(levels)) + shift, shares, 0.4, color=colour)
        name_ticks(ax.xaxis, [f"{x:g}" if isinstance(x, float) else x for x in levels])
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _draw_points(ax: Axes, across: list[pd.Series], up: list[pd.Series]) -> None:
    """Scatter two columns, each given for both tables."""
    rng, coordinates = np.random.default_rng(0), []
    for axis, both, set_limits in ((ax.xaxis, across, ax.set_xlim), (ax.yaxis, up, ax.set_ylim)):
        pooled = pd.concat(both)
        values = scatter_positions(axis, pooled, rng)
        if _is_numeric(pooled):
            set_limits(_limits(values))
            if axis is ax.xaxis:
                space_ticks(ax)
        coordinates.append(values)
    clouds = np.split(np.column_stack(coordinates), [len(across[0])])
    clouds = [cloud[np.isfinite(cloud).all(axis=1)] for cloud in clouds]
    size = min(_MAX_POINTS, *map(len, clouds))
    drawn = np.concatenate([rng.permutation(cloud)[:size] for cloud in clouds])
    # Shuffled, so that neither table is painted over the other.
    order = rng.permutation(len(drawn))
    colours = np.repeat(_COLOURS, size)[order]
    ax.scatter(drawn[order, 0], drawn[order, 1], s=5, c=colours, alpha=0.5, linewidths=0)


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu"


def _bin_edges(column: pd.Series) -> NDArray:
    """Return bins that each span whole steps of a rounded column, which others would comb."""
    low, high = _limits(column.to_numpy(float))
    values = np.unique(column.to_numpy(float))
    step = np.quantile(np.diff(values), 0.5, method="lower")
    width = step * np.ceil((high - low) / _N_BINS / step)
    return np.arange(values[values >= low][0] - step / 2, high + width, width)


def _limits(values: NDArray) -> tuple[float, float]:
    """Return a range that holds all but the far outliers, with a margin."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0, 1
    least, low, high, most = np.quantile(values, [0, 0.005, 0.995, 1])
    reach = 0.25 * (high - low) or np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    margin = 0.02 * (high - low) or 0.5
    return low - margin, high + margin
