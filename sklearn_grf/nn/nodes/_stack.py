"""The weights of one small model per node, stacked so that nodes share each matrix product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.nodes._mechanisms import (
    CategoricalHead,
    Mechanisms,
    MixtureHead,
    Network,
    encode_features,
)
from sklearn_grf.nn.nodes._trend import Curve, curve_size, draw_in_cells, fit_logits, fit_trend

#: An input as it is (level -1), or whether an input equals a category's code.
Feature = tuple[int, int]

# Adam moves all parameters about equally fast, so these factors set how fast each output learns.
# Parents mostly move and scale a distribution; letting them reshape it as fast would fit noise.
_PACE = {"move": 0.7, "zoom": 0.35, "logits": 0.45, "components": 0.025}
_BIAS_PACE = 2.0

# From this many rows on, a network fits a function better than the curve's fixed basis does.
_FADE_ROWS = 1000


@dataclass(frozen=True)
class Blueprint:
    """What the stacks of a flow have in common."""

    widths: tuple[int, ...]
    activation: Callable[[Tensor], Tensor]
    n_components: int


class Stack(nn.Module):
    """The weights of nodes with a like number of features and the same kind of distribution.

    Every tensor has the node on its first axis. Buffers hold the closed-form start, and
    parameters the network. `share` moves a node from the first (0) to the second (1), and takes
    the curve away as it does so where `fade` is 1.
    """

    nodes: Tensor
    sources: Tensor
    levels: Tensor
    n_levels: Tensor
    pace: Tensor
    limits: Tensor
    intercept: Tensor
    slopes: Tensor
    directions: Tensor
    offsets: Tensor
    coefficients: Tensor
    scale: Tensor
    unit: Tensor
    start: Tensor
    logit_slopes: Tensor
    start_escape: Tensor
    determined: Tensor
    fade: Tensor
    share: Tensor

    def __init__(
        self,
        features: dict[int, Sequence[Feature]],
        axes: Axes,
        blueprint: Blueprint,
        generator: Generator,
    ):
        super().__init__()
        own = [axes.axes[node] for node in features]
        table = torch.tensor(list(features.values()), dtype=torch.long)
        size, n_features = table.shape[:2]
        sources, levels = table.view(size, n_features, 2).unbind(2)
        self.activation = blueprint.activation
        self.is_categorical, self.has_cells = own[0].n_levels > 0, own[0].has_cells
        self.is_restricted = self.has_cells or any(axis.is_bounded for axis in own)
        self.reads_categories = bool((levels >= 0).any())
        first, pace = _mixture_outputs(blueprint.n_components)
        if self.is_categorical:
            first = torch.zeros(max(axis.n_levels for axis in own))
            pace = torch.full_like(first, _PACE["logits"])
        n_basis = 0 if self.is_categorical else curve_size(n_features)

        for name, fixed in {
            "nodes": torch.tensor(list(features)),
            "sources": sources.contiguous(),
            "levels": levels[..., None].contiguous(),
            "n_levels": torch.tensor([[axis.n_levels] for axis in own]),
            "pace": pace[:, None],
        }.items():
            self.register_buffer(name, fixed, persistent=False)
        for name, initial in {
            "limits": torch.tensor([-10.0, 10.0]).repeat(size, n_features, 1),
            "intercept": torch.zeros(size, 1, 1),
            "slopes": torch.zeros(size, 1, n_features),
            "directions": torch.zeros(size, n_basis, n_features),
            "offsets": torch.zeros(size, n_basis, 1),
            "coefficients": torch.zeros(size, 1, n_basis),
            "scale": torch.ones(size, 1),
            "unit": torch.ones(size, 1),
            "start": torch.zeros(size, len(first), 1),
            "logit_slopes": torch.zeros(size, len(first) * self.is_categorical, n_features),
            "start_escape": torch.full((size, 1), -10.0),
            "determined": torch.zeros(size, 1),
            "fade": torch.zeros(size, 1, 1),
            "share": torch.ones(size, 1, 1),
        }.items():
            self.register_buffer(name, initial)

        self.bias = nn.Parameter(first[:, None].repeat(size, 1, 1) / _BIAS_PACE)
        self.escape = nn.Parameter(torch.zeros(size, 1))
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        if n_features:
            n_parents = [len(set(row) - {axes.padding}) for row in sources.tolist()]
            fan_in: Tensor | int = torch.tensor(n_parents)[:, None, None]
            for n_in, n_out in pairwise([n_features, *blueprint.widths]):
                weight = torch.randn(size, n_out, n_in, generator=generator)
                self.weights.append(1.1 * weight / fan_in**0.5)
                self.biases.append(torch.randn(size, n_out, 1, generator=generator))
                fan_in = n_out
            self.output = nn.Parameter(torch.zeros(size, len(first), blueprint.widths[-1]))
            self.skip = nn.Parameter(torch.zeros(size, len(first), n_features))
        self.weights_per_node = sum(weight[0].numel() for weight in self.parameters())

    def select(self, index: Tensor | None, axes: Axes, curve: bool, network: bool) -> Mechanisms:
        """Gather the weights of the nodes at `index`, or of all, with or without each part."""

        def take(tensor: Tensor) -> Tensor:
            return tensor if index is None else tensor.index_select(0, index)

        nodes, share = take(self.nodes), take(self.share)
        bias, escape = take(self.start), take(self.start_escape)
        layers, bend = None, None
        if network:
            bias = torch.addcmul(bias, share, take(self.bias), value=_BIAS_PACE)
            if self.weights:
                pace = share * self.pace
                hidden = [*zip(map(take, self.biases), map(take, self.weights), strict=True)]
                layers = Network(
                    hidden, pace * take(self.output), pace * take(self.skip), self.activation
                )
        if curve:
            coefficients = take(self.coefficients) * (1 - share * take(self.fade))
            bend = Curve(take(self.directions), take(self.offsets), coefficients)

        head: CategoricalHead | MixtureHead
        if self.is_categorical:
            head = CategoricalHead(take(self.n_levels), escape)
        else:
            if network:
                escape = torch.addcmul(escape, share[:, 0], take(self.escape), value=_BIAS_PACE)
            else:
                bias = bias[:, :5]  # one standard Gaussian
            unit = take(self.unit)
            log_precision = -take(self.scale).log().lerp(unit.log(), share[:, 0])
            cells = (axes, nodes[:, None]) if self.has_cells else None
            head = MixtureHead(
                unit, log_precision, escape.maximum(take(self.start_escape).clamp(max=-13)), cells
            )
        return Mechanisms(
            nodes=nodes,
            sources=take(self.sources),
            levels=take(self.levels) if self.reads_categories else None,
            limits=take(self.limits).chunk(2, 2),
            line=(take(self.intercept), take(self.slopes)),
            curve=bend,
            logit_slopes=take(self.logit_slopes) if self.is_categorical else None,
            network=layers,
            bias=bias,
            head=head,
            axes=axes if self.is_restricted else None,
        )

    def needs(self) -> Tensor:
        """Return for each node 1 if it needs its curve, plus 2 if it needs its network."""
        curve = (self.coefficients * (1 - self.share * self.fade)).flatten(1).any(1)
        return curve + 2 * (self.share.flatten() > 0)

    @torch.no_grad()
    def initialize(
        self,
        inputs: Tensor,
        weight: Tensor,
        axes: Axes,
        generator: Generator,
        line_copies: int | None,
    ) -> None:
        """Fit the start to inputs of shape (n_inputs + 1, n_rows), a few nodes at a time."""
        n_features, n_rows = self.sources.shape[1], inputs.shape[1]
        step = max(1, 2**19 // (n_rows * (n_features + self.offsets.shape[1] + 1)))
        for first in range(0, len(self.nodes), step):
            index = slice(first, first + step)
            features = encode_features(inputs[self.sources[index]].double(), self.levels[index])
            low, high = features.aminmax(dim=2, keepdim=True)
            margin = (high - low).clamp(max=20) * (0.02 + 3 / n_rows**0.5)
            limits = (low - margin).clamp(min=-10), (high + margin).clamp(max=10)
            self.limits[index] = torch.cat(limits, 2)
            value, counts = inputs[self.nodes[index]].double(), weight[self.nodes[index]].double()
            if self.is_categorical:
                self._classify(index, features.clamp(*limits), value, counts)
            else:
                self._regress(index, features, value, counts, axes, generator, line_copies)

    def _classify(self, index: slice, features: Tensor, code: Tensor, weight: Tensor) -> None:
        coefficients = fit_logits(features, code, weight, self.n_levels[index], self.start.shape[1])
        self.start[index], self.logit_slopes[index] = coefficients.tensor_split([1], 2)
        self.start_escape[index] = -(10 * weight.sum(1, keepdim=True) + 10).log()

    def _regress(
        self,
        index: slice,
        features: Tensor,
        target: Tensor,
        weight: Tensor,
        axes: Axes,
        generator: Generator,
        line_copies: int | None,
    ) -> None:
        clipped = features.clamp(*self.limits[index].double().chunk(2, 2))
        resolution = target.new_zeros(len(target), 1)
        coarse = resolution[:, 0] > 0
        if self.has_cells:
            nodes = self.nodes[index, None]
            span = axes.span(nodes, target)
            lower, upper = axes.core(nodes, span.lower, span.upper)
            target = (lower + upper) / 2
            resolution = (upper - lower).median(1, keepdim=True).values.clamp(max=1) / 4
            if (coarse := (span.upper - span.lower > 0.6).double().mean(1) > 0.02).any():
                ends = span.lower[coarse], span.upper[coarse]
                target[coarse] = draw_in_cells(
                    clipped[coarse], *ends, target[coarse], weight[coarse], generator
                )
                resolution[coarse] = 0.05
        trend = fit_trend(features, clipped, target, weight, generator, line_copies)
        fade = ~trend.is_polynomial & (target.shape[1] >= _FADE_ROWS)
        self.intercept[index], self.slopes[index] = trend.intercept, trend.slopes
        self.directions[index], self.offsets[index], self.coefficients[index] = trend.curve
        self.scale[index] = trend.scale.maximum(resolution)
        self.unit[index] = torch.where(fade, trend.line_scale, trend.scale).maximum(resolution)
        # The escape reaches a far cell at once, and would keep the Gaussians from ever going there.
        escape = trend.escape.where(~coarse[:, None], trend.escape.clamp(max=0.3 / target.shape[1]))
        self.start_escape[index] = escape.logit()
        self.determined[index] = trend.is_exact * 1
        self.fade[index] = fade[..., None] * 1


def _mixture_outputs(size: int) -> tuple[Tensor, Tensor]:
    """Return a numeric node's first outputs, and the pace of each.

    They give a mixture close to N(0, 1) whose components differ, so that they can part.
    """
    spread = 0.6 * (size > 1)
    shift = torch.linspace(-2, 2, size)
    logits = -0.5 * shift.square()
    shift = spread * shift / (logits.softmax(0) @ shift.square()).sqrt()
    sharpness = -0.5 * torch.full_like(shift, 1 - spread**2).log()
    pace = torch.tensor(list(_PACE.values())).repeat_interleave(
        torch.tensor([1, 1, size, 2 * size])
    )
    return torch.cat([torch.zeros(2), logits, shift, sharpness]), pace
