"""An analysis as frames, in the user's names and units."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from sklearn_grf.causal._analysis import Analysis, Effects
from sklearn_grf.causal._contrasts import is_seen, read_doses
from sklearn_grf.causal._estimate import Result
from sklearn_grf.causal._identify import INSTRUMENT, Strategy
from sklearn_grf.causal._rows import OUTCOME, TREATMENT
from sklearn_grf.causal._subgroups import Subgroups
from sklearn_grf.graph import list_names
from sklearn_grf.table import Layout

_N_DOSES, _GRID_ENDS = 25, (0.05, 0.95)
# A log risk ratio has so great a standard error only where an arm has no events, and so no ratio.
_MAX_LOG_ERROR = 4.0
_WHOM = {"all": "on everyone", "treated": "on the treated", "overlap": "where the arms overlap"}


@dataclass(frozen=True)
class Report:
    """A fitted analysis with its names, and its effects on the whole population.

    Parameters
    ----------
    layout : Layout
        Of the analysis's columns.
    strategy : Strategy
    analysis : Analysis
    effects : list of dict
    assumption : str or None
        What the use of an instrument rests on.
    """

    layout: Layout
    strategy: Strategy
    analysis: Analysis
    effects: Effects
    assumption: str | None

    @property
    def contrasts(self) -> list[str]:
        """The name of each contrast."""
        contrasts, names = self.analysis.contrasts, []
        for pair in contrasts.pairs:
            start, end = map(_plain, self.layout.values(TREATMENT, np.array(pair)).tolist())
            names.append(
                f"per unit, {start:g} to {end:g}" if contrasts.is_per_unit else f"{end} vs {start}"
            )
        return names or ["per unit"]

    def summary(self, by: Sequence[int], level: float) -> pd.DataFrame:
        """Return a row for each subgroup, contrast and kind of effect."""
        analysis = self.analysis
        subgroups = Subgroups(analysis.sample.rows, by, analysis.first_rows())
        effects = analysis.effects(subgroups) if by else self.effects
        n_rows, beyond, is_known = analysis.support(subgroups)
        kinds, parts = [name for name in effects[0] if name != "log ratio"], []
        for (contrast, results), kind in product(zip(self.contrasts, effects, strict=True), kinds):
            result = results[kind].where(is_known)
            part = _numbers(result, level).assign(p_value=result.p_value)
            if ratio := results.get("log ratio"):
                part = part.join(_ratios(ratio.where(is_known & (kind == "total")), level))
            estimand = self._estimand(kind, contrast)
            parts.append(
                part.assign(
                    robustness=result.robustness,
                    n_rows=n_rows,
                    extrapolated=beyond,
                    estimand=np.where(is_known, estimand, "none: the arms do not overlap here"),
                    method=self._method(),
                    adjusted_for=", ".join(map(str, self.strategy.covariates)),
                )
            )

        # The index names only what tells the rows apart.
        bins = [self._bins(j, bounds) for j, bounds in zip(by, subgroups.bounds, strict=True)]
        cells = product(range(len(n_rows)), self.contrasts, kinds)
        keys = [(*(own[i] for own in bins), contrast, kind) for i, contrast, kind in cells]
        names = [*(self.layout.labels[j] for j in by), "contrast", "effect"]
        is_shown = [
            *(True for _ in by),
            len(effects) > 1 or len(by) + len(kinds) == 1,
            len(kinds) > 1,
        ]
        shown = compress(zip(zip(*keys, strict=True), names, strict=True), is_shown)
        index = [pd.Index(list(own), name=name) for own, name in shown]
        return pd.concat(parts).sort_index(kind="stable").set_index(index)

    def curve(self, given: Any, level: float) -> pd.DataFrame:
        """Return the mean outcome at some values of the treatment, or at the usual ones."""
        if self.strategy.instruments:
            raise ValueError(
                "An instrument identifies one effect, and no mean outcome at a dose. Use summary()."
            )
        doses = self._doses(given)
        largest = max(np.abs(each["total"].value[0]) for each in self.effects)
        doubt = largest * self.analysis.doubt(Subgroups(self.analysis.sample.rows))
        means = self.analysis.means(doses.tolist())
        table = pd.concat([_numbers(mean.widened(doubt), level) for mean in means])
        if self.analysis.roles.link == "logit":  # an interval of the logit stays within 0 and 1
            risk = table.estimate.clip(1e-9, 1 - 1e-9)
            half = (table.high - table.estimate) / (risk * (1 - risk))
            table = table.assign(low=expit(logit(risk) - half), high=expit(logit(risk) + half))
        labels = self.layout.values(TREATMENT, doses).tolist()
        return table.set_axis(pd.Index(labels, name=self.layout.labels[TREATMENT]))

    def predict(self, frame: pd.DataFrame) -> NDArray:
        """Return each row's expected effect under each contrast."""
        analysis, labels = self.analysis, self.layout.labels
        if self.assumption == "monotonicity":
            raise ValueError(
                "Under monotonicity the effect is that on those whom the instrument moves, and no "
                "row shows whether it is among them. Use summary(by=...), or refit with "
                'assume="constant effect".'
            )
        if self.assumption:
            return np.tile(self.effects[0]["total"].value, (len(frame), 1))
        needed = [labels[j] for j in analysis.predictors]
        if absent := [label for label in needed if label not in frame]:
            raise ValueError(
                f"X has no column for {list_names(absent)}, on which the effect depends."
            )
        numbers = self.layout.read(frame[needed].reindex(columns=labels))
        n_levels = np.array(analysis.sample.rows.n_levels)
        for row, j in np.argwhere((numbers == n_levels) & (n_levels > 0))[:1]:
            raise ValueError(
                f"fit did not see the category {frame[labels[j]].iloc[row]!r} of {labels[j]!r}. "
                "Replace it with NaN to average over the known ones."
            )
        return analysis.predict(numbers)

    def overlap(self) -> pd.DataFrame:
        """Return each row's treatment or instrument, its weight, and what the covariates expect."""
        analysis, sample = self.analysis, self.analysis.sample
        rows = analysis.first_rows()
        given = rows.values[:, TREATMENT]
        expected = analysis.models.propensity.predict(rows.values, rows.group)
        j, *others = analysis.roles.instruments or (TREATMENT,)
        name = ", ".join(str(self.layout.labels[i]) for i in (j, *others))
        if analysis.arms:
            names = [f"P({name} = {_plain(arm)})" for arm in self.layout.categories[j] or ()]
            arms = pd.Categorical.from_codes(given.astype(int), self.layout.categories[j])
            table = pd.DataFrame(expected, columns=names).assign(given=arms)
        else:
            centre, scale = (0, 1) if others else (sample.centre[j], sample.scale[j])
            numbers = centre + scale * np.column_stack([expected, given])
            table = pd.DataFrame(numbers, columns=[f"expected {name}", "given"])
        return table.assign(weight=rows.weight).rename_axis(columns=name)

    def _doses(self, given: Any) -> NDArray:
        """Return the given values as numbers; or the arms, the few doses, or a grid."""
        sample, arms = self.analysis.sample, self.analysis.arms
        seen = sample.numbers(TREATMENT, sample.rows.values[:, TREATMENT])
        seen = seen[~np.isnan(seen)]
        if given is not None:
            doses = read_doses(self.layout, seen, given, "doses")
            if arms and not np.isin(doses, arms).all():
                raise ValueError("doses names a category that contrast leaves out. Refit with it.")
            return doses
        if arms or len(np.unique(seen)) <= _N_DOSES:
            return np.unique(arms or seen).astype(float)
        low, high = np.quantile(seen, _GRID_ENDS)
        grid = np.linspace(low, high, _N_DOSES)
        return grid[is_seen(grid, seen)]

    def _bins(self, j: int, bounds: NDArray) -> list:
        """Name the subgroups of a column by their value, or by the interval that they span."""
        bounds = self.analysis.sample.numbers(j, bounds)
        if self.layout.categories[j] is not None:
            return self.layout.values(j, bounds[:, 0]).tolist()
        if not (bounds[:, 0] < bounds[:, 1]).any():
            return [_plain(value) for value in bounds[:, 0].tolist()]
        return [
            None if np.isnan(low) else pd.Interval(_plain(low), _plain(high), closed="both")
            for low, high in bounds.tolist()
        ]

    def _estimand(self, name: str, contrast: str) -> str:
        treatment, outcome = self.layout.labels[: OUTCOME + 1]
        if classes := self.layout.categories[OUTCOME]:
            outcome = f"P({outcome} = {_plain(classes[1])})"
        whom = _WHOM[self.analysis.roles.population]
        if self.assumption == "monotonicity":
            whom = "on those whom the instrument moves" + f", {whom}" * (whom != _WHOM["all"])
        kind = "average" if name == "total" else f"natural {name}"
        return f"{kind} effect of {treatment} ({contrast}) on {outcome}, {whom}"

    def _method(self) -> str:
        strategy = self.strategy
        if strategy.method == INSTRUMENT:
            names = ", ".join(map(str, strategy.instruments))
            return f"instrument {names}, assuming {self.assumption}"
        through = ", ".join(map(str, strategy.mediators))
        return f"{strategy.method}, mediated by {through}" if through else strategy.method


def _numbers(result: Result, level: float) -> pd.DataFrame:
    low, high = result.interval(level)
    columns = {
        "estimate": result.value,
        "std_error": result.variance**0.5,
        "low": low,
        "high": high,
    }
    return pd.DataFrame(columns)


def _ratios(log_ratio: Result, level: float) -> pd.DataFrame:
    log_ratio = log_ratio.where(log_ratio.variance < _MAX_LOG_ERROR**2)
    ends = np.column_stack([log_ratio.value, *log_ratio.interval(level)])
    return pd.DataFrame(np.exp(ends), columns=["risk_ratio", "risk_ratio_low", "risk_ratio_high"])


def _plain(value: Any) -> Any:
    """Drop the point of a whole number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
