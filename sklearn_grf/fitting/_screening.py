"""Score tests of a node's residuals, which say cheaply what its model still lacks."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# The greatest of m null statistics is near sqrt(2 log m). This much more leaves about 1% of nodes
# with a false alarm, which costs only time.
_MARGIN = 1.1
# Enough rows to see any effect that is worth a larger model.
_ROWS = 10_000


def product_scores(features: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    """Return the z statistic of each product of two centred features, in an upper triangle.

    It is ``sum(r a b) / sqrt(sum((r a b)^2))``, which uneven noise does not inflate.
    """
    centred, r = _centred(features, weight), (residual * weight)[:_ROWS].float()
    variance = (centred.square() * r.square()) @ centred.square().T
    return ((centred * r) @ centred.T / (variance + 1e-30).sqrt()).triu()


def bend_scores(features: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    """Return the z statistics of some bumps and waves in each feature."""
    centred, r = _centred(features, weight), (residual * weight)[:_ROWS].float()
    unit = centred / (centred.square().mean(1, keepdim=True).sqrt() + 1e-9)
    waves = [wave(k * unit) for k in (1.5, 4) for wave in (torch.sin, torch.cos)]
    bends = torch.stack([own - own.mean(1, keepdim=True) for own in waves])
    bends = bends - (bends * unit).mean(2, keepdim=True) * unit
    return bends @ r / (bends.square() @ r.square() + 1e-30).sqrt()


def threshold(n_tests: int) -> float:
    """Return the size of z that stands out among so many."""
    return math.sqrt(2 * math.log(max(n_tests, 8))) + _MARGIN


def explained_share(code: NDArray, residual: NDArray, weight: NDArray, n_tests: int) -> float:
    """Return the share of variance that lies between the codes, or 0 unless an F test is sure."""
    totals, sums = np.bincount(code, weight), np.bincount(code, weight * residual)
    n_parts, whole = np.count_nonzero(totals), weight @ residual**2 + 1e-300
    between = (sums[totals > 0] ** 2 / totals[totals > 0]).sum()
    if not 1 < n_parts < weight.sum() - 1:
        return 0.0
    within = max(whole - between, 1e-9 * whole) / (weight.sum() - n_parts)
    # Wilson and Hilferty's cube root makes the ratio nearly normal.
    spread = 2 / (9 * n_parts)
    z = ((between / n_parts / within) ** (1 / 3) - 1 + spread) / math.sqrt(spread)
    return float((between - n_parts * within) / whole) if z > threshold(n_tests) else 0.0


def _centred(features: Tensor, weight: Tensor) -> Tensor:
    return (features[:, :_ROWS] - (features @ weight / weight.sum())[:, None]).float()
