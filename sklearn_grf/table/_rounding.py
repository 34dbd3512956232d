"""How finely a column was rounded, and the plainest coefficients that stay within that rounding."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

# The relative error of a short calculation. That of float64 also covers files with 15 digits.
_SINGLE, _DOUBLE = 2.5e-7, 1e-13
# Fractions with nine digits or more were cut short by printing, which is an error of storage too.
_PRINTED = 2e-8
# So many values show how a column was stored.
_N_GLANCED = 128
# A value that needs more digits than this was not rounded on purpose.
_MAX_DIGITS = 13
# The denominators that are tried for a coefficient, as in the mean of three or in 5 / 9.
_MAX_DENOMINATOR = 12


def precision(x: NDArray) -> float:
    """Return the relative error of arithmetic on these columns, as they were stored."""
    errors = [_DOUBLE]
    for column in x[:_N_GLANCED].T:
        if _is_single(column):
            errors.append(_SINGLE)
        elif (column % 1).any() and (step := _common_step(column / _units(column))) < _PRINTED:
            errors.append(2 * step)
    return max(errors)


def rounding_steps(y: NDArray) -> NDArray:
    """Return the step that each value was rounded to, in decimals or significant digits, or 0."""
    units, error = _units(y), _SINGLE / 2 if _is_single(y) else 0
    decimals = _common_step(y / units.max(), error) * units.max()
    return np.maximum(decimals, _common_step(y / units, error) * units)


def _is_single(x: NDArray) -> bool:
    """Return whether a column was float32. Small whole numbers leave its last bits empty."""
    single = x.astype(np.float32)
    return bool((single == x).all() and (single.view(np.uint32) % 16).any())


def _units(x: NDArray) -> NDArray:
    """Return the power of ten of each value's first digit. A zero takes the least."""
    sizes = np.abs(x)
    return 10.0 ** np.floor(np.log10(sizes.clip(min=sizes[sizes > 0].min(initial=np.inf))))


def _common_step(y: NDArray, error: float = 0) -> float:
    """Return the greatest decimal of which all values, each below 10, are multiples, or 0."""

    def are_whole(x: NDArray) -> bool:
        return bool((np.abs(x - np.rint(x)) <= 1e-7 + (error + 5e-16) * np.abs(x)).all())

    for scale in 10.0 ** np.arange(_MAX_DIGITS):
        if are_whole(y[:_N_GLANCED] * scale) and are_whole(y * scale):
            return float(np.gcd.reduce(np.rint(y * scale).astype(np.int64)) / scale)
    return 0.0


def least_squares(terms: NDArray, y: NDArray) -> NDArray:
    """Regress y on columns of any scales."""
    scales = np.abs(terms).max(axis=0, initial=np.finfo(float).tiny)
    return np.linalg.lstsq(terms / scales, y)[0] / scales


def plain_coefficients(terms: NDArray, y: NDArray) -> NDArray | None:
    """Return short c with ``|terms @ c - y| <= 1`` in every row, or None if no c achieves that.

    Each coefficient in turn takes its plainest value for which the others can still be chosen.
    Small terms come first, so that needless ones vanish.
    """
    if (coefficients := _feasible(terms, y)) is None:
        return None
    free = np.argsort(np.abs(terms * coefficients).mean(axis=0)).tolist()
    while free:
        k = free.pop(0)
        for value in _plain_values(coefficients[k]):
            rest = _feasible(terms[:, free], y - value * terms[:, k])
            if rest is not None:
                coefficients[k], coefficients[free] = value, rest
                break
        y = y - coefficients[k] * terms[:, k]
    return coefficients


def _plain_values(value: float) -> Iterator[float]:
    """Return approximations of a number, the plainest first."""
    decimals = [float(f"{value:.{digits}g}") for digits in range(1, _MAX_DIGITS)]
    fraction = float(Fraction(value).limit_denominator(_MAX_DENOMINATOR))
    return iter(dict.fromkeys([0.0, *decimals[:2], fraction, *decimals[2:]]))


def _feasible(terms: NDArray, y: NDArray) -> NDArray | None:
    """Return some c with ``|terms @ c - y| <= 1``, or None.

    This is Polya's algorithm: the c that minimises the p-norm of the errors tends to the one that
    minimises their maximum. Each p gets one step of Newton's method. The weighted mean square that
    this step could reach is a lower bound on the least maximum, and so ends a hopeless search.
    """
    coefficients = least_squares(terms, y)
    errors = y - terms @ coefficients
    if np.mean(errors**2) > 1:
        return None
    for power in 3 * 1.2 ** np.arange(60):
        if (worst := np.abs(errors).max()) <= 1:
            return coefficients
        root = (np.abs(errors) / worst) ** (power / 2 - 1)
        rows = root > 1e-8
        weighted, target = terms[rows] * root[rows, None], (errors * root)[rows]
        step = least_squares(weighted, target)
        if np.sum((target - weighted @ step) ** 2) > np.sum(root**2):
            return None
        coefficients = coefficients + step / (power - 1)
        errors = y - terms @ coefficients
    return None
