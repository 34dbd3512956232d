"""Terms that are shaped to a response: products, steps along a direction, and level means."""

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._selection import least_squares
from sklearn_grf.discovery._variables import Variable, steps

# The products that correlate most with the residuals are the only ones that are tried.
_N_PRODUCTS = 24
# Projection pursuit ends after this many steps, or at one that turns the direction by less.
_N_PURSUIT_STEPS = 3
_SETTLED = 0.1


def find_products(
    parents: list[Variable], residual: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the most promising products of two parents' factors, and their owners."""
    factors = np.concatenate([each.factors for each in parents])
    owner = np.repeat(np.arange(len(parents)), [len(each.factors) for each in parents])
    squares = factors**2
    gain = ((factors * (weight * residual)) @ factors.T) ** 2
    gain /= (squares * weight) @ squares.T + 1e-20
    first, second = np.nonzero(owner[:, None] < owner)
    best = np.argsort(-gain[first, second], kind="stable")[:_N_PRODUCTS]
    pairs = np.array([first[best], second[best]])
    return factors[pairs[0]] * factors[pairs[1]], owner[pairs]


def find_ridges(lines: NDArray, y: NDArray, weight: NDArray) -> NDArray:
    """Return steps along w, for the model y = g(w'x), which is fitted by Gauss-Newton."""
    if len(lines) < 2:
        return lines[:0]
    one = np.ones_like(lines[:1])
    direction = least_squares(np.concatenate([one, lines]), y, weight)[1:]
    for _ in range(_N_PURSUIT_STEPS):
        direction /= np.linalg.norm(direction) + 1e-20
        index = direction @ lines
        ridges, widths = steps(index, weight)
        basis = np.concatenate([one, index[None], ridges])
        curve = least_squares(basis, y, weight)
        slope = curve[1] + (curve[2:] / widths) @ (1 - ridges**2)
        moving = np.delete(np.arange(len(lines)), np.abs(direction).argmax())
        change = least_squares(np.concatenate([basis, slope * lines[moving]]), y, weight)
        direction[moving] += change[len(basis) :].clip(-1, 1)
        if np.abs(change[len(basis) :]).max() < _SETTLED:
            break
    return steps(direction @ lines, weight)[0]


def level_means(codes: NDArray, residual: NDArray, weight: NDArray) -> tuple[NDArray, float]:
    """Return each level's mean as a random effect, and the effects' cost in nats.

    Many small differences between many levels pay together, though none would alone.
    """
    totals = np.bincount(codes, weight)
    means = np.bincount(codes, weight * residual) / (totals + 1e-12)
    n_levels = np.count_nonzero(totals)
    spare = max(int(np.count_nonzero(weight) - n_levels), 1)
    within = weight @ (residual - means[codes]) ** 2 / spare + 1e-12
    between = max(totals @ means**2 - n_levels * within, 0) / totals.sum()
    ratio = totals * between / within
    kept = ratio / (1 + ratio)
    return (kept * means).astype(np.float32)[codes], float(np.sum(np.log1p(ratio) + kept)) / 2
