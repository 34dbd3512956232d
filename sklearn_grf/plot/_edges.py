"""How edges are drawn: by their kind, and the thicker the stronger."""

from itertools import compress
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D

from sklearn_grf.discovery import DAGReport
from sklearn_grf.graph import undetermined_edges
from sklearn_grf.plot._layers import Line


class _Style(NamedTuple):
    colour: str
    dashes: str
    has_head: bool


_STYLES: dict[str | None, _Style] = {
    None: _Style("0.4", "-", True),
    "direction undetermined": _Style("#e08214", "-", False),
    "missing": _Style("#c51b2d", "--", False),
    "earns nothing": _Style("#2c7fb8", ":", True),
}
_ARROWHEAD = np.array([(0, 0), (-0.7, 0.3), (-0.7, -0.3)])
# A wrong graph can miss hundreds of edges, most of which the first few would explain.
_MAX_MISSING = 10
# The strongest edge is this many times as thick as a plain one.
_THICKEST = 3.5


def describe_edges(graph: nx.DiGraph, source: Any = None) -> nx.DiGraph:
    """Copy a graph, with the `kind` and `strength` that a search or a report gives its edges."""
    graph, is_report = graph.copy(), isinstance(source, DAGReport)
    graph.add_edges_from(undetermined_edges(graph), kind="direction undetermined")
    if (edges := source.edges if is_report else getattr(source, "edges_", None)) is not None:
        graph.add_weighted_edges_from(_triples(edges), "strength")
    if is_report:
        graph.add_weighted_edges_from(
            _triples(source.needless_edges), "strength", kind="earns nothing"
        )
        for u, v, strength in _triples(source.missing_edges[:_MAX_MISSING]):
            # Such an edge has no head, so it may run whichever way makes no cycle.
            ends = (v, u) if nx.has_path(graph, v, u) else (u, v)
            graph.add_edge(*ends, kind="missing", strength=strength)
    return graph


def draw_edges(ax: Axes, lines: list[Line], line_width: float) -> None:
    """Draw the pieces of edges, and the heads of those that have a direction."""
    strongest = max((line.strength for line in lines), default=0)
    styles = [_STYLES[line.kind] for line in lines]
    widths = [_thickness(line.strength / strongest) if strongest else 1 for line in lines]
    is_headed = [line.is_last and style.has_head for line, style in zip(lines, styles, strict=True)]
    collection = LineCollection(
        [line.points for line in lines],
        colors=[style.colour for style in styles],
        linestyles=[style.dashes for style in styles] or "-",
        linewidths=line_width * np.array(widths),
        alpha=float(np.clip(300 / max(len(lines), 1), 0.35, 1)),
    )
    ax.add_collection(collection)
    heads: dict[tuple, tuple[float, str]] = {}
    for line, style, width in compress(zip(lines, styles, widths, strict=True), is_headed):
        tip = tuple(line.points[-1])
        heads[tip] = max(heads.get(tip, (1, style.colour)), (width**0.3, style.colour))
    shapes = [_ARROWHEAD * size + tip for tip, (size, _) in heads.items()]
    ax.add_collection(PolyCollection(shapes, color=[colour for _, colour in heads.values()], lw=0))


def edge_legend(lines: list[Line]) -> list[Line2D]:
    """Return an entry for each special kind of edge that is drawn, and for the strongest edge."""
    kinds = {line.kind for line in lines}
    entries = [
        Line2D([], [], color=style.colour, ls=style.dashes, label=kind)
        for kind, style in _STYLES.items()
        if kind and kind in kinds
    ]
    if strongest := max((line.strength for line in lines), default=0):
        label = f"strongest: {strongest:.2g} nats a row"
        entries.append(Line2D([], [], color=_STYLES[None].colour, lw=_THICKEST, label=label))
    return entries


def _thickness(share: float) -> float:
    return 1 + (_THICKEST - 1) * share


def _triples(edges: Any) -> list[tuple]:
    return list(zip(edges["parent"], edges["child"], edges["strength"].fillna(0), strict=True))
