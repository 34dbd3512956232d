"""The standard normal distribution, accurate far into its tails."""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtri

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def log_density(z: Tensor) -> Tensor:
    """Return log phi(z)."""
    return -0.5 * z.square() - LOG_SQRT_2PI


def cdf(z: Tensor) -> Tensor:
    """Return Phi(z), with full relative precision in the lower tail."""
    return 0.5 * torch.erfc(z * -math.sqrt(0.5))


def quantile_of_log(log_p: Tensor) -> Tensor:
    """Return the z with log Phi(z) = `log_p`, also where the probability itself underflows."""
    limit = -60.0
    z = ndtri(log_p.clamp(min=limit).exp())
    far = log_p < limit
    if not far.any():
        return z
    log_p = log_p.clamp(max=limit)
    tail = -(-2 * log_p - (-4 * math.pi * log_p).log()).sqrt()
    for _ in range(3):  # Newton's method; the slope of log Phi is about -z - 1 / z out here
        tail = tail + (log_ndtr(tail) - log_p) / (tail + 1 / tail - 2 / tail**3)
    return torch.where(far, tail, z)


def moments_between(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of z, and of its square, within an interval."""
    flip = lower + upper > 0
    top, bottom = log_ndtr(upper.where(~flip, -lower)), log_ndtr(lower.where(~flip, -upper))
    log_mass = top + (-(bottom - top).expm1()).log()
    at_lower, at_upper = ((log_density(end) - log_mass).exp() for end in (lower, upper))
    return at_lower - at_upper, 1 + lower * at_lower - upper * at_upper


def between(lower: Tensor, upper: Tensor, fraction: Tensor) -> Tensor:
    """Return the z that has `fraction` of the interval's probability below it."""
    flip = lower + upper > 0
    near = torch.where(flip, -upper, lower)
    far = torch.where(flip, -lower, upper)
    fraction = torch.where(flip, 1 - fraction, fraction).clamp(1e-30, 1)
    z = quantile_of_log(
        torch.logaddexp(log_ndtr(near) + torch.log1p(-fraction), log_ndtr(far) + fraction.log())
    )
    return torch.where(flip, -z, z)


def fraction_below(lower: Tensor, upper: Tensor, z: Tensor) -> Tensor:
    """Invert `between`."""
    flip = lower + upper > 0
    top = log_ndtr(torch.where(flip, -lower, upper))
    bottom = (log_ndtr(torch.where(flip, -upper, lower)) - top).exp()
    fraction = ((log_ndtr(torch.where(flip, -z, z)) - top).exp() - bottom) / (1 - bottom)
    return torch.where(flip, 1 - fraction, fraction).nan_to_num(0.5).clamp(0, 1)
