"""The estimators behave as scikit-learn expects, also where its own checks do not look."""

import pickle
import re

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from skorch.callbacks import EpochTimer

from sklearn_grf import (
    BNInverter,
    GraphicalFlowDensity,
    GraphicalImputer,
    GraphicalOutlierDetector,
    SIReNVAE,
)
from sklearn_grf.nn.flows import FLOWS

QUICK = GraphicalFlowDensity(max_epochs=1)
TRANSFORMERS = [QUICK, BNInverter(max_epochs=1), SIReNVAE(max_epochs=1), GraphicalImputer(QUICK)]
ESTIMATORS = [*TRANSFORMERS, GraphicalOutlierDetector(QUICK)]
OTHER_FLOWS = [
    GraphicalFlowDensity(flow=flow, n_blocks=1, max_epochs=1)
    for flow in FLOWS
    if flow != "nodewise"
]
CHAIN = [("a", "b"), ("b", "c")]

pytestmark = pytest.mark.filterwarnings("ignore:.*exact function")


@estimator_checks.parametrize_with_checks([*ESTIMATORS, *OTHER_FLOWS])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_transformer_checks(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", [*ESTIMATORS], ids=repr)
def test_every_parameter_is_documented(estimator):
    documented = re.findall(r"^\s*(\w+) : ", type(estimator).__doc__, flags=re.MULTILINE)
    assert set(estimator.get_params(deep=False)) <= set(documented)


@pytest.mark.parametrize("flow", ["nodewise", "grf"])
def test_pickle_keeps_scores_and_samples(chain, flow):
    model = GraphicalFlowDensity(CHAIN, flow=flow, max_epochs=2).fit(chain)
    scores = model.score_samples(chain)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.score_samples(chain), scores)
    assert copy.sample(5, random_state=0).equals(model.sample(5, random_state=0))


def test_search_over_graphs_prefers_the_true_one(chain):
    graphs = [[], [("a", "c"), ("c", "b")], CHAIN]
    search = GridSearchCV(GraphicalFlowDensity(max_epochs=3, random_state=0), {"dag": graphs}, cv=2)
    assert search.fit(chain).best_params_ == {"dag": CHAIN}


def test_an_edge_list_as_the_grid_is_explained(chain):
    search = GridSearchCV(GraphicalFlowDensity(), {"dag": CHAIN}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="param_grid"):
        search.fit(chain)


@pytest.mark.parametrize("routing", [False, True])
def test_pipeline_scores_without_y_or_scorer(chain, routing):
    scaler = StandardScaler().set_output(transform="pandas")
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(scaler, GraphicalFlowDensity(CHAIN, max_epochs=0))
        scores = cross_val_score(pipeline, chain, cv=2, error_score="raise")
    independent = -3 * np.log(2 * np.pi * np.e) / 2
    assert (scores > independent + 0.5).all()


def test_vae_feeds_a_classifier_and_a_search_finds_its_graph():
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 400, 1))
    X = pd.DataFrame(
        np.hstack([u, u, u, v, v, v]) + rng.normal(0, 0.3, (400, 6)), columns=[*"abcdef"]
    )
    true = {name: ["u" if name < "d" else "v"] for name in X}
    wrong = {name: ["uv"[i % 2]] for i, name in enumerate(X)}
    vae = SIReNVAE(true, max_epochs=1, random_state=0)
    assert make_pipeline(vae, LogisticRegression()).fit(X, u[:, 0] > 0).score(X, u[:, 0] > 0) > 0.9
    assert list(vae.set_output(transform="pandas").transform(X)) == ["u", "v"]
    assert GridSearchCV(vae, {"dag": [wrong, true]}, cv=2).fit(X).best_index_ == 1


def test_clone_is_unfitted_and_the_graph_is_untouched(chain):
    graph = nx.DiGraph(CHAIN)
    before = joblib.hash(graph)
    model = GraphicalFlowDensity(graph, callbacks=[("timer", EpochTimer())], max_epochs=1).fit(
        chain
    )
    assert joblib.hash(graph) == before
    with pytest.raises(NotFittedError):
        clone(model).score(chain)


def test_set_output_does_not_disturb_other_methods(chain):
    model = GraphicalFlowDensity(CHAIN, max_epochs=0).set_output(transform="pandas").fit(chain)
    noise = model.transform(chain[5:9])
    assert list(noise) == ["a", "b", "c"]
    pd.testing.assert_frame_equal(model.inverse_transform(noise[["c", "a", "b"]]), chain[5:9])


def test_parallel_fits_share_the_cores(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    X = np.random.default_rng(0).normal(size=(40, 2))
    n_threads = cross_val_score(
        QUICK, X, cv=2, n_jobs=2, scoring=lambda model, X: torch.get_num_threads()
    )
    assert n_threads.sum() <= max(joblib.cpu_count(), 2)
