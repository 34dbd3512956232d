"""Upper bounds on spectral norms, which keep a residual block contractive."""

from typing import Any

import torch
from torch import Tensor

from sklearn_grf.nn.sparse import Pattern, take

# The power of the Gram matrix whose trace gives the bound.
_POWER = 128
# Is added to squared norms, since a matrix of zeros would give 0 / 0.
_FLOOR = 1e-8


def spectral_bound(matrices: Tensor) -> Tensor:
    """Return a tight upper bound on the spectral norm of each matrix of a stack.

    It is the Schatten norm ``(sum of sigma^256)^(1/256)`` over the singular values, which exceeds
    the greatest by at most ``rank^(1/256)``: 1% at rank 12, 2% at 100. Power iteration instead
    underestimates the norm, and keeps a state that averaged weights do not match.
    """
    return _SchattenNorm.apply(matrices.mT if matrices.shape[1] < matrices.shape[2] else matrices)


def row_bounds(pattern: Pattern, values: Tensor) -> Tensor:
    """Return a divisor for each row, which together leave a spectral norm of at most one.

    With ``t = |W| |W|' 1``, the matrix ``diag(t) - W W'`` is diagonally dominant, so
    ``diag(t)^(-1/2) W`` has a norm of at most one. This is the rescaling of Prach and Lampert
    (2022), with the absolute values taken first, so that it costs two passes over the entries.
    """
    sizes = pattern.select(values).abs()
    totals = pattern.row_sums(sizes * take(pattern.column_sums(sizes), pattern.columns))
    return (totals + _FLOOR).sqrt()


class _SchattenNorm(torch.autograd.Function):
    """Backpropagates in closed form, instead of through every product of the power."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        norm, factor = _norm_and_factor(matrices)
        ctx.save_for_backward(matrices, factor)
        return norm

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        matrices, factor = ctx.saved_tensors
        if torch.is_grad_enabled():  # The saved factor has no graph for a further derivative.
            _, factor = _norm_and_factor(matrices)
        return matrices @ (factor * grad[:, None, None])


def _norm_and_factor(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the norm of W, and the F for which its gradient is ``W F``.

    With ``G = W' W``, they are ``tr(G^128)^(1/256)`` and ``norm G^127 / tr(G^128)``.
    """
    gram = (matrices.mT @ matrices).double()  # Such powers are beyond the range of float32.
    gram.diagonal(dim1=1, dim2=2).add_(_FLOOR)
    scale = torch.linalg.matrix_norm(gram, keepdim=True)
    gram = gram / scale
    power = torch.linalg.matrix_power(gram, _POWER - 1)
    trace = (power * gram).sum(dim=(1, 2), keepdim=True)
    norm = (scale * trace ** (1 / _POWER)).sqrt()
    return norm.flatten().to(matrices.dtype), (power * (norm / scale / trace)).to(matrices.dtype)
