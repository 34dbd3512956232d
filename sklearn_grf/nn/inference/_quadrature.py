"""A node's distribution given its Markov blanket, by enumeration or by adaptive quadrature.

A number's axis is cut at *knots*, which differ from row to row. The prior probability between two
knots is exact, and the children's likelihood is taken in the middle, which is exact too in a bin.
Tensors have the knots on the first axis and the rows on the last.
"""

from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from sklearn_grf.nn.inference._blanket import Blanket
from sklearn_grf.nn.nodes import Axis, Categorical, Mixture

# An axis with at most this many bins gets a knot at each border.
_FEW_BINS = 128
# The first knots: scores that the Gaussians take in turn, and residuals that span the heavy tail.
_SCORES = np.linspace(-4.5, 4.5, 36)
_TAIL = np.outer([-1, 1], np.geomspace(4, 4000, 14)).ravel()
# Distances beyond a bound that outline how draws are reflected there, which is by under _REFLECTED.
_BEYOND, _REFLECTED = np.array([0, 0.05, 0.12, 0.3, 0.7, 2, 8]), 0.16
# A peak of the likelihood is resolved once its log falls by less than this to either neighbour.
# Until then each round puts so many knots on the peaks, which narrows one about tenfold.
_RESOLVED, _PEAK_KNOTS, _MAX_ROUNDS = 0.5, 32, 8
# Knots that are spaced by this power of the density minimise the midpoint rule's error.
_POWER = 1 / 3
# An interval's ends are read this far inside it, which is as finely as an axis tells bins apart.
_INSET = 2.0**-28


class Intervals(NamedTuple):
    """The values at the ends of some intervals, and their probabilities: (size, n_rows) each."""

    lower: Tensor
    upper: Tensor
    mass: Tensor


class Resolution(NamedTuple):
    """How finely to cut an axis.

    Attributes
    ----------
    n_knots : int
        The knots that follow the probability.
    breaks : ndarray
        Values that no interval may straddle.
    every_bin : bool
        Whether each bin is an interval of its own, however many there are.
    linear : pair of float, optional
        A range of positions in which a distribution may be replaced by its mean.
    """

    n_knots: int
    breaks: NDArray
    every_bin: bool = False
    linear: tuple[float, float] | None = None

    def size(self, axis: Axis) -> int:
        """Return about how many intervals a row gets."""
        if is_finite(axis):
            return axis.n_levels or len(axis.atoms)
        return self.n_knots + len(_SCORES) + len(_TAIL) + len(self.borders(axis))

    def borders(self, axis: Axis) -> NDArray:
        """Return the borders of bins that are knots in every row."""
        return axis.positions if self.every_bin or len(axis.positions) <= _FEW_BINS else np.empty(0)


def is_finite(axis: Axis) -> bool:
    """Return whether a node takes only a few values: categories, or bins that end in both tails."""
    if axis.n_levels or not 0 < len(axis.positions) <= _FEW_BINS:
        return axis.n_levels > 0
    is_closed = np.allclose([axis.floor, axis.ceiling], axis.positions[[0, -1]])
    is_wide = np.diff(axis.positions)[[0, -1]].min() > _REFLECTED
    return bool(is_closed and is_wide and not np.isnan(axis.atoms[1:-1]).any())


def enumerate_values(blanket: Blanket) -> Intervals:
    """Return the probability of each value of a node that `is_finite`."""
    axis, x = blanket.flow.axes.axes[blanket.node], blanket.x
    if axis.n_levels:
        values = torch.arange(axis.n_levels).to(x)
        mass = cast(Categorical, blanket.prior).probabilities[0, : axis.n_levels]
    else:
        values, knots = x.new_tensor(axis.atoms[1:-1]), np.r_[-1e30, axis.positions[1:-1], 1e30]
        if np.isfinite(axis.core).all():  # such bins hold the tails, and are scored as they are
            knots = axis.positions.astype(np.float32)
        mass = cast(Mixture, blanket.prior).between(x.new_tensor(knots)[:, None])
    values = values[:, None].expand(-1, len(x))
    return Intervals(values, values, (mass.log() + blanket.log_likelihood(values)).softmax(0))


def integrate(blanket: Blanket, resolution: Resolution) -> Intervals:
    """Return the probabilities of intervals that are narrow wherever a number is likely."""
    axis, prior = blanket.flow.axes.axes[blanket.node], cast(Mixture, blanket.prior)
    knots = _joined(axis, _shared_knots(blanket, resolution), _first_knots(prior, blanket.x))
    knots, log_likelihood = _find_peaks(blanket, knots)

    density = (prior.between(knots) / knots.diff(dim=0)).log() + log_likelihood
    density = density.nan_to_num(-torch.inf)
    if blanket.children:  # an interval's middle may understate it, but not beyond its neighbours'
        density = _with_neighbours(density)
    share = (_POWER * density + knots.diff(dim=0).log()).softmax(0) * _can_split(blanket, knots)
    knots = _joined(axis, knots, _spread(knots, share, resolution.n_knots))

    mass = (prior.between(knots).log() + _log_likelihood(blanket, knots)).softmax(0)
    inset = (knots.diff(dim=0) / 2).clamp(max=_INSET)
    return Intervals(
        _values(blanket, knots[:-1] + inset), _values(blanket, knots[1:] - inset), mass
    )


def _shared_knots(blanket: Blanket, resolution: Resolution) -> Tensor:
    """Return the positions at which the map to numbers jumps or turns."""
    axes, x = blanket.flow.axes, blanket.x
    axis = axes.axes[blanket.node]
    breaks = axes.span(_node(blanket), x.new_tensor(resolution.breaks)).lower
    fixed = np.r_[resolution.borders(axis), axis.floor - _BEYOND, axis.ceiling + _BEYOND]
    return torch.cat([x.new_tensor(fixed[np.isfinite(fixed)]), breaks])[:, None].expand(-1, len(x))


def _first_knots(prior: Mixture, x: Tensor) -> Tensor:
    component = torch.arange(len(_SCORES), device=x.device) % prior.shift.shape[1]
    scale = (-prior.log_precisions[0, component]).exp()
    residual = prior.shift[0, component] + x.new_tensor(_SCORES)[:, None] * scale
    residual = torch.cat([residual, x.new_tensor(_TAIL)[:, None].expand(-1, residual.shape[1])])
    return (prior.location + residual * (-prior.log_precision).exp()).expand(-1, len(x))


def _find_peaks(blanket: Blanket, knots: Tensor) -> tuple[Tensor, Tensor]:
    """Add knots until every peak of the likelihood is resolved, and return them with its log.

    The children's heavy tails lead to a peak from afar, however narrow it is.
    """
    axis, height = blanket.flow.axes.axes[blanket.node], _log_likelihood(blanket, knots)
    for _ in range(_MAX_ROUNDS if blanket.children else 0):
        is_real = knots.diff(dim=0) > 0
        is_peak = height >= _with_neighbours(height.where(is_real, -torch.inf))
        is_steep = height + _with_neighbours(-height.where(is_real, torch.inf)) > _RESOLVED
        share = _with_neighbours((is_peak & is_steep & is_real).to(knots))
        share = share * _can_split(blanket, knots)
        if not (rows := share.any(0)).any():
            break
        knots = _joined(axis, knots, _spread(knots, share, _PEAK_KNOTS))
        height = pad(height, (0, 0, 0, _PEAK_KNOTS))
        height[:, rows] = _log_likelihood(blanket[rows], knots[:, rows])
    return knots, height


def _spread(knots: Tensor, share: Tensor, size: int) -> Tensor:
    """Return new knots, of which each interval gets its share; where none has any, an old one."""
    running = pad(share.cumsum(0), (0, 0, 1, 0))
    wanted = running[-1] * (torch.arange(size).to(knots)[:, None] + 0.5) / size
    place = torch.searchsorted(running[1:].T.contiguous(), wanted.T.contiguous()).T
    fraction = ((wanted - running.gather(0, place)) / share.gather(0, place)).nan_to_num(0)
    new = knots.gather(0, place).lerp(knots.gather(0, place + 1), fraction)
    return new.where(running[-1] > 0, knots[-1])


def _joined(axis: Axis, knots: Tensor, new: Tensor) -> Tensor:
    """Merge knots, with the new ones moved out of bins. Repeats end up after the last."""
    if axis.has_bins:
        is_bin, borders = new.new_tensor(~np.isnan(axis.atoms)) > 0, new.new_tensor(axis.positions)
        segment = torch.searchsorted(borders, new.contiguous(), right=True)
        # Going down and up in turn, they mark both ends of a bin that holds several.
        side = torch.arange(len(new), device=new.device)[:, None] % 2
        new = borders[(segment - side).clamp(0, len(borders) - 1)].where(is_bin[segment], new)
    knots = torch.cat([knots.T, new.T], 1).sort().values
    knots[:, 1:] = knots[:, 1:].where(knots.diff() > 0, knots[:, -1:])
    return knots.sort().values.T.contiguous()


def _can_split(blanket: Blanket, knots: Tensor) -> Tensor:
    """Return which intervals are neither empty nor one bin."""
    width = knots.diff(dim=0)
    if not blanket.flow.axes.axes[blanket.node].has_bins:
        return width > 0
    lower, upper = blanket.flow.axes.bin(_node(blanket), knots[:-1] + width / 2)
    return width > 1.01 * (upper - lower)


def _log_likelihood(blanket: Blanket, knots: Tensor) -> Tensor:
    if not blanket.children:
        return torch.zeros_like(knots[1:])
    # The empty intervals that pad every row need no value.
    size = int((knots.diff(dim=0) > 0).sum(0).max())
    middles = _values(blanket, (knots[:size] + knots[1 : size + 1]) / 2)
    return pad(blanket.log_likelihood(middles), (0, 0, 0, len(knots) - 1 - size))


def _with_neighbours(x: Tensor) -> Tensor:
    """Return the greatest of each interval's number and its neighbours'."""
    return max_pool1d(x.T, 3, stride=1, padding=1).T


def _values(blanket: Blanket, positions: Tensor) -> Tensor:
    axes = blanket.flow.axes
    is_free = not (axes.axes[blanket.node].has_bins or axes.axes[blanket.node].is_bounded)
    return positions if is_free else axes.project(_node(blanket), positions)


def _node(blanket: Blanket) -> Tensor:
    return torch.tensor([blanket.node], device=blanket.x.device)
