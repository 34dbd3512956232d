"""Multinomial logistic regression for many nodes at once, with a penalty set by the evidence."""

import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from sklearn_grf.nn.nodes._regression import ROWS_PER_COEFFICIENT, Sample

# The penalty's range, as the inverse of a coefficient's prior variance.
_PENALTY_RANGE = (0.02, 1e4)
# On asserted edges it is at most this, which only keeps separable classes finite.
_ASSERTED_PENALTY = 0.25
# Rounds of the evidence's update, and L-BFGS steps in each.
_N_ROUNDS, _N_STEPS = 3, 25
# Rows times features times classes in one step. A larger table is fitted on its first rows.
_MAX_WORK = 3 * 10**7


def fit_logits(
    features: Tensor, code: Tensor, sample: Sample, n_levels: Tensor, offset: Tensor
) -> Tensor:
    """Return intercepts and slopes to add to `offset`, of shape (n_nodes, size, 1 + n_features).

    Parameters
    ----------
    features : Tensor of shape (n_nodes, n_features, n_rows)
    code : Tensor of shape (n_nodes, n_rows)
    sample : Sample
    n_levels : Tensor of shape (n_nodes, 1)
    offset : Tensor of shape (n_nodes, size, n_rows or 1)
    """
    levels = torch.arange(offset.shape[1])[:, None]
    rows = slice(max(_MAX_WORK // (len(levels) * (1 + features.shape[1])), 1000))
    design = torch.cat([torch.ones_like(code)[:, None], features], 1)[..., rows]
    weight, is_level = sample.weight[:, None, rows], levels < n_levels[..., None]
    # Half a row of each category, spread over the table, keeps an unseen one finite.
    count = weight.sum(2, keepdim=True)
    target = ((code[:, None, rows] == levels) + 0.5 * is_level / count) * weight
    weight, offset = target.sum(1, keepdim=True), offset[..., rows] - 30.0 * ~is_level

    expected = (weight * offset.softmax(1)).sum(2, keepdim=True)
    intercept = (target.sum(2, keepdim=True) / expected).log().where(is_level, 0)
    coefficients = torch.nn.functional.pad(intercept, (0, features.shape[1]))
    if not features.shape[1]:
        return coefficients

    centre = (design * weight).sum(2, keepdim=True) / weight.sum(2, keepdim=True)
    centre[:, 0] = 0
    design = design - centre
    spectrum, basis = torch.linalg.eigh((design * weight) @ design.mT)
    is_slope = torch.arange(design.shape[1]) > 0
    n_coefficients = (n_levels[..., None] - 1) * design.any(2).sum(1)[:, None, None]
    is_free = sample.asserted & (count >= ROWS_PER_COEFFICIENT * n_coefficients)
    ceiling = torch.where(is_free, _ASSERTED_PENALTY, _PENALTY_RANGE[1])
    penalty = torch.ones_like(count).minimum(ceiling)

    def curvature() -> Tensor:
        """Approximate each category's Hessian by the eigenvalues of one Gram matrix."""
        p = torch.baddbmm(offset, coefficients, design).softmax(1)
        share = (weight * p * (1 - p)).sum(2, keepdim=True) / count
        return share * spectrum[:, None].clamp(min=0)

    def loss(flat: NDArray, stretch: Tensor) -> tuple[float, NDArray]:
        trial = coefficients + (torch.from_numpy(flat).view_as(stretch) * stretch) @ basis.mT
        log_p, pull = (
            torch.baddbmm(offset, trial, design).log_softmax(1),
            penalty * is_slope * trial,
        )
        gradient = ((weight * log_p.exp() - target) @ design.mT + pull) @ basis * stretch
        return float((pull * trial).sum() / 2 - (target * log_p).sum()), gradient.numpy().ravel()

    for _ in range(_N_ROUNDS):
        stretch = (curvature() + penalty).rsqrt()
        start, options = torch.zeros_like(stretch).numpy().ravel(), {"maxiter": _N_STEPS}
        found = minimize(loss, start, (stretch,), "L-BFGS-B", jac=True, tol=1e-7, options=options)
        coefficients = (
            coefficients + (torch.from_numpy(found.x).view_as(stretch) * stretch) @ basis.mT
        )
        determined = 1 / (1 + penalty / curvature())
        n_determined = determined.sum((1, 2), keepdim=True) * (1 - 1 / n_levels[..., None])
        size = (coefficients * is_slope).square().sum((1, 2), keepdim=True)
        penalty = (n_determined / (size + 1e-12)).clamp(min=_PENALTY_RANGE[0]).minimum(ceiling)
    coefficients[..., :1] -= coefficients @ centre
    return coefficients
