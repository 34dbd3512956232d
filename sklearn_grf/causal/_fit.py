"""Fit an analysis, and refuse where the rows cannot answer."""

from dataclasses import replace
from itertools import product

import numpy as np

from sklearn_grf.causal._analysis import Analysis, Effects
from sklearn_grf.causal._contrasts import Contrasts
from sklearn_grf.causal._estimate import Estimate
from sklearn_grf.causal._formulas import Models, Roles
from sklearn_grf.causal._identify import Strategy
from sklearn_grf.causal._instruments import MIN_STRENGTH
from sklearn_grf.causal._overlap import MAX_UNSUPPORTED, MIN_ARM, is_determined, smallest_arm
from sklearn_grf.causal._regression import learn_linear
from sklearn_grf.causal._rows import OUTCOME, TREATMENT, Rows, sum_by
from sklearn_grf.causal._sample import Sample
from sklearn_grf.causal._subgroups import Subgroups
from sklearn_grf.graph import list_names
from sklearn_grf.table import Layout

# The flexible fit is kept if it widens no interval by more than this factor.
_AFFORDABLE = 1.1
# Otherwise it is kept if it moves an estimate by the first number of standard errors. Below the
# second that may still be chance, so the interval is widened to reach the plain estimate.
_SUSPECT, _CLEAR = 1.8, 4.0
_NEGLIGIBLE = 1e-9
# The log link must beat the identity by about this many rows' squared error.
_LOG_MARGIN = 4
# Each coefficient of the linear model takes this many rows with an outcome.
_ROWS_PER_COEFFICIENT = 1.5


def fit_analysis(
    layout: Layout,
    rows: Rows,
    strategy: Strategy,
    contrasts: Contrasts,
    population: str,
    seed: int,
) -> tuple[Analysis, Effects]:
    """Estimate the effects from the rows of `read_rows`."""
    covariates, mediators, instruments = (
        tuple(map(layout.labels.index, nodes))
        for nodes in (strategy.covariates, strategy.mediators, strategy.instruments)
    )
    treated = int(contrasts.pairs[0][1]) if rows.n_levels[TREATMENT] else 0
    roles = Roles(strategy.method, covariates, mediators, instruments, population, treated, "")
    _check_size(layout, rows, roles, contrasts.pairs)
    roles = replace(roles, link=_choose_link(rows, roles))
    sample = Sample.of(rows, roles, seed)
    first = next(sample.completed(roles))
    analysis = Analysis(
        sample, roles, Models.learn(first, roles, seed), contrasts, True, np.zeros(1)
    )
    _check_overlap(layout, first, analysis)
    analysis, effects = _choose_fit(analysis, Subgroups(first))
    if (weakness := effects[0]["total"].weakness[0]) * MIN_STRENGTH > 1:
        raise ValueError(
            f"The instrument {list_names(strategy.instruments)} hardly moves "
            f"{layout.labels[TREATMENT]!r}: its F statistic is {1 / weakness:.1f}, and an estimate "
            f"needs {MIN_STRENGTH}. Add rows, or find a stronger instrument."
        )
    return analysis.matched(effects), effects


def _choose_link(rows: Rows, roles: Roles) -> str:
    """Take logits for an event, and logarithms for an amount that they fit better."""
    if rows.n_levels[OUTCOME]:
        return "logit"
    complete = rows[~np.isnan(rows.values[:, [OUTCOME, *roles.inputs]]).any(axis=1)]
    outcome, errors = complete.values[:, OUTCOME], {}
    if np.nanmin(rows.values[:, OUTCOME]) < 0 or len(complete) <= 10 * len(roles.inputs):
        return "identity"
    outcome = outcome / (outcome.mean() or 1)
    for link in ("identity", "log"):
        fitted = learn_linear(complete, outcome, roles.inputs, link).predict(complete.values)
        errors[link] = complete.weight @ (outcome - fitted) ** 2
    return (
        "log"
        if errors["log"] < errors["identity"] * (1 - _LOG_MARGIN / len(outcome))
        else "identity"
    )


def _choose_fit(flexible: Analysis, everyone: Subgroups) -> tuple[Analysis, Effects]:
    """Keep the flexible fit, unless it costs precision and the plain one agrees with it."""
    if flexible.models.is_shrunk:
        return flexible, flexible.effects(everyone)
    plain = replace(flexible, is_flexible=False)
    cost, shift = _compare(plain, flexible)
    if cost <= _AFFORDABLE or shift > _CLEAR:
        return flexible, flexible.effects(everyone)
    if shift <= _SUSPECT:
        return plain, plain.effects(everyone)
    return flexible, [
        {name: own.widened((own.value - other[name].value) / 2) for name, own in effects.items()}
        for effects, other in zip(flexible.effects(everyone), plain.effects(everyone), strict=True)
    ]


def _compare(plain: Analysis, flexible: Analysis) -> tuple[float, float]:
    """Return the greatest ratio of standard errors, and the greatest of Hausman's statistics."""
    cost, shift, group = 1.0, 0.0, plain.sample.rows.group
    for one, other in zip(_first_estimates(plain), _first_estimates(flexible), strict=True):
        narrow, wide, apart = (
            np.linalg.norm(sum_by(group, each.influence)) + _NEGLIGIBLE
            for each in (one, other, other - one)
        )
        cost, shift = max(cost, wide / narrow), max(shift, abs((other - one).value[0]) / apart)
    return cost, shift


def _first_estimates(analysis: Analysis) -> list[Estimate]:
    formulas = next(analysis.formulas())
    return [each for move in analysis.moves for each in formulas.effects(*move).values()]


def _check_size(layout: Layout, rows: Rows, roles: Roles, contrasts: tuple) -> None:
    treatment, outcome = layout.labels[: OUTCOME + 1]
    arms = sorted({int(arm) for pair in contrasts for arm in pair if rows.n_levels[TREATMENT]})
    if (size := smallest_arm(rows, arms, ~np.isnan(rows.values[:, TREATMENT]))) < MIN_ARM:
        raise ValueError(
            f"One side of the comparison of {treatment!r} has only {size} independent row(s) or "
            f"group(s) with a known {outcome!r}, and a standard error needs {MIN_ARM}. Add rows, "
            "or leave a rare category out with contrast=."
        )
    for arm, j in product(arms, roles.inputs):
        if np.isnan(rows.values[rows.values[:, TREATMENT] == arm, j]).all():
            raise ValueError(
                f"{layout.labels[j]!r} is missing in every row of one arm of {treatment!r}, so the "
                "arms cannot be matched on it. Measure it in both, or drop it to make it hidden."
            )
    n_known = round(rows.weight @ ~np.isnan(rows.values[:, OUTCOME]))
    n_coefficients = 1 + sum(max(rows.n_levels[j] - 1, 1) for j in roles.inputs)
    if n_known < _ROWS_PER_COEFFICIENT * n_coefficients:
        raise ValueError(
            f"The effect on {outcome!r} needs {n_coefficients:,} coefficients, too many for "
            f"{n_known:,} effective rows. Add rows, group rare categories, or replace covariates "
            "by a few summaries of them."
        )


def _check_overlap(layout: Layout, rows: Rows, analysis: Analysis) -> None:
    roles, models = analysis.roles, analysis.models
    name = list_names(layout.labels[j] for j in roles.instruments or [TREATMENT])
    for model, columns in (
        (models.propensity, roles.covariates),
        (models.posterior, roles.mediators),
    ):
        if model and is_determined(rows, model.predict(rows.values, rows.group)):
            raise ValueError(
                f"The arms of {name} do not overlap: it can be told from "
                f"{list_names(layout.labels[j] for j in columns)} in nearly every row, so the data "
                'cannot separate their effects. Even population="overlap" needs rows that are '
                "alike but treated differently."
            )
    share = analysis.support(Subgroups(rows))[1][0]
    if share > MAX_UNSUPPORTED:
        other = ', or population="treated" for the treated' * (roles.population == "all")
        raise ValueError(
            f"The arms of {name} do not overlap: {share:.0%} of the population is unlike any row "
            f"of another arm, above the limit of {MAX_UNSUPPORTED:.0%}. Pass "
            f'population="overlap" for the effect where they do overlap{other}.'
        )
