"""The distribution of a node given its parents, for many nodes and rows at once.

Values have shape (n_nodes, n_rows). Parameters have a middle axis of components or categories,
and their last axis has length one where they do not depend on the row.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.special import ndtri

from sklearn_grf.nn import normal


class Conditional(ABC):
    """What the flow and the queries ask of a node's distribution."""

    @abstractmethod
    def log_density(self, position: Tensor) -> Tensor:
        """Return the log-density of what `draw` returns."""

    @abstractmethod
    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        """Draw positions, given two kinds of noise."""

    @abstractmethod
    def interval(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the range of normal scores that give `value`, and its place within that."""

    @abstractmethod
    def from_normal(self, z: Tensor) -> Tensor:
        """Return the position whose normal score is `z`."""

    @abstractmethod
    def rarity(self, value: Tensor, log_slope: Tensor, variance: Tensor) -> Tensor:
        """Return the probability of a value as unusual as this, in a tail or anywhere else.

        `log_slope` is added to the value's log-density, and `variance` is that of the mean.
        """

    def value_from_normal(self, z: Tensor) -> Tensor:
        """Invert `to_normal`."""
        return self.from_normal(z)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log-density of a number, or the log-probability of a category."""
        return self.log_density(value)

    def to_normal(self, value: Tensor, fraction: Tensor | None = None) -> Tensor:
        """Return the normal score. `fraction` says where to put it in a tied value's range."""
        lower, upper, own = self.interval(value)
        inside = normal.between(lower, upper, own if fraction is None else fraction)
        return torch.where(lower < upper, inside, lower)

    def tail(self, value: Tensor) -> Tensor:
        """Return the two-sided probability of a value at least this extreme."""
        lower, upper, _ = self.interval(value)
        return (2 * normal.cdf(torch.minimum(upper, -lower))).clamp(max=1)


@dataclass(frozen=True)
class Categorical(Conditional):
    """A softmax over the known categories, with a small share spread over them and the unknown.

    Normal scores follow the order of the codes, so the unknown category takes the upper tail.
    """

    logits: Tensor
    n_levels: Tensor
    tail_logit: Tensor

    def log_density(self, position: Tensor) -> Tensor:
        return pick(self.probabilities, position).log()

    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        chosen = choose(self.probabilities, uniform * (1 - self._floor[:, 0]))
        return chosen.minimum(self.n_levels - 1).to(uniform.dtype)

    def interval(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        borders = self._borders
        return pick(borders, value), pick(borders, value + 1), torch.full_like(value, 0.5)

    def from_normal(self, z: Tensor) -> Tensor:
        return (self._borders[:, 1:] < z[:, None]).sum(1).minimum(self.n_levels).to(z.dtype)

    def tail(self, value: Tensor) -> Tensor:
        """Return the total probability of the categories that are no likelier than this one."""
        p = self.probabilities
        return (p * (p <= pick(p, value)[:, None])).sum(1).clamp(max=1)

    def rarity(self, value: Tensor, log_slope: Tensor, variance: Tensor) -> Tensor:
        # A share has this variance after 1 / (4 variance) rows, any next one of which may be new.
        return (self.tail(value) + 4 * variance).clamp(max=1)

    @cached_property
    def _floor(self) -> Tensor:
        return (self.tail_logit.sigmoid() / (self.n_levels + 1))[:, None]

    @cached_property
    def probabilities(self) -> Tensor:
        """Those of the known categories, and last that of any other."""
        codes = torch.arange(self.logits.shape[1] + 1, device=self.logits.device)[:, None]
        n_levels = self.n_levels[:, None]
        known = (self.logits - 10_000 * (codes[:-1] >= n_levels)).softmax(1)
        known = known * (-self.tail_logit).sigmoid()[:, None]
        return pad(known, (0, 0, 0, 1)) + self._floor * (codes <= n_levels)

    @cached_property
    def _borders(self) -> Tensor:
        p = self.probabilities
        below = pad(p.cumsum(1), (0, 0, 1, 0))
        above = pad(p.flip(1).cumsum(1).flip(1), (0, 0, 0, 1))
        z = ndtri(torch.minimum(below, above).clamp(min=1e-30))
        return torch.where(below < above, z, -z)


def choose(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Invert the distribution function along the middle axis."""
    size = probabilities.shape[1]
    running_sum = probabilities.new_ones(size - 1, size).tril_()  # faster than cumsum
    return (uniform[:, None] - running_sum @ probabilities).ceil_().sum(1).clamp_(min=0).long()


def pick(table: Tensor, code: Tensor) -> Tensor:
    """Take one entry along the middle axis for each code."""
    return table.expand(len(code), -1, code.shape[1]).gather(1, code.long()[:, None])[:, 0]
