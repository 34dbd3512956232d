"""End a fit by matching the data's mean, and its covariance with each parent, in raw units.

Penalties, early stopping and robust weights all bias these, and they are what an effect is made of.
A numeric node is corrected by an exponential tilt, which is the least change that does it (Csiszar,
1975), and a categorical one by a logistic regression on top of its logits.
"""

from collections.abc import Callable, Iterable
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.fitting._family import Family, on_host
from sklearn_grf.fitting._spacing import respaced
from sklearn_grf.fitting._terms import match_classes, needs_no_network
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes import ROWS_PER_COEFFICIENT, Categorical, Mixture, TiedMixture, Tilt
from sklearn_grf.table import Data, Number, Table

# At this many rows a mean's standard error is 0.2% of the noise.
_MAX_ROWS = 250_000
# Where a mean has no closed form it takes this many draws in all, and between so many for each row.
# They are stratified, so even the fewest add under a quarter to a standard error.
_N_DRAWS, _DRAWS_PER_ROW = 100_000, (8, 256)
# Moments match once their errors' chi-square is this small: a fifth of a standard error in all.
_MATCHED = 0.04
_MAX_STEPS = 12
# The log-likelihood that a tilt may cost, in nats per row, beyond one nat for each coefficient. It
# costs more only where a few wild rows would set the moments.
_MAX_COST = 0.003
# A row is a gross error if not one table in this many, of the same size, would hold one as far out.
_GROSS = 100


def match_moments(
    flow: NodewiseFlow,
    nodes: Iterable[int],
    data: Data,
    scored: NDArray,
    offset: NDArray | None,
    table: Table,
    asserted: bool,
    seed: int,
) -> None:
    """Match each node's shares of tied values, its mean, and if `asserted` its covariances."""
    with on_host(flow):
        for node in nodes:
            rows, column = np.flatnonzero(scored[:_MAX_ROWS, node]), table.columns[node]
            if needs_no_network(flow, node) or not len(rows):
                continue
            family = Family(flow, node, data, rows, asserted)
            own = None if offset is None else torch.from_numpy(offset[rows, node])[None]
            if column is None:
                if family.stack.share[family.index]:
                    logits = cast(Categorical, family.conditional()).logits
                    match_classes(family, logits.expand(-1, -1, len(rows)))
            elif column.ties.kind != "constant":
                if family.stack.has_bins and (
                    axis := respaced(family, cast(TiedMixture, family.conditional(own)), seed)
                ):
                    flow.set_axis(node, axis)
                _tilt(family, cast(Mixture, family.conditional(own)), column, table, seed)


def _tilt(family: Family, mixture: Mixture, column: Number, table: Table, seed: int) -> None:
    """Solve ``sum_i w_i f_i (y_i - E[y | parents_i]) = 0`` for the tilt, by damped Newton steps."""
    stack, index, value = family.stack, family.index, family.value.float()[None]
    weight = family.weight * (mixture.tail(value)[0] * _GROSS * len(family.rows) > 1)
    design = torch.cat([torch.ones_like(family.value)[None], family.clipped])
    n_used = int(design.any(1).sum())
    if not (family.asserted and weight.sum() >= ROWS_PER_COEFFICIENT * n_used):
        design, n_used = design[:1], 1
    raw = _in_raw_units(family, design, table)
    stack.growth[index] = column.warp.scale * (column.warp.poles[0] - column.warp.poles[1])
    unit = Tilt(stack.tilt[index], stack.tilt[index], stack.growth[index]).unit(mixture).double()
    y, moments, n_draws = _raw_moments(family, mixture, column, seed)

    def solve(scales: Tensor, columns: Tensor, right: Tensor) -> Tensor:
        matrix = (raw * scales) @ columns.T
        return torch.linalg.solve(matrix + (1e-7 * matrix.diag().abs() + 1e-200).diag(), right)

    def log_likelihood(model: Mixture) -> float:
        return float(model.log_prob(value)[0].double() @ weight)

    mean, slope = moments(mixture)
    variance = (weight * (y - mean)).square()
    variance = variance + 0.01 * variance.mean()  # a level with one value alone still has doubt

    def mismatch(mean: Tensor) -> tuple[Tensor, float]:
        error = raw @ (weight * (y - mean))
        return error, float(error @ solve(variance, raw, error))

    error, size = mismatch(mean)
    if not size > _MATCHED + n_used / n_draws:
        return
    floor = log_likelihood(mixture) - n_used - _MAX_COST * float(weight.sum())
    tilt, damping = torch.zeros_like(error), 1.0
    for _ in range(_MAX_STEPS):
        step = solve(weight * unit[0] * slope.clamp(min=0), design, error)
        step = step * damping / (step @ design * unit).abs().quantile(0.99).clamp(min=1)
        trial = mixture.tilted(((tilt + step) @ design * unit).float())
        mean, new_slope = moments(trial)
        new_error, new_size = mismatch(mean)
        if new_size < size and log_likelihood(trial) > floor:
            tilt, slope, error, size = tilt + step, new_slope, new_error, new_size
            damping = min(1.0, 2 * damping)
        else:
            damping /= 3
        if size < _MATCHED or damping < 0.03:
            break
    stack.tilt[index, 0, : len(tilt)] += tilt


def _in_raw_units(family: Family, design: Tensor, table: Table) -> Tensor:
    """Return an intercept and features, with each parent's logarithm undone."""
    raw = design.clone()
    for source, place in zip(
        *np.unique(family.sources[: len(design) - 1], return_index=True), strict=True
    ):
        if (
            source < len(table.columns)
            and (column := table.columns[source])
            and not column.warp.is_linear
        ):
            x = column.warp.inverse(design[1 + place])
            raw[1 + place] = (x - x.mean()) / (x.std() + 1e-300)
    return raw


def _raw_moments(
    family: Family, mixture: Mixture, column: Number, seed: int
) -> tuple[Tensor, Callable[[Mixture], tuple[Tensor, Tensor]], float]:
    """Return the raw values, a function for each row's mean and its slope in a tilt, and its draws.

    That slope is the covariance of the raw value with the residual.
    """
    axis, n_rows = family.flow.axes.axes[family.node], len(family.rows)
    if column.warp.is_linear and not (axis.has_bins or axis.is_bounded or column.squeeze):

        def closed_form(model: Mixture) -> tuple[Tensor, Tensor]:
            slope = model.gaussian_variance() * (-model.log_precision).exp()
            return model.mean()[0].double(), slope[0].double()

        return family.value, closed_form, np.inf

    def raw(values: Tensor) -> Tensor:
        numbers = column.decode(values.double().numpy().ravel(), snap=False, usual=True)
        return torch.from_numpy(numbers).view(values.shape)

    n_draws = int(np.clip(_N_DRAWS // n_rows, *_DRAWS_PER_ROW))
    uniform, gaussian = family.stratified_noise(n_draws, seed)
    y, project = raw(family.value), family.mechanism().project
    centre, scale = y.mean(), y.std() + 1e-300

    def by_draws(model: Mixture) -> tuple[Tensor, Tensor]:
        position = model.draw(uniform, gaussian)
        drawn = (raw(project(position.view(1, -1)).view_as(position)) - centre) / scale
        residual = (position - model.location) * model.log_precision.exp()
        mean = drawn.mean(0)
        return mean, ((drawn - mean) * residual).sum(0) / (n_draws - 1)

    return (y - centre) / scale, by_draws, n_draws
