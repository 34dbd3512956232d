"""Whom an effect is averaged over, and whether every arm has rows like them."""

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._rows import OUTCOME, TREATMENT, Rows

POPULATIONS = ("all", "treated", "overlap")

#: The share of the population that may have no counterpart in some arm. Above the first the
#: interval allows for the extrapolation, and above the second the effect is refused.
FEW_UNSUPPORTED, MAX_UNSUPPORTED = 0.1, 0.5
#: An arm needs this many independent rows or groups to show its own variance.
MIN_ARM = 3

# Rows less likely to be in an arm than any that is have no counterpart there, if their chance is
# below this share of the usual one, or if the usual one would put this many of their groups in it.
_UNLIKELY, _CONSPICUOUS = 0.03, 40
# The arms are separated if fewer than this share and this number of rows look like another arm's.
_CONTRARY_SHARE, _CONTRARY_ROWS = 0.01, 20
# A dose is determined if less than this share of its variance is left.
_LEFTOVER = 1e-3


def tilt(population: str, propensity: NDArray, treated: int) -> NDArray:
    """Return the population's density relative to the rows', up to a constant (Li et al., 2018)."""
    if population == "all":
        return np.ones(len(propensity))
    return propensity[:, treated] if population == "treated" else 1 / (1 / propensity).sum(axis=1)


def membership(population: str, propensity: NDArray, treatment: NDArray, treated: int) -> NDArray:
    """Return weights whose expectation is the tilt, whatever small error the propensity has."""
    if population == "overlap":
        own = propensity[np.arange(len(treatment)), treatment.astype(int)]
        return (tilt(population, propensity, treated) / own) ** 2
    return (treatment == treated) * 1.0 if population == "treated" else np.ones(len(treatment))


def unsupported(rows: Rows, propensity: NDArray, arms: list[int]) -> NDArray:
    """Mark the rows that lie beyond the rows of some other arm."""
    beyond, treatment = np.zeros(len(rows), dtype=bool), rows.values[:, TREATMENT]
    for arm in arms:
        chance = propensity[:, arm]
        seen = np.sort(chance[(treatment == arm) & ~np.isnan(rows.values[:, OUTCOME])])
        is_unlikely = chance < min(seen[:MIN_ARM].max(initial=0), _UNLIKELY * chance.mean())
        is_below = chance < seen.min(initial=1)
        is_below &= len(np.unique(rows.group[is_below])) * chance.mean() >= _CONSPICUOUS
        beyond |= (is_unlikely | is_below) & (treatment != arm)
    return beyond


def is_determined(rows: Rows, expected: NDArray) -> bool:
    """Return whether the propensity, or the expected dose, all but fixes every row's treatment."""
    treatment = rows.values[:, TREATMENT]
    if not rows.n_levels[TREATMENT]:
        return bool(np.var(treatment - expected[:, 0]) < _LEFTOVER * treatment.var())
    relative = expected / expected.mean(axis=0)
    own = relative[np.arange(len(rows)), treatment.astype(int)]
    is_contrary = (relative >= own[:, None] / 2).sum(axis=1) > 1
    return bool(is_contrary.sum() < min(_CONTRARY_SHARE * len(rows), _CONTRARY_ROWS))


def smallest_arm(rows: Rows, arms: list[int], among: NDArray) -> int:
    """Count the independent groups with a known outcome in the smallest arm, among some rows.

    For a dose, that arm is the rows away from its commonest value.
    """
    among = among & ~np.isnan(rows.values[:, OUTCOME])
    treatment, group = rows.values[among, TREATMENT], rows.group[among]
    if arms:
        return min(len(np.unique(group[treatment == arm])) for arm in arms)
    doses, counts = np.unique(treatment, return_counts=True)
    return len(np.unique(group[treatment != doses[counts.argmax()]])) if len(doses) else 0
