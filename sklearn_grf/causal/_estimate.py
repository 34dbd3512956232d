"""Estimates with their influence functions, and the standard errors and intervals that follow."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from sklearn_grf.causal._rows import Rows, sum_by

_TINY = 1e-150
# Rounding and the faint penalties leave an error of about this many standard deviations.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Estimate:
    """One quantity in each subgroup, to first order in the rows.

    Parameters
    ----------
    value : ndarray of shape (n_subgroups,)
    influence : ndarray of shape (n_rows, n_subgroups)
        The error is the sum of these over the rows.
    gain : ndarray of shape (n_rows, n_subgroups)
        The value's derivative in each row's outcome.
    """

    value: NDArray
    influence: NDArray
    gain: NDArray

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value + other.value, self.influence + other.influence, self.gain + other.gain
        )

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1.0

    def __mul__(self, factor: NDArray | float) -> "Estimate":
        return Estimate(self.value * factor, self.influence * factor, self.gain * factor)

    def log(self) -> "Estimate":
        """Take the logarithm, by the delta method."""
        value = np.maximum(self.value, 1e-12)
        return Estimate(np.log(value), self.influence / value, self.gain / value)


@dataclass(frozen=True)
class Result:
    """What is reported of an estimate. Each field has one number for each subgroup.

    Parameters
    ----------
    value, variance : ndarray
    dof : ndarray
        The degrees of freedom of the variance.
    bias : ndarray
        The most that a hidden cause can shift the value, if it explains shares ``a`` of the
        outcome's and ``b`` of the treatment's leftover variance, over ``sqrt(a b / (1 - b))``
        (Cinelli and Hazlett, 2020; Chernozhukov et al., 2022).
    weakness, coupling : ndarray
        For a quotient, the relative variance of its denominator, and the covariance of the value
        with that relative error. Otherwise zero.
    """

    value: NDArray
    variance: NDArray
    dof: NDArray
    bias: NDArray
    weakness: NDArray
    coupling: NDArray

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        rows: Rows,
        noise: NDArray,
        is_binary: bool,
        denominator: Estimate | None = None,
    ) -> "Result":
        """Sum the influence within groups. `noise` is the outcome's residual norm by subgroup."""
        value, influence, gain = estimate.value, estimate.influence, estimate.gain
        relative = np.zeros((1, len(value)))
        if denominator is not None:
            divisor = np.where(denominator.value == 0, _TINY**0.25, denominator.value)
            value, gain = value / divisor, gain / divisor
            influence = (influence - value * denominator.influence) / divisor
            relative = sum_by(rows.group, denominator.influence) / divisor
        errors, loads = sum_by(rows.group, influence), sum_by(rows.group, gain**2)
        variance = (errors**2).sum(axis=0) + _ROUNDING**2
        # Satterthwaite's degrees of freedom, from the design and from the errors' own kurtosis.
        dof = np.minimum(_effective_count(loads) - 1, 3 * _effective_count(errors**2)).clip(1)
        if is_binary:  # one more event, in the manner of Agresti and Caffo (2000)
            variance = variance + (gain**4).sum(axis=0) / (loads.sum(axis=0) + _TINY)
        bias = noise * np.sqrt((gain**2 / rows.weight[:, None]).sum(axis=0))
        weakness, coupling = (relative**2).sum(axis=0), (errors * relative).sum(axis=0)
        return cls(value, variance, dof, bias, weakness, coupling)

    @classmethod
    def pooled(cls, results: Sequence["Result"]) -> "Result":
        """Combine the results of several imputations, by Rubin's rules."""
        if (count := len(results)) == 1:
            return results[0]
        stacks = {f.name: np.array([getattr(r, f.name) for r in results]) for f in fields(cls)}
        means = {name: stack.mean(axis=0) for name, stack in stacks.items()}
        within, between = means["variance"], (1 + 1 / count) * stacks["value"].var(axis=0, ddof=1)
        spread = within**2 / means["dof"] + between**2 / (count - 1) + _TINY
        dof = ((within + between) ** 2 / spread).clip(1)
        return cls(**means | {"variance": within + between, "dof": dof})

    def in_units(self, scale: float, origin: float = 0.0) -> "Result":
        """Return the result for ``origin + scale * value``."""
        return Result(
            origin + scale * self.value,
            scale**2 * self.variance,
            self.dof,
            abs(scale) * self.bias,
            self.weakness,
            scale * self.coupling,
        )

    def widened(self, spread: NDArray) -> "Result":
        """Allow for a further error of this standard deviation."""
        return replace(self, variance=self.variance + spread**2)

    def where(self, is_known: NDArray) -> "Result":
        """Make the other subgroups NaN."""
        return Result(*(np.where(is_known, getattr(self, f.name), np.nan) for f in fields(self)))

    def interval(self, level: float) -> tuple[NDArray, NDArray]:
        """Return Fieller's interval, which for anything but a quotient is Student's.

        It holds the values at a distance d below the estimate for which
        ``d**2 <= t**2 * (variance + 2 * d * coupling + d**2 * weakness)``.
        """
        square = stdtrit(self.dof, (1 + level) / 2) ** 2
        lead, tilt = 1 - square * self.weakness, square * self.coupling
        with np.errstate(invalid="ignore", divide="ignore"):
            middle = self.value - tilt / lead
            half = np.sqrt(tilt**2 + lead * square * self.variance) / lead
        return np.where(lead <= 0, -np.inf, middle - half), np.where(
            lead <= 0, np.inf, middle + half
        )

    @property
    def p_value(self) -> NDArray:
        """The two-sided p-value of zero, which agrees with the interval."""
        variance = self.variance + 2 * self.value * self.coupling + self.value**2 * self.weakness
        return 2 * stdtr(self.dof, -np.abs(self.value) / np.sqrt(np.maximum(variance, _TINY)))

    @property
    def robustness(self) -> NDArray:
        """The share of both leftover variances that a hidden cause needs, to make the value 0."""
        ratio = np.abs(self.value) / (self.bias + _TINY)
        return 2 * ratio / (ratio + np.hypot(ratio, 2))


def _effective_count(sizes: NDArray) -> NDArray:
    shares = sizes / (sizes.sum(axis=0) + _TINY)
    return 1 / ((shares**2).sum(axis=0) + 1e-12)
