"""The training loop, as users meet it."""

import io
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, LRScheduler
from tqdm import tqdm

import sklearn_grf as grf
from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.datasets import make_tree
from sklearn_grf.training import _callbacks

TREE = make_tree(4000, random_state=0)
TRAIN, TEST = TREE.frame[:500], TREE.frame[3000:]


def model(**parameters):
    return GraphicalFlowDensity(TREE.dag, random_state=0, **parameters)


class PressControlC(Callback):
    def on_batch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


@pytest.fixture
def _control_c():
    """A shell starts a background job with this signal ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


class Poison(Callback):
    def on_grad_computed(self, net, named_parameters, **kwargs):
        for _, weight in named_parameters if len(net.history) > 4 else ():
            weight.data.fill_(np.nan)


@pytest.mark.usefixtures("_control_c")
def test_control_c_stops_a_fit_and_keeps_the_earlier_model():
    fitted = model(max_epochs=1).fit(TRAIN)
    scores = fitted.score_samples(TEST)
    for warm_start in (False, True):
        with pytest.raises(KeyboardInterrupt):
            fitted.set_params(callbacks=[PressControlC()], warm_start=warm_start).fit(TEST)
        assert_array_equal(fitted.score_samples(TEST), scores)


@pytest.mark.usefixtures("_control_c")
def test_control_c_stops_a_search():
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(model(callbacks=[PressControlC()]), {"n_blocks": [1, 2]}).fit(TRAIN)


def test_a_refused_table_keeps_the_earlier_model():
    fitted = model(max_epochs=0).fit(TRAIN)
    score = fitted.score(TEST)
    with pytest.raises(ValueError, match="infinity"):
        fitted.fit(TRAIN.assign(extra=np.inf))
    assert (fitted.score(TEST), fitted.n_features_in_) == (score, 7)


@pytest.mark.parametrize("flow", ["nodewise", "affine"])
def test_divergence_warns_and_keeps_the_best_weights(flow):
    with pytest.warns(ConvergenceWarning, match="diverged"):
        diverged = model(flow=flow, callbacks=[Poison()]).fit(TRAIN)
    assert len(diverged.history_) == 5
    assert diverged.score(TEST) == model(flow=flow, max_epochs=4).fit(TRAIN).score(TEST)


def test_training_stops_early_and_records_each_epoch():
    history = model(patience=2, max_epochs=500).fit(TRAIN).history_
    assert 2 < len(history) < 200
    assert history[:, "epoch"] == list(range(1, len(history) + 1))
    assert history[-1, "valid_loss"] < history[0, "valid_loss"]
    assert isinstance(history[0, "batches", 0, "train_loss"], float)


def test_skorch_callbacks_work():
    callbacks = [
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        EpochScoring(lambda net, X, y: len(X), name="rows"),
        EarlyStopping(monitor="epoch", patience=2),
    ]
    history = model(callbacks=callbacks, learning_rate=0.01, patience=99).fit(TRAIN).history_
    assert history[:, "learning_rate"] == [0.01, 0.005, 0.0025]
    assert history[0, "rows"] == 100


@pytest.mark.parametrize("flow", ["nodewise", "grf"])
def test_warm_start_goes_on(flow):
    fitted = model(flow=flow, max_epochs=3, warm_start=True).fit(TRAIN)
    first = fitted.score(TEST)
    assert fitted.set_params(max_epochs=10, patience=10).fit(TRAIN).score(TEST) > first + 0.05
    assert len(fitted.history_) == 13


def test_partial_fit_gains_from_later_chunks():
    fitted = model().partial_fit(TREE.frame[:300])
    first = fitted.score(TEST)
    for start in (300, 900):
        fitted.partial_fit(TREE.frame[start : start + 600])
    assert fitted.score(TEST) > first + 0.1


def test_partial_fit_follows_drift_and_new_categories():
    rng = np.random.default_rng(0)
    old = pd.DataFrame({"site": rng.choice(["a", "b"], 500), "x": rng.normal(0, 1, 500)})
    new = pd.DataFrame({"site": "c", "x": rng.normal(100, 1, 500)})
    fitted = GraphicalFlowDensity([("site", "x")], random_state=0).partial_fit(old)
    means = fitted.partial_fit(new).sample(3000, random_state=0).groupby("site").x.median()
    assert means.round().to_dict() == {"a": 0, "b": 0, "c": 100}
    drifted = new.assign(x=new.x + 50)
    assert fitted.partial_fit(drifted).score(drifted) > -4


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "verbose", "shown"),
    [
        (Terminal, 1, True),
        (Terminal, 0, False),
        (io.StringIO, 1, False),
    ],
)
def test_progress_shows_only_to_a_person(monkeypatch, stream, verbose, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(_callbacks, "tqdm", lambda **options: tqdm(**options | {"delay": 0}))
    model(max_epochs=1, verbose=verbose).fit(TRAIN)
    assert ("Training" in sys.stderr.getvalue()) == shown


def test_one_model_scores_from_many_threads():
    fitted = model(max_epochs=5).fit(TRAIN)
    gappy = TEST[:200].mask(np.eye(200, 7, dtype=bool))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fitted.score_samples, [gappy] * 8))
    for result in results:
        assert_array_equal(result, fitted.score_samples(gappy))


def test_partial_fit_takes_up_a_value_that_was_never_seen():
    fitted = GraphicalFlowDensity(random_state=0).partial_fit(np.zeros((1000, 1)))
    fitted.partial_fit(np.repeat([[0.0], [1.0]], [920, 80], axis=0))
    assert 0.02 < fitted.sample(5000, random_state=0).mean() < 0.1


def test_warm_start_begins_anew_where_the_old_model_cannot_serve():
    fitted = model(max_epochs=2, warm_start=True).fit(TRAIN)
    assert fitted.fit(TRAIN + 50).score(TEST + 50) > -11
    assert fitted.set_params(dag=[]).fit(TRAIN + 50).dag_.size() == 0
    assert len(fitted.history_) == 2


def test_a_rate_that_is_far_too_high_warns_and_keeps_the_start():
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        wild = model(learning_rate=10, max_epochs=5).fit(TRAIN)
    assert wild.score(TEST) > model(max_epochs=0).fit(TRAIN).score(TEST) - 0.1


@pytest.mark.parametrize("flow", ["nodewise", "affine"])
@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_short_last_chunk_does_not_overrule_the_others(flow, n_rows):
    fitted = model(flow=flow, max_epochs=15).partial_fit(TREE.frame[:1500])
    before = fitted.score(TEST)
    assert fitted.partial_fit(TREE.frame[1500:][:n_rows]).score(TEST) > before - 0.05


@pytest.mark.parametrize("flow", ["nodewise", "affine"])
def test_a_warm_fit_to_a_few_rows_keeps_what_was_learnt(flow):
    fitted = model(flow=flow, max_epochs=15, warm_start=True).fit(TREE.frame[:1500])
    before = fitted.score(TEST)
    assert fitted.fit(TREE.frame[1500:1505]).score(TEST) == pytest.approx(before)
    with pytest.raises(ValueError, match="at least 2 rows"):
        fitted.fit(TREE.frame[:1])


@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_a_scheduler_serves_further_training(method):
    callbacks = [LRScheduler("ExponentialLR", gamma=0.5)]
    fitted = model(callbacks=callbacks, warm_start=True, max_epochs=2, learning_rate=0.01)
    getattr(getattr(fitted, method)(TRAIN), method)(TREE.frame[500:1000])
    rates = fitted.history_[:, "learning_rate"]
    assert rates[-1] == pytest.approx(rates[-2] / 2)


def test_a_checkpoint_can_pickle_the_net(tmp_path):
    checkpoint = Checkpoint(dirname=tmp_path, f_pickle="net.pkl", monitor=None)
    model(callbacks=[checkpoint], max_epochs=2).fit(TRAIN)
    assert len(pickle.loads((tmp_path / "net.pkl").read_bytes()).history) == 2


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("context", [float64_by_default, torch.inference_mode, torch.no_grad])
@pytest.mark.parametrize("name", ["density", "grf", "funnel", "vae", "inverter"])
def test_torchs_global_modes_do_no_harm(context, name, tmp_path):
    X = TRAIN[:200].assign(count=(TRAIN.x0 * 2).round(), y=TRAIN.z0 * TRAIN.z1 + TRAIN.x0**2 / 3)
    if name == "density":
        X = X.assign(kind=np.where(X.x0 > 0, "a", "b"), z0=X.z0.mask(X.index % 9 == 0))
    estimator = {
        "density": GraphicalFlowDensity(),
        "grf": GraphicalFlowDensity(flow="grf", n_blocks=1),
        "funnel": grf.FunnelFlow(),
        "vae": grf.SIReNVAE(n_components=1),
        "inverter": grf.BNInverter(latent=["u"]),
    }[name].set_params(max_epochs=1, random_state=0)
    with context():
        expected = estimator.fit(X, X.x0 + np.sin(X.index)).transform(X[:5])
        grf.save(estimator, tmp_path / "model")
        loaded = grf.load(tmp_path / "model")
        assert_array_equal(loaded.transform(X[:5]), expected)
    assert {weight.dtype for weight in loaded.module_.parameters()} == {torch.float32}
    assert (
        loaded.set_params(warm_start=True).fit(X, X.x0 + np.sin(X.index)).history_[-1, "epoch"] == 2
    )
