"""The gradients of the variational bounds, against slower ways to the same numbers."""

import copy

import pytest
import torch
from torch.testing import assert_close

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows import Architecture
from sklearn_grf.nn.latent._bounds import lower_bound
from sklearn_grf.nn.latent._posteriors import make_posterior
from sklearn_grf.nn.nodes._axes import Axis
from sklearn_grf.nn.noise import FreshNoise

STRUCTURE = Structure(((3,), (0, 4), (0, 1)), n_context=2)
X = torch.tensor([[0.3, -1.0], [1.2, 0.4]], dtype=torch.float64)


def build(kind, **options):
    generator = torch.Generator().manual_seed(0)
    sizes = Architecture(2, (12,))
    posterior = make_posterior(kind, STRUCTURE, [Axis()] * 2, sizes, generator, **options)
    with torch.no_grad():
        for weight in posterior.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=generator)
    return posterior.double()


def log_joint(z, theta=1.0):
    return -((z - theta * z.roll(1, -1).tanh()) ** 2).sum(-1) / 2


def gradient(value, *weights):
    parts = torch.autograd.grad(value.sum(), weights, allow_unused=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def unrolled_inverse(flow, z, context):
    """Invert by Newton-like steps, with the gradient passing through all of them."""
    noise = flow.inverse(z.detach(), context)
    for _ in range(6):
        image, log_diagonal = flow(noise, context)
        noise = noise - (image - z) / log_diagonal.exp()
    return noise


def log_q_by_inversion(flow, z, context):
    noise = unrolled_inverse(flow, z, context)
    return (torch.distributions.Normal(0, 1).log_prob(noise) - flow(noise, context)[1]).sum(1)


@pytest.mark.parametrize("kind", ["grf", "nodewise"])
def test_dreg_equals_the_thesis_algorithm(kind):
    posterior, theta = build(kind), torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    bound = lower_bound("dreg", lambda z: log_joint(z, theta), posterior, X, 5, FreshNoise(0))
    ours = gradient(bound, theta, *posterior.parameters())

    z, context = posterior.sample(X, 5, FreshNoise(0)), X.repeat_interleave(5, 0)
    frozen = copy.deepcopy(posterior.flow).requires_grad_(False)
    if kind == "grf":
        log_q = log_q_by_inversion(frozen, z.flatten(0, 1), context)
    else:
        log_q = frozen.log_prob(z.flatten(0, 1), context).sum(1)
    log_weights = log_joint(z, theta) - log_q.view(2, 5)
    shares = log_weights.softmax(1).detach()
    for_theta = gradient(shares * log_joint(z.detach(), theta), theta)
    for_posterior = gradient(shares**2 * log_weights, *posterior.parameters())
    assert_close(ours, torch.cat([for_theta, for_posterior]))


def test_the_gradient_through_an_inverse_equals_the_unrolled_one():
    posterior, z = build("grf"), X.repeat(1, 2)[:, :3]
    ours = gradient(posterior.log_prob(z, X), *posterior.parameters())
    assert_close(ours, gradient(log_q_by_inversion(posterior.flow, z, X), *posterior.parameters()))


def test_a_draw_moves_with_the_weights_as_its_quantile_does():
    posterior = build("nodewise")
    z, context = posterior.sample(X, 3, FreshNoise(0)).flatten(0, 1), X.repeat_interleave(3, 0)
    noise = posterior.flow(z, context)[0].detach()
    direction = [torch.ones_like(weight) for weight in posterior.parameters()]
    ends = []
    for step in (1e-6, -1e-6):
        moved = copy.deepcopy(posterior.flow)
        torch._foreach_add_([weight.data for weight in moved.parameters()], direction, alpha=step)
        ends.append(moved.inverse(noise, context).sum())
    assert_close(
        gradient(z, *posterior.parameters()).sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5, atol=0
    )


def test_the_elbo_gradient_with_choices_agrees_with_the_implicit_one():
    posterior, rows = build("nodewise"), X.repeat(20_000, 1)
    posterior.flow.become_posterior()
    with_choices, implicit = (
        gradient(
            lower_bound(
                "elbo", log_joint, posterior, rows[::n_draws], n_draws, FreshNoise(0)
            ).mean(),
            *posterior.parameters(),
        )
        for n_draws in (3, 1)
    )
    assert (with_choices - implicit).norm() < 0.06 * implicit.norm()


def test_a_last_layer_counts_in_the_density_of_the_draws():
    posterior = build("grf")
    posterior.begin_at(build("nodewise", n_components=1).flow)
    z, log_q, _ = posterior.draw(X[:1], 1, FreshNoise(0))
    noise = posterior._noise(X[:1], 1, FreshNoise(0), False)[1]
    slopes = torch.autograd.functional.jacobian(
        lambda own: posterior._transport(X[:1], own, own), noise
    )
    truth = torch.distributions.Normal(0, 1).log_prob(noise).sum() - slopes[0, :, 0].logdet()
    assert_close(log_q.sum(), truth)
    assert_close(posterior.log_prob(z[0], X[:1]).sum(), truth)
