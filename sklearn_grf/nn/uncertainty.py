"""How far the training rows determine a node's mean, given its parents.

The mean is taken to be a line plus a Gaussian process on a few directions, in the sparse form of
Quinonero-Candela and Rasmussen (2005). With ``psi(x)`` the process's whitened basis and ``a`` its
amplitude, the posterior variance at x is::

    |R [1, x, psi(x)]|^2 + a^2 (1 - |psi(x)|^2) + (s . d(x))^2

The second term keeps it from vanishing away from the basis. In the third, d is the distance past
the training range, where a mechanism goes on straight, and s is how far its slope varied within it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_grf.nn.nodes import Conditional, Mixture, encode_features

# A mean is undetermined if its standard error exceeds this share of the node's spread.
_TOLERANCE = 0.35
# Far along a line the spread matters less: an error of this share of the change is tolerated too.
_RELATIVE_TOLERANCE = 0.35
# Rows like the training rows are never undetermined, however few those were. The variance has to
# exceed what is usual among them this many times.
_UNUSUAL = 2.0
# Keeps a variance within float32.
_MAX_VARIANCE = 1e30


class Process(NamedTuple):
    """A Gaussian process with the kernel ``exp(-|u - v|^2 / 2)``, where ``u = x directions``."""

    directions: Tensor  # (n_features, n_directions)
    centres: Tensor  # (size, n_directions)
    whitening: Tensor  # (size, size)

    def kernel(self, x: Tensor) -> Tensor:
        """Return each row's covariance with each centre."""
        u, v = x @ self.directions, self.centres
        exponent = torch.addmm(-0.5 * v.square().sum(1), u, v.T) - 0.5 * u.square().sum(1, True)
        return exponent.clamp_(min=-30).exp_()

    def basis(self, x: Tensor) -> Tensor:
        """Return the functions whose weights are independent in the prior."""
        return self.kernel(x) @ self.whitening


class Doubt(NamedTuple):
    """For each row, a variance of a node's mean and a range that it should lie in, on its axis."""

    variance: Tensor
    low: Tensor
    high: Tensor

    def about(self, given: Conditional) -> Tensor:
        """Return the variance, plus the squared distance of a number's mean from the range.

        Where rows are few, a mechanism can be far from what they do determine.
        """
        if not isinstance(given, Mixture):
            return self.variance
        mean = given.mean()
        distance = mean - mean.clamp(self.low, self.high)
        return self.variance + distance.square().clamp(max=_MAX_VARIANCE)


@dataclass(frozen=True)
class Uncertainty:
    """The posterior of one node's mean, in units of the node's spread. Tensors are on the CPU.

    Parameters
    ----------
    sources, indicators : Tensor
        The features, as for `Mechanisms`.
    centre, scale : Tensor of shape (n_features,)
        They standardise the features. All that follows is about standardised ones.
    limits : Tensor of shape (2, n_features)
        The range beyond which only the mechanism's line goes on.
    slopes : Tensor of shape (n_features,)
        That line.
    slope_errors : Tensor of shape (2, n_features)
        By how much it may be off, below the range and above.
    bend : float
        From 0 for a line to 1 for a curve whose slope is nothing like its line's.
    process : Process
        It has no centres where a line has proved itself.
    amplitude : float
    weights : Tensor of shape (1 + n_features + size,)
        The posterior mean.
    root : Tensor of shape (rank, 1 + n_features + size)
        A square root of the weights' posterior covariance.
    usual : float
        A variance that few new rows like the training rows exceed.
    usual_distance : float
        Likewise a distance between the posterior mean and the mechanism's.
    spread : float
        The node's standard deviation, on the axis of its distribution.
    """

    sources: Tensor
    indicators: Tensor
    centre: Tensor
    scale: Tensor
    limits: Tensor
    slopes: Tensor
    slope_errors: Tensor
    bend: float
    process: Process
    amplitude: float
    weights: Tensor
    root: Tensor
    usual: float
    usual_distance: float
    spread: float

    def variance(self, rows: Tensor) -> Tensor:
        """Return the variance of the mean in each row of all nodes' values."""
        return self._variance(self._features(rows))[0]

    def doubt(self, rows: Tensor) -> Doubt:
        """Return what rows add by being unlike those of training.

        To be fair to the node, this allows for a slope that goes on changing past the range, and
        for a curve whose errors grow with its values.
        """
        x = self._features(rows)
        variance, beyond, design = self._variance(x)
        mean = design @ self.weights + beyond @ self.slopes
        variance = (variance - _UNUSUAL * self.usual).clamp(min=0) * (1 + (self.bend * mean) ** 2)
        variance += self._drift(x, beyond.square() / 2).square()
        mean, variance = mean * self.spread, variance * self.spread**2
        reach = _UNUSUAL * self.usual_distance * self.spread
        parts = variance.clamp(max=_MAX_VARIANCE), mean - reach, mean + reach
        return Doubt(*(own.to(rows) for own in parts))

    def is_undetermined(self, rows: Tensor, before: Tensor | None = None) -> Tensor:
        """Return where the data leave the mean open, or its change since the rows `before`."""
        x = self._features(rows)
        variance, beyond, _ = self._variance(x, None if before is None else self._features(before))
        allowed = _TOLERANCE**2 + (_RELATIVE_TOLERANCE * (beyond @ self.slopes)).square()
        return variance > allowed + _UNUSUAL * self.usual

    def _features(self, rows: Tensor) -> Tensor:
        features = encode_features(rows[:, self.sources].T.cpu().double(), self.indicators.double())
        return (features.T - self.centre) / self.scale

    def _variance(self, x: Tensor, before: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return it for x or its change, then the way past the range, and the design."""
        inside = x.clamp(*self.limits)
        basis, beyond, prior = self.process.basis(inside), x - inside, torch.ones_like(x[:, :1])
        design = torch.cat([prior, inside, basis], 1)
        if before is not None:
            earlier = before.clamp(*self.limits)
            basis, beyond = basis - self.process.basis(earlier), beyond - (before - earlier)
            design = torch.cat([0 * prior, inside - earlier, basis], 1)
            distance = ((inside - earlier) @ self.process.directions).square().sum(1, True)
            prior = 2 - 2 * (-0.5 * distance).exp()
        unexplained = self.amplitude**2 * (prior[:, 0] - basis.square().sum(1)).clamp(min=0)
        within = (design @ self.root.T.double()).square().sum(1) + unexplained
        return within + self._drift(x, beyond.abs()).square(), beyond, design

    def _drift(self, x: Tensor, distance: Tensor) -> Tensor:
        return (distance * self.slope_errors[0].where(x < 0, self.slope_errors[1])).sum(1)
