"""What the masked flows share: a stack of blocks with a linear map on either side of each."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, repeat
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.checkpoint import checkpoint

from sklearn_grf.graph import Structure, build_masks, context_distance
from sklearn_grf.nn.activations import ACTIVATIONS
from sklearn_grf.nn.flows._base import Architecture, Flow
from sklearn_grf.nn.flows._linear_layers import LinearLayers
from sklearn_grf.nn.masked import MaskedNetworks, Network, Weights
from sklearn_grf.nn.solvers import InversionError, check_finite

#: A flow is refused if its matrices would take more than this while it trains.
MAX_MATRIX_BYTES = 2 * 10**9
#: Above this much memory for activations, they are computed again in the backward pass.
MAX_ACTIVATION_BYTES = 2 * 10**9

# Up to this many nodes, work in the square or the cube of their number is a small part of a step.
_MAX_DENSE_NODES = 100

# About how many tensors of its size training keeps for a matrix, and for a layer's output.
_MATRIX_COPIES = 8
_ACTIVATION_COPIES = 4

# On a CPU the rows go in tiles, whose layers take about this much memory and so fit a cache.
_TILE_BYTES = 2**20
# A layer that gives its slope too has about this many times as many values in use at once.
_SLOPE_COPIES = 4
# A product also has a cost for each weight, which takes this many rows to repay. An inverse and a
# gradient take more and smaller steps, and so need more rows.
_MIN_TILE_ROWS, _LONG_TILES = 32, 2


class Block(NamedTuple):
    """A block's network, and if it reads only parents, each generation's nodes and part of it."""

    network: Network
    generations: list[tuple[Tensor, Network]]


class StackedFlow(Flow):
    """Blocks that each own one masked network. A subclass says what a block does with it.

    By default there are `default_blocks` blocks, or as many as the context needs to reach every
    node, with one hidden layer of four units per node and at least `min_width` in all.

    Inside a block values have shape (n_nodes, n_rows), so that each node's are contiguous.
    """

    default_blocks: ClassVar[int]
    default_activation: ClassVar[str]
    min_width: ClassVar[int]
    #: Whether a node's outputs read its parents only, or the node itself too.
    parents_only: ClassVar[bool] = False
    #: The number of the network's outputs per node.
    n_outputs: ClassVar[int] = 1
    #: The learning-rate multiplier of those outputs' biases.
    output_rate: ClassVar[float] = 1.0
    #: How often a block runs its network.
    n_calls: ClassVar[int] = 1

    def __init__(self, structure: Structure, architecture: Architecture, generator: Generator):
        super().__init__(structure, architecture, generator)
        if not 0 < architecture.lipschitz < 1:
            raise ValueError(f"lipschitz must lie between 0 and 1, got {architecture.lipschitz}.")
        self.lipschitz = architecture.lipschitz
        n_nodes = structure.n_nodes
        self.n_blocks = architecture.n_blocks or max(
            self.default_blocks, context_distance(structure)
        )
        self.hidden_units = architecture.hidden_units or (max(self.min_width, 4 * n_nodes),)
        self._n_units = sum(self.hidden_units) + self.n_outputs * n_nodes
        is_large = n_nodes > _MAX_DENSE_NODES
        self.sparse = is_large if architecture.sparse is None else architecture.sparse
        self._check_size()
        masks = build_masks(
            structure, self.hidden_units, parents_only=self.parents_only, sparse=self.sparse
        )
        name = architecture.activation or self.default_activation
        activation = ACTIVATIONS[name]
        sizes = self.n_blocks, self.hidden_units
        self.config["architecture"] = Architecture(*sizes, name, self.lipschitz, self.sparse)
        self.networks = MaskedNetworks(
            masks, self.n_blocks, activation, generator, self.n_outputs, self.output_rate
        )
        self.linear = LinearLayers(structure, self.n_blocks + 1)

    @property
    def n_weights(self) -> int:
        """The number of weights that are learnt. Masked ones are not stored."""
        return sum(parameter.numel() for parameter in self.parameters())

    def initialize(
        self, x: Tensor, context: Tensor | None = None, weight: Tensor | None = None
    ) -> None:
        """Start from the linear-Gaussian network that fits the rows."""
        self.linear.initialize(x, context, None if weight is None else weight.cpu() > 0)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the image of `x`, and the log of the Jacobian's diagonal."""
        self._check_context(context)
        (first, *layers), log_scale = self._once("linear", self.linear)
        networks = self._once("networks", self._networks)
        recompute = torch.is_grad_enabled() and self._activation_bytes(x) > MAX_ACTIVATION_BYTES

        def block(network: Network, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
            return self._block(network.given(context), x)

        if recompute:
            block = partial(checkpoint, block, use_reentrant=False, preserve_rng_state=False)

        images, log_slopes = [], []
        for values, given in self._tiles(x, context, self._tile_rows(torch.is_grad_enabled())):
            values, log_slope = first(values, given), log_scale
            for network, layer in zip(networks, layers, strict=True):
                values, term = block(network, values, given)
                values, log_slope = layer(values, given), log_slope + term
            images.append(values)
            log_slopes.append(log_slope)
        return torch.cat(images, dim=1).T, torch.cat(log_slopes, dim=1).T

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Tensor:
        """Return the values whose image is `y`, or raise an `InversionError`."""
        # A block that reads only parents is inverted one generation at a time.
        sizes = map(len, self.structure.generations)
        share = max(sizes) / self.structure.n_nodes if self.parents_only else 1
        x = self._invert(y, context, self._invert_block, self._tile_rows(True, share))
        if not x.isfinite().all():
            raise InversionError(f"The inverse of some rows is beyond the range of {y.dtype}.")
        return x

    @abstractmethod
    def _block(self, network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return one block's image of `x`, and the log of its Jacobian's diagonal."""

    @abstractmethod
    def _invert_block(self, block: Block, y: Tensor, context: Tensor | None) -> Tensor:
        """Return the values that one block maps to `y`."""

    def _weights(self) -> Weights:
        """Return the networks' weights, with any constraint applied."""
        weights = self.networks.weights()
        # A training batch is too small to repay the work on the weights.
        return weights if torch.is_grad_enabled() else self.networks.folded(weights)

    def _networks(self) -> list[Network]:
        return self.networks.unstack(self._weights(), diagonal=not self.parents_only)

    def _blocks(self) -> list[Block]:
        if not self.parents_only:
            return [Block(network, []) for network in self._networks()]
        if "generations" not in self._prepared:  # They outlast any change in the weights.
            outputs = np.arange(self.n_outputs * self.structure.n_nodes).reshape(self.n_outputs, -1)
            self._prepared["generations"] = [
                self.networks.part(outputs[:, nodes].ravel())
                for nodes in self.structure.generations
            ]
        weights, blocks = self._weights(), [Block(network, []) for network in self._networks()]
        for part in self._prepared["generations"]:
            nodes = part.units[-1].view(self.n_outputs, -1)[0]
            for block, own in zip(blocks, self.networks.unstack(weights, part=part), strict=True):
                block.generations.append((nodes, own))
        return blocks

    @torch.no_grad()
    def _invert(
        self,
        y: Tensor,
        context: Tensor | None,
        invert_block: Callable[[Block, Tensor, Tensor | None], Tensor],
        tile_rows: int,
    ) -> Tensor:
        self._check_context(context)
        check_finite(y)
        *layers, first = self._once("inverses", self.linear.inverses)
        blocks, tiles = self._once("blocks", self._blocks)[::-1], []
        for values, given in self._tiles(y, context, tile_rows):
            for block, layer in zip(blocks, layers, strict=True):
                values = invert_block(block, layer(values, given), given)
            tiles.append(first(values, given).T)
        return torch.cat(tiles)

    def _tile_rows(self, long: bool, share: float = 1) -> int:
        """Return the rows of a tile, for work on a `share` of the nodes at a time."""
        width = share * self._n_units * (1 if self.parents_only else _SLOPE_COPIES)
        row_bytes = width * self.linear.shift.element_size()
        n_rows = _MIN_TILE_ROWS * max(int(_TILE_BYTES / (row_bytes * _MIN_TILE_ROWS)), 1)
        return n_rows * _LONG_TILES if long else n_rows

    def _tiles(
        self, x: Tensor, context: Tensor | None, n_rows: int
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Put rows on the last axis, on a CPU in pieces of `n_rows`."""

        def split(table: Tensor) -> Iterator[Tensor]:
            tiles = table.split(n_rows) if x.is_cpu and len(x) > n_rows else [table]
            return (tile.T.contiguous() for tile in tiles)

        return zip(split(x), repeat(None) if context is None else split(context), strict=False)

    def _activation_bytes(self, x: Tensor) -> int:
        n_values = len(x) * self._n_units * self.n_calls * self.n_blocks
        return _ACTIVATION_COPIES * n_values * x.element_size()

    def _check_context(self, context: Tensor | None) -> None:
        n_columns = 0 if context is None else context.shape[-1]
        if n_columns != self.structure.n_context:
            raise ValueError(
                f"This flow reads a context of {self.structure.n_context} columns, "
                f"but was given {n_columns}."
            )

    def _check_size(self) -> None:
        n_nodes, n_inputs = self.structure.n_nodes, self.structure.n_inputs
        widths = [n_inputs, *self.hidden_units, self.n_outputs * n_nodes]
        n_entries = sum(a * b for a, b in pairwise(widths)) + n_nodes * n_inputs
        if self.sparse:  # About the share of all pairs of units that the graph connects.
            n_pairs = n_nodes + sum(map(len, self.structure.parents))
            n_entries = n_entries * n_pairs // (n_nodes * n_inputs)
        n_bytes = _MATRIX_COPIES * torch.float32.itemsize * self.n_blocks * n_entries
        if n_bytes > MAX_MATRIX_BYTES:
            raise ValueError(
                f"With n_blocks={self.n_blocks} and hidden_units={self.hidden_units}, the weights "
                f"of {type(self).__name__} would take about {n_bytes / 1e9:.1f} GB on this graph, "
                f"and the limit is {MAX_MATRIX_BYTES / 1e9:g} GB. Give a sparser graph, fewer "
                'blocks or fewer units, or use flow="nodewise".'
            )
