"""A monotone map per column, which brings it to unit scale and straightens a skewed one."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = TypeVar("Array", bound=Any)


@dataclass(frozen=True)
class Warp:
    """The map ``(log(x - lower) - log(upper - x) - centre) / scale``.

    An infinite pole drops its term, and with both infinite the map is linear. Outside
    [start, stop] it goes on along its tangent, so it covers the real line and never overflows.
    A negative scale reverses it. It takes arrays, and tensors with their gradients.
    """

    lower: float = -np.inf
    upper: float = np.inf
    start: float = -np.inf
    stop: float = np.inf
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def stack(cls, warps: Sequence["Warp"]) -> "Warp":
        """Return one warp for the columns of a matrix, from warps with the same `poles`."""
        return cls(*np.array(list(map(astuple, warps))).T)

    @cached_property
    def poles(self) -> tuple[bool, bool]:
        """Whether `lower` is finite, and whether `upper` is."""
        return bool(np.isfinite(self.lower).all()), bool(np.isfinite(self.upper).all())

    @property
    def is_linear(self) -> bool:
        return not any(self.poles)

    def __call__(self, x: Array) -> Array:
        if not self.is_linear:
            inner = x.clip(self.start, self.stop)
            x = self._bend(inner) + self._slope(inner) * (x - inner)
        return (x - self.centre) / self.scale

    def log_slope(self, x: Array) -> Array:
        """Return the log of the derivative."""
        if self.is_linear:
            return _library(x).full_like(x, -np.log(abs(self.scale)))
        return _library(x).log(self._slope(x.clip(self.start, self.stop)) / abs(self.scale))

    def inverse(self, value: Array) -> Array:
        """Return the x whose image is `value`."""
        bent = value * self.scale + self.centre
        if self.is_linear:
            return bent
        inner, exp = bent.clip(*self._bend(np.array([self.start, self.stop]))), _library(bent).exp
        if not self.poles[1]:
            x = self.lower + exp(inner)
        elif not self.poles[0]:
            x = self.upper - exp(-inner)
        else:
            x = self.lower + (self.upper - self.lower) / (1 + exp(-inner))
        x = x.clip(self.start, self.stop)
        return x + (bent - inner) / self._slope(x)

    def into_support(self, value: Tensor) -> tuple[Tensor, Tensor | float]:
        """Do as `inverse`, but never past a pole; also return the log of the slope."""
        if self.is_linear:
            return self.inverse(value), float(np.log(self.scale))
        x = self.inverse(value).clip(self.start, self.stop)
        # Past the clip the slope goes on falling, or nothing would push a latent back.
        excess = (value - self(x)).abs() * self.scale
        return x, -self.log_slope(x) - excess

    def standardized(self, x: NDArray) -> "Warp":
        """Return this warp with the centre and scale of x, on which outliers have no say."""
        bent = replace(self, centre=0.0, scale=1.0)(x)
        low, high = np.quantile(bent, [0.02, 0.98], method="nearest")
        if high > low:
            bent = np.clip(bent, low - (high - low) / 2, high + (high - low) / 2)
        centre = bent[0] + np.mean(bent - bent[0])
        size = np.abs(bent - centre).max()
        scale = size * np.std((bent - centre) / size) if size else abs(centre) or 1.0
        return replace(self, centre=float(centre), scale=float(scale))

    def _bend(self, x: Any) -> Any:
        above = _library(x).log(x - self.lower) if self.poles[0] else 0
        return above - (_library(x).log(self.upper - x) if self.poles[1] else 0)

    def _slope(self, x: Any) -> Any:
        return 1 / (x - self.lower) + 1 / (self.upper - x)


def _library(x: Any) -> Any:
    return torch if isinstance(x, Tensor) else np


def warp_onto(lower: float, upper: float, x: NDArray) -> Warp:
    """Return a warp from the interval that holds x onto the line."""
    nearest = min(x.min() - lower, upper - x.max())
    reach = 3 * max(np.ptp(x), nearest)
    start, stop = x.min() - reach, x.max() + reach
    if lower > -np.inf:
        start = max(lower + 1e-12 * nearest, np.nextafter(lower, np.inf))
    if upper < np.inf:
        stop = min(upper - 1e-12 * nearest, np.nextafter(upper, -np.inf))
    return Warp(lower, upper, float(start), float(stop))


def pure_warp(lower: float, upper: float) -> Warp:
    """Return the warp from an interval onto the line, with its tangents far out of the way."""
    margin = 1e-13 * (upper - lower) if upper - lower < np.inf else 1e-34
    start = max(lower + margin, np.nextafter(lower, np.inf)) if lower > -np.inf else -1e34
    stop = min(upper - margin, np.nextafter(upper, -np.inf)) if upper < np.inf else 1e34
    return Warp(lower, upper, float(start), float(stop))
