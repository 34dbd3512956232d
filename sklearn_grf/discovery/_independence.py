"""Tests of whether a node is independent of another, given the node's parents.

This is the generalised covariance measure (Shah and Peters, 2020). Functions of the node's noise
and functions of the other node are both regressed on the parents, and their residuals should be
uncorrelated. The bias is the product of the two regressions' errors, and so is small if either is.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtri, stdtr

from sklearn_grf.discovery._continuous import Fit
from sklearn_grf.discovery._scores import FlexibleScore
from sklearn_grf.nn.weights import effective_size

_ROWS_PER_TERM = 8
# Residuals are clipped here, in standard deviations, so that their sums are nearly normal.
_CLIP = 4.0
# A function with less than this share of variance of its own says nothing new.
_COLLINEAR = 1e-7
# The shares of the level that go to a linear dependence, the strongest one, and all together.
_SHARES = np.array([0.5, 0.25, 0.25])


class IndependenceTest:
    """Tests one node against others, on the rows in which it and its parents are observed."""

    def __init__(self, score: FlexibleScore, node: int, parents: list[int]) -> None:
        self._score, self._parents, sample = score, parents, score.sample
        self._weight = sample.complete([node, *parents]) * ~sample.intervened[node]
        self._fit = score.fit(node, parents, self._weight)
        self._basis = self._regressors(self._fit)
        # The first residual times each parent shows a node that acts only together with it.
        residuals = _clipped(self._fit.residuals, self._weight)
        mixed = [sample.variables[j].factors[0] * residuals[:1] for j in parents]
        self._noise = _clipped(np.concatenate([residuals, *mixed]), self._weight)

    def p_value(self, other: int, *, thorough: bool = True) -> float:
        """Return the p-value for the independence of `other`.

        If `thorough`, `other` gets a model of its own. That matters where both are nearly the
        same function of the parents, and can only raise the p-value.
        """
        p_value = self._test(other, self._basis)
        if thorough and self._parents:
            own = self._score.fit(other, self._parents, self._weight)
            p_value = max(p_value, self._test(other, self._regressors(self._fit, own)))
        return p_value

    def _regressors(self, *fits: Fit) -> NDArray:
        """Return an orthonormal basis of functions of the parents, times the weights' roots."""
        inputs = [self._score.sample.variables[j] for j in self._parents]
        terms = [np.ones((1, len(self._weight))), *(fit.terms for fit in fits)]
        terms += [each.factors for each in inputs] + [each.curves for each in inputs]
        limit = 1 + int(self._weight.sum() / _ROWS_PER_TERM)
        return _orthonormal(np.concatenate(terms)[:limit] * np.sqrt(self._weight))

    def _test(self, other: int, basis: NDArray) -> float:
        sample, root = self._score.sample, np.sqrt(self._weight)
        rows = sample.observed[other] & (root > 0)
        noise = _orthonormal(self._noise * root, basis)
        factors = _orthonormal(sample.variables[other].factors * root, basis)
        if not (len(noise) and len(factors) and rows.sum() > len(basis) + 2):
            return 1.0
        noise, factors = noise * rows, factors * rows
        covariance = noise @ factors.T
        # A residual's variance falls short of its error's by the leverage.
        slack = np.maximum(1 - np.square(basis).sum(axis=0), 0.05)
        products = noise[:, None] * (factors / (np.sqrt(slack) * sample.weight))
        squares = covariance**2 / (sample.variance_of_sum(products) + 1e-300)
        if sample.is_grouped:
            squares = _for_few_groups(
                squares, effective_size(np.bincount(sample.group, self._weight * rows))
            )
        # That sandwich estimate is far too small for two rare events that happen not to meet.
        pooled = np.outer(np.square(noise).sum(axis=1), np.square(factors).sum(axis=1))
        squares = np.minimum(squares, covariance**2 * slack[rows].sum() / (pooled + 1e-300))
        size = squares.size
        tails = [
            chdtrc(1, squares[0, 0]),
            size * chdtrc(1, squares.max()),
            chdtrc(size, squares.sum()),
        ]
        return float(min(1, *(tails / _SHARES)))


def _for_few_groups(squares: NDArray, n_groups: float) -> NDArray:
    """Turn squared self-normalised sums, which `n_groups` bounds, into chi-squares by a t test."""
    freedom = max(n_groups - 1, 1e-3)
    t = np.sqrt(squares * freedom / np.maximum(n_groups - squares, 1e-2))
    return ndtri(stdtr(freedom, -t)) ** 2


def _clipped(values: NDArray, weight: NDArray) -> NDArray:
    """Draw in the outliers of functions, but not the rare level of a category."""
    share = weight / (weight.sum() + 1e-12)
    centred = values - (values @ share)[:, None]
    limit = np.maximum(_CLIP * np.sqrt(centred**2 @ share), 1)[:, None]
    return centred.clip(-limit, limit)


def _orthonormal(rows: NDArray, basis: NDArray | None = None) -> NDArray:
    """Make rows orthonormal to a basis and to the earlier rows, and drop those that vanish."""
    rows = rows.astype(np.float64)
    floors = _COLLINEAR * np.square(rows).sum(axis=1) + 1e-20
    if basis is not None:
        rows -= (rows @ basis.T) @ basis
    count = 0
    for row, floor in zip(rows, floors, strict=True):
        row = row - (rows[:count] @ row) @ rows[:count]
        if (square := row @ row) > floor:
            rows[count], count = row / np.sqrt(square), count + 1
    return rows[:count]
