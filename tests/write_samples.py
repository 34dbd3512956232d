"""Write the sample files of a new format, with their answers: ``python tests/write_samples.py``."""

import json

import numpy as np
import pandas as pd
import sample_questions as questions
from sample_questions import EXACT, MASKED, MODELS, MONTE_CARLO, flat, log_joint, widened

import sklearn_grf as grf
from sklearn_grf.storage._files import FORMAT_VERSION

N_ROWS, N_SEEDS = 1500, 20
CHAIN = {"level": ["dose"], "response": ["level"]}
DAG = CHAIN | {"dose": ["site"], "cost": ["dose"], "depth": ["dose"]}
DAG |= {name: ["dose", "level"] for name in ("income", "visits", "grade")}
HIDDEN = {"dose": ["z"], "level": ["dose", "z"]}


def simulate(rng):
    z, *noise = rng.normal(size=(7, N_ROWS))
    site = pd.Categorical(rng.choice(["north", "south", "west"], N_ROWS))
    dose = z + 0.5 * (site == "west") + 0.5 * noise[0]
    level = z**2 + np.sin(2 * dose) + 0.5 * noise[1] - 0.5
    bent = np.tanh(dose * level)
    columns = {
        "site": site,
        "dose": dose,
        "level": level,
        "response": 2 * np.sin(1.5 * level) + (0.3 + 0.2 * abs(dose)) * noise[2],
        "income": np.exp(7 + bent + 0.5 * noise[3]),
        "visits": rng.poisson(np.exp(0.7 - bent)),
        "cost": (rng.random(N_ROWS) < 0.7 - 0.1 * abs(dose)) * rng.gamma(4, 8, N_ROWS),
        "depth": np.where(rng.random(N_ROWS) < 0.15, -999, 22 + 2 * abs(dose) + noise[4]),
        "grade": np.take([*"abc"], np.digitize(bent + 0.5 * noise[5], [-0.4, 0.1])),
    }
    return pd.DataFrame(columns), z


def fitted_models():
    X, z = simulate(rng := np.random.default_rng(0))
    curve, wide, features = X[list(questions.CURVE)], widened(X), X[list(questions.FEATURES)]
    density = grf.GraphicalFlowDensity(DAG)
    terms = DAG | {"total": ["income", "cost"], "stars": ["grade"], "ripple": ["dose"]}
    terms |= {"product": ["dose", "grade"], "treated": ["dose", "site", "level", "income", "cost"]}
    causes = {"treated": ["dose"], "response": ["treated", "level", "dose", "site"]}
    factor = {name: ["z"] for name in curve}
    thesis = {"prior": "grf", "posterior": "grf", "max_epochs": 20}
    recipes = {
        "density": (density, X),
        **{flow: (grf.GraphicalFlowDensity(CHAIN, flow=flow), curve) for flow in MASKED},
        "grf-categories": (
            grf.GraphicalFlowDensity({"dose": ["site"], "grade": ["dose"]}, flow="grf"),
            X[["site", "dose", "grade"]],
        ),
        "terms": (grf.GraphicalFlowDensity(terms), wide),
        "inverter": (grf.BNInverter(CHAIN | HIDDEN), curve, z),
        "inverter-log-joint": (
            grf.BNInverter({"dose": ["z"], "level": ["z"]}, log_joint=log_joint, max_epochs=15),
            curve.iloc[:, :2],
        ),
        "detector": (grf.GraphicalOutlierDetector(density), X),
        "imputer": (grf.GraphicalImputer(density), X.mask(rng.random(X.shape) < 0.03)),
        "funnel": (grf.FunnelFlow(n_components=1), curve),
        "vae": (grf.SIReNVAE(DAG | HIDDEN | {"dose": ["site", "z"]}, max_epochs=25), X),
        "vae-linear": (grf.SIReNVAE(factor, max_epochs=0), curve.rank()),
        "vae-grf": (grf.SIReNVAE(**thesis), curve),
        "vae-masked": (grf.SIReNVAE(factor, decoder="masked", **thesis), curve),
        "vae-classes": (grf.SIReNVAE(factor, latent={"z": 3}, max_epochs=10), curve),
        "regressor": (grf.GraphicalRegressor(), features, X.response),
        "classifier": (grf.GraphicalClassifier(), features, X.grade),
        "effect": (grf.CausalEffect(causes, "treated", "response"), wide),
        "search": (grf.DAGSearch(), curve),
    }
    for name, (model, *rows) in recipes.items():
        yield name, model.set_params(random_state=0).fit(*rows)


def over_seeds(model, ask):
    answers = []
    for seed in range(N_SEEDS):
        questions.SEED = getattr(model, "estimator_", model)._seed = seed
        answers.append(flat(ask(model)))
    return {"mean": np.mean(answers, 0).tolist(), "sd": np.std(answers, 0, ddof=1).tolist()}


if __name__ == "__main__":
    folder, exact, drawn = MODELS / f"format-{FORMAT_VERSION}-default", {}, {}
    folder.mkdir()  # the samples of a released format are never written anew
    for name, model in fitted_models():
        grf.save(model, folder / f"{name}.safetensors")
        exact[name] = {key: flat(ask(model)).tolist() for key, ask in EXACT.get(name, {}).items()}
        drawn[name] = {k: over_seeds(model, ask) for k, ask in MONTE_CARLO.get(name, {}).items()}
    (folder / "exact.json").write_text(json.dumps(exact))
    (folder / "monte-carlo.json").write_text(json.dumps(drawn))
