"""The back-door, front-door, mediation and instrumental formulas, as regressions.

With mediators M, covariates X and outcome Y, the nested mean of Y under treatment t, with M as it
would be under s, is ``E[E[E[Y | t, M, X] | s, X]]``: a second regression, of the first one's
predictions (Zheng and van der Laan, 2012). The natural direct effect moves t alone. The front door
moves s alone, and leaves t at each row's own value (Pearl, 1995). With an instrument in the
treatment's place, the effect is the quotient of two back-door effects (Frölich, 2007).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._conditional import Conditional
from sklearn_grf.causal._estimate import Estimate, Result
from sklearn_grf.causal._identify import FRONT_DOOR
from sklearn_grf.causal._instruments import UPTAKE
from sklearn_grf.causal._overlap import membership, tilt
from sklearn_grf.causal._regression import Regression, learn
from sklearn_grf.causal._rows import OUTCOME, TREATMENT, Rows, with_value
from sklearn_grf.causal._spare import with_spare_terms
from sklearn_grf.causal._targeting import Balance, Dose, Targeted

# For the front door at a fixed dose, the rows' own doses are taken in this many bins.
_N_BINS = 8


@dataclass(frozen=True)
class Roles:
    """What is asked, of which columns.

    Parameters
    ----------
    method : str
        As in `Strategy`.
    covariates, mediators, instruments : tuple of int
    population : {"all", "treated", "overlap"}
    treated : int
        The arm that "treated" means.
    link : str
        The outcome's.
    """

    method: str
    covariates: tuple[int, ...]
    mediators: tuple[int, ...]
    instruments: tuple[int, ...]
    population: str
    treated: int
    link: str

    @property
    def inputs(self) -> list[int]:
        """The columns that some regression reads."""
        return [TREATMENT, *self.covariates, *self.mediators, *self.instruments]

    def membership(self, propensity: NDArray, rows: Rows) -> NDArray:
        """Return how much each row belongs to the population."""
        return membership(self.population, propensity, rows.values[:, TREATMENT], self.treated)


@dataclass(frozen=True)
class Models:
    """The regressions that a formula needs, each on the covariates and more.

    Parameters
    ----------
    propensity : Conditional
        The treatment.
    response : Regression
        The outcome on the treatment. For the front door, `mediated`'s prediction instead.
    mediated, nested : Regression or None
        The outcome on the treatment and the mediators, and its prediction on the treatment.
    posterior : Conditional or None
        The treatment on the mediators.
    uptake : Regression or None
        The treatment on the instrument.
    """

    propensity: Conditional
    response: Regression
    mediated: Regression | None = None
    nested: Regression | None = None
    posterior: Conditional | None = None
    uptake: Regression | None = None

    @classmethod
    def learn(cls, rows: Rows, roles: Roles, seed: int) -> "Models":
        """Choose and fit the regressions on complete rows."""
        outcome, given = rows.values[:, OUTCOME], [TREATMENT, *roles.covariates]
        propensity = Conditional.learn(rows, TREATMENT, roles.covariates, seed)

        def regress(
            target: NDArray, link: str, treatment: Conditional, more: tuple = ()
        ) -> Regression:
            model = learn(rows, target, [*given, *more], link, seed)
            return with_spare_terms(model, treatment.parts, rows)

        response = None if roles.method == FRONT_DOOR else regress(outcome, roles.link, propensity)
        if response and roles.instruments:
            uptake = regress(rows.values[:, UPTAKE], "identity", propensity)
            return cls(propensity, response, uptake=uptake)
        if response and not roles.mediators:
            return cls(propensity, response)

        posterior = Conditional.learn(rows, TREATMENT, [*roles.covariates, *roles.mediators], seed)
        mediated = regress(outcome, roles.link, posterior, roles.mediators)
        expected = propensity.predict(rows.values, rows.group).T
        mix = enumerate(expected) if rows.n_levels[TREATMENT] else [(expected[0], 1.0)]
        typical = sum(
            share * mediated.predict(with_value(rows.values, TREATMENT, dose), rows.group)
            for dose, share in mix
        )
        nested = regress(np.asarray(typical), "identity", propensity)
        return cls(propensity, response or nested, mediated, nested, posterior)

    @property
    def is_shrunk(self) -> bool:
        """Whether regularisation, or a few hinges of a dose, shape how any effect varies."""
        regressions = (self.response, self.mediated, self.nested, self.uptake)
        is_dose = not self.propensity.n_levels
        return any(
            each.is_shrunk or (is_dose and each.is_bent[TREATMENT]) for each in regressions if each
        )


class Formulas:
    """The means and effects that one complete table gives, in each of some subgroups."""

    def __init__(
        self, rows: Rows, roles: Roles, models: Models, subgroups: NDArray, is_flexible: bool
    ):
        self.rows, self.roles, self.models = rows, roles, models
        expected = models.propensity.predict(rows.values, rows.group)
        outcome, members = rows.values[:, OUTCOME], roles.membership(expected, rows)
        shares = (rows.weight * members)[:, None] * subgroups
        self.shares = shares / np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
        tilts = tilt(roles.population, expected, roles.treated)[:, None]
        bends = models.propensity.bends(rows.values)
        self.balance = Balance(rows, expected, bends, tilts, subgroups, is_flexible)

        self.stages: dict[str, Targeted] = {}
        if roles.method != FRONT_DOOR:
            self.stages["response"] = Targeted(models.response, self.balance, outcome)
        if models.uptake:
            uptake = np.where(np.isnan(outcome), np.nan, rows.values[:, UPTAKE])
            self.stages["uptake"] = Targeted(models.uptake, self.balance, uptake)
        if models.mediated and models.posterior:
            posterior = models.posterior.predict(rows.values, rows.group)
            if rows.n_levels[TREATMENT]:  # by Bayes' rule, the mediators' density under each arm
                tilts = tilts * posterior / expected
            bends = np.hstack([bends, models.posterior.bends(rows.values)])
            balance = Balance(rows, posterior, bends, tilts, subgroups, is_flexible)
            self.stages["mediated"] = Targeted(models.mediated, balance, outcome)

    def mean(self, dose: Dose) -> Estimate:
        """Return the mean outcome, had the population had this dose."""
        if self.roles.method != FRONT_DOOR:
            return self._plain_mean("response", dose)
        if dose.is_shift:
            return self._centred(self._nested(Dose(0, True), dose, self.shares))
        treatment = self.rows.values[:, TREATMENT]
        bins = np.unique(treatment, return_inverse=True)[1]
        if not self.rows.n_levels[TREATMENT] and bins.max() >= _N_BINS:
            bins = np.sort(treatment).searchsorted(treatment) * _N_BINS // len(treatment)
        first, *others = (
            self._nested(Dose(treatment[own].mean()), dose, self.shares * own[:, None])
            for own in bins == np.unique(bins)[:, None]
        )
        return self._centred(sum(others, first))

    def effects(self, start: Dose, end: Dose) -> dict[str, Estimate]:
        """Return the effects of moving from one dose to another, by name."""
        before, after = self.mean(start), self.mean(end)
        effects = {"total": after - before}
        if self.roles.link == "logit" and not start.is_shift and not self.roles.instruments:
            effects["log ratio"] = after.log() - before.log()
        if self.roles.instruments:
            effects["uptake"] = self._plain_mean("uptake", end) - self._plain_mean("uptake", start)
        elif self.roles.mediators and self.roles.method != FRONT_DOOR:
            moved, kept = (self._nested(dose, start, self.shares) for dose in (end, start))
            effects["direct"] = self._centred(moved - kept)
            effects["indirect"] = effects["total"] - effects["direct"]
        return effects

    def result(self, name: str, estimate: Estimate, divisor: Estimate | None = None) -> Result:
        """Attach a variance to the mean or the effect of this name."""
        is_mediated = name in ("direct", "indirect") or self.roles.method == FRONT_DOOR
        noise = self.stages["mediated" if is_mediated else "response"].noise()
        return Result.of(estimate, self.rows, noise, self.roles.link == "logit", divisor)

    def _plain_mean(self, stage: str, dose: Dose) -> Estimate:
        return self._centred(_averaged(self.stages[stage], dose, self.shares))

    def _nested(self, direct: Dose, mediating: Dose, shares: NDArray) -> Estimate:
        assert self.models.nested is not None
        if direct.is_shift:  # the second regression will shift the treatment once more
            direct = Dose(direct.level - mediating.level, True)
        first = self.stages["mediated"]
        outer = _averaged(
            Targeted(self.models.nested, self.balance, first.predict(direct)), mediating, shares
        )
        inner = first.total(direct, outer.gain)
        return Estimate(outer.value, outer.influence + inner.influence, inner.gain)

    def _centred(self, estimate: Estimate) -> Estimate:
        """Allow for the shares' summing to one."""
        return replace(estimate, influence=estimate.influence - self.shares * estimate.value)


def _averaged(stage: Targeted, dose: Dose, shares: NDArray) -> Estimate:
    """Sum the predictions, and add the influence of which rows were sampled."""
    total = stage.total(dose, shares)
    return replace(total, influence=total.influence + shares * stage.predict(dose)[:, None])
