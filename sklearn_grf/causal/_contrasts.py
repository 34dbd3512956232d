"""Read the values of the treatment that a user names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.causal._identify import Strategy
from sklearn_grf.causal._rows import TREATMENT
from sklearn_grf.graph import list_names
from sklearn_grf.table import Layout

# No dose is interpolated across a gap of this share of the range.
_WIDE_GAP = 0.2
# A dose of which one value has this share of the rows has no derivative there to average. Its slope
# is taken between that value and these quantiles of the others.
_POINT_MASS, _SECANT = 0.2, (0.1, 0.9)
# The order of two names says nothing, as "treated" comes before "untreated". These names do.
_UNTREATED = {"0", "false", "no", "none", "control", "placebo", "untreated", "unexposed"}


@dataclass(frozen=True)
class Contrasts:
    """The treatment's codes or numbers to move from and to. With no pair, each row is nudged."""

    pairs: tuple[tuple[float, float], ...]
    is_per_unit: bool


def is_seen(doses: NDArray, seen: NDArray) -> NDArray:
    """Return whether each dose is one of those seen, or lies in a narrow gap between two."""
    seen = np.unique(seen[~np.isnan(seen)])
    above = seen.searchsorted(doses).clip(1, len(seen) - 1)
    low, high, span = seen[above - 1], seen[above], np.ptp(seen)
    is_exact = np.minimum(abs(doses - low), abs(doses - high)) <= 1e-9 * span
    return is_exact | ((low < doses) & (doses < high) & (high - low <= _WIDE_GAP * span))


def read_doses(layout: Layout, seen: NDArray, given: Any, where: str) -> NDArray:
    """Return the codes of categories, or numbers near those `seen`."""
    name, categories = layout.labels[TREATMENT], layout.categories[TREATMENT]
    given = pd.Series(np.atleast_1d(np.asarray(given, dtype=object)).ravel(), dtype=object)
    if categories is not None:
        doses, expected = layout.codes(TREATMENT, given), f"one of {list_names(categories, 20)}"
        is_valid = doses < len(categories)
    else:
        doses = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
        is_valid, low, high = is_seen(doses, seen), np.nanmin(seen), np.nanmax(seen)
        expected = f"near those that the data have, from {low:g} to {high:g}"
    if not is_valid.all() or not len(doses):
        named = given[~is_valid].tolist()[0] if len(doses) else []
        raise ValueError(f"{where} names {named!r}, but a value of {name!r} must be {expected}.")
    return doses


def read_contrasts(
    layout: Layout, seen: NDArray, strategy: Strategy, contrast: Any, population: str
) -> Contrasts:
    """Return what to compare: the given pair, each category with the first, or a slope."""
    name, arms = layout.labels[TREATMENT], layout.categories[TREATMENT] or ()
    n_arms = len(arms)
    pairs = tuple((0.0, float(arm)) for arm in range(1, n_arms))
    if contrast is not None:
        if np.shape(contrast) != (2,):
            raise ValueError(
                f"contrast must be a pair (baseline, treated) of values of {name!r}, "
                f"not {contrast!r}."
            )
        start, end = read_doses(layout, seen, contrast, "contrast").tolist()
        if start == end:
            raise ValueError(
                f"contrast={contrast!r} compares a value with itself. Name two values."
            )
        pairs = ((start, end),)

    if strategy.instruments and (n_arms > 2 or population == "treated"):
        raise ValueError(
            "An instrument identifies the effect of a switch or a dose on those whom it moves. "
            + (f"Reduce {name!r} to two categories." if n_arms > 2 else "Leave out population=.")
        )
    # An instrument takes the treatment's place, so it is the one whose arms may overlap.
    exposure, *others = strategy.instruments or (name,)
    n_values = len(layout.categories[layout.labels.index(exposure)] or ())
    if population != "all" and (not n_values or others or (strategy.instruments and n_values > 2)):
        raise ValueError(
            f'population must be "all", since {exposure!r} is a dose here, and has no arms. To '
            "compare none with some, make it a column of True and False."
        )
    if population == "treated" and contrast is None and not _shows_the_treated(arms):
        raise ValueError(
            f"{name!r} has the categories {list_names(arms, 20)}, so say who the treated are, with "
            "contrast=(baseline, treated)."
        )
    if pairs or strategy.instruments:
        return Contrasts(pairs, not pairs)
    return Contrasts(_secant(seen[~np.isnan(seen)]), True)


def _shows_the_treated(arms: Sequence) -> bool:
    """Return whether the second of two arms is the treated one, as in 0 and 1, or no and yes."""
    return len(arms) == 2 and (not isinstance(arms[0], str) or arms[0].casefold() in _UNTREATED)


def _secant(seen: NDArray) -> tuple[tuple[float, float], ...]:
    doses, counts = np.unique(seen, return_counts=True)
    if counts.max() < _POINT_MASS * len(seen):
        return ()
    mode = doses[counts.argmax()]
    ends = [mode, *np.quantile(seen[seen != mode], _SECANT, method="nearest")]
    return ((float(min(ends)), float(max(ends))),)
