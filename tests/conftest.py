from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from simulated_cuda import SimulatedCuda

from sklearn_grf.estimators import _parameters


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="cpu",
        help='what device="auto" stands for in the tests: cpu, cuda or simulated-cuda',
    )


@pytest.fixture(scope="session", autouse=True)
def device(request):
    chosen = request.config.getoption("--device").removeprefix("simulated-")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_parameters, "default_device", lambda: chosen)
        yield chosen


@pytest.fixture(scope="session", autouse=True)
def _simulation(request):
    is_simulated = request.config.getoption("--device") == "simulated-cuda"
    with SimulatedCuda() if is_simulated else nullcontext() as simulation:
        yield simulation


@pytest.fixture(autouse=True)
def _global_seed():
    """Repeats the fits that have no `random_state`."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def cuda(device, _simulation):
    """Makes "cuda" a device. It is the simulation, or None where the GPU is real."""
    with SimulatedCuda() if device == "cpu" else nullcontext(_simulation) as simulation:
        yield simulation


@pytest.fixture
def simulated_cuda(cuda):
    """The simulation with empty counts, for tests that read them."""
    if cuda is None:
        pytest.skip("A real GPU keeps no counts.")
    cuda.waits.clear()
    cuda.nondeterministic.clear()
    return cuda


@pytest.fixture
def chain():
    """The linear-Gaussian network a -> b -> c, with unit noise."""
    noise = np.random.default_rng(0).normal(size=(600, 3))
    return pd.DataFrame(noise.cumsum(axis=1), columns=["a", "b", "c"])
