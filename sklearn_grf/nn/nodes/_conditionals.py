"""The distribution of a node given its parents, for many nodes and rows at once.

Values have shape (n_nodes, n_rows). Parameters have a middle axis of components or categories,
and their last axis has length one where they do not depend on the row.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, logsigmoid, pad
from torch.special import log_ndtr, ndtri

from sklearn_grf.nn import _normal as normal
from sklearn_grf.nn._solvers import solve_monotone
from sklearn_grf.nn.nodes._axes import Axes

#: The scale of the escape, in units of the residual's.
ESCAPE_SCALE = 2.0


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
class Mixture(Conditional):
    """A mixture of Gaussians around a trend, with a heavy-tailed escape.

    With ``r = (position - location) exp(log_precision)``, the distribution function is::

        F(r) = (1 - e) sum_k w_k Phi((r - shift_k) exp(sharpness_k)) + e Phi(asinh(r / 2))

    and the flow's map is ``Phi^-1(F(r))``. The escape keeps a far outlier's score and gradient
    moderate. Scores and draws need no root finding; only `from_normal` does.
    """

    location: Tensor
    log_precision: Tensor
    logits: Tensor
    shift: Tensor
    sharpness: Tensor
    escape_logit: Tensor

    def log_density(self, position: Tensor) -> Tensor:
        return self._log_density(self._residual(position)) + self.log_precision

    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        escape = self.escape_logit.sigmoid()
        shift, sharpness = self._of_chosen(uniform, self.shift, self.sharpness)
        residual = torch.addcmul(shift, gaussian, (-sharpness).exp())
        grown = gaussian.exp()
        wide = (grown - 1 / grown) * (ESCAPE_SCALE / 2)
        residual = torch.where(uniform > 1 - escape, wide, residual)
        return torch.addcdiv(self.location, residual, self._precision)

    def log_choice(self, uniform: Tensor) -> Tensor:
        """Return the log-weight of the component that `draw` takes, with its gradient."""
        return self._of_chosen(uniform, self._log_weights)[0].expand_as(uniform)

    def reparameterize(self, position: Tensor) -> Tensor:
        """Give a draw the gradient that it would have at a fixed quantile, -dF / density."""
        position = position.detach()
        residual = self._residual(position)
        side = -residual.detach().sign()
        mass = side * self._tail_mass(residual, side)
        with torch.no_grad():
            density = self.log_density(position).exp()
        return position - (mass - mass.detach()) / density

    def interval(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z = self.to_normal(value)
        return z, z, torch.full_like(z, 0.5)

    def to_normal(self, value: Tensor, fraction: Tensor | None = None) -> Tensor:
        return self._score(self._residual(value))

    def from_normal(self, z: Tensor) -> Tensor:
        # On the escape's scale the score is nearly linear far out, so far roots are found fast.
        mean = self._mean_residual
        variances = (self.shift - mean[:, None]).square() + self._precisions**-2
        guess = torch.addcmul(mean, z, (self._weights * variances).sum(1).sqrt())
        side = torch.where(z < 0, 1.0, -1.0).to(z.dtype)
        components = (self._weights, self.shift, self._precisions * math.sqrt(0.5))
        weights = side, logsigmoid(self.escape_logit), *(c.movedim(1, 0) for c in components)
        stretched = solve_monotone(_score_and_slope, z, _asinh(guess / ESCAPE_SCALE), *weights)
        return self.location + ESCAPE_SCALE * stretched.sinh() / self._precision

    def mean(self) -> Tensor:
        """Return the expected position."""
        return torch.addcdiv(self.location, self._mean_residual, self._precision)

    @cached_property
    def _mean_residual(self) -> Tensor:
        return (self._weights * self.shift).sum(1)

    @cached_property
    def _log_weights(self) -> Tensor:
        return self.logits.log_softmax(1) + logsigmoid(-self.escape_logit)[:, None]

    @cached_property
    def _weights(self) -> Tensor:
        return self.logits.softmax(1) * (-self.escape_logit).sigmoid()[:, None]

    @cached_property
    def _precision(self) -> Tensor:
        return self.log_precision.exp()

    @cached_property
    def _precisions(self) -> Tensor:
        return self.sharpness.exp()

    def _of_chosen(self, uniform: Tensor, *tables: Tensor) -> list[Tensor]:
        if self.logits.shape[1] == 1:
            return [table[:, 0] for table in tables]
        chosen = _choose(self._weights.detach(), uniform)
        return [_pick(table, chosen) for table in tables]

    def _residual(self, position: Tensor) -> Tensor:
        return (position - self.location) * self._precision

    def _standardize(self, residual: Tensor) -> Tensor:
        # The Gaussians have vanished long before this limit, which keeps their squares finite.
        return (residual.clamp(-1e8, 1e8)[:, None] - self.shift) * self._precisions

    def _log_density(self, residual: Tensor) -> Tensor:
        t = self._standardize(residual)
        gaussians = torch.addcmul(self._log_weights + self.sharpness, t, t, value=-0.5)
        escape = log_escape(residual) + logsigmoid(self.escape_logit)
        # The same as logsumexp, whose exponentials are many times slower when they underflow.
        shares = torch.cat([escape[:, None], gaussians], 1).log_softmax(1)
        return escape - shares[:, 0] - normal.LOG_SQRT_2PI

    def _tail_mass(self, residual: Tensor, side: Tensor) -> Tensor:
        """Return the probability below the residual where `side` is 1, and above where -1."""
        gaussians = normal.cdf(self._standardize(residual) * side[:, None])
        escape = normal.cdf(_asinh(residual / ESCAPE_SCALE) * side)
        return (self._weights * gaussians).sum(1) + self.escape_logit.sigmoid() * escape

    def _score(self, residual: Tensor) -> Tensor:
        with torch.no_grad():
            roughly_below = (self._weights * self._standardize(residual).sigmoid()).sum(1)
            side = torch.where(roughly_below < 0.5, 1.0, -1.0).to(residual.dtype)
        stretched = _asinh(residual / ESCAPE_SCALE) * side
        mass = self._tail_mass(residual, side)
        return side * _quantile(mass, stretched, logsigmoid(self.escape_logit))


@dataclass(frozen=True)
class TiedMixture(Mixture):
    """A mixture on an axis with cells, whose probabilities are exact: F(upper) - F(lower)."""

    axes: Axes
    nodes: Tensor

    def log_prob(self, value: Tensor) -> Tensor:
        span = self.axes.span(self.nodes, value)
        lower, upper = self._residual(span.lower), self._residual(span.upper)
        half = (span.upper - span.lower) * self._precision / 2
        mass = self._mass((lower + upper) / 2, half)
        in_cell = mass.clamp(min=1e-30).log() - span.log_width
        if value.is_cpu and span.is_cell.all():  # on a GPU, asking would cost more than it saves
            return in_cell
        return in_cell.where(span.is_cell, self.log_density(span.lower))

    def _mass(self, centre: Tensor, half: Tensor) -> Tensor:
        # Each difference is taken in the nearer tail, where it does not cancel.
        precisions = self._precisions * math.sqrt(0.5)
        distance, reach = (
            (centre[:, None] - self.shift).abs() * precisions,
            half[:, None] * precisions,
        )
        near, far = (hardtanh(end, -8, 8).erfc() for end in (distance - reach, distance + reach))
        gaussians = (self._weights * (near - far)).sum(1)
        size, reach = centre.abs().double(), half.double()
        near, far = (
            normal.cdf(-_asinh(end / ESCAPE_SCALE)) for end in (size - reach, size + reach)
        )
        return 0.5 * gaussians + self.escape_logit.sigmoid() * (near - far).to(centre.dtype)

    def interval(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        span = self.axes.span(self.nodes, value)
        return *self._scores(span.lower, span.upper), span.fraction

    def to_normal(self, value: Tensor, fraction: Tensor | None = None) -> Tensor:
        return Conditional.to_normal(self, value, fraction)

    def value_from_normal(self, z: Tensor) -> Tensor:
        position = self.from_normal(z)
        lower, upper = self._scores(*self.axes.cell(self.nodes, position))
        return self.axes.value(self.nodes, position, normal.fraction_below(lower, upper, z))

    def _scores(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return self._score(self._residual(lower)), self._score(self._residual(upper))


@dataclass(frozen=True)
class Categorical(Conditional):
    """A softmax over the known categories, with a small share spread over them and the unknown.

    Normal scores follow the order of the codes, so the unknown category takes the upper tail.
    """

    logits: Tensor
    n_levels: Tensor
    escape_logit: Tensor

    def log_density(self, position: Tensor) -> Tensor:
        return _pick(self._probabilities, position).log()

    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        chosen = _choose(self._probabilities, uniform * (1 - self._floor[:, 0]))
        return chosen.minimum(self.n_levels - 1).to(uniform.dtype)

    def interval(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        borders = self._borders
        return _pick(borders, value), _pick(borders, value + 1), torch.full_like(value, 0.5)

    def from_normal(self, z: Tensor) -> Tensor:
        return (self._borders[:, 1:] < z[:, None]).sum(1).minimum(self.n_levels).to(z.dtype)

    def tail(self, value: Tensor) -> Tensor:
        """Return the total probability of the categories that are no likelier than this one."""
        p = self._probabilities
        return (p * (p <= _pick(p, value)[:, None])).sum(1).clamp(max=1)

    @cached_property
    def _floor(self) -> Tensor:
        return (self.escape_logit.sigmoid() / (self.n_levels + 1))[:, None]

    @cached_property
    def _probabilities(self) -> Tensor:
        codes = torch.arange(self.logits.shape[1] + 1, device=self.logits.device)[:, None]
        n_levels = self.n_levels[:, None]
        known = (self.logits - 1e4 * (codes[:-1] >= n_levels)).softmax(1)
        known = known * (-self.escape_logit).sigmoid()[:, None]
        return pad(known, (0, 0, 0, 1)) + self._floor * (codes <= n_levels)

    @cached_property
    def _borders(self) -> Tensor:
        p = self._probabilities
        below = pad(p.cumsum(1), (0, 0, 1, 0))
        above = pad(p.flip(1).cumsum(1).flip(1), (0, 0, 0, 1))
        z = ndtri(torch.minimum(below, above).clamp(min=1e-30))
        return torch.where(below < above, z, -z)


def log_escape(residual: Tensor) -> Tensor:
    """Return the escape's log-density, without the Gaussian's constant."""
    size = (residual / ESCAPE_SCALE).abs()
    root = torch.hypot(size, size.new_ones(()))
    return -0.5 * (size + root).log().square() - root.log() - math.log(ESCAPE_SCALE)


def _score_and_slope(
    stretched: Tensor,
    side: Tensor,
    log_share: Tensor,
    weights: Tensor,
    shift: Tensor,
    precisions: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return a mixture's normal score at the residual ``2 sinh(stretched)``, and its slope in that.

    The components are on the first axis, with precisions over the root of 2. `log_share` is the
    escape's. The score is precise in the lower tail where `side` is 1, and the upper where -1.
    """
    grown = stretched.clamp(-18, 18).exp()  # the Gaussians have vanished long before
    t = (shift - (grown - 1 / grown) * (ESCAPE_SCALE / 2)).mul_(precisions).mul_(side)
    outward = stretched * side
    mass = 0.5 * t.erfc().mul_(weights).sum(0) + log_share.exp() * normal.cdf(outward)
    score = _quantile(mass, outward, log_share)
    density = t.square_().clamp_(max=60).neg_().exp_().mul_(weights).mul_(precisions).sum(0)
    density *= (grown + 1 / grown) * (ESCAPE_SCALE / math.sqrt(2))
    gaussians = (density * (0.5 * score.square()).exp()).where(score > -8, 0)
    return side * score, gaussians + (log_share + 0.5 * (score - outward) * (score + outward)).exp()


def _quantile(mass: Tensor, stretched: Tensor, log_share: Tensor) -> Tensor:
    """Return the normal quantile of a tail's mass, which is the escape's where it underflows."""
    z = ndtri(mass.clamp(1e-30, 1 - torch.finfo(mass.dtype).eps))
    if not (far := mass < 1e-30).any():
        return z
    return z.where(~far, normal.quantile_of_log(log_ndtr(stretched.clamp(max=0)) + log_share))


def _asinh(x: Tensor) -> Tensor:
    """Return asinh(x), ten times as fast as torch's own on a CPU."""
    sign = torch.ones_like(x).copysign(x.detach())
    size = x * sign
    return sign * (size + torch.hypot(size, size.new_ones(()))).log()


def _choose(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Invert the distribution function along the middle axis."""
    size = probabilities.shape[1]
    running_sum = probabilities.new_ones(size - 1, size).tril_()  # faster than cumsum
    return (uniform[:, None] - running_sum @ probabilities).ceil_().sum(1).clamp_(min=0).long()


def _pick(table: Tensor, code: Tensor) -> Tensor:
    return table.expand(-1, -1, code.shape[1]).gather(1, code.long()[:, None])[:, 0]
