"""Masks that let each output of a dense network read only what a DAG allows.

Every unit is labelled with a set of inputs, and may read a unit of the layer before it only if
its own label contains that unit's. An output then depends on nothing outside its label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.graph._structure import Structure


@dataclass(frozen=True)
class Masks:
    """The connections of a masked network.

    Parameters
    ----------
    layers : tuple of ndarray of bool
        For each layer, which weights are free, with shape (n_outputs, n_inputs). The first reads
        the nodes and then the context, and the last has one row per node.
    owners : tuple of ndarray of int
        For the inputs, each hidden layer and the outputs: the node that each unit was labelled
        for. Every path from a node's input to its own output stays among the units that it owns.
    """

    layers: tuple[NDArray[np.bool_], ...]
    owners: tuple[NDArray[np.intp], ...]


def build_masks(
    structure: Structure, hidden_units: Sequence[int], *, parents_only: bool = False
) -> Masks:
    """Mask a network so that output i reads node i and its parents, or the parents only.

    Hidden labels are dealt in turn: first each output's, then each single node, and again. So
    every output has a unit that sees all of its inputs at once, which a random draw cannot promise.

    Examples
    --------
    >>> chain = Structure(((), (0,), (1,)))
    >>> first, second = build_masks(chain, [6]).layers
    >>> (second @ first).astype(int)
    array([[1, 0, 0],
           [1, 1, 0],
           [0, 1, 1]])
    """
    nodes = range(structure.n_nodes)
    outputs = [
        parents if parents_only else (*parents, i) for i, parents in enumerate(structure.parents)
    ]
    needed = [(i, outputs[i]) for i in nodes if outputs[i]]
    singles = [(i, (i,)) for i in nodes if structure.children[i] or not parents_only]
    if min(hidden_units, default=0) < max(len(needed), 1):
        raise ValueError(
            f"hidden_units={tuple(hidden_units)} is too narrow for this graph: a masked flow needs "
            f"at least one hidden layer, and at least {max(len(needed), 1)} units in each, so that "
            "every node has a unit that reads its parents."
        )

    deck = [*needed, *singles] or [(0, ())]
    units: list[list[tuple[int, tuple[int, ...]]]] = [
        [(i, (i,)) for i in range(structure.n_inputs)],
        *([deck[k % len(deck)] for k in range(width)] for width in hidden_units),
        list(enumerate(outputs)),
    ]
    labels = [[label for _, label in layer] for layer in units]
    return Masks(
        layers=tuple(_contains(after, before) for before, after in pairwise(labels)),
        owners=tuple(np.array([owner for owner, _ in layer], dtype=np.intp) for layer in units),
    )


def parent_mask(structure: Structure) -> NDArray[np.bool_]:
    """Return which inputs (columns) are parents of each node (rows)."""
    return _contains(structure.parents, [(i,) for i in range(structure.n_inputs)])


def context_distance(structure: Structure) -> int:
    """Return the longest of the shortest paths from a context column to a node that it reaches.

    A masked block moves information along one edge, so a flow needs this many blocks for every
    column of the context to reach all of its descendants (Mouton 2023, equation 4.9).
    """
    frontiers = {structure.children[i] for i in range(structure.n_nodes, structure.n_inputs)}
    longest = 0
    for children in frontiers:
        frontier, seen, distance = set(children), set(children), 0
        while frontier:
            frontier = {child for node in frontier for child in structure.children[node]} - seen
            seen |= frontier
            distance += 1
        longest = max(longest, distance)
    return longest


def _contains(
    rows: Sequence[tuple[int, ...]], columns: Sequence[tuple[int, ...]]
) -> NDArray[np.bool_]:
    """Return whether each label of `rows` contains each label of `columns`."""
    n_inputs = 1 + max((i for label in (*rows, *columns) for i in label), default=0)
    members = np.zeros((len(rows), n_inputs), dtype=bool)
    for row, label in zip(members, rows, strict=True):
        row[list(label)] = True
    return np.stack([members[:, list(label)].all(axis=1) for label in columns], axis=1)
