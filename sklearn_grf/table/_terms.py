"""Search a few rows for the monomials of which a column may be a sum.

A monomial is a row of integer exponents, one for each column. The search is stepwise regression
with the risk inflation criterion (Foster and George, 1994): among m candidates, a term is worth
keeping if it explains more than 2 log m times the residual variance. What it proposes is unproven.
"""

from collections.abc import Iterator
from functools import cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

# The exponents of the products and ratios tried first, and of those tried after a near miss.
_SIMPLE = ((-1,), (2,), (1, 1), (1, -1))
_COMPOUND = (*_SIMPLE, (1, -2), (1, 2), (1, 1, 1), (1, 1, -1))
# Only this many columns are multiplied with each other, since their products grow as the cube.
_MAX_FACTORS = 7
# The most terms of a stepwise search. A plain sum may have more.
_MAX_TERMS = 12
# A fit that leaves more than this share of the variance is not near any formula.
_NEAR = 0.03
# Below this share of a vector's squared length, what is left of it is floating-point error.
_NOTHING = 1e-26


def monomials(x: NDArray, exponents: NDArray) -> NDArray:
    """Return the value of each monomial in each row, of shape (n_rows, n_monomials)."""
    values = np.ones((len(exponents), len(x)))
    powers = np.arange(exponents.min(initial=0), exponents.max(initial=0) + 1)
    for column, own in zip(x.T, exponents.T, strict=True):
        values *= np.array([column ** int(power) for power in powers])[own - powers[0]]
    return values.T


def rank_columns(x: NDArray, y: NDArray) -> list[int]:
    """Return x's positions, first those that best explain y as a sum or as a product."""
    if x.shape[1] <= _MAX_FACTORS and not np.isnan(x).any():
        return list(range(x.shape[1]))
    summed = _Regression(x, y).extend([], _MAX_FACTORS, patience=_MAX_FACTORS)[0]
    multiplied = _Regression(*_logs(x, y)).extend([], _MAX_FACTORS, patience=_MAX_FACTORS)[0]
    best = [j for pair in zip(summed, multiplied, strict=False) for j in pair]
    return list(dict.fromkeys([*best, *range(x.shape[1])]))


def unexplained(x: NDArray, y: NDArray) -> NDArray:
    """Return, in any units, what is left of y by a few products and ratios of the columns."""
    terms = np.hstack([x, monomials(x, _products(x.shape[1], _SIMPLE))])
    return _Regression(terms, y).extend([], x.shape[1])[1]


def propose(x: NDArray, y: NDArray) -> Iterator[tuple[list[int], NDArray]]:
    """Yield columns of x and monomials in them that nearly sum to y, with a constant aside.

    The columns come in the order of `rank_columns`, and no value is missing.
    """
    n_rows, n_columns = x.shape
    if n_columns < 0.8 * n_rows and (linear := _Regression(x, y)).share_left() < _NEAR:
        summed = linear.prune(linear.extend([], n_columns, patience=n_columns)[0])
        yield summed, np.eye(len(summed), dtype=int)

    factors = list(range(min(n_columns, _MAX_FACTORS)))
    logs = _Regression(*_logs(x[:, factors], y))
    if logs.share_left() < _NEAR:
        yield factors, np.rint(logs.coefficients()).clip(-4, 4).astype(int)[None]

    for patterns in (_SIMPLE, _COMPOUND):
        products = _products(len(factors), patterns)
        regression = _Regression(np.hstack([x, monomials(x[:, factors], products)]), y)
        chosen, residual = regression.extend([], min(_MAX_TERMS, n_rows // 3))
        if residual @ residual > _NEAR:
            return
        chosen = regression.improve(regression.prune(chosen))
        exponents = np.zeros((len(chosen), n_columns), dtype=int)
        for row, k in zip(exponents, chosen, strict=True):
            if k < n_columns:
                row[k] = 1
            else:
                row[factors] = products[k - n_columns]
        used = list(dict.fromkeys(exponents.nonzero()[1].tolist()))
        yield used, exponents[:, used]
        factors = used[:_MAX_FACTORS]


@cache
def _products(n_columns: int, patterns: tuple[tuple[int, ...], ...]) -> NDArray:
    """Return every monomial whose nonzero exponents follow one of the patterns."""
    rows = [
        tuple(dict(zip(places, pattern, strict=True)).get(j, 0) for j in range(n_columns))
        for pattern in patterns
        for places in permutations(range(n_columns), len(pattern))
    ]
    return np.array(list(dict.fromkeys(rows)), dtype=int)


def _logs(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """Return logarithms of sizes, in which a product is a sum. A product of 0 says nothing."""
    return np.log(np.abs(x[y != 0])), np.log(np.abs(y[y != 0]))


class _Regression:
    """Least squares of y on subsets of the columns of x, with an intercept.

    A value that is not finite counts as its column's mean.
    """

    def __init__(self, x: NDArray, y: NDArray):
        if not (known := np.isfinite(x)).all():
            x = np.where(known, x, x.sum(axis=0, where=known) / known.sum(axis=0).clip(min=1))
        x, centred = x - x.mean(axis=0), y - y.mean()
        lengths, length = np.sqrt(np.einsum("ij,ij->j", x, x)), np.sqrt(centred @ centred) or 1.0
        lengths[~(lengths > 0)] = np.inf
        self.x, self.y, self.units = x / lengths, centred / length, length / lengths
        self.floor = _NOTHING * max((y @ y) / length**2, 1)
        # The logarithm of the factor by which a term must cut the squared error. The 8 makes a
        # needless term rare, rather than just less likely than not.
        self.penalty = (2 * np.log(x.shape[1]) + 8) / len(y)

    def coefficients(self) -> NDArray:
        """Return the coefficients of all columns together."""
        return self._solve() * self.units

    def share_left(self) -> float:
        """Return the share of the variance that all columns together leave."""
        return float(np.sum((self.y - self.x @ self._solve()) ** 2))

    def extend(self, chosen: list[int], limit: int, patience: int = 2) -> tuple[list[int], NDArray]:
        """Add the best term until `patience` in a row gain little, and return the residuals too."""
        chosen, basis = list(chosen), np.empty((len(self.y), limit + len(chosen)), order="F")
        residual, room, misses = self.y, np.ones(self.x.shape[1]), 0
        left = 1.0
        for size in range(max(limit, len(chosen))):
            if size == len(chosen):
                gains = (residual @ self.x) ** 2 / np.where(room > 1e-13, room, np.inf)
                if misses >= patience or left <= self.floor or not gains.max() > 0:
                    break
                # Of terms that are equal but for rounding, the first is the simplest.
                chosen.append(int((gains >= (1 - 1e-9) * gains.max()).argmax()))
                misses = misses + 1 if gains.max() < -np.expm1(-self.penalty) * left else 0
            direction, earlier = self.x[:, chosen[size]], basis[:, :size]
            for _ in range(2):  # once is not enough for terms that are nearly collinear
                direction = direction - earlier @ (direction @ earlier)
            basis[:, size] = direction = direction / np.sqrt(direction @ direction)
            residual = residual - direction * (direction @ residual)
            room -= (direction @ self.x) ** 2
            left = float(residual @ residual)
        return chosen, residual

    def prune(self, chosen: list[int]) -> list[int]:
        """Drop the least useful term for as long as it is not worth its penalty."""
        while len(chosen) > 1:
            q, r = np.linalg.qr(self.x[:, chosen])
            inverse, projected = np.linalg.inv(r), self.y @ q
            left = max(np.sum((self.y - q @ projected) ** 2), self.floor)
            losses = (inverse @ projected) ** 2 / np.sum(inverse**2, axis=1)
            if losses.min() > np.expm1(self.penalty) * left:
                break
            chosen = np.delete(chosen, losses.argmin()).tolist()
        return chosen

    def improve(self, chosen: list[int]) -> list[int]:
        """Replace one term at a time by others, for as long as that lowers the criterion."""
        best, k = self._criterion(chosen), 0
        while k < len(chosen) > 1:
            other = self.prune(self.extend(chosen[:k] + chosen[k + 1 :], len(chosen) + 1)[0])
            if set(other) != set(chosen) and (score := self._criterion(other)) < best - 1e-6:
                chosen, best, k = other, score, 0
            else:
                k += 1
        return chosen

    def _criterion(self, chosen: list[int]) -> float:
        residual = self.extend(chosen, 0)[1]
        return np.log(max(residual @ residual, self.floor)) + self.penalty * len(chosen)

    def _solve(self) -> NDArray:
        ridge = 1e-10 * np.eye(self.x.shape[1])
        return np.linalg.solve(self.x.T @ self.x + ridge, self.y @ self.x)
