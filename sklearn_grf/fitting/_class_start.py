"""What a hidden class changes in the start of its children: their warps, slopes and spreads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator

from sklearn_grf.fitting._classes import FEW_VALUES, class_probabilities
from sklearn_grf.fitting._em import hot_deck
from sklearn_grf.fitting._family import Family
from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes import Axes, Axis, Products, robust_line
from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.nn.warp import Warp
from sklearn_grf.table import Data, Table

# Enough rows to choose a warp, and the nats per row that a logarithm must gain. It is favoured by
# classes that were found with it.
_WARP_ROWS, _WARP_GAIN = 2000, 0.03
# Slopes differ by class where that gains so many nats on rows left out.
_SLOPES_GAIN = 4.0
# The steps that fit each class's noise scale, and the rows that the common scale is worth.
_SCALE_STEPS, _SCALE_PRIOR_ROWS = 3, 2.0


def find_classes(
    structure: Structure, axes: Sequence[Axis], data: Data, scored: NDArray, anchors: Sequence[int]
) -> NDArray:
    """Do as `class_probabilities`, given the axes of the columns and the hidden classes."""
    x, lookup = torch.from_numpy(data.values), Axes(axes)
    nodes = torch.arange(x.shape[1])
    # A class could collapse onto the point mass of a column with many values, unless it is spread.
    lower, upper = lookup.core(nodes, *lookup.span(nodes, x)[:2])
    has_many = torch.tensor([len(column.unique()) > FEW_VALUES for column in x.T])
    x = lower.lerp(upper, FreshNoise(0).uniform(*x.shape, like=x)).where(has_many, x)
    n_levels = [axis.n_levels for axis in axes]
    return class_probabilities(
        structure, n_levels, x.double().numpy(), scored, data.weight, anchors
    )


def unwarp_within_classes(
    table: Table, structure: Structure, sizes: Sequence[int], data: Data
) -> Table:
    """Drop the logarithm of a column that is skewed only because it mixes classes."""
    columns, data = list(table.columns), data[:_WARP_ROWS]
    classes = range(len(columns), len(columns) + len(sizes))
    warped = {
        j: column
        for j, column in enumerate(columns)
        if column and not column.warp.is_linear and isinstance(column.type, str)
        if column.type not in ("positive", "symmetric")
        and min(structure.parents[j] or [0]) in classes
    }
    if not warped:
        return table
    rows = hot_deck(data.with_values(table.standardize(data.values)), 0)
    axes, scored = table.axes() + [Axis(size) for size in sizes], data.natural & data.observed
    shares = find_classes(structure, axes, rows, scored, ()) * data.weight[:, None] + 1e-12
    for j, column in warped.items():
        x, own = data.values[scored[:, j], j].astype(np.float64), shares[scored[:, j]]
        plain, count, losses = Warp().standardized(x), own.sum(axis=0), []
        for warp in (plain, column.warp):
            variance = (own * (warp(x)[:, None] - warp(x) @ own / count) ** 2).sum(axis=0) / count
            losses.append(count @ np.log(variance + 1e-6) / 2 - warp.log_slope(x) @ own.sum(axis=1))
        if losses[0] < losses[1] + _WARP_GAIN * count.sum():
            columns[j] = column.with_warp(plain)
    return replace(table, columns=columns)


def vary_by_class(network: NodewiseFlow, classes: range, data: Data, scored: NDArray) -> None:
    """Give each class its own slopes and noise scale, in a network that has its linear start."""
    children = {node for source in classes for node in network.structure.children[source]}
    numeric = [node for node in sorted(children) if not network.axes.axes[node].n_levels]
    families = [Family(network, j, data, np.flatnonzero(scored[:, j]), False) for j in numeric]
    for family in families:
        _vary_slopes(family, classes)
    for family in families:
        fraction = FreshNoise(family.node).uniform(1, len(family.rows), like=family.inputs)
        for source in [j for j in classes if j in family.sources] * _SCALE_STEPS:
            score = family.conditional().to_normal(family.value[None].float(), fraction)[0]
            is_own = torch.from_numpy(family.sources == source)
            members = family.features[is_own] * family.weight
            squares = members @ score.double().square() + _SCALE_PRIOR_ROWS
            change = -0.5 * (squares / (members.sum(1) + _SCALE_PRIOR_ROWS)).log()
            family.stack.sharpen(family.index, is_own, change.float(), float(family.weight.sum()))
            network.refresh()


def _vary_slopes(family: Family, classes: range) -> None:
    flow, sources = family.flow, family.sources
    is_class, is_real = np.isin(sources, classes), sources < flow.structure.n_inputs
    is_pair = is_class[:, None] & is_real & (~is_class | (sources > sources[:, None]))
    if not len(pairs := torch.from_numpy(np.argwhere(is_pair))):
        return
    centres, position = family.mean(family.features)[pairs], family.target.position
    products = (family.features[pairs] - centres[..., None]).prod(1)
    line, full = (
        robust_line(design[None], position, family.sample)[0]
        for design in (family.features, torch.cat([family.features, products]))
    )
    ratio = family.mean(line.left_out.square()) / family.mean(full.left_out.square())
    if family.weight.sum() * ratio.log() / 2 > _SLOPES_GAIN:
        coefficients = full.coefficients[0, 0, -len(pairs) :, None]
        weight = family.weight.expand(flow.structure.n_nodes, -1)
        sample, offset = (
            family.sample._replace(weight=weight, linear=True),
            coefficients.T @ products,
        )
        generator = Generator().manual_seed(family.node)
        family.stack.initialize(
            family.index, family.inputs, sample, flow.axes, generator, offset[None]
        )
        flow.add_terms({family.node: [Products(pairs, centres, coefficients)]})
