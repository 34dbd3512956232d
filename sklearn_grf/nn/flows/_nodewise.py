"""The default flow: a Bayesian network, with a node model on each node of a graph."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor

from sklearn_grf.nn import normal
from sklearn_grf.nn.flows._base import Recipe
from sklearn_grf.nn.flows._node_models import NodeModels
from sklearn_grf.nn.nodes import Conditional, Mechanisms
from sklearn_grf.nn.noise import Noise

#: For some nodes, a map from the value that the node would take to the one that it is given.
#: Its further arguments are the values of any nodes that it `reads`.
Interventions = Mapping[int, Callable[..., Tensor]]

# Without gradients, work goes in tiles of about this many nodes times rows, which fit a cache.
_TILE = 2**13
# With many categories, a tile instead has about this many features and logits in all.
_WIDE_TILE = 2**20


class NodewiseFlow(NodeModels):
    """A flow that factorises exactly as its DAG says.

    Node i maps to ``Phi^-1(F_i(x_i | parents))``, where F_i is a mixture whose parameters come
    from a closed-form start, any terms and a small network. All read the parents' original values,
    so no depth lets a node depend on anything else. Time and memory follow nodes plus edges.

    Parameters
    ----------
    structure, architecture, generator
        As for `Flow`. A node's network repeats the layers of `hidden_units` `n_blocks` times.
    axes : sequence of Axis, optional
        The categories, ties and bounds of each input. By default all are plain numbers.
    n_components : int, default=12
        The number of Gaussians in each mixture.
    stacks : sequence of sequences of int, optional
        The nodes that share their matrix products. By default those of a like kind and size.
    terms : dict, optional
        From a node to its list of `Term`.
    """

    recipe = Recipe(
        learning_rate=0.02, batch_size=512, max_epochs=120, patience=12, weight_decay=0.02
    )
    factorises = True
    #: For some nodes, the other nodes that an intervention on them reads.
    reads: Mapping[int, tuple[int, ...]] = MappingProxyType({})

    def reading(self, reads: Mapping[int, tuple[int, ...]]) -> Self:
        """Return a view of this flow, in which these nodes also come after those that they read."""
        if not any(reads.values()):
            return self
        pairs = enumerate(self.structure.parents)
        parents = tuple(tuple(sorted({*own, *reads.get(node, ())})) for node, own in pairs)
        view = copy.copy(self)
        view.structure, view.reads = replace(self.structure, parents=parents), reads
        return view

    def remember(self, key: Hashable, prepare: Callable[[], Any]) -> Any:
        """Return ``prepare()``, which is kept until the weights change."""
        return self._once(key, prepare)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        y = self.to_normal(x, context)
        return y, self.log_prob(x, context) - normal.log_density(y)

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.apply_conditionals(lambda given, value: given.log_prob(value), x, context)

    def log_prob_of(self, nodes: tuple[int, ...], x: Tensor) -> Tensor:
        """Return the terms of `log_prob` for some nodes, and zeros for the others."""
        return self.apply_conditionals(lambda given, value: given.log_prob(value), x, None, nodes)

    def to_normal(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """Return the image of `x` alone."""
        return self.apply_conditionals(lambda given, value: given.to_normal(value), x, context)

    @torch.no_grad()
    def inverse(self, y: Tensor, context: Tensor | None = None) -> Tensor:
        return self.descend(lambda _, given, z: given.value_from_normal(z), [y], context)

    @torch.no_grad()
    def draw(
        self,
        uniform: Tensor,
        gaussian: Tensor,
        context: Tensor | None = None,
        do: Interventions | None = None,
        known: Tensor | None = None,
        nodes: tuple[int, ...] | None = None,
    ) -> Tensor:
        """Draw rows ancestrally, from two kinds of noise of shape (n_rows, n_nodes).

        Only the NaNs of `known` are drawn. Its values inform their descendants and no others.
        `nodes` limits the work to some nodes, which must include their own parents.
        """

        def step(part: Mechanisms, given: Conditional, *columns: Tensor) -> Tensor:
            drawn = part.project(given.draw(*columns[:2]))
            return drawn if known is None else drawn.where(columns[2].isnan(), columns[2])

        tables = [uniform, gaussian] if known is None else [uniform, gaussian, known]
        return self.descend(step, tables, context, do, nodes)

    def sample(self, n_rows: int, noise: Noise, do: Interventions | None = None) -> Tensor:
        """Draw rows of a flow without a context."""
        shape, like = (self.structure.n_nodes, n_rows), self.axes.bounds
        return self.draw(
            noise.uniform(*shape, like=like).T, noise.normal(*shape, like=like).T, do=do
        )

    def apply_conditionals(
        self,
        function: Callable[..., Tensor],
        x: Tensor,
        context: Tensor | None,
        nodes: tuple[int, ...] | None = None,
        *,
        tables: Sequence[Tensor] = (),
        offset: Tensor | None = None,
    ) -> Tensor:
        """Return ``function(conditional, value)`` for `nodes` or all, given its parents in x.

        The function also gets the node's column of each of `tables`. `offset` is as for
        `Mechanisms`. All of these have the shape of x.
        """
        inputs, result = self.stack_inputs(x, context), x.new_zeros(x.shape[::-1])
        for part in self.plan(len(x), nodes=nodes):
            own = [table.index_select(0, part.nodes) for table in (inputs, *(t.T for t in tables))]
            tiles = []
            for rows in _tiles(part, len(x)):
                known = offset[rows].T[part.nodes] if part.terms and offset is not None else None
                given = part.read(inputs[:, rows], known)
                tiles.append(function(given, *(table[:, rows] for table in own)))
            result.index_copy_(0, part.nodes, _join(tiles))
        return result.T

    def descend(
        self,
        step: Callable[..., Tensor],
        tables: Sequence[Tensor],
        context: Tensor | None = None,
        do: Interventions | None = None,
        nodes: tuple[int, ...] | None = None,
        start: Tensor | None = None,
    ) -> Tensor:
        """Run the ancestral pass: set each node to ``step(mechanisms, conditional, *columns)``.

        The columns are the node's own, from each of `tables`. An intervention then replaces the
        result. Only `nodes` are visited, if given, and the others keep their values in `start`.
        """
        inputs = self.stack_inputs(torch.zeros_like(tables[0]) if start is None else start, context)
        for part in self.plan(inputs.shape[1], by_generation=True, nodes=nodes):
            own = [table.T.index_select(0, part.nodes) for table in tables]
            tiles = [
                step(part, part.read(inputs[:, rows]), *(table[:, rows] for table in own))
                for rows in _tiles(part, inputs.shape[1])
            ]
            inputs.index_copy_(0, part.nodes, _join(tiles))
            if do:
                for node in do.keys() & set(part.nodes.tolist()):
                    inputs[node] = do[node](*inputs[[node, *self.reads.get(node, ())]])
        return inputs[: self.structure.n_nodes].T


def _tiles(part: Mechanisms, n_rows: int) -> list[slice]:
    if torch.is_grad_enabled() or part.nodes.is_cuda:
        return [slice(None)]
    width = sum(part.line[1].shape[1:])
    step = max(min(_TILE * (1 if part.network else 4), _WIDE_TILE // width) // len(part.nodes), 1)
    return [slice(first, first + step) for first in range(0, max(n_rows, 1), step)]


def _join(tiles: list[Tensor]) -> Tensor:
    return tiles[0] if len(tiles) == 1 else torch.cat(tiles, 1)
