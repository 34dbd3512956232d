"""Each node's share of a change."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sklearn_grf.plot._axes import AS_TYPED, make_axes, name_ticks
from sklearn_grf.table import as_frame

_RISE, _FALL, _UNCLEAR, _TOTAL = "C3", "C0", "0.75", "0.35"


def plot_attribution(
    shares: Any, target: Any = None, *, max_nodes: int = 12, ax: Axes | None = None
) -> Axes:
    """Draw the result of ``attribute`` as steps that add up to the change, the greatest first.

    A share is grey if its interval includes zero.

    Parameters
    ----------
    shares : frame, Series or array
        The result for two tables, or that for one row. Those of several rows are averaged.
    target : column label, default=None
        Its name, for the axis.
    max_nodes : int, default=12
        The number of nodes to name. Any others are drawn as one.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the nodes.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = _as_table(shares)
    table = table[table.share != 0].sort_values("share", key=abs, ascending=False)
    shown, rest = table[:max_nodes], table[max_nodes:]
    names, steps = list(shown.index), shown.share.to_numpy()
    is_unclear = ((shown.low <= 0) & (shown.high >= 0)).to_numpy()
    colours = np.where(is_unclear, _UNCLEAR, np.where(steps > 0, _RISE, _FALL)).tolist()
    if len(rest):
        names, steps = [*names, f"{len(rest)} more"], np.append(steps, rest.share.sum())
        colours.append(_UNCLEAR)
    starts, total = np.cumsum(steps) - steps, steps.sum()

    [ax] = make_axes(ax, (6.5, 1.3 + 0.3 * len(names)))
    places, widths = np.arange(len(names) + 1), [*steps, total]
    ax.use_sticky_edges = False
    ax.barh(places, widths, 0.7, [*starts, 0], color=[*colours, _TOTAL])
    ax.vlines(starts + steps, places[:-1] - 0.35, places[1:] + 0.35, "0.6", linewidth=0.6)
    origins = starts[: len(shown)]
    ax.hlines(places[: len(shown)], origins + shown.low, origins + shown.high, "k", linewidth=1.2)
    ax.axvline(0, color="0.5", linewidth=0.8)
    ax.set_ylim(len(names) + 0.6, -0.6)
    name_ticks(ax.yaxis, [*names, "total"])
    beside = ax.secondary_yaxis("right")
    decimals = max(0, 2 - int(np.floor(np.log10(np.abs(widths).max() or 1))))
    beside.set_ticks(places, [f"{width:+z,.{decimals}f}" for width in widths])
    beside.tick_params(length=0)
    ax.set_xlabel("change" if target is None else f"change in {target}", **AS_TYPED)
    return ax


def _as_table(shares: Any) -> pd.DataFrame:
    """Return a row for each node, with its share and the ends of any interval."""
    if np.ndim(shares) == 1:
        shares = pd.Series(shares).to_frame().T
    frame = as_frame(shares)
    if list(frame) != ["share", "std_error", "low", "high"]:
        frame = pd.DataFrame({"share": frame.mean(), "low": np.nan, "high": np.nan})
    if not np.isfinite(frame.share).all():
        raise ValueError("The shares are missing, as they are for a row whose target is.")
    return frame
