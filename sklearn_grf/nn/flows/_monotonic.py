"""The monotonic graphical flow of Wehenkel and Louppe (2021), GNF-M."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_grf.nn.activations import tanh
from sklearn_grf.nn.flows._affine import MAX_LOG_SCALE
from sklearn_grf.nn.flows._base import Recipe
from sklearn_grf.nn.flows._stacked import Block, StackedFlow
from sklearn_grf.nn.masked import Network
from sklearn_grf.nn.solvers import solve_monotone

_N_UNITS = 4


class MonotonicFlow(StackedFlow):
    """Blocks that integrate a positive network, whose weights depend on the node's parents.

    With ``u = x + m``, the integrand is ``exp(s) (1 + sum_k w_k sech(a_k (u - b_k))^2)``: one
    hidden layer with positive weights w. Its integral is in closed form,
    ``exp(s) (u + sum_k w_k tanh(a_k (u - b_k)) / a_k)``, so the slope is that of the very map that
    is computed, at any distance from the data. Quadrature would give neither.
    """

    recipe = Recipe(learning_rate=3e-3, patience=24)
    default_blocks = 4
    default_activation = "tanh"
    min_width = 64
    parents_only = True
    n_outputs = 2 + 3 * _N_UNITS
    # A root has only biases, and they must go far before the other nodes' networks overfit.
    output_rate = 8.0

    def _block(self, network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
        y, slope = _integral(x, *self._integrand(network(x)))
        return y, slope.log()

    def _invert_block(self, block: Block, y: Tensor, context: Tensor | None) -> Tensor:
        x = y.clone()
        for nodes, network in block.generations:
            shift, scale, *units = self._integrand(network.given(context)(x))
            target = y[nodes]
            start = target / scale - shift
            x[nodes] = solve_monotone(_integral, target, start, shift, scale, *units)
        return x

    def _integrand(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Turn a network's outputs into the weights of `_integral`."""
        outputs = outputs.unflatten(0, (self.n_outputs, -1))
        shift, log_scale, weight, log_sharpness, centre = outputs.split([1, 1, *[_N_UNITS] * 3])
        # Outputs of zero give nearly the identity, with the units spread over the data.
        spread = torch.linspace(-1.5, 1.5, _N_UNITS, dtype=outputs.dtype, device=outputs.device)
        return (
            shift[0],
            tanh(log_scale[0], MAX_LOG_SCALE).exp(),
            softplus(weight - 4),
            tanh(log_sharpness, MAX_LOG_SCALE).exp(),
            centre + spread[:, None, None],
        )


def _integral(
    x: Tensor, shift: Tensor, scale: Tensor, weight: Tensor, sharpness: Tensor, centre: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the integral and the integrand. The last three weights have the units first."""
    u = x + shift
    hidden = tanh(sharpness * (u - centre))
    weighted = weight * hidden
    value = u + (weighted / sharpness).sum(dim=0)
    slope = 1 + torch.addcmul(weight, weighted, hidden, value=-1).sum(dim=0)
    return scale * value, scale * slope
