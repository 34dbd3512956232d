"""What every flow must do, with and without a context."""

import copy
import math
import pickle

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

from sklearn_grf.graph import Structure
from sklearn_grf.nn import sparse
from sklearn_grf.nn.flows import FLOWS, Architecture, _continuous, _linear_layers, _stacked
from sklearn_grf.nn.solvers import InversionError

# Not in topological order, with a chain, a collider and an isolated node.
STRUCTURES = {
    "plain": Structure(((2, 3), (0,), (), (2,), ())),
    "context": Structure(((2, 3), (0, 6), (5,), (2,), ()), n_context=2),
}
MASKED = [name for name, flow in FLOWS.items() if issubclass(flow, _stacked.StackedFlow)]
SMALL = Architecture(n_blocks=2, hidden_units=(12,))


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def draw(structure, n_rows, seed=1):
    """Return correlated values, and their context or None."""
    rows = torch.randn(n_rows, structure.n_inputs, generator=seeded(seed), dtype=torch.float64)
    rows = 0.8 * rows + 0.6 * rows.roll(1, dims=1)
    x, context = rows.tensor_split([structure.n_nodes], dim=1)
    return x, context if structure.n_context else None


def single(*tensors):
    return [None if tensor is None else tensor.float() for tensor in tensors]


def build(name, structure, architecture=SMALL):
    """Return a flow in float64 that is far from its start."""
    flow = FLOWS[name](structure, architecture, seeded())
    flow.initialize(*single(*draw(structure, 200)))
    generator = seeded(2)
    with torch.no_grad():
        for weight in flow.parameters():
            weight += 0.2 * torch.randn(weight.shape, generator=generator)
    flow.finalize()
    return flow.double().eval()


def jacobians(flow, x, context):
    """Return each row's Jacobian in the nodes and the context."""

    def image(inputs):
        x, context = inputs.tensor_split([flow.structure.n_nodes], dim=1)
        return flow(x, context if flow.structure.n_context else None)[0].sum(dim=0)

    inputs = x if context is None else torch.cat([x, context], dim=1)
    return torch.autograd.functional.jacobian(image, inputs).transpose(0, 1)


@pytest.fixture(params=FLOWS)
def name(request):
    return request.param


@pytest.fixture(params=STRUCTURES)
def structure(request):
    return STRUCTURES[request.param]


@pytest.fixture
def flow(name, structure):
    return build(name, structure)


@pytest.mark.parametrize(
    "architecture",
    [SMALL, Architecture(1, (11, 7, 10), "lipswish"), Architecture(3, (10, 12), "elu")],
    ids=["one layer", "three layers", "two layers"],
)
def test_log_determinant_equals_autograd(name, structure, architecture):
    flow = build(name, structure, architecture)
    x, context = draw(structure, 20)
    jacobian = jacobians(flow, x, context)[..., : structure.n_nodes]
    _, log_slope = flow(x, context)
    assert_close(log_slope, jacobian.diagonal(dim1=1, dim2=2).log())
    assert_close(log_slope.sum(dim=1), jacobian.logdet())


def test_nodes_read_their_parents_and_no_more_than_their_ancestors(flow, structure):
    reads = jacobians(flow, *draw(structure, 20)).ne(0).any(dim=0)
    dag = nx.DiGraph(dict(enumerate(structure.children)))
    for node, parents in enumerate(structure.parents):
        found = set(reads[node].nonzero().flatten().tolist())
        assert {node, *parents} <= found <= {node, *nx.ancestors(dag, node)}


@pytest.mark.parametrize("n_context", [0, 1])
def test_density_integrates_to_one(name, n_context):
    flow = build(name, Structure(((1,), (2,) * n_context), n_context))
    # A grid that is even in asinh(x) is fine in the middle and still reaches the tails. It is
    # sheared to follow the child's median, which changes no area.
    even = torch.linspace(-7, 7, 501, dtype=torch.float64)
    grid = torch.cartesian_prod(even, even)
    context = torch.full_like(grid[:, :1], 0.7) if n_context else None
    x, line = grid.sinh(), slice(len(even))
    with torch.no_grad():
        given = context[line] if n_context else None
        medians = flow(x[line], given)[0] * torch.tensor([0, 1])
        x[:, 0] += flow.inverse(medians, given)[:, 0].repeat(len(even))
        y, log_slope = flow(x, context)
    log_density = (log_slope - y.square() / 2 - math.log(2 * math.pi) / 2).sum(dim=1)
    mass = (log_density.exp() * grid.cosh().prod(dim=1)).sum() * (even[1] - even[0]) ** 2
    assert mass == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("outlier", [0, 1e3, -1e6])
def test_round_trip(flow, structure, outlier):
    x, context = draw(structure, 30)
    x.diagonal().add_(outlier)
    assert_close(flow.inverse(flow(x, context)[0], context), x, rtol=1e-6, atol=1e-6)


def test_round_trip_in_float32(flow, structure):
    x, context = single(*draw(structure, 200))
    y, _ = flow.float()(x, context)
    assert_close(flow.inverse(y, context), x, rtol=1e-3, atol=1e-3)


def test_inverse_is_increasing_far_into_the_tails(flow, structure):
    levels = torch.tensor([-50, -8, 0, 8, 50], dtype=torch.float64)
    y = torch.block_diag(*[levels[:, None]] * structure.n_nodes)
    _, context = draw(structure, 1)
    context = None if context is None else context.expand(len(y), -1)
    x = flow.inverse(y, context)
    for node, rows in enumerate(x.split(len(levels))):
        assert (rows[:, node].diff() > 0).all()
    # Beside a parent of 1e20, which a heavy tail can reach, a child's noise is lost to rounding.
    resolved = (y != 0) | (x.abs() < 1e8).all(dim=1, keepdim=True)
    assert_close(flow(x, context)[0][resolved], y[resolved], rtol=1e-6, atol=1e-6)


def test_rows_do_not_depend_on_their_neighbours(flow, structure):
    x, context = draw(structure, 8)
    y, log_slope = flow(x, context)
    x[0] = 1e6
    rest = None if context is None else context[1:]
    crowded = flow(x, context)
    assert all(part.isfinite().all() for part in crowded)
    assert_close([part[1:] for part in crowded], [y[1:], log_slope[1:]], rtol=0, atol=1e-12)
    together, alone = flow.inverse(crowded[0], context), flow.inverse(y[1:], rest)
    assert_close(together[1:], alone, rtol=0, atol=1e-11)


def test_second_derivatives(flow, structure):
    x, context = draw(structure, 2)
    names, weights = zip(*flow.named_parameters(), strict=True)
    directions = [torch.randn(w.shape, generator=seeded(3), dtype=w.dtype) for w in weights]

    def along_a_line(x, distance):
        moved = [w.detach() + distance * d for w, d in zip(weights, directions, strict=True)]
        state = dict(zip(names, moved, strict=True))
        y, log_slope = torch.func.functional_call(flow, state, (x, context))
        return (log_slope - y.square() / 2).sum()

    inputs = x.clone().requires_grad_(), x.new_zeros((), requires_grad=True)
    assert torch.autograd.gradcheck(along_a_line, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(along_a_line, inputs, fast_mode=True)


def test_global_generator_and_state_are_untouched(name, structure):
    before = torch.get_rng_state()
    flow = build(name, structure)
    state = copy.deepcopy(flow.state_dict())
    x, context = draw(structure, 5)
    y, log_slope = flow(x, context)
    log_slope.sum().backward()
    flow.inverse(y, context)
    assert torch.equal(torch.get_rng_state(), before)
    assert_close(flow.state_dict(), state, rtol=0, atol=0)


def test_copies_compute_the_same(flow, name, structure):
    rebuilt = FLOWS[name](structure, SMALL, seeded(7)).double().eval()
    rebuilt.load_state_dict(flow.state_dict())
    x, context = draw(structure, 5)
    expected = flow(x, context)
    for other in rebuilt, copy.deepcopy(flow), pickle.loads(pickle.dumps(flow)):
        assert_close(other(x, context), expected, rtol=0, atol=0)


def test_starts_near_the_identity(name, structure):
    x, context = single(*draw(structure, 200))
    y, _ = FLOWS[name](structure, Architecture(), seeded())(x, context)
    assert (y - x).square().mean().sqrt() < 0.25


@pytest.mark.parametrize("structure", [Structure(((),)), Structure(((), ()), n_context=1)])
def test_graphs_without_edges(flow, structure):
    x, context = draw(structure, 5)
    assert_close(flow.inverse(flow(x, context)[0], context), x)


@pytest.mark.parametrize("name", MASKED)
class TestMaskedFlows:
    def test_start_is_the_linear_network_despite_outliers(self, name):
        noise = torch.randn(2000, 3, generator=seeded())
        a = noise[:, 0]
        b = 0.6 * a + 0.8 * noise[:, 1]
        x = torch.stack([a, b, 1 - b + 0.01 * noise[:, 2]], dim=1)
        x[0, 1] = 1e9
        flow = FLOWS[name](Structure(((), (0,), (1,))), Architecture(), seeded())
        flow.initialize(x)
        assert (flow(x[1:])[0] - noise[1:]).square().mean(dim=0).sqrt().max() < 0.25

    @pytest.mark.parametrize("n_rows", [1, 3, 100])
    def test_start_survives_constant_and_collinear_columns(self, name, n_rows):
        a = torch.randn(n_rows, generator=seeded())
        x = torch.stack([a, a, 0 * a, 2 * a], dim=1)
        flow = FLOWS[name](Structure(((), (0,), (), (0, 1, 2))), SMALL, seeded())
        flow.initialize(x)
        assert all(part.isfinite().all() for part in flow(x + 1))

    def test_recomputing_activations_saves_memory_and_changes_no_gradient(
        self, name, structure, monkeypatch
    ):
        flow = build(name, structure, Architecture(n_blocks=4, hidden_units=(64,)))
        x, context = draw(structure, 500)

        def run():
            saved = []
            with torch.autograd.graph.saved_tensors_hooks(
                lambda tensor: saved.append(tensor.numel()) or tensor, lambda tensor: tensor
            ):
                loss = sum(part.mean() for part in flow(x, context))
            return sum(saved), torch.autograd.grad(loss, list(flow.parameters()))

        kept, expected = run()
        monkeypatch.setattr(_stacked, "MAX_ACTIVATION_BYTES", 0)
        kept_when_recomputing, gradients = run()
        assert kept_when_recomputing < kept / 4
        assert_close(gradients, expected)

    def test_default_depth_carries_the_context_to_every_node(self, name):
        chain = Structure(((20,), *((i,) for i in range(19))), n_context=1)
        assert FLOWS[name](chain, Architecture(), seeded()).n_blocks == 20

    @pytest.mark.parametrize("hidden_units", [(12,), (11, 7)])
    def test_the_methods_of_a_large_graph_are_exact(
        self, name, structure, hidden_units, monkeypatch
    ):
        architecture = Architecture(2, hidden_units, sparse=True)
        dense, (x, context) = build(name, structure, architecture), draw(structure, 70)
        monkeypatch.setattr(sparse, "_SMALL_SIZE", 0)
        monkeypatch.setattr(sparse, "_FEW_ZEROS", 0)
        monkeypatch.setattr(_linear_layers, "_GROUP_NODES", 2)
        flow = build(name, structure, architecture)

        def gradients(flow):
            return torch.autograd.grad(flow.log_prob(x, context).sum(), list(flow.parameters()))

        expected = gradients(dense)
        y, log_slope = flow(x, context)
        jacobian = jacobians(flow, x, context)[..., : structure.n_nodes]
        assert_close(log_slope.sum(dim=1), jacobian.logdet())
        monkeypatch.setattr(_stacked, "_TILE_BYTES", 0)
        assert_close(gradients(flow), expected)
        assert_close(flow.inverse(y, context), x)

    @pytest.mark.parametrize("graph", [nx.path_graph, nx.star_graph])
    def test_the_memory_of_a_step_follows_the_edges(self, name, graph):
        def memory(n_nodes):
            dag = nx.bfs_tree(graph(n_nodes), 0)
            flow, saved = (
                FLOWS[name](Structure.from_dag(dag, list(dag)), Architecture(1), seeded()),
                [],
            )
            with torch.autograd.graph.saved_tensors_hooks(
                lambda tensor: saved.append(tensor.numel()) or tensor, lambda tensor: tensor
            ):
                flow(torch.zeros(1, len(dag)))
            return sum(saved)

        assert memory(3000) < 10.5 * memory(300)

    def test_refuses_weights_beyond_the_limit(self, name):
        full = Structure(tuple(tuple(range(i)) for i in range(1000)))
        with pytest.raises(ValueError, match=r'limit is 2 GB.*flow="nodewise"'):
            FLOWS[name](full, Architecture(50), seeded())

    def test_refuses_a_missing_context(self, name):
        flow = build(name, STRUCTURES["context"])
        with pytest.raises(ValueError, match="context of 2 columns"):
            flow(draw(flow.structure, 2)[0])

    def test_inverse_reports_what_it_cannot_solve(self, flow, structure):
        y, context = draw(structure, 2)
        with pytest.raises(InversionError, match="finite"):
            flow.inverse(y / 0, context)
        flow.networks.biases[-1].data.fill_(torch.nan)
        with pytest.raises(InversionError):
            flow.inverse(y, context)


def test_continuous_flow_stays_increasing_under_huge_weights():
    flow = build("continuous", Structure(((),)), Architecture(2, (8, 8)))
    for layer in flow.networks.layers:
        layer.values.data *= 30
    y, log_slope = flow(torch.linspace(-5, 5, 5001, dtype=torch.float64)[:, None])
    assert (y.diff(dim=0) > 0).all()
    assert log_slope.isfinite().all()


def test_continuous_flow_inverts_in_order_where_newton_has_not_converged(monkeypatch, structure):
    monkeypatch.setattr(_continuous, "_NEWTON_STEPS", 1)
    flow, (x, context) = build("continuous", structure), draw(structure, 30)
    assert_close(flow.inverse(flow(x, context)[0], context), x, rtol=0, atol=1e-10)


@torch.no_grad()
def test_evaluation_follows_new_weights(flow, name, structure):
    x, context = draw(structure, 5)
    other = FLOWS[name](structure, SMALL, seeded(7)).double().eval()
    other.inverse(other(x, context)[0], context)
    other.load_state_dict(flow.state_dict())
    assert_close(other(x, context), flow(x, context))
    assert_close(other.inverse(x, context), flow.inverse(x, context))


@pytest.mark.parametrize("fused", [False, True])
def test_inverse_follows_a_step_and_a_new_start(flow, structure, fused):
    x, context = draw(structure, 50)
    optimiser = torch.optim.Adam(flow.parameters(), 0.1, fused=fused)
    for change in optimiser.step, lambda: flow.initialize(2 * x, context):
        flow.inverse(x, context)
        if change == optimiser.step:
            flow.log_prob(x, context).sum().backward()
        change()
        assert_close(flow.inverse(flow(x, context)[0], context), x)


@torch.no_grad()
def test_the_mean_of_a_node_is_that_of_its_quantiles():
    flow, (x, _) = build("nodewise", STRUCTURES["plain"]), draw(STRUCTURES["plain"], 1)
    z = torch.linspace(-9, 9, 2001, dtype=torch.float64)
    rows = x.expand(len(z), -1)
    quantiles = flow.apply_conditionals(
        lambda given, v: given.from_normal(z.expand_as(v)), rows, None
    )
    weights = (-z.square() / 2).softmax(0)
    means = flow.apply_conditionals(lambda given, v: given.mean().expand_as(v), x, None)
    assert_close(weights @ quantiles, means[0], rtol=0, atol=1e-6)
