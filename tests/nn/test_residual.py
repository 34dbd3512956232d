import pytest
import torch
from scipy.sparse import csr_array
from torch.testing import assert_close

from sklearn_grf.graph import Structure
from sklearn_grf.nn.activations import ACTIVATIONS
from sklearn_grf.nn.flows import Architecture, ResidualFlow
from sklearn_grf.nn.flows._norms import row_bounds, spectral_bound
from sklearn_grf.nn.solvers import FixedPointSolver, InversionError
from sklearn_grf.nn.sparse import Entries, Pattern

# A chain whose first node reads one column of context.
CHAIN = Structure(((3,), (0,), (1,)), n_context=1)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def saturated(**architecture):
    """Return a flow with every matrix far over its bound, and identities between the blocks."""
    flow = ResidualFlow(CHAIN, Architecture(**architecture), torch.Generator().manual_seed(0))
    for seed, layer in enumerate(flow.double().networks.layers):
        layer.values.data = 5 * normal(*layer.values.shape, seed=seed)
    return flow


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("lipmish", lambda x: x * x.exp().log1p().tanh() / 1.0885),
        ("lipswish", lambda x: torch.nn.functional.silu(x) / 1.1),
        ("tanh", torch.tanh),
        ("elu", torch.nn.functional.elu),
    ],
)
def test_activations(name, reference):
    x = torch.linspace(-60, 60, 12000, dtype=torch.float64, requires_grad=True)
    expected = [reference(x)]
    for _ in range(2):
        expected += torch.autograd.grad(expected[-1].sum(), x, create_graph=True)
    value, slope = ACTIVATIONS[name].with_slope(x)
    (curvature,) = torch.autograd.grad(slope.sum(), x)
    assert_close([value, slope, curvature], expected, rtol=0, atol=1e-12)
    assert_close(ACTIVATIONS[name](x), value)
    assert 0.999 < slope.abs().max() <= 1


@pytest.mark.parametrize("scale", [1e-2, 1, 1e6])
@pytest.mark.parametrize("shape", [(40, 11), (11, 40), (1, 5)])
def test_spectral_bound_is_tight_and_never_below_the_norm(shape, scale):
    # All singular values of the identity are equal, which is the worst case.
    matrices = scale * torch.cat([normal(8, *shape).float(), torch.eye(*shape)[None]])
    ratio = spectral_bound(matrices) / torch.linalg.matrix_norm(matrices, ord=2)
    assert ((ratio > 1 - 1e-5) & (ratio < 1.01)).all()


@pytest.mark.parametrize("threshold", [-9, 0, 1.5], ids=["full", "half", "sparse"])
def test_row_bounds_leave_a_norm_of_at_most_one(threshold):
    pattern = Pattern(Entries.of(csr_array((normal(30, 12) > threshold).numpy())))
    values = normal(50, len(pattern.rows), seed=1) ** 3
    values[0] = 1  # Without signs to cancel, the bound is reached.
    scaled = pattern.dense(values) / row_bounds(pattern, values)[..., None]
    norms = torch.linalg.matrix_norm(scaled, ord=2)
    assert norms.max() <= 1
    assert norms[0] > 0.95


def test_spectral_bound_of_zeros_has_a_gradient():
    zeros = torch.zeros(1, 4, 3, requires_grad=True)
    spectral_bound(zeros).sum().backward()
    assert zeros.grad.isfinite().all()


@pytest.mark.parametrize("hidden_units", [(12,), (9, 6)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("sparse", [False, True])
def test_block_is_a_contraction_that_reads_only_parents(activation, hidden_units, sparse):
    sizes = {"n_blocks": 1, "hidden_units": hidden_units, "sparse": sparse}
    flow = saturated(activation=activation, lipschitz=0.7, **sizes)
    x, context = normal(300, 3), normal(300, 1, seed=1)
    jacobian = torch.autograd.functional.jacobian(lambda x: (flow(x, context)[0] - x).sum(0), x)
    assert jacobian.ne(0).any(dim=1).int().tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 1]]
    norms = torch.linalg.matrix_norm(jacobian.transpose(0, 1), ord=2)
    assert norms.max() <= 0.7 ** (len(hidden_units) + 1)


@pytest.mark.parametrize("sparse", [False, True])
def test_context_is_not_bounded(sparse):
    flow = saturated(n_blocks=1, hidden_units=(12,), sparse=sparse)
    context = normal(100, 1).requires_grad_()
    flow(normal(100, 3, seed=1), context)[0].sum().backward()
    assert context.grad.abs().max() > 1


def test_newton_and_banach_agree():
    flow = saturated(n_blocks=3, hidden_units=(6,))
    x, context = normal(50, 3), normal(50, 1, seed=1)
    y, _ = flow(x, context)
    newton, banach = (flow.solve(y, context, FixedPointSolver(m)) for m in ["newton", "banach"])
    for solution in newton, banach:
        assert solution.converged.all()
        assert_close(solution.x, x, rtol=0, atol=1e-10)
    assert newton.n_iter.max() < banach.n_iter.max() / 2


def test_too_few_iterations_are_reported():
    flow = saturated(n_blocks=2)
    flow.solver = FixedPointSolver(max_iter=1)
    y, context = normal(5, 3), normal(5, 1, seed=1)
    assert not flow.solve(y, context).converged.any()
    with pytest.raises(InversionError, match="5 of 5 rows"):
        flow.inverse(y, context)


def test_only_free_weights_are_counted():
    flow = saturated(n_blocks=1, hidden_units=(3,))
    # Each unit reads a node and its parent, feeds that node, and has a bias and a sharpness.
    block = 3 * (2 + 1 + 2) + 3
    linear = 3 + 2 * 3
    assert flow.n_weights == block + 2 * linear


@pytest.mark.parametrize("lipschitz", [0, 1])
def test_lipschitz_must_give_a_contraction(lipschitz):
    with pytest.raises(ValueError, match="lipschitz"):
        saturated(lipschitz=lipschitz)
