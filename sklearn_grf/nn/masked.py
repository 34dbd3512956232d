"""Masked networks, with the weights of all the blocks of a flow in one stack."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Masks
from sklearn_grf.nn.activations import ACTIVATIONS, Activation
from sklearn_grf.nn.sparse import Entries, Matrix, Pattern, take

# A flow starts near the identity, but not at it, so that gradients reach every layer.
_OUTPUT_SCALE = 1e-2

#: Adam moves all parameters about equally fast, but a hidden unit's bias and sharpness have much
#: further to go than its weights. They are stored divided by this factor.
BIAS_RATE = 4.0

# Overwrites its input, and gives no slope.
_SIGMOID = Activation(lambda x: iter([x.sigmoid_()]))


class MaskedWeight(Pattern):
    """A stack of matrices that share a mask. Only their free entries are parameters."""

    def __init__(self, mask: sparse.csr_array, n_blocks: int):
        super().__init__(Entries.of(mask))
        self.values = nn.Parameter(torch.zeros(n_blocks, len(self.rows)))


class Network(NamedTuple):
    """One block's network. Its inputs and outputs have rows on the last axis.

    The first layer is split into `weights[0]`, which reads the nodes, and `context_weight`.
    `own_weights` are those of `MaskedNetworks.own_weights`, where the diagonal is wanted.
    """

    activation: Activation
    weights: tuple[Matrix, ...]
    biases: tuple[Tensor, ...]
    context_weight: Matrix | None
    own_weights: tuple[Matrix, ...] = ()

    def given(self, context: Tensor | None) -> "Network":
        """Move the context into the first bias, so that iterations do not read it again."""
        if context is None or self.context_weight is None:
            return self
        first = self.context_weight(context, self.biases[0])
        return self._replace(biases=(first, *self.biases[1:]))

    def __call__(self, x: Tensor) -> Tensor:
        """Return the outputs."""
        x = self.weights[0](x, self.biases[0])
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            x = weight(self.activation(x), bias)
        return x

    def with_diagonal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, and the slope of each in its own input.

        Each hidden unit lies on the diagonal path of one node only, so a single extra product
        per layer carries the slopes of all nodes at once.
        """
        x = self.weights[0](x, self.biases[0])
        diagonal = None
        for weight, bias, own in zip(
            self.weights[1:], self.biases[1:], self.own_weights, strict=True
        ):
            hidden, slope = self.activation.with_slope(x)
            x = weight(hidden, bias)
            diagonal = own(slope if diagonal is None else diagonal * slope)
        return x, cast(Tensor, diagonal)


class Weights(NamedTuple):
    """All that the networks compute with, for each layer, with the blocks on the first axis."""

    activation: Activation
    values: list[Tensor]
    biases: list[Tensor]


class Part(NamedTuple):
    """The connections behind some outputs, and the units of each layer that they lead to."""

    patterns: list[Pattern]
    context: Pattern
    units: list[Tensor]


class MaskedNetworks(nn.Module):
    """One masked network per block, stacked so that work on the weights runs once per step.

    Parameters
    ----------
    masks : Masks
        The connections.
    n_blocks : int
        The number of networks.
    activation : Activation
        The activation of the hidden layers.
    generator : torch.Generator
        The source of the initial weights.
    n_outputs : int, default=1
        The number of outputs per node. They are ordered by kind, then by node.
    output_rate : float, default=1.0
        What `BIAS_RATE` is to the hidden units, for the outputs.
    """

    def __init__(
        self,
        masks: Masks,
        n_blocks: int,
        activation: Activation,
        generator: Generator,
        n_outputs: int = 1,
        output_rate: float = 1.0,
    ):
        super().__init__()
        self.activation, self.output_rate = activation, output_rate
        self.layers = cast(list[MaskedWeight], nn.ModuleList())
        self.biases = nn.ParameterList()
        for mask in masks.layers[:-1]:
            self._add_layer(mask, n_blocks, generator, weight_scale=1.0, bias_scale=1 / BIAS_RATE)
        last = sparse.vstack([masks.layers[-1]] * n_outputs, format="csr")
        self._add_layer(last, n_blocks, generator, weight_scale=_OUTPUT_SCALE, bias_scale=0.0)

        n_nodes = len(masks.owners[-1])
        self.from_nodes, self.from_context = map(Pattern, self.layers[0].entries.split(n_nodes))
        owners = [*masks.owners[:-1], np.tile(masks.owners[-1], n_outputs)]
        own = (
            Pattern(entries.where(after[entries.rows] == before[entries.columns]))
            for entries, (before, after) in zip(
                (layer.entries for layer in self.layers), pairwise(owners), strict=True
            )
        )
        #: For each layer, the connections on the paths from a node's input to its own output.
        self.own = cast(list[Pattern], nn.ModuleList(own))

    def _add_layer(
        self,
        mask: sparse.csr_array,
        n_blocks: int,
        generator: Generator,
        weight_scale: float,
        bias_scale: float,
    ) -> None:
        layer = MaskedWeight(mask, n_blocks)
        fan_in = layer.rows.bincount()[layer.rows]
        with torch.no_grad():
            layer.values.normal_(generator=generator).mul_(weight_scale / fan_in.sqrt())
        self.layers.append(layer)
        biases = torch.randn(n_blocks, mask.shape[0], 1, generator=generator)
        self.biases.append(bias_scale * biases)

    def weights(self) -> Weights:
        """Return the weights as they are learnt."""
        *hidden, output = self.biases
        biases = [*(BIAS_RATE * bias for bias in hidden), self.output_rate * output]
        return Weights(self.activation, [layer.values for layer in self.layers], biases)

    def folded(self, weights: Weights) -> Weights:
        """Return faster weights with the same outputs, which cannot give the diagonal.

        The constants of ``tanh(a) = 2 sigmoid(2 a) - 1`` move into the weights, which saves two of
        the three passes over a hidden layer.
        """
        if weights.activation != ACTIVATIONS["tanh"]:
            return weights
        values, biases = list(weights.values), list(weights.biases)
        for before, after in pairwise(range(len(values))):
            values[before], biases[before] = 2 * values[before], 2 * biases[before]
            biases[after] = biases[after] - self.layers[after].row_sums(values[after])[..., None]
            values[after] = 2 * values[after]
        return Weights(_SIGMOID, values, biases)

    def own_weights(self, values: list[Tensor]) -> list[Tensor]:
        """Return the values for `own[1:]`.

        A unit of the first layer has one own weight, which is multiplied into the second layer.
        """
        first, second, *rest = values
        return [second * take(self.own[0].row_sums(first), self.layers[1].columns), *rest]

    def part(self, outputs: NDArray) -> Part:
        """Return the part of the networks that some outputs need."""
        first, *later = self.layers
        entries, units = [], [outputs]
        for layer in reversed(later):
            own = layer.entries.in_rows(units[-1])
            units.append(np.unique(own.columns))
            entries.append(own.in_columns(units[-1]))
        entries += [
            each.entries.in_rows(units[-1]) for each in (self.from_nodes, self.from_context)
        ]
        *patterns, context = (Pattern(own).to(first.rows.device) for own in entries)
        indices = [torch.tensor(own, dtype=torch.long, device=first.rows.device) for own in units]
        return Part(patterns[::-1], context, indices[::-1])

    def unstack(
        self, weights: Weights, diagonal: bool = False, part: Part | None = None
    ) -> list[Network]:
        """Return each block's network, or a `part` of it. On request it can give its `diagonal`."""
        activation, values, biases = weights
        patterns, context = [self.from_nodes, *list(self.layers)[1:]], self.from_context
        if part is not None:
            patterns, context = part.patterns, part.context
            biases = [bias[:, units] for bias, units in zip(biases, part.units, strict=True)]
        matrices, shifts = (
            _by_block(patterns, values),
            zip(*map(Tensor.unbind, biases), strict=True),
        )
        n_blocks = len(matrices)
        contexts = context.matrices(values[0]) if context.shape[1] else [None] * n_blocks
        own = (
            _by_block(list(self.own)[1:], self.own_weights(values)) if diagonal else [()] * n_blocks
        )
        parts = zip(matrices, shifts, contexts, own, strict=True)
        return [Network(activation, *each) for each in parts]


def _by_block(patterns: Sequence[Pattern], values: list[Tensor]) -> list[tuple[Matrix, ...]]:
    return list(zip(*map(Pattern.matrices, patterns, values), strict=True))
