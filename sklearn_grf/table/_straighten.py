"""Choose which skewed columns to take logarithms of, in the light of their parents and children.

A column is warped where that leaves its noise most nearly additive, as in the regression of Box and
Cox (1964). It is left as it is where a child is linear in it as given.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from sklearn_grf.nn.warp import Warp
from sklearn_grf.table._columns import Number
from sklearn_grf.table._ties import FEW_VALUES

# Enough rows, and enough of the last parents, to choose among a handful of warps.
_MAX_ROWS = 2000
_MAX_PARENTS = 30
# A value beyond this many standard deviations, even as a logarithm, has no say in the choice.
_OUTLIER = 6
# A logarithm is considered if a Gaussian gains this much by it, in nats per row, and taken if the
# noise's entropy falls by so much. Each has a further part that covers chance in a small table.
_MIN_GAIN, _MIN_SAVING = 0.04, 0.01
# The Gaussian's share in that entropy. The rest assumes no shape.
_GAUSSIAN_SHARE = 0.2
# The quantiles past which a logarithm may go on straight. The later ones are only for a light tail:
# one whose logarithm ends within so many standard deviations, where a Gaussian's would reach 2.5.
_BENDS, _LIGHT_TAIL = (0.75, 0.85, 0.92, 0.97), 1.7


def straighten(
    numbers: NDArray, columns: Sequence[Number | None], parents: Sequence[Sequence[int]]
) -> list[Number | None]:
    """Return the columns with their chosen warps. A categorical column is None.

    The rows are in random order, so the first are a fair sample.
    """
    options = [_options(column, x) for column, x in zip(columns, numbers.T, strict=True)]
    skewed = np.array([len(own) > 1 for own in options])
    if not skewed.any():
        return list(columns)
    rng = np.random.default_rng(0)
    sample = numbers[:_MAX_ROWS].astype(np.float64)
    smooth = np.zeros(sample.shape, dtype=bool)
    plain, tame = np.full_like(sample, np.nan), np.full_like(sample, np.nan)
    for j, column in enumerate(columns):
        if column is not None:
            sample[:, j] = column.squeeze(sample[:, j]) if column.squeeze else sample[:, j]
            smooth[:, j] = column.is_smooth(sample[:, j])
            sample[:, j] += column.ties.step * rng.uniform(-0.5, 0.5, len(sample))
            plain[:, j], tame[:, j] = options[j][0](sample[:, j]), options[j][-1](sample[:, j])
    usable = np.abs(tame) < _OUTLIER

    choice, needed_plain = np.zeros(len(columns), dtype=int), np.zeros(len(columns), dtype=bool)
    for node, own in enumerate(parents):
        inputs = [parent for parent in own if columns[parent]][-_MAX_PARENTS:]
        rows = usable[:, node] & smooth[:, node]
        if rows.sum() < 10 or not skewed[[node, *inputs]].any():
            continue
        complete = rows & usable[:, inputs].all(axis=1)
        rows, inputs = (complete, inputs) if complete.sum() > 10 + 4 * len(inputs) else (rows, [])
        x, as_given, tamed = sample[rows, node], plain[rows][:, inputs], tame[rows][:, inputs]
        design = np.column_stack([as_given, tamed, _sigmoids(tamed, rng)])
        costs = _costs(x, options[node], design)
        margin = _MIN_SAVING + 2 / len(x) + (14 / len(x)) ** 2
        costs[1:] += margin
        choice[node] = costs.argmin()
        linear, crooked = (_costs(x, options[node][:1], each)[0] for each in (as_given, tamed))
        if linear < min(costs.min() + margin, crooked - margin):
            needed_plain[[node, *inputs]] = True
    choice[needed_plain] = 0
    return [c and c.with_warp(own[i]) for c, own, i in zip(columns, options, choice, strict=True)]


def _options(column: Number | None, x: NDArray) -> list[Warp]:
    """Return the column's own warp, then logarithms, ending with the most Gaussian one."""
    if column is None:
        return []
    x = x[~np.isnan(x)].astype(np.float64)
    if not column.is_plain or len(np.unique(x[:5000])) <= FEW_VALUES:
        return [column.warp]
    bulk = x[column.is_smooth(x)]
    warps = _logarithms(bulk, float(x.min()), float(x.max()), column.ties.step)
    return [column.warp, *(warp.standardized(x[:5000]) for warp in warps)]


def _logarithms(x: NDArray, low: float, high: float, resolution: float) -> list[Warp]:
    if len(x) < 20:
        return []
    bulk = np.quantile(x, np.linspace(0.005, 0.995, min(len(x), 400))[1:-1])
    if bulk[0] == bulk[-1]:
        return []
    reflected = bulk.mean() < np.median(bulk)
    distance = high - bulk if reflected else bulk - low
    unit = np.median(distance) or distance.mean()
    distance = distance / unit
    # New rows will pass the end by about as much as the last ones differ, and must miss the pole.
    last = np.partition(-x if reflected else x, [0, 3])
    resolution = max(resolution, float(last[3] - last[0]))
    shifts = np.maximum(np.geomspace(1e-3, 10, 25), resolution / unit)
    gains = _gains(distance, shifts, np.inf)
    if gains.max() < _MIN_GAIN + 4 / len(x):
        return []
    best = float(shifts[gains.argmax()] * unit)
    tried = [max(best * factor, resolution) for factor in (0.1, 0.3, 3)]
    # Zero is the pole of a quantity that is a product of effects.
    tried += [-high if reflected else low] * (high < 0 if reflected else low > 0) + [best]
    # Past the data a logarithm goes on straight, or draws and effects would grow exponentially.
    shapes = [(shift, high - low) for shift in tried]
    # For a tail as light as an exponential's, it had better do so sooner, and with any pole.
    shifts = np.append(shifts, tried[-2] / unit)
    logs = np.log(distance + shifts[_gains(distance, shifts, np.inf).argmax()])
    is_light = logs.max() - logs.mean() < _LIGHT_TAIL * logs.std()
    bends = np.quantile(distance, _BENDS if is_light else _BENDS[:1])
    bent = np.array([_gains(distance, shifts, bend) for bend in bends])
    if bent.max() > _gains(distance, shifts, np.inf).max():
        bend, shift = np.unravel_index(bent.argmax(), bent.shape)
        shapes.insert(0, (float(shifts[shift] * unit), float(bends[bend] * unit)))
    if reflected:
        return [Warp(upper=high + s, start=high - reach, stop=high + s / 2) for s, reach in shapes]
    return [Warp(lower=low - s, start=low - s / 2, stop=low + reach) for s, reach in shapes]


def _gains(x: NDArray, shifts: NDArray, bend: float) -> NDArray:
    """Return what a Gaussian's likelihood gains from log(x + shift), made straight past `bend`."""
    inner = x.clip(max=bend) + shifts[:, None]
    logs = np.log(inner)
    return np.log(x.std() / (logs + (x - bend).clip(min=0) / inner).std(axis=1)) - logs.mean(axis=1)


def _sigmoids(inputs: NDArray, rng: np.random.Generator) -> NDArray:
    n_rows, n_inputs = inputs.shape
    size = min(n_rows // 15, 20 * n_inputs, 50)
    directions = rng.normal(size=(n_inputs, size)) * 2 / np.sqrt(max(n_inputs, 1))
    projections = inputs @ directions
    return expit(projections - projections[rng.integers(n_rows, size=size), np.arange(size)])


def _costs(x: NDArray, warps: Sequence[Warp], design: NDArray) -> NDArray:
    """Estimate the entropy of x, in its own units, if each warp of it were design plus noise.

    The estimate is mostly free of any assumed shape (Vasicek, 1976), since the flow can learn one,
    and a little Gaussian, since that shape is the easiest.
    """
    design = np.column_stack([np.ones(len(x)), design])
    targets = np.column_stack([warp(x) for warp in warps])
    coefficients, _, rank, _ = np.linalg.lstsq(design, targets)
    residuals = np.sort(targets - design @ coefficients, axis=0) / np.sqrt(1 - rank / len(x))
    lag = int(np.sqrt(len(x)))
    spacings = (residuals[lag:] - residuals[:-lag]) * len(x) / lag
    shape_free, gaussian = (
        np.log(spacings + 1e-9).mean(axis=0),
        np.log(residuals.std(axis=0) + 1e-9),
    )
    entropy = (1 - _GAUSSIAN_SHARE) * shape_free + _GAUSSIAN_SHARE * gaussian
    return entropy - [warp.log_slope(x).mean() for warp in warps]
