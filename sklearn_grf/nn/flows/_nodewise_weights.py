"""The weights of the nodewise flow: how nodes are grouped, started, selected and kept."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn.activations import ACTIVATIONS
from sklearn_grf.nn.flows._base import Architecture, Flow
from sklearn_grf.nn.nodes._axes import Axes, Axis
from sklearn_grf.nn.nodes._mechanisms import Mechanisms
from sklearn_grf.nn.nodes._stack import Blueprint, Feature, Stack

#: The limit on the weights that read parents, which keeps training within about 8 GB.
MAX_WEIGHTS = 30_000_000

# The most nodes in one part of a plan, so that a tile of them still has many rows. With few rows
# each part's fixed cost matters more.
_PART_NODES, _FEW_ROWS = 32, 32
# A part holds a copy of its nodes' weights, of at most about this many.
_PART_WEIGHTS = 2**22
# Each choice of evidence has a plan of its own, and only so many are kept.
_MAX_PLANS = 12


class NodewiseWeights(Flow):
    """One `Stack` for each kind and size of node. `NodewiseFlow` adds the maps, and the docs."""

    def __init__(
        self,
        structure: Structure,
        architecture: Architecture,
        generator: Generator,
        axes: Sequence[Axis] | None = None,
        n_components: int = 12,
    ):
        super().__init__(structure, architecture, generator)
        self.axes = Axes(axes or [Axis()] * structure.n_inputs)
        layers = architecture.hidden_units or (24,)
        blueprint = Blueprint(
            widths=layers * (architecture.n_blocks or (3 if len(layers) == 1 else 1)),
            activation=ACTIVATIONS.get(architecture.activation or "", nn.functional.silu),
            n_components=n_components,
        )
        _check_size(structure, self.axes.axes, blueprint)
        groups = list(_group(structure, self.axes.axes))
        self.stacks = nn.ModuleList(Stack(own, self.axes, blueprint, generator) for own in groups)
        self.seed = int(torch.randint(2**31, (), generator=generator))
        self._order = np.argsort([node for own in groups for node in own])
        self._stack_of = np.repeat(range(len(groups)), list(map(len, groups)))[self._order]
        self._place_of = np.concatenate([np.arange(len(own)) for own in groups])[self._order]
        self._active: list[Tensor | None] | None = None
        self._refresh()

    def stack_inputs(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Put the rows on the last axis, and add the input of zeros that padding reads."""
        known = [x.T] if context is None else [x.T, context.T]
        return torch.cat([*known, x.new_zeros(1, len(x))])

    def plan(
        self, n_rows: int, by_generation: bool = False, nodes: tuple[int, ...] | None = None
    ) -> list[Mechanisms]:
        """Return the weights of `nodes`, or of all, in parts; on request with parents first."""
        is_live = self.training or torch.is_grad_enabled()
        if (is_live or self._active is not None) and not by_generation and nodes is None:
            stacks = zip(self._stacks(), self._curved, self._active or repeat(None), strict=False)
            return self._once(
                "stacks",
                lambda: [
                    stack.select(index, self.axes, curved, network=True)
                    for stack, curved, index in stacks
                    if index is None or len(index)
                ],
            )
        everything = range(self.structure.n_nodes)
        size = len(everything) if n_rows <= _FEW_ROWS or is_live else _PART_NODES
        # The choice of nodes is kept in training too, or each step would copy it to the device.
        if (selections := self._prepared.get(key := (size, by_generation, nodes))) is None:
            if len(self._prepared) > _MAX_PLANS:
                self._prepared = {}
            wanted = set(nodes or everything)
            groups = self.structure.generations if by_generation else [everything]
            chosen = (np.array([node for node in own if node in wanted], int) for own in groups)
            selections = [select for own in chosen for _, select in self._selections(own, size)]
            self._prepared[key] = selections
        return self._once(("weights", key), lambda: [select() for select in selections])

    def mechanisms(self, nodes: NDArray, size: int) -> Iterator[tuple[NDArray, Mechanisms]]:
        """Yield the weights of `nodes`, which may repeat, with their places among `nodes`.

        Each part has at most `size` nodes, which all need a network or all do without.
        """
        return ((places, select()) for places, select in self._selections(nodes, size))

    def initialize(
        self,
        x: Tensor,
        context: Tensor | None = None,
        weight: Tensor | None = None,
        line_copies: int | None = None,
    ) -> None:
        """Fit each node's trend. `weight` says how much each cell counts, at most 1.

        With `line_copies`, no curves are fitted, and that many rows count as one.
        """
        inputs = self.stack_inputs(x, context)
        weight = torch.ones_like(x) if weight is None else weight
        weight = weight / (line_copies or 1)
        generator = Generator().manual_seed(self.seed)
        for stack in self._stacks():
            stack.initialize(inputs, weight.T, self.axes, generator, line_copies)
        self._refresh()

    def gather(self, name: str) -> Tensor:
        """Return one number for each node, such as its ``"share"`` or ``"scale"``."""
        return torch.cat([getattr(stack, name).flatten() for stack in self._stacks()])[self._order]

    def set_share(self, share: Tensor | float) -> None:
        """Move each node from its trend (0) towards its network (1)."""
        for stack in self._stacks():
            own = share[stack.nodes, None, None] if isinstance(share, Tensor) else share
            stack.share[...] = own
        self._refresh()

    def become_posterior(self) -> None:
        """Drop the safeguards of a density, which under an ELBO do harm.

        The escape's rare wild draws would swamp the gradient. And beyond the training range no
        escape is left to cover for a network that stands still, so it had better extrapolate.
        """
        for stack in self._stacks():
            stack.start_escape.fill_(-30)
            stack.limits[..., 0], stack.limits[..., 1] = -100, 100
        self._refresh()

    def leave_out(self, nodes: Tensor | None) -> None:
        """Give a score of 0, at no cost, to the nodes where `nodes` is true; None for none."""
        self._active, self._prepared = None, {}
        if nodes is not None and nodes.any():
            kept = [(~nodes[stack.nodes]).nonzero()[:, 0] for stack in self._stacks()]
            pairs = zip(kept, self._stacks(), strict=True)
            self._active = [
                None if len(index) == len(stack.nodes) else index for index, stack in pairs
            ]

    def copy_nodes(self, source: Self, chosen: Tensor) -> None:
        """Take the trained weights of the `chosen` nodes from another flow of this shape."""
        for own, other in zip(self._stacks(), source._stacks(), strict=True):
            index = chosen[own.nodes].nonzero()[:, 0]
            for target, weight in zip(own.parameters(), other.parameters(), strict=True):
                target.detach()[index] = weight.detach()[index]

    def _selections(
        self, nodes: NDArray, size: int
    ) -> Iterator[tuple[NDArray, Callable[[], Mechanisms]]]:
        kinds = 2 * self._stack_of[nodes] + (self._needs[nodes] >= 2)
        for kind in np.unique(kinds):
            stack, places = self._stacks()[kind // 2], np.flatnonzero(kinds == kind)
            step = max(1, min(size, _PART_WEIGHTS // stack.weights_per_node))
            for some in np.split(places, range(step, len(places), step)):
                index = torch.as_tensor(self._place_of[nodes[some]], device=stack.nodes.device)
                curve = bool((self._needs[nodes[some]] % 2).any())
                yield some, partial(stack.select, index, self.axes, curve, network=bool(kind % 2))

    def _stacks(self) -> list[Stack]:
        return list(self.stacks)  # type: ignore[arg-type]

    def _refresh(self) -> None:
        """Note which parts each node needs, so that no later step has to ask the device."""
        needs = [stack.needs() for stack in self._stacks()]
        self._curved = [bool((own % 2).any()) for own in needs]
        self._needs = torch.cat(needs).cpu().numpy()[self._order]
        super()._refresh()


def _check_size(structure: Structure, axes: Sequence[Axis], blueprint: Blueprint) -> None:
    widths = [axis.n_levels or 1 for axis in axes]
    n_weights = sum(
        sum(widths[parent] for parent in parents)
        * (blueprint.widths[0] + (axis.n_levels or 3 * blueprint.n_components))
        for parents, axis in zip(structure.parents, axes, strict=False)
    )
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"The graph's edges need {n_weights:,} weights, above the limit of {MAX_WEIGHTS:,} "
            "(about 1,000 fully connected columns; each category counts as a column). Give a "
            "sparser graph, or group rare categories."
        )


def _group(structure: Structure, axes: Sequence[Axis]) -> Iterator[dict[int, Sequence[Feature]]]:
    """Group nodes by kind and by size, in steps of four, so that a hub does not pad the rest."""
    groups: dict[tuple, dict[int, list[Feature]]] = defaultdict(dict)
    for node in range(structure.n_nodes):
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
        yield {node: own + [padding] * (length - len(own)) for node, own in members.items()}


def _size(count: int) -> int:
    return count and max(1, ((count - 1).bit_length() + 1) // 2)
