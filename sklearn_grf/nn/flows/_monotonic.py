"""The monotonic graphical flow of Wehenkel and Louppe (2021), GNF-M."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_grf.nn._activations import tanh
from sklearn_grf.nn._solvers import solve_monotone
from sklearn_grf.nn.flows._affine import MAX_LOG_SCALE
from sklearn_grf.nn.flows._base import Recipe
from sklearn_grf.nn.flows._masked import Network
from sklearn_grf.nn.flows._stacked import StackedFlow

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

    def _block(self, network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
        y, slope = _Integral.from_outputs(self._outputs(network, x))(x)
        return y, slope.log()

    def _invert_block(self, network: Network, y: Tensor) -> Tensor:
        x = y.clone()
        for nodes in map(list, self.structure.generations):
            integral = _Integral.from_outputs(self._outputs(network, x)[:, nodes])
            start = y[nodes] / integral.scale - integral.shift
            x[nodes] = solve_monotone(integral, y[nodes], start)
        return x

    def _outputs(self, network: Network, x: Tensor) -> Tensor:
        """Return the outputs with shape (n_outputs, n_nodes, n_rows)."""
        return network(x).unflatten(0, (self.n_outputs, -1))


@dataclass(frozen=True)
class _Integral:
    """The scalar map of each node and row. The units' weights have one more, leading, axis."""

    shift: Tensor
    scale: Tensor
    weight: Tensor
    sharpness: Tensor
    centre: Tensor

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> "_Integral":
        shift, log_scale, weight, log_sharpness, centre = outputs.split([1, 1, *[_N_UNITS] * 3])
        # Outputs of zero give nearly the identity, with the units spread over the data.
        spread = torch.linspace(-1.5, 1.5, _N_UNITS, dtype=outputs.dtype, device=outputs.device)
        return cls(
            shift[0],
            tanh(log_scale[0], MAX_LOG_SCALE).exp(),
            softplus(weight - 4),
            tanh(log_sharpness, MAX_LOG_SCALE).exp(),
            centre + spread[:, None, None],
        )

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the integral and the integrand."""
        u = x + self.shift
        hidden = tanh(self.sharpness * (u - self.centre))
        weighted = self.weight * hidden
        value = u + (weighted / self.sharpness).sum(dim=0)
        slope = 1 + torch.addcmul(self.weight, weighted, hidden, value=-1).sum(dim=0)
        return self.scale * value, self.scale * slope
