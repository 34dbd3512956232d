"""The start of a node's noise: Gaussians and a heavy tail, fitted to its residuals by EM."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from torch import Tensor
from torch.nn.functional import logsigmoid

from sklearn_grf.nn.nodes._mechanisms import COMPONENT_PRECISION_RANGE
from sklearn_grf.nn.nodes._mixtures import log_heavy_tail
from sklearn_grf.nn.nodes._regression import MIN_SCALE, spread

# Residuals are summarised in bins that are even in asinh(4 r), and so reach r = 1,000.
_N_BINS, _BIN_RANGE = 384, 9.0
# More components, or more steps of EM, are left to training.
_MAX_COMPONENTS, _N_STEPS = 6, 30
# What a component must gain, in nats per row, to pay for being evaluated with every row.
_MIN_GAIN = 0.002
# A component needs this many rows. Fewer are outliers, and belong to the heavy tail.
_MIN_ROWS = 5
# The heavy tail keeps the weight of this many rows.
_TAIL_ROWS = 0.3


class Components(NamedTuple):
    """The weights, means and standard deviations of some Gaussians, and the heavy tail's weight."""

    weight: NDArray
    mean: NDArray
    sd: NDArray
    tail: float

    def unrounded(self, width: float) -> "Components":
        """Take out the variance that rounding to bins and spreading over them added (Sheppard)."""
        variance = np.maximum(self.sd**2 - width**2 / 6, np.minimum(self.sd, width / 8) ** 2)
        return self._replace(sd=np.sqrt(variance))


def fit_gaussian(
    residual: Tensor, weight: Tensor, prior_count: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Fit one Gaussian and the heavy tail; return the scale, the tail's weight and the likelihood.

    The tail counts `prior_count` rows more than it explains.
    """
    count = weight.sum(1, keepdim=True)
    scale, tail = spread(residual, weight), (1 / (count + 100))
    for _ in range(4):
        r = residual / scale
        core = torch.log1p(-tail) - 0.5 * r.square().clamp(max=600)
        odds = core - tail.log() - log_heavy_tail(r)
        inlier = weight * odds.sigmoid()
        likelihood = core - logsigmoid(odds) - scale.log()
        kept = inlier.sum(1, keepdim=True)
        variance = (inlier * residual.square()).sum(1, keepdim=True) / (kept + 1e-12)
        scale = variance.sqrt().clamp(min=MIN_SCALE)
        # Even Gaussian rows give the tail a fraction of one row by chance.
        tail = ((count - kept - 0.7).clamp(min=0) + prior_count) / (count + 1)
    return scale, tail, (weight * likelihood).sum(1, keepdim=True)


def fit_components(r: Tensor, weight: Tensor, tail: float, limit: int) -> Components | None:
    """Fit a mixture to one node's scaled residuals, or return None if one Gaussian will do.

    Components are added one at a time, where the data most exceed the fit, while BIC falls.
    """
    histogram = _Histogram(r.numpy(), weight.numpy())
    n_rows = histogram.count.sum()
    price = 1.5 * math.log(max(n_rows, 2)) + _MIN_GAIN * n_rows
    best = Components(np.array([1 - tail]), np.zeros(1), np.ones(1), tail)
    likelihood = histogram.count @ np.log(histogram.densities(best).sum(0))
    while len(best.weight) < min(limit, _MAX_COMPONENTS):
        trial, new = histogram.improve(histogram.extend(best))
        if not new > likelihood + price or trial.weight.min() * n_rows < _MIN_ROWS:
            break
        best, likelihood = trial, new
    if len(best.weight) == 1:
        return None
    # The fit was to these very rows, so the tail keeps something for what they did not show.
    return best._replace(tail=max(best.tail, min(tail, _TAIL_ROWS / (n_rows + 1))))


class _Histogram:
    """Residuals as the count, mean, variance and width of each bin that holds any."""

    def __init__(self, r: NDArray, weight: NDArray):
        r = r.clip(-1e6, 1e6)
        edges = np.sinh(np.linspace(-_BIN_RANGE, _BIN_RANGE, _N_BINS + 1)) / 4
        place = (np.arcsinh(4 * r) / _BIN_RANGE + 1) * _N_BINS / 2
        bins = place.clip(0, _N_BINS - 1).astype(int)
        count, first, second = (np.bincount(bins, weight * r**k, _N_BINS) for k in range(3))
        self.used = count > 0
        self.count, self.width = count[self.used], np.diff(edges)[self.used]
        self.mean = first[self.used] / self.count
        self.variance = (second[self.used] / self.count - self.mean**2).clip(min=0)
        self.heavy = log_heavy_tail(torch.from_numpy(self.mean)).exp().numpy() + 1e-300

    def densities(self, fit: Components) -> NDArray:
        """Return each component's part of the density at each bin, the heavy tail's last."""
        squares = ((self.mean - fit.mean[:, None]) ** 2 + self.variance) / fit.sd[:, None] ** 2
        gaussians = (fit.weight / fit.sd)[:, None] * np.exp(-0.5 * squares.clip(max=1000))
        return np.vstack([gaussians, fit.tail * self.heavy])

    def extend(self, fit: Components) -> Components:
        """Add a component on the run of bins whose count the fit explains worst."""
        n_rows = self.count.sum()
        expected = n_rows * self.densities(fit).sum(0) * self.width / math.sqrt(2 * math.pi)
        runs = []
        for length in (3, 9, 27):
            seen, due = (
                uniform_filter1d(x, length, mode="constant") for x in (self.count, expected)
            )
            seen, due = length * seen.clip(min=1e-9), length * due.clip(min=1e-9)
            deviance = (seen * np.log(seen / due) - seen + due) * (seen > due)
            middle = deviance.argmax()
            run = slice(max(middle - length // 2, 0), middle + length // 2 + 1)
            runs.append((deviance[middle], (seen - due)[middle], run))
        _, excess, run = max(runs, key=lambda each: each[0])
        mean = np.average(self.mean[run], weights=self.count[run])
        squares = (self.mean[run] - mean) ** 2 + self.width[run] ** 2
        share = np.clip(excess / n_rows, 1 / (n_rows + 2), 0.5)
        return Components(
            np.append(fit.weight * (1 - share), share),
            np.append(fit.mean, mean),
            np.append(fit.sd, np.sqrt(np.average(squares, weights=self.count[run]))),
            fit.tail * (1 - share),
        )

    def improve(self, fit: Components) -> tuple[Components, float]:
        """Take some steps of EM, and return the fit with its log-likelihood."""
        limits = np.exp(COMPONENT_PRECISION_RANGE)
        for _ in range(_N_STEPS):
            densities = self.densities(fit)
            counts = densities * (self.count / densities.sum(0))
            totals = counts.sum(1) + 1e-9
            mean = counts[:-1] @ self.mean / totals[:-1]
            squares = (counts[:-1] * ((self.mean - mean[:, None]) ** 2 + self.variance)).sum(1)
            # A prior worth one row keeps a component from collapsing onto a few.
            sd = np.sqrt((squares + 0.25) / (totals[:-1] + 1)).clip(*limits)
            totals /= totals.sum()
            fit = Components(totals[:-1], mean, sd, totals[-1])
        return fit, self.count @ np.log(self.densities(fit).sum(0))
