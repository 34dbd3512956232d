"""One unknown node: ``p(v | rest) ~ p(v | parents) prod p(child | its parents)``."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference._problem import informed_missing
from sklearn_grf.nn.nodes import Conditional

# Children are evaluated in tiles of about this many nodes times values, which fit a cache.
_TILE = 2**13


@dataclass(frozen=True)
class Blanket:
    """A node with its Markov blanket: its parents, its children and their other parents.

    Parameters
    ----------
    flow : NodewiseFlow
    node : int
    x : Tensor of shape (n_rows, n_nodes)
        The parents are known, and so are the families of the children that count.
    counts : Tensor of bool, of shape (n_rows, n_nodes)
        The children that say something about the node.
    """

    flow: NodewiseFlow
    node: int
    x: Tensor
    counts: Tensor

    def __getitem__(self, rows: Tensor) -> "Blanket":
        return replace(self, x=self.x[rows], counts=self.counts[rows])

    @cached_property
    def children(self) -> tuple[int, ...]:
        """The children that count in any row."""
        return tuple(self.counts.any(0).nonzero()[:, 0].tolist())

    @cached_property
    def prior(self) -> Conditional:
        """The node's distribution given its parents."""
        return self.flow.plan(_TILE, nodes=(self.node,))[0].read(self._inputs)

    def log_likelihood(self, values: Tensor) -> Tensor:
        """Return the children's log-probability at values of the node, of shape (size, n_rows)."""
        total = torch.zeros_like(values)
        for part in self.flow.plan(_TILE, nodes=self.children) if self.children else ():
            parents, own = self._inputs[part.sources, None], self._inputs[part.nodes, None]
            is_node, counts = (
                (part.sources == self.node)[..., None, None],
                self.counts.T[part.nodes],
            )
            step = max(_TILE // own.numel(), 1)
            for tried, sums in zip(values.split(step), total.split(step), strict=True):
                given = part(tried.where(is_node, parents).flatten(2))
                terms = given.log_prob(own.expand(-1, len(tried), -1).flatten(1))
                sums += terms.view(-1, *tried.shape).where(counts[:, None], 0).sum(0)
        return total

    @cached_property
    def _inputs(self) -> Tensor:
        return self.flow.stack_inputs(self.x.nan_to_num(0), None)


def read_blanket(structure: Structure, node: int, missing: NDArray) -> tuple[NDArray, NDArray]:
    """Return where a child says something about a missing node, and which values then matter.

    A missing child with no known descendant integrates to one.
    """
    children = list(structure.children[node])
    counts = np.zeros_like(missing)
    counts[:, children] = (~missing | informed_missing(structure, missing, ~missing))[:, children]
    matters = counts.copy()
    matters[:, structure.parents[node]] = True
    for child in children:
        matters[:, structure.parents[child]] |= counts[:, [child]]
    matters[:, node] = False
    return counts, matters
