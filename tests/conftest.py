import numpy as np
import pandas as pd
import pytest

from sklearn_grf.estimators import _parameters


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help='what device="auto" stands for in the tests')


@pytest.fixture(scope="session", autouse=True)
def device(request):
    chosen = request.config.getoption("--device")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_parameters, "default_device", lambda: chosen)
        yield chosen


@pytest.fixture
def chain():
    """The linear-Gaussian network a -> b -> c, with unit noise."""
    noise = np.random.default_rng(0).normal(size=(600, 3))
    return pd.DataFrame(noise.cumsum(axis=1), columns=["a", "b", "c"])
