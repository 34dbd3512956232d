"""Evidence that a node lies in a set: its likelihood, and the node's distribution within it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.special import log_ndtr

from sklearn_grf.nn import normal
from sklearn_grf.nn.nodes import Axes, Categorical, Conditional, Mixture, choose, pick

# An open end lies at this position, where not even the heavy tail has any probability left.
_FAR = 1e9
# Draws keep this share of a bin's width from its ends, so that rounding leaves them in the bin.
_MARGIN = 1e-6


class Region(NamedTuple):
    """Disjoint closed intervals of values. A category, or a tied value, is both ends of one."""

    lower: NDArray
    upper: NDArray

    def contains(self, values: Tensor) -> Tensor:
        """Return where the codes of categories, or the atoms of bins, lie in the region."""
        # Atoms are kept in float32.
        lower, upper = (values.new_tensor(end).float() for end in self)
        values = values.float()[..., None]
        return ((lower <= values) & (values <= upper)).any(-1)

    def restrict(self, given: Conditional, axes: Axes, node: Tensor) -> "Choice | Truncated":
        """Return one node's distribution given that it lies in the region."""
        if isinstance(given, Categorical):
            codes = torch.arange(given.probabilities.shape[1]).to(given.logits)
            return Choice(given.probabilities * self.contains(codes)[:, None])
        assert isinstance(given, Mixture)
        lower, upper = (given.location.new_tensor(end).clamp(-_FAR, _FAR) for end in self)
        first, last = axes.span(node, lower), axes.span(node, upper)
        return Truncated(
            given, first.lower.lerp(first.upper, _MARGIN), last.upper.lerp(last.lower, _MARGIN)
        )


@dataclass(frozen=True)
class Choice:
    """Categories with probabilities in proportion to `weights`, on the middle axis."""

    weights: Tensor

    @cached_property
    def log_mass(self) -> Tensor:
        return self.weights.sum(1).log()

    def log_density(self, position: Tensor) -> Tensor:
        return pick(self.weights, position).log() - self.log_mass

    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        running = self.weights.cumsum(1)
        return (running < uniform[:, None] * running[:, -1:]).sum(1).to(uniform.dtype)


@dataclass(frozen=True)
class Truncated:
    """One node's mixture, cut down to some intervals of positions, and drawn from by inversion."""

    mixture: Mixture
    lower: Tensor
    upper: Tensor

    @cached_property
    def log_mass(self) -> Tensor:
        return self._log_masses.logsumexp(1)

    def log_density(self, position: Tensor) -> Tensor:
        is_inside = (self.lower <= position[..., None]) & (position[..., None] <= self.upper)
        inside = self.mixture.log_density(position) - self.log_mass
        return inside.where(is_inside.any(-1), -torch.inf)

    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        chosen = choose(self._log_masses.softmax(1), uniform)
        lower, upper = (pick(end, chosen) for end in self._scores)
        z = normal.between(lower, upper, normal.cdf(gaussian))
        return self.mixture.from_normal(z).clamp(self.lower[chosen], self.upper[chosen])

    @cached_property
    def _scores(self) -> list[Tensor]:
        """The normal scores of the intervals' lower and upper ends, each on a middle axis."""
        return [
            torch.stack([Mixture.to_normal(self.mixture, end.view(1, 1)) for end in ends], 1)
            for ends in (self.lower, self.upper)
        ]

    @cached_property
    def _log_masses(self) -> Tensor:
        lower, upper = self._scores
        flip = lower + upper > 0  # the difference is taken in the nearer tail
        top, bottom = log_ndtr(upper.where(~flip, -lower)), log_ndtr(lower.where(~flip, -upper))
        return top + (-(bottom - top).expm1()).clamp(min=1e-30).log()
