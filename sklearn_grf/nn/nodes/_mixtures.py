"""The distribution of a numeric node, with the shapes that `Conditional` describes."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, logsigmoid
from torch.special import log_ndtr, ndtri

from sklearn_grf.nn import normal
from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.nodes._conditionals import Conditional, choose, pick
from sklearn_grf.nn.solvers import solve_monotone

#: The scale of the escape, in units of the residual's.
ESCAPE_SCALE = 2.0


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
        chosen = choose(self._weights.detach(), uniform)
        return [pick(table, chosen) for table in tables]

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
