"""Read the values of the treatment that a user names."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.causal._identify import Strategy
from sklearn_grf.causal._rows import TREATMENT
from sklearn_grf.graph import list_names
from sklearn_grf.table import Layout


def read_doses(layout: Layout, seen: NDArray, given: Any, where: str) -> NDArray:
    """Return the codes of categories, or numbers within the range of those `seen`."""
    name, categories = layout.labels[TREATMENT], layout.categories[TREATMENT]
    given = pd.Series(np.atleast_1d(np.asarray(given, dtype=object)).ravel(), dtype=object)
    if categories is not None:
        doses, expected = layout.codes(TREATMENT, given), f"one of {list_names(categories, 20)}"
        is_valid = doses < len(categories)
    else:
        doses = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
        low, high = np.nanmin(seen), np.nanmax(seen)
        is_valid = np.abs(doses - doses.clip(low, high)) <= 1e-9 * (high - low)
        expected = f"a number from {low:g} to {high:g}: the data say nothing beyond those"
    if not is_valid.all() or not len(doses):
        named = given[~is_valid].tolist()[0] if len(doses) else []
        raise ValueError(f"{where} names {named!r}, but a value of {name!r} must be {expected}.")
    return doses


def read_contrasts(
    layout: Layout, seen: NDArray, strategy: Strategy, contrast: Any, population: str
) -> tuple[tuple[float, float], ...]:
    """Return the pairs to compare: the given one, each category with the first, or none."""
    name, n_arms = layout.labels[TREATMENT], len(layout.categories[TREATMENT] or ())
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
    if population != "all" and not n_arms and not strategy.instruments:
        raise ValueError(
            f'{name!r} is a dose, which has no arms, so population must be "all". If its values '
            "are categories, give it the dtype 'category'."
        )
    if population == "treated" and len(pairs) > 1:
        raise ValueError(
            f"{name!r} has {n_arms} categories, so say who the treated are, with "
            "contrast=(baseline, treated)."
        )
    return pairs
