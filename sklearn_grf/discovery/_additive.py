"""A score that costs microseconds, whatever the number of rows. It finds a start for the others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._sample import Sample
from sklearn_grf.discovery._scores import Family, Score, rank_positive
from sklearn_grf.discovery._variables import N_BROAD_FACTORS

# A parent's further factors are seldom all needed, so each costs less than a line, in nats.
_FACTOR_COST = 2.5
_RIDGE = 1e-7


class _Regression(NamedTuple):
    """The score of a regression, with each node added, and with each parent dropped."""

    score: float
    grown: NDArray
    shrunk: NDArray


class AdditiveScore(Score):
    """The BIC of a regression on the parents' lines, or on their broad factors if that is better.

    Both come from one Gram matrix, and take the noise to be normal.
    """

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        blocks = np.zeros((len(sample.variables), N_BROAD_FACTORS, len(sample.weight)))
        for block, variable in zip(blocks, sample.variables, strict=True):
            block[: len(variable.factors)] = variable.factors[:N_BROAD_FACTORS]
        terms = blocks.reshape(-1, len(sample.weight))
        terms *= np.sqrt(sample.weight / self.n_rows)
        gram = terms @ terms.T + _RIDGE * np.eye(len(terms))
        self._grams = gram[::N_BROAD_FACTORS, ::N_BROAD_FACTORS].copy(), gram

    def _evaluate(self, node: int, parents: list[int]) -> Family:
        linear, curved = (self._regress(node, parents, gram) for gram in self._grams)
        score = max(linear.score, curved.score)
        gains = np.maximum(linear.grown, curved.grown) - score
        gains[[node, *parents]] = 0
        doubtful = rank_positive(np.maximum(linear.shrunk, curved.shrunk) - score)
        return Family(score, rank_positive(gains), tuple(parents[i] for i in doubtful))

    def _regress(self, node: int, parents: list[int], gram: NDArray) -> _Regression:
        size = len(gram) // len(self.sample.variables)
        own, y = [size * j + i for j in parents for i in range(size)], size * node
        cross = gram[own]
        inverse = np.linalg.inv(cross[:, own])
        coefficients = inverse @ cross
        covariance = gram[y] - cross[:, y] @ coefficients
        variance = (gram.diagonal() - (cross * coefficients).sum(axis=0)).clip(min=_RIDGE)
        left = max(covariance[y], _RIDGE)
        # A node's factors are taken to be orthogonal, which is exact for a line.
        explained = (covariance**2 / (variance * left)).reshape(-1, size).sum(axis=1)
        lost = (coefficients[:, y] ** 2 / (inverse.diagonal() * left)).reshape(-1, size).sum(axis=1)

        costs = self.edge_costs[node] + self.line_cost + _FACTOR_COST * (size - 1)
        score = float(-self.n_rows / 2 * np.log(left) - costs[parents].sum())
        grown = score - self.n_rows / 2 * np.log1p(-explained.clip(max=1 - _RIDGE)) - costs
        return _Regression(score, grown, score - self.n_rows / 2 * np.log1p(lost) + costs[parents])

    def _effort(self, node: int, parents: frozenset[int]) -> float:
        return 0.02
