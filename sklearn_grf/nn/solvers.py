"""Root finders that invert flows. None of them returns an unconverged value silently."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

#: Maps values to their image, and to the slope of each output in its own input.
ValueAndSlope = Callable[[Tensor], tuple[Tensor, Tensor]]

# While a root is not yet bracketed, one step grows |x| by at most this factor.
_MAX_GROWTH = 1e3
_MAX_CALLS = 200


class InversionError(RuntimeError):
    """A flow could not be inverted to the precision of its dtype."""


@torch.no_grad()
def solve_monotone(
    function: Callable[..., tuple[Tensor, Tensor]], target: Tensor, start: Tensor, *weights: Tensor
) -> Tensor:
    """Solve ``function(x, *weights) = target`` for each element, where the function is increasing.

    Newton's step is taken while it stays inside the bracket of the root and shrinks fast
    enough. Otherwise an open bracket grows geometrically and a closed one is halved, on a
    logarithmic scale while it is wide. A converged element is frozen, so that its result does not
    depend on the others.

    Parameters
    ----------
    function : callable
        Maps ``x`` to its value and slope, elementwise. Tolerances are relative, but not finer
        than those of a number of size one, so inputs and values should be standardised.
    target : Tensor
        The values to reach, of any shape.
    start : Tensor
        The first guess, of the same shape.
    *weights : Tensor
        Each element's own parameters, with any further axes first. If they are given, the last
        elements to converge are solved without the others.

    Returns
    -------
    Tensor
        The roots, without gradients.

    Raises
    ------
    InversionError
        If a target is not finite, or is not reached.

    Examples
    --------
    >>> def cubic(x):
    ...     return x**3 + x, 3 * x**2 + 1
    >>> solve_monotone(cubic, torch.tensor([-2.0, 10.0]), torch.zeros(2))
    tensor([-1.,  2.])
    """
    check_finite(target)
    eps = torch.finfo(target.dtype).eps
    rounding, near = (factor * (1 + target.abs()) for factor in (4 * eps, eps**0.5))
    x = start
    lower, upper = torch.full_like(x, -torch.inf), torch.full_like(x, torch.inf)
    moved = last = before_last = upper
    done = torch.zeros_like(x, dtype=torch.bool)

    for _ in range(_MAX_CALLS):
        value, slope = function(x, *weights)
        error = value - target
        lower, upper = torch.where(error < 0, x, lower), torch.where(error > 0, x, upper)
        size = 1 + x.abs()
        step = -error / slope
        length = step.abs()
        new = x + step

        # Convergence is quadratic, so a step this short lands within rounding of the root.
        # The error must be small too, as a slope that has overflowed makes any step short.
        miss = error.abs()
        landing = (length <= eps**0.75 * size) & (miss <= near)
        done = done | (~landing & ((miss <= rounding) | (upper - lower <= 2 * eps * size)))
        limit = _MAX_GROWTH * size
        safe = (lower < new) & (new < upper) & (length <= torch.minimum(before_last / 2, limit))
        safe = safe | landing | done
        if not safe.all():
            reach = torch.fmax(length, 2 * moved).minimum(limit)
            fallback = _bracket_step(x, error, lower, upper, reach)
            new = torch.where(safe, new, fallback)

        moved = (new - x).abs()
        last, before_last = torch.fmin(length, moved), last
        x = torch.where(done, x, new)
        done = done | landing
        if not (n_left := done.numel() - int(done.count_nonzero())):
            return x
        if weights and 3 * n_left + 100 < done.numel():
            left = (~done).nonzero(as_tuple=True)
            own = (w.expand(*w.shape[: -x.ndim], *x.shape)[..., *left] for w in weights)
            return x.index_put_(left, solve_monotone(function, target[left], x[left], *own))

    raise InversionError(
        f"{int((~done).sum())} of {done.numel()} values did not converge in {_MAX_CALLS} steps, "
        f"the first with target {float(target[~done][0]):.6g}. The map does not reach that "
        f"value within the range of {target.dtype}, or its weights are not finite."
    )


def _bracket_step(x: Tensor, error: Tensor, lower: Tensor, upper: Tensor, reach: Tensor) -> Tensor:
    """Halve a closed bracket, go `reach` further into an open one, or go back from an overflow."""
    largest = torch.finfo(x.dtype).max
    further = (x - error.sign() * reach).clamp(-largest, largest)
    closed = upper - lower < torch.inf
    # A NaN has no side, so x only stands in for the open end. Zero does so for a second one.
    known = torch.where(lower > -torch.inf, lower, upper).nan_to_num(posinf=0)
    other = torch.where(closed, upper, x)
    wide = (other - known).abs() > 1 + torch.minimum(known.abs(), other.abs())
    middle = torch.where(wide, ((known.asinh() + other.asinh()) / 2).sinh(), known / 2 + other / 2)
    return torch.where(closed | error.isnan(), middle, further)


class Solution(NamedTuple):
    """The last iterate of each row, the number of steps it took, and whether it converged."""

    x: Tensor
    n_iter: Tensor
    converged: Tensor


@dataclass(frozen=True)
class FixedPointSolver:
    """Solves ``f(x) = y`` row by row, where ``f(x) - x`` is a contraction.

    Banach's step, ``x - (f(x) - y)``, always shrinks the residual, but only by the Lipschitz
    constant. The Newton-like step, ``x - step_size (f(x) - y) / diag(J)``, is much faster and
    converges only locally. A row therefore takes it only while its residual is under a ceiling
    that falls with each such step, and otherwise takes Banach's.

    Parameters
    ----------
    method : {"newton", "banach"}, default="newton"
        The step.
    tolerance : float, optional
        The Euclidean norm of ``f(x) - y`` at which a row stops. By default, rounding error.
    step_size : float, default=1.0
        The factor of the Newton-like step, between 0 and 2.
    max_iter : int, default=5000
        The greatest number of steps. Banach's can need thousands.
    """

    method: Literal["newton", "banach"] = "newton"
    tolerance: float | None = None
    step_size: float = 1.0
    max_iter: int = 5000

    def __post_init__(self) -> None:
        if self.method not in ("newton", "banach"):
            raise ValueError(f"method must be 'newton' or 'banach', got {self.method!r}.")
        if self.tolerance is not None and not self.tolerance >= 0:
            raise ValueError(f"tolerance must be None or at least 0, got {self.tolerance}.")
        if not 0 < self.step_size < 2:
            raise ValueError(f"step_size must lie between 0 and 2, got {self.step_size}.")
        if self.max_iter < 0:
            raise ValueError(f"max_iter must be at least 0, got {self.max_iter}.")

    @torch.no_grad()
    def __call__(self, function: ValueAndSlope, y: Tensor) -> Solution:
        """Iterate from ``x = y``, given the value of f and the diagonal of its Jacobian."""
        eps = torch.finfo(y.dtype).eps
        size = 1 + y.abs().amax(dim=1, keepdim=True)  # Keeps an outlier's norm from overflowing.
        tolerance = 8 * eps if self.tolerance is None else self.tolerance / size
        # The residual may rise for a step or two while a change passes down the graph.
        fall, slack = y.new_tensor(0.9), y.new_tensor(4.0)
        x = y
        ceiling = promised = torch.full_like(size, torch.inf)
        n_iter = torch.zeros_like(size, dtype=torch.long)

        for iteration in range(self.max_iter + 1):
            value, slope = function(x)
            step = value - y
            norm = (step / size).square_().sum(dim=1, keepdim=True).sqrt_()
            if self.tolerance is None:
                # Only rounding can keep Banach's step from shrinking a residual.
                norm.masked_fill_((norm >= promised) & (norm <= eps**0.5), 0)
            active = norm > tolerance  # A NaN is neither active nor converged.
            if iteration == self.max_iter or not active.any():
                break

            promised = norm
            if self.method == "newton":
                newton = norm <= ceiling
                slope = slope if self.step_size == 1 else slope / self.step_size
                step = torch.where(newton, step / slope, step)
                ceiling = torch.where(newton, torch.minimum(ceiling * fall, norm * slack), ceiling)
                if self.tolerance is None:
                    promised = norm.masked_fill(newton & active, torch.inf)
            x = torch.addcmul(x, step, active, value=-1)
            n_iter += active
        return Solution(x, n_iter[:, 0], (norm <= tolerance)[:, 0])


def check_finite(target: Tensor) -> None:
    """Raise an `InversionError` unless every value to invert is finite."""
    if not target.isfinite().all():
        raise InversionError("Only finite values can be inverted, but some are NaN or infinite.")
