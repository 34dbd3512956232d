"""A flow as a density on values that may be tied, bounded or missing."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from sklearn_grf.nn.flows import Flow, NodewiseFlow
from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise, Noise
from sklearn_grf.nn.objective import Objective, Refinement, merit
from sklearn_grf.nn.queries._conditioning import condition, filled

#: How many particles integrate over a row's missing cells.
N_PARTICLES = 192


class DequantizedDensity(Refinement):
    """Any flow, with each tie spread evenly over its cell.

    A tied value's score is then a lower bound, in expectation, and no spike can form on it.
    """

    def __init__(self, flow: Flow, axes: Axes):
        super().__init__()
        self.flow, self.axes, self.recipe = flow, axes, flow.recipe
        self.has_cells = any(axis.has_cells for axis in axes.axes[: flow.structure.n_nodes])

    def forward(self, x: Tensor) -> Tensor:
        return -self._log_prob(x, self.noise.uniform(*x.shape, like=x)).sum(1, keepdim=True)

    def initialize(self, x: Tensor) -> None:
        """Set the flow's start from the training rows."""
        x = thinned(x)
        self.flow.initialize(self._spread(x, FreshNoise(0, x.device).uniform(*x.shape, like=x))[0])

    def log_prob(self, x: Tensor, seed: int) -> Tensor:
        """Return each node's term of the log-density."""
        if not self.has_cells:
            return self.flow.log_prob(x)
        # Equal rows share their noise, which would not average out unless it were stratified.
        offset = KeyedNoise.of_rows(x, seed).uniform(*x.shape, like=x)
        return torch.stack([self._log_prob(x, (offset + k / 4) % 1) for k in range(4)]).mean(0)

    def to_normal(self, x: Tensor, seed: int) -> Tensor:
        """Return the flow's image of each row."""
        return self.flow(self._spread(x, None)[0])[0]

    def from_normal(self, z: Tensor) -> Tensor:
        """Invert `to_normal`."""
        position, nodes = self.flow.inverse(z), self._nodes(z)
        if not self.has_cells:
            return position
        lower, upper = self.axes.core(nodes, *self.axes.cell(nodes, position))
        fraction = ((position - lower) / (upper - lower)).nan_to_num(0.5).clamp(0, 1)
        return self.axes.value(nodes, position, fraction)

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows."""
        z = noise.normal(n_rows, self.flow.structure.n_nodes, like=self.axes.bounds)
        return self.axes.settle(self._nodes(z), self.flow.inverse(z))

    def _log_prob(self, x: Tensor, fraction: Tensor) -> Tensor:
        position, log_ratio = self._spread(x, fraction)
        return self.flow.log_prob(position) + log_ratio

    def _spread(self, x: Tensor, fraction: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Return a position for each value, and the log of its cell's stretch."""
        if not self.has_cells:
            return x, 0.0
        span = self.axes.span(self._nodes(x), x)
        lower, upper = self.axes.core(self._nodes(x), span.lower, span.upper)
        fraction = span.fraction if fraction is None else fraction
        log_ratio = (upper - lower).where(span.is_cell, 1).log() - span.log_width
        return lower + fraction * (upper - lower), log_ratio

    def _nodes(self, x: Tensor) -> Tensor:
        return torch.arange(x.shape[1], device=x.device)


class NodewiseDensity(Objective):
    """The nodewise flow, whose likelihood is exact for ties and separates by node."""

    def __init__(self, flow: NodewiseFlow):
        super().__init__()
        self.flow, self.recipe = flow, flow.recipe
        self.earlier: list[NodewiseFlow] = []  # in a list, it is no submodule
        self.retired_losses: Tensor | None = None

    def forward(
        self, x: Tensor, weight: Tensor | None = None, context: Tensor | None = None
    ) -> Tensor:
        loss = -self.flow.log_prob(x, context)
        loss = loss if weight is None else loss * weight
        return loss if self.retired_losses is None else loss + self.retired_losses

    def initialize(self, **data: Tensor) -> None:
        """Fit the closed-form start to the training data, or to an even part of a large table."""
        some = {name: thinned(rows) for name, rows in data.items()}
        self.flow.initialize(some["x"], some.get("context"), some.get("weight"))
        self.flow.set_share(1.0)

    def resume(self) -> None:
        self.earlier = [copy.deepcopy(self.flow)]
        self.flow.set_share(1.0)

    def retire(self, finished: Tensor, losses: Tensor) -> Tensor:
        self.flow.leave_out(finished)
        self.retired_losses = losses.where(finished, 0).float()
        return finished

    def copy_terms(self, source: Self, chosen: Tensor) -> None:
        self.flow.copy_nodes(source.flow, chosen)

    def conclude(self, held_out_losses: Callable[[], Tensor] | None) -> None:
        """Give each network the share that held-out rows support, or its earlier weights."""
        self.flow.leave_out(None)
        earlier, self.retired_losses = self.earlier.pop() if self.earlier else None, None
        if held_out_losses is not None:
            share, losses, linear = self._best_shares(held_out_losses)
            if earlier is None:
                share = share.where(merit(linear - losses) > 0, 0)
            else:
                trained, self.flow = self.flow, earlier
                worse = ~(merit(held_out_losses() - losses) > 0)
                self.flow, share = trained, earlier.gather("share").where(worse, share)
                self.flow.copy_nodes(earlier, worse)
            self.flow.set_share(share)
        # All that a network could learn about an exact function is its rounding errors.
        has_cells = self.flow.axes.bounds.new_tensor([a.has_cells for a in self.flow.axes.axes])
        exact = self.flow.gather("determined") * (1 - has_cells[: self.flow.structure.n_nodes])
        self.flow.set_share(self.flow.gather("share") * (1 - exact))

    def _best_shares(self, held_out_losses: Callable[[], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return each node's best share, its losses with that, and its losses with none."""
        self.flow.set_share(1.0)
        share, losses = self.flow.gather("share"), held_out_losses()
        for less in (0.75, 0.5):
            self.flow.set_share(less)
            shrunk = held_out_losses()
            better = (losses - shrunk).mean(0) > 0.25 / len(losses)
            share, losses = share.masked_fill(better, less), shrunk.where(better, losses)
        self.flow.set_share(0.0)
        linear = held_out_losses()
        better = merit(losses - linear) > 0
        return share.masked_fill(better, 0), linear.where(better, losses), linear

    def log_prob(self, x: Tensor, seed: int) -> Tensor:
        """Return each node's term of the log-density, with missing cells integrated out."""
        gaps = x.isnan()
        if not gaps.any():
            return self.flow.log_prob(x)
        terms = self.flow.log_prob(x.nan_to_num(0)).masked_fill(gaps, 0)
        shared = condition(self.flow, x, N_PARTICLES, KeyedNoise.of_rows(x, seed)).terms
        return terms.where(shared.isnan(), shared)

    def filled(self, x: Tensor, seed: int) -> Tensor:
        """Return x with one draw in its gaps, which depends only on the row and the seed."""
        return filled(self.flow, x, KeyedNoise.of_rows(x, seed)) if x.isnan().any() else x

    def to_normal(self, x: Tensor, seed: int) -> Tensor:
        """Return the flow's image of each row."""
        return self.flow.to_normal(self.filled(x, seed))

    def from_normal(self, z: Tensor) -> Tensor:
        """Invert `to_normal`."""
        return self.flow.inverse(z)

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows."""
        return self.flow.sample(n_rows, noise)


def thinned(rows: Tensor, limit: int = 50_000) -> Tensor:
    """Return at most `limit` rows, evenly spaced."""
    return rows[:: (len(rows) - 1) // limit + 1]
