"""The last regression, which is targeted at an effect and gives its influence function.

The outcome's terms are refitted with the covariates hardly shrunk, beside the propensity. That
removes the bias of regularisation where the effect is of the fitted form (Robinson, 1988). The
*flexible* fit also has each arm's inverse propensity as a term. Its score equation is that of
augmented inverse weighting, so the plug-in mean is doubly robust and efficient however the effect
varies (Bang and Robins, 2005; van der Laan and Rubin, 2006). For a dose, splines of the dose and
of its expected value take that place (Hirano and Imbens, 2004).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._estimate import Estimate
from sklearn_grf.causal._glm import GLM, fit_glm, mean_of, slope_at
from sklearn_grf.causal._overlap import MIN_ARM, unsupported
from sklearn_grf.causal._regression import Regression
from sklearn_grf.causal._ridge import lifted
from sklearn_grf.causal._rows import TREATMENT, Rows, with_value
from sklearn_grf.causal._search import FAINT

# A row of greater leverage has shown too little of its noise, so the model's own stands in.
_MAX_LEVERAGE = 0.9
# The penalty on spare terms. They are nearly collinear, which unsettles logits and logarithms.
_SPARE_PENALTY = {"identity": 0.01, "logit": 1.0, "log": 1.0}
# A spline has this many knots, or this power of the rows, and more where a bend was found.
_MIN_KNOTS, _KNOT_GROWTH, _MORE_KNOTS = 4, 0.18, 3


class Dose(NamedTuple):
    """A value of the treatment for all rows, or a shift of each row's own."""

    level: float
    is_shift: bool = False

    def of(self, values: NDArray) -> NDArray:
        """Return each row's treatment."""
        return self.level + (values[:, TREATMENT] if self.is_shift else np.zeros(len(values)))


@dataclass(frozen=True)
class Balance:
    """The terms that target a regression, for each subgroup.

    Parameters
    ----------
    rows : Rows
    expected : ndarray of shape (n_rows, n_levels or 1)
        The propensity of each arm, or the expected dose.
    bends : ndarray of shape (n_rows, n_terms)
        The nonlinear terms of that model (Belloni, Chernozhukov and Hansen, 2014).
    tilts : ndarray of shape (n_rows, n_tilts)
        The density of each population that will be averaged over, relative to the rows', up to a
        constant.
    subgroups : ndarray of bool, of shape (n_rows, n_subgroups)
    is_flexible : bool
    """

    rows: Rows
    expected: NDArray
    bends: NDArray
    tilts: NDArray
    subgroups: NDArray
    is_flexible: bool

    def __call__(self, treatment: NDArray, is_bent: bool) -> NDArray:
        """Return the terms with the treatment set, for a response that is bent in it or not."""
        is_dose = not self.rows.n_levels[TREATMENT]
        terms = self._for_dose(treatment, is_bent) if is_dose else self._for_arms(treatment)
        own = np.column_stack([np.ones(len(treatment)), *terms])
        return (own[:, :, None] * self.subgroups[:, None, :]).reshape(len(own), -1)

    def _for_arms(self, treatment: NDArray) -> list[NDArray]:
        arms = treatment[:, None] == np.arange(self.expected.shape[1])
        terms = [arms[:, 1:], self.expected[:, 1:]]
        if self.is_flexible:
            terms += list(arms * self._inverse_weights)
        return terms

    @cached_property
    def _inverse_weights(self) -> NDArray:
        """Each tilt over each arm's propensity, kept within what that arm's own rows have."""
        rows, usual = self.rows, self.expected.mean(axis=0)
        # The bound of Gruber et al. (2022) for equal arms, and in proportion for others.
        bound = 10 / (len(rows) ** 0.5 * np.log(len(rows)))
        tilts = self.tilts / self.tilts.mean(axis=0)
        weights = tilts.T[:, :, None] / np.maximum(self.expected / usual, bound)
        for arm, own in enumerate(weights.transpose(2, 0, 1)):
            seen = np.sort(own[:, rows.values[:, TREATMENT] == arm], axis=1)
            own[:] = np.minimum(own, seen[:, -MIN_ARM:][:, :1]) if seen.size else 0
            # Where the arm has no rows, no weighting can help: those get the average correction.
            beyond = unsupported(rows, self.expected, [arm])
            own[:, beyond] = own[:, ~beyond].sum(axis=1, keepdims=True) / max((~beyond).sum(), 1)
        return weights

    def _for_dose(self, dose: NDArray, is_bent: bool) -> list[NDArray]:
        expected = self.expected[:, 0]
        terms = [dose, expected]
        if self.is_flexible:
            n_knots = max(_MIN_KNOTS, round(len(dose) ** _KNOT_GROWTH))
            terms += _bends(dose, self.rows.values[:, TREATMENT], n_knots + is_bent * _MORE_KNOTS)
            terms += [*_bends(expected, expected, n_knots - 1), dose * expected]
        return terms


class Targeted:
    """A target's regression on a model's terms, a balance's terms, and spare terms."""

    def __init__(self, model: Regression, balance: Balance, target: NDArray):
        self.model, self.balance, self.rows = model, balance, balance.rows
        self._recent: dict[Dose, NDArray] = {}
        own, (target, self.weight) = self._terms(Dose(0, True)), self.rows.known(target)
        spare = [model.spare(self.rows.values).T] if model.spare else []
        self._design = np.vstack([own.T, balance.bends.T, *spare]).T
        self._n_varying = own.shape[1]
        penalty = np.full(self._design.shape[1], _SPARE_PENALTY[model.link])
        penalty[: self._n_varying] = FAINT[model.link]
        penalty[: len(model.coef)] = lifted(model.penalty, model.kind)
        start = own[:, : len(model.coef)] @ model.coef
        self.fit = fit_glm(self._design, target, self.weight, model.link, penalty, start)
        self.residual = target - self.fit.mean
        self.score = _adjusted_scores(self._design, self.fit, self.rows.group)

    def predict(self, dose: Dose) -> NDArray:
        """Return each row's mean at a dose."""
        varying, fixed = np.split(self.fit.coef, [self._n_varying])
        predictor = self._terms(dose) @ varying + self._design[:, self._n_varying :] @ fixed
        return mean_of(predictor, self.model.link)

    def total(self, dose: Dose, shares: NDArray) -> Estimate:
        """Return ``shares.T @ predict(dose)``, with the influence of the coefficients alone."""
        mean = self.predict(dose)
        slopes = shares * slope_at(mean, self.model.link)[:, None]
        parts = self._terms(dose), self._design[:, self._n_varying :]
        lever = self._design @ (self.fit.inverse @ np.vstack([part.T @ slopes for part in parts]))
        return Estimate(mean @ shares, lever * self.score[:, None], lever * self.weight[:, None])

    def noise(self) -> NDArray:
        """Return the weighted norm of the residuals in each subgroup."""
        return np.sqrt((self.weight * self.residual**2) @ self.balance.subgroups)

    def _terms(self, dose: Dose) -> NDArray:
        """Return the terms that may vary with the treatment. Those of the last dose are kept."""
        if dose not in self._recent:
            treatment = dose.of(self.rows.values)
            own = self.model.design(
                with_value(self.rows.values, TREATMENT, treatment), self.rows.group
            )
            balance = self.balance(treatment, self.model.is_bent[TREATMENT])
            self._recent = {dose: np.vstack([own.T, balance.T]).T}
        return self._recent[dose]


def _bends(x: NDArray, seen: NDArray, n_knots: int) -> list[NDArray]:
    """Return the nonlinear terms of a natural cubic spline with knots at quantiles of `seen`."""
    # Chebyshev's spacing puts knots in the tails, where a slope is hardest to follow.
    levels = (1 - np.cos(np.pi * (np.arange(n_knots) + 0.5) / n_knots)) / 2
    knots, distinct = np.unique(np.quantile(seen, levels, method="nearest")), np.unique(seen)
    if len(knots) < n_knots:  # ties have used up some quantiles
        knots = np.unique(np.quantile(distinct, levels, method="nearest"))
    cubes = (x - knots[:, None]).clip(0) ** 3
    slopes = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return list((slopes[:-1] - slopes[-1:]) / (np.ptp(knots) ** 2 or 1))


def _adjusted_scores(design: NDArray, fit: GLM, group: NDArray) -> NDArray:
    """Undo the shrinking of residuals by the fit: ``(I - H)**-0.5`` within each group.

    This is HC2 for single rows and CR2 for groups (Bell and McCaffrey, 2002).
    """
    root = np.sqrt(fit.curvature)
    values, vectors = np.linalg.eigh(fit.inverse)
    basis = design @ (vectors * np.sqrt(values.clip(0)))
    basis *= root[:, None]
    residual, leverage = fit.score / np.where(root > 0, root, 1), np.vecdot(basis, basis)
    adjusted = residual / np.sqrt(1 - leverage.clip(max=_MAX_LEVERAGE))
    order, size = np.argsort(group, kind="stable"), np.bincount(group)[group]
    for n_members in np.unique(size[size > 1]):
        members = order[size[order] == n_members].reshape(-1, n_members)
        directions, lengths, _ = np.linalg.svd(basis[members], full_matrices=False)
        stretch = (1 - (lengths**2).clip(max=_MAX_LEVERAGE)) ** -0.5 - 1
        along = np.einsum("gmk,gm->gk", directions, residual[members]) * stretch
        adjusted[members] = residual[members] + np.einsum("gmk,gk->gm", directions, along)
    typical = np.copysign(np.sqrt(fit.dispersion), residual)
    return root * np.where(leverage > _MAX_LEVERAGE, typical, adjusted)
