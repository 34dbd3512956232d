"""Fit a linear-Gaussian model to each block, and steer its proposal by that model's posterior.

Each cell's mean is regressed on its unknown parents over some pilot particles, and what the line
leaves is added to the noise. So a curved mechanism weakens the steering, where a tangent would
mislead it. Doing so again, on steered particles, is the iterated posterior linearisation of
Garcia-Fernandez, Svensson, Morelande and Sarkka (2015).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_grf.nn import normal
from sklearn_grf.nn.inference._blocks import Blocks
from sklearn_grf.nn.inference._factors import Factors
from sklearn_grf.nn.inference._proposal import Steering, propose
from sklearn_grf.nn.nodes import Mixture, TiedMixture
from sklearn_grf.nn.noise import Noise

# The pilot has this many particles, and this many more for each parent in a regression. A large
# run can afford a share of its own size.
_PILOT, _PER_PARENT, _PILOT_SHARE = 12, 2, 1 / 8
# The variance of a category's code, or of a truncated position, where the pilot shows none.
_LEAST_VARIANCE = 0.01
# Steering with less precision than this is rounding error.
_LEAST_PRECISION = 1e-4
# A line that explains little of a child's mean may point at one of several modes. What it leaves
# then counts up to this many times more.
_DISTRUST = 30
# An event is as good as certain from this normal score on.
_CERTAIN = 4.0


def linearize(blocks: Blocks, steering: Steering, noise: Noise) -> tuple[Steering, Tensor]:
    """Return a better steering, from a pilot under the given one.

    With it comes each block's share of the particles that the curves should leave effective.
    """
    problem = blocks.problem
    n_parents = min(blocks.width, max(map(len, problem.flow.structure.parents)))
    size = max(_PILOT + _PER_PARENT * n_parents, int(blocks.size * _PILOT_SHARE))
    moments = _Moments(blocks, size)
    pilot = propose(blocks, steering, size, noise, defensive=False, observer=moments)
    cell, is_own, mean, variance, observed = moments.joined()

    # Each factor gives a residual of unit variance, `design @ [1, positions]`.
    design = mean.new_zeros(len(cell), 2 + blocks.width)
    misfit = _regress(blocks, cell, mean, pilot.positions.flatten(0, 1), design)
    rank, block = problem.tensor(blocks.ranks)[cell], blocks.block[cell]
    design[:, 0] -= observed
    design[is_own, 1 + rank[is_own]] = -1
    unexplained = (misfit / mean.var(1)).nan_to_num(0).clamp(max=1).where(~is_own, 0)
    widened = variance + misfit * (1 + _DISTRUST * unexplained.square())
    design = (design[:, :-1] * widened.rsqrt()[:, None]).nan_to_num(0, 0, 0)
    lost = (misfit / variance).log1p().nan_to_num(0).where(~is_own, 0) / 2
    outlook = lost.new_zeros(len(blocks)).index_add_(0, block, -lost).exp()

    shape = len(blocks), blocks.width, 1 + blocks.width
    prior = design.new_zeros(shape)
    prior[..., 1:] = torch.eye(blocks.width, device=design.device)  # for the padding
    prior[block[is_own], rank[is_own]] = design[is_own]
    likelihood = design.new_zeros(len(blocks), int(blocks.ranks.max()) + 1, shape[2])
    likelihood[block[~is_own], rank[~is_own]] = design[~is_own]
    return Steering(*(each.to(problem.x.dtype) for each in _messages(prior, likelihood))), outlook


def _messages(prior: Tensor, likelihood: Tensor) -> Steering:
    """Return what the evidence says of each position, given the earlier ones.

    Row i of the reversed Cholesky factor of the posterior's precision is the residual of position i
    given the earlier ones. The message is what that has beyond the position's own prior.
    """
    precision = prior.mT @ prior + likelihood.mT @ likelihood
    precision[:, 0, 0] = 2 * precision[:, 0, 0] + 1  # the constant, whose own pivot is not needed
    factor, failed = torch.linalg.cholesky_ex(precision.flip(1, 2))
    posterior = factor.flip(1, 2).mT[:, 1:]
    message = sum(
        sign * rows * rows[..., 1:].diagonal(dim1=1, dim2=2)[..., None]
        for sign, rows in [(1, posterior), (-1, prior)]
    )
    assert isinstance(message, Tensor)
    own = message[..., 1:].diagonal(dim1=1, dim2=2)
    is_sound = (own > _LEAST_PRECISION) & (failed == 0)[:, None] & message.isfinite().all(2)
    line = (-message / own[..., None]).where(is_sound[..., None], 0)
    return Steering(line[..., 0], line[..., 1:].tril(-1), own.where(is_sound, 0))


def _regress(
    blocks: Blocks, cell: Tensor, mean: Tensor, positions: Tensor, design: Tensor
) -> Tensor:
    """Write each mean's line in its unknown parents to `design`, and return the variance left."""
    problem, cells = blocks.problem, cell.cpu().numpy()
    child, parent = problem.neighbours("parents", blocks.nodes[cells])
    slot = blocks.find(blocks.rows[cells[child]], parent)
    child, slot = child[slot < blocks.n_slots], slot[slot < blocks.n_slots]
    counts = np.bincount(child, minlength=len(cells))
    design[:, 0], misfit = mean.mean(1), mean.var(1)
    for count in np.unique(counts[counts > 0]).tolist():
        own = problem.tensor(np.flatnonzero(counts == count))
        slots = problem.tensor(slot[counts[child] == count]).view(-1, count)
        x, y = positions[slots].double(), mean[own, :, None] - design[own, :1, None]
        centre = x.mean(2, keepdim=True)
        gram = (x := x - centre) @ x.mT
        ridge = 1e-9 * gram.diagonal(dim1=1, dim2=2) + 1e-14  # for parents that do not vary
        slopes = torch.linalg.solve_ex(gram + ridge.diag_embed(), x @ y)[0]
        misfit[own] = (y - x.mT @ slopes).square().sum((1, 2)) / (x.shape[2] - count - 1)
        design[own, 0] -= (slopes * centre).sum((1, 2))
        design[own[:, None], 1 + slots % blocks.width] = slopes[..., 0]
    return misfit


class _Moments:
    """Watches a pilot, and describes each factor as a mean for each particle, plus noise."""

    def __init__(self, blocks: Blocks, size: int):
        self.size, self.within = size, blocks.problem.within
        self.parts: list[tuple[Tensor, ...]] = []

    def __call__(self, factors: Factors, given: Any, value: Tensor, is_known: bool) -> None:
        def by_cell(tensor: Tensor) -> Tensor:
            return factors.unfold(tensor, self.size).double()

        if not isinstance(given, Mixture):
            if not is_known:
                self._add(factors, by_cell(value), _LEAST_VARIANCE)
            if is_known or factors.node in self.within:
                # An event of probability p is a positive draw from N(Phi^-1(p), 1).
                log_p = by_cell(given.log_prob(value) if is_known else given.log_mass)
                score = normal.quantile_of_log(log_p).clamp(max=_CERTAIN)
                self._add_bin(factors, score, 1.0, 0.0, 10 * _CERTAIN)
            return
        variance = given.gaussian_variance() * (-2 * given.log_precision).exp()
        mean, variance = by_cell(given.mean()), by_cell(variance).mean(1)
        if not is_known:
            self._add(factors, mean, variance)
        elif isinstance(given, TiedMixture):
            span = given.axes.span(given.nodes, value[:, :: self.size])
            self._add_bin(factors, mean, variance, span.lower.flatten(), span.upper.flatten())
        else:
            self._add(factors, mean, variance, by_cell(value)[:, 0])

    def joined(self) -> tuple[Tensor, ...]:
        """Return each factor's cell, whether it is a prior, its means, variance and observation."""
        return tuple(map(torch.cat, zip(*self.parts, strict=True)))

    def _add(self, factors: Factors, mean: Tensor, variance: Any, observed: Any = None) -> None:
        zeros = mean.new_zeros(len(mean))
        is_own = zeros.bool() | (observed is None)
        observed = zeros if observed is None else observed
        self.parts.append((factors.cell, is_own, mean, zeros + variance, observed))

    def _add_bin(
        self, factors: Factors, mean: Tensor, variance: Any, lower: Any, upper: Any
    ) -> None:
        """Stand in for a bin by the noisy observation with the same effect (Minka, 2001)."""
        centre, scale = mean.mean(1), (mean.var(1) + variance).sqrt()
        low, high = (lower - centre) / scale, (upper - centre) / scale
        first, second = normal.moments_between(low, high)
        is_point = high - low < 1e-3
        first = first.where(~is_point, low)
        left = (second - first.square()).where(~is_point, 0).clamp(0, 0.99)
        noise = scale.square() * left / (1 - left)
        self._add(factors, mean, variance + noise, centre + scale * first / (1 - left))
