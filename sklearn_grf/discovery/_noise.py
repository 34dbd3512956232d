"""The distribution of a regression's residuals: normal, or of any shape if that pays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._variables import quantiles

# The kernel estimate is made on a grid of asinh(residual / _TAIL), which widens it in the tails.
_TAIL = 1.5
_GRID = np.linspace(-6, 6, 385)
_STEP = _GRID[1] - _GRID[0]
# The kernel's width for 1,000 rows, in mean absolute deviations.
_BANDWIDTH = 0.24
# A free shape costs this times the root of the rows, plus a constant, in nats. On normal residuals
# it then wins about once in ten fits, and by a few nats at most.
_OPTIMISM = 0.45
_SHAPE_COST = 8.0
# Each bin's spacing is averaged over this many shifts.
_OVERLAP = 4


class Noise(NamedTuple):
    """For each residual, the log-density, its negated slope, and the slope of that."""

    log_density: NDArray
    score: NDArray
    curvature: NDArray
    cost: float


def fit_noise(residual: NDArray, weight: NDArray) -> Noise:
    """Return the normal or the free fit, whichever has the higher likelihood after its cost."""
    n_rows, normal = float(weight.sum()), normal_noise(residual, weight)
    free = _free_noise(residual - weight @ residual / n_rows, weight, n_rows)
    return free if weight @ (free.log_density - normal.log_density) > free.cost else normal


def normal_noise(residual: NDArray, weight: NDArray) -> Noise:
    """Fit a normal distribution."""
    n_rows = weight.sum()
    centred = residual - weight @ residual / n_rows
    precision = n_rows / (weight @ centred**2 + 1e-12)
    log_density = (np.log(precision / (2 * np.pi)) - precision * centred**2) / 2
    return Noise(log_density, precision * centred, np.full_like(centred, precision), 0.0)


def _free_noise(centred: NDArray, weight: NDArray, n_rows: float) -> Noise:
    """Estimate the density by kernels, and correct its mean by spacings (Vasicek, 1976).

    A kernel blurs sharp edges. The entropy of its own cumulative probabilities at the residuals
    is the likelihood that it loses so, and is nearly free of bias, as they are nearly uniform.
    """
    unit = _TAIL * weight @ np.abs(centred) / n_rows + 1e-9
    x = centred / unit
    position = (np.arcsinh(x).clip(_GRID[0], _GRID[-2]) - float(_GRID[0])) / float(_STEP)
    cell = position.astype(np.intp)
    within = position - cell
    upper = np.bincount(cell + 1, weight * within, len(_GRID))
    counts = np.bincount(cell, weight * (1 - within), len(_GRID)) + upper

    width = _BANDWIDTH / _TAIL * (n_rows / 1000) ** -0.15 / _STEP
    kernel = np.exp(-0.5 * (np.arange(-int(4 * width), int(4 * width) + 1) / width) ** 2)
    # One row's mass is spread over the whole grid, so that a lone outlier pulls at nothing.
    mass = np.convolve(counts, kernel / kernel.sum(), "same") + 1 / len(_GRID)
    mass /= mass.sum()
    slope = unit * np.cosh(_GRID) * _STEP
    log_density = np.log(mass / slope)
    score = -_derivative(log_density) / slope
    table = np.stack([log_density, score, _derivative(score) / slope, mass.cumsum() - mass / 2])
    below = table.take(cell, axis=1)
    values = (below + (table.take(cell + 1, axis=1) - below) * within).astype(np.float32)

    n_bins = max(2, round(2 * n_rows ** (1 / 3)))
    edges = quantiles(values[3], weight, np.linspace(0, 1, _OVERLAP * n_bins + 1))
    spacings = edges[_OVERLAP:] - edges[:-_OVERLAP]
    entropy = np.log(spacings * n_bins + 1e-3).mean()
    return Noise(
        values[0] - float(entropy), values[1], values[2], _OPTIMISM * n_rows**0.5 + _SHAPE_COST
    )


def _derivative(values: NDArray) -> NDArray:
    result = np.zeros_like(values)
    result[1:-1] = (values[2:] - values[:-2]) / 2
    return result
