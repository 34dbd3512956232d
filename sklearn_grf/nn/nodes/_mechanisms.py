"""The map from parents' values to distributions, for some nodes of like size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.nodes._conditionals import Categorical, Conditional
from sklearn_grf.nn.nodes._mixtures import Mixture, TiedMixture
from sklearn_grf.nn.nodes._trend import Curve


class Network(NamedTuple):
    """A perceptron per node, with a linear path beside it."""

    hidden: list[tuple[Tensor, Tensor]]
    output: Tensor
    skip: Tensor
    activation: Callable[[Tensor], Tensor]

    def __call__(self, features: Tensor, bias: Tensor) -> Tensor:
        x = features
        for layer in self.hidden:
            x = self.activation(torch.baddbmm(*layer, x))
        return torch.baddbmm(bias, self.output, x).baddbmm_(self.skip, features)


class CategoricalHead(NamedTuple):
    """Reads outputs as the logits of categories."""

    n_levels: Tensor
    escape_logit: Tensor

    def __call__(self, location: Tensor, outputs: Tensor) -> Conditional:
        return Categorical(outputs, self.n_levels, self.escape_logit)


class MixtureHead(NamedTuple):
    """Reads outputs as a move and a zoom of the whole mixture, then its components' parameters."""

    unit: Tensor
    log_precision: Tensor
    escape_logit: Tensor
    cells: tuple[Axes, Tensor] | None

    def __call__(self, location: Tensor, outputs: Tensor) -> Conditional:
        size = outputs.shape[1] // 3
        move, zoom, logits, shift, sharpness = outputs.split([1, 1, size, size, size], 1)
        # The limits bound the score of a tie that was declared continuous.
        log_precision = self.log_precision + hardtanh(zoom.squeeze(1), -5, 6)
        sharpness = hardtanh(sharpness, -4, 4)
        location = torch.addcmul(location, move.squeeze(1), self.unit)
        mixture = location, log_precision, logits, shift, sharpness, self.escape_logit
        return Mixture(*mixture) if self.cells is None else TiedMixture(*mixture, *self.cells)


@dataclass(frozen=True)
class Mechanisms:
    """The weights of some nodes, with the node on the first axis. What none of them uses is None.

    Parameters
    ----------
    nodes : Tensor of shape (n_nodes,)
    sources, levels : Tensor of shape (n_nodes, n_features)
        The input that each feature reads, and the category that it tests for, or -1.
    limits : pair of Tensor
        The range of each feature in training, with a margin.
    line : pair of Tensor
        The intercept and slopes of the trend.
    curve : Curve or None
        The rest of the trend.
    logit_slopes : Tensor or None
        What a categorical node has instead of a trend.
    network : Network or None
    bias : Tensor of shape (n_nodes, n_outputs, 1)
    head : callable
        Turns the trend and the outputs into a distribution.
    axes : Axes or None
        Given where a node has ties or bounds.
    """

    nodes: Tensor
    sources: Tensor
    levels: Tensor | None
    limits: tuple[Tensor, ...]
    line: tuple[Tensor, Tensor]
    curve: Curve | None
    logit_slopes: Tensor | None
    network: Network | None
    bias: Tensor
    head: CategoricalHead | MixtureHead
    axes: Axes | None

    def __call__(self, parents: Tensor) -> Conditional:
        """Return the distributions, given the inputs that `sources` lists, with rows last."""
        location, outputs = self.line[0], self.bias
        if parents.shape[1]:
            features = encode_features(parents, self.levels)
            location = torch.baddbmm(*self.line, features)
            if self.curve or self.network or self.logit_slopes is not None:
                # Beyond the training range only the line goes on: the rest would be guessing.
                features = features.clamp(*self.limits)
            if self.curve:
                basis = self.curve.basis(features)
                location = torch.baddbmm(location, self.curve.coefficients, basis)
            if self.logit_slopes is not None:
                outputs = torch.baddbmm(outputs, self.logit_slopes, features)
            if self.network:
                outputs = self.network(features, outputs)
        return self.head(location.squeeze(1), outputs)

    def read(self, inputs: Tensor) -> Conditional:
        """Return the distributions, given all inputs, of shape (n_inputs + 1, n_rows)."""
        parents = inputs.index_select(0, self.sources.view(-1))
        return self(parents.view(*self.sources.shape, inputs.shape[1]))

    def settle(self, position: Tensor) -> Tensor:
        """Turn drawn positions into values."""
        return position if self.axes is None else self.axes.settle(self.nodes[:, None], position)


def encode_features(parents: Tensor, levels: Tensor | None) -> Tensor:
    """Leave numbers as they are, and turn a category's code into one indicator per level."""
    if levels is None:
        return parents
    is_level = (levels >= 0).to(parents.dtype)
    return torch.addcmul(parents * (1 - is_level), is_level, (parents == levels).to(parents.dtype))
