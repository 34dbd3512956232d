"""The node models of a network: how they are stacked, started, selected and kept."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn.activations import ACTIVATIONS
from sklearn_grf.nn.flows._base import Architecture, Flow
from sklearn_grf.nn.nodes import (
    Axes,
    Axis,
    Feature,
    Indicator,
    Mechanisms,
    Needs,
    NetworkConfig,
    Sample,
    Stack,
    Term,
)

#: The limit on the weights that read parents or hidden units, which keeps training within 8 GB.
MAX_WEIGHTS = 30_000_000

# The most nodes in one part of a plan, so that a tile of them still has many rows. With few rows
# each part's fixed cost matters more.
_PART_NODES, _FEW_ROWS = 32, 32
# A part holds a copy of its nodes' weights, of at most about this many.
_PART_WEIGHTS = 2**22
# Each choice of evidence has a plan of its own, and only so many are kept.
_MAX_PLANS = 12
# The start is fitted to as many nodes at once as have about this many features times rows.
_START_VALUES = 2**19


class NodeModels(Flow):
    """One `Stack` for each kind and size of node. `NodewiseFlow` adds the maps, and the docs."""

    def __init__(
        self,
        structure: Structure,
        architecture: Architecture,
        generator: Generator,
        axes: Sequence[Axis] | None = None,
        n_components: int = 12,
        stacks: Sequence[Sequence[int]] | None = None,
        terms: Mapping[int, Sequence[Term]] | None = None,
    ):
        super().__init__(structure, architecture, generator)
        self.axes = Axes(axes or [Axis()] * structure.n_inputs)
        layers = architecture.hidden_units or (24,)
        depth = architecture.n_blocks or (3 if len(layers) == 1 else 1)
        activation = ACTIVATIONS.get(architecture.activation or "", nn.functional.silu)
        network = NetworkConfig(layers * depth, activation, n_components)
        indicators = [axis.indicators for axis in self.axes.axes]
        sizes = [sum(len(indicators[parent]) for parent in own) for own in structure.parents]
        _check_size(sizes, self.axes.axes, network)
        stacks = stacks or _group(sizes, self.axes.axes)
        self.stacks = nn.ModuleList(
            Stack(_features(own, structure, indicators), self.axes, network, generator)
            for own in stacks
        )
        self.seed = int(torch.randint(2**31, (), generator=generator))
        self._order = np.argsort([node for own in stacks for node in own])
        self._stack_of = np.repeat(range(len(stacks)), list(map(len, stacks)))[self._order]
        self._place_of = np.concatenate([np.arange(len(own)) for own in stacks])[self._order]
        self._active: tuple[int, ...] | None = None
        self.terms, self._terms = nn.ModuleDict(), cast(dict[int, Sequence[Term]], {})
        self.config |= {
            "architecture": replace(architecture, n_blocks=depth, hidden_units=layers),
            "axes": list(self.axes.axes),
            "n_components": n_components,
            "stacks": stacks,
            "terms": self._terms,
        }
        self.add_terms(terms or {})

    def stack_inputs(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Put the rows on the last axis, and add the input of zeros that padding reads."""
        known = [x.T] if context is None else [x.T, context.T]
        return torch.cat([*known, x.new_zeros(1, len(x))])

    def plan(
        self, n_rows: int, by_generation: bool = False, nodes: tuple[int, ...] | None = None
    ) -> list[Mechanisms]:
        """Return the weights of `nodes`, or of all, in parts; on request with parents first."""
        is_live = self.training or torch.is_grad_enabled()
        nodes = self._active if nodes is None and not by_generation else nodes
        everything = range(self.structure.n_nodes)
        size = None if is_live else len(everything) if n_rows <= _FEW_ROWS else _PART_NODES
        # The choice of nodes is kept in training too, or each step would copy it to the device.
        if (selections := self._prepared.get(key := (size, by_generation, nodes))) is None:
            if len(self._prepared) > _MAX_PLANS:
                self._prepared = {}
            wanted = set(everything if nodes is None else nodes)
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

    def locate(self, node: int) -> tuple[Stack, slice]:
        """Return the stack that holds a node's weights, and the node's place in it."""
        place = int(self._place_of[node])
        return self._stacks()[self._stack_of[node]], slice(place, place + 1)

    def initialize(
        self,
        x: Tensor,
        context: Tensor | None = None,
        weight: Tensor | None = None,
        *,
        group: Tensor | None = None,
        asserted: bool = False,
        linear: bool = False,
        nodes: Sequence[int] | None = None,
    ) -> None:
        """Fit each node's start in closed form, on the CPU.

        `weight` has the shape of x, and says how much each value counts for its own node. Rows of
        a `group` are left out together. The linear effects of `asserted` edges are not shrunk.
        With `linear`, no curve is fitted, and the noise is Gaussian. Given some `nodes`, only the
        batches that hold one of them are fitted.
        """
        generator, device = Generator().manual_seed(self.seed), self.axes.bounds.device
        order = torch.randperm(len(x), generator=generator)
        inputs = self.cpu().stack_inputs(x, context).cpu()[:, order]
        weight = torch.ones_like(x) if weight is None else weight
        group = None if group is None else group.cpu()[order]
        sample = Sample(weight.cpu()[order].T, group, asserted, linear)
        for stack in self._stacks():
            width = stack.sources.shape[1] + stack.offsets.shape[1] + stack.intercept.shape[1]
            step = max(1, _START_VALUES // (len(x) * width))
            for first in range(0, len(stack.nodes), step):
                batch = slice(first, first + step)
                if nodes is None or np.isin(stack.nodes[batch], nodes).any():
                    stack.initialize(batch, inputs, sample, self.axes, generator)
        self.refresh()
        self.to(device)

    def add_terms(self, terms: Mapping[int, Sequence[Term]]) -> None:
        """Give some nodes their terms."""
        self._terms.update(terms)
        self.terms.update({str(node): nn.ModuleList(own) for node, own in terms.items()})
        self.refresh()

    def set_axis(self, node: int, axis: Axis) -> None:
        """Give a node's bins other positions."""
        self.config["axes"][node] = axis
        self.axes = Axes(self.config["axes"]).to(self.axes.bounds)
        self.refresh()

    def terms_of(self, node: int) -> Sequence[Term]:
        """Return a node's terms."""
        return self._terms.get(node, ())

    def gather(self, name: str) -> Tensor:
        """Return one number for each node, such as its ``"share"`` or ``"scale"``."""
        return torch.cat([getattr(stack, name).flatten() for stack in self._stacks()])[self._order]

    def set_share(self, share: Tensor | float) -> None:
        """Set each network's shrinkage weight, from 0 for the start alone to 1."""
        for stack in self._stacks():
            own = share[stack.nodes, None, None] if isinstance(share, Tensor) else share
            stack.share[...] = own
        self.refresh()

    def resume(self) -> None:
        self.set_share(1.0)

    def become_posterior(self) -> None:
        """Drop the safeguards of a density, which under an ELBO do harm.

        The heavy tail's rare wild draws would swamp the gradient. And beyond the training range no
        tail is left to cover for a network that stands still, so it had better extrapolate.
        """
        for stack in self._stacks():
            stack.start_tail.fill_(-30)
            stack.limits[..., 0], stack.limits[..., 1] = -100, 100
        self.refresh()

    def leave_out(self, nodes: Tensor | None) -> None:
        """Give a score of 0, at no cost, to the nodes where `nodes` is true; None for none."""
        self._active = None if nodes is None else tuple((~nodes).nonzero()[:, 0].tolist())

    def copy_nodes(self, source: Self, chosen: Tensor) -> None:
        """Take the trained weights of the `chosen` nodes from another flow of this shape."""
        for own, other in zip(self._stacks(), source._stacks(), strict=True):
            is_chosen = chosen[own.nodes]
            for target, weight in zip(own.parameters(), other.parameters(), strict=True):
                mask = is_chosen.view(-1, *[1] * (weight.dim() - 1))
                target.detach().copy_(weight.detach().where(mask, target.detach()))

    def _selections(
        self, nodes: NDArray, size: int | None
    ) -> Iterator[tuple[NDArray, Callable[[], Mechanisms]]]:
        """Cut `nodes` into parts of at most `size`; with None, into one for each stack."""
        costly = (Needs.NETWORK | Needs.MIXTURE) * (size is not None)
        cost = self._needs[nodes] & costly
        kinds = 4 * self._stack_of[nodes] + np.where(cost & Needs.NETWORK, Needs.NETWORK, cost)
        for kind in np.unique(kinds):
            stack, places = self._stacks()[kind // 4], np.flatnonzero(kinds == kind)
            step = (
                max(1, min(size, _PART_WEIGHTS // stack.weights_per_node)) if size else len(places)
            )
            for some in np.split(places, range(step, len(places), step)):
                yield some, self._selection(stack, nodes[some])

    def _selection(self, stack: Stack, nodes: NDArray) -> Callable[[], Mechanisms]:
        tensor, places = partial(torch.as_tensor, device=stack.nodes.device), self._place_of[nodes]
        is_whole = np.array_equal(places, np.arange(len(stack.nodes)))
        needs = Needs(int(np.bitwise_or.reduce(self._needs[nodes])))
        terms = [
            (tensor(np.flatnonzero(nodes == node)), self._terms[node])
            for node in sorted(self._terms.keys() & set(nodes.tolist()))
        ]
        return partial(stack.select, None if is_whole else tensor(places), self.axes, needs, terms)

    def _stacks(self) -> list[Stack]:
        return list(self.stacks)  # type: ignore[arg-type]

    def refresh(self) -> None:
        """Note which parts each node needs, so that no later step has to ask the device."""
        self._needs = torch.cat([own.needs() for own in self._stacks()]).cpu().numpy()[self._order]
        super().refresh()


def _check_size(sizes: Sequence[int], axes: Sequence[Axis], network: NetworkConfig) -> None:
    pairs = zip(sizes, axes, strict=False)
    n_outputs = 3 * network.n_components
    n_weights = max(
        sum(size * (network.widths[0] + (axis.n_levels or n_outputs)) for size, axis in pairs),
        sum(map(bool, sizes)) * sum(a * b for a, b in pairwise(network.widths)),
    )
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"The graph's edges need {n_weights:,} weights, above the limit of {MAX_WEIGHTS:,} "
            "(about 1,000 fully connected columns; each category counts as a column). Give a "
            "sparser graph, or group rare categories."
        )


def _group(sizes: Sequence[int], axes: Sequence[Axis]) -> list[list[int]]:
    """Group nodes by kind and by size, in steps of four, so that a hub does not pad the rest."""

    def step(count: int) -> int:
        return count and max(1, ((count - 1).bit_length() + 1) // 2)

    groups = defaultdict(list)
    for node, (size, axis) in enumerate(zip(sizes, axes, strict=False)):
        groups[step(size), step(axis.n_levels), axis.has_bins].append(node)
    return [groups[kind] for kind in sorted(groups)]


def _features(
    nodes: Sequence[int], structure: Structure, indicators: Sequence[Sequence[Indicator]]
) -> dict[int, Sequence[Feature]]:
    """List the features of each node, padded to one length by the input of zeros."""
    features = {
        node: [(parent, each) for parent in structure.parents[node] for each in indicators[parent]]
        for node in nodes
    }
    length, padding = max(map(len, features.values())), (structure.n_inputs, Indicator())
    return {node: own + [padding] * (length - len(own)) for node, own in features.items()}
