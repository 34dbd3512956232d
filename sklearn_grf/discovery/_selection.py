"""Least squares on the few among many terms that earn their cost."""

import numpy as np
from numpy.typing import NDArray

# No regression has more terms than this, or fewer rows for each.
_MAX_TERMS = 60
_ROWS_PER_TERM = 8
# In single precision, a term with less than this share of its own is a copy of the others.
_COLLINEAR = 3e-5


def least_squares(terms: NDArray, y: NDArray, weight: NDArray) -> NDArray:
    """Return the coefficients of terms that may be collinear."""
    return np.linalg.solve(*normal_equations(terms, y, weight)).astype(np.float32)


def normal_equations(terms: NDArray, y: NDArray, weight: NDArray) -> tuple[NDArray, NDArray]:
    """Return X'WX, with a ridge for collinear terms, and X'Wy."""
    root = np.sqrt(weight, dtype=np.float64)
    terms = terms * root
    gram = terms @ terms.T
    gram.flat[:: len(gram) + 1] += 1e-9 * gram.diagonal() + 1e-12
    return gram, terms @ (y * root)


def forward(
    terms: NDArray, y: NDArray, costs: NDArray, n_kept: int, n_rows: float | None
) -> NDArray:
    """Add terms while one earns half its cost, since some pay only once another has joined."""
    limit = n_kept + int(min(_MAX_TERMS, len(y) // _ROWS_PER_TERM))
    basis = np.empty((limit, len(y)), np.float32)
    left = np.einsum("ij,ij->i", terms, terms)
    floor, residual = _COLLINEAR * left + 1e-20, y.copy()
    chosen: list[int] = []
    covariance, exact_at = left, np.inf
    for step in range(limit):
        if step < n_kept:
            best = step
            if left[best] <= floor[best]:
                continue
        else:
            # Updates lose digits as the residual shrinks, so they are renewed now and then.
            if (squares := residual @ residual) < exact_at / 100:
                covariance, exact_at = terms @ residual, squares
            gain = covariance**2 / (np.maximum(left, floor) * costs) * (left > floor)
            best = int(gain.argmax())
            if gain[best] <= (1 if n_rows is None else squares / n_rows):
                break
        earlier = basis[: len(chosen)]
        new = terms[best] - (earlier @ terms[best]) @ earlier
        new /= np.sqrt(new @ new) + 1e-20
        basis[len(chosen)] = new
        explained, overlap = new @ residual, terms @ new
        residual -= explained * new
        covariance, left = covariance - explained * overlap, left - overlap**2
        left[best] = 0
        chosen.append(best)
    return np.array(chosen, dtype=int)


def backward(
    terms: NDArray, y: NDArray, costs: NDArray, chosen: NDArray, n_kept: int, n_rows: float | None
) -> tuple[NDArray, NDArray]:
    """Drop terms until each earns its whole cost, and return the rest with their coefficients."""
    own = terms[chosen].astype(np.float64)
    gram = own @ own.T
    inverse = np.linalg.inv(gram + np.diag(1e-12 * gram.diagonal()))
    coefficients = inverse @ (own @ y)
    squares = 0.0 if n_rows is None else np.square(y - coefficients @ own).sum()
    is_optional, stays = chosen >= n_kept, np.ones(len(chosen), dtype=bool)
    while (optional := np.flatnonzero(is_optional & stays)).size:
        loss = coefficients[optional] ** 2 / inverse.diagonal()[optional]
        place = (loss / costs[chosen[optional]]).argmin()
        worst = optional[place]
        if loss[place] > 2 * costs[chosen[worst]] * (1 if n_rows is None else squares / n_rows):
            break
        column = inverse[worst] / inverse[worst, worst]
        coefficients = coefficients - column * coefficients[worst]
        inverse = inverse - np.outer(column, inverse[worst])
        squares, stays[worst] = squares + loss[place], False
    return chosen[stays], coefficients[stays]
