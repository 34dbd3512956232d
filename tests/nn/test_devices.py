"""No tensor of a training step is left on the CPU, and no step waits for a result.

The meta device holds no data, so it refuses both to mix with the CPU and to be read.
"""

import networkx as nx
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from sklearn_grf.graph import Structure
from sklearn_grf.nn.densities import DequantizedDensity, NetworkDensity
from sklearn_grf.nn.flows import FLOWS, Architecture, NodewiseFlow
from sklearn_grf.nn.latent import (
    BOUNDS,
    Autoencoder,
    Inference,
    KnownJoint,
    make_model,
    make_posterior,
)
from sklearn_grf.nn.nodes import Axis
from sklearn_grf.nn.noise import KeyedNoise
from sklearn_grf.nn.warp import pure_warp

BORDERS = np.array([0.0, 1.0])
TIED = Axis(0, BORDERS, BORDERS, np.array([np.nan, 0.5, np.nan]))
AXES = [Axis(), TIED, Axis(n_levels=3)]
STRUCTURE = Structure(((), (0, 2), (0,)))


class NoCopies(TorchFunctionMode):
    """Refuses numbers from the host, since copying them to a GPU waits for it too."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("tensor", "as_tensor", "new_tensor", "from_numpy")
        return function(*args, **kwargs or {})


def step(objective, n_inputs=1):
    objective.to("meta")
    objective.noise = KeyedNoise(torch.zeros(7, dtype=torch.long, device="meta"))
    batch = [torch.empty(7, 3, device="meta")] * n_inputs
    objective(*batch)
    with NoCopies():
        objective(*batch).sum().backward()
    gradients = [weight.grad for weight in objective.parameters() if weight.grad is not None]
    assert gradients
    assert all(gradient.is_meta for gradient in gradients)


def test_a_step_of_the_default_flow():
    step(NetworkDensity(NodewiseFlow(STRUCTURE, Architecture(), torch.Generator(), AXES)))


@pytest.mark.parametrize("name", [name for name in FLOWS if name != "nodewise"])
def test_a_step_of_a_masked_flow(name):
    flow = FLOWS[name](STRUCTURE, Architecture(2), torch.Generator())
    step(DequantizedDensity(flow, [Axis(), TIED, TIED]))


def test_a_step_of_a_large_masked_flow():
    chain = Structure(((), *((i,) for i in range(300))))
    flow, x = FLOWS["grf"](chain, Architecture(1), torch.Generator()), torch.empty(7, 301)
    flow, x = flow.to("meta"), x.to("meta")
    with NoCopies():
        flow.log_prob(x).sum().backward()
    assert all(weight.grad.is_meta for weight in flow.parameters())


@pytest.mark.parametrize("bound", BOUNDS)
@pytest.mark.parametrize("kind", ["nodewise", "grf", "normal"])
def test_a_step_of_an_autoencoder(kind, bound):
    dag = nx.empty_graph(5, nx.DiGraph)
    dag.add_edges_from([(3, 4), (3, 0), (4, 1), (4, 2)])
    common = Architecture(2), torch.Generator()
    posterior = make_posterior(kind, Structure(((1, 2), (3, 4)), 3), AXES, *common)
    objective = Autoencoder(make_model(dag, AXES, kind, "mixture", *common), posterior)
    objective.bound, objective.n_draws = bound, 2
    step(objective)


@pytest.mark.parametrize("kind", FLOWS)
def test_a_step_of_inference(kind):
    structure = Structure(((1, 2), (3, 4)), 3)
    posterior = make_posterior(kind, structure, AXES, Architecture(2), torch.Generator())
    supports = {"u": pure_warp(0, 1), "v": pure_warp(0, torch.inf)}
    joint = KnownJoint(lambda nodes: -sum(nodes.values()), [*"abc"], supports, [0, 0])
    step(Inference(posterior, joint), n_inputs=2)
