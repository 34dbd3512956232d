"""Files that a released version wrote still open, and still mean the same.

``format-1`` holds tiny models. ``format-1-default`` holds models of the default sizes, whose
networks are active. The answers beside them are those of the version that wrote them, so none of
these files may be written anew. A Monte Carlo answer is stored as its mean and standard deviation
over 40 seeds, and any other way of estimating it passes if it is about as accurate.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sklearn_grf as grf

TINY = Path(__file__).parents[1] / "models" / "format-1"
DEFAULT = TINY.with_name("format-1-default")
MASKED = ["grf", "affine", "monotonic", "continuous"]

# The graph is site -> dose -> level -> response. The other columns are leaves: grade is a category,
# income is skewed, visits is a count, cost is often 0, and depth is -999 where it was not taken.
ROWS = pd.read_csv(DEFAULT / "rows.csv", dtype={"site": "category"})
TABLE = ROWS.drop(columns="z")
CURVE = TABLE[["dose", "level", "response"]]
SEED = 0
NOISE = np.random.RandomState(0).normal(size=(6, TABLE.shape[1]))


def log_joint(nodes):
    z = nodes["z"]
    return -0.5 * z**2 - 2 * (nodes["dose"] - z) ** 2 - 2 * (nodes["level"] - z**2) ** 2


def without(X, *columns):
    return X.assign(**{name: X[name].where(X.index < 0) for name in columns})


def means(draws):
    return draws[["dose", "level", "response"]].mean()


def masked_flow(X):
    return {
        "scores": lambda m: m.score_samples(X),
        "terms": lambda m: m.score_nodes(X),
        "noise": lambda m: m.transform(X),
        "rows": lambda m: m.inverse_transform(NOISE[:, :3]),
    }


def posterior(X):
    return {
        "scores": lambda m: m.score_samples(X),
        "latents": lambda m: m.transform(X),
    }


EXACT = {
    "density": {
        "scores": lambda m: m.score_samples(TABLE),
        "terms": lambda m: m.score_nodes(TABLE),
        "noise": lambda m: m.transform(TABLE),
        "rows": lambda m: m.inverse_transform(NOISE)[["dose", "level", "response", "income"]],
        "missing leaves": lambda m: m.score_samples(without(TABLE, "response", "cost", "visits")),
        "counterfactual": lambda m: m.counterfactual(TABLE, {"dose": 0.5})[["level", "response"]],
    },
    **{flow: masked_flow(CURVE) for flow in MASKED},
    "inverter": {"scores": lambda m: m.score_posterior(CURVE, ROWS.z)},
    "inverter-log-joint": {"scores": lambda m: m.score_posterior(CURVE.iloc[:, :2], ROWS.z)},
    "detector": {
        "scores": lambda m: m.score_samples(TABLE),
        "decisions": lambda m: m.decision_function(TABLE),
        "tails": lambda m: m.explain(TABLE),
        "missing leaves": lambda m: m.score_samples(without(TABLE, "response", "cost")),
    },
    "imputer": {"scores": lambda m: m.estimator_.score_samples(TABLE)},
    "funnel": {
        "scores": lambda m: m.score_samples(CURVE),
        "components": lambda m: m.transform(CURVE),
        "rows": lambda m: m.inverse_transform(NOISE[:, :1]),
    },
}
MONTE_CARLO = {
    "density": {
        "missing parent": lambda m: m.score_samples(without(TABLE, "level")),
        "missing category": lambda m: m.score_samples(without(TABLE, "site")),
        "imputed": lambda m: m.impute(without(TABLE, "level")).level,
        "draws": lambda m: means(m.sample(2000, SEED)),
        "point masses": lambda m: m.sample(2000, SEED)[["cost", "depth", "visits"]].le(0).mean(),
        "intervention": lambda m: means(m.sample(2000, SEED, do={"dose": 1.5})),
        "evidence": lambda m: means(m.sample(500, SEED, evidence={"level": 1.0, "site": "north"})),
    },
    "vae": {
        **posterior(TABLE),
        "missing leaf": lambda m: m.score_samples(without(TABLE, "response")),
        "imputed": lambda m: m.impute(without(TABLE, "response")).response,
        "rows": lambda m: m.inverse_transform(NOISE[:, :1])[["dose", "level"]],
        "draws": lambda m: means(m.sample(2000, SEED)),
    },
    "vae-grf": {**posterior(CURVE), "draws": lambda m: means(m.sample(500, SEED))},
    "inverter": {"latents": lambda m: m.transform(CURVE)},
    "inverter-log-joint": posterior(CURVE.iloc[:, :2]),
    "imputer": {
        "missing leaf": lambda m: m.transform(without(TABLE, "response")).response,
        "missing parent": lambda m: m.transform(without(TABLE, "level")).level,
    },
}


def load(name):
    code = {"log_joint": log_joint} if name == "inverter-log-joint" else {}
    return grf.load(DEFAULT / f"{name}.safetensors", **code)


def pairs(questions):
    return [(name, question) for name in questions for question in questions[name]]


def flat(answer):
    return np.asarray(answer, dtype=float).ravel()


@pytest.mark.parametrize(("name", "question"), pairs(EXACT))
def test_exact_answers_are_kept(name, question):
    expected = json.loads((DEFAULT / "exact.json").read_text())[name][question]
    assert_allclose(flat(EXACT[name][question](load(name))), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "question"), pairs(MONTE_CARLO))
def test_monte_carlo_answers_are_kept_within_their_error(name, question):
    expected = json.loads((DEFAULT / "monte-carlo.json").read_text())[name][question]
    error = flat(MONTE_CARLO[name][question](load(name))) - expected["mean"]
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
