"""A flow as a density on values that may be tied, bounded or missing."""

from collections.abc import Sequence
from typing import Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_grf.nn.flows import Flow, NodewiseFlow
from sklearn_grf.nn.inference import condition, filled
from sklearn_grf.nn.nodes import Axes, Axis, Conditional
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise, Noise
from sklearn_grf.nn.objective import Objective

#: How many particles integrate over a row's missing values.
N_PARTICLES = 192


class DequantizedDensity(Objective):
    """Any flow, with each tie spread evenly over its bin.

    A tied value's score is then a lower bound, in expectation, and no spike can form on it.

    Parameters
    ----------
    flow : Flow
    axes : sequence of Axis
        Those of the columns of a row: the nodes, and then any context.
    encoder : Module, optional
        Maps the columns of the context to what the flow reads, if there are any.
    """

    def __init__(self, flow: Flow, axes: Sequence[Axis], encoder: nn.Module | None = None):
        super().__init__()
        self.config = {"flow": flow, "axes": axes} | ({"encoder": encoder} if encoder else {})
        self.flow, self.axes, self.encoder, self.recipe = flow, Axes(axes), encoder, flow.recipe
        self.has_bins = any(axis.has_bins for axis in axes[: flow.structure.n_nodes])

    def forward(self, x: Tensor, scored: Tensor | None = None) -> Tensor:
        x, context = self._split(x)
        terms = self._log_prob(x, context, self.noise.uniform(*x.shape, like=x))
        return -(terms if scored is None else terms * scored[:, : x.shape[1]]).sum(1, keepdim=True)

    def initialize(self, x: Tensor, scored: Tensor | None = None) -> None:
        """Set the flow's start from some training rows."""
        x, context = self._split(x)
        fraction = FreshNoise(0, x.device).uniform(*x.shape, like=x)
        self.flow.initialize(self._spread(x, fraction)[0], context, scored)

    def log_prob(self, x: Tensor, seed: int, intervened: NDArray | None = None) -> Tensor:
        """Return each node's term of the log-density."""
        x, context = self._split(x)
        if not self.has_bins:
            return self.flow.log_prob(x, context)
        # Equal rows share their noise, which would not average out unless it were stratified.
        offset = KeyedNoise.of_rows(x, seed).uniform(*x.shape, like=x)
        strata = [self._log_prob(x, context, (offset + k / 4) % 1) for k in range(4)]
        return torch.stack(strata).mean(0)

    def to_normal(self, x: Tensor, seed: int) -> Tensor:
        """Return the flow's image of each row."""
        x, context = self._split(x)
        return self.flow(self._spread(x, None)[0], context)[0]

    def from_normal(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        """Invert `to_normal`."""
        position, nodes = self.flow.inverse(z, self._encoded(context)), self._nodes(z)
        if not self.has_bins:
            return position
        lower, upper = self.axes.core(nodes, *self.axes.bin(nodes, position))
        fraction = ((position - lower) / (upper - lower)).nan_to_num(0.5).clamp(0, 1)
        return self.axes.value(nodes, position, fraction)

    def draw(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        """Map normal noise to values on the columns' supports."""
        return self.axes.project(self._nodes(z), self.flow.inverse(z, self._encoded(context)))

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows of a flow without a context."""
        return self.draw(noise.normal(n_rows, self.flow.structure.n_nodes, like=self.axes.bounds))

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the nodes, and the context as the flow reads it."""
        nodes, context = x.tensor_split([self.flow.structure.n_nodes], dim=1)
        return nodes, self._encoded(context)

    def _encoded(self, context: Tensor | None) -> Tensor | None:
        return None if self.encoder is None else self.encoder(context)

    def _log_prob(self, x: Tensor, context: Tensor | None, fraction: Tensor) -> Tensor:
        position, log_ratio = self._spread(x, fraction)
        return self.flow.log_prob(position, context) + log_ratio

    def _spread(self, x: Tensor, fraction: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Return a position for each value, and the log of its bin's width ratio."""
        if not self.has_bins:
            return x, 0.0
        span = self.axes.span(self._nodes(x), x)
        lower, upper = self.axes.core(self._nodes(x), span.lower, span.upper)
        fraction = span.fraction if fraction is None else fraction
        log_ratio = (upper - lower).where(span.is_bin, 1).log() - span.log_width
        return lower + fraction * (upper - lower), log_ratio

    def _nodes(self, x: Tensor) -> Tensor:
        return torch.arange(x.shape[1], device=x.device)


class NetworkDensity(Objective):
    """A Bayesian network, whose likelihood is exact for ties and separates by node."""

    _frozen: tuple[Tensor, Tensor] | None  # the nodes, and their last losses

    def __init__(self, flow: NodewiseFlow):
        super().__init__()
        self.config = {"flow": flow}
        self.flow, self.recipe = flow, flow.recipe
        self.thaw()

    @property
    def network(self) -> NodewiseFlow:
        return self.flow

    def forward(
        self,
        x: Tensor,
        scored: Tensor | None = None,
        context: Tensor | None = None,
        offset: Tensor | None = None,
    ) -> Tensor:
        def log_prob(given: Conditional, value: Tensor) -> Tensor:
            return given.log_prob(value)

        loss = -self.flow.apply_conditionals(log_prob, x, context, offset=offset)
        loss = loss if scored is None else loss * scored
        return loss if self._frozen is None else loss + self._frozen[1]

    def freeze(self, finished: Tensor, losses: Tensor) -> Tensor:
        finished = finished if self._frozen is None else finished | self._frozen[0]
        self.flow.leave_out(finished)
        self._frozen = finished, losses.where(finished, 0).float()
        return finished

    def thaw(self) -> None:
        """Compute every term again."""
        self.flow.leave_out(None)
        self._frozen = None

    def copy_terms(self, source: Self, chosen: Tensor) -> None:
        self.flow.copy_nodes(source.flow, chosen)

    def log_prob(self, x: Tensor, seed: int, intervened: NDArray | None = None) -> Tensor:
        """Return each node's term of the log-density, with missing values integrated out."""
        missing = x.isnan()
        if not missing.any():
            return self.flow.log_prob(x)
        terms = self.flow.log_prob(x.nan_to_num(0)).masked_fill(missing, 0)
        noise = KeyedNoise.of_rows(x, seed)
        shared = condition(self.flow, x, N_PARTICLES, noise, intervened=intervened).terms
        return terms.where(shared.isnan(), shared)

    def filled(self, x: Tensor, seed: int) -> Tensor:
        """Return x with one draw for each missing value, fixed by the row and the seed."""
        return filled(self.flow, x, KeyedNoise.of_rows(x, seed)) if x.isnan().any() else x

    def to_normal(self, x: Tensor, seed: int) -> Tensor:
        """Return the flow's image of each row."""
        return self.flow.to_normal(self.filled(x, seed))

    def from_normal(self, z: Tensor) -> Tensor:
        """Invert `to_normal`."""
        return self.flow.inverse(z)

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows."""
        return self.flow.sample(n_rows, noise)
