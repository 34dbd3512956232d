"""The closed-form start of a node: a robust Bayesian regression on its parents.

It is linear, plus a curve on a fixed basis where leave-one-out errors support one. The network
then works in units of what is left, so it can be small and needs few steps.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import logsigmoid, normalize, pad

from sklearn_grf.nn import normal
from sklearn_grf.nn.nodes._mixtures import log_escape

#: The least residual scale, in standardised units: a hundred times float32's rounding.
MIN_SCALE = 1e-5


class Curve(NamedTuple):
    """A weighted sum of squares and sigmoids of fixed projections of the features."""

    directions: Tensor  # (n_nodes, 3 * size, n_features): squares, soft and sharp sigmoids
    offsets: Tensor  # (n_nodes, 3 * size, 1)
    coefficients: Tensor  # (n_nodes, 1, 3 * size)

    def basis(self, features: Tensor) -> Tensor:
        """Return the basis functions, of shape (n_nodes, 3 * size, n_rows)."""
        basis = torch.baddbmm(self.offsets, self.directions, features)
        size = basis.shape[1] // 3
        if basis.requires_grad:
            return torch.cat([basis[:, :size].square(), basis[:, size:].sigmoid()], 1)
        basis[:, :size].square_()
        basis[:, size:].sigmoid_()
        return basis


class Trend(NamedTuple):
    """The fitted start of each node: its mean, then the Gaussian and escape of its noise."""

    intercept: Tensor
    slopes: Tensor
    curve: Curve
    scale: Tensor
    escape: Tensor
    line_scale: Tensor  # the noise's scale without the curve
    is_polynomial: Tensor  # whether the curve uses no sigmoids
    is_exact: Tensor  # whether the node is a function of its parents


def curve_size(n_features: int) -> int:
    """Return the number of basis functions; many features are left to the network."""
    return 0 if n_features == 0 or n_features > 16 else 48 if n_features <= 4 else 96


def fit_trend(
    features: Tensor,
    clipped: Tensor,
    target: Tensor,
    weight: Tensor,
    generator: Generator,
    line_copies: int | None,
) -> Trend:
    """Regress each node on its features.

    Parameters
    ----------
    features, clipped : Tensor of shape (n_nodes, n_features, n_rows)
        The inputs of the line and of the curve, in float64.
    target, weight : Tensor of shape (n_nodes, n_rows)
        The node's standardised values, and how much each counts, at most 1.
    generator : torch.Generator
        Draws the basis.
    line_copies : int or None
        If given, no curve is fitted, and each row is taken to appear this many times.
    """
    ones = torch.ones_like(target)[:, None]
    design = torch.cat([ones, features], 1)
    # Rows with a far-out parent must not decide the slopes on their own.
    trust = weight * _discount(design.abs().amax(1), 6)
    robust = _discount(target, 6)
    # Where one value fills most of a column, the others are its substance and not outliers.
    share_tied = _mean(target == target.median(1, keepdim=True).values, weight)
    least = target.std(1, correction=0, keepdim=True).clamp(max=1) * (share_tied > 0.5)

    def discount(residual: Tensor) -> Tensor:
        return _discount(residual, 3.5 * _spread(residual, weight).maximum(least))

    for _ in range(3 if features.shape[1] <= 64 else 2):
        line = _regress(design, target, trust * robust, [features.shape[1]], line_copies or 1)
        robust = discount(line.left_out)
    scale, escape, best = _fit_noise(
        line.left_out, weight, prior_count=1 if (line_copies or 1) > 1 else 0.05
    )
    line_scale, left_out, is_polynomial = (
        scale,
        line.left_out,
        torch.ones_like(scale, dtype=torch.bool),
    )

    curve = _random_curve(clipped, generator)
    if not line_copies and (size := curve.coefficients.shape[2] // 3):
        remainder = target - (line.coefficients @ design)[:, 0]
        basis, count = curve.basis(clipped), weight.sum(1, keepdim=True)
        # A quadratic must beat the line, and the whole basis must beat whichever won.
        for blocks, margin in ([size - 1], 1e-4), ([size - 1, size, size], 5e-4):
            for _ in range(2 if len(blocks) > 1 else 1):
                bent = _regress(basis[:, : 1 + sum(blocks)], remainder, trust * robust, blocks)
                robust = discount(bent.left_out)
            *noise, likelihood = _fit_noise(bent.left_out, weight, prior_count=1)
            better = likelihood > best + 3 + margin * count
            best = torch.where(better, likelihood, best)
            scale, escape = torch.where(better, torch.stack(noise), torch.stack([scale, escape]))
            left_out = bent.left_out.where(better, left_out)
            coefficients = curve.coefficients[..., : 1 + sum(blocks)]
            coefficients.copy_(torch.where(better[..., None], bent.coefficients, coefficients))
        is_polynomial = ~better
    intercept, slopes = line.coefficients[..., :1], line.coefficients[..., 1:]
    is_exact = _mean(left_out.abs() > 3 * MIN_SCALE, weight) < 0.2 * (1 - share_tied)
    return Trend(intercept, slopes, curve, scale, escape, line_scale, is_polynomial, is_exact)


def fit_logits(
    features: Tensor, code: Tensor, weight: Tensor, n_levels: Tensor, size: int
) -> Tensor:
    """Return each categorical node's logistic regression, of shape (n_nodes, size, 1 + n_features).

    The curvature of a softmax is at most one half, so one matrix preconditions every step.
    """
    rows = slice(None, None, size * features[0].numel() // 10**8 + 1)
    design = torch.cat([torch.ones_like(code)[:, None], features], 1)[..., rows].float()
    weight, levels = weight[:, None, rows].float(), torch.arange(size, device=code.device)[:, None]
    target = (code[:, None, rows] == levels) * weight
    ridge = torch.eye(design.shape[1], device=code.device)
    ridge[0, 0] = 1e-3
    inverse = torch.linalg.inv(((design * weight) @ design.mT).double() / 2 + ridge).float()
    padding = -30.0 * (levels >= n_levels[..., None])
    counts = target.sum(2, keepdim=True) + 0.5
    start = pad((counts / counts.mean(1, keepdim=True)).log(), (0, features.shape[1]))
    coefficients = ahead = start
    for step in range(40 if features.shape[1] else 0):
        error = target - weight * torch.baddbmm(padding, ahead, design).softmax(1)
        new = ahead + (error @ design.mT - (ahead - start) @ ridge) @ inverse
        coefficients, ahead = new, new + step / (step + 3) * (new - coefficients)
    return coefficients


def draw_in_cells(
    features: Tensor,
    lower: Tensor,
    upper: Tensor,
    start: Tensor,
    weight: Tensor,
    generator: Generator,
) -> Tensor:
    """Draw a position in each row's cell, under the Gaussian regression that fits the cells.

    Wide cells, as of a rare event or a floor, have no midpoint worth regressing on. The slopes
    follow Newton's method and the scale follows EM, from positions at `start`.
    """
    design = torch.cat([torch.ones_like(lower)[:, None], features], 1)
    upper = upper.maximum(lower + 1e-4)
    mean, scale = _mean(start, weight), start.std(1, correction=0, keepdim=True).clamp(1, 3)
    for _ in range(8):
        first, second = normal.moments_between((lower - mean) / scale, (upper - mean) / scale)
        information = (1 - second + first.square()).clamp(0.02, 1)
        response = mean + scale * (first / information).clamp(-6, 6)
        line = _regress(design, response, weight * information, [features.shape[1]])
        mean = (line.coefficients @ design)[:, 0]
        scale = scale * _mean(second.clamp(max=25), weight).sqrt()
    fraction = torch.rand(lower.shape, generator=generator).to(lower)
    return mean + scale * normal.between((lower - mean) / scale, (upper - mean) / scale, fraction)


class _Regression(NamedTuple):
    coefficients: Tensor
    left_out: Tensor  # each row's error when the row itself is left out


def _regress(
    design: Tensor, target: Tensor, weight: Tensor, blocks: list[int], copies: int = 1
) -> _Regression:
    """Fit a ridge regression whose penalties, one per block of features, maximise the evidence.

    The first feature is a free intercept. The penalties follow MacKay's fixed-point update.
    """
    weighted = design * weight[:, None]
    gram, moment = weighted @ design.mT, weighted @ target[..., None]
    total, count = (weight * target.square()).sum(1, keepdim=True), weight.sum(1, keepdim=True)
    member = torch.block_diag(*(design.new_ones(size, 1) for size in [1, *blocks]))[:, 1:]
    least = 1e-11 * count + 1e-12
    penalty = design.new_full((len(design), len(blocks)), 0.01)
    # With about as many features as rows, the evidence would favour fitting the noise exactly.
    n_used = (gram.diagonal(dim1=1, dim2=2) > 0).sum(1, keepdim=True) - 1
    floor = (n_used > 0.6 * count) * (n_used / 2 if len(blocks) == 1 else 0.3)
    for _ in range(8):
        ridge = penalty.maximum(floor) @ member.T + least
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + ridge.diag_embed()))
        solution = (inverse @ moment)[..., 0]
        used = (1 - ridge * inverse.diagonal(dim1=1, dim2=2)).clamp(min=0)
        explained = (solution * (moment[..., 0] + ridge * solution)).sum(1, keepdim=True)
        spare = (count - used.sum(1, keepdim=True)).clamp(min=1)
        variance = ((total - explained) / spare).clamp(min=MIN_SCALE**2)
        penalty = (used @ member * variance / (solution.square() @ member + 1e-30)).clamp(max=1e8)

    coefficients = solution[:, None]
    if design.shape[2] > 100 * design.shape[1]:  # then no row has much, and the mean will do
        leverage = used.sum(1, keepdim=True) / design.shape[2]
    else:
        leverage = ((inverse @ design) * weighted).sum(1)
    error = target - (coefficients @ design)[:, 0]
    return _Regression(
        coefficients, error / (1 - copies * leverage).clamp(min=1e-9 if copies == 1 else 0.3)
    )


def _mean(x: Tensor, weight: Tensor) -> Tensor:
    return (x * weight).sum(1, keepdim=True) / weight.sum(1, keepdim=True)


def _discount(x: Tensor, limit: Tensor | float) -> Tensor:
    return (x / limit).square().clamp(min=1).reciprocal()


def _spread(residual: Tensor, weight: Tensor) -> Tensor:
    """Estimate the standard deviation from the 90% quantile, over at most 2,000 rows."""
    step = residual.shape[1] // 2000 + 1
    size, order = residual[:, ::step].abs().sort(1)
    running = weight[:, ::step].gather(1, order).cumsum(1)
    index = (running < 0.9 * running[:, -1:]).sum(1, keepdim=True)
    return (size.gather(1, index) / 1.645).clamp(min=MIN_SCALE)


def _fit_noise(
    residual: Tensor, weight: Tensor, prior_count: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Fit a Gaussian and the escape's share by EM; return scale, share and log-likelihood.

    The escape counts `prior_count` rows more than it explains. A line on known parents needs
    few. A curve fails beyond the training range, and a line on guessed parents may be no line.
    """
    count = weight.sum(1, keepdim=True)
    scale, escape = _spread(residual, weight), (1 / (count + 100))
    for _ in range(4):
        r = residual / scale
        core = torch.log1p(-escape) - 0.5 * r.square().clamp(max=600)
        odds = core - escape.log() - log_escape(r)
        inlier = weight * odds.sigmoid()
        likelihood = core - logsigmoid(odds) - scale.log()
        kept = inlier.sum(1, keepdim=True)
        variance = (inlier * residual.square()).sum(1, keepdim=True) / (kept + 1e-12)
        scale = variance.sqrt().clamp(min=MIN_SCALE)
        # Even Gaussian rows give the escape a fraction of one row by chance.
        escape = ((count - kept - 0.7).clamp(min=0) + prior_count) / (count + 1)
    return scale, escape, (weight * likelihood).sum(1, keepdim=True)


def _random_curve(features: Tensor, generator: Generator) -> Curve:
    n_nodes, n_features, n_rows = features.shape
    size = curve_size(n_features) // 3
    varies = (features.amax(2) > features.amin(2))[:, None]
    directions = torch.randn(n_nodes, 3 * size, n_features, generator=generator).to(features)
    # Cubing favours directions near an axis, as effects that add up call for.
    directions[:, size::2] **= 3
    directions = normalize(directions * varies, dim=2)
    directions *= torch.tensor([0.5, 1.5, 4.0]).to(features).repeat_interleave(size)[:, None]
    rows = torch.randint(n_rows, (3 * size,), generator=generator).to(features.device)
    offsets = -(directions * features[..., rows].mT).sum(2, keepdim=True)
    directions[:, :1], offsets[:, :1] = 0, 1  # the first square is the constant
    return Curve(directions, offsets, features.new_zeros(n_nodes, 1, 3 * size))
