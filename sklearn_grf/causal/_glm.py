"""Ridge-penalised generalised linear models with canonical links, fitted by quasi-likelihood."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, xlogy

_MAX_STEPS = 50
# Newton's method stops once a step could gain less than this share of one row's deviance.
_TOLERANCE = 1e-4
# Logits and logarithms are clipped here, so that no variance is zero and no mean overflows.
_MAX_PREDICTOR = 30.0
# This share of the diagonal lets a Cholesky factorisation through collinear columns.
_JITTER = 1e-11


def mean_of(predictor: NDArray, link: str) -> NDArray:
    """Invert the link, which is "identity", "logit" or "log"."""
    if link == "identity":
        return predictor
    predictor = predictor.clip(-_MAX_PREDICTOR, _MAX_PREDICTOR)
    return expit(predictor) if link == "logit" else np.exp(predictor)


def slope_at(mean: NDArray, link: str) -> NDArray:
    """Return the derivative of the mean in the predictor, which is also the variance function."""
    if link == "identity":
        return np.ones_like(mean)
    return mean * (1 - mean) if link == "logit" else mean


def deviance(target: NDArray, mean: NDArray, link: str) -> NDArray:
    """Return each row's Gaussian, binomial or Poisson deviance."""
    if link == "identity":
        return (target - mean) ** 2
    rest = xlogy(1 - target, (1 - target) / (1 - mean)) if link == "logit" else mean - target
    return 2 * (xlogy(target, target / mean) + rest)


def gram(design: NDArray, weight: NDArray) -> NDArray:
    """Return ``design.T @ diag(weight) @ design``."""
    rooted = design * np.sqrt(weight, dtype=design.dtype)[:, None]
    return rooted.T @ rooted


def solve(matrix: NDArray, right: NDArray) -> NDArray:
    """Solve a positive semi-definite system."""
    lifted = matrix + np.diag(_JITTER * matrix.diagonal() + np.finfo(float).tiny)
    return cho_solve(cho_factor(lifted, check_finite=False), right, check_finite=False)


@dataclass(frozen=True)
class GLM:
    """A fit, with what tests and standard errors need of it.

    Parameters
    ----------
    coef : ndarray of shape (n_columns,)
    mean : ndarray of shape (n_rows,)
    score : ndarray of shape (n_rows,)
        Each row's weight times its residual.
    curvature : ndarray of shape (n_rows,)
        Each row's weight times its variance function.
    information : ndarray of shape (n_columns, n_columns)
        The Gram matrix under those weights, without the penalty.
    inverse : ndarray of shape (n_columns, n_columns)
        Its inverse, with the penalty.
    dispersion : float
        The ratio of the target's variance to the variance function.
    """

    coef: NDArray
    mean: NDArray
    score: NDArray
    curvature: NDArray
    information: NDArray
    inverse: NDArray
    dispersion: float


def fit_glm(
    design: NDArray,
    target: NDArray,
    weight: NDArray,
    link: str,
    penalty: NDArray,
    start: NDArray | None = None,
) -> GLM:
    """Minimise ``weight @ deviance + penalty @ coef**2``, from the predictor `start` if given."""

    def loss(coef: NDArray) -> float:
        return weight @ deviance(target, mean_of(design @ coef, link), link) + penalty @ coef**2

    coef = np.zeros(design.shape[1])
    predictor, lowest = np.zeros(len(design)) if start is None else start, loss(coef)
    for step in range(_MAX_STEPS):
        mean = mean_of(predictor, link)
        curvature = weight * slope_at(mean, link)
        information = gram(design, curvature)
        working = curvature * predictor + weight * (target - mean)
        move = solve(information + np.diag(penalty), design.T @ working) - coef
        while (reached := loss(coef + move)) > lowest and np.abs(move).max() > _TOLERANCE:
            move /= 2
        gain, coef, lowest = lowest - reached, coef + move, reached
        predictor = design @ coef
        if link == "identity" or (step and gain * weight.sum() <= _TOLERANCE * lowest):
            break

    mean = mean_of(predictor, link)
    inverse = solve(information + np.diag(penalty), np.eye(len(coef)))
    score, dispersion = weight * (target - mean), 1.0
    if link != "logit":
        unspent = 1 - (inverse * information).sum() / np.count_nonzero(weight)
        dispersion = score @ (target - mean) / curvature.sum() / max(unspent, 1 / len(mean))
    return GLM(coef, mean, score, curvature, information, inverse, dispersion)
