"""A fitted analysis: the rows, their imputations and the models, which answer every question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics.pairwise import nan_euclidean_distances

from sklearn_grf.causal._contrasts import Contrasts
from sklearn_grf.causal._estimate import Result
from sklearn_grf.causal._formulas import Formulas, Models, Roles
from sklearn_grf.causal._overlap import (
    FEW_UNSUPPORTED,
    MAX_UNSUPPORTED,
    MIN_ARM,
    smallest_arm,
    unsupported,
)
from sklearn_grf.causal._rows import OUTCOME, TREATMENT, Rows, with_value
from sklearn_grf.causal._sample import Sample
from sklearn_grf.causal._subgroups import Subgroups
from sklearn_grf.causal._targeting import Dose

#: For each contrast, the results by name: "total", and any "direct", "indirect" or "log ratio".
Effects = list[dict[str, Result]]

# A slope is taken between doses this many standard deviations to either side of a row's own.
_STEP = 0.05
# A new row's missing values are borrowed from its nearest neighbours among some training rows.
_N_NEIGHBOURS, _N_DONORS = 16, 2000
_CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class Analysis:
    """What `fit` has learnt. Doses, rows and results are in the user's units.

    Parameters
    ----------
    sample : Sample
    roles : Roles
    models : Models
    contrasts : Contrasts
    is_flexible : bool
        Whether the last regression lets the effect vary with the propensity.
    shift : ndarray of shape (n_contrasts,)
        What is added to the outcome model's effect on each row.
    """

    sample: Sample
    roles: Roles
    models: Models
    contrasts: Contrasts
    is_flexible: bool
    shift: NDArray

    @property
    def arms(self) -> list[int]:
        """The compared categories of the treatment, or of its instrument; none for a dose."""
        if not self.models.propensity.n_levels:
            return []
        return sorted({int(dose.level) for move in self.moves for dose in move})

    @property
    def predictors(self) -> list[int]:
        """The columns that a row's effect depends on."""
        return [*self.roles.covariates, *([] if self.contrasts.pairs else [TREATMENT])]

    @property
    def moves(self) -> list[tuple[Dose, Dose]]:
        """The contrasts in the treatment's standardised column."""
        if self.roles.instruments and self.models.propensity.n_levels:
            return [(Dose(0), Dose(1))]
        if self.roles.instruments or not self.contrasts.pairs:
            return [(Dose(-_STEP, True), Dose(_STEP, True))]
        return [(self._dose(start), self._dose(end)) for start, end in self.contrasts.pairs]

    def first_rows(self) -> Rows:
        """Return the rows under the first imputation, on which the models were chosen."""
        return next(self.sample.completed(self.roles))

    def formulas(self, subgroups: Subgroups | None = None) -> Iterator[Formulas]:
        """Yield the formulas on each completed table."""
        for rows in self.sample.completed(self.roles):
            members = subgroups(rows.values) if subgroups else np.ones((len(rows), 1), dtype=bool)
            yield Formulas(rows, self.roles, self.models, members, self.is_flexible)

    def effects(self, subgroups: Subgroups) -> Effects:
        """Return the effects in each subgroup, pooled over the imputations."""
        draws = [[self._effects(f, *move) for move in self.moves] for f in self.formulas(subgroups)]
        doubt, effects = self.doubt(subgroups), []
        for results in zip(*draws, strict=True):
            pooled = {name: Result.pooled([each[name] for each in results]) for name in results[0]}
            effects.append({name: own.widened(doubt * own.value) for name, own in pooled.items()})
        return effects

    def doubt(self, subgroups: Subgroups) -> NDArray:
        """Return the relative error that extrapolation adds to an effect.

        Where an arm has no rows, the effect may be anything from none to twice the estimate.
        """
        share = self.support(subgroups)[1]
        return share / 2 * (share > FEW_UNSUPPORTED)

    def support(self, subgroups: Subgroups) -> tuple[NDArray, NDArray, NDArray]:
        """Return each subgroup's rows, its share beyond an arm, and whether it can be answered."""
        rows = self.first_rows()
        members, weight = subgroups(rows.values), rows.weight
        propensity = self.models.propensity.predict(rows.values, rows.group)
        weight = weight * self.roles.membership(propensity, rows)
        beyond = unsupported(rows, propensity, self.arms) * (self.roles.population != "overlap")
        share = (weight * beyond) @ members / np.maximum(weight @ members, 1e-300)
        sizes = np.array([smallest_arm(rows, self.arms, among) for among in members.T])
        return members.sum(axis=0), share, (share <= MAX_UNSUPPORTED) & (sizes >= MIN_ARM)

    def means(self, doses: Sequence[float]) -> list[Result]:
        """Return the mean outcome under each dose."""
        draws = [
            [formulas.result("mean", formulas.mean(self._dose(dose))) for dose in doses]
            for formulas in replace(self, is_flexible=self.is_flexible or not self.arms).formulas()
        ]
        units = self.sample.scale[OUTCOME], self.sample.centre[OUTCOME]
        return [Result.pooled(own).in_units(*units) for own in zip(*draws, strict=True)]

    def predict(self, numbers: NDArray) -> NDArray:
        """Return the outcome model's effect on each row, with a column for each contrast."""
        parts = np.array_split(numbers, -(-len(numbers) // _CHUNK_ROWS))
        effects = [self._predict((part - self.sample.centre) / self.sample.scale) for part in parts]
        return np.vstack(effects) * self._unit + self.shift

    def matched(self, effects: Effects) -> "Analysis":
        """Shift the predictions, so that over the population their mean is the estimate."""
        rows = self.first_rows()
        propensity = self.models.propensity.predict(rows.values, rows.group)
        members = self.roles.membership(propensity, rows)
        mean = np.average(self._contrast(rows.values), 0, rows.weight * members) * self._unit
        return replace(self, shift=np.array([each["total"].value[0] for each in effects]) - mean)

    def _dose(self, number: float) -> Dose:
        return Dose((number - self.sample.centre[TREATMENT]) / self.sample.scale[TREATMENT])

    @property
    def _unit(self) -> float:
        """What turns a difference of standardised means into the effect."""
        outcome, treatment = self.sample.scale[[OUTCOME, TREATMENT]]
        start, end = (*self.contrasts.pairs, (0, 1))[0]
        if self.roles.instruments:
            return outcome / treatment * (end - start)
        if not self.contrasts.is_per_unit:
            return outcome
        return outcome / (end - start if self.contrasts.pairs else 2 * _STEP * treatment)

    def _effects(self, formulas: Formulas, start: Dose, end: Dose) -> dict[str, Result]:
        effects = formulas.effects(start, end)
        divisor, units = effects.pop("uptake", None), {"log ratio": 1.0}
        return {
            name: formulas.result(name, each, divisor).in_units(units.get(name, self._unit))
            for name, each in effects.items()
        }

    def _predict(self, values: NDArray) -> NDArray:
        read = self.predictors
        effects, lacking = self._contrast(values), np.isnan(values[:, read]).any(axis=1)
        if lacking.any():
            donors, values = self.first_rows().values[:_N_DONORS], values[lacking]
            distances = np.nan_to_num(nan_euclidean_distances(values[:, read], donors[:, read]))
            nearest = distances.argsort(axis=1, kind="stable")[:, :_N_NEIGHBOURS].T
            filled = (np.where(np.isnan(values), donors[each], values) for each in nearest)
            effects[lacking] = np.mean([self._contrast(each) for each in filled], axis=0)
        return effects

    def _contrast(self, values: NDArray) -> NDArray:
        def mean(dose: Dose) -> NDArray:
            return self.models.response.predict(with_value(values, TREATMENT, dose.of(values)))

        return np.column_stack([mean(end) - mean(start) for start, end in self.moves])
