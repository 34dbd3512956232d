"""The nodes that take only a few values, which can be summed over."""

from itertools import combinations

import networkx as nx
import numpy as np
import torch
from networkx.algorithms.approximation import treewidth_min_degree
from torch import Tensor

from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference._factors import node_model
from sklearn_grf.nn.inference._quadrature import is_finite
from sklearn_grf.nn.nodes import Axis, Conditional, Mechanisms, TiedMixture

# A node's table of probabilities is kept if it has at most this many entries.
_MAX_KEPT = 2**13
# Finding an order costs the cube of a family's size. No family this large can be summed at once.
_MAX_FAMILY = 32


class States:
    """The values of a network's categories, and of its numbers that end in a bin on both sides.

    Attributes
    ----------
    sizes : ndarray of shape (n_nodes,)
        The number of each node's values, or 0 if they cannot be listed.
    values : Tensor of shape (n_nodes, max_size)
        Padded with NaN.
    has_table : ndarray of bool, of shape (n_nodes,)
        Whether a node's probabilities fit in a small table, for all values of its parents.
    """

    def __init__(self, flow: NodewiseFlow):
        self.flow, parents = flow, flow.structure.parents
        values = [_values(axis) for axis in flow.axes.axes]
        self.sizes = np.array(list(map(len, values)))
        table = np.full((len(values), max(self.sizes.max(), 1)), np.nan)
        table[np.arange(table.shape[1]) < self.sizes[:, None]] = np.concatenate(values)
        # The flow keeps its atoms in float32.
        self.values = torch.from_numpy(table).float().to(flow.axes.bounds)
        logs = np.log(np.where(self.sizes, self.sizes, np.inf))
        entries = np.array([logs[[node, *own]].sum() for node, own in enumerate(parents)])
        self.has_table = entries <= np.log(_MAX_KEPT)
        self._tables: dict[int, Tensor] = {}
        self._ranks: dict[int, int] = {}

    @classmethod
    def of(cls, flow: NodewiseFlow) -> "States":
        """Return the states of a flow, which are kept with its weights."""
        return flow.remember("states", lambda: cls(flow))

    def codes(self, x: Tensor) -> Tensor:
        """Return each value's place among its node's, or -1."""
        codes = torch.full_like(x, -1, dtype=torch.long)
        nodes = torch.as_tensor(np.flatnonzero(self.sizes), device=x.device)
        own, values = x[:, nodes].T.float().contiguous(), self.values[nodes].float()
        place = torch.searchsorted(values.nan_to_num(torch.inf), own).clamp(max=values.shape[1] - 1)
        codes[:, nodes] = place.where(values.gather(1, place) == own, -1).T
        return codes

    def table(self, node: int) -> Tensor:
        """Return `log_probabilities` with an axis for each parent, and last for the node."""
        if node not in self._tables:
            family = [*self.flow.structure.parents[node], node]
            row = self.values.new_zeros(1, len(self.sizes))
            self._tables[node] = self.log_probabilities(node, family, row)[0]
        return self._tables[node]

    def log_probabilities(self, node: int, scope: list[int], x: Tensor) -> Tensor:
        """Return a node's term in each row, with an axis for the values of each node in `scope`.

        The term is a log-probability if the node itself is in the scope, and else a log-density.
        """
        part, sizes = node_model(self.flow, node), self.sizes[scope].tolist()
        shape, ones = (len(x), *sizes), [1] * len(scope)

        def column(j: int) -> Tensor:
            if j not in scope:
                own = x[:, j] if j < x.shape[1] else x.new_zeros(len(x))
                return own.view(-1, *ones).expand(shape)
            axis = scope.index(j)
            return self.values[j, : sizes[axis]].view(-1, *ones[axis + 1 :]).expand(shape)

        sources, source_of = part.sources[0].unique(return_inverse=True)
        inputs = torch.stack([column(j) for j in [*sources.tolist(), node]]).flatten(1)
        term = log_probability if node in scope else _log_density
        tiles = inputs.split(_tile(part), 1)
        return torch.cat(
            [term(part(tile[None, source_of]), tile[None, -1]) for tile in tiles], 1
        ).view(shape)

    def rank(self, node: int) -> int:
        """Return a node's place in the order of elimination, which no row has a say in."""
        if not self._ranks:
            moral = nx.empty_graph(np.flatnonzero(self.sizes).tolist())
            for child, parents in enumerate(self.flow.structure.parents):
                family = [j for j in (child, *parents) if self.sizes[j]]
                moral.add_edges_from(combinations(family[:_MAX_FAMILY], 2))
            # Each bag of the decomposition adds the node that was eliminated just before.
            order = dict.fromkeys(j for bag in treewidth_min_degree(moral)[1] for j in sorted(bag))
            self._ranks = {j: -place for place, j in enumerate(order)}
        return self._ranks[node]


def log_probability(given: Conditional, value: Tensor) -> Tensor:
    """Return the log-probability of a category, or of a tied value's bin."""
    if isinstance(given, TiedMixture):
        return given.log_prob(value) + given.axes.span(given.nodes, value).log_width
    return given.log_prob(value)


def _log_density(given: Conditional, value: Tensor) -> Tensor:
    return given.log_prob(value)


def _tile(part: Mechanisms) -> int:
    """Return how many rows have about a million features, logits and hidden units."""
    return 2**20 // (64 + sum(part.line[1].shape[1:]))


def _values(axis: Axis) -> np.ndarray:
    if axis.n_levels:
        return np.arange(axis.n_levels)
    # Only a bin that stands for the whole tail leaves no probability beyond it.
    return axis.atoms[1:-1] if is_finite(axis) and np.isfinite(axis.core).all() else np.empty(0)
