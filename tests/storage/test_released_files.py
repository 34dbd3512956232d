"""Files that a released version wrote still open, and still mean the same.

``format-1`` holds tiny models. Each ``format-*-default`` holds models of the default sizes, whose
networks are active. The answers beside them are those of the version that wrote them, so none of
these files may be written anew. A Monte Carlo answer is stored as its mean and standard deviation
over many seeds, and any other way of estimating it passes if it is about as accurate.
"""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sample_questions import EXACT, MODELS, MONTE_CARLO, flat, log_joint

import sklearn_grf as grf
from sklearn_grf.storage._files import FORMAT_VERSION

TINY = MODELS / "format-1"
FOLDERS = [MODELS / f"format-{version}-default" for version in range(1, FORMAT_VERSION + 1)]


def load(folder, name):
    code = {"log_joint": log_joint} if name == "inverter-log-joint" else {}
    return grf.load(folder / f"{name}.safetensors", **code)


def stored(file):
    cases = [
        pytest.param(folder, name, question, answer, id=f"{folder.name}-{name}-{question}")
        for folder in FOLDERS
        for name, answers in json.loads((folder / file).read_text()).items()
        for question, answer in answers.items()
    ]
    return pytest.mark.parametrize(("folder", "name", "question", "expected"), cases)


@stored("exact.json")
def test_exact_answers_are_kept(folder, name, question, expected):
    answer = flat(EXACT[name][question](load(folder, name)))
    assert_allclose(answer, expected, rtol=1e-5, atol=1e-5)


@stored("monte-carlo.json")
def test_monte_carlo_answers_are_kept_within_their_error(folder, name, question, expected):
    error = flat(MONTE_CARLO[name][question](load(folder, name))) - expected["mean"]
    deviations = np.abs(error) / np.hypot(expected["sd"], 0.01)
    assert deviations.max() < 6
    assert np.mean(deviations**2) < 2.5**2


@pytest.mark.parametrize("name", sorted(path.stem for path in TINY.glob("*.safetensors")))
def test_tiny_files_keep_opening(name):
    expected = json.loads((TINY / "answers.json").read_text())[name]
    model = grf.load(TINY / f"{name}.safetensors")
    X = pd.read_csv(TINY.with_name("rows.csv"), dtype={"site": "category"})
    X = X.loc[:2, list(model.feature_names_in_)]
    if name == "imputer":
        # Each stored mean is that of 128 draws.
        error = model.estimator_.conditional(X, "level").std() / 128**0.5
        assert (abs(model.transform(X.assign(level=np.nan)).level - expected) < 4 * error).all()
        return
    methods = [each for each in ("score_samples", "transform") if hasattr(model, each)]
    answers = np.concatenate([getattr(model, each)(X).ravel() for each in methods])
    assert_allclose(answers, expected, rtol=1e-6, atol=1e-9)
