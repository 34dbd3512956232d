"""The default flow: each node is a monotone map of its own value, given its parents' values."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn import _normal as normal
from sklearn_grf.nn._activations import ACTIVATIONS
from sklearn_grf.nn._axes import Axes, Axis
from sklearn_grf.nn._conditionals import Conditional
from sklearn_grf.nn._mechanisms import Feature, Mechanisms, MechanismStack
from sklearn_grf.nn.flows._base import Architecture, Flow, Recipe

#: For some nodes, a map from the value that the node would take to the one that it is given.
Interventions = Mapping[int, Callable[[Tensor], Tensor]]

# Without gradients, work goes in tiles of about this many nodes times rows, which fit a cache.
_TILE = 2**13
_TILE_NODES = 32


class NodewiseFlow(Flow):
    """A flow that factorises exactly as its DAG says.

    Node i maps to ``Phi^-1(F_i(x_i | parents))``, where F_i is a mixture whose parameters come
    from a closed-form trend and a small network. Both read the parents' original values, so no
    depth lets a node depend on anything else. Time and memory follow nodes plus edges.

    Parameters
    ----------
    structure, architecture, generator
        As for `Flow`. A node's network repeats the layers of `hidden_units` `n_blocks` times.
    axes : sequence of Axis, optional
        The categories, ties and bounds of each input. By default all are plain numbers.
    """

    recipe = Recipe(learning_rate=1e-2, batch_size=512, max_epochs=400, patience=12)

    def __init__(
        self,
        structure: Structure,
        architecture: Architecture,
        generator: Generator,
        axes: Sequence[Axis] | None = None,
    ):
        super().__init__(structure, architecture, generator)
        axes = axes or [Axis()] * structure.n_inputs
        self.axes = Axes(axes[: structure.n_nodes])
        name = architecture.activation
        self.activation = ACTIVATIONS[name] if name else nn.functional.silu
        layers = architecture.hidden_units or (32,)
        widths = layers * (architecture.n_blocks or (2 if len(layers) == 1 else 1))
        self.stacks = nn.ModuleList(
            MechanismStack(nodes, features, self.axes, widths, generator)
            for nodes, features in _group(structure, axes)
        )
        self.seed = int(torch.randint(2**31, (), generator=generator))
        self._plans: dict[str, list[Mechanisms]] = {}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        y = self.to_normal(x, context)
        return y, self.log_prob(x, context) - normal.log_density(y)

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.apply_conditionals(lambda given, value: given.log_prob(value), x, context)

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
    ) -> Tensor:
        """Draw rows ancestrally, from two kinds of noise of shape (n_rows, n_nodes)."""

        def step(part: Mechanisms, given: Conditional, *noise: Tensor) -> Tensor:
            return part.settle(given.draw(*noise))

        return self.descend(step, [uniform, gaussian], context, do)

    def apply_conditionals(
        self, function: Callable[..., Tensor], x: Tensor, context: Tensor | None, *more: Tensor
    ) -> Tensor:
        """Return ``function(conditional, value, *more)`` for each node, given its parents in x."""
        inputs = self.stack_inputs(x, context)
        tables = [inputs, *(table.T for table in more)]
        result = x.new_empty(x.shape[::-1])
        for part in self.plan("at once"):
            own = [table.index_select(0, part.nodes) for table in tables]
            tiles = [
                function(part.read(inputs[:, rows]), *(table[:, rows] for table in own))
                for rows in _tiles(part, len(x))
            ]
            result.index_copy_(0, part.nodes, _join(tiles))
        return result.T

    def descend(
        self,
        step: Callable[..., Tensor],
        tables: Sequence[Tensor],
        context: Tensor | None = None,
        do: Interventions | None = None,
    ) -> Tensor:
        """Set each node to ``step(mechanisms, conditional, *its columns)``, parents first."""
        inputs = self.stack_inputs(torch.zeros_like(tables[0]), context)
        for part in self.plan("by generation"):
            own = [table.T.index_select(0, part.nodes) for table in tables]
            tiles = [
                step(part, part.read(inputs[:, rows]), *(table[:, rows] for table in own))
                for rows in _tiles(part, inputs.shape[1])
            ]
            inputs.index_copy_(0, part.nodes, _join(tiles))
            for node in do.keys() & set(part.nodes.tolist()) if do else ():
                inputs[node] = do[node](inputs[node])
        return inputs[: self.structure.n_nodes].T

    def stack_inputs(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Put the rows on the last axis, and add the input of zeros that padding reads."""
        known = [x.T] if context is None else [x.T, context.T]
        return torch.cat([*known, x.new_zeros(1, len(x))])

    def plan(self, order: str) -> list[Mechanisms]:
        """Return the nodes' weights in parts, "at once" or "by generation".

        Outside training, nodes that need no curve or network get parts of their own, and the
        parts are kept until the module's mode, dtype or device is set.
        """
        if self.training or torch.is_grad_enabled():
            return list(self._parts(order, lean=False))
        if order not in self._plans:
            self._plans[order] = list(self._parts(order, lean=True))
        return self._plans[order]

    def initialize(
        self, x: Tensor, context: Tensor | None = None, weight: Tensor | None = None
    ) -> None:
        """Fit each node's trend. `weight` says how much each cell counts, at most 1."""
        inputs = self.stack_inputs(x, context)
        weight = torch.ones_like(x) if weight is None else weight
        generator = Generator().manual_seed(self.seed)
        for stack in self._stacks():
            stack.initialize(inputs, weight.T, self.axes, generator)
        self._plans = {}

    def gather(self, name: str) -> Tensor:
        """Return one number for each node, such as its ``"share"`` or ``"scale"``."""
        stacks = self._stacks()
        values = torch.cat([getattr(stack, name).flatten() for stack in stacks])
        return values[torch.cat([stack.nodes for stack in stacks]).argsort()]

    def set_share(self, share: Tensor | float) -> None:
        """Move each node from its trend (0) towards its network (1)."""
        for stack in self._stacks():
            own = share[stack.nodes, None, None] if isinstance(share, Tensor) else share
            stack.share[...] = own
        self._plans = {}

    def copy_nodes(self, source: Self, chosen: Tensor) -> None:
        """Take the trained weights of the `chosen` nodes from another flow of this shape."""
        for own, other in zip(self._stacks(), source._stacks(), strict=True):
            index = chosen[own.nodes].nonzero()[:, 0]
            for target, weight in zip(own.parameters(), other.parameters(), strict=True):
                target.data[index] = weight.data[index]
        self._plans = {}

    def train(self, mode: bool = True) -> Self:
        self._plans = {}
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._plans = {}
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_plans": {}}

    def _stacks(self) -> list[MechanismStack]:
        return list(self.stacks)  # type: ignore[arg-type]

    def _parts(self, order: str, lean: bool) -> Iterator[Mechanisms]:
        if order == "at once" and not lean:
            for stack in self._stacks():
                yield stack.select(slice(None), self.axes, self.activation)
            return
        rank = _ranks(self.structure) if order == "by generation" else defaultdict(int)
        members = defaultdict(list)
        for number, stack in enumerate(self._stacks()):
            curved = stack.coefficients.flatten(1).any(1).tolist()
            learnt = (stack.share.flatten() > 0).tolist()
            for i, node in enumerate(stack.nodes.tolist()):
                # Beside a network a curve costs little, so it is not worth a part of its own.
                needs = 2 if learnt[i] or not lean else int(curved[i])
                members[rank[node], number, needs].append(i)
        for (_, number, needs), rows in sorted(members.items()):
            stack = self._stacks()[number]
            for index in torch.tensor(rows, device=stack.nodes.device).split(_TILE_NODES):
                curved = bool(stack.coefficients[index].any())
                yield stack.select(
                    index, self.axes, self.activation, with_curve=curved, with_network=needs == 2
                )


def _ranks(structure: Structure) -> dict[int, int]:
    return {node: rank for rank, nodes in enumerate(structure.generations) for node in nodes}


def _tiles(part: Mechanisms, n_rows: int) -> list[slice]:
    if torch.is_grad_enabled() or part.nodes.is_cuda:
        return [slice(None)]
    step = _TILE * (1 if part.layers else 4) // len(part.nodes)
    return [slice(first, first + step) for first in range(0, max(n_rows, 1), step)]


def _join(tiles: list[Tensor]) -> Tensor:
    return tiles[0] if len(tiles) == 1 else torch.cat(tiles, 1)


def _group(
    structure: Structure, axes: Sequence[Axis]
) -> Iterator[tuple[list[int], list[list[Feature]]]]:
    """Group nodes by kind and by size, in steps of four, so that a hub does not pad the rest."""
    groups: dict[tuple, dict[int, list[Feature]]] = defaultdict(dict)
    for node in _ranks(structure):
        features = [
            (parent, level)
            for parent in structure.parents[node]
            for level in range(axes[parent].n_levels) or [-1]
        ]
        axis = axes[node]
        groups[_size(len(features)), _size(axis.n_levels), axis.has_cells][node] = features
    padding = (structure.n_inputs, -1)
    for _, members in sorted(groups.items()):
        length = max(map(len, members.values()))
        yield list(members), [own + [padding] * (length - len(own)) for own in members.values()]


def _size(count: int) -> int:
    return count and max(1, ((count - 1).bit_length() + 1) // 2)
