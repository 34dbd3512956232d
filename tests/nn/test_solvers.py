import pytest
import torch
from torch.testing import assert_close

from sklearn_grf.nn.solvers import FixedPointSolver, InversionError, solve_monotone

FUNCTIONS = {
    "roots up to 1e22": (lambda x: (x.asinh(), 1 / x.hypot(torch.ones_like(x))), 1e22),
    "overflows at the start": (lambda x: (x.sinh(), x.cosh()), 50),
    "makes Newton cycle": (lambda x: (x + 20 * x.tanh(), 21 - 20 * x.tanh() ** 2), 30),
    "is NaN far out": (lambda x: (x**3 + 1e-4 * x + 0 * x.cosh(), 3 * x**2 + 1e-4), 50),
    "misreports its slope far out": (
        lambda x: (2 * x, torch.where(x.abs() > 31, 1e30, 2).to(x)),
        30,
    ),
    "has a slope of zero": (lambda x: (x**3, 3 * x**2), 1e3),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_monotone_roots(name, dtype):
    function, reach = FUNCTIONS[name]
    even = torch.linspace(-1, 1, 60, dtype=dtype).view(3, 4, 5)
    roots = (even * torch.tensor(reach, dtype=dtype).asinh()).sinh()
    target, _ = function(roots)
    tolerance = 500 * torch.finfo(dtype).eps
    for start in target, torch.zeros_like(target):
        assert_close(solve_monotone(function, target, start), roots, rtol=tolerance, atol=tolerance)


def test_monotone_root_does_not_depend_on_a_slow_neighbour():
    def function(x):
        return x * x * x + x, 3 * x * x + 1

    target = torch.tensor([0.3, 1e20])
    together = solve_monotone(function, target, torch.zeros(2))
    assert together[0] == solve_monotone(function, target[:1], torch.zeros(1))


@pytest.mark.parametrize(("target", "message"), [(2.0, "1 of 2 values"), (torch.nan, "finite")])
def test_monotone_target_out_of_range(target, message):
    with pytest.raises(InversionError, match=message):
        solve_monotone(
            lambda x: (x.tanh(), 1 - x.tanh() ** 2), torch.tensor([0.5, target]), torch.zeros(2)
        )


def wavy(x):
    """A contractive residual whose slope falls to 0.02, where Newton's step overshoots."""
    return x + 0.98 * x.sin(), 1 + 0.98 * x.cos()


@pytest.fixture
def roots():
    return torch.linspace(-12, 12, 2001, dtype=torch.float64)[:, None]


def test_safeguard_rescues_the_rows_on_which_newton_fails(roots):
    y, _ = wavy(roots)
    unguarded = y
    for _ in range(30):
        value, slope = wavy(unguarded)
        unguarded = unguarded - (value - y) / slope
    assert (unguarded - roots).abs().max() > 1

    solution = FixedPointSolver()(wavy, y)
    assert solution.converged.all()
    assert_close(solution.x, roots, rtol=0, atol=1e-10)


def test_newton_takes_fewer_steps_than_banach(roots):
    y, _ = wavy(roots)
    banach, damped, newton = (
        FixedPointSolver(method, tolerance=1e-8, step_size=step_size)(wavy, y)
        for method, step_size in [("banach", 1), ("newton", 0.5), ("newton", 1)]
    )
    for solution in banach, damped, newton:
        assert (wavy(solution.x)[0] - y).abs().max() <= 1e-8
    assert newton.n_iter.sum() < damped.n_iter.sum() < banach.n_iter.sum()


def test_unconverged_rows_are_flagged():
    y = torch.tensor([[0.0], [3.0], [torch.nan]])
    solution = FixedPointSolver("banach", max_iter=2)(wavy, y)
    assert solution.converged.tolist() == [True, False, False]
    assert solution.n_iter.tolist() == [0, 2, 0]


def test_stops_at_the_rounding_error_of_a_noisy_function(roots):
    def noisy(x):
        return (x + 0.5 * x.sin() + 1e4) - 1e4, 1 + 0.5 * x.cos()

    solution = FixedPointSolver(max_iter=100)(noisy, roots + 0.5 * roots.sin())
    assert solution.converged.all()
    assert_close(solution.x, roots, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    "setting", [{"method": "secant"}, {"tolerance": -1}, {"step_size": 2}, {"max_iter": -1}]
)
def test_invalid_settings(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        FixedPointSolver(**setting)


def test_the_last_roots_are_found_without_the_others():
    sizes = []

    def polynomial(x, coefficients):
        sizes.append(x.numel())
        linear, cubic = coefficients
        return linear * x + cubic * x**3, linear + 3 * cubic * x**2

    roots = torch.linspace(-3, 3, 2000, dtype=torch.float64).view(20, 100)
    coefficients = torch.ones(2, 20, 1, dtype=torch.float64)
    coefficients[1, 2:] = 0  # only two rows are not linear
    target, _ = polynomial(roots, coefficients)
    assert_close(solve_monotone(polynomial, target, target, coefficients), roots)
    assert sizes[:2] == [2000, 2000]
    assert max(sizes[2:]) <= 200
