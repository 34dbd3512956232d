"""Bayesian ridge regression for many nodes at once, with each row's error when it is left out.

The penalties maximise the evidence, by the fixed-point update of MacKay (1992):
``penalty = gamma variance / |w|^2``, where gamma counts the coefficients that the data determine.
"""

from typing import NamedTuple

import torch
from torch import Tensor

#: The least residual scale, in standardised units: a hundred times float32's rounding.
MIN_SCALE = 1e-5
#: With this many rows for each coefficient, the edges that a user gives are not shrunk.
ROWS_PER_COEFFICIENT = 2.5
#: What is then left of the penalty, in rows. It only decides among features that are collinear.
ASSERTED_PENALTY = 0.1

# The evidence has converged to two digits after this many updates.
_N_UPDATES = 8
# Above this share of features to rows, the evidence would favour fitting the noise exactly.
_CROWDED = 0.6
# With this many rows for each feature no row has much leverage, and the mean will do.
_MANY_ROWS = 100
# A standardised value, or a residual in spreads, counts less and less beyond these limits.
_FAR_VALUE, _FAR_RESIDUAL = 6.0, 3.5
# Enough rows to tell a spread within a few percent.
_SPREAD_ROWS = 2000


class Sample(NamedTuple):
    """How the training rows count. They come in random order.

    Parameters
    ----------
    weight : Tensor of shape (n_nodes, n_rows)
    group : Tensor of shape (n_rows,) or None
        Rows of a group are left out together. None makes each row its own.
    asserted : bool
        Whether the user gave the edges, so that their linear effects are not to be shrunk.
    linear : bool
        Whether to fit only a line with Gaussian noise.
    """

    weight: Tensor
    group: Tensor | None = None
    asserted: bool = False
    linear: bool = False


class Regression(NamedTuple):
    """Coefficients of shape (n_nodes, 1, n_features), and errors of shape (n_nodes, n_rows)."""

    coefficients: Tensor
    left_out: Tensor


def regress(design: Tensor, target: Tensor, sample: Sample, blocks: list[int]) -> Regression:
    """Fit a free intercept, the first feature, then `blocks` of features that share a penalty.

    If the sample is asserted, the first block goes unpenalised wherever there are enough rows.
    """
    weight = sample.weight
    weighted = design * weight[:, None]
    gram, moment = weighted @ design.mT, weighted @ target[..., None]
    total, count = (weight * target.square()).sum(1, keepdim=True), weight.sum(1, keepdim=True)
    member = torch.block_diag(*(design.new_ones(size, 1) for size in [1, *blocks]))[:, 1:]
    least = 1e-11 * count + 1e-12  # keeps the Cholesky factor real
    in_use = (gram.diagonal(dim1=1, dim2=2) > 0).to(design.dtype) @ member
    n_used = in_use.sum(1, keepdim=True)
    floor = (n_used > _CROWDED * count) * (n_used / 2 if len(blocks) == 1 else 0.3)
    ceiling = torch.full_like(in_use, 1e8)
    is_free = sample.asserted & (count[:, 0] >= ROWS_PER_COEFFICIENT * (1 + in_use[:, 0]))
    ceiling[is_free, 0] = ASSERTED_PENALTY
    penalty = torch.full_like(in_use, 0.01)
    for _ in range(_N_UPDATES):
        ridge = penalty.maximum(floor).minimum(ceiling) @ member.T + least
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + ridge.diag_embed()))
        solution = (inverse @ moment)[..., 0]
        used = (1 - ridge * inverse.diagonal(dim1=1, dim2=2)).clamp(min=0)
        explained = (solution * (moment[..., 0] + ridge * solution)).sum(1, keepdim=True)
        spare = (count - used.sum(1, keepdim=True)).clamp(min=1)
        variance = ((total - explained) / spare).clamp(min=MIN_SCALE**2)
        penalty = used @ member * variance / (solution.square() @ member + 1e-30)

    error = target - (solution[:, None] @ design)[:, 0]
    if sample.group is not None:
        error = _left_out_by_group(design, inverse, error, weight, sample.group)
    elif design.shape[2] > _MANY_ROWS * design.shape[1]:
        error = error / (1 - used.sum(1, keepdim=True) / design.shape[2])
    else:
        error = error / (1 - ((inverse @ design) * weighted).sum(1)).clamp(min=1e-9)
    return Regression(solution[:, None], error)


def robust_line(features: Tensor, target: Tensor, sample: Sample) -> tuple[Regression, Tensor]:
    """Fit a line on which no far row has more than its say, and return it with the rows' weights.

    What such rows do to the mean is restored later, when the moments are matched.
    """
    design = torch.cat([torch.ones_like(target)[:, None], features], 1)
    trust = sample.weight * _discount(design.abs().amax(1), _FAR_VALUE)
    weight = trust * _discount(target, _FAR_VALUE)
    for _ in range(3 if features.shape[1] <= 64 else 2):
        line = regress(design, target, sample._replace(weight=weight), [features.shape[1]])
        weight = trust * discount_outliers(line.left_out, target, sample.weight)
    return line, trust


def discount_outliers(residual: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return a factor of each row's weight, which is 1 unless its residual is far out."""
    # Where one value fills most of a column, the others are its substance and not outliers.
    least = target.std(1, correction=0, keepdim=True).clamp(max=1)
    least = least * (share_tied(target, weight) > 0.5)
    return _discount(residual, _FAR_RESIDUAL * spread(residual, weight).maximum(least))


def share_tied(target: Tensor, weight: Tensor) -> Tensor:
    """Return the share of the rows that equal the median."""
    return weighted_mean(target == target.median(1, keepdim=True).values, weight)


def weighted_mean(x: Tensor, weight: Tensor) -> Tensor:
    """Return the mean over the rows, which are on the second axis."""
    return (x * weight).sum(1, keepdim=True) / weight.sum(1, keepdim=True)


def spread(residual: Tensor, weight: Tensor) -> Tensor:
    """Estimate the standard deviation from the 90% quantile of the residuals' sizes."""
    is_dense = (weight[:, :_SPREAD_ROWS] > 0).double().mean(1).min() > 0.1
    rows = slice(_SPREAD_ROWS if is_dense else None)
    size, order = residual[:, rows].abs().sort(1)
    running = weight[:, rows].gather(1, order).cumsum(1)
    index = (running < 0.9 * running[:, -1:]).sum(1, keepdim=True)
    return (size.gather(1, index) / 1.645).clamp(min=MIN_SCALE)


def design_effect(x: Tensor, weight: Tensor, group: Tensor | None) -> Tensor:
    """Return how many times the variance of a weighted sum of x grows by its groups (Kish)."""
    terms = weight * (x - weighted_mean(x, weight))
    if group is None:
        return torch.ones_like(terms[:, :1])
    totals = terms.new_zeros(len(x), int(group.max()) + 1).index_add_(1, group, terms)
    return (totals.square().sum(1, True) / (terms.square().sum(1, True) + 1e-300)).clamp(min=1)


def _discount(x: Tensor, limit: Tensor | float) -> Tensor:
    return (x / limit).square().clamp(min=1).reciprocal()


def _left_out_by_group(
    design: Tensor, inverse: Tensor, error: Tensor, weight: Tensor, group: Tensor
) -> Tensor:
    """Approximate ``(I - H)^-1 e`` in each group by ``e + H e / (1 - h)``.

    Here h is the Rayleigh quotient of the group's hat matrix H. That is exact where the group's
    rows have the same features, and so for a single row.
    """

    def total(x: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-1], int(group.max()) + 1).index_add_(-1, group, x)

    pull = (design * (inverse @ total(design * (weight * error)[:, None]))[..., group]).sum(1)
    leverage = total(weight * pull.square()) / (total(weight * pull * error) + 1e-300)
    return error + pull / (1 - leverage[:, group]).clamp(min=1e-9)
