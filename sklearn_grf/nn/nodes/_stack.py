"""The weights of one small model per node, stacked so that nodes share each matrix product."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from itertools import pairwise

import numpy as np
import torch
from torch import Generator, Tensor, nn

from sklearn_grf.nn.nodes._axes import Axes, Indicator
from sklearn_grf.nn.nodes._logistic import fit_logits
from sklearn_grf.nn.nodes._mechanisms import (
    FEATURE_RANGE,
    CategoricalHead,
    Curve,
    Mechanisms,
    MixtureHead,
    Perceptron,
    Tilt,
    encode_features,
)
from sklearn_grf.nn.nodes._noise_start import Components, fit_components
from sklearn_grf.nn.nodes._regression import Sample, design_effect
from sklearn_grf.nn.nodes._start import curve_size, fit_trend, regression_target
from sklearn_grf.nn.nodes._terms import Term

#: An input, and the indicator that is applied to it.
Feature = tuple[int, Indicator]

# Adam moves all parameters about equally fast, so these multipliers set how fast outputs learn.
# Parents mostly move and scale a distribution; letting them reshape it as fast would fit noise.
_RATES = {"location": 0.7, "log precision": 0.35, "logits": 0.45, "components": 0.025}
_BIAS_RATE = 2.0
# From this many rows on, a network fits a function better than the curve's fixed basis does.
_FADE_ROWS = 1000
# Training never takes the heavy tail's logit below this, so that an outlier keeps its gradient.
_MIN_TAIL_LOGIT = -13.0
# A feature's limits lie beyond its range by this share of it, plus so much over the root of the
# rows: about as far as the next table of the same size would reach.
_MARGIN, _SMALL_MARGIN = 0.02, 3
# A new category is expected once in a table this many times as long.
_ROWS_PER_NOVELTY = 10
# In a coarse column: the least scale, and the most rows' worth of heavy tail, which reaches a far
# bin at once and would keep the Gaussians from going there.
_COARSE_SCALE, _COARSE_TAIL = 0.05, 0.3
# The share of a Gaussian's spread that lies between the components that it is split into.
_SPLIT = 0.6


class Needs(IntFlag):
    """The parts of a node's model that have to be evaluated."""

    NETWORK = 1
    MIXTURE = 2
    CURVE = 4
    TILT = 8


@dataclass(frozen=True)
class NetworkConfig:
    """What the stacks of a flow have in common."""

    widths: tuple[int, ...]
    activation: Callable[[Tensor], Tensor]
    n_components: int


class Stack(nn.Module):
    """The weights of nodes with a like number of features and the same kind of distribution.

    Buffers hold what is fitted in closed form, and parameters the network. `share` is the network's
    shrinkage weight, from 0 to 1. Where `fade` is 1, the curve gives way as the share rises.
    """

    nodes: Tensor
    sources: Tensor
    indicators: Tensor
    n_levels: Tensor
    rates: Tensor
    bias_rate: Tensor
    limits: Tensor
    intercept: Tensor
    slopes: Tensor
    directions: Tensor
    offsets: Tensor
    coefficients: Tensor
    scale: Tensor
    unit: Tensor
    start: Tensor
    start_tail: Tensor
    tilt: Tensor
    growth: Tensor
    determined: Tensor
    fade: Tensor
    share: Tensor

    def __init__(
        self,
        features: dict[int, Sequence[Feature]],
        axes: Axes,
        config: NetworkConfig,
        generator: Generator,
    ):
        super().__init__()
        own = [axes.axes[node] for node in features]
        sources = torch.tensor([[source for source, _ in row] for row in features.values()]).long()
        indicators = np.array([[each for _, each in row] for row in features.values()], np.float32)
        size, n_features = sources.shape
        self.activation = config.activation
        self.is_categorical, self.has_bins = own[0].n_levels > 0, own[0].has_bins
        self.is_restricted = self.has_bins or any(axis.is_bounded for axis in own)
        self.has_indicators = bool(indicators.any())
        if self.is_categorical:
            n_lines, n_basis = max(axis.n_levels for axis in own), 0
            first, rates = torch.zeros(n_lines), torch.full((n_lines,), _RATES["logits"])
        else:
            n_lines, n_basis, count = 1, curve_size(n_features), config.n_components
            first = torch.cat([torch.zeros(2), _split_gaussian(count).flatten()])
            rates = torch.tensor([*_RATES.values()])
            rates = rates.repeat_interleave(torch.tensor([1, 1, count, 2 * count]))

        for name, fixed in {
            "nodes": torch.tensor(list(features)),
            "sources": sources,
            "indicators": torch.from_numpy(indicators).view(size, n_features, 3),
            "n_levels": torch.tensor([[axis.n_levels] for axis in own]),
        }.items():
            self.register_buffer(name, fixed, persistent=False)
        for name, initial in {
            "rates": rates[:, None],
            "bias_rate": torch.tensor(_BIAS_RATE),
            "limits": torch.tensor([-FEATURE_RANGE, FEATURE_RANGE]).repeat(size, n_features, 1),
            "intercept": torch.zeros(size, n_lines, 1),
            "slopes": torch.zeros(size, n_lines, n_features),
            "directions": torch.zeros(size, n_basis, n_features),
            "offsets": torch.zeros(size, n_basis, 1),
            "coefficients": torch.zeros(size, 1, n_basis),
            "scale": torch.ones(size, 1),
            "unit": torch.ones(size, 1),
            "start": torch.zeros(size, len(first), 1),
            "start_tail": torch.full((size, 1), -10.0),
            "tilt": torch.zeros(size, 1, 1 + n_features),
            "growth": torch.zeros(size, 1),
            "determined": torch.zeros(size, 1),
            "fade": torch.zeros(size, 1, 1),
            "share": torch.ones(size, 1, 1),
        }.items():
            self.register_buffer(name, initial)

        self.bias = nn.Parameter(first[:, None].repeat(size, 1, 1) / _BIAS_RATE)
        self.tail = nn.Parameter(torch.zeros(size, 1))
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        if n_features:
            n_parents = [len(set(row) - {axes.padding}) for row in sources.tolist()]
            fan_in: Tensor | int = torch.tensor(n_parents)[:, None, None]
            for n_in, n_out in pairwise([n_features, *config.widths]):
                weight = torch.randn(size, n_out, n_in, generator=generator)
                self.weights.append(1.1 * weight / fan_in**0.5)
                self.biases.append(torch.randn(size, n_out, 1, generator=generator))
                fan_in = n_out
            self.output = nn.Parameter(torch.zeros(size, len(first), config.widths[-1]))
            self.skip = nn.Parameter(torch.zeros(size, len(first), n_features))
            self.location_weight = nn.Parameter(torch.zeros(size, config.widths[0], 1))
        self.weights_per_node = sum(weight[0].numel() for weight in self.parameters())

    def select(
        self,
        index: Tensor | None,
        axes: Axes,
        needs: Needs,
        terms: Sequence[tuple[Tensor, Sequence[Term]]],
    ) -> Mechanisms:
        """Gather the weights of the nodes at `index`, or of all, for the parts that they need."""

        def take(tensor: Tensor) -> Tensor:
            return tensor if index is None else tensor.index_select(0, index)

        nodes, share = take(self.nodes), take(self.share)
        bias, tail = take(self.start), take(self.start_tail)
        network, curve = None, None
        if Needs.NETWORK in needs:
            bias = torch.addcmul(bias, share * self.bias_rate, take(self.bias))
            if self.weights:
                rates, reads = share * self.rates, None
                if terms and not self.is_categorical:
                    places = torch.cat([own for own, _ in terms])
                    reads = take(self.location_weight) * (0 * share).index_fill(0, places, 1)
                hidden = [*zip(map(take, self.biases), map(take, self.weights), strict=True)]
                output, skip = rates * take(self.output), rates * take(self.skip)
                network = Perceptron(hidden, output, skip, reads, self.activation)
        if Needs.CURVE in needs:
            coefficients = take(self.coefficients) * (1 - share * take(self.fade))
            curve = Curve(take(self.directions), take(self.offsets), coefficients)

        head: CategoricalHead | MixtureHead
        if self.is_categorical:
            head = CategoricalHead(take(self.n_levels), tail)
        else:
            if Needs.NETWORK in needs:
                learnt = torch.addcmul(tail, share[:, 0] * self.bias_rate, take(self.tail))
                tail = learnt.maximum(tail.clamp(max=_MIN_TAIL_LOGIT))
            elif Needs.MIXTURE not in needs:
                bias = bias[:, :5]  # one standard Gaussian
            unit, tilt = take(self.unit), None
            if Needs.TILT in needs:
                tilt = Tilt(*take(self.tilt).tensor_split([1], 2), take(self.growth))  # type: ignore[call-arg]
            log_precision = -take(self.scale).log().lerp(unit.log(), share[:, 0])
            bins = (axes, nodes[:, None]) if self.has_bins else None
            head = MixtureHead(unit, log_precision, tail, bins, tilt)
        return Mechanisms(
            nodes=nodes,
            sources=take(self.sources),
            indicators=take(self.indicators) if self.has_indicators else None,
            limits=take(self.limits).chunk(2, 2),
            line=(take(self.intercept), take(self.slopes)),
            curve=curve,
            terms=terms,
            network=network,
            bias=bias,
            head=head,
            axes=axes if self.is_restricted else None,
        )

    def needs(self) -> Tensor:
        """Return the `Needs` of each node."""
        parts = {
            Needs.NETWORK: self.share,
            Needs.MIXTURE: self.start,
            Needs.CURVE: self.coefficients * (1 - self.share * self.fade),
            Needs.TILT: self.tilt,
        }
        return torch.stack([int(flag) * own.flatten(1).any(1) for flag, own in parts.items()]).sum(
            0
        )

    def features(self, index: slice, inputs: Tensor) -> Tensor:
        """Return some nodes' features, of shape (n_nodes, n_features, n_rows)."""
        return encode_features(inputs[self.sources[index]], self.indicators[index])

    @torch.no_grad()
    def initialize(
        self,
        index: slice,
        inputs: Tensor,
        sample: Sample,
        axes: Axes,
        generator: Generator,
        offset: Tensor | None = None,
    ) -> None:
        """Fit the start of some nodes, on top of an `offset` of shape (n_nodes, 1, n_rows).

        `inputs` has shape (n_inputs + 1, n_rows), and `sample` a row of weights for each node.
        """
        features, value = self.features(index, inputs).double(), inputs[self.nodes[index]].double()
        sample = sample._replace(weight=sample.weight[self.nodes[index]].double())
        low, high = features.aminmax(dim=2, keepdim=True)
        margin = (high - low).clamp(max=2 * FEATURE_RANGE) * (
            _MARGIN + _SMALL_MARGIN / value.shape[1] ** 0.5
        )
        self.limits[index] = torch.cat([low - margin, high + margin], 2).clamp(
            -FEATURE_RANGE, FEATURE_RANGE
        )
        clipped = features.clamp(*self.limits[index].double().chunk(2, 2))
        offset = torch.zeros_like(self.intercept[index]).double() if offset is None else offset
        if self.is_categorical:
            line = fit_logits(clipped, value, sample, self.n_levels[index], offset)
            self.intercept[index], self.slopes[index] = line.tensor_split([1], 2)
            self.start_tail[index] = -(
                _ROWS_PER_NOVELTY * (sample.weight.sum(1, keepdim=True) + 1)
            ).log()
            return

        nodes, count = self.nodes[index], sample.weight.sum(1, keepdim=True)
        target = regression_target(axes, nodes, value, clipped, sample, generator, offset[:, 0])
        trend = fit_trend(features, clipped, target.position, sample, generator)
        is_coarse, width = target.is_coarse[:, None], target.upper - target.lower
        # No scale is finer than a bin can show.
        finest = (width.median(1, keepdim=True).values.clamp(max=1) / 4).where(
            ~is_coarse, _COARSE_SCALE
        )
        fade, scale = ~trend.is_polynomial & (count >= _FADE_ROWS), trend.scale.maximum(finest)
        self.intercept[index], self.slopes[index] = trend.intercept, trend.slopes
        self.directions[index], self.offsets[index], self.coefficients[index] = trend.curve
        self.scale[index], self.fade[index] = scale, fade[..., None] * 1
        self.unit[index] = torch.where(fade, trend.line_scale, trend.scale).maximum(finest)
        tail = trend.tail.where(~is_coarse, trend.tail.minimum(_COARSE_TAIL / count))
        self.start_tail[index], self.determined[index] = tail.logit(), trend.is_exact * 1
        if sample.linear:
            return
        jitter = torch.rand(width.shape, generator=generator, dtype=width.dtype) - 0.5
        width = width * ~is_coarse
        residual = (trend.residual + jitter * width) / scale
        weight = sample.weight / design_effect(residual.clamp(-4, 4), sample.weight, sample.group)
        for i, place in enumerate(range(len(self.nodes))[index]):
            limit = 1 if trend.is_exact[i] else self.start.shape[1] // 3
            fit = fit_components(residual[i], weight[i], tail[i].item(), limit)
            self._set_noise(place, fit and fit.unrounded(float(width[i].median() / scale[i])))

    @torch.no_grad()
    def sharpen(self, index: slice, features: Tensor, change: Tensor, n_rows: float) -> None:
        """Add a line in some features to a started node's log-precision, through its network.

        The heavy tail, which stood in for the uneven spread, keeps one row's worth.
        """
        self.skip[index, 1, features] += change / self.rates[1]
        self.start_tail[index] = -math.log(n_rows + 1)
        self.share[index], self.fade[index], self.unit[index] = 1, 0, self.scale[index]

    def _set_noise(self, place: int, fit: Components | None) -> None:
        """Share a node's components among the fitted ones, and let the network split them."""
        size = self.start.shape[1] // 3
        start, split = torch.zeros(3, size), _split_gaussian(size)
        if fit is not None:
            counts = np.ones(len(fit.weight), dtype=int)
            for _ in range(size - len(counts)):
                counts[(fit.weight / counts).argmax()] += 1
            parameters = np.stack([np.log(fit.weight / counts), fit.mean, -np.log(fit.sd)])
            start = torch.from_numpy(parameters.repeat(counts, axis=1))
            split = torch.cat([_split_gaussian(count) for count in counts], 1)
            split[1] *= (-start[2]).exp()
            self.start_tail[place] = torch.tensor(fit.tail).logit()
        self.start[place, 2:, 0] = start.flatten()
        self.bias[place, 2:, 0] = split.flatten() / _BIAS_RATE


def _split_gaussian(size: int) -> Tensor:
    """Return the logits, means and log-precisions of a mixture that is close to N(0, 1).

    Its components differ, so that training can part them.
    """
    if size == 1:
        return torch.zeros(3, 1)
    shift = torch.linspace(-2, 2, size)
    weights = (-0.5 * shift.square()).softmax(0)
    shift = _SPLIT * shift / (weights @ shift.square()).sqrt()
    return torch.stack(
        [(size * weights).log(), shift, torch.full_like(shift, 1 - _SPLIT**2).log() / -2]
    )
