"""Every estimator fits and answers on a GPU, which is simulated but for ``--device cuda``."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from skorch.callbacks import LRScheduler

import sklearn_grf as grf

pytestmark = [
    pytest.mark.usefixtures("cuda"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def make_table(n_rows=80):
    rng = np.random.default_rng(0)
    z, a, b = rng.normal(size=(3, n_rows))
    columns = {"a": z + a, "b": np.sin(z + a) + z + b, "count": rng.poisson(np.exp(z / 2))}
    return z, pd.DataFrame({**columns, "kind": np.where(b > 0, "high", "low")})


Z, TABLE = make_table()
NUMBERS = TABLE[["a", "b"]]
HOLES = TABLE.assign(b=TABLE.b.mask(TABLE.index % 10 == 0))
DAG = [("a", "b"), ("b", "count"), ("b", "kind")]
HIDDEN = [("z", "a"), ("z", "b")]
QUICK = {"max_epochs": 2, "device": "cuda", "random_state": 0}
MASKED = ["grf", "affine", "monotonic", "continuous"]


def log_joint(nodes):
    return -0.5 * sum((nodes[name] - nodes["z"]) ** 2 for name in "ab") - 0.5 * nodes["z"] ** 2


MODELS = {
    "density": (grf.GraphicalFlowDensity(DAG, **QUICK), TABLE),
    "density with missing values": (grf.GraphicalFlowDensity(DAG, **QUICK), HOLES),
    **{
        flow: (grf.GraphicalFlowDensity(flow=flow, n_blocks=1, **QUICK), NUMBERS) for flow in MASKED
    },
    "grf with categories": (grf.GraphicalFlowDensity(DAG, flow="grf", n_blocks=1, **QUICK), TABLE),
    "vae": (grf.SIReNVAE(DAG + HIDDEN, **QUICK), TABLE),
    "vae-grf": (grf.SIReNVAE(HIDDEN, prior="grf", posterior="grf", n_blocks=1, **QUICK), NUMBERS),
    "vae-masked": (
        grf.SIReNVAE(HIDDEN, prior="affine", decoder="masked", n_blocks=1, **QUICK),
        NUMBERS.mask(HOLES[list(NUMBERS)].isna()),
    ),
    "inverter": (grf.BNInverter(HIDDEN, **QUICK), NUMBERS),
    "inverter-log-joint": (grf.BNInverter(HIDDEN, log_joint=log_joint, **QUICK), NUMBERS),
    "funnel": (grf.FunnelFlow(n_components=1, **QUICK), NUMBERS),
}


def fitted(name, **changes):
    model, X = MODELS[name]
    return clone(model).set_params(**changes).fit(X, Z)


def on_cpu(model):
    return pickle.loads(pickle.dumps(model)).set_params(device="cpu")


def device_tensors_in(model):
    found = []

    class Inspector(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, torch.Tensor):
                found.append(item)
                return len(found)

    Inspector(io.BytesIO()).dump(model)
    assert found
    return [tensor.shape for tensor in found if tensor.is_cuda]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_on_the_cpu(name, tmp_path):
    model, X = fitted(name), MODELS[name][1][:5]
    assert_allclose(model.score(X, Z[:5]), on_cpu(model).score(X, Z[:5]), atol=1e-3)
    assert_allclose(model.transform(X), on_cpu(model).transform(X), atol=1e-3)
    if hasattr(model, "inverse_transform"):
        assert not model.inverse_transform(model.transform(X)).isna().any(axis=None)
        assert not model.sample(5, random_state=0).isna().any(axis=None)
    if hasattr(model, "sample_posterior"):
        assert np.isfinite(model.sample_posterior(X, 3, random_state=0)).all()
    assert not device_tensors_in(model)
    grf.save(model, tmp_path / "model")
    code = {"log_joint": log_joint} if name == "inverter-log-joint" else {}
    assert_allclose(grf.load(tmp_path / "model", **code).transform(X), model.transform(X))


@pytest.mark.parametrize("name", ["density", "vae"])
def test_queries_and_further_training(name):
    model = fitted(name).partial_fit(TABLE)
    draws = model.sample(20, 0, evidence={"kind": "low", "count": 1}, do={"b": 0.5})
    assert (draws[["kind", "count", "b"]] == ["low", 1, 0.5]).all(axis=None)
    assert (model.sample(20, 0, evidence={"b": 0.5}).b == 0.5).all()
    assert model.impute(HOLES[:3]).notna().all(axis=None)
    assert np.isfinite(model.score(HOLES[:3]))
    if name == "density":
        assert model.counterfactual(HOLES[:3], {"b": lambda b: b + 1}).a.equals(HOLES.a[:3])
        shares = model.attribute(TABLE[:20], "count", reference=TABLE[20:]).share
        assert_allclose(shares.sum(), TABLE["count"][:20].mean() - TABLE["count"][20:].mean())
        assert np.isfinite(model.attribute(TABLE[:2], "count")).all(axis=None)


@pytest.mark.parametrize("target", ["a", "b", "count", "kind"])
def test_a_prediction_is_that_of_the_cpu(target):
    X, y = HOLES.drop(columns=target)[:12], TABLE[target]
    kind = grf.GraphicalClassifier if target == "kind" else grf.GraphicalRegressor
    model = kind(DAG, **QUICK).fit(TABLE.drop(columns=target), y)
    predict = model.predict_proba if target == "kind" else model.predict
    found = predict(X)
    model.set_params(device="cpu")
    assert_allclose(found, predict(X), atol=1e-6)


def test_the_imputer_and_the_detector():
    density = MODELS["density"][0]
    assert grf.GraphicalImputer(density).fit(TABLE).transform(HOLES[:3]).notna().all(axis=None)
    detector = grf.GraphicalOutlierDetector(density).fit(TABLE)
    assert detector.predict(HOLES[:3].assign(a=50.0)).tolist() == [-1] * 3


def test_the_sign_bit_of_a_missing_value_does_not_matter():
    X = NUMBERS.assign(a=NUMBERS.a.mask(NUMBERS.index % 3 == 0))
    signed = X.assign(a=np.where(X.a.isna(), np.copysign(np.nan, -1), X.a))
    first, second = (grf.GraphicalFlowDensity(**QUICK).fit(each) for each in (X, signed))
    assert first.score(NUMBERS) == pytest.approx(second.score(NUMBERS), abs=1e-3)
    assert_allclose(first.impute(X[:4]), first.impute(signed[:4]), atol=1e-3)


WEIGHTS = torch.tensor([1.0, 0.5], dtype=torch.float64)


def with_host_tensors(nodes):
    prior = torch.distributions.Gamma(3.0, 1.0).log_prob(nodes["z"] ** 2 + 1)
    return log_joint(nodes) + prior + torch.stack([nodes["z"], nodes["a"]], dim=-1) @ WEIGHTS


def test_a_log_joint_that_works_on_the_cpu_goes_on_working():
    model = fitted("inverter-log-joint", log_joint=with_host_tensors, flow="affine", n_blocks=1)
    assert model.score(NUMBERS[:5]) == pytest.approx(on_cpu(model).score(NUMBERS[:5]), abs=1e-3)


def test_a_scheduler_leaves_no_device_tensors_in_a_pickle():
    model = fitted("density", callbacks=[LRScheduler("ExponentialLR", gamma=0.9)])
    assert not device_tensors_in(model)


def test_the_start_of_a_vae_seldom_waits_for_the_device(simulated_cuda):
    fitted("vae", max_epochs=0)
    assert simulated_cuda.waits.total() < 300, simulated_cuda.waits.most_common(5)


def test_more_batches_bring_no_more_waits(simulated_cuda):
    counts = []
    for batch_size in (64, 8):
        simulated_cuda.waits.clear()
        fitted("density", batch_size=batch_size)
        counts.append(simulated_cuda.waits.copy())
    assert (counts[1] - counts[0]).total() < 10, (counts[1] - counts[0]).most_common(5)
