"""The distribution of a numeric node, with the shapes that `Conditional` describes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, logsigmoid
from torch.special import log_ndtr, ndtri

from sklearn_grf.nn import normal
from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.nodes._conditionals import Conditional, choose, pick
from sklearn_grf.nn.solvers import solve_monotone

#: The scale of the heavy tail, in units of the residual's.
TAIL_SCALE = 2.0
#: The limit on a tilt's rate: enough to move a Gaussian wholly across the border of a bin.
MAX_TILT = 6.0


@dataclass(frozen=True)
class Mixture(Conditional):
    """A mixture of Gaussians around a trend, with a heavy-tailed component.

    With ``r = (position - location) exp(log_precision)``, the distribution function is::

        F(r) = (1 - e) sum_k w_k Phi((r - shift_k) / sd_k) + e Phi(asinh(r / 2))

    and the flow's map is ``Phi^-1(F(r))``. The heavy tail keeps a far outlier's score and gradient
    moderate. Scores and draws need no root finding; only `from_normal` does. The heavy
    tail is Johnson's (1949) SU distribution.
    """

    location: Tensor
    log_precision: Tensor
    logits: Tensor
    shift: Tensor
    log_precisions: Tensor
    tail_logit: Tensor

    def log_density(self, position: Tensor) -> Tensor:
        return self._log_density(self._residual(position)) + self.log_precision

    def draw(self, uniform: Tensor, gaussian: Tensor) -> Tensor:
        tail = self.tail_logit.sigmoid()
        shift, log_precisions = self._of_chosen(uniform, self.shift, self.log_precisions)
        residual = torch.addcmul(shift, gaussian, (-log_precisions).exp())
        grown = gaussian.exp()
        wide = (grown - 1 / grown) * (TAIL_SCALE / 2)
        residual = torch.where(uniform > 1 - tail, wide, residual)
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
        # On the heavy tail's scale the score is nearly linear far out, so far roots are found fast.
        guess = torch.addcmul(self._mean_residual, z, self.gaussian_variance().sqrt())
        side = torch.where(z < 0, 1.0, -1.0).to(z.dtype)
        components = (self._weights, self.shift, self._precisions * math.sqrt(0.5))
        weights = side, logsigmoid(self.tail_logit), *(c.movedim(1, 0) for c in components)
        stretched = solve_monotone(_score_and_slope, z, _asinh(guess / TAIL_SCALE), *weights)
        return self.location + TAIL_SCALE * stretched.sinh() / self._precision

    def rarity(self, value: Tensor, log_slope: Tensor, variance: Tensor) -> Tensor:
        """Return `tail`, or twice `_mass_no_denser` where that is less, as between two modes."""
        widening = 0.5 * (variance / self.std().square()).log1p()
        mean, growth = self.mean(), widening.exp()
        location = mean + (self.location - mean) * growth
        wide = replace(self, location=location, log_precision=self.log_precision - widening)
        lower, upper, _ = wide.interval(value)
        own_bin = (normal.cdf(upper) - normal.cdf(lower)).abs()
        valley = own_bin + wide._mass_no_denser(wide.log_prob(value) + log_slope)
        return (2 * normal.cdf(torch.minimum(upper, -lower)).minimum(valley)).clamp(max=1)

    def tilted(self, rate: Tensor) -> Self:
        """Multiply the Gaussians' density by ``exp(rate r)``, and normalise it.

        Among all changes that move the mean as far, this has the least Kullback-Leibler divergence.
        """
        rate = hardtanh(rate, -MAX_TILT, MAX_TILT)[:, None]
        step = rate * (-2 * self.log_precisions).exp()
        logits = self.logits.addcmul(rate, self.shift.add(step, alpha=0.5))
        return replace(self, logits=logits, shift=self.shift + step)

    def mean(self) -> Tensor:
        """Return the expected position."""
        return torch.addcdiv(self.location, self._mean_residual, self._precision)

    def between(self, knots: Tensor) -> Tensor:
        """Return one node's probabilities between positions that rise along the first axis."""
        residual = self._residual(knots)
        # Each difference is taken in the nearer tail, where it does not cancel.
        side = torch.where(residual < self._mean_residual, 1.0, -1.0).to(residual.dtype)
        mass = (side * self._tail_mass(residual, side)).diff(dim=0) - side.diff(dim=0) / 2
        return mass.clamp(min=0)

    def std(self) -> Tensor:
        """Return the position's standard deviation, but for the heavy tail's part."""
        return self.gaussian_variance().sqrt() / self._precision

    def gaussian_variance(self) -> Tensor:
        """Return the residual's variance, but for the heavy tail's part."""
        variances = (self.shift - self._mean_residual[:, None]).square() + self._precisions**-2
        return (self._weights * variances).sum(1)

    @cached_property
    def _mean_residual(self) -> Tensor:
        return (self._weights * self.shift).sum(1)

    @cached_property
    def _log_weights(self) -> Tensor:
        return self.logits.log_softmax(1) + logsigmoid(-self.tail_logit)[:, None]

    @cached_property
    def _weights(self) -> Tensor:
        return self.logits.softmax(1) * (-self.tail_logit).sigmoid()[:, None]

    @cached_property
    def _precision(self) -> Tensor:
        return self.log_precision.exp()

    @cached_property
    def _precisions(self) -> Tensor:
        return self.log_precisions.exp()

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
        gaussians = torch.addcmul(self._log_weights + self.log_precisions, t, t, value=-0.5)
        tail = log_heavy_tail(residual) + logsigmoid(self.tail_logit)
        # The same as logsumexp, whose exponentials are many times slower when they underflow.
        shares = torch.cat([tail[:, None], gaussians], 1).log_softmax(1)
        return tail - shares[:, 0] - normal.LOG_SQRT_2PI

    def _mass_no_denser(self, log_density: Tensor) -> Tensor:
        """Bound the probability of a density as low as this: each component's part is lower still.

        The bound ``sum_k w_k P_k(w_k f_k <= density)`` is exact for components that lie apart.
        """
        level = log_density - self.log_precision + normal.LOG_SQRT_2PI
        depth = (self._log_weights + self.log_precisions - level[:, None]).clamp(0, 80)
        # In the heavy tail, a normal score s lies at a depth of at most s^2 / 2 + s.
        far = (logsigmoid(self.tail_logit) - math.log(TAIL_SCALE) - level).clamp(min=0)
        tail = 2 * self.tail_logit.sigmoid() * normal.cdf(1 - (1 + 2 * far).sqrt())
        return (self._weights * depth.sqrt().erfc()).sum(1) + tail

    def _tail_mass(self, residual: Tensor, side: Tensor) -> Tensor:
        """Return the probability below the residual where `side` is 1, and above where -1."""
        gaussians = normal.cdf(self._standardize(residual) * side[:, None])
        tail = normal.cdf(_asinh(residual / TAIL_SCALE) * side)
        return (self._weights * gaussians).sum(1) + self.tail_logit.sigmoid() * tail

    def _score(self, residual: Tensor) -> Tensor:
        with torch.no_grad():
            roughly_below = (self._weights * self._standardize(residual).sigmoid()).sum(1)
            side = torch.where(roughly_below < 0.5, 1.0, -1.0).to(residual.dtype)
        stretched = _asinh(residual / TAIL_SCALE) * side
        mass = self._tail_mass(residual, side)
        return side * _quantile(mass, stretched, logsigmoid(self.tail_logit))


@dataclass(frozen=True)
class TiedMixture(Mixture):
    """A mixture on an axis with bins, whose probabilities are exact: F(upper) - F(lower)."""

    axes: Axes
    nodes: Tensor

    def log_prob(self, value: Tensor) -> Tensor:
        span = self.axes.span(self.nodes, value)
        lower, upper = self._residual(span.lower), self._residual(span.upper)
        half = (span.upper - span.lower) * self._precision / 2
        mass = self._mass((lower + upper) / 2, half)
        in_bin = mass.clamp(min=1e-30).log() - span.log_width
        if value.is_cpu and span.is_bin.all():  # on a GPU, asking would cost more than it saves
            return in_bin
        return in_bin.where(span.is_bin, self.log_density(span.lower) - span.log_width)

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
        near, far = (normal.cdf(-_asinh(end / TAIL_SCALE)) for end in (size - reach, size + reach))
        return 0.5 * gaussians + self.tail_logit.sigmoid() * (near - far).to(centre.dtype)

    def interval(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        span = self.axes.span(self.nodes, value)
        return *self._scores(span.lower, span.upper), span.fraction

    def to_normal(self, value: Tensor, fraction: Tensor | None = None) -> Tensor:
        return Conditional.to_normal(self, value, fraction)

    def value_from_normal(self, z: Tensor) -> Tensor:
        position = self.from_normal(z)
        lower, upper = self._scores(*self.axes.bin(self.nodes, position))
        return self.axes.value(self.nodes, position, normal.fraction_below(lower, upper, z))

    def _scores(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        return self._score(self._residual(lower)), self._score(self._residual(upper))


def log_heavy_tail(residual: Tensor) -> Tensor:
    """Return the heavy tail's log-density, without the Gaussian's constant."""
    size = (residual / TAIL_SCALE).abs()
    root = torch.hypot(size, size.new_ones(()))
    return -0.5 * (size + root).log().square() - root.log() - math.log(TAIL_SCALE)


def _score_and_slope(
    stretched: Tensor,
    side: Tensor,
    log_tail_weight: Tensor,
    weights: Tensor,
    shift: Tensor,
    precisions: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return a mixture's normal score at the residual ``2 sinh(stretched)``, and its slope in that.

    The components are on the first axis, with precisions over the root of 2. `log_tail_weight` is
    the tail's. The score is precise in the lower tail where `side` is 1, and the upper where -1.
    """
    grown = stretched.clamp(-18, 18).exp()  # the Gaussians have vanished long before
    t = (shift - (grown - 1 / grown) * (TAIL_SCALE / 2)).mul_(precisions).mul_(side)
    outward = stretched * side
    mass = 0.5 * t.erfc().mul_(weights).sum(0) + log_tail_weight.exp() * normal.cdf(outward)
    score = _quantile(mass, outward, log_tail_weight)
    density = t.square_().clamp_(max=60).neg_().exp_().mul_(weights).mul_(precisions).sum(0)
    density *= (grown + 1 / grown) * (TAIL_SCALE / math.sqrt(2))
    gaussians = (density * (0.5 * score.square()).exp()).where(score > -8, 0)
    return side * score, gaussians + (
        log_tail_weight + 0.5 * (score - outward) * (score + outward)
    ).exp()


def _quantile(mass: Tensor, stretched: Tensor, log_tail_weight: Tensor) -> Tensor:
    """Return the normal quantile of a tail's mass, or of the heavy tail's if that underflows."""
    z = ndtri(mass.clamp(1e-30, 1 - torch.finfo(mass.dtype).eps))
    if not (far := mass < 1e-30).any():
        return z
    return z.where(~far, normal.quantile_of_log(log_ndtr(stretched.clamp(max=0)) + log_tail_weight))


def _asinh(x: Tensor) -> Tensor:
    """Return asinh(x), ten times as fast as torch's own on a CPU."""
    sign = torch.ones_like(x).copysign(x.detach())
    size = x * sign
    return sign * (size + torch.hypot(size, size.new_ones(()))).log()
