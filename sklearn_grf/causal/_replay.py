"""Take a node's values apart into mechanism and noise, and replay them under other parents.

A number's position is ``mean(parents) + trend(parents) + std(parents) noise + error``. The trend is
what a whole table adds to the fitted mechanism. The error is the part of a residual that the
model's uncertainty accounts for, where the parents have left the training data. It is no doing of
the node's, and so it comes and goes with those parents. A category's position is its normal score.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes import Conditional, Mixture, encode_features
from sklearn_grf.nn.uncertainty import Uncertainty

# A residual is put down to the model up to this many of its standard errors.
_MAX_ERROR = 3.0
# The ridge on a trend's standardised inputs, which may be collinear.
_RIDGE = 1e-3
# The rows that a trend needs for each input. With fewer it reads the mean and spread, or nothing.
_ROWS_PER_SLOPE = 5


class Trend(NamedTuple):
    """A line in some inputs, which is flat beyond the range that they had."""

    limits: Tensor
    slopes: Tensor
    intercept: Tensor

    @classmethod
    def fit(cls, inputs: Tensor, y: Tensor) -> "Trend":
        """Regress y on inputs of shape (n_inputs, n_rows)."""
        centre = inputs.mean(1, True)
        scale = (inputs - centre).square().mean(1, True).sqrt() + 1e-6
        x, ridge = (inputs - centre) / scale, _RIDGE * torch.ones_like(scale[:, 0]).diag()
        slopes = torch.linalg.solve(x @ x.T / len(y) + ridge, x @ y / len(y)) / scale[:, 0]
        limits = torch.stack(inputs.aminmax(dim=1, keepdim=True))
        return cls(limits, slopes, y.mean() - slopes @ centre[:, 0])

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.intercept + self.slopes @ inputs[: len(self.slopes)].clamp(*self.limits)


class Parts(NamedTuple):
    """What one node's values are made of, in each row."""

    position: Tensor
    fraction: Tensor  # how far up its bin a tied value lies
    noise: Tensor
    error: Tensor
    trend: Trend | None


@dataclass
class Cases:
    """Complete rows of standardised values, with the target in its own units."""

    values: Tensor
    target: Tensor
    parts: dict[int, Parts] = field(default_factory=dict)


class Replay:
    """One node's mechanism, run on the noise of given rows."""

    def __init__(self, flow: NodewiseFlow, node: int):
        self.node, self.parents = node, flow.structure.parents[node]
        self.axes, self.mechanism = flow.axes, next(flow.mechanisms(np.array([node]), 1))[1]
        self.sources = self.mechanism.sources[0].tolist()
        self.width = len(self.sources) + self.mechanism.bias.shape[1]

    def abduct(
        self, x: Tensor, trend_rows: int, uncertainty: Uncertainty | None, generator: Generator
    ) -> Parts:
        """Take rows apart. The trend has the inputs that `trend_rows` allow; 0 is no trend."""
        given, mean, std, inputs = self._read({j: x[:, j] for j in self.parents}, x[:, 0])
        value, error = x[None, :, self.node], torch.zeros_like(mean)
        uniform = torch.rand(value.shape, generator=generator, dtype=x.dtype).to(x.device)
        span = self.axes.span(self.mechanism.nodes[:, None], value)
        if not isinstance(given, Mixture):
            position = given.to_normal(value, uniform)[0]
        else:
            position = span.lower[0]
            if span.is_bin.any():
                inside = 1e-6 * (span.upper - span.lower)
                drawn = given.from_normal(given.to_normal(value, uniform))
                position = drawn.clamp(span.lower + inside, span.upper - inside)[0]
            if uncertainty is not None:
                reach = _MAX_ERROR * uncertainty.doubt(x).about(given)[0].sqrt()
                error = (position - mean).clamp(-reach, reach)
        residual, trend = position - mean - error, None
        if trend_rows:
            size = next(k for k in (len(inputs), 2, 0) if k * _ROWS_PER_SLOPE <= trend_rows)
            trend = Trend.fit(inputs[:size], residual)
            residual = residual - trend(inputs)
        return Parts(position, span.fraction[0], residual / std, error, trend)

    def __call__(
        self,
        parents: Mapping[int, Tensor],
        is_second: Tensor,
        sides: tuple[Cases, Cases],
        pairs: Tensor,
    ) -> Tensor:
        """Return the values under `parents`, with the noise of each pair's first or second row.

        `is_second`, each parent and the result have shape (n_pairs, n_states).
        """
        ends = [side.values[rows, self.node, None] for side, rows in zip(sides, pairs, strict=True)]
        if is_second.shape[1] == 2:
            return torch.cat(ends, 1)
        parents, is_second = {j: own[:, 1:-1] for j, own in parents.items()}, is_second[:, 1:-1]
        both, shape = [side.parts[self.node] for side in sides], is_second.shape

        def each(name: str) -> list[Tensor]:
            return [getattr(own, name)[rows, None] for own, rows in zip(both, pairs, strict=True)]

        def chosen(first: Tensor, second: Tensor) -> Tensor:
            return second.where(is_second, first).flatten()

        noise = chosen(*each("noise"))
        given, mean, std, inputs = self._read({j: x.flatten() for j, x in parents.items()}, noise)
        position = torch.addcmul(mean, std, noise)
        if trends := [own.trend(inputs).view(shape) for own in both if own.trend]:
            position += chosen(*trends)
        first, second = each("error")
        if first.any() or second.any():
            position += first.lerp(second, _progress(parents, sides, pairs)).flatten()
        if isinstance(given, Mixture):
            # The bounds of training hold, unless the row itself has passed them.
            own, (floor, ceiling) = chosen(*each("position")), self.axes.bounds[self.node, :2]
            position = position.clamp(own.minimum(floor + 1e-6), own.maximum(ceiling - 1e-6))
            value = self.axes.value(self.mechanism.nodes, position, chosen(*each("fraction")))
        else:
            # Only a row that has an unknown category keeps it.
            last = chosen(*ends).clamp(min=self.axes.axes[self.node].n_levels - 1)
            value = given.from_normal(position[None])[0].minimum(last)
        return torch.cat([ends[0], value.view(shape), ends[1]], 1)

    def _read(
        self, parents: Mapping[int, Tensor], like: Tensor
    ) -> tuple[Conditional, Tensor, Tensor, Tensor]:
        """Return the distributions, their positions' means and spreads, and a trend's inputs."""
        zero = torch.zeros_like(like)
        values = torch.stack([zero, *(parents.get(j, zero) for j in self.sources)])[None, 1:]
        given, mean, std = self.mechanism(values), zero, zero + 1
        if isinstance(given, Mixture):
            mean, std = zero + given.mean()[0], zero + given.std()[0]
        features = encode_features(values, self.mechanism.indicators)[0]
        return (
            given,
            mean,
            std,
            torch.cat([mean[None], std[None], features[[j in parents for j in self.sources]]]),
        )


def _progress(parents: Mapping[int, Tensor], sides: tuple[Cases, Cases], pairs: Tensor) -> Tensor:
    """Return how far the parents have come from the first row's values to the second's.

    Each counts with the fourth power of its way, so that one which goes far decides.
    """
    first, second = (
        side.values[rows[:, None], rows.new_tensor(list(parents))].T[..., None]
        for side, rows in zip(sides, pairs, strict=True)
    )
    way, gone = second - first, torch.stack(list(parents.values())) - first
    return ((way**3 * gone).sum(0) / (way**4).sum(0)).nan_to_num(0.5).clamp(0, 1)
