"""One small model per node, stacked so that nodes of like size share each matrix product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.nn._axes import Axes
from sklearn_grf.nn._conditionals import Categorical, Conditional, Mixture, TiedMixture
from sklearn_grf.nn._trend import Curve, curve_size, fit_trend

N_COMPONENTS = 8

#: A feature is an input as it is (level -1), or whether an input equals a category's code.
Feature = tuple[int, int]


@dataclass(frozen=True)
class Mechanisms:
    """The weights of some nodes of one stack: a map from parents' values to a distribution.

    A part that none of these nodes uses is None or empty, and costs nothing.
    """

    nodes: Tensor
    sources: Tensor
    levels: Tensor | None
    limits: tuple[Tensor, ...]
    line: tuple[Tensor, Tensor]
    curve: Curve | None
    layers: list[tuple[Tensor, Tensor]]
    skip: Tensor | None
    bias: Tensor
    activation: Callable[[Tensor], Tensor]
    distribution: Callable[[Tensor, Tensor], Conditional]
    settle: Callable[[Tensor], Tensor]

    def read(self, inputs: Tensor) -> Conditional:
        """Return the nodes' distributions, given all inputs, of shape (n_inputs + 1, n_rows)."""
        parents = inputs.index_select(0, self.sources.view(-1))
        return self(parents.view(*self.sources.shape, inputs.shape[1]))

    def __call__(self, parents: Tensor) -> Conditional:
        """Return the nodes' distributions, given the inputs that `sources` lists."""
        location, outputs = self.line[0], self.bias
        if parents.shape[1]:
            features = _encode(parents, self.levels)
            location = torch.baddbmm(*self.line, features)
            # Beyond the training range only the line goes on: the rest would be guessing.
            features = features.clamp(*self.limits)
            if self.curve is not None:
                location = torch.baddbmm(
                    location, self.curve.coefficients, self.curve.basis(features)
                )
            if self.skip is not None:
                hidden = features = torch.cat([features, location.clamp(-10, 10)], 1)
                for bias, weight in self.layers[:-1]:
                    hidden = self.activation(torch.baddbmm(bias, weight, hidden))
                outputs = torch.baddbmm(*self.layers[-1], hidden).baddbmm_(self.skip, features)
        return self.distribution(location[:, 0], outputs)


class MechanismStack(nn.Module):
    """The weights of nodes with a like number of features and the same kind of distribution.

    Every tensor has the node on its first axis. A node's outputs are its start's, moved by
    `share` towards its network's.

    Parameters
    ----------
    nodes : sequence of int
        The nodes in this stack.
    features : sequence of sequences of Feature
        For each of them, what it reads, padded to one length.
    axes : Axes
        The axes of all nodes.
    widths : tuple of int
        The sizes of the hidden layers.
    generator : torch.Generator
        The source of the initial weights.
    """

    nodes: Tensor
    sources: Tensor
    levels: Tensor
    n_levels: Tensor
    limits: Tensor
    intercept: Tensor
    slopes: Tensor
    directions: Tensor
    offsets: Tensor
    coefficients: Tensor
    scale: Tensor
    start: Tensor
    start_escape: Tensor
    share: Tensor

    def __init__(
        self,
        nodes: Sequence[int],
        features: Sequence[Sequence[Feature]],
        axes: Axes,
        widths: tuple[int, ...],
        generator: Generator,
    ):
        super().__init__()
        own = [axes.axes[node] for node in nodes]
        size, n_features = len(nodes), len(features[0])
        sources, levels = torch.tensor(features, dtype=torch.long).view(size, -1, 2).unbind(2)
        self.is_categorical = own[0].n_levels > 0
        self.has_cells = own[0].has_cells
        self.is_restricted = self.has_cells or any(axis.is_bounded for axis in own)
        self.reads_categories = bool((levels >= 0).any())
        n_outputs = max(axis.n_levels for axis in own) or 3 * N_COMPONENTS
        n_basis = 0 if self.is_categorical else curve_size(n_features)

        for name, index in {
            "nodes": torch.tensor(nodes),
            "sources": sources.contiguous(),
            "levels": levels[..., None].contiguous(),
            "n_levels": torch.tensor([[axis.n_levels] for axis in own]),
        }.items():
            self.register_buffer(name, index, persistent=False)
        for name, initial in {
            "limits": torch.tensor([-10.0, 10.0]).repeat(size, n_features, 1),
            "intercept": torch.zeros(size, 1, 1),
            "slopes": torch.zeros(size, 1, n_features),
            "directions": torch.zeros(size, n_basis, n_features),
            "offsets": torch.zeros(size, n_basis, 1),
            "coefficients": torch.zeros(size, 1, n_basis),
            "scale": torch.ones(size, 1),
            "start": torch.zeros(size, n_outputs, 1),
            "start_escape": torch.full((size, 1), -10.0),
            "share": torch.ones(size, 1, 1),
        }.items():
            self.register_buffer(name, initial)

        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        if n_features:
            n_parents = torch.tensor([len(set(row)) for row in sources.tolist()])
            fan_in: Tensor | int = n_parents[:, None, None] + 1
            for n_in, n_out in pairwise([n_features + 1, *widths]):
                weight = torch.randn(size, n_out, n_in, generator=generator)
                self.weights.append(GAIN * weight / fan_in**0.5)
                self.biases.append(BIAS * torch.randn(size, n_out, 1, generator=generator))
                fan_in = n_out
            self.weights.append(torch.zeros(size, n_outputs, widths[-1]))
            self.skip = nn.Parameter(torch.zeros(size, n_outputs, n_features + 1))
        first = torch.zeros(n_outputs) if self.is_categorical else _spread_gaussian()
        self.bias = nn.Parameter(first[:, None].repeat(size, 1, 1) / BIAS_SPEED)
        self.escape = nn.Parameter(torch.zeros(size, 1))

    def select(
        self,
        index: Tensor | slice,
        axes: Axes,
        activation: Callable[[Tensor], Tensor],
        *,
        with_curve: bool = True,
        with_network: bool = True,
    ) -> Mechanisms:
        """Gather the weights of the nodes at `index`, leaving out the parts that are not used."""

        def take(tensor: Tensor) -> Tensor:
            return tensor if index == slice(None) else tensor[index]

        nodes, share, bias = take(self.nodes), take(self.share), take(self.start)
        escape = take(self.start_escape)
        layers: list[tuple[Tensor, Tensor]] = []
        skip = curve = None
        if with_network:
            bias = torch.addcmul(bias, share, take(self.bias), value=BIAS_SPEED)
            if not self.is_categorical:
                escape = torch.addcmul(escape, share[:, 0], take(self.escape), value=BIAS_SPEED)
                escape = escape.clamp(min=-13)
            if self.weights:
                *inner, last = map(take, self.weights)
                layers = [*zip(map(take, self.biases), inner, strict=True), (bias, OUT * share * last)]
                skip = share * take(self.skip)
        elif not self.is_categorical:
            bias = bias[:, :3]
        if with_curve and self.coefficients.shape[2]:
            curve = Curve(take(self.directions), take(self.offsets), take(self.coefficients))
        precision, n_levels, column = 1 / take(self.scale), take(self.n_levels), nodes[:, None]

        def distribution(location: Tensor, outputs: Tensor) -> Conditional:
            if self.is_categorical:
                return Categorical(outputs, n_levels, escape)
            logits, shift, sharpness = outputs.chunk(3, 1)
            # The upper limit bounds the score of a tie that was declared continuous.
            mixture = (location, precision, logits, shift, nn.functional.hardtanh(sharpness, -4, 6), escape)
            return TiedMixture(*mixture, axes, column) if self.has_cells else Mixture(*mixture)

        def settle(position: Tensor) -> Tensor:
            return axes.settle(column, position) if self.is_restricted else position

        levels = take(self.levels) if self.reads_categories else None
        limits = take(self.limits).chunk(2, 2)
        line = take(self.intercept), take(self.slopes)
        return Mechanisms(
            nodes, take(self.sources), levels, limits, line, curve, layers, skip, bias,
            activation, distribution, settle,
        )  # fmt: skip

    @torch.no_grad()
    def initialize(self, inputs: Tensor, weight: Tensor, axes: Axes, generator: Generator) -> None:
        """Fit the start to inputs of shape (n_inputs + 1, n_rows), a few nodes at a time."""
        n_features, n_rows = self.sources.shape[1], inputs.shape[1]
        step = max(1, 2**20 // (n_rows * (n_features + self.offsets.shape[1] + 1)))
        for first in range(0, len(self.nodes), step):
            index = slice(first, first + step)
            nodes = self.nodes[index]
            features = _encode(inputs[self.sources[index]].double(), self.levels[index])
            low, high = features.aminmax(dim=2, keepdim=True)
            margin = (high - low).clamp(max=20) * (0.02 + 3 / n_rows**0.5) * (self.levels[index] < 0)
            limits = (low - margin).clamp(min=-10), (high + margin).clamp(max=10)
            self.limits[index] = torch.cat(limits, 2)
            value, counts = inputs[nodes].double(), weight[nodes].double()
            if self.is_categorical:
                seen = torch.full_like(self.start[index, :, 0], 0.5, dtype=value.dtype)
                code = value.long().clamp(max=seen.shape[1] - 1)
                self.start[index, :, 0] = seen.scatter_add(1, code, counts).log()
                self.start_escape[index] = -(10 * counts.sum(1, keepdim=True) + 10).log()
                continue
            target, resolution = _representative(axes, nodes, value) if self.has_cells else (value, 0)
            trend = fit_trend(features, features.clamp(*limits), target, counts, generator)
            self.intercept[index], self.slopes[index] = trend.intercept, trend.slopes
            self.directions[index], self.offsets[index], self.coefficients[index] = trend.curve
            self.scale[index] = trend.scale.clamp(min=resolution)
            self.start_escape[index] = trend.escape.logit()

GAIN=1.5; BIAS=0.5; BIAS_SPEED=3.0; OUT=1.0; SPREAD=0.6

def _encode(parents: Tensor, levels: Tensor | None) -> Tensor:
    return parents if levels is None else torch.where(levels < 0, parents, parents == levels)


def _representative(axes: Axes, nodes: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Return a position for each value to regress on, and the least scale that cells can show."""
    lower, upper = axes.core(nodes[:, None], axes.span(nodes[:, None], value))
    return (lower + upper) / 2, (upper - lower).median(1, keepdim=True).values.clamp(max=1) / 4


def _spread_gaussian() -> Tensor:
    """Return a mixture close to N(0, 1) whose components differ, so that they can part."""
    shift = torch.linspace(-2, 2, N_COMPONENTS)
    logits = -0.5 * shift.square()
    shift = SPREAD * shift / (logits.softmax(0) @ shift.square()).sqrt()
    sharpness = -0.5 * torch.full_like(shift, 1 - SPREAD**2).log()
    return torch.cat([logits, shift, sharpness])
