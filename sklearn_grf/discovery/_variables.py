"""Each column in its two roles: the terms that it offers as a parent, and itself as a response.

Everything here is computed from ranks and ratios of distances, so nothing depends on units.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

# A number is modelled by the probabilities of its values if it has this few, or, as a count has,
# a few more and atoms among them.
_MAX_LEVELS = 16
_MAX_COUNT_LEVELS = 64
# And only if this share of the rows are tied, which in a short table few values do not show.
_TIED_SHARE = 0.8
# As a response, a category's rarest levels beyond this many are merged. A regression shifts the
# commonest few one by one, and the others together.
_MAX_CATEGORIES = 100
_MAX_CONTRASTS = 12
#: A number's first this many factors are a line and three curves of rising frequency.
N_BROAD_FACTORS = 4
# A value that this share of the rows of a continuous column take is an atom.
_ATOM_SHARE = 0.1
# Noise of this size, in steps between deciles, keeps the likelihood of an exact formula finite.
_RESOLUTION = 0.004
# Beyond this many standard deviations of the bulk, values are drawn in logarithmically.
_REACH = 20.0
# A column is also tried on a logarithmic scale if the log-ratio of its tails exceeds this over the
# root of the rows, which for a normal column is 2.6 standard errors.
_SKEW = 5.5
_KNOTS = np.array([0.04, 0.12, 0.25, 0.37, 0.5, 0.63, 0.75, 0.88, 0.96])


@dataclass(frozen=True)
class Discrete:
    """A response with few values: their codes, and the scores whose means parents may shift."""

    codes: NDArray
    contrasts: NDArray
    is_ordered: bool

    @property
    def n_levels(self) -> int:
        """The number of values."""
        return self.contrasts.shape[1]

    @cached_property
    def values(self) -> NDArray:
        """Each contrast's score in each row."""
        return self.contrasts.astype(np.float32).take(self.codes, axis=1)


@dataclass(frozen=True)
class Continuous:
    """A response on the given rows, as pairs of its values on some scale and the log-slopes."""

    rows: NDArray
    scales: list[tuple[NDArray, NDArray]]


@dataclass(frozen=True)
class Variable:
    """A column. Each array of terms has the shape (n_terms, n_rows).

    Parameters
    ----------
    lines : ndarray
        A number on each of its scales. Empty for a category.
    curves : ndarray
        Further functions of a number, or the indicators of a category's commonest levels.
    factors : ndarray
        A few broad functions, for products with other columns and for tests of independence.
    discrete, continuous : Discrete, Continuous or None
        A column with atoms has both: which atom a row is at, if any, and the other rows' values.
    categories : ndarray or None
        The codes of a category with three levels or more.
    """

    lines: NDArray
    curves: NDArray
    factors: NDArray
    discrete: Discrete | None = None
    continuous: Continuous | None = None
    categories: NDArray | None = None

    @classmethod
    def of(
        cls, x: NDArray, weight: NDArray, is_categorical: bool, rng: np.random.Generator
    ) -> "Variable":
        """Describe a column that has no missing value."""
        values, codes = np.unique(x, return_inverse=True)
        shares = np.bincount(codes, weight) / weight.sum()
        if is_categorical or len(values) <= 2:
            return _category(codes, shares, weight)

        levels = np.cumsum(shares) - shares / 2
        is_tied = np.bincount(codes) > 1
        is_atom = is_tied & (shares >= _ATOM_SHARE)
        limit = _MAX_COUNT_LEVELS if is_atom.any() else _MAX_LEVELS
        if len(values) <= limit and is_tied[codes].mean() > _TIED_SHARE:
            scores = (values - shares @ values) / np.ptp(values)
            response = Discrete(codes, scores[None] / np.sqrt(shares @ scores**2), True)
            return replace(_terms([scores[codes]], levels[codes], weight), discrete=response)

        smooth = ~is_atom[codes]
        x = x + _RESOLUTION * np.diff(np.quantile(values, _KNOTS)).min() * rng.normal(size=len(x))
        # A rounded value stands for its whole bin, or ties would pass for a sharp density.
        spacing = np.diff(values)
        widths = np.minimum(np.r_[spacing[0], spacing], np.r_[spacing, spacing[-1]])
        widths = np.minimum(widths, widths[is_tied].max(initial=0))
        spread = x + widths[codes] * rng.uniform(-0.5, 0.5, len(x))
        scales = _scales(np.stack([x, spread]), spread[smooth], weight[smooth])
        terms = _terms([both[0] for both, _ in scales], levels[codes], weight)
        continuous = Continuous(smooth, [(both[1], slopes[1]) for both, slopes in scales])
        if not is_atom.any():
            return replace(terms, continuous=continuous)
        atom = (np.cumsum(is_atom) * is_atom)[codes]
        atoms = cls.of(atom, weight, True, rng)
        return replace(
            terms,
            curves=np.vstack([terms.curves, atoms.factors]),
            factors=np.vstack([terms.factors, atoms.factors]),
            discrete=atoms.discrete,
            continuous=continuous,
        )


def quantiles(x: NDArray, weight: NDArray, levels: NDArray) -> NDArray:
    """Return weighted quantiles, with linear interpolation."""
    order = x.argsort()
    order = order[weight[order] > 0]
    weight = weight[order]
    total = weight.cumsum()
    return np.interp(levels * total[-1], total - weight / 2, x[order])


def steps(x: NDArray, weight: NDArray) -> tuple[NDArray, NDArray]:
    """Return smooth steps at the quantiles of x, and their widths."""
    knots = quantiles(x, weight, _KNOTS).astype(x.dtype)
    spacing = knots[1:] - knots[:-1]
    widths = 0.75 * (np.append(spacing, spacing[-1]) + np.append(spacing[0], spacing)) + 1e-6
    return np.tanh((x - knots[:, None]) / widths[:, None]), widths


def _category(codes: NDArray, shares: NDArray, weight: NDArray) -> Variable:
    rank = np.argsort(np.argsort(-shares.round(9), kind="stable"))[codes]
    n_levels = min(len(shares), _MAX_CATEGORIES)
    contrasts = np.eye(n_levels)[1 : 1 + _MAX_CONTRASTS]
    response = Discrete(np.minimum(rank, n_levels - 1), contrasts, False)
    if n_levels == 2:
        line = _standardise(response.values, weight)
        return Variable(line, line[:0], line, response)
    indicators = _standardise(rank == np.arange(min(n_levels, _MAX_LEVELS))[:, None], weight)
    return Variable(indicators[:0], indicators, indicators, response, categories=rank)


def _scales(x: NDArray, sample: NDArray, weight: NDArray) -> list[tuple[NDArray, NDArray]]:
    """Return x standardised and, if it is skewed, its logarithm too, each with its log-slope.

    The logarithm's origin makes three quantiles symmetric, as in Johnson's S_L family.
    """
    least, low, middle, high, most = quantiles(sample, weight, np.array([0, 0.03, 0.5, 0.97, 1]))
    unit = (high - low) / 4
    x = (x - middle) / unit
    beyond = np.maximum(np.abs(x) - _REACH, 0)
    scales = [(x.clip(-_REACH, _REACH) + np.sign(x) * np.log1p(beyond), -np.log1p(beyond))]
    sign = np.sign(high + low - 2 * middle)
    short, long = np.sort([middle - low, high - middle]) / unit
    if long > np.exp(_SKEW / np.sqrt(weight.sum())) * short > 0:
        end = (middle - least if sign > 0 else most - middle) / unit
        origin = max(short * long / (long - short), end + 0.1 * (end - short))
        shifted = np.maximum(sign * x + origin, origin - end + 1e-9)
        scales.append((np.log(shifted / origin), -np.log(shifted)))
    return [(values.astype(np.float32), slopes) for values, slopes in scales]


def _terms(lines: list[NDArray], levels: NDArray, weight: NDArray) -> Variable:
    x, z = lines[0], ndtri(levels)
    waves = np.cos(np.pi * np.arange(1, 5)[:, None] * levels)
    kinks = np.abs(lines[-1] - quantiles(lines[-1], weight, _KNOTS[1:-1])[:, None])
    factors = np.vstack([lines[-1], z**2, waves[1:3], waves[0], *lines[:-1]])
    curves = np.vstack(
        [*lines[1:], factors[1:5], z, x**2, waves[3], kinks, steps(lines[-1], weight)[0]]
    )
    return Variable(
        _standardise(lines, weight), _standardise(curves, weight), _standardise(factors, weight)
    )


def _standardise(terms: NDArray | list, weight: NDArray) -> NDArray:
    share = weight / weight.sum()
    centred = terms - (terms @ share)[:, None]
    return (centred / np.sqrt(centred**2 @ share + 1e-12)[:, None]).astype(np.float32)
