"""Masks that let each output of a network read only what a DAG allows.

Every unit is labelled with a set of inputs, and may read a unit of the layer before it only if
its own label contains that unit's. An output then depends on nothing outside its label.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sklearn_grf.graph._structure import Structure

#: The node that owns a unit, and the unit's label.
Unit = tuple[int, tuple[int, ...]]


@dataclass(frozen=True)
class Masks:
    """The connections of a masked network.

    Parameters
    ----------
    layers : tuple of sparse array of bool
        For each layer, which weights are free, with shape (n_outputs, n_inputs). The first reads
        the nodes and then the context, and the last has one row per node.
    owners : tuple of ndarray of int
        For the inputs, each hidden layer and the outputs: the node that each unit was labelled
        for. Every path from a node's input to its own output stays among the units that it owns.
    """

    layers: tuple[csr_array, ...]
    owners: tuple[NDArray[np.intp], ...]


def build_masks(
    structure: Structure,
    hidden_units: Sequence[int],
    *,
    parents_only: bool = False,
    sparse: bool = False,
) -> Masks:
    """Mask a network so that output i reads node i and its parents, or the parents only.

    Hidden labels are dealt in turn: first each output's, then each single node, and again. So
    every output has a unit that sees all of its inputs at once, which a random draw cannot promise.

    If `sparse`, a unit that was labelled for one output serves no other. The connections then
    follow the edges, whereas siblings that share all their units cost the square of their number.

    Examples
    --------
    >>> chain = Structure(((), (0,), (1,)))
    >>> first, second = build_masks(chain, [6]).layers
    >>> (second @ first).toarray().astype(int)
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
    units: list[list[Unit]] = [
        [(i, (i,)) for i in range(structure.n_inputs)],
        *([deck[k % len(deck)] for k in range(width)] for width in hidden_units),
        list(enumerate(outputs)),
    ]
    connect = _reads_own_and_singles if sparse else _reads_contained
    return Masks(
        layers=tuple(connect(*pair, structure.n_inputs) for pair in pairwise(units)),
        owners=tuple(np.array([owner for owner, _ in layer], dtype=np.intp) for layer in units),
    )


def parent_mask(structure: Structure) -> csr_array:
    """Return which inputs (columns) are parents of each node (rows)."""
    return _indicator(structure.parents, structure.n_inputs)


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


def _reads_contained(before: list[Unit], after: list[Unit], n_inputs: int) -> csr_array:
    """Connect each unit to all the earlier ones whose labels its own contains."""
    labels = list(dict.fromkeys(label for _, label in (*before, *after)))
    members = _indicator(labels, n_inputs).astype(np.int32)
    contains = csr_array(members @ members.T)
    contains.data = contains.data == np.diff(members.indptr)[contains.indices]
    contains.eliminate_zeros()
    place = {label: k for k, label in enumerate(labels)}
    rows, columns = ([place[label] for _, label in units] for units in (after, before))
    return contains[rows][:, columns]


def _reads_own_and_singles(before: list[Unit], after: list[Unit], n_inputs: int) -> csr_array:
    """Connect each unit to the earlier ones that equal it, or stand for one node of its label."""
    places = defaultdict(list)
    for place, unit in enumerate(before):
        places[unit].append(place)
    reads = {
        unit: sorted({k for each in (unit, *((i, (i,)) for i in unit[1])) for k in places[each]})
        for unit in set(after)
    }
    return _indicator([reads[unit] for unit in after], len(before))


def _indicator(rows: Sequence[Sequence[int]], n_columns: int) -> csr_array:
    """Return the matrix that is true in the given columns of each row."""
    starts = np.cumsum([0, *map(len, rows)])
    columns = np.fromiter(chain.from_iterable(rows), np.intp, starts[-1])
    return csr_array((np.ones(len(columns), bool), columns, starts), (len(rows), n_columns))
