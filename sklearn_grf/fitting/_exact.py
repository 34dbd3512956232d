"""Exact forms of a mechanism: a formula, or the counts in each configuration of discrete parents."""

from typing import cast

import numpy as np
import torch
from scipy.special import gammaln
from torch import Tensor
from torch.nn.functional import pad

from sklearn_grf.fitting._family import Family
from sklearn_grf.nn.nodes import MIN_SCALE, Categorical, FormulaTerm, Lookup
from sklearn_grf.table import Formula, Table

#: A discrete parent has at most this many values, and on average this many rows for each.
MAX_LEVELS, ROWS_PER_LEVEL = 1024, 4

# The strengths of the Dirichlet prior that are tried, in rows.
_CONCENTRATIONS = np.geomspace(0.5, 2000, 13)


def add_formula(family: Family, formula: Formula, table: Table) -> FormulaTerm:
    """Make a node its formula, with no more noise than its rounding."""
    stack, index, axis = family.stack, family.index, family.flow.axes.axes[family.node]
    labels, warps = table.layout.labels, table.warps
    columns = torch.tensor([int(np.argmax(family.sources == j)) for j in formula.inputs])
    own = [warps[labels[j]] for j in (*formula.inputs, formula.child)]
    term = FormulaTerm(columns, formula.coefficients, formula.exponents, own, axis)
    span = family.flow.axes.span(torch.tensor(family.node), family.value)
    error = (term(family.features.T)[:, 0] - (span.lower + span.upper) / 2).abs()
    width = span.upper - span.lower
    # Rounding errors are uniform, and so twice their median size covers them. Rows whose missing
    # values were drawn without the formula do not move a median.
    scale = max(error.median() * 1.5, width.min() / 10 if span.is_bin.all() else 0, MIN_SCALE)
    for name in ("intercept", "slopes", "coefficients", "start"):
        getattr(stack, name)[index] = 0
    stack.scale[index], stack.unit[index], stack.determined[index] = scale, scale, 1
    stack.start_tail[index] = -(10 * family.weight.sum()).log()
    return term


def discrete_features(family: Family) -> dict[int, Tensor]:
    """Return the borders between the values of each feature that has few."""
    found, axes = {}, family.flow.axes.axes
    limit = min(MAX_LEVELS, len(family.rows) // ROWS_PER_LEVEL)
    for column, source in enumerate(family.sources):
        has_ties = source < len(axes) and (axes[source].n_levels or axes[source].has_bins)
        if has_ties and len(values := family.clipped[column].unique()) <= limit:
            found[column] = ((values[1:] + values[:-1]) / 2).float()
    return found


def configurations(family: Family, borders: dict[int, Tensor]) -> tuple[Lookup, Tensor]:
    """Return an empty table over some discrete features, and each row's place in it."""
    size = max(1, *map(len, borders.values()))
    padded = torch.stack([pad(own, (0, size - len(own)), value=1e30) for own in borders.values()])
    columns = torch.tensor(list(borders))
    keys, code = Lookup.key(padded, family.clipped[columns].T.float()).unique(return_inverse=True)
    return Lookup(columns, padded, keys, torch.zeros(len(keys), 1)), code


def add_counts(family: Family) -> Lookup | None:
    """Return a categorical node's table of counts, if its parents are discrete and rows suffice.

    Each configuration has a Dirichlet prior around the logistic regression, whose strength
    maximises the marginal likelihood: ``p = (counts + a prior) / (rows + a)``.
    """
    borders, is_real = discrete_features(family), family.sources < family.flow.structure.n_inputs
    if len(borders) < is_real.sum():
        return None
    table, code = configurations(family, borders)
    size, n_levels, weight = len(table.keys), family.n_levels, family.weight
    if size * ROWS_PER_LEVEL > len(code):
        return None
    counts = weight.new_zeros(size, n_levels).index_put_((code, family.value.long()), weight, True)
    prior = weight.new_zeros(size, n_levels)
    prior[code] = cast(Categorical, family.conditional()).probabilities[0, :n_levels].T.double()
    seen, expected, totals = counts.numpy(), prior.numpy(), counts.sum(1).numpy()

    def evidence(a: float) -> float:
        within = gammaln(seen + a * expected) - gammaln(a * expected)
        return float(within.sum() + (gammaln(a) - gammaln(totals + a)).sum())

    strength = max(_CONCENTRATIONS, key=evidence)
    return table.with_values((counts / (strength * prior)).log1p())
