"""Places a DAG in layers from left to right, so that no edge passes through a node."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

# All lengths are in units of the font size.
BOX_HEIGHT = 1.8
_NODE_ROOM = 2.6
_LANE_ROOM = 0.8
# Edges of different kinds enter a box this far apart.
_PORT_ROOM = 0.55
_N_SWEEPS = 6


class _Slot(NamedTuple):
    """A node in its own layer, or the lane that its long edges of one kind share later."""

    node: Hashable
    layer: int
    kind: str | None = None


class Line(NamedTuple):
    """A piece of some edges of one kind, from one layer into the next."""

    points: NDArray
    kind: str | None
    strength: float
    is_last: bool


@dataclass(frozen=True)
class Layers:
    """Where to draw a graph.

    Parameters
    ----------
    boxes : dict
        From each node to the left end, the right end and the height of its box's middle.
    lines : list of Line
        The pieces of the edges.
    """

    boxes: dict[Hashable, tuple[float, float, float]]
    lines: list[Line]

    @property
    def corners(self) -> NDArray:
        """The lower left and the upper right corner of the drawing, with a margin."""
        ends = [[(left, y), (right, y)] for left, right, y in self.boxes.values()]
        points = np.concatenate([*ends, *(line.points for line in self.lines)])
        return np.array([points.min(axis=0) - BOX_HEIGHT, points.max(axis=0) + BOX_HEIGHT])


def lay_out(dag: nx.DiGraph) -> Layers:
    """Lay out a graph, with boxes wide enough for the nodes' names.

    Edges may have the attributes `kind` and `strength`. Those of different kinds never merge.
    """
    depth = _depths(dag)
    slots = nx.DiGraph()
    slots.add_nodes_from((_Slot(node, depth[node]) for node in dag), room=_NODE_ROOM)
    for parent, child, edge in dag.edges(data=True):
        kind = edge.get("kind")
        lane = (_Slot(parent, k, kind) for k in range(depth[parent] + 1, depth[child]))
        for piece in pairwise([_Slot(parent, depth[parent]), *lane, _Slot(child, depth[child])]):
            others = slots.get_edge_data(*piece, {"strength": 0})["strength"]
            slots.add_edge(*piece, kind=kind, strength=max(others, edge.get("strength", 0)))
    y = _heights(slots)

    widths = np.zeros(max(depth.values()) + 1)
    for node, k in depth.items():
        widths[k] = max(widths[k], 1.2 + 0.68 * len(str(node)))
    # Steep edges need a wider gap to be told apart.
    gaps = np.full(len(widths), 2.5)
    for start, end in slots.edges:
        gaps[end.layer] = max(gaps[end.layer], 0.3 * abs(y[end] - y[start]))
    right = np.cumsum(gaps + widths)
    left = right - widths

    t, lines = np.linspace(0, 1, 16), []
    for end in slots:
        is_last, ports = depth[end.node] == end.layer, _ports(slots, end, y)
        for start, edge in slots.pred[end].items():
            height = y[end] + ports[edge["kind"]]
            # The last stretch is level, for the arrowhead.
            curve = np.c_[
                right[start.layer] + t * (gaps[end.layer] - 0.5),
                y[start] + t**2 * (3 - 2 * t) * (height - y[start]),
            ]
            points = np.vstack([curve, ((left if is_last else right)[end.layer], height)])
            lines.append(Line(points, edge["kind"], edge["strength"], is_last))
    return Layers({n: (left[k], right[k], y[_Slot(n, k)]) for n, k in depth.items()}, lines)


def _ports(slots: nx.DiGraph, end: _Slot, y: dict[_Slot, float]) -> dict[str | None, float]:
    """Return how far above a slot's middle each kind of edge enters it."""
    sources = defaultdict(list)
    for start, edge in slots.pred[end].items():
        sources[edge["kind"]].append(y[start])
    kinds = sorted(sources, key=lambda kind: float(np.mean(sources[kind])))
    return {kind: _PORT_ROOM * (k - (len(kinds) - 1) / 2) for k, kind in enumerate(kinds)}


def _depths(dag: nx.DiGraph) -> dict[Hashable, int]:
    """Return each node's layer: its generation, or later where that shortens its edges."""
    depth = {node: k for k, nodes in enumerate(nx.topological_generations(dag)) for node in nodes}
    for node in reversed(list(depth)):
        if dag.out_degree[node] > dag.in_degree[node]:
            depth[node] = min(depth[child] for child in dag.succ[node]) - 1
    return depth


def _heights(slots: nx.DiGraph) -> dict[_Slot, float]:
    """Move each layer in turn towards its neighbours' mean height, which undoes crossings."""
    layers: dict[int, list[_Slot]] = {}
    for slot in sorted(slots, key=lambda slot: slot.layer):
        layers.setdefault(slot.layer, []).append(slot)
    y = dict.fromkeys(slots, 0.0)
    for sweep in range(2 * _N_SWEEPS + 1):
        neighbours, step = (slots.succ, -1) if sweep % 2 else (slots.pred, 1)
        for layer in list(layers.values())[::step]:
            for slot in layer:
                if neighbours[slot]:
                    y[slot] = sum(y[other] for other in neighbours[slot]) / len(neighbours[slot])
            layer.sort(key=lambda slot: -y[slot])
            room = np.array([slots.nodes[slot].get("room", _LANE_ROOM) for slot in layer])
            packed = np.cumsum(room) - room / 2
            # These are the nearest heights at which no two slots overlap.
            slack = isotonic_regression(packed + [y[slot] for slot in layer], increasing=False).x
            y.update(zip(layer, slack - packed, strict=True))
    return y
