"""Sparse regression on functions of a node's parents, by forward and backward selection.

As in Friedman's MARS (1991), a term stays if it adds more to the log-likelihood than it costs.
The candidates are curves in one parent, products of two, and steps along one direction, which
is found as in projection pursuit (Friedman and Stuetzle, 1981).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._variables import Variable, steps

# What a term costs beyond Schwarz's log(n) / 2, in nats, for having been chosen among many.
_CURVE_COST = 1.5
_PRODUCT_COST = 2.5
# The products that correlate most with the residuals are the only ones that are tried.
_N_PRODUCTS = 24
_MAX_TERMS = 60
_N_PURSUIT_STEPS = 3
_SETTLED = 0.1
# In single precision, a term with less than this share of its own is a copy of the others.
_COLLINEAR = 3e-5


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
        unit = float(np.log(max(weight.sum(), 2))) / 2
        lines = [np.ones((1, len(weight)), np.float32), *(each.lines[:1] for each in parents)]
        blocks, places = [*lines, *(each.curves for each in parents)], range(len(parents))
        owner = np.repeat([-1, *places, *places], list(map(len, blocks)))
        n_lines = sum(map(len, lines))
        costs = np.where(np.arange(len(owner)) < n_lines, unit, unit + _CURVE_COST)
        return cls(np.concatenate(blocks), costs, np.array([owner, owner]), n_lines, parents, unit)

    def extended(self, y: NDArray, fitted: NDArray, weight: NDArray) -> "Candidates":
        """Add the functions of several parents that may improve on a fit to y."""
        if len(self.parents) < 2:
            return self
        ridges = _ridges(np.concatenate([each.lines for each in self.parents]), y, weight)
        products, owners = _products(self.parents, y - fitted, weight)
        return self.with_terms(ridges).with_terms(products, _PRODUCT_COST, owners)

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
        gram, moments = _normal_equations(terms, y, precision)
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
        chosen = _forward(terms, target, self.costs, n_kept, n_rows)
        chosen, coefficients = _backward(terms, target, self.costs, chosen, n_kept, n_rows)
        cost = self.unit * (n_kept - 1) + self.costs[chosen[chosen >= n_kept]].sum()
        own = self.terms[chosen]
        return Selection(own, chosen, cost, coefficients.astype(np.float32) @ own)


def least_squares(terms: NDArray, y: NDArray, weight: NDArray) -> NDArray:
    """Return the coefficients of terms that may be collinear."""
    return np.linalg.solve(*_normal_equations(terms, y, weight)).astype(np.float32)


def _normal_equations(terms: NDArray, y: NDArray, weight: NDArray) -> tuple[NDArray, NDArray]:
    """Return X'WX, with a ridge for collinear terms, and X'Wy."""
    root = np.sqrt(weight, dtype=np.float64)
    terms = terms * root
    gram = terms @ terms.T
    gram.flat[:: len(gram) + 1] += 1e-9 * gram.diagonal() + 1e-12
    return gram, terms @ (y * root)


def _forward(
    terms: NDArray, y: NDArray, costs: NDArray, n_kept: int, n_rows: float | None
) -> NDArray:
    """Add terms while one earns half its cost, since some pay only once another has joined."""
    limit = n_kept + int(min(_MAX_TERMS, len(y) // 8))
    basis = np.empty((limit, len(y)), np.float32)
    left = np.einsum("ij,ij->i", terms, terms)
    floor, residual = _COLLINEAR * left + 1e-20, y.copy()
    chosen: list[int] = []
    for step in range(limit):
        if step < n_kept:
            best = step
            if left[best] <= floor[best]:
                continue
        else:
            merit = (terms @ residual) ** 2 / (np.maximum(left, floor) * costs) * (left > floor)
            best = int(merit.argmax())
            if merit[best] <= (1 if n_rows is None else residual @ residual / n_rows):
                break
        earlier = basis[: len(chosen)]
        new = terms[best] - (earlier @ terms[best]) @ earlier
        new /= np.sqrt(new @ new) + 1e-20
        basis[len(chosen)] = new
        residual -= (new @ residual) * new
        left -= (terms @ new) ** 2
        left[best] = 0
        chosen.append(best)
    return np.array(chosen, dtype=int)


def _backward(
    terms: NDArray, y: NDArray, costs: NDArray, chosen: NDArray, n_kept: int, n_rows: float | None
) -> tuple[NDArray, NDArray]:
    """Drop terms until each earns its whole cost, and return the rest with their coefficients."""
    own = terms[chosen].astype(np.float64)
    gram = own @ own.T
    inverse = np.linalg.inv(gram + np.diag(1e-12 * gram.diagonal()))
    coefficients = inverse @ (own @ y)
    squares = 0.0 if n_rows is None else np.square(y - coefficients @ own).sum()
    is_optional, stays = chosen >= n_kept, np.ones(len(chosen), dtype=bool)
    while (optional := np.flatnonzero(is_optional & stays)).size:
        loss = coefficients[optional] ** 2 / inverse.diagonal()[optional]
        place = (loss / costs[chosen[optional]]).argmin()
        worst = optional[place]
        if loss[place] > 2 * costs[chosen[worst]] * (1 if n_rows is None else squares / n_rows):
            break
        column = inverse[worst] / inverse[worst, worst]
        coefficients = coefficients - column * coefficients[worst]
        inverse = inverse - np.outer(column, inverse[worst])
        squares, stays[worst] = squares + loss[place], False
    return chosen[stays], coefficients[stays]


def _products(
    parents: list[Variable], residual: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the most promising products of two parents' factors, and their owners."""
    factors = np.concatenate([each.factors for each in parents])
    owner = np.repeat(np.arange(len(parents)), [len(each.factors) for each in parents])
    squares = factors**2
    merit = ((factors * (weight * residual)) @ factors.T) ** 2
    merit /= (squares * weight) @ squares.T + 1e-20
    first, second = np.nonzero(owner[:, None] < owner)
    best = np.argsort(-merit[first, second], kind="stable")[:_N_PRODUCTS]
    pairs = np.array([first[best], second[best]])
    return factors[pairs[0]] * factors[pairs[1]], owner[pairs]


def _ridges(lines: NDArray, y: NDArray, weight: NDArray) -> NDArray:
    """Return steps along w, for the model y = g(w'x), which is fitted by Gauss-Newton."""
    if len(lines) < 2:
        return lines[:0]
    one = np.ones_like(lines[:1])
    direction = least_squares(np.concatenate([one, lines]), y, weight)[1:]
    for _ in range(_N_PURSUIT_STEPS):
        direction /= np.linalg.norm(direction) + 1e-20
        index = direction @ lines
        ridges, widths = steps(index, weight)
        basis = np.concatenate([one, index[None], ridges])
        curve = least_squares(basis, y, weight)
        slope = curve[1] + (curve[2:] / widths) @ (1 - ridges**2)
        moving = np.delete(np.arange(len(lines)), np.abs(direction).argmax())
        change = least_squares(np.concatenate([basis, slope * lines[moving]]), y, weight)
        direction[moving] += change[len(basis) :].clip(-1, 1)
        if np.abs(change[len(basis) :]).max() < _SETTLED:
            break
    return steps(direction @ lines, weight)[0]
