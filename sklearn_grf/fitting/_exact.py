"""Exact forms of a mechanism: a formula, or counts in each configuration of discrete parents."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_grf.fitting._family import Family
from sklearn_grf.nn.nodes import MIN_SCALE, Counts, FormulaTerm, Lookup, Sample, Term, fit_logits
from sklearn_grf.table import Formula, Table

#: A discrete parent has at most this many values, and on average this many rows for each.
MAX_LEVELS, ROWS_PER_LEVEL = 1024, 4

# The strengths of the Dirichlet prior that are tried, in rows.
_STRENGTHS = np.geomspace(0.5, 2000, 13).tolist()
# The doubt in a regression's coefficients is a uniform share of its prior, worth at most some rows.
_DOUBT, _DOUBT_ROWS = 0.1, 0.5
# The most that an asserted edge's effect may be shrunk, as the prior's share of a configuration.
_MAX_SHRINKAGE = 0.05
# A regression is judged on the configurations of each of these folds by a fit to the others.
_N_FOLDS = 4
# An exact form leaves one row in a table this many times as long for values that it never saw.
_ROWS_PER_NOVELTY = 5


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
    _clear(family)
    stack.scale[index], stack.unit[index], stack.determined[index] = scale, scale, 1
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


def add_counts(family: Family) -> Term | None:
    """Return a node's table of counts, if it and its parents are discrete and the rows suffice.

    Each configuration has a Dirichlet prior: ``p = (counts + a prior) / (rows + a)``. The prior is
    uniform, the column's own shares, or a logistic regression. The result is the average over these
    and over the strength a, weighted by their marginal likelihoods.
    """
    borders, is_real = discrete_features(family), family.sources < family.flow.structure.n_inputs
    if len(borders) < is_real.sum():
        return None
    table, row = configurations(family, borders)
    levels, code = family.value.unique(return_inverse=True)
    size, n_levels, weight = len(table.keys), family.n_levels or len(levels), family.weight
    if size * ROWS_PER_LEVEL > len(row) or not (family.n_levels or _is_ordinal(family, levels)):
        return None
    code = family.value.long() if family.n_levels else code
    counts = weight.new_zeros(size, n_levels).index_put_((row, code), weight, True)
    example = torch.zeros(size, dtype=torch.long).index_put_((row,), torch.arange(len(row)))
    features = family.clipped[:, example]
    line, fitted, unseen = _logistic(family, features, counts)

    shares = (counts.sum(0) + 0.5) / (counts.sum() + 0.5 * n_levels)
    plain = [torch.full_like(counts, 1 / n_levels), shares.expand(size, -1)]
    # Shrinking towards a prior without the parents' effects must not take much of them away.
    limit = max(n_levels, _MAX_SHRINKAGE * counts.sum() / size) if family.asserted else np.inf
    choices = [(prior, prior, a) for prior in plain for a in _STRENGTHS if a <= limit]
    n_plain = len(choices)
    if len(family.flow.structure.parents[family.node]) > 1 or not family.asserted:
        for a in _STRENGTHS:
            doubt = min(_DOUBT, _DOUBT_ROWS / a)
            choices += [(unseen.lerp(plain[0], doubt), fitted.lerp(plain[0], doubt), a)]
    evidence = torch.stack([dirichlet_evidence(counts, judged, a) for judged, _, a in choices])
    if not family.n_levels and _ordinal_evidence(family) > evidence.max():
        return None
    belief, totals = evidence.softmax(0), counts.sum(1, keepdim=True)
    posteriors = torch.stack([(counts + a * prior) / (totals + a) for _, prior, a in choices])
    line = line * belief[n_plain:].sum()  # what an unseen configuration gets
    log_p = torch.tensordot(belief, posteriors, 1).log()
    log_p = log_p + _intercepts(log_p, counts)
    values = log_p - features.T @ line[:, 1:].T - line[:, 0]
    _clear(family)
    if not family.n_levels:
        _place_components(family, levels)
        return Counts(table.with_values(values), line.T)
    family.stack.intercept[family.index, :n_levels] = line[:, :1]
    family.stack.slopes[family.index, :n_levels] = line[:, 1:]
    return table.with_values(values)


def _intercepts(log_p: Tensor, counts: Tensor) -> Tensor:
    """Return the logits to add so that smoothing leaves each level its share of the rows."""
    expected = counts.sum(1) @ log_p.exp()
    return ((counts.sum(0) + 0.5) / expected).log()


def _logistic(family: Family, features: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a logistic regression, and its probabilities with and without each configuration."""
    size, n_levels = counts.shape
    row, code = counts.nonzero().T
    is_held = torch.arange(size) % _N_FOLDS == torch.arange(_N_FOLDS + 1)[:, None]
    sample = Sample(counts[row, code] * ~is_held[:, row] + 1e-9, asserted=family.asserted)
    each = partial(torch.Tensor.expand, size=(_N_FOLDS + 1, -1, -1))
    levels, zeros = torch.full((_N_FOLDS + 1, 1), n_levels), counts.new_zeros(1, n_levels, 1)
    codes = code.double().expand(_N_FOLDS + 1, -1)
    lines = fit_logits(each(features[:, row]), codes, sample, levels, each(zeros))
    p = (lines[..., :1] + lines[..., 1:] @ features).softmax(1).mT
    unseen = (p * is_held[..., None]).sum(0)
    return lines[-1], (p[-1] + unseen) / 2, unseen


def dirichlet_evidence(counts: Tensor, prior: Tensor, strength: float) -> Tensor:
    """Return the Dirichlet-multinomial log-likelihood of the rows."""
    within = (counts + strength * prior).lgamma() - (strength * prior).lgamma()
    return within.sum() + (math.lgamma(strength) - (counts.sum(1) + strength).lgamma()).sum()


def _is_ordinal(family: Family, levels: Tensor) -> bool:
    """Return whether a numeric node has a component to spare for each value, all in bins."""
    span = family.flow.axes.span(torch.tensor(family.node), levels)
    return 1 < len(levels) <= family.stack.start.shape[1] // 3 and bool(span.is_bin.all())


def _ordinal_evidence(family: Family) -> Tensor:
    """Return the log-likelihood of a numeric node's start, less BIC's price of its coefficients."""
    log_p = family.conditional().log_prob(family.value.float()[None])[0].double()
    log_p += family.flow.axes.span(torch.tensor(family.node), family.value).log_width
    n_coefficients = len(family.value.unique()) + family.clipped.any(1).sum()
    n_coefficients = n_coefficients + family.stack.coefficients[family.index].count_nonzero()
    return log_p @ family.weight - n_coefficients * family.weight.sum().log() / 2


def _place_components(family: Family, levels: Tensor) -> None:
    """Put one narrow component in each level's bin, so that the components' weights are theirs."""
    stack, index, node = family.stack, family.index, torch.tensor(family.node)
    span = family.flow.axes.span(node, levels)
    lower, upper = family.flow.axes.core(node, span.lower, span.upper)
    sd, start = (upper - lower).abs() / 12, stack.start[index][0, 2:].view(3, -1)
    scale = (sd.min() * sd.max()).sqrt()
    start[0, len(levels) :] = -30
    start[1, : len(levels)], start[2, : len(levels)] = (
        (lower + upper) / 2 / scale,
        -(sd / scale).log(),
    )
    stack.scale[index], stack.unit[index] = scale, scale


def _clear(family: Family) -> None:
    """Take away a node's start, all but a trace of the heavy tail."""
    for name in ("intercept", "slopes", "coefficients", "start"):
        getattr(family.stack, name)[family.index] = 0
    family.stack.start_tail[family.index] = -(_ROWS_PER_NOVELTY * family.weight.sum()).log()
