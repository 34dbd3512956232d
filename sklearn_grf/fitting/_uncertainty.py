"""Fit the `Uncertainty` of each node that has parents.

The process reads only the parents that bend or interact, those that go with them, and discrete
ones. Its amplitude is the greatest that the marginal likelihood does not reject. So it is near 0
where a line has proved itself, and large where the rows never put the line to the test.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import one_hot, pad

from sklearn_grf.fitting._family import Family, on_host
from sklearn_grf.fitting._screening import bend_scores, product_scores, threshold
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes import Categorical, Mixture
from sklearn_grf.nn.uncertainty import Process, Uncertainty
from sklearn_grf.table import Data

# The rows that are used: a fair sample, and the most unusual of up to so many others.
_FAIR_ROWS, _UNUSUAL_ROWS, _MAX_ROWS = 2000, 1000, 100_000
# So many centres can cover the rows in so many dimensions. They lie on a grid, and are not rows.
_N_CENTRES, _MAX_PARENTS, _GRID = 48, 4, 0.5
# The length scales that are tried, in standard deviations, and the amplitudes, in spreads.
_LENGTHS, _AMPLITUDES = (1.0, 2.0, 4.0), np.geomspace(0.003, 10, 29)
# A marginal likelihood this many nats below the best is rejected: about a 95% bound.
_REJECTED = 2.0
# A parent goes with another if it has this squared correlation with it.
_COMPANION = 0.25
# The least variance of the noise, which keeps an exact function's regression well posed.
_MIN_NOISE = 1e-6
# Only this many of the least determined directions are kept, which bounds a wide node's size.
_MAX_RANK = 96
# A mechanism bends more finely than the process if that leaves this many times its noise.
_UNRESOLVED = 1.3
# The share of new rows, like the training rows, whose variance counts as usual.
_USUAL = 0.9
# The slopes towards an end are those in the last two of this many equal shares of the rows.
_N_PARTS = 6
# The commonest categories stand for all.
_MAX_CLASSES = 4


class _Regression(NamedTuple):
    """Standardised rows, with the line that has a standard normal prior."""

    design: Tensor  # a column of ones, then the features
    weight: Tensor
    noise: float  # the mechanism's own variance
    covariance: Tensor  # of the line, over the noise
    residual: Tensor


class _Curve(NamedTuple):
    """A process on top of the line."""

    process: Process
    kernel: Tensor  # in the training rows
    evidence: float
    amplitude: float
    noise: float
    weights: Tensor


def fit_uncertainty(flow: NodewiseFlow, data: Data, scored: NDArray) -> dict[int, Uncertainty]:
    """Return it for each node that has parents and is no formula, given complete canonical rows."""
    found, generator = {}, Generator().manual_seed(flow.seed)
    with on_host(flow):
        for node, parents in enumerate(flow.structure.parents):
            rows = np.flatnonzero(scored[:_MAX_ROWS, node])
            if parents and len(rows) > 1 and not any(t.extrapolates for t in flow.terms_of(node)):
                family, stands_for = _choose_rows(Family(flow, node, data, rows, asserted=False))
                found[node] = _fit_node(family, stands_for, generator)
    return found


def _choose_rows(family: Family) -> tuple[Family, Tensor]:
    """Return a fair sample and the rows of most leverage, with how many rows each stands for."""
    if (n_rows := len(family.rows)) <= _FAIR_ROWS + _UNUSUAL_ROWS:
        return family, torch.ones_like(family.weight)
    fair = replace(family, rows=family.rows[:_FAIR_ROWS]).features
    covariance = fair.cov().view(len(fair), -1) + torch.eye(len(fair)) / _FAIR_ROWS
    whitening = torch.linalg.cholesky(covariance.inverse()).T
    leverage = [
        (whitening @ (replace(family, rows=rows).features - fair.mean(1, True))).square().sum(0)
        for rows in np.array_split(family.rows, n_rows // (8 * _FAIR_ROWS) + 1)
    ]
    is_unusual = np.zeros(n_rows, bool)
    is_unusual[torch.cat(leverage).topk(_UNUSUAL_ROWS).indices] = True
    rows = np.r_[family.rows[~is_unusual][:_FAIR_ROWS], family.rows[is_unusual]]
    stands_for = torch.ones(len(rows), dtype=torch.float64)
    stands_for[:_FAIR_ROWS] = (n_rows - _UNUSUAL_ROWS) / _FAIR_ROWS
    return replace(family, rows=rows), stands_for


def _fit_node(family: Family, stands_for: Tensor, generator: Generator) -> Uncertainty:
    mechanism = family.mechanism()
    is_real = mechanism.sources[0] < family.flow.structure.n_inputs
    mass = family.weight * stands_for
    share, features = mass / mass.sum(), family.features[is_real].T
    y, mean = _response(family, mechanism.read(family.inputs), generator)
    spread = math.sqrt(share @ (y - share @ y).square().sum(1) + 1e-12)
    noise = float(family.mean((y - mean).square().mean(1))) / spread**2 + _MIN_NOISE

    low, high = features.aminmax(dim=0)
    is_binary = ((features == low) | (features == high)).all(0)
    centre = ((low + high) / 2).where(is_binary, share @ features)
    scale = ((high - low) / 2).where(is_binary, (share @ (features - centre).square()).sqrt())
    scale = scale.clamp(min=math.sqrt(_MIN_NOISE))
    x, limits = (features - centre) / scale, torch.cat(mechanism.limits, 2)[0, is_real].T
    limits = (torch.stack([low, high]).where(is_binary, limits) - centre) / scale
    slopes = mechanism.line[1][0, 0, is_real] * scale / spread * (not family.n_levels)

    level = share @ y / spread
    y = y / spread - level
    line = _fit_line(x, y, family.weight, noise)
    inside, sources = x.clamp(*limits), mechanism.sources[0, is_real]
    directions = _directions(inside, line, sources, is_binary, slopes)
    curve = _fit_curve(inside, directions, line)

    basis, amplitude = curve.kernel @ curve.process.whitening, min(curve.amplitude, 1.0)
    design = torch.cat([pad(inside, (1, 0), value=1.0), curve.amplitude * basis], 1)
    precision, axes = torch.linalg.eigh((design.T * mass) @ design / curve.noise)
    root = (axes * (1 + precision.clamp(min=0)).rsqrt()).T
    # A training row is surer of itself than a new one would be, by its leverage.
    variance = (design[:_FAIR_ROWS] @ root.T).square().sum(1)
    variance /= (1 - variance * family.weight[:_FAIR_ROWS] / curve.noise).clamp(min=_MIN_NOISE)
    variance += amplitude**2 * (1 - basis[:_FAIR_ROWS].square().sum(1))
    weights = root.T @ (root @ (design.T @ (mass * y[:, 0]))) / curve.noise
    weights[0] += level[0]
    distance = (design @ weights - mean[:, 0] / spread)[:_FAIR_ROWS].abs()
    root[:, line.design.shape[1] :] *= curve.amplitude
    weights[line.design.shape[1] :] *= curve.amplitude
    slope_errors = _slope_errors(inside, y, line, curve, slopes) * ~is_binary
    return Uncertainty(
        sources,
        family.stack.indicators[family.index][0, is_real],
        centre,
        scale,
        limits,
        slopes,
        # Two values cannot put a line to the test.
        slope_errors + is_binary,
        min(float(slope_errors.max()), 1.0),
        curve.process,
        amplitude,
        weights,
        root[:_MAX_RANK].float(),
        _usual(variance),
        _usual(distance),
        spread,
    )


def _usual(x: Tensor) -> float:
    return float(x.kthvalue(math.ceil(_USUAL * len(x))).values)


def _response(family: Family, given: object, generator: Generator) -> tuple[Tensor, Tensor]:
    """Return what to regress, and the mechanism's mean of it, of shape (n_rows, n_outputs).

    A number's noise is made Gaussian, so that neither ties nor outliers matter.
    """
    if family.n_levels:
        y = one_hot(family.value.long(), family.n_levels + 1).double()
        classes = y.sum(0).topk(max(1, min(_MAX_CLASSES, family.n_levels - 1))).indices
        return y[:, classes], cast(Categorical, given).probabilities[0, classes].T.double()
    mixture, value = cast(Mixture, given), family.value.float()[None]
    z = mixture.to_normal(value, torch.rand(value.shape, generator=generator, dtype=value.dtype))
    mean = mixture.mean().T.double()
    return mean + (z.clamp(-4, 4) * mixture.std()).T, mean


def _fit_line(x: Tensor, y: Tensor, weight: Tensor, noise: float) -> _Regression:
    design = pad(x, (1, 0), value=1.0)
    weighted = design.T * weight
    covariance = (weighted @ design + noise * torch.eye(len(weighted))).inverse()
    return _Regression(
        design, weight, noise, covariance, y - design @ (covariance @ (weighted @ y))
    )


def _directions(
    x: Tensor, line: _Regression, sources: Tensor, is_binary: Tensor, slopes: Tensor
) -> Tensor:
    """Return the directions in which the mean may not be a line: features, and the line's own."""
    candidates = torch.eye(len(sources), dtype=x.dtype)
    if len(sources.unique()) > _MAX_PARENTS and (index := slopes * ~is_binary).any():
        candidates = torch.cat([candidates, index[:, None] / ((x @ index).std() + 1e-9)], 1)
        sources, is_binary = pad(sources, (0, 1), value=-1), pad(is_binary, (0, 1))
    u, limit = (x @ candidates).T, threshold(len(sources) ** 2)
    score = torch.zeros(len(u))
    for residual in line.residual.T:
        products = product_scores(u, residual, line.weight).abs()
        bends = bend_scores(u[~is_binary], residual, line.weight).abs()
        score = score.maximum((products + products.triu(1).T).amax(1))
        score[~is_binary] = score[~is_binary].maximum(bends.amax(0))
    score = score * (score > limit)
    if score.any():
        closeness = u.corrcoef().view(len(u), -1).nan_to_num(0).square().float()
        score = (closeness * (closeness > _COMPANION) * score).amax(1)
    # No test can see the configurations that did not occur.
    score = score + is_binary * (1 + (slopes @ candidates).abs().tanh())
    ranked = sources[score.argsort(descending=True, stable=True)[: int(score.count_nonzero())]]
    chosen = sources.new_tensor(list(dict.fromkeys(ranked.tolist()))[:_MAX_PARENTS])
    return candidates[:, torch.isin(sources, chosen)]


def _fit_curve(x: Tensor, directions: Tensor, line: _Regression) -> _Curve:
    """Return the roughest process that the rows do not reject."""
    if not directions.shape[1]:
        nothing, size = x.new_zeros(0, 0), float(line.weight.sum())
        noise = float(line.weight @ line.residual.square().mean(1)) / max(size - x.shape[1], 1)
        process, weights = Process(directions, nothing, nothing), line.residual[:0]
        return _Curve(process, x[:, :0], 0, 0.0, max(noise, line.noise), weights)
    centres = _cover((x @ directions / _GRID).round() * _GRID)
    best = None
    for length in _LENGTHS:
        curve = _fit_amplitude(x, directions / length, centres / length, line)
        if best is not None and curve.evidence < best.evidence + _REJECTED:
            return best
        best = curve
    return curve


def _cover(points: Tensor) -> Tensor:
    """Choose centres, each as far as can be from those before (Gonzalez, 1985)."""
    u, chosen = points.float().numpy(), [0]
    distance, norms = np.full(len(u), np.inf), np.square(u).sum(1)
    while len(chosen) < _N_CENTRES:
        np.minimum(distance, norms - 2 * (u @ u[chosen[-1]]) + norms[chosen[-1]], out=distance)
        if distance[farthest := int(distance.argmax())] < _GRID**2 / 2:
            break
        chosen.append(farthest)
    return points[chosen]


def _fit_amplitude(x: Tensor, directions: Tensor, centres: Tensor, line: _Regression) -> _Curve:
    """Profile the marginal likelihood, with the line and the noise's variance taken out."""
    covariance = (-0.5 * torch.cdist(centres, centres).square()).exp()
    identity = torch.eye(len(centres), dtype=x.dtype)
    lower = torch.linalg.cholesky(covariance + 1e-6 * identity)
    process = Process(directions, centres, lower.inverse().T)
    kernel, whitening = process.kernel(x), process.whitening
    weighted = kernel.T * line.weight
    shared = weighted @ line.design
    gram = whitening.T @ (weighted @ kernel - shared @ line.covariance @ shared.T) @ whitening
    information, axes = torch.linalg.eigh(gram)
    projected = axes.T @ whitening.T @ (weighted @ line.residual)

    size, n_outputs = float(line.weight.sum()), line.residual.shape[1]
    ratio, own = _AMPLITUDES[:, None] ** 2 / line.noise, information.clamp(min=0).numpy()
    gain = ratio / (1 + ratio * own)
    whole = float(line.weight @ line.residual.square().mean(1))
    noise = np.maximum((whole - gain @ projected.square().mean(1).numpy()) / size, line.noise / 2)
    evidence = -0.5 * n_outputs * (size * np.log(noise) + np.log1p(ratio * own).sum(1))
    best = int(evidence.argmax())
    # Where the rows set no bound, the node's own spread does.
    is_kept = evidence >= evidence[best] - _REJECTED
    is_kept[best + 1 :] &= _AMPLITUDES[best + 1 :] <= 1
    weights = whitening @ axes @ (torch.from_numpy(gain[best, :, None]) * projected)
    amplitude, left = float(_AMPLITUDES[is_kept].max()), max(float(noise[best]), line.noise)
    return _Curve(process, kernel, evidence[best], amplitude, left, weights)


def _slope_errors(x: Tensor, y: Tensor, line: _Regression, curve: _Curve, slopes: Tensor) -> Tensor:
    """Return how far `slopes` are from the mean slopes towards each end of each feature."""
    process, weighted = curve.process, line.design.T * line.weight
    is_read, kernel, u = process.directions.any(1), curve.kernel, x @ process.directions
    unresolved = max(curve.noise - _UNRESOLVED * line.noise, 0.0)
    variance = x.new_zeros(2, len(slopes)) + unresolved * (is_read | ~is_read.any())
    variance += curve.noise * line.covariance.diag()[1:]
    order = torch.from_numpy(x[:, is_read].numpy().argsort(0))
    for target, weights in zip(y.T, curve.weights.T, strict=True):
        terms = kernel * weights
        own = (line.covariance @ (weighted @ (target - terms.sum(1))))[1:] - slopes
        bend = (terms @ process.centres - terms.sum(1, True) * u) @ process.directions[is_read].T
        parts = [part.mean(0) for part in bend.gather(0, order).tensor_split(_N_PARTS)]
        errors = own.repeat(4, 1)
        errors[:, is_read] += torch.stack(parts[:2] + parts[-2:]).nan_to_num(0)
        variance += errors.view(2, 2, -1).square().mean(1) * (is_read | ~slopes.any())
    return variance.sqrt()
