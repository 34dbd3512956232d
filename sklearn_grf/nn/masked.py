"""Masked networks, with the weights of all the blocks of a flow in one stack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Masks
from sklearn_grf.nn.activations import ACTIVATIONS, Activation

# A flow starts near the identity, but not at it, so that gradients reach every layer.
_OUTPUT_SCALE = 1e-2

#: Adam moves all parameters about equally fast, but a hidden unit's bias and sharpness have much
#: further to go than its weights. They are stored divided by this factor.
BIAS_RATE = 4.0

# Overwrites its input, and gives no slope.
_SIGMOID = Activation(lambda x: iter([x.sigmoid_()]))


class MaskedWeight(nn.Module):
    """A stack of matrices that share a mask. Only their free entries are parameters."""

    positions: Tensor

    def __init__(self, mask: NDArray[np.bool_], n_blocks: int):
        super().__init__()
        self.shape = (n_blocks, *mask.shape)
        self.register_buffer("positions", torch.tensor(np.flatnonzero(mask)), persistent=False)
        self.values = nn.Parameter(torch.zeros(n_blocks, len(self.positions)))

    def forward(self) -> Tensor:
        """Return the matrices, with shape (n_blocks, n_outputs, n_inputs)."""
        return self.unpack(self.values)

    def unpack(self, values: Tensor) -> Tensor:
        """Return the matrices whose free entries are `values`."""
        n_blocks, n_outputs, n_inputs = self.shape
        dense = values.new_zeros(n_blocks, n_outputs * n_inputs)
        return dense.index_copy(1, self.positions, values).view(self.shape)

    def pack(self, matrices: Tensor) -> Tensor:
        """Return the free entries of `matrices`."""
        return matrices.flatten(1)[:, self.positions]


@dataclass(frozen=True)
class Network:
    """The dense weights of one block's network. Its inputs and outputs have rows on the last axis.

    The first layer is split into `weights[0]`, which reads the nodes, and `context_weight`.
    `own_weights` are those of `MaskedNetworks.own_weights`, where the diagonal is wanted.
    """

    activation: Activation
    weights: tuple[Tensor, ...]
    biases: tuple[Tensor, ...]
    context_weight: Tensor
    own_weights: tuple[Tensor, ...] = ()

    def given(self, context: Tensor | None) -> "Network":
        """Move the context into the first bias, so that iterations do not read it again."""
        if context is None:
            return self
        first = torch.addmm(self.biases[0], self.context_weight, context)
        return replace(self, biases=(first, *self.biases[1:]))

    def __call__(self, x: Tensor) -> Tensor:
        """Return the outputs."""
        x = torch.addmm(self.biases[0], self.weights[0], x)
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            x = torch.addmm(bias, weight, self.activation(x))
        return x

    def folded(self) -> "Network":
        """Return a faster network with the same outputs, which cannot give the diagonal.

        The constants of ``tanh(a) = 2 sigmoid(2 a) - 1`` move into the weights, which saves two of
        the three passes over a hidden layer.
        """
        if self.activation != ACTIVATIONS["tanh"]:
            return self
        weights, biases = list(self.weights), list(self.biases)
        for before, after in pairwise(range(len(weights))):
            weights[before], biases[before] = 2 * weights[before], 2 * biases[before]
            biases[after] = biases[after] - weights[after].sum(dim=1, keepdim=True)
            weights[after] = 2 * weights[after]
        return Network(_SIGMOID, tuple(weights), tuple(biases), 2 * self.context_weight)

    def pruned(self, outputs: Tensor) -> "Network":
        """Return a network for some outputs, without the units that do not feed them."""
        weights, biases, units = [], [], outputs
        for layer in reversed(range(len(self.weights))):
            weight = self.weights[layer][units]
            biases.append(self.biases[layer][units])
            if layer:
                units = weight.any(dim=0).nonzero()[:, 0]
            weights.append(weight[:, units] if layer else weight)
        context_weight = self.context_weight[units]
        return Network(self.activation, tuple(weights[::-1]), tuple(biases[::-1]), context_weight)

    def with_diagonal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, and the slope of each in its own input.

        Each hidden unit lies on the diagonal path of one node only, so a single extra product
        per layer carries the slopes of all nodes at once.
        """
        x = torch.addmm(self.biases[0], self.weights[0], x)
        diagonal = None
        for weight, bias, own in zip(
            self.weights[1:], self.biases[1:], self.own_weights, strict=True
        ):
            hidden, slope = self.activation.with_slope(x)
            x = torch.addmm(bias, weight, hidden)
            diagonal = own @ (slope if diagonal is None else diagonal * slope)
        return x, cast(Tensor, diagonal)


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
    """

    owners: Tensor

    def __init__(
        self,
        masks: Masks,
        n_blocks: int,
        activation: Activation,
        generator: Generator,
        n_outputs: int = 1,
    ):
        super().__init__()
        self.activation = activation
        self.n_nodes = len(masks.layers[-1])
        self.sizes = [len(owners) for owners in masks.owners]
        self.register_buffer("owners", torch.tensor(np.concatenate(masks.owners)), persistent=False)

        self.layers = nn.ModuleList()
        self.biases = nn.ParameterList()
        for mask in masks.layers[:-1]:
            self._add_layer(mask, n_blocks, generator, weight_scale=1.0, bias_scale=1 / BIAS_RATE)
        last = np.tile(masks.layers[-1], (n_outputs, 1))
        self._add_layer(last, n_blocks, generator, weight_scale=_OUTPUT_SCALE, bias_scale=0.0)

    def _add_layer(
        self,
        mask: NDArray[np.bool_],
        n_blocks: int,
        generator: Generator,
        weight_scale: float,
        bias_scale: float,
    ) -> None:
        layer = MaskedWeight(mask, n_blocks)
        fan_in = torch.tensor(mask.sum(axis=1)[mask.nonzero()[0]])
        with torch.no_grad():
            layer.values.normal_(generator=generator).mul_(weight_scale / fan_in.sqrt())
        self.layers.append(layer)
        self.biases.append(bias_scale * torch.randn(n_blocks, len(mask), 1, generator=generator))

    def matrices(self) -> tuple[list[Tensor], Tensor]:
        """Return each layer's stack of weights, and apart from them those that read the context."""
        first, *rest = (layer() for layer in self.layers)
        first, context = first.split([self.n_nodes, self.sizes[0] - self.n_nodes], dim=2)
        return [first, *rest], context

    def own_weights(self, weights: list[Tensor]) -> list[Tensor]:
        """Keep the weights on the paths from each node's input to its own output.

        A unit of the first layer has one such weight, which is multiplied into the second layer.
        """
        inputs, *owners = self.owners.split(self.sizes)
        pairs = pairwise([inputs[: self.n_nodes], *owners])
        first, second, *rest = (
            weight * (after[:, None] == before)
            for weight, (before, after) in zip(weights, pairs, strict=True)
        )
        return [second * first.sum(dim=2)[:, None], *rest]

    def unstack(
        self, weights: list[Tensor], context: Tensor, own_weights: Sequence[Tensor] = ()
    ) -> list[Network]:
        """Return each block's network, from the stacks of `matrices` or a rescaling of them."""
        by_layer = [weight.unbind() for weight in weights]
        *hidden_biases, output_bias = self.biases
        biases = [*((BIAS_RATE * bias).unbind() for bias in hidden_biases), output_bias.unbind()]
        own = [weight.unbind() for weight in own_weights]
        return [
            Network(
                self.activation,
                tuple(layer[block] for layer in by_layer),
                tuple(layer[block] for layer in biases),
                context_weight,
                tuple(layer[block] for layer in own),
            )
            for block, context_weight in enumerate(context.unbind())
        ]
