"""Places a DAG in layers from left to right, so that no edge passes through a node."""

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
_N_SWEEPS = 6


class _Slot(NamedTuple):
    """A node in its own layer, or the lane that its long edges share through a later one."""

    node: Hashable
    layer: int


@dataclass(frozen=True)
class Layers:
    """Where to draw a graph.

    Parameters
    ----------
    boxes : dict
        From each node to the left end, the right end and the height of its box's middle.
    lines : list of ndarray of shape (n_points, 2)
        The pieces of the edges, each from one layer into the next.
    """

    boxes: dict[Hashable, tuple[float, float, float]]
    lines: list[NDArray]

    @property
    def corners(self) -> NDArray:
        """The lower left and the upper right corner of the drawing, with a margin."""
        ends = [[(left, y), (right, y)] for left, right, y in self.boxes.values()]
        points = np.concatenate([*ends, *self.lines])
        return np.array([points.min(axis=0) - BOX_HEIGHT, points.max(axis=0) + BOX_HEIGHT])


def lay_out(dag: nx.DiGraph) -> Layers:
    """Lay out a graph, with boxes wide enough for the nodes' names."""
    depth = _depths(dag)
    slots = nx.DiGraph()
    slots.add_nodes_from((_Slot(node, depth[node]) for node in dag), room=_NODE_ROOM)
    for node in dag:
        last = max((depth[child] for child in dag.succ[node]), default=0)
        slots.add_edges_from(pairwise(_Slot(node, k) for k in range(depth[node], last)))
        slots.add_edges_from(
            (_Slot(node, depth[child] - 1), _Slot(child, depth[child])) for child in dag.succ[node]
        )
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
    for start, end in slots.edges:
        # The last stretch is level, for the arrowhead.
        curve = np.c_[
            right[start.layer] + t * (gaps[end.layer] - 0.5),
            y[start] + t**2 * (3 - 2 * t) * (y[end] - y[start]),
        ]
        stop = left if depth[end.node] == end.layer else right
        lines.append(np.vstack([curve, (stop[end.layer], y[end])]))
    return Layers({n: (left[k], right[k], y[_Slot(n, k)]) for n, k in depth.items()}, lines)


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
