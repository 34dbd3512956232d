"""Space a tied column's bins anew, so that each is drawn as often as the data have it.

People round to fives and tens, and instruments to what they resolve. No smooth mixture follows
that, but moving the borders of the bins does, as the thresholds of an ordinal probit model would.
Each segment's share has a Dirichlet prior around the model's own, so a model that fits is left
alone.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from sklearn_grf.fitting._exact import dirichlet_evidence
from sklearn_grf.fitting._family import Family
from sklearn_grf.nn.nodes import BIN_RANGE, Axes, Axis, TiedMixture, design_effect

# The model's shares are counted from this many draws for each row, and this many at least.
_DRAWS_PER_ROW, _MIN_DRAWS = 12, 100_000
# The continuous part of a column is cut into at most this many pieces, of at least so many rows.
_MAX_PIECES, _PIECE_ROWS = 32, 50
# The prior's strengths that are tried, in multiples of the rows.
_STRENGTHS = np.geomspace(0.01, 30, 12)
# The log Bayes factor against the model as it is that a change needs.
_MIN_EVIDENCE = 3.0
# The least width of a segment, as a share of its former one, so that no value becomes impossible.
_MIN_SHRINK = 0.03


def respaced(family: Family, mixture: TiedMixture, seed: int) -> Axis | None:
    """Return the node's axis with new positions, or None unless its rows gain by that."""
    value, weight = family.value.numpy(), family.weight.numpy()
    axis = _with_pieces(family.flow.axes.axes[family.node], value)
    n_draws = max(_DRAWS_PER_ROW, min(_MIN_DRAWS // len(value), 256))
    drawn = mixture.draw(*family.stratified_noise(n_draws, seed)).double().numpy().ravel()
    inside = np.flatnonzero((axis.floor < drawn) & (drawn < axis.ceiling))
    if len(inside) < len(drawn) / 2:
        return None
    order = inside[np.argsort(drawn[inside])]
    drawn, mass = drawn[order], np.tile(weight, n_draws)[order]
    below = np.r_[0, np.cumsum(mass)] / mass.sum()
    model = np.diff(np.r_[0, below[np.searchsorted(drawn, axis.positions)], 1])

    effect = float(design_effect(family.value[None], family.weight[None], family.sample.group))
    counts = np.bincount(np.searchsorted(axis.edges, value, "right"), weight / effect, len(model))
    prior = model + (counts > 0) / len(drawn) + 1e-12  # a seen segment had some chance
    tensors = torch.from_numpy(counts)[None], torch.from_numpy(prior / prior.sum())[None]
    evidence = [float(dirichlet_evidence(*tensors, a * counts.sum())) for a in _STRENGTHS]
    if max(evidence) < evidence[-1] + _MIN_EVIDENCE:
        return None
    strength = _STRENGTHS[np.argmax(evidence)]
    wanted = np.cumsum(counts / counts.sum() + strength * model)[:-1] / (1 + strength)
    positions = _moved(axis, np.interp(wanted, (below[1:] + below[:-1]) / 2, drawn), drawn)
    new = replace(axis, positions=positions)

    trial = replace(mixture, axes=Axes([new]), nodes=torch.zeros(1, 1, dtype=torch.long))
    before, after = (own.log_prob(family.value.float()[None])[0] for own in (mixture, trial))
    return new if family.mean(after - before) > 0 else None


def _with_pieces(axis: Axis, value: NDArray) -> Axis:
    """Return the same axis, with further borders at quantiles of its continuous part."""
    is_free = np.isnan(axis.atoms[np.searchsorted(axis.edges, value, "right")])
    free = value[is_free & (np.abs(value) < BIN_RANGE / 2)]
    if (size := min(len(free) // _PIECE_ROWS, _MAX_PIECES)) < 1:
        return axis
    cuts = np.setdiff1d(
        np.quantile(free, np.linspace(0, 1, size + 1)[1:-1], method="lower"), axis.edges
    )
    span = Axes([axis]).double().span(torch.tensor(0), torch.from_numpy(cuts))
    places = np.searchsorted(axis.edges, cuts)
    return replace(
        axis,
        edges=np.insert(axis.edges, places, cuts),
        positions=np.maximum.accumulate(np.insert(axis.positions, places, span.lower.numpy())),
        atoms=np.insert(axis.atoms, places, np.nan),
    )


def _moved(axis: Axis, wanted: NDArray, drawn: NDArray) -> NDArray:
    """Move the borders that lie among the draws, and let those beyond follow in step."""
    old = axis.positions
    movable = (drawn[0] < old) & (old < drawn[-1]) & (drawn[0] < wanted) & (wanted < drawn[-1])
    ends = [end for end in (axis.floor, axis.ceiling) if np.isfinite(end)]
    known = np.r_[old[movable], ends]
    shifts = np.r_[(wanted - old)[movable], np.zeros(len(ends))]
    if not len(known):
        return old
    order = np.argsort(known)
    return old + (1 - _MIN_SHRINK) * np.interp(old, known[order], shifts[order])
