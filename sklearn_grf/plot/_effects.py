"""Effects with their intervals, the dose-response band, and the overlap of the arms."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sklearn_grf.plot._axes import AS_TYPED, make_axes, name_ticks, scatter_positions
from sklearn_grf.plot._inputs import fitted

_SIZE = (5.5, 3.6)
_UNKNOWN = "the data cannot say"
_N_BINS = 30
_MAX_POINTS = 3000


def plot_effects(effect: Any, by: Any = None, *, level: float = 0.95, ax: Any = None) -> Axes:
    """Draw each row of ``effect.summary()``, and then of its subgroups, with its interval.

    Parameters
    ----------
    effect : CausalEffect
        A fitted effect.
    by : str or list, default=None
        Columns whose subgroups are added, one column after another.
    level : float, default=0.95
        Of the intervals.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure that fits the rows.

    Returns
    -------
    matplotlib.axes.Axes
    """
    effect = _checked(effect)
    columns = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    tables = [effect.summary(each, level) for each in (None, *columns)]
    names = [_row_name(key, None) for key in tables[0].index]
    if len(names) == 1:
        names = ["overall"]
    for table in tables[1:]:
        names += [_row_name(key, table.index.names[0]) for key in table.index]
    (ax,) = make_axes(ax, (_SIZE[0] + 1, 1.2 + 0.3 * len(names)))

    first = 0
    for number, table in enumerate(tables):
        places, first = first + np.arange(len(table)), first + len(table)
        _draw_intervals(ax, table, places, f"C{min(number, 1)}")
        if first < len(names):
            ax.axhline(first - 0.5, color="0.9", linewidth=0.8)
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=0)
    ax.set_ylim(len(names) - 0.5, -0.5)
    name_ticks(ax.yaxis, names)
    contrast = f" ({tables[0].index[0]})" if len(tables[0]) == 1 else ""
    label = f"effect of {effect.treatment}{contrast} on {effect.outcome}"
    ax.set_xlabel(f"{label}, with {100 * level:g}% intervals", **AS_TYPED)
    return ax


def plot_dose_response(
    effect: Any, doses: Any = None, *, level: float = 0.95, ax: Any = None
) -> Axes:
    """Draw the mean outcome had everyone been given each dose, with its band.

    Parameters
    ----------
    effect : CausalEffect
        A fitted effect. For categories, each gets a point and a bar.
    doses : array-like, default=None
        As in `CausalEffect.curve`.
    level : float, default=0.95
        Of the band, which holds at each dose and not at all of them together.
    ax : matplotlib.axes.Axes, default=None
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    effect = _checked(effect)
    curve, (ax,) = effect.curve(doses, level), make_axes(ax, _SIZE)
    if effect.overlap().given.dtype == "category":
        reach = [curve.estimate - curve.low, curve.high - curve.estimate]
        ax.errorbar(range(len(curve)), curve.estimate, reach, fmt="o")
        ax.set_xlim(-0.5, len(curve) - 0.5)
        name_ticks(ax.xaxis, curve.index)
    else:
        curve = curve.sort_index()
        ax.plot(curve.index, curve.estimate, label="estimate")
        band = f"{100 * level:g}% interval"
        ax.fill_between(curve.index, curve.low, curve.high, alpha=0.25, linewidth=0, label=band)
        ax.legend(frameon=False)
    ax.set_xlabel(f"{effect.treatment}, if everyone had it", **AS_TYPED)
    ax.set_ylabel(f"mean of {effect.outcome}", **AS_TYPED)
    return ax


def plot_overlap(effect: Any, *, ax: Any = None) -> Axes:
    """Show whether rows that are alike were treated differently, as an effect needs.

    Each arm gets a histogram of its rows' propensities: for the second of two arms, or for the
    least likely of more. Where one arm has no rows, the effect is extrapolated. A dose is drawn
    against the dose that the covariates lead one to expect, and either is jittered if it has few
    values.

    Parameters
    ----------
    effect : CausalEffect
        A fitted effect. If the fit was refused, fit one with ``population="overlap"``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, (ax,) = _checked(effect).overlap(), make_axes(ax, _SIZE)
    name, expected = table.columns.name, table.iloc[:, :-2]
    if table.given.dtype != "category":
        rng = np.random.default_rng(0)
        shown = table.iloc[rng.permutation(len(table))[:_MAX_POINTS]]
        across = scatter_positions(ax.xaxis, shown.iloc[:, 0], rng)
        up = scatter_positions(ax.yaxis, shown.given, rng)
        ax.scatter(across, up, s=6, alpha=0.4, linewidths=0)
        ax.set_xlabel(f"{expected.columns[0]}, given the covariates", **AS_TYPED)
        ax.set_ylabel(name, **AS_TYPED)
        return ax

    is_pair = expected.shape[1] == 2
    chance = expected.iloc[:, 1] if is_pair else expected.min(axis=1)
    edges = np.linspace(0, 1 if is_pair else 1 / expected.shape[1], _N_BINS + 1)
    for number, (arm, rows) in enumerate(table.groupby("given", observed=True)):
        shares = np.histogram(chance[rows.index], edges, weights=rows.weight / rows.weight.sum())[0]
        ax.stairs(100 * shares, edges, color=f"C{number}", label=f"{name} = {arm}")
        ax.stairs(100 * shares, edges, color=f"C{number}", fill=True, alpha=0.2)
    handles = ax.patches[-2 * table.given.nunique() :: 2]
    for text in ax.legend(handles, [each.get_label() for each in handles], frameon=False).texts:
        text.set(**AS_TYPED)
    what = expected.columns[1] if is_pair else "chance of the least likely arm"
    ax.set_xlabel(f"{what}, given the covariates", **AS_TYPED)
    ax.set(ylabel="% of the arm", xlim=edges[[0, -1]])
    return ax


def _checked(effect: Any) -> Any:
    return fitted(effect, "adjustment_set_", "CausalEffect")


def _row_name(key: Any, column: Any) -> str:
    first, *rest = key if isinstance(key, tuple) else (key,)
    if isinstance(first, pd.Interval):
        first = f"{first.left:.4g} to {first.right:.4g}"
    return ", ".join(map(str, [first if column is None else f"{column} = {first}", *rest]))


def _draw_intervals(ax: Axes, table: pd.DataFrame, places: np.ndarray, colour: str) -> None:
    """Draw points with bars, and say so where there is no estimate or no bound."""
    is_bounded = np.isfinite(table.high - table.low).to_numpy()
    shown = table[is_bounded]
    ax.hlines(places[is_bounded], shown.low, shown.high, colour)
    ax.plot(shown.estimate, places[is_bounded], "o", color=colour)
    for place in places[~is_bounded]:
        across = ax.get_yaxis_transform()
        ax.text(0.5, place, _UNKNOWN, color="0.4", transform=across, ha="center", va="center")
