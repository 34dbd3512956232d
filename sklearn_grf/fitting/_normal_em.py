"""First values for the missing ones, from the multivariate normal distribution that fits best.

Where few rows are complete, a step of EM closes only a percent of the distance that is left. A
normal model's steps are cheap and free of noise (Schafer, 1997), so they can be extrapolated, by
SQUAREM (Varadhan and Roland, 2008). Stochastic EM on the network then starts near its goal.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from sklearn_grf.table import Data

# The model takes this many columns at most, with an indicator for each category but one.
_MAX_COLUMNS = 128
# Rows are taken in parts with about this many pairs of missing values, and one part is fitted to.
_MAX_PAIRS = 2**21
# Cycles of three steps go on until one gains less than this, in nats for all rows together.
_MAX_CYCLES, _LEAST_GAIN = 30, 0.3
# Standardised values count as no farther out than this, so that no outlier decides.
_FAR = 8.0


def normal_draws(data: Data, nodes: Sequence[int], n_levels: Sequence[int], seed: int) -> NDArray:
    """Return the values, with draws for the missing ones of as many of `nodes` as fit the model."""
    sizes = np.array([max(n_levels[j] - 1, 0) if n_levels[j] else 1 for j in nodes])
    order = sizes.argsort(kind="stable")
    order = order[(sizes[order].cumsum() <= _MAX_COLUMNS) & (sizes[order] > 0)]
    chosen, values = np.asarray(nodes)[order].tolist(), data.values.copy()
    if data.observed[:, chosen].all():
        return values
    x = torch.from_numpy(np.hstack([_expanded(values[:, j], n_levels[j]) for j in chosen]))
    n_rows = max(_MAX_PAIRS // int(x.isnan().sum(1).max() + 4) ** 2, 2 * x.shape[1])
    moments = _fit(_Rows(x[:n_rows]), torch.from_numpy(data.weight[:n_rows]))
    generator = torch.Generator().manual_seed(seed)
    drawn = torch.cat([_Rows(part).draw(moments, generator) for part in x.split(n_rows)])
    for j, own in zip(chosen, drawn.split(sizes[order].tolist(), 1), strict=True):
        new = torch.cat([1 - own.sum(1, True), own], 1).argmax(1) if n_levels[j] else own[:, 0]
        values[:, j] = np.where(np.isnan(values[:, j]), new.numpy(), values[:, j])
    return values


def _expanded(column: NDArray, n_levels: int) -> NDArray:
    column = column[:, None].astype(np.float64)
    if not n_levels:
        return column.clip(-_FAR, _FAR)
    return np.where(np.isnan(column), np.nan, column == np.arange(1, n_levels))


class _Rows:
    """Rows with a leading 1, so that one matrix of second moments holds mean and covariance."""

    def __init__(self, x: Tensor):
        missing = pad(x.isnan(), (1, 0))
        self.known = pad(x.nan_to_num(0), (1, 0), value=1)
        is_real, index = missing.double().sort(dim=1, descending=True, stable=True)
        size = max(int(missing.sum(1).max()), 1)
        #: Each row's missing columns, padded with others that `is_real` leaves out.
        self.index, self.is_real = index[:, :size], is_real[:, :size]
        self.pairs = self.index[:, :, None] * missing.shape[1] + self.index[:, None]
        self.are_real = self.is_real[:, :, None] * self.is_real[:, None]

    def posterior(self, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rows with means, a root of the covariances, and each row's log-likelihood."""
        precision = torch.linalg.inv(moments)
        own = precision.take(self.pairs) * self.are_real + (1 - self.is_real).diag_embed()
        factor = torch.linalg.cholesky_ex(own)[0]
        identity = torch.eye(factor.shape[1], dtype=factor.dtype)
        root = torch.linalg.solve_triangular(factor, identity, upper=False).mT
        pull = (self.known @ precision).gather(1, self.index) * self.is_real
        means = self.known.scatter_add(1, self.index, -(root @ (root.mT @ pull[..., None]))[..., 0])
        misfit = ((means @ precision) * means).sum(1) + moments.logdet()
        return means, root, -misfit / 2 - factor.diagonal(dim1=1, dim2=2).log().sum(1)

    def draw(self, moments: Tensor, generator: torch.Generator) -> Tensor:
        """Return the rows with a draw for each missing value."""
        means, root, _ = self.posterior(moments)
        noise = torch.randn(*root.shape[:2], 1, generator=generator, dtype=root.dtype)
        return means.scatter_add(1, self.index, (root @ noise)[..., 0] * self.is_real)[:, 1:]


def _fit(rows: _Rows, weight: Tensor) -> Tensor:
    """Return the second moments of greatest likelihood, under a weak prior of independence."""
    size, total = rows.known.shape[1], weight.sum()
    n_prior = size**2 / total  # in rows; it matters only where there are few for each column
    variances = (weight @ rows.known.square() / total).clamp(min=1e-3)
    prior = (n_prior * variances).diag()
    prior[0, 0] = 0

    def step(moments: Tensor) -> tuple[Tensor, Tensor]:
        means, root, log_likelihood = rows.posterior(moments)
        spread = (root @ root.mT) * rows.are_real * weight[:, None, None]
        sums = (means.T * weight @ means + prior).flatten()
        sums.index_add_(0, rows.pairs.flatten(), spread.flatten())
        penalty = torch.linalg.solve(moments, prior).trace() / 2
        return sums.view(size, size) / total, weight @ log_likelihood - penalty

    moments, last = torch.eye(size, dtype=torch.float64), -torch.inf
    for _ in range(_MAX_CYCLES):
        once, score = step(moments)
        if score - last < _LEAST_GAIN:
            break
        twice, last = step(once)[0], float(score)
        # Steps are extrapolated on the Cholesky factors, which keeps the moments positive definite.
        start, middle, end = map(torch.linalg.cholesky, (moments, once, twice))
        first, second = middle - start, end - 2 * middle + start
        length, moments = float((first.norm() / second.norm()).nan_to_num(1).clamp(max=1e3)), twice
        while length > 1.5:
            leap = start + 2 * length * first + length**2 * second
            landed, reached = step(leap @ leap.T)
            if reached > score:
                moments = landed
                break
            length /= 3
    return moments
