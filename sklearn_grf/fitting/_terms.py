"""Give each node the terms that its rows call for, and no others.

A formula or a table of counts is used where there is one. Otherwise the start's residuals are
screened: for products of parents, for an effect of one parent that no smooth curve follows, and for
any other lack of fit, which an ensemble takes up. The start is then fitted again to what is left.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import one_hot, pad

from sklearn_grf.fitting import _members as members
from sklearn_grf.fitting._exact import add_counts, add_formula, configurations, discrete_features
from sklearn_grf.fitting._family import Family, on_host
from sklearn_grf.fitting._flows import START_ROWS
from sklearn_grf.fitting._screening import explained_share, product_scores, threshold
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes import (
    Mixture,
    Products,
    Spline,
    Term,
    design_effect,
    discount_outliers,
    fit_logits,
    regress,
    robust_line,
    spread,
)
from sklearn_grf.table import Data, Table
from sklearn_grf.training import Trainer

# More interactions than this are better left to an ensemble, and so are more tables and splines.
_MAX_PRODUCTS, _MAX_BASES = 6, 3
# The knots of the splines that are tried, and the rows that each knot needs.
_N_KNOTS, _ROWS_PER_KNOT = (32, 128), 15
# The share of the residuals' variance that a table must explain. A spline must explain far more,
# since the network will follow any but the sharpest curve, at no further cost.
_TABLE_SHARE, _SPLINE_SHARE = 0.005, 0.5
# A parent with up to this many values, and room between them, is read as a dose.
_MAX_DOSES = 16
# Rows times basis functions in one regression.
_MAX_DESIGN = 2 * 10**7
# The ensembles of one network share a budget: from this many on, each is smaller.
_MANY_ENSEMBLES, _SMALL_ENSEMBLE = 3, {"n_members": 4, "width": 32, "effort": 0.4}
# An ensemble's full training counts as this many epochs, where `max_epochs` limits them.
_ENSEMBLE_EPOCHS = 30


class _Basis(NamedTuple):
    """Functions of shape (size, n_rows), and the term that they make with their coefficients."""

    functions: Callable[[], Tensor]
    term: Callable[[Tensor], Term]


def fit_terms(
    flow: NodewiseFlow,
    data: Data,
    scored: NDArray,
    table: Table | None,
    asserted: bool,
    trainer: Trainer,
) -> NDArray | None:
    """Add terms to a flow that has its start. Return their values out of fold, if there are any."""
    formulas = {formula.child: formula for formula in (table.formulas if table else ())}
    epochs = trainer.settings.max_epochs
    effort = 1.0 if epochs is None else min(1.0, epochs / _ENSEMBLE_EPOCHS)
    found: dict[int, list[Term]] = {}
    is_alone = bool(scored.any(axis=0).sum() == 1)
    offsets, codes = {}, cache(partial(_quantile_codes, data.values[:START_ROWS]))

    def families(nodes: Any) -> Iterator[Family]:
        for node in nodes:
            rows = np.flatnonzero(scored[:START_ROWS, node])
            if flow.structure.parents[node] and len(rows) > 2 * _ROWS_PER_KNOT:
                yield Family(flow, node, data, rows, asserted)

    def add_numeric(family: Family, pairs: Tensor, size: dict[str, Any] | None) -> None:
        terms, offset = _numeric_terms(family, pairs, size, codes, trainer)
        if terms:
            found[family.node], offsets[family.node] = terms, (family.rows, offset)

    with on_host(flow):
        waiting, is_exact = {}, flow.gather("determined") > 0
        for family in families(range(flow.structure.n_nodes)):
            node = family.node
            if table and node in formulas:
                found[node] = [add_formula(family, formulas[node], table)]
            elif counts := add_counts(family):
                found[node] = [counts]
            elif not is_exact[node]:
                pairs, lacks_fit = _screen(family, is_alone)
                if lacks_fit and effort:
                    waiting[node] = pairs
                elif not family.n_levels:
                    add_numeric(family, pairs, None)

        size: dict[str, Any] = {**_SMALL_ENSEMBLE} if len(waiting) >= _MANY_ENSEMBLES else {}
        size["effort"] = size.get("effort", 1) * effort
        for family in families(waiting):
            if not family.n_levels:
                add_numeric(family, waiting[family.node], size)
            elif classifier := members.add_classifier(family, trainer, size):
                found[family.node] = [classifier[0]]
                match_classes(family, classifier[1][None])
        flow.add_terms(found)

    if (offset := term_offsets(flow, data)) is not None:
        for node, (rows, own) in offsets.items():
            offset[rows, node] = own.numpy()
    return offset


def term_offsets(flow: NodewiseFlow, data: Data) -> NDArray | None:
    """Return the sum of each numeric node's terms in each training row, if any node has some."""
    nodes = [
        j
        for j in range(flow.structure.n_nodes)
        if flow.terms_of(j) and not needs_no_network(flow, j)
    ]
    if not nodes:
        return None
    offset = np.zeros((len(data), flow.structure.n_nodes), np.float32)
    with on_host(flow):
        for node in nodes:
            for rows in np.array_split(np.arange(len(data)), len(data) // START_ROWS + 1):
                family = Family(flow, node, data, rows, asserted=False)
                for term in flow.terms_of(node):
                    value = term.out_of_fold(family.clipped.T.float(), family.group)
                    offset[rows, node] += value[:, 0].numpy()
    return offset


def needs_no_network(flow: NodewiseFlow, node: int) -> bool:
    """Return whether a network could add nothing: to a category's terms, counts or a formula."""
    (stack, index), axis = flow.locate(node), flow.axes.axes[node]
    if axis.n_levels or any(term.sets_weights for term in flow.terms_of(node)):
        return bool(flow.terms_of(node))
    return bool(flow.terms_of(node) or not axis.has_bins) and bool(stack.determined[index])


def match_classes(family: Family, logits: Tensor) -> None:
    """Add the line that a logistic regression finds on top of a categorical node's logits."""
    stack, index, size = family.stack, family.index, logits.shape[1]
    features, code = family.clipped[None], family.value[None]
    line = fit_logits(features, code, family.sample, stack.n_levels[index], logits.double())
    stack.intercept[index, :size] += line[..., :1]
    stack.slopes[index, :size] += line[..., 1:]


def _screen(family: Family, is_alone: bool) -> tuple[Tensor, bool]:
    """Return the pairs of features that interact, and whether more than that may be amiss.

    A node that is fitted alone has time to spare. With few features it is screened all the same,
    and with many it tries an ensemble whatever the screen finds.
    """
    pairs, is_wide = torch.zeros(0, 2, dtype=torch.long), members.has_many_features(family)
    is_screened, is_sure = is_wide or is_alone, is_wide and is_alone

    def lacks_fit(residual: Callable[[], Tensor]) -> bool:
        return is_sure or (is_screened and members.lacks_fit(family, residual()))

    def residual() -> Tensor:
        design = torch.cat([family.features, _products(family, pairs).functions()])[None]
        line = robust_line(design, family.target.position, family.sample)[0]
        return _tamed(line.left_out, family)

    if family.n_levels:
        return pairs, lacks_fit(partial(members.class_residuals, family))
    # Among few features the curve finds a product. But one with a treatment must not be shrunk.
    may_pair = torch.full((len(family.sources),), is_screened)
    if family.asserted and not is_screened:
        may_pair[[j for j, own in discrete_features(family).items() if len(own) == 1]] = True
    if not may_pair.any():
        return pairs, False
    r = residual()
    z = product_scores(family.clipped, r[0], family.weight).abs() * (may_pair | may_pair[:, None])
    if not len(pairs := (z > threshold(int(z.count_nonzero()))).nonzero()):
        return pairs, lacks_fit(lambda: r)
    is_many = is_screened and len(pairs) > _MAX_PRODUCTS
    pairs = pairs[z[*pairs.T].argsort(descending=True)[:_MAX_PRODUCTS]]
    return pairs, is_many or lacks_fit(residual)


def _numeric_terms(
    family: Family, pairs: Tensor, size: dict[str, Any] | None, codes: Callable, trainer: Trainer
) -> tuple[list[Term], Tensor]:
    """Fit a node's terms, and its start on top of them. Return them and their sum out of fold."""
    position, terms = family.target.position, cast(list[Term], [])
    offset = torch.zeros_like(position)
    if size is not None and (regressor := members.add_regressor(family, trainer, size)):
        terms, offset = [regressor[0]], regressor[1][None]
        pairs = pairs[: len(pairs) * family.asserted]  # an ensemble finds only part of each
        residual = robust_line(family.features[None], position - offset, family.sample)[0].left_out
    else:
        residual = position - cast(Mixture, family.conditional()).mean()
    bases = _sharp_effects(family, _tamed(residual - family.mean(residual), family)[0], codes)
    bases += _dose_effects(family, position - offset)
    if len(pairs) or bases:
        added, own = _fit_bases(family, _products(family, pairs), bases, position - offset)
        terms, offset = terms + added, offset + own
    if terms:
        weight = family.weight.expand(family.flow.structure.n_nodes, -1)
        sample, generator = (
            family.sample._replace(weight=weight),
            Generator().manual_seed(family.node),
        )
        family.stack.initialize(
            family.index, family.inputs, sample, family.flow.axes, generator, offset[None]
        )
        family.stack.determined[family.index] = 0
    return terms, offset[0]


def _fit_bases(
    family: Family, products: _Basis, bases: list[_Basis], target: Tensor
) -> tuple[list[Term], Tensor]:
    """Regress on the features, the products and the bases together, if rows left out gain.

    They must gain by a standard error.
    """
    functions = [basis.functions() for basis in (products, *bases)]
    line, trust = robust_line(family.features[None], target, family.sample)
    design = torch.cat([torch.ones_like(target), family.features, *functions])[None]
    rows, sizes = slice(_MAX_DESIGN // design.shape[1]), [len(own) for own in functions]
    blocks, left_out = [len(family.features) + sizes[0], *sizes[1:]], line.left_out
    for _ in range(2):
        weight = trust[:, rows] * discount_outliers(
            left_out[:, rows], target[:, rows], trust[:, rows]
        )
        group = None if family.sample.group is None else family.sample.group[rows]
        sample = family.sample._replace(weight=weight, group=group)
        fit = regress(design[..., rows], target[:, rows], sample, blocks)
        left_out = fit.left_out
    before, after = (_tamed(each.left_out[:, rows], family, line.left_out) for each in (line, fit))
    gain, weight = before.square() - after.square(), family.weight[None, rows]
    doubt = (weight * gain).square().sum() * design_effect(gain, weight, group)
    if (weight * gain).sum() <= doubt.sqrt():
        return [], torch.zeros_like(target)
    coefficients = fit.coefficients[0, 0, -sum(sizes) :, None]
    parts = zip((products, *bases), coefficients.split(sizes), strict=True)
    optimism = fit.left_out - (target - (fit.coefficients @ design)[0])[:, rows]
    offset = coefficients.T @ design[0, -sum(sizes) :]
    offset[:, rows] -= optimism
    return [basis.term(own) for basis, own in parts if len(own)], offset


def _sharp_effects(family: Family, residual: Tensor, codes: Callable) -> list[_Basis]:
    """Return the tables and splines that explain the most of the residuals, beyond chance."""
    r, weight, n_tests = residual.numpy(), family.weight.numpy(), 2 * len(family.sources)
    borders, found = discrete_features(family), []
    tables = [
        {column: own}
        for column, own in borders.items()
        if len(own) > 1 and not _is_dose(family, column, own)
    ]
    is_joint = len(set(family.sources[list(borders)])) > 1
    for chosen in tables + [borders] * is_joint:
        table, code = configurations(family, chosen)
        is_filled = len(table.keys) <= min(len(code) // 4, 1024)
        if (
            is_filled
            and (share := explained_share(code.numpy(), r, weight, n_tests)) > _TABLE_SHARE
        ):
            found.append((share, _Basis(partial(_indicators, code), table.with_values)))
    for source, column in zip(*np.unique(family.sources, return_index=True), strict=True):
        if column in borders or source == family.flow.structure.n_inputs:
            continue
        sizes = [size for size in _N_KNOTS if size * _ROWS_PER_KNOT <= len(r)]
        shares = [explained_share(codes(source, k)[family.rows], r, weight, n_tests) for k in sizes]
        if shares and max(shares) > _SPLINE_SHARE:
            levels = torch.linspace(0, 1, sizes[np.argmax(shares)], dtype=torch.float64)
            found.append(
                (max(shares), _spline(family, column, family.clipped[column].quantile(levels)))
            )
    return [basis for _, basis in sorted(found, key=lambda each: -each[0])[:_MAX_BASES]]


def _dose_effects(family: Family, target: Tensor) -> list[_Basis]:
    """Return straight lines between a parent's few, far-apart values, where one line will not do.

    A curve would fit those values as well, but could swing anywhere between them.
    """
    doses = [j for j, own in discrete_features(family).items() if _is_dose(family, j, own)]
    if not doses:
        return []
    r = _tamed(robust_line(family.features[None], target, family.sample)[0].left_out, family)[0]
    centred, weight, found = (r - family.mean(r)).numpy(), family.weight.numpy(), []
    for column in doses:
        values, code = family.clipped[column].unique(return_inverse=True)
        if explained_share(code.numpy(), centred, weight, len(doses)):
            found.append(_spline(family, column, values))
    return found


def _is_dose(family: Family, column: int, borders: Tensor) -> bool:
    axis = family.flow.axes.axes[family.sources[column]]
    return 1 < len(borders) < _MAX_DOSES and not axis.strict


def _products(family: Family, pairs: Tensor) -> _Basis:
    centres = family.mean(family.clipped)[pairs]
    return _Basis(
        lambda: (family.clipped[pairs] - centres[..., None]).prod(1),
        partial(Products, pairs, centres),
    )


def _spline(family: Family, column: int, knots: Tensor) -> _Basis:
    x, knots = family.clipped[column], knots.float().unique()

    def functions() -> Tensor:
        left, fraction = Spline.locate(knots.double(), x)
        lower = one_hot(left, len(knots) - 1).T
        return pad(lower * (1 - fraction), (0, 0, 0, 1)) + pad(lower * fraction, (0, 0, 1, 0))

    return _Basis(functions, partial(Spline, torch.tensor([column]), knots))


def _indicators(code: Tensor) -> Tensor:
    return one_hot(code).T.double()


def _quantile_codes(values: NDArray, source: int, size: int) -> NDArray:
    borders = np.quantile(values[:, source], np.arange(1, size) / size)
    return np.searchsorted(borders, values[:, source]).astype(np.uint8)


def _tamed(residual: Tensor, family: Family, like: Tensor | None = None) -> Tensor:
    """Clip residuals to a few spreads, of themselves or of others, so that no outlier decides."""
    limit = 4 * spread(residual if like is None else like, family.weight[None])
    return residual.clamp(-limit, limit)
