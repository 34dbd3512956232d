"""Find the grid and the point masses of a numeric column, whatever its units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

#: A column with no more distinct values than this is ordinal: their spacing is not trusted.
FEW_VALUES = 12

# A column has at most this many bins, which keeps their table within a cache.
_MAX_BINS = 4096
# A value in this share of the rows, such as zero, says nothing about how the others are spaced.
_DOMINANT = 0.3
# A column is discrete if under this share of its rows are alone: by Good and Turing's estimate,
# that is the chance that the next value is new.
_ALONE = 0.1
# With more steps than this between the quartiles, a bin is too narrow to tell from a point.
_MAX_STEPS = 500
# A few values that span more steps than this are levels, such as doses, and no grid.
_MAX_SPAN = 50
# A point mass has this many rows, this share of all, and so many times the usual count.
_MASS_ROWS, _MASS_SHARE, _MASS_RATIO = 4, 0.003, 4
# Its width is at least this share of its distance from the others, and a constant's of its size.
_MASS_WIDTH, _CONSTANT_WIDTH = 1e-4, 1e-3
# A value within this share of a step is on the grid, which allows for single precision.
_ON_GRID = 0.02
# A step must divide this share of the differences, and may leave so many rows off its grid.
_DIVIDED, _STRAYS = 0.8, 0.05
# Enough differences to try a step on.
_N_DIFFERENCES = 2000
# Between two bins of this many rows, chance would leave a bin empty once in 3,000 times.
_WELL_FILLED = 8


@dataclass(frozen=True)
class Ties:
    """A column's line, cut into bins for tied values and continuous segments between.

    Parameters
    ----------
    kind : {"continuous", "mixed", "discrete", "constant"}
    edges : ndarray of shape (n_segments - 1,)
    atoms : ndarray of shape (n_segments,)
        The value that a draw in each bin takes, and NaN for a continuous segment.
    excess_mass : ndarray of shape (n_segments,)
        The room, in standard deviations, that a bin needs for its excess over its neighbours.
    step, origin : float
        The regular grid that values lie on, also in continuous segments. The step is 0 if there is
        none.
    strict : bool
        Whether every value lay on the grid, and every point of the grid may occur.
    """

    kind: str
    edges: NDArray
    atoms: NDArray
    excess_mass: NDArray
    step: float = 0.0
    origin: float = 0.0
    strict: bool = False

    @classmethod
    def none(cls, step: float = 0.0, origin: float = 0.0) -> "Ties":
        """Return a single continuous segment."""
        return cls("continuous", np.empty(0), np.full(1, np.nan), np.zeros(1), step, origin)

    def segment(self, x: NDArray | float) -> NDArray:
        """Return the segment that each value lies in."""
        return np.searchsorted(self.edges, x, side="right")

    def snap(self, x: NDArray, always: bool) -> NDArray:
        """Move values onto the grid: all of them, or those that only rounding error moved off."""
        if not self.step and not len(self.edges):
            return x
        snapped, width = x, np.full(len(x), self.step)
        if self.step:
            snapped = _on_grid(np.rint((x - self.origin) / self.step), self.step, self.origin)
        if len(self.edges):
            segment = self.segment(x)
            in_bin = ~np.isnan(self.atoms[segment])
            snapped = np.where(in_bin, self.atoms[segment], snapped)
            width[in_bin] = np.diff(self.edges)[segment[in_bin] - 1]
        if always or self.strict:
            return snapped
        return np.where(np.abs(snapped - x) < 1e-3 * width, snapped, x)


def find_ties(x: NDArray, kind: str, closed: tuple[bool, bool]) -> Ties:
    """Describe the ties in x.

    Parameters
    ----------
    x : ndarray of shape (n_rows,)
        Finite values.
    kind : {"auto", "continuous", "mixed", "discrete"}
        What the user declared.
    closed : pair of bool
        Whether the column is known to end at its least and at its greatest value.
    """
    if kind == "continuous":
        return Ties.none()
    values, counts = np.unique(x, return_counts=True)
    if len(values) == 1:
        width = 1.0 if values[0] == np.rint(values[0]) else _CONSTANT_WIDTH * abs(values[0])
        return _point_masses(values, np.array([width]), np.zeros(1), "constant")

    n_rows = counts.sum()
    rest = (counts < _DOMINANT * n_rows) | (len(values) < 4)
    step, origin = _find_step(values, counts * rest), float(values[counts.argmax()])
    low, high = _quantiles(values, counts * rest, [0.25, 0.75])
    repeats = (counts == 1).sum() < _ALONE * counts[rest].sum() and len(values) <= _MAX_BINS
    if kind != "mixed":
        n_between = np.count_nonzero((low <= values) & (values <= high))
        if len(values) > FEW_VALUES:
            patchy = repeats and 2 * n_between * step < high - low
        else:
            patchy = repeats and np.ptp(values) > _MAX_SPAN * step
        if step and high - low <= _MAX_STEPS * step and not patchy:
            return _regular(values, counts, step, origin, closed)
        if repeats or (kind == "discrete" and not step and len(values) <= _MAX_BINS):
            return _irregular(values, counts, step, origin)

    heavy = counts >= max(_MASS_ROWS, _MASS_SHARE * n_rows, _MASS_RATIO * np.median(counts))
    if not heavy.any():
        return Ties.none(step, origin)
    masses = values[heavy]
    widths = np.array([_point_width(mass, values, counts, step) for mass in masses])
    excess_mass = _room(counts, counts)[heavy]
    return _point_masses(masses, widths, excess_mass, "mixed", step, origin)


def _find_step(values: NDArray, weights: NDArray) -> float:
    """Return the widest regular spacing that 95% of the rows and all common values keep, or 0."""
    # A decimal grid shows even where the values lie far apart on it.
    decimal = [10.0**-k for k in range(7) if (values == values.round(k)).all()][:1]
    if len(values) < 8 and weights.max() < 2 and decimal != [1]:
        return 0.0
    differences = np.diff(values)
    mass = np.minimum(weights[1:], weights[:-1])
    usual = _quantiles(
        np.sort(differences), mass[differences.argsort()] + 1e-9, [0.9, 0.5, 0.25, 0.1, 0]
    )
    candidates = np.append(np.outer(usual[1:], 1 / np.arange(1, 7)), [usual[0], *decimal])
    # A rounding error must be small beside the step, and so must one in a few differences' sum.
    candidates = candidates[candidates > 100 * np.spacing(np.abs(values).max())]
    take = np.random.default_rng(0).choice(
        len(differences), min(len(differences), _N_DIFFERENCES), replace=False
    )
    for step in np.unique(candidates)[::-1]:
        multiples = np.rint(differences[take] / step)
        fits = (np.abs(differences[take] / step - multiples) < _ON_GRID / 2) & (multiples > 0)
        if mass[take] @ fits < _DIVIDED * mass[take].sum() or not fits.any():
            continue
        step = differences[take][fits].sum() / multiples[fits].sum()
        places = (values - values[weights.argmax()]) / step
        strays = weights * (np.abs(places - np.rint(places)) >= _ON_GRID)
        if strays.sum() <= _STRAYS * weights.sum() and strays.max() < max(
            3, _MASS_SHARE * weights.sum()
        ):
            short = float(f"{step:.4g}")
            return (
                short
                if abs(short - step) * np.abs(places).max() < _ON_GRID / 4 * step
                else float(step)
            )
    return 0.0


def _regular(
    values: NDArray, counts: NDArray, step: float, origin: float, closed: tuple[bool, bool]
) -> Ties:
    exact = (values - origin) / step
    places = np.rint(exact)
    on_grid = np.abs(exact - places) < _ON_GRID
    middle, pad = _quantiles(places, counts, [0.5])[0], np.ptp(places) // 2 + 3
    first = max(places[0] - pad * (not closed[0]), middle - _MAX_BINS // 2)
    last = min(places[-1] + pad * (not closed[1]), first + _MAX_BINS)
    grid = np.arange(first, last + 1)
    inside = (first <= places) & (places <= last)
    index = (places[inside] - first).astype(int)
    filled = np.bincount(index, counts[inside], len(grid))
    atoms = _on_grid(grid, step, origin)
    atoms[index[on_grid[inside]]] = values[inside & on_grid]

    # An empty run between two well-filled bins is a hole: draws go to the nearer of the two.
    bins, seen = np.arange(len(grid)), np.flatnonzero(filled)
    after = np.searchsorted(seen, bins).clip(max=len(seen) - 1)
    below, above = seen[(after - 1).clip(min=0)], seen[after]
    hole = (
        (below < bins) & (bins < above) & (np.minimum(filled[below], filled[above]) >= _WELL_FILLED)
    )
    atoms[hole] = atoms[np.where(bins - below <= above - bins, below, above)[hole]]

    edges = origin + step * (np.append(grid, last + 1) - 0.5)
    excess_mass = _room(filled, _excess(filled, np.ones(len(grid))))
    strict = bool(on_grid.all() and not hole.any())
    return Ties("discrete", edges, _pad(atoms, np.nan), _pad(excess_mass, 0), step, origin, strict)


def _irregular(values: NDArray, counts: NDArray, step: float, origin: float) -> Ties:
    differences = np.diff(values)
    halves = (
        step * (np.ceil(np.rint(differences / step) / 2) - 0.5).clip(min=0)
        if step
        else differences / 2
    )
    halves = np.where((halves > 0) & (halves < differences), halves, differences / 2)
    edges = np.r_[values[0] - halves[0], values[:-1] + halves, values[-1] + halves[-1]]
    excess = _excess(counts, np.diff(edges))
    # A point mass keeps the width that it would have among continuous values.
    for i in np.flatnonzero((excess > 0.9 * counts) & (counts > 0.02 * counts.sum())):
        half = _point_width(values[i], values, counts, step) / 2
        edges[i] = max(edges[i], values[i] - half)
        edges[i + 1] = min(edges[i + 1], values[i] + half)
    excess_mass = _room(counts, excess)
    return Ties("discrete", edges, _pad(values, np.nan), _pad(excess_mass, 0), step, origin)


def _point_masses(
    masses: NDArray,
    widths: NDArray,
    excess_mass: NDArray,
    kind: str,
    step: float = 0,
    origin: float = 0,
) -> Ties:
    room = np.diff(masses, prepend=-np.inf, append=np.inf)
    half = np.minimum(widths, np.minimum(room[1:], room[:-1])) / 2
    atoms, all_excess = np.full(2 * len(masses) + 1, np.nan), np.zeros(2 * len(masses) + 1)
    atoms[1::2], all_excess[1::2] = masses, excess_mass
    edges = np.maximum.accumulate(np.column_stack([masses - half, masses + half]).ravel())
    return Ties(kind, edges, atoms, all_excess, step, origin)


def _point_width(mass: float, values: NDArray, counts: NDArray, step: float) -> float:
    """Return a width that scales with the column's units and hardly varies between samples."""
    distance = np.abs(values - mass)
    order = distance.argsort()[1:]
    return max(step, _MASS_WIDTH * float(_quantiles(distance[order], counts[order], [0.5])[0]))


def _excess(counts: NDArray, widths: NDArray) -> NDArray:
    """Return each count's excess over its fuller neighbour's density.

    It counts only beyond three times that density, plus four Poisson standard deviations.
    """
    density = _pad(counts / widths, 0)
    expected = np.maximum(density[2:], density[:-2]) * widths
    return np.where(counts > 3 * expected + 4 * np.sqrt(expected + 1), counts - expected, 0)


def _room(counts: NDArray, excess: NDArray) -> NDArray:
    """Return the width that each excess takes up under a standard normal distribution."""
    total = counts.sum() + 1
    middle = (np.cumsum(counts) - counts / 2 + 0.5) / total
    return (ndtri(middle + excess / (2 * total)) - ndtri(middle - excess / (2 * total))).clip(0, 3)


def _quantiles(ordered: NDArray, weights: NDArray, levels: list[float]) -> NDArray:
    running = np.cumsum(weights)
    return ordered[np.searchsorted(running, np.multiply(levels, running[-1]))]


def _on_grid(places: NDArray, step: float, origin: float) -> NDArray:
    """Return grid points as they would be typed: 0.3, not 0.30000000000000004."""
    x = origin + step * places
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.round(x, min(7 - int(np.floor(np.log10(step))), 300))
    return np.where(np.abs(x) < 1e8 * step, rounded, x)


def _pad(array: NDArray, value: float) -> NDArray:
    return np.pad(array.astype(float), 1, constant_values=value)
