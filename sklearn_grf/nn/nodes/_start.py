"""The closed-form start of a numeric node: a regression on its parents, with its noise's scale.

It is a line, plus a curve on a random basis where the errors on rows left out support one. The
network then works in units of what is left, so it can be small and needs few steps.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from sklearn_grf.nn import normal
from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.nodes._mechanisms import Curve
from sklearn_grf.nn.nodes._noise_start import fit_gaussian
from sklearn_grf.nn.nodes._regression import (
    MIN_SCALE,
    Sample,
    discount_outliers,
    regress,
    robust_line,
    share_tied,
    weighted_mean,
)

# A richer basis must gain this many nats in all, and so many more for each row, to be worth its
# cost in every later call: first the squares, then the sigmoids.
_MIN_GAIN, _MIN_GAINS_PER_ROW = 3.0, (1e-4, 5e-4)
# The lengths of the projections under the squares, the soft sigmoids and the sharp ones.
_PROJECTION_LENGTHS = (0.5, 1.5, 4.0)
# A column is coarse if this share of its rows lie in bins this wide, whose midpoints mean little.
_COARSE_SHARE, _COARSE_WIDTH = 0.02, 0.6
# The rows' worth of heavy tail that is kept for what the rows did not show. A line on known parents
# needs little. A curve fails beyond the training range, and a line on guessed parents may be no
# line.
_SURE, _UNSURE = 0.05, 1.0
# A node is an exact function if it misses fewer than this share of its rows.
_EXACT = 0.01
# Newton's steps in a probit regression. The least information of a row and the greatest step bound
# them where the classes are separable.
_N_STEPS, _MIN_INFORMATION, _MAX_STEP = 8, 0.02, 6


class Trend(NamedTuple):
    """The fitted start of each node."""

    intercept: Tensor
    slopes: Tensor
    curve: Curve
    residual: Tensor  # on rows left out
    scale: Tensor
    tail: Tensor  # the weight of the heavy tail
    line_scale: Tensor  # the noise's scale without the curve
    is_polynomial: Tensor  # whether the curve uses no sigmoids
    is_exact: Tensor  # whether the node is a function of its parents


class Target(NamedTuple):
    """Positions to regress on, the bins that they stand for, and which nodes are coarse."""

    position: Tensor
    lower: Tensor
    upper: Tensor
    is_coarse: Tensor


def curve_size(n_features: int) -> int:
    """Return the number of basis functions; many features are left to an ensemble."""
    return 0 if n_features == 0 or n_features > 16 else 48 if n_features <= 4 else 96


def regression_target(
    axes: Axes,
    nodes: Tensor,
    value: Tensor,
    features: Tensor,
    sample: Sample,
    generator: Generator,
    offset: Tensor | float = 0.0,
) -> Target:
    """Return the nodes' positions less `offset`: a bin's midpoint, or in a coarse column a draw."""
    span = axes.span(nodes[:, None], value)
    lower, upper = (end - offset for end in axes.core(nodes[:, None], span.lower, span.upper))
    position = (lower + upper) / 2
    is_wide = span.upper - span.lower > _COARSE_WIDTH
    if (coarse := weighted_mean(is_wide, sample.weight)[:, 0] > _COARSE_SHARE).any():
        lower[coarse], upper[coarse] = (span.lower - offset)[coarse], (span.upper - offset)[coarse]
        own = sample._replace(weight=sample.weight[coarse], group=None)
        position[coarse] = _draw_in_bins(
            features[coarse], lower[coarse], upper[coarse], position[coarse], own, generator
        )
    return Target(position, lower, upper, coarse)


def fit_trend(
    features: Tensor, clipped: Tensor, target: Tensor, sample: Sample, generator: Generator
) -> Trend:
    """Regress each node on its features.

    Parameters
    ----------
    features, clipped : Tensor of shape (n_nodes, n_features, n_rows)
        The inputs of the line and of the curve, in float64.
    target : Tensor of shape (n_nodes, n_rows)
    sample : Sample
    generator : torch.Generator
        Draws the basis.
    """
    weight = sample.weight
    line, trust = robust_line(features, target, sample)
    intercept, slopes = line.coefficients.tensor_split([1], 2)
    is_guessed = sample.linear and sample.group is not None
    scale, tail, best = fit_gaussian(line.left_out, weight, _UNSURE if is_guessed else _SURE)
    line_scale, residual, latest = scale, line.left_out, line.left_out
    is_polynomial = torch.ones_like(scale, dtype=torch.bool)

    curve = _random_curve(clipped, generator)
    if not sample.linear and (size := curve.coefficients.shape[2] // 3):
        remainder = target - torch.baddbmm(intercept, slopes, features)[:, 0]
        basis, count = curve.basis(clipped), weight.sum(1, keepdim=True)
        # A quadratic must beat the line, and the whole basis must beat whichever won.
        for blocks, gain in zip(
            ([size - 1], [size - 1, size, size]), _MIN_GAINS_PER_ROW, strict=True
        ):
            for _ in range(2 if len(blocks) > 1 else 1):
                robust = Sample(trust * discount_outliers(latest, target, weight), sample.group)
                bent = regress(basis[:, : 1 + sum(blocks)], remainder, robust, blocks)
                latest = bent.left_out
            *noise, likelihood = fit_gaussian(latest, weight, _UNSURE)
            better = likelihood > best + _MIN_GAIN + gain * count
            best = torch.where(better, likelihood, best)
            scale, tail = torch.where(better, torch.stack(noise), torch.stack([scale, tail]))
            residual = latest.where(better, residual)
            coefficients = curve.coefficients[..., : 1 + sum(blocks)]
            coefficients.copy_(torch.where(better[..., None], bent.coefficients, coefficients))
        is_polynomial = ~better
    is_off = residual.abs() > 3 * MIN_SCALE
    is_exact = weighted_mean(is_off, weight) < _EXACT * (1 - share_tied(target, weight))
    is_exact &= weight.sum(1, keepdim=True) > 2 * (1 + features.shape[1])
    return Trend(
        intercept, slopes, curve, residual, scale, tail, line_scale, is_polynomial, is_exact
    )


def _draw_in_bins(
    features: Tensor,
    lower: Tensor,
    upper: Tensor,
    start: Tensor,
    sample: Sample,
    generator: Generator,
) -> Tensor:
    """Draw a position in each row's bin, under the Gaussian regression that fits the bins.

    The slopes follow Newton's method and the scale follows EM, from positions at `start`.
    """
    design, weight = torch.cat([torch.ones_like(lower)[:, None], features], 1), sample.weight
    upper = upper.maximum(lower + 1e-4)
    mean, scale = weighted_mean(start, weight), start.std(1, correction=0, keepdim=True).clamp(1, 3)
    for _ in range(_N_STEPS):
        first, second = normal.moments_between((lower - mean) / scale, (upper - mean) / scale)
        information = (1 - second + first.square()).clamp(_MIN_INFORMATION, 1)
        response = mean + scale * (first / information).clamp(-_MAX_STEP, _MAX_STEP)
        line = regress(design, response, Sample(weight * information), [features.shape[1]])
        mean = (line.coefficients @ design)[:, 0]
        scale = scale * weighted_mean(second.clamp(max=25), weight).sqrt()
    fraction = torch.rand(lower.shape, generator=generator, dtype=lower.dtype)
    return mean + scale * normal.between((lower - mean) / scale, (upper - mean) / scale, fraction)


def _random_curve(features: Tensor, generator: Generator) -> Curve:
    n_nodes, n_features, n_rows = features.shape
    size = curve_size(n_features) // 3
    varies = (features.amax(2) > features.amin(2))[:, None]
    shape = n_nodes, 3 * size, n_features
    directions = torch.randn(shape, generator=generator, dtype=features.dtype)
    # Cubing favours directions near an axis, as effects that add up call for.
    directions[:, size::2] **= 3
    directions = normalize(directions * varies, dim=2)
    directions *= features.new_tensor(_PROJECTION_LENGTHS).repeat_interleave(size)[:, None]
    rows = torch.randint(n_rows, (3 * size,), generator=generator)
    offsets = -(directions * features[..., rows].mT).sum(2, keepdim=True)
    directions[:, :1], offsets[:, :1] = 0, 1  # the first square is the constant
    return Curve(directions, offsets, features.new_zeros(n_nodes, 1, 3 * size))
