"""The questions that each sample model file is asked, by the test and by `write_samples`."""

from pathlib import Path

import numpy as np
import pandas as pd

MODELS = Path(__file__).parent / "models"
MASKED = ["grf", "affine", "monotonic", "continuous"]

# The graph is site -> dose -> level -> response. The other columns are leaves: grade is a category,
# income is skewed, visits is a count, cost is often 0, and depth is -999 where it was not taken.
ROWS = pd.read_csv(MODELS / "format-1-default" / "rows.csv", dtype={"site": "category"})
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


def widened(X):
    """Add a formula, a table of counts, a sharp curve, a product and a treatment."""
    return X.assign(
        total=X.income + X.cost,
        stars=X.grade.map({"a": 1, "b": 3, "c": 2}) + (X.visits % 2),
        ripple=np.sin(25 * X.dose) + 0.1 * np.sin(X.income),
        product=X.dose * (X.grade == "a") + 0.3 * np.sin(3 * X.income),
        treated=X.dose + 2 * np.sin(7 * X.income) > 0,
    )


WIDE = widened(TABLE)
FEATURES = TABLE.drop(columns=["response", "grade"])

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
    # From format 2 on.
    "terms": {"scores": lambda m: m.score_nodes(WIDE)},
    "grf-categories": {"scores": lambda m: m.score_samples(TABLE[["site", "dose", "grade"]])},
    "regressor": {"means": lambda m: m.predict(FEATURES)},
    "classifier": {"chances": lambda m: m.predict_proba(FEATURES)},
    "effect": {
        "subgroups": lambda m: m.summary(by="site")[["estimate", "low", "high"]],
        "rows": lambda m: m.predict(WIDE),
    },
    "search": {"edges": lambda m: m.edges_[["support", "strength", "oriented"]]},
    "vae-classes": {"loadings": lambda m: m.loadings_.loading},
    "vae-linear": {"summary": lambda m: m.summary().fillna(0)},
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
    "vae-masked": posterior(CURVE),
    "vae-classes": posterior(CURVE),
    "inverter": {"latents": lambda m: m.transform(CURVE)},
    "inverter-log-joint": posterior(CURVE.iloc[:, :2]),
    "imputer": {
        "missing leaf": lambda m: m.transform(without(TABLE, "response")).response,
        "missing parent": lambda m: m.transform(without(TABLE, "level")).level,
    },
}


def flat(answer):
    return np.asarray(answer, dtype=float).ravel()
