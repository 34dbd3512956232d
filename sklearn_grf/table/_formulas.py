"""Sums, differences, products and ratios that hold in every row, to a column's rounding.

Terms are proposed from a few rows, and then tested on all. Where only some rows contradict a
proposal, as when a discount is rare, the search is made again with those rows among the few.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from sklearn_grf.table._rounding import least_squares, plain_coefficients, precision, rounding_steps
from sklearn_grf.table._terms import monomials, propose, rank_columns, unexplained

# Fewer complete rows prove nothing.
_MIN_ROWS = 20
# The rows that a search sees, and those among which it looks for complete ones.
_SEARCH_ROWS, _SCANNED_ROWS = 128, 4096
_N_SEARCHES = 3
# Where values are missing, a small term shows only in what this many main columns leave.
_N_MAIN = 4
# The odds against luck that a formula needs, in bits, and more for each term that was chosen.
_MIN_BITS, _BITS_PER_TERM = 25, 5
# A term that matters in fewer rows may be there only to excuse them.
_MIN_ROWS_PER_TERM = 5
# A column with a spread of fewer steps is a thresholded one rather than a rounded one.
_MIN_STEPS = 2
# The root mean square of rounding errors is 0.29 steps, or 0.35 if half are ties. It is near 0.5
# where a formula merely runs between two neighbouring values.
_MAX_ROUNDING_ERROR = 0.42
# Several powers of one input come near any smooth curve, so they must be few and exact.
_MAX_POLYNOMIAL_TERMS = 3
# Half a step, and a little for a coefficient that no short number gives, such as pi.
_HALF = 0.5005
# A column with a spread of more steps is as good as continuous.
_MAX_STEPS = 1e5


@dataclass(frozen=True)
class Formula:
    """A column as a sum of monomials in others.

    ``child = sum_k coefficients[k] * prod_i inputs[i] ** exponents[k][i]``

    Parameters
    ----------
    child : int
        The position of the column that is computed.
    inputs : tuple of int
        The positions of the columns that it is computed from.
    coefficients : tuple of float
        One for each term.
    exponents : tuple of tuple of int
        For each term, one for each input. Those of a constant term are all 0.
    """

    child: int
    inputs: tuple[int, ...]
    coefficients: tuple[float, ...]
    exponents: tuple[tuple[int, ...], ...]

    def __call__(self, columns: Sequence[Any]) -> Any:
        """Return the child, not rounded, from one array or tensor for each input."""
        terms = zip(self.coefficients, self.exponents, strict=True)
        return sum(_term(coefficient, powers, columns) for coefficient, powers in terms)

    def can_solve(self, i: int) -> bool:
        """Return whether input number `i` has the same exponent in all terms that contain it."""
        return len({powers[i] for powers in self.exponents} - {0}) == 1

    def solve(self, columns: Sequence[Any], child_values: Any, i: int) -> Any:
        """Return the value of input number `i`, given the child and the other inputs.

        ``columns[i]`` is not read. An even exponent gives the positive root. The result is not
        finite where no value, or every value, would do.
        """
        if not self.can_solve(i):
            raise ValueError(f"The input {self.inputs[i]} enters with several exponents.")
        factor, rest, power = 0, child_values, 1
        for coefficient, powers in zip(self.coefficients, self.exponents, strict=True):
            term = _term(coefficient, (*powers[:i], 0, *powers[i + 1 :]), columns)
            if powers[i]:
                factor, power = factor + term, powers[i]
            else:
                rest = rest - term
        raised = rest / factor if power > 0 else factor / rest
        if power % 2 == 0:
            return raised ** (1 / abs(power))
        return (
            raised if abs(power) == 1 else (1 - 2 * (raised < 0)) * abs(raised) ** (1 / abs(power))
        )


def _term(coefficient: float, powers: Sequence[int], columns: Sequence[Any]) -> Any:
    value = coefficient
    for column, power in zip(columns, powers, strict=True):
        for _ in range(abs(power)):
            value = value * column if power > 0 else value / column
    return value


@np.errstate(all="ignore")
def find_formula(
    numbers: NDArray, child: int, candidates: Sequence[int], scored: NDArray | None = None
) -> Formula | None:
    """Return a formula that gives a column from some of the candidates, if there is one.

    It holds in every row in which the child and its inputs are known, to half the step that the
    child was rounded to, or else to floating-point precision. So there is none if the inputs were
    rounded to fewer than nine digits after the child had been computed.

    Parameters
    ----------
    numbers : ndarray of shape (n_rows, n_columns)
        Raw numbers, with NaN where one is missing. The rows are in random order.
    child : int
        The column to explain.
    candidates : sequence of int
        The numeric columns that may be inputs.
    scored : ndarray of bool, of shape (n_rows,), default=None
        The rows to use. None is all.
    """
    known = ~np.isnan(numbers[:, child])
    rows = np.flatnonzero(known if scored is None else known & scored)
    if len(rows) < _MIN_ROWS or not len(candidates):
        return None
    hard = rows[:0]
    for _ in range(_N_SEARCHES):
        scanned, n_hard = np.concatenate([hard, rows[:_SCANNED_ROWS]]), len(hard)
        columns, x, y = _complete_sample(numbers, scanned, child, np.asarray(candidates))
        for used, exponents in propose(x, y) if len(columns) and np.ptp(y) else ():
            if (guess := _guess(child, columns[used], exponents, x[:, used], y)) is None:
                continue
            complete, all_x, all_y = _complete_rows(numbers, rows, guess)
            if formula := _fit(guess, all_x, all_y):
                if _is_convincing(formula, *_complete_rows(numbers, rows, formula)[1:]):
                    return formula
                continue
            worst = np.argsort(-np.abs(guess(list(all_x.T)) - all_y))[: _SEARCH_ROWS // 16]
            hard = np.union1d(hard, complete[worst])
        if len(hard) == n_hard:
            break
    return None


@np.errstate(all="ignore")
def find_formulas(numbers: NDArray, numeric_columns: Sequence[int]) -> list[Formula]:
    """Return the formulas among any of these columns, each after those that give its inputs.

    An identity can often be solved for several of its columns. The child is the one with the
    finest rounding, which keeps the others on their grids, and else the one whose inputs cancel
    least. So a bill is price times items, whatever the order of the columns.
    """
    graph = nx.DiGraph()
    graph.add_nodes_from(numeric_columns)

    def search(child: int) -> Formula | None:
        barred = {child, *nx.descendants(graph, child)}
        return find_formula(numbers, child, [j for j in numeric_columns if j not in barred])

    found, formulas = [own for own in map(search, numeric_columns) if own], {}
    for first in sorted(found, key=lambda own: _awkwardness(own, numbers)):
        is_cyclic = nx.descendants(graph, first.child).intersection(first.inputs)
        if formula := search(first.child) if is_cyclic else first:
            formulas[formula.child] = formula
            graph.add_edges_from((j, formula.child) for j in formula.inputs)
    return [formulas[j] for j in nx.topological_sort(graph) if j in formulas]


def _awkwardness(formula: Formula, numbers: NDArray) -> tuple:
    """Return a key that is least for the best way round to write an identity."""
    x, y = _complete_rows(numbers, np.arange(len(numbers)), formula)[1:]
    resolution = min(_spread(y) / rounding_steps(y).mean(), _MAX_STEPS)
    # Inputs that cancel give a wider result when each is taken from another row.
    apart = formula([np.roll(column, i) for i, column in enumerate(x.T)])
    cancellation = np.round(_spread(apart) / _spread(y), 3)
    n_digits = sum(len(f"{coefficient:.12g}") for coefficient in formula.coefficients)
    return -resolution, cancellation, n_digits, -formula.child


def _spread(y: NDArray) -> float:
    return np.abs(y - np.nanmedian(y))[~np.isnan(y)].mean()


def _complete_sample(
    numbers: NDArray, rows: NDArray, child: int, candidates: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the likeliest candidates that leave enough complete rows, and a few such rows."""

    def few(columns: Any) -> NDArray:
        return numbers[rows[:_SEARCH_ROWS]][:, columns].astype(np.float64, copy=False)

    x, y = few(candidates), few(child)
    order = rank_columns(x, y) if np.ptp(y) else []
    if not np.isnan(x).any():
        return candidates[order], x[:, order], y
    kept: list[int] = []
    waiting, enough = candidates[order], max(_MIN_ROWS, min(_SEARCH_ROWS // 2, len(rows) // 4))
    while len(waiting):
        j, waiting = waiting[0], waiting[1:]
        if len(known := rows[~np.isnan(numbers[rows, j])]) < enough:
            continue
        kept, rows = [*kept, j], known
        if len(kept) == _N_MAIN and len(waiting):
            waiting = waiting[rank_columns(few(waiting), unexplained(few(kept), few(child)))]
    return np.array(kept, dtype=int), few(kept), few(child)


def _complete_rows(
    numbers: NDArray, rows: NDArray, formula: Formula
) -> tuple[NDArray, NDArray, NDArray]:
    """Return those of the rows that have all of a formula's columns, its inputs, and its child."""
    table = numbers[:, [*formula.inputs, formula.child]][rows].astype(np.float64, copy=False)
    complete = ~np.isnan(table).any(axis=1)
    return rows[complete], table[complete, :-1], table[complete, -1]


def _formula(child: int, inputs: Any, coefficients: NDArray, exponents: NDArray) -> Formula:
    """Return a formula in its one standard order, without the terms and inputs that do nothing."""
    exponents, coefficients = exponents[coefficients != 0], coefficients[coefficients != 0]
    used = [i for i in np.argsort(inputs) if exponents[:, i].any()]
    rows = map(tuple, exponents[:, used].tolist())
    terms = sorted(zip(rows, coefficients.tolist(), strict=True), reverse=True)
    return Formula(
        int(child),
        tuple(int(inputs[i]) for i in used),
        tuple(coefficient for _, coefficient in terms),
        tuple(powers for powers, _ in terms),
    )


def _tolerances(terms: NDArray, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """Return each row's step of rounding, and the floating-point error of summing its terms."""
    sizes = np.abs(terms).sum(axis=1) + np.abs(y)
    return rounding_steps(y), precision(np.column_stack([x, y])) * (
        sizes + np.median(np.abs(y[y != 0]))
    )


def _guess(
    child: int, inputs: NDArray, exponents: NDArray, x: NDArray, y: NDArray
) -> Formula | None:
    """Fit monomials and a constant by least squares, and return them if they could be exact."""
    exponents = np.vstack([exponents, np.zeros(len(inputs), dtype=int)])
    if not exponents.any() or not np.isfinite(terms := monomials(x, exponents)).all():
        return None
    coefficients = least_squares(terms, y)
    steps, errors = _tolerances(terms * coefficients, x, y)
    if np.sum((terms @ coefficients - y) ** 2) > np.sum((steps / 2 + errors) ** 2):
        return None
    return _formula(child, inputs, coefficients, exponents)


def _fit(guess: Formula, x: NDArray, y: NDArray) -> Formula | None:
    """Return the guess with the plainest coefficients that hold in every row, if any do."""
    exponents = np.array(guess.exponents)
    if not np.isfinite(terms := monomials(x, exponents)).all():
        return None
    steps, errors = _tolerances(terms * guess.coefficients, x, y)
    tolerance = _HALF * steps + errors
    coefficients = plain_coefficients(terms / tolerance[:, None], y / tolerance)
    if coefficients is None:
        return None
    return _formula(guess.child, guess.inputs, coefficients, exponents)


def _is_convincing(formula: Formula, x: NDArray, y: NDArray) -> bool:
    """Return whether a formula holds, and neither by luck nor as a mere approximation."""
    if not formula.inputs:
        return False
    exponents = np.array(formula.exponents)
    terms = monomials(x, exponents) * formula.coefficients
    (steps, errors), residuals = _tolerances(terms, x, y), np.abs(terms.sum(axis=1) - y)
    if not (residuals <= _HALF * steps + errors).all():
        return False
    if (is_rounded := (residuals > errors).any()) and (
        _spread(y) < _MIN_STEPS * steps.mean()
        or np.sum(residuals**2) > np.sum((_MAX_ROUNDING_ERROR * steps + errors) ** 2)
    ):
        return False
    is_polynomial = not all(map(formula.can_solve, range(x.shape[1])))
    if is_polynomial and (is_rounded or len(exponents) > _MAX_POLYNOMIAL_TERMS):
        return False
    # A repeated row is no new evidence, and each coefficient can be spent on matching one row.
    distinct = np.unique(x, axis=0, return_index=True)[1]
    matters = np.abs(terms[distinct]) > (steps / 2 + errors)[distinct, None]
    if (matters.sum(axis=0) < _MIN_ROWS_PER_TERM)[exponents.any(axis=1)].any():
        return False
    counts = np.unique(y[distinct], return_counts=True)[1]
    bits = np.sort(np.repeat(np.log2(len(distinct) / counts), counts))
    return bits[: -len(exponents)].sum() >= _MIN_BITS + _BITS_PER_TERM * len(exponents)
