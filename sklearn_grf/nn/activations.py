"""Activations whose slope lies in [-1, 1], with their derivatives in closed form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

#: Yields a function's value, slope and curvature, so that a caller pays only for those it takes.
Derivatives = Callable[[Tensor], Iterator[Tensor]]

# The greatest slopes of Mish and Swish, rounded up.
_MISH_SLOPE = 1.0885
_SWISH_SLOPE = 1.1

# Gates are saturated beyond this range, and would only produce slow subnormal numbers there.
_GATE_RANGE = (-40.0, 20.0)


@dataclass(frozen=True)
class Activation:
    """An elementwise function that also knows its slope.

    Examples
    --------
    >>> ACTIVATIONS["tanh"].with_slope(torch.zeros(1))
    (tensor([0.]), tensor([1.]))
    """

    derivatives: Derivatives

    def __call__(self, x: Tensor) -> Tensor:
        """Return the value at `x`."""
        return next(self.derivatives(x))

    def with_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the value and the slope at `x`, both differentiable."""
        if torch.is_grad_enabled() and x.requires_grad:
            return _ValueAndSlope.apply(x, self.derivatives)
        value, slope = islice(self.derivatives(x), 2)
        return value, slope


class _ValueAndSlope(torch.autograd.Function):
    """Backpropagates with the known curvature, instead of through every step of the formulas."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, derivatives: Derivatives) -> tuple[Tensor, Tensor]:
        value, slope, curvature = derivatives(x)
        ctx.derivatives = derivatives
        ctx.save_for_backward(x, slope, curvature)
        return value, slope

    @staticmethod
    def backward(ctx: Any, grad_value: Tensor, grad_slope: Tensor) -> tuple[Tensor, None]:
        x, slope, curvature = ctx.saved_tensors
        if torch.is_grad_enabled():  # The saved curvature has no graph for a further derivative.
            _, slope, curvature = ctx.derivatives(x)
        return torch.addcmul(grad_value * slope, grad_slope, curvature), None


def tanh(x: Tensor, limit: float = 1.0) -> Tensor:
    """Return ``limit tanh(x / limit)`` by way of the sigmoid, which a CPU computes much faster."""
    return torch.rsub((x * (-2 / limit)).sigmoid_(), limit, alpha=2 * limit)


def _lipmish(x: Tensor) -> Iterator[Tensor]:
    """``x t / 1.0885``, where ``t = tanh(softplus(x)) = 2 / (1 + s^2) - 1``, ``s = sigmoid(-x)``.

    With ``w = s / (1 + s^2)``, ``t' = 4 w^2 (1 - s)`` and ``t'' = t' (3 s - 2 + 4 w s (1 - s))``.
    """
    clamped = x.clamp(*_GATE_RANGE)
    s = clamped.neg().sigmoid_()
    reciprocal = (s * s).add_(1).reciprocal_()
    gate = (reciprocal - 0.5).mul_(2 / _MISH_SLOPE)
    yield x * gate
    w = reciprocal * s
    w_rest = torch.addcmul(w, w, s, value=-1)
    quarter_slope = w * w_rest
    yield torch.addcmul(gate, clamped, quarter_slope, value=4 / _MISH_SLOPE)
    half_ratio = (s * 1.5).addcmul_(s, w_rest, value=2).sub_(1)
    yield torch.addcmul(quarter_slope, clamped * half_ratio, quarter_slope).mul_(8 / _MISH_SLOPE)


def _lipswish(x: Tensor) -> Iterator[Tensor]:
    """``x sigmoid(x) / 1.1``."""
    clamped = x.clamp(min=_GATE_RANGE[0])
    s = clamped.sigmoid()
    gate = s / _SWISH_SLOPE
    yield clamped * gate
    gate_slope = gate * (1 - s)
    yield torch.addcmul(gate, clamped, gate_slope)
    yield gate_slope * (2 + clamped * (1 - 2 * s))


def _tanh(x: Tensor) -> Iterator[Tensor]:
    value = tanh(x)
    yield value
    slope = 1 - value * value
    yield slope
    yield -2 * value * slope


def _elu(x: Tensor) -> Iterator[Tensor]:
    yield torch.nn.functional.elu(x)
    slope = x.clamp(_GATE_RANGE[0], 0).exp()
    yield slope
    yield slope * (x < 0)


ACTIVATIONS: dict[str, Activation] = {
    "lipmish": Activation(_lipmish),
    "lipswish": Activation(_lipswish),
    "tanh": Activation(_tanh),
    "elu": Activation(_elu),
}
