"""What the pictures share: making axes, writing names, and drawing a labelled matrix."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

#: Text options under which a name with ``$`` or ``_`` is not taken for a formula.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}

#: The font size of names, in points, where there is room.
FONT_SIZE = 10.0

#: A number with at most this many values is drawn value by value, like a category.
MAX_LEVELS = 12

_MAX_INCHES = 30.0
# Of the distance between two values, on each side, which leaves a clear strip between them.
_JITTER = 0.3


def make_axes(given: Any, size: tuple | NDArray, count: int = 1, n_columns: int = 1) -> NDArray:
    """Return `count` axes in a flat array: the given ones, or a new grid of `size` inches."""
    if given is not None:
        axes = np.ravel(given)
        if len(axes) < count:
            raise ValueError(f"This picture needs {count} axes, but got {len(axes)}.")
        return axes[:count]
    width, height = np.divide(size, max(1, max(size) / _MAX_INCHES))
    figure, n_rows = (
        plt.figure(figsize=(width, height), layout="constrained"),
        -(-count // n_columns),
    )
    return np.array([figure.add_subplot(n_rows, n_columns, i + 1) for i in range(count)])


def inches_for(n_names: int) -> float:
    """Return the length of an axis that lists this many names, with its margins."""
    return 2 + min(0.3 * n_names, 2 + 0.1 * n_names)


def points(ax: Axes) -> NDArray:
    """Return the width and height of the axes, in points."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def name_ticks(axis: Axis, names: Sequence | pd.Index) -> None:
    """Write the names at 0, 1, 2, ..., small enough not to overlap."""
    across = axis is axis.axes.xaxis
    room = points(axis.axes)[0 if across else 1] / len(names)
    labels, size = list(map(str, names)), min(FONT_SIZE, 0.85 * room)
    upright = across and _width(labels, size) > 0.95 * room
    axis.set_ticks(range(len(labels)), labels, fontsize=size, rotation=90 * upright, **AS_TYPED)


def space_ticks(ax: Axes) -> None:
    """Keep as many numbers on the horizontal axis as fit side by side."""
    widest = _width([f"{tick:g}" for tick in ax.get_xticks()], FONT_SIZE)
    n_fitting = int(points(ax)[0] / (widest + FONT_SIZE))
    if n_fitting < len(ax.get_xticks()) - 2:  # the outer two are beyond the limits
        ax.locator_params("x", nbins=max(n_fitting, 2))


def scatter_positions(axis: Axis, column: pd.Series, rng: np.random.Generator) -> NDArray:
    """Return where a column's points go. Few distinct values are jittered, and each gets a tick."""
    if column.dtype.kind in "fiu":
        values = column.to_numpy(float, na_value=np.nan)
        levels = np.unique(values[np.isfinite(values)])
        if not 1 < len(levels) <= min(MAX_LEVELS, len(values) / 2):
            return values
        axis.set_ticks(levels, [f"{level:g}" for level in levels])
        step = np.diff(levels).min()
    else:
        coded = pd.Categorical(column)
        values, step = np.where(coded.isna(), np.nan, coded.codes), 1
        name_ticks(axis, coded.categories)
    return values + step * rng.uniform(-_JITTER, _JITTER, len(values))


def _width(labels: list[str], size: float) -> float:
    """Return the width of the longest label, in points."""
    longest, font = max(labels, key=len).replace("\n", " "), FontProperties(size=size)
    return text_to_path.get_text_width_height_descent(longest, font, ismath=False)[0]


def draw_matrix(ax: Axes, matrix: pd.DataFrame, label: str, cmap: str, limits: tuple) -> None:
    """Draw a frame's numbers as colours, with its names and a colour bar. NaN is grey."""
    colours = plt.get_cmap(cmap).with_extremes(bad="0.75")
    image = ax.imshow(matrix.to_numpy(float), colours, aspect="auto", interpolation="nearest")
    image.set_clim(*limits)
    ax.figure.colorbar(image, ax=ax, label=label, aspect=40)
    name_ticks(ax.xaxis, matrix.columns)
    name_ticks(ax.yaxis, matrix.index)
