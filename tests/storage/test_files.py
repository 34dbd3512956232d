"""Model files."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import sklearn
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from skorch.callbacks import EpochTimer

import sklearn_grf as grf
from sklearn_grf.nn.flows import Architecture, ResidualFlow

FILES = Path(__file__).parents[1] / "models"
ROWS = pd.read_csv(FILES / "rows.csv", dtype={"site": "category"})
NUMBERS = ROWS[["dose", "level", "count"]]
DAG = [("site", "dose"), ("dose", "level"), ("level", "count")]
HIDDEN = [("z", name) for name in ROWS]
SMALL = {"hidden_units": 6, "n_blocks": 1, "max_epochs": 2, "random_state": 0}
DENSITY = grf.GraphicalFlowDensity(nx.DiGraph(DAG), **SMALL)
MODELS = {
    "density": (DENSITY, ROWS),
    **{
        flow: (grf.GraphicalFlowDensity(flow=flow, **SMALL), NUMBERS)
        for flow in ["grf", "affine", "monotonic", "continuous"]
    },
    "vae": (grf.SIReNVAE(HIDDEN, latent={"z": (0, 1)}, **SMALL), ROWS),
    "vae-grf": (grf.SIReNVAE(prior="grf", posterior="grf", **SMALL), NUMBERS),
    "vae-masked": (grf.SIReNVAE(prior="grf", posterior="grf", decoder="masked", **SMALL), NUMBERS),
    "inverter": (grf.BNInverter(HIDDEN, **SMALL), ROWS),
    "imputer": (grf.GraphicalImputer(DENSITY), NUMBERS.assign(site=ROWS.site)),
    "detector": (grf.GraphicalOutlierDetector(DENSITY), ROWS),
    "funnel": (grf.FunnelFlow(n_components=1, **SMALL), NUMBERS),
}


def fitted(name):
    model, X = MODELS[name]
    return model.fit(X, X.level * 2 + np.sin(np.arange(len(X))))


def answers(model, X):
    """Return what a model says about the first rows, as one list of numbers."""
    if isinstance(model, grf.GraphicalImputer):
        return model.transform(X[:3].assign(level=np.nan)).level.tolist()
    methods = [name for name in ("score_samples", "transform") if hasattr(model, name)]
    return np.concatenate([getattr(model, name)(X[:3]).ravel() for name in methods]).tolist()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_same(name, path):
    model, X = fitted(name), MODELS[name][1]
    grf.save(model, path)
    loaded = grf.load(path)
    assert answers(loaded, X) == answers(model, X)
    assert vars(loaded).keys() == vars(model).keys() - {"_stream"}
    assert_array_equal(loaded.feature_names_in_, X.columns)
    if hasattr(model, "partial_fit"):
        assert loaded.sample(20, random_state=0).equals(model.sample(20, random_state=0))
        assert loaded.history_[:, "valid_loss"] == model.history_[:, "valid_loss"]
        assert np.isfinite(loaded.partial_fit(X).score(X))


def test_a_model_from_a_gpu_opens_in_a_process_without_one(path):
    model = fitted("density")
    grf.save(pickle.loads(pickle.dumps(model)).set_params(device=torch.device("cuda")), path)
    script = (
        f"import sklearn_grf; m = sklearn_grf.load({str(path)!r}); print(m.score(m.sample(9, 0)))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    on_cpu = grf.load(path).set_params(device="cpu")
    assert float(printed) == on_cpu.score(on_cpu.sample(9, 0))
    assert on_cpu.score(ROWS) == pytest.approx(model.score(ROWS), rel=1e-9)


def test_odd_names_categories_and_parameters_survive(path):
    X = pd.DataFrame({3: pd.cut(ROWS.level, 3), 7: ROWS.level > 0, 1: ROWS.dose.astype("float32")})
    model = grf.GraphicalFlowDensity(
        [(3, 7)], max_epochs=np.int64(0), random_state=np.random.RandomState(0)
    )
    grf.save(model.set_output(transform="pandas").fit(X), path)
    loaded = grf.load(path)
    assert loaded.sample(9, random_state=0).equals(model.sample(9, random_state=0))
    assert loaded.transform(X).equals(model.transform(X))


def test_code_is_asked_for_and_never_lost_silently(path):
    def log_joint(nodes):
        return -(nodes["z"] ** 2) - (nodes["level"] - nodes["z"]) ** 2

    X = ROWS[["level"]]
    inverter = grf.BNInverter([("z", "level")], log_joint=log_joint, flow="affine", **SMALL).fit(X)
    grf.save(inverter, path)
    assert grf.load(path, log_joint=log_joint).score(X) == inverter.score(X)
    with pytest.warns(UserWarning, match=r"load\(path, log_joint="):
        bare = grf.load(path)
    z = inverter.transform(X)
    assert_array_equal(bare.score_posterior(X, z), inverter.score_posterior(X, z))
    assert bare.transform(X).shape == z.shape
    with pytest.raises(ValueError, match=r"load\(path, log_joint="):
        bare.score(X)

    vae = grf.SIReNVAE(decoder=torch.nn.Linear(2, 3), callbacks=[EpochTimer()], **SMALL).fit(
        NUMBERS
    )
    grf.save(vae, path)
    with pytest.raises(ValueError, match=r"load\(path, decoder="):
        grf.load(path)
    with pytest.raises(ValueError, match="decoder is not of the saved shape"):
        grf.load(path, decoder=torch.nn.Linear(2, 6), callbacks=[])
    with pytest.warns(UserWarning, match="callbacks"):
        assert grf.load(path, decoder=torch.nn.Linear(2, 3)).score(NUMBERS) == vae.score(NUMBERS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((FILES / "format-1" / "density.safetensors").read_bytes()[:-10], "truncated"),
        (pickle.dumps([1, 2, 3]), "pickle or joblib"),
        (safetensors.numpy.save({"x": np.ones(1)}), "no model"),
        (safetensors.numpy.save({}, {"sklearn_grf_format": "3"}), "Upgrade"),
        (
            safetensors.numpy.save({}, {"sklearn_grf_format": "1", "model": '{"eval": "1"}'}),
            "damaged",
        ),
    ],
    ids=["truncated", "pickle", "foreign", "newer", "unknown type"],
)
def test_bad_files_are_explained(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        grf.load(path)


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        grf.save(fitted("density"), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_no_flipped_bit_opens_as_another_model(path):
    model = fitted("density")
    grf.save(model, path)
    whole, rng, n_refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(whole), size=100):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        path.write_bytes(flipped)
        try:
            assert answers(grf.load(path), ROWS) == answers(model, ROWS)
        except ValueError:
            n_refused += 1
    assert n_refused > 90


def test_sizes_are_checked_before_anything_is_allocated(path):
    model = fitted("density")
    model.module_.flow.config["architecture"] = Architecture(1, (10**12,))
    grf.save(model, path)
    with pytest.raises(ValueError, match="names a size of 1,000,000,000,000"):
        grf.load(path)


def test_a_file_does_not_depend_on_the_defaults(path, monkeypatch):
    model = grf.GraphicalFlowDensity(flow="grf", max_epochs=1, random_state=0).fit(NUMBERS)
    grf.save(model, path)
    monkeypatch.setattr(ResidualFlow, "default_blocks", 3)
    monkeypatch.setattr(ResidualFlow, "default_activation", "tanh")
    assert grf.load(path).score(NUMBERS) == model.score(NUMBERS)


def test_metadata_requests_are_kept(path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(DENSITY).set_score_request(sample_weight="importance").fit(ROWS)
    grf.save(model, path)
    assert grf.load(path).get_metadata_routing().score.requests["sample_weight"] == "importance"


def test_a_long_history_does_not_lengthen_the_header(path):
    model, sizes = clone(DENSITY).fit(ROWS), []
    for n_copies in (1, 3000):
        model.history_[-1]["batches"] *= n_copies
        grf.save(model, path)
        sizes.append(int.from_bytes(path.read_bytes()[:8], "little"))
    assert sizes[1] < 1.2 * sizes[0]
    assert grf.load(path).history_ == model.history_


@pytest.mark.parametrize(
    ("dag", "options"),
    [
        ({"t": ["w"], "y": ["t", "w", "site"]}, {}),
        ({"t": ["w"], "m": ["t"], "y": ["t", "m", "w", "site"]}, {"mediators": ["m"]}),
        ({"t": ["u", "w"], "y": ["t", "u", "site"]}, {"assume": "constant effect"}),
    ],
    ids=["back door", "mediation", "instrument"],
)
def test_a_loaded_effect_is_the_same(dag, options, path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"w": rng.normal(size=400), "site": rng.choice(["a", "b"], 400)})
    X["t"] = X.w + rng.logistic(size=400) > 0
    X["m"] = X.t + rng.normal(size=400)
    X["y"] = X.m + 3 * np.sin(3 * X.w) + 0.3 * rng.normal(size=400)
    X.loc[:20, "site"] = np.nan
    effect = grf.CausalEffect(dag, "t", "y", random_state=0, **options).fit(X)
    grf.save(effect, path)
    loaded = grf.load(path)
    assert vars(loaded).keys() == vars(effect).keys()
    pd.testing.assert_frame_equal(loaded.summary(by="site"), effect.summary(by="site"))
    np.testing.assert_allclose(loaded.predict(X), effect.predict(X))
