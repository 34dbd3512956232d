"""Ways to spread draws evenly, so that their mean errs less than that of independent ones."""

import torch
from torch import Tensor

from sklearn_grf.nn.noise import Noise


class Stratified(Noise):
    """Noise that has one number in each of n equal strata, along a last axis of length n.

    This is the Latin hypercube of McKay, Beckman and Conover (1979). It removes nearly all Monte
    Carlo error from the mean of a sum of functions of one variable each.
    """

    def __init__(self, source: Noise):
        self.source = source

    def uniform(self, *shape: int, like: Tensor) -> Tensor:
        stratum = self.source.uniform(*shape, like=like).argsort(dim=-1, stable=True)
        uniform = (stratum + self.source.uniform(*shape, like=like)) / shape[-1]
        return uniform.clamp_(max=1 - torch.finfo(like.dtype).eps).clamp_(min=1e-7)

    def __getitem__(self, rows: Tensor | slice) -> "Stratified":
        return Stratified(self.source[rows])

    def fork(self, labels: Tensor) -> "Stratified":
        return Stratified(self.source.fork(labels))


def resample(weights: Tensor, n_draws: int, noise: Noise) -> Tensor:
    """Choose from each row of weights by systematic resampling (Kitagawa, 1996), and shuffle."""
    n_rows, size = weights.shape
    order = noise.uniform(n_rows, n_draws, like=weights).argsort(dim=1, stable=True)
    comb = (order + noise.uniform(n_rows, 1, like=weights)) / n_draws
    return torch.searchsorted(weights.cumsum(1), comb).clamp(max=size - 1)
