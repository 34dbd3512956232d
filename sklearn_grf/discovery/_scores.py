"""The score of a node with a set of parents, and which other nodes might raise it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._continuous import Fit, fit_continuous
from sklearn_grf.discovery._discrete import fit_discrete
from sklearn_grf.discovery._sample import Sample
from sklearn_grf.discovery._terms import coefficient_cost
from sklearn_grf.discovery._variables import N_BROAD_FACTORS

# A further parent is fitted if a score test promises this share of its cost.
_PROMISE = 0.8
# A parent is tried without if its estimated worth exceeds its cost by fewer nats than this.
_DOUBT = 15.0
# What a promise loses, in nats, for resting on one function among many.
_CHANCE = 3.5


class Family(NamedTuple):
    """A node's penalised log-likelihood, with the parents worth adding and worth dropping."""

    score: float
    promising: tuple[int, ...]
    doubtful: tuple[int, ...]


class Score:
    """A decomposable score that remembers each family.

    An edge costs the logarithm of the number of nodes, as in the extended BIC (Chen and Chen,
    2008), and more if groups make its ends correlate by chance.
    """

    #: A node stops sliding after this many changes of the graph without a new best score.
    patience = 5

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.families: dict[tuple[int, frozenset[int]], Family] = {}
        #: Families that other processes have fitted in advance.
        self.prepared: dict[tuple[int, frozenset[int]], Family] = {}
        #: The effort spent so far, in regressions on 1,000 rows.
        self.work = 0.0
        self.n_rows = float(sample.weight.sum())
        self.line_cost = coefficient_cost(sample.weight)
        #: A greater loss is beyond chance, since a row's log-likelihood varies by about a nat.
        self.obvious_loss = 3 * self.n_rows**0.5
        whole = np.log(max(len(sample.variables), 10)) + self.line_cost
        self.edge_costs = whole * sample.design_effects() - self.line_cost

    def __call__(self, node: int, parents: frozenset[int]) -> Family:
        if (family := self.families.get(key := (node, parents))) is None:
            family = self.prepared.pop(key, None) or self._evaluate(node, sorted(parents))
            self.families[key] = family
            self.work += self._effort(node, parents)
        return family

    def _evaluate(self, node: int, parents: list[int]) -> Family:
        raise NotImplementedError

    def _effort(self, node: int, parents: frozenset[int]) -> float:
        raise NotImplementedError


class FlexibleScore(Score):
    """The penalised likelihood of a nonlinear model, for a column of any type.

    If `is_rough`, a number's model gets one round of fitting, which is enough to steer a search.
    """

    def __init__(self, sample: Sample, *, is_rough: bool = False) -> None:
        super().__init__(sample)
        self._is_rough, self.patience = is_rough, 3 if is_rough else 2
        sizes = [len(each.factors) for each in sample.variables]
        self._factors = np.concatenate([each.factors for each in sample.variables])
        self._owner = np.repeat(np.arange(len(sizes)), sizes)
        self._starts = np.cumsum([0, *sizes])
        self._gram = (self._factors * sample.weight) @ self._factors.T / self.n_rows

    def fit(self, node: int, parents: list[int], weight: NDArray) -> Fit:
        """Fit a node to the rows with these weights. The cost leaves out that of the edges."""
        own, inputs = self.sample.variables[node], [self.sample.variables[j] for j in parents]
        nothing = np.zeros((0, len(weight)), np.float32)
        parts = [Fit(np.zeros(len(weight)), 0.0, nothing, nothing)]
        if own.continuous and np.count_nonzero(weight * own.continuous.rows) > 1:
            parts.append(fit_continuous(own.continuous, inputs, weight, is_rough=self._is_rough))
        if own.discrete and weight.any():
            parts.append(fit_discrete(own.discrete, inputs, weight))
        likelihoods, costs, residuals, terms, losses = zip(*parts, strict=True)
        residuals, terms = np.concatenate(residuals), np.concatenate(terms)
        return Fit(np.sum(likelihoods, axis=0), sum(costs), residuals, terms, sum(losses))

    def find_pair(self, node: int, parents: frozenset[int]) -> frozenset[int]:
        """Return two further parents that may matter only together, or none."""
        weight = self._weight(node)
        residuals = _standardise(self.fit(node, sorted(parents), weight).residuals[:1], weight)
        place = np.arange(len(self._owner)) - self._starts[self._owner]
        usable = (place < N_BROAD_FACTORS) & ~np.isin(self._owner, [node, *parents])
        factors, owner = self._factors[usable], self._owner[usable]
        weighted = factors * (weight * residuals.sum(axis=0))
        gains = (weighted @ factors.T) ** 2 / (2 * weighted**2 @ (factors**2).T + 1e-12)
        gains *= owner[:, None] < owner
        if not gains.size or gains.max() < np.log(gains.size) + _CHANCE:
            return frozenset()
        return frozenset(owner[list(np.unravel_index(gains.argmax(), gains.shape))].tolist())

    def _weight(self, node: int) -> NDArray:
        return self.sample.weight * ~self.sample.intervened[node]

    def _evaluate(self, node: int, parents: list[int]) -> Family:
        weight, costs = self._weight(node), self.edge_costs[node]
        fit = self.fit(node, parents, weight)
        promise = self._promise(fit, parents, weight) - _PROMISE * (costs + self.line_cost)
        promise[[node, *parents]] = 0
        doubtful = tuple(parents[i] for i in rank_positive(costs[parents] + _DOUBT - fit.losses))
        return Family(fit.score(weight) - costs[parents].sum(), rank_positive(promise), doubtful)

    def _effort(self, node: int, parents: frozenset[int]) -> float:
        is_table = not any(self.sample.variables[j].continuous for j in (node, *parents))
        effort = 0.08 if is_table else (0.15 if self._is_rough else 0.3) * (1 + len(parents))
        return effort * (0.6 + len(self.sample.weight) / 2500)

    def _promise(self, fit: Fit, parents: list[int], weight: NDArray) -> NDArray:
        """Estimate each node's gain as a further parent, by Rao's score test of its factors.

        The first residual is also multiplied by each parent, which shows interactions.
        """
        n_own, n_rows = len(fit.residuals), weight.sum()
        if not n_own:
            return np.zeros(len(self.sample.variables))
        residuals = _standardise(fit.residuals, weight)
        mixed = _standardise(self._factors[self._starts[parents]] * residuals[0], weight)
        covariance = self._factors @ (np.concatenate([residuals, mixed]) * (weight / n_rows)).T

        given = [i for j in parents for i in range(*self._starts[j : j + 2])]
        cross = self._gram[given].astype(np.float64)
        coefficients = np.linalg.inv(cross[:, given] + 1e-5 * np.eye(len(given))) @ cross
        variance = (self._gram.diagonal() - (cross * coefficients).sum(axis=0)).clip(min=1e-5)
        covariance[:, :n_own] -= coefficients.T @ covariance[given, :n_own]
        covariance[:, :n_own] /= np.sqrt(variance)[:, None]
        gains, starts = n_rows / 2 * covariance**2, self._starts[:-1]
        # A node may promise by its line, by a few of its functions, or by all of them together.
        excess = (gains - _CHANCE).clip(min=0)
        best = np.maximum.reduceat(excess.max(axis=1), starts)
        few = (best + np.add.reduceat(excess.sum(axis=1), starts)) / 2
        together = np.add.reduceat(gains[:, 0], starts) - np.diff(self._starts)
        return np.max([gains[starts, 0], few, together], axis=0)


def _standardise(rows: NDArray, weight: NDArray) -> NDArray:
    share = weight / (weight.sum() + 1e-12)
    centred = rows - (rows @ share)[:, None]
    return (centred / np.sqrt(centred**2 @ share + 1e-12)[:, None]).astype(np.float32)


def rank_positive(values: NDArray) -> tuple[int, ...]:
    """Return the places of the positive values, greatest first."""
    [places] = (values > 0).nonzero()
    return tuple(places[(-values[places]).argsort(kind="stable")].tolist())
