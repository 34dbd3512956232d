"""Sort the missing values of some rows by what it takes to draw them.

An unknown node with no evidence below it integrates to one, and is simply drawn from its parents.
The other unknown nodes of a row fall into *blocks*, which share no child and so are independent
given the known values (Koller and Friedman, 2009, "Probabilistic Graphical Models", chapter 3).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows import Interventions, NodewiseFlow
from sklearn_grf.nn.inference._regions import Region


class Cells(NamedTuple):
    """Some cells of a table, each with the label of its block. Parents come first in a block."""

    rows: NDArray
    nodes: NDArray
    labels: NDArray

    def take(self, index: NDArray) -> "Cells":
        """Return some of the cells."""
        return Cells(self.rows[index], self.nodes[index], self.labels[index])


@dataclass(frozen=True)
class Problem:
    """Rows with NaN where a value is unknown. The parameters are those of `condition`.

    The node `target` is put in a block even where no evidence depends on it.
    """

    flow: NodewiseFlow
    x: Tensor
    do: Interventions = field(default_factory=dict)
    within: Mapping[int, Region] = field(default_factory=dict)
    intervened: NDArray | None = None
    target: int | None = None

    @cached_property
    def missing(self) -> NDArray:
        return self.x.isnan().cpu().numpy()

    @cached_property
    def evidence(self) -> NDArray:
        """Where a value says something about its parents, be it known or only in a region."""
        known = ~self.missing if self.intervened is None else ~self.missing & ~self.intervened
        known[:, [*self.within] if self.target is None else [*self.within, self.target]] = True
        return known

    @cached_property
    def unknown(self) -> NDArray:
        """The missing values that belong to a block."""
        return informed_missing(self.flow.structure, self.missing, self.evidence)

    @cached_property
    def cells(self) -> Cells:
        """Each block's unknown cells, and then their known children. Labels count from 0."""
        shape, (parents, children) = self.missing.shape, self.links
        is_member = self.unknown.flatten()
        is_member[children] = True
        rows, nodes = np.unravel_index(members := np.flatnonzero(is_member), shape)
        # The links are sorted by parent, so they are the rows of a sparse matrix as they stand.
        starts = np.append(np.searchsorted(parents, members), len(parents))
        matrix = np.ones(len(parents)), np.searchsorted(members, children), starts
        labels = connected_components(csr_array(matrix, (len(members),) * 2), connection="weak")[1]
        depth = depths(self.flow.structure, self.unknown)[rows, nodes]
        order = np.lexsort([np.where(depth > 0, depth, self.x.shape[1] + 1), labels])
        return Cells(rows, nodes, labels).take(order)

    @cached_property
    def links(self) -> tuple[NDArray, NDArray]:
        """The edges from unknown cells to cells of their blocks, as places in the flat table."""
        cells, n_nodes = np.flatnonzero(self.unknown), self.missing.shape[1]
        which, child = self.neighbours("children", cells % n_nodes)
        parents = cells[which]
        children = parents - parents % n_nodes + child
        is_linked = (self.unknown | self.evidence).ravel()[children]
        return parents[is_linked], children[is_linked]

    def neighbours(
        self, kind: Literal["parents", "children"], nodes: NDArray
    ) -> tuple[NDArray, ...]:
        """Return the parents or children of all `nodes`, and before that whose each one is."""
        starts, joined = self.flow.remember(
            kind, lambda: _joined(getattr(self.flow.structure, kind))
        )
        counts = starts[nodes + 1] - starts[nodes]
        which = np.repeat(np.arange(len(nodes)), counts)
        return which, joined[np.arange(len(which)) + (starts[nodes + 1] - counts.cumsum())[which]]

    def tensor(self, array: NDArray) -> Tensor:
        """Put an array on the device."""
        return torch.as_tensor(array, device=self.x.device)


def informed_missing(structure: Structure, missing: NDArray, evidence: NDArray) -> NDArray:
    """Return the missing values from which a path of missing values leads to evidence."""
    informative, n_missing = np.array(evidence, order="F"), missing.sum(axis=0)
    for generation in reversed(structure.generations):
        for node in generation:
            if n_missing[node] and (children := structure.children[node]):
                informative[:, node] |= missing[:, node] & informative[:, children].any(axis=1)
    return missing & informative


def depths(structure: Structure, unknown: NDArray) -> NDArray:
    """Return the length of the longest chain of unknown cells that ends in each cell."""
    depth = np.asfortranarray(unknown, dtype=np.int32)
    n_unknown = unknown.sum(axis=0)
    for generation in structure.generations[1:]:
        for node in generation:
            if n_unknown[node]:
                depth[:, node] *= 1 + depth[:, structure.parents[node]].max(axis=1)
    return depth


def _joined(lists: Sequence[Sequence[int]]) -> tuple[NDArray, NDArray]:
    return np.cumsum([0, *map(len, lists)]), np.array([*chain(*lists)], dtype=int)
