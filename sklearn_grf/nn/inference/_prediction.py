"""Each row's distribution of one node, given whatever else is known in the row.

Where the Markov blanket is known, the answer is computed, and so it is where what is missing is
discrete and can be summed over. Elsewhere the blanket is drawn, and the answers for its draws are
averaged, which Rao-Blackwellises them (Gelfand and Smith, 1990).
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference._blanket import Blanket, read_blanket
from sklearn_grf.nn.inference._conditioning import complete, marginal
from sklearn_grf.nn.inference._quadrature import (
    Intervals,
    Resolution,
    enumerate_values,
    integrate,
    is_finite,
)
from sklearn_grf.nn.inference._states import States
from sklearn_grf.nn.nodes import Mixture
from sklearn_grf.nn.noise import KeyedNoise

# The draws of a blanket that is partly missing: a mean's error is at most a sixteenth of the spread
# that the missing values cause. A number is then drawn so many times for each.
_N_BLANKETS, _DRAWS_PER_BLANKET = 256, 4
# This much probability beyond a range moves a mean by about 0.0001 standard deviations.
_NEGLIGIBLE = 1e-5
# Rows are taken in tiles of about this many intervals, or drawn values.
_TILE_INTERVALS, _TILE_DRAWS = 2**16, 2**20


@torch.no_grad()
def predict_node(
    flow: NodewiseFlow, node: int, x: Tensor, resolution: Resolution, seed: int
) -> Iterator[tuple[NDArray, Intervals]]:
    """Yield some rows of x with their distributions of `node`, which is NaN, until all are done."""
    axis, missing = flow.axes.axes[node], x.isnan().cpu().numpy()
    counts, matters = read_blanket(flow.structure, node, missing)
    kinds = 2 * (matters & missing).any(axis=1) + counts.any(axis=1)
    states = States.of(flow)
    if states.sizes[node] and len(hard := np.flatnonzero(kinds >= 2)):
        mass = marginal(flow, x[torch.as_tensor(hard, device=x.device)], node)
        if (is_exact := ~mass[:, 0].isnan()).any():
            exact, mass = hard[is_exact.cpu().numpy()], mass[is_exact].T
            values = states.values[node, : len(mass), None].expand_as(mass)
            kinds[exact] = -1
            yield exact, Intervals(values, values, mass)
    for kind in np.unique(kinds[kinds >= 0]).tolist():
        chosen, is_drawn = np.flatnonzero(kinds == kind), kind >= 2
        step = min(_TILE_INTERVALS // resolution.size(axis), _TILE_DRAWS // x.shape[1])
        if is_drawn:
            step = _TILE_DRAWS // (_N_BLANKETS * (x.shape[1] + axis.n_levels + 32))
        for rows in np.array_split(chosen, -(-len(chosen) // max(step, 1))):
            blanket = Blanket(flow, node, x[rows], torch.as_tensor(counts[rows], device=x.device))
            if is_drawn:
                yield rows, _average(blanket, KeyedNoise.of_rows(blanket.x, seed))
            elif is_finite(axis):
                yield rows, enumerate_values(blanket)
            else:
                yield from _integrate(blanket, rows, resolution)


def _integrate(
    blanket: Blanket, rows: NDArray, resolution: Resolution
) -> Iterator[tuple[NDArray, Intervals]]:
    if resolution.linear and not blanket.children:
        prior, ends = cast(Mixture, blanket.prior), blanket.x.new_tensor(resolution.linear)
        is_inside = (prior.between(ends[:, None])[0] > 1 - _NEGLIGIBLE).expand(len(rows))
        if (inside := is_inside.cpu().numpy()).any():
            yield rows[inside], _points(prior.mean().expand(1, len(rows))[:, is_inside])
            blanket, rows = blanket[~is_inside], rows[~inside]
    if len(rows):
        yield rows, integrate(blanket, resolution)


def _average(blanket: Blanket, noise: KeyedNoise) -> Intervals:
    flow, node, n_rows = blanket.flow, blanket.node, len(blanket.x)
    is_few = is_finite(flow.axes.axes[node])
    if blanket.children and not is_few:
        return _points(complete(flow, blanket.x, 2 * _N_BLANKETS, noise)[..., node].T)
    draws = complete(flow, blanket.x, _N_BLANKETS, noise[:]).flatten(0, 1)
    drawn = Blanket(flow, node, draws, blanket.counts.repeat_interleave(_N_BLANKETS, 0))
    if is_few:
        values, _, mass = enumerate_values(drawn)
        values = values[:, :n_rows]
        return Intervals(values, values, mass.unflatten(1, (n_rows, -1)).mean(2))
    uniform, gaussian = (own.repeat(1, n_rows) for own in _lattice(draws))
    positions = drawn.prior.draw(uniform, gaussian).unflatten(1, (n_rows, -1)).mT.flatten(0, 1)
    return _points(flow.axes.project(torch.tensor([node], device=draws.device), positions))


def _lattice(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return evenly spread noise of both kinds, for each draw of the blanket."""
    size = _DRAWS_PER_BLANKET * _N_BLANKETS
    count = torch.arange(size).to(like) + 0.5
    uniform, gaussian = (count * (5**0.5 - 1) / 2).frac(), torch.special.ndtri(count / size)
    return uniform.view(-1, _N_BLANKETS), gaussian.view(-1, _N_BLANKETS)


def _points(values: Tensor) -> Intervals:
    return Intervals(values, values, torch.full_like(values, 1 / len(values)))
