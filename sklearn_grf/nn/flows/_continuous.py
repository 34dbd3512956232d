"""The structured continuous flow of Weilbach et al. (2020), SCCNF."""

from functools import partial
from typing import cast

import torch
from torch import Tensor

from sklearn_grf.nn.flows._base import Recipe
from sklearn_grf.nn.flows._stacked import Block, StackedFlow
from sklearn_grf.nn.masked import Network, Weights
from sklearn_grf.nn.solvers import solve_monotone
from sklearn_grf.nn.sparse import take

_NEWTON_STEPS = 12


class ContinuousFlow(StackedFlow):
    """Blocks that follow ``dx/dt = g(x)`` for a masked network g, by one Runge-Kutta step each.

    Each block is the field during one unit of time, so `n_blocks` is also the number of steps.
    The Jacobian J of g is triangular, and each node's slope d follows ``dd/dt = J_ii d``.
    Integrating that beside x gives the exact diagonal of the steps taken, whose logs sum to the
    integral of the trace as the steps shrink.

    A step is increasing in each node, and so invertible, if ``|J_ii|`` is at most one. Each node's
    output weights are scaled to keep it under `lipschitz`.
    """

    recipe = Recipe(learning_rate=1e-2, patience=24)
    default_blocks = 6
    default_activation = "tanh"
    min_width = 96
    n_calls = 4

    def _weights(self) -> Weights:
        weights, layers = self.networks.weights(), self.networks.layers
        # No activation's slope exceeds one, so the absolute products over the paths bound J_ii.
        bound = None
        for layer, own, values in zip(layers, self.networks.own, weights.values, strict=True):
            size = values.abs()
            bound = own.row_sums(size if bound is None else size * take(bound, layer.columns))
        factor = self.lipschitz / cast(Tensor, bound).clamp(min=self.lipschitz)
        weights.values[-1] = weights.values[-1] * take(factor, layers[-1].rows)
        return weights

    def _block(self, network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
        y, slope = _integrate(network, x)
        return y, slope.log()

    def _invert_block(self, block: Block, y: Tensor, context: Tensor | None) -> Tensor:
        # Running time backwards undoes the steps only roughly, which makes it a good first guess.
        network = block.network.given(context)
        guess, _ = _integrate(network, y, direction=-1)

        # From there Newton's step for all nodes at once nearly always converges.
        x, tolerance = guess, torch.finfo(y.dtype).eps ** 0.75 * (1 + guess.abs())
        for _ in range(_NEWTON_STEPS):
            value, slope = _integrate(network, x)
            step = (y - value) / slope
            x, converged = x + step, (step.abs() <= tolerance).all(dim=0)
            if converged.all():
                return x
        rows = ~converged
        network = block.network.given(None if context is None else context[:, rows])
        x[:, rows] = self._solve_in_order(network, y[:, rows], guess[:, rows])
        return x

    def _solve_in_order(self, network: Network, y: Tensor, x: Tensor) -> Tensor:
        """Improve `x` in place, one generation at a time, which cannot fail to converge."""

        def generation(nodes: list[int], values: Tensor) -> tuple[Tensor, Tensor]:
            x[nodes] = values
            value, slope = _integrate(network, x)
            return value[nodes], slope[nodes]

        for nodes in map(list, self.structure.generations):
            x[nodes] = solve_monotone(partial(generation, nodes), y[nodes], x[nodes])
        return x


def _integrate(network: Network, x: Tensor, direction: int = 1) -> tuple[Tensor, Tensor]:
    """Return the end of the path from `x`, and the slope of each node's end in its start."""

    def field(state: Tensor) -> Tensor:
        position, slope = state.unbind()
        velocity, diagonal = network.with_diagonal(position)
        return direction * torch.stack([velocity, diagonal * slope])

    # One step of Kutta's 3/8 rule, which is of the fourth order.
    state = torch.stack([x, torch.ones_like(x)])
    k1 = field(state)
    k2 = field(state + k1 / 3)
    k3 = field(state + k2 - k1 / 3)
    k4 = field(state + k1 - k2 + k3)
    end, slope = (state + (k1 + 3 * (k2 + k3) + k4) / 8).unbind()
    return end, slope
