"""The simulated GPU catches planted faults, and lets correct code through."""

import copy

import pytest
import torch
from numpy.testing import assert_allclose


def ones(*shape):
    return torch.ones(shape, device="cuda")


FAULTS = {
    "arithmetic": lambda: ones(3) + torch.ones(3),
    "a product": lambda: ones(3, 3) @ torch.eye(3),
    "a view": lambda: ones(4)[1:].exp().view(3, 1) * torch.arange(3),
    "a stacked scalar": lambda: torch.stack([ones(), torch.tensor(1.0)]),
    "a total on the host": lambda: torch.zeros(()).add_(ones()),
    "an index on the device": lambda: torch.ones(3)[ones(2).long()],
    "values from the host": lambda: ones(3).index_put((ones(2).long(),), torch.ones(2)),
    "gather": lambda: ones(3).gather(0, torch.tensor([0])),
    "a forgotten module": lambda: torch.nn.Linear(3, 1)(ones(3)),
    "a copy": lambda: copy.deepcopy(ones(3)) + torch.ones(3),
    "a gradient": lambda: torch.autograd.grad((x := ones(3).requires_grad_()).sum(), x)[0].numpy(),
    "a distribution": lambda: torch.distributions.Gamma(3.0, 1.0).log_prob(ones(3)) + ones(3),
    "numpy": lambda: ones(3).double().numpy(),
    "a generator of the host": lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
    "a generator of the device": lambda: torch.rand(3, generator=torch.Generator("cuda")),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, cuda):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        FAULTS[name]()


def test_correct_code_passes(cuda):
    host = torch.arange(3.0)
    x = host.to("cuda") * torch.tensor(2.0) + ones(3)[torch.tensor([0, 1, 2])]
    x[:1] = host[:1]
    generator = torch.Generator("cuda").manual_seed(0)
    twin = copy.deepcopy(generator)
    draws = [torch.rand(3, device=x.device, generator=each) for each in (generator, twin)]
    assert (x.is_cuda, host.is_cuda, x.cpu().is_cuda) == (True, False, False)
    assert x.cpu().numpy().tolist() == [0, 3, 5]
    assert torch.equal(*draws)
    assert torch.zeros_like(x, device="cpu").is_cpu


def test_training_gives_what_it_gives_on_the_host(cuda):
    def train(layer, device):
        optimizer = torch.optim.Adam(layer.to(device).parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (layer(torch.eye(2).to(device)).cpu() * torch.arange(2.0)).square().sum().backward()
            optimizer.step()
        assert layer.weight.grad.device.type == device
        return layer.weight.detach().cpu().numpy()

    layer = torch.nn.Linear(2, 2)
    assert_allclose(train(copy.deepcopy(layer), "cuda"), train(layer, "cpu"), atol=1e-6)


@pytest.mark.parametrize(
    ("use", "n_waits"),
    [
        (lambda x: x.exp().sum().where(x > 0, 0)[1:], 0),
        (lambda x: x.sum().item(), 1),
        (lambda x: bool(x.any()), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[[0, 2]], 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x.new_tensor([1.0, 2.0]), 1),
    ],
)
def test_waits_are_counted(use, n_waits, simulated_cuda):
    use(torch.ones(3))
    use(ones(3))
    assert simulated_cuda.waits.total() == n_waits


def test_nondeterministic_operators_are_noted_in_both_passes(simulated_cuda):
    x, index = ones(3).requires_grad_(), ones(3).long()
    torch.ones(3).cumsum(0), index.cumsum(0), x.scatter_reduce(0, index, x, "amax")
    picked = x.gather(0, index)
    assert not simulated_cuda.nondeterministic
    picked.index_add(0, index, x).cumsum(0).sum().backward()
    names = {entry.split()[0] for entry in simulated_cuda.nondeterministic}
    assert names == {"index_add", "cumsum", "scatter_add"}


def test_a_nan_with_the_sign_bit_sorts_first(simulated_cuda):
    x = torch.tensor([[1.0, torch.nan, -torch.inf, torch.nan]]).copysign(
        torch.tensor([1.0, -1.0, -1.0, 1.0])
    )
    assert x.argsort().tolist() == [[2, 0, 1, 3]]
    assert x.cuda().argsort().tolist() == [[1, 2, 0, 3]]
    assert x.cuda().T.sort(0, descending=True).indices.T.tolist() == [[3, 0, 2, 1]]
