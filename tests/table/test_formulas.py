"""Formulas that hold in the data are found, and nothing else is."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_grf.table import Formula, find_formula, find_formulas


def ingredients(n_rows, seed):
    rng = np.random.default_rng(seed)
    return SimpleNamespace(
        rng=rng,
        a=rng.normal(size=n_rows),
        b=rng.normal(size=n_rows),
        c=rng.normal(size=n_rows),
        price=(1 + rng.lognormal(2, 0.8, n_rows)).round(2),
        cost=rng.uniform(1, 9, n_rows).round(2),
        n=1.0 + rng.poisson(3, n_rows),
        k=1.0 * rng.integers(0, 6, n_rows),
        discount=rng.uniform(0, 3, n_rows).round(2) * (rng.random(n_rows) < 0.4),
        rare=rng.uniform(1, 3, n_rows).round(2) * (np.arange(n_rows) >= n_rows - 8),
        rate=rng.choice([0, 0.05, 0.1, 0.25], n_rows),
        celsius=rng.normal(15, 8, n_rows).round(1),
        kg=rng.normal(75, 12, n_rows).round(1),
        m=rng.normal(1.72, 0.09, n_rows).round(2),
        start=1.7e9 + rng.integers(0, 10**7, n_rows),
    )


def table(inputs, child, own, n_idle):
    """Return the inputs, idle columns of which some follow an input, and last the child."""
    x = [getattr(own, name) for name in inputs.split()]
    noise = own.rng.normal(size=(n_idle, len(child)))
    idle = [(x[0] + x[0].std() * e, e > 0, np.exp(e), e)[min(j, 3)] for j, e in enumerate(noise)]
    return np.column_stack([*x, *idle, child])


def search(numbers, **options):
    last = numbers.shape[1] - 1
    return find_formula(numbers, last, range(last), **options)


def significant(y, digits):
    return np.array([float(f"{value:.{digits}g}") for value in y])


# The inputs, the child, and the coefficients that must come out.
FORMULAS = {
    "sum": ("a b c", lambda v: v.a + v.b - v.c, (1, 1, -1)),
    "copy": ("price", lambda v: v.price, (1,)),
    "dice": ("n k", lambda v: v.n + v.k, (1, 1)),
    "fahrenheit": ("celsius", lambda v: 1.8 * v.celsius + 32, (1.8, 32)),
    "whole fahrenheit": ("celsius", lambda v: (1.8 * v.celsius + 32).round(), (1.8, 32)),
    "mean": ("a b c", lambda v: ((v.a + v.b + v.c) / 3).round(2), (1 / 3,) * 3),
    "timestamps": ("start n", lambda v: v.start + 60 * v.n, (1, 60)),
    "bill": ("price n", lambda v: (v.price * v.n).round(2), (1,)),
    "bill for none": ("price k", lambda v: v.price * v.k, (1,)),
    "cash": ("price n", lambda v: (1.2 * v.price * v.n * 20).round() / 20, (1.2,)),
    "centred product": ("a b", lambda v: v.a * v.b, (1,)),
    "four factors": ("price n kg m", lambda v: v.price * v.n * v.kg / v.m, (1,)),
    "bmi": ("kg m", lambda v: v.kg / v.m**2, (1,)),
    "rounded bmi": ("kg m", lambda v: (v.kg / v.m**2).round(1), (1,)),
    "six digits": ("price n", lambda v: significant(v.price / v.n, 6), (1,)),
    "discount": ("price n discount", lambda v: (v.price * v.n - v.discount).round(2), (1, -1)),
    "rare discount": ("price n rare", lambda v: v.price * v.n - v.rare, (1, -1)),
    "rate": ("price n rate", lambda v: (v.price * v.n * (1 - v.rate)).round(2), (-1, 1)),
    "two lines": ("price n cost k", lambda v: v.price * v.n + v.cost * v.k, (1, 1)),
    "profit": ("price cost n", lambda v: ((v.price - v.cost) * v.n).round(2), (1, -1)),
    "margin": ("price cost", lambda v: (100 * (1 - v.cost / v.price)).round(1), (100, -100)),
    "share": ("price cost n", lambda v: ((v.price + v.cost) / v.n).round(2), (1, 1)),
}

LOOKALIKES = {
    "noise": ("a b", lambda v: v.c),
    "good fit": ("a b", lambda v: v.a + v.b + 1e-6 * v.c),
    "good rounded fit": ("price n", lambda v: (v.price * v.n + 0.01 * v.c).round(2)),
    "good fit to counts": ("start", lambda v: 2 * v.start + 0.1 * v.c),
    "usually equal": ("price", lambda v: v.price + v.rare),
    "usually equal counts": ("n", lambda v: v.n + (v.rare > 0)),
    "one more or not": ("start", lambda v: v.start + (v.a > 0)),
    "one exception": ("price", lambda v: v.price + 0.01 * (np.arange(len(v.a)) == len(v.a) - 1)),
    "threshold": ("cost", lambda v: 1.0 * (v.cost > 5)),
    "three bands": ("cost", lambda v: (v.cost / 4).round()),
    "lookup": ("rate", lambda v: np.exp(v.rate)),
    "curve": ("cost", lambda v: np.log(v.cost).round(2)),
    "maximum": ("a b", lambda v: np.maximum(v.a, v.b)),
    "nearly constant": ("a b", lambda v: 1.0 * (v.a == v.a.max())),
    "constant": ("a b", lambda v: 0 * v.a + 3),
    "zero": ("a b", lambda v: 0 * v.a),
}


@pytest.mark.parametrize(("n_rows", "n_idle"), [(300, 0), (2000, 4), (500, 30)])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_found_with_its_plain_coefficients(name, n_rows, n_idle):
    inputs, child, coefficients = FORMULAS[name]
    own = ingredients(n_rows, seed=n_idle)
    formula = search(table(inputs, child(own), own, n_idle))
    assert formula.inputs == tuple(range(len(inputs.split())))
    assert formula.coefficients == coefficients


@pytest.mark.parametrize(("n_rows", "n_idle"), [(60, 0), (60, 10), (2000, 4)])
@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_no_formula(name, n_rows, n_idle):
    inputs, child = LOOKALIKES[name]
    own = ingredients(n_rows, seed=n_idle)
    assert search(table(inputs, child(own), own, n_idle)) is None


@pytest.mark.parametrize("name", ["sum", "fahrenheit", "rounded bmi", "bmi", "discount"])
@pytest.mark.parametrize("change", ["float32", "printed", "missing", "wide"])
def test_a_formula_is_found_in_awkward_tables(name, change):
    inputs, child, coefficients = FORMULAS[name]
    own = ingredients(1000, seed=1)
    numbers = table(inputs, child(own), own, 1000 if change == "wide" else 20)
    if change == "printed":
        numbers = np.column_stack([significant(column, 10) for column in numbers.T])
    if change == "missing":
        numbers[own.rng.random(numbers.shape) < 0.2] = np.nan
        numbers[10:, -2] = np.nan
    formula = search(numbers.astype(np.float32) if change == "float32" else numbers)
    assert formula.coefficients == coefficients


def test_a_long_sum_is_found():
    items = np.random.default_rng(0).integers(1, 6, (400, 60)).astype(float)
    formula = search(np.column_stack([items, items[:, :40].sum(axis=1)]))
    assert (formula.inputs, formula.coefficients) == (tuple(range(40)), (1,) * 40)


def test_a_long_coefficient_is_as_exact_as_the_rounding_needs():
    radius = np.random.default_rng(0).uniform(1, 20, 5000).round(3)
    area = (np.pi * radius**2).round(2)
    formula = search(np.column_stack([radius, area]))
    assert formula.exponents == ((2,),)
    assert np.abs(formula([radius]) - area).max() < 0.00501


def test_coarse_and_tiny_tables_give_nothing_by_luck():
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape = rng.choice([3, 10, 20, 30]), rng.choice([3, 8, 40])
        numbers = rng.poisson(rng.choice([0.05, 0.3, 2]), shape).astype(float)
        assert search(numbers) is None
    assert search(rng.normal(size=(8, 2)) @ [[1, 0, 1], [0, 1, 1]]) is None


def test_rows_that_are_not_scored_may_break_a_formula():
    own = ingredients(300, seed=0)
    is_set = own.a > 1
    numbers = table("price n", np.where(is_set, 50, own.price * own.n), own, 1)
    assert search(numbers) is None
    assert search(numbers, scored=~is_set) == Formula(3, (0, 1), (1.0,), ((1, 1),))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "name", ["sum", "fahrenheit", "bill", "centred product", "bmi", "rounded bmi", "discount"]
)
def test_the_computed_column_is_the_child_in_any_order(name, seed):
    inputs, child, coefficients = FORMULAS[name]
    own = ingredients(400, seed)
    numbers = table(inputs, child(own), own, 3)
    order = own.rng.permutation(numbers.shape[1])
    (formula,) = find_formulas(numbers[:, order], range(len(order)))
    assert formula.child == order.argmax()
    assert sorted(formula.coefficients) == sorted(coefficients)


@pytest.mark.parametrize("seed", range(3))
def test_chained_formulas_rebuild_the_table_in_their_order(seed):
    own = ingredients(400, seed)
    net = (own.price * own.n).round(2)
    tax = (0.2 * net).round(2)
    columns = np.array([own.price, own.n, own.a, net, tax, net + tax, own.a])
    numbers = own.rng.permutation(columns).T
    formulas = find_formulas(numbers, range(7))
    assert len(formulas) == 4
    rebuilt = numbers.copy()
    rebuilt[:, [formula.child for formula in formulas]] = np.nan
    for formula in formulas:
        rebuilt[:, formula.child] = formula(rebuilt.T[list(formula.inputs)])
    assert_allclose(rebuilt, numbers, atol=0.011)


@pytest.mark.parametrize("array", [np.array, lambda x: torch.tensor(x, dtype=torch.float64)])
def test_a_formula_is_computed_and_solved_on_arrays_and_tensors(array):
    formula = Formula(9, (0, 1, 2, 3), (2.0, -1.0, 5.0), ((1, -2, 0, 0), (1, 0, 3, -1), (0,) * 4))
    a, b, c, d = columns = [array(x) for x in ([1.5, -2.0], [0.5, 3.0], [-2.0, 1.0], [4.0, -0.5])]
    child = 2 * a / b**2 - a * c**3 / d + 5
    assert_allclose(formula(columns), child)
    for i, column in enumerate(columns):
        assert_allclose(formula.solve([*columns[:i], None, *columns[i + 1 :]], child, i), column)


def test_an_input_with_two_exponents_is_not_solved_for():
    with pytest.raises(ValueError, match="several exponents"):
        Formula(1, (0,), (1.0, 1.0), ((2,), (1,))).solve([None], np.ones(2), 0)
