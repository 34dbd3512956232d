"""Sparse regression on functions of a node's parents, by forward and backward selection.

As in Friedman's MARS (1991), a term stays if it adds more to the log-likelihood than it costs.
The candidates are curves in one parent, products of two, and steps along one direction, which
is found as in projection pursuit (Friedman and Stuetzle, 1981).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._adaptive_terms import find_products, find_ridges, level_means
from sklearn_grf.discovery._selection import backward, forward, normal_equations
from sklearn_grf.discovery._variables import Variable

# What a term costs beyond Schwarz's log(n) / 2, in nats, for having been chosen among many.
_CURVE_COST = 1.5
_PRODUCT_COST = 2.5


def coefficient_cost(weight: NDArray) -> float:
    """Return Schwarz's price of one coefficient, in nats."""
    return float(np.log(max(weight.sum(), 2))) / 2


class Selection(NamedTuple):
    """The chosen terms, their places among the candidates, their cost in nats, and the fit."""

    terms: NDArray
    chosen: NDArray
    cost: float
    fitted: NDArray


@dataclass(frozen=True)
class Candidates:
    """Terms, of shape (n_terms, n_rows), of which the first is the constant.

    Each has a cost in nats, and two `owners`: the places of the parents that it reads, or -1.
    """

    terms: NDArray
    costs: NDArray
    owners: NDArray
    n_lines: int
    parents: list[Variable]
    unit: float

    @classmethod
    def of(cls, parents: list[Variable], weight: NDArray) -> "Candidates":
        """List the constant, a line in each numeric parent, and the curves."""
        unit = coefficient_cost(weight)
        lines = [np.ones((1, len(weight)), np.float32), *(each.lines[:1] for each in parents)]
        blocks, places = [*lines, *(each.curves for each in parents)], range(len(parents))
        owner = np.repeat([-1, *places, *places], list(map(len, blocks)))
        n_lines = sum(map(len, lines))
        costs = np.where(np.arange(len(owner)) < n_lines, unit, unit + _CURVE_COST)
        return cls(np.concatenate(blocks), costs, np.array([owner, owner]), n_lines, parents, unit)

    def extended(self, y: NDArray, fitted: NDArray, weight: NDArray) -> "Candidates":
        """Add the terms that depend on y, and may improve on a fit to it."""
        more = self
        for place, parent in enumerate(self.parents):
            if parent.categories is not None:
                means, cost = level_means(parent.categories, y - fitted, weight)
                more = more.with_terms(means[None], cost, place)
        if len(self.parents) < 2:
            return more
        ridges = find_ridges(np.concatenate([each.lines for each in self.parents]), y, weight)
        products, owners = find_products(self.parents, y - fitted, weight)
        return more.with_terms(ridges).with_terms(products, _PRODUCT_COST, owners)

    def with_terms(
        self, terms: NDArray, cost: float = _CURVE_COST, owners: NDArray | int = -1
    ) -> "Candidates":
        """Add terms, which cost this much more than a line."""
        return replace(
            self,
            terms=np.concatenate([self.terms, terms]),
            costs=np.concatenate([self.costs, np.full(len(terms), self.unit + cost)]),
            owners=np.concatenate([self.owners, np.full((2, len(terms)), owners)], axis=1),
        )

    def losses(self, chosen: NDArray, y: NDArray, precision: NDArray) -> NDArray:
        """Estimate the nats lost without each parent, if the others' factors may stand in for it.

        These are Wald statistics. They are too low for a parent that acts along the direction.
        """
        owner = np.repeat(range(len(self.parents)), [len(each.factors) for each in self.parents])
        owners = np.concatenate([self.owners[:, chosen], [owner, owner]], axis=1)
        terms = np.concatenate([self.terms[chosen], *(each.factors for each in self.parents)])
        gram, moments = normal_equations(terms, y, precision)
        inverse = np.linalg.inv(gram)
        coefficients, losses = inverse @ moments, np.zeros(len(self.parents))
        for place in range(len(losses)):
            own = (owners == place).any(axis=0)
            wald = coefficients[own] @ np.linalg.solve(inverse[own][:, own], coefficients[own])
            losses[place] = wald / 2 - self.costs[chosen[own[: len(chosen)]]].sum()
        return losses

    def select(
        self, y: NDArray, weight: NDArray, *, n_rows: float | None = None, keep_lines: bool = True
    ) -> Selection:
        """Regress y on the terms that earn their cost.

        The weights are precisions, or, if `n_rows` is given, proportional to them.
        """
        root = np.sqrt(weight)
        terms, target = self.terms * root, y * root
        n_kept = self.n_lines if keep_lines else 1
        chosen = forward(terms, target, self.costs, n_kept, n_rows)
        chosen, coefficients = backward(terms, target, self.costs, chosen, n_kept, n_rows)
        cost = self.unit * (n_kept - 1) + self.costs[chosen[chosen >= n_kept]].sum()
        own = self.terms[chosen]
        return Selection(own, chosen, cost, coefficients.astype(np.float32) @ own)
