"""How often `CausalEffect`'s 95% intervals hold the truth, in simulations where that is known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.harness import Metrics, Study, Trial
from sklearn_grf import CausalEffect

N_RUNS = 200
# Means over a standard normal variable, by Gauss-Hermite quadrature.
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@dataclass
class Simulation:
    """A table with the treatment t and the outcome y, and the true values of what is asked.

    The truths are keyed by "total", "direct", "indirect" or "ratio", by a dose of the curve,
    or by ``("by", column, value)``.
    """

    table: pd.DataFrame
    truths: dict[Any, float]
    dag: dict[str, list[str]] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    groups: np.ndarray | None = None
    is_linear: bool = False

    def fit(self, seed: int) -> CausalEffect:
        """Estimate the effect. With no graph, every other column is a confounder."""
        others = list(self.table.columns.drop(["t", "y"]))
        dag = self.dag or {"t": others, "y": ["t", *others]}
        effect = CausalEffect(dag, "t", "y", random_state=seed, **self.options)
        return effect.fit(self.table, groups=self.groups)


def covariates(rng: Generator, n_rows: int, n_columns: int) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


def coin(rng: Generator, logit: Any) -> np.ndarray:
    return (rng.random(len(logit)) < expit(np.asarray(logit))).astype(int)


def randomised(rng: Generator, n: int) -> Simulation:
    X = covariates(rng, n, 10).assign(t=rng.integers(2, size=n))
    X["y"] = 0.25 * X.t + X.x0 - 0.5 * X.x1 + rng.normal(size=n)
    return Simulation(X, {"total": 0.25}, is_linear=True)


def nonlinear_confounding(rng: Generator, n: int) -> Simulation:
    X = covariates(rng, n, 5)
    X["t"] = coin(rng, np.sin(2 * X.x0) + 0.6 * X.x1 * X.x2 + 0.8 * X.x3.abs() - 0.7)
    baseline = 1.5 * np.sin(2 * X.x0) + X.x1 * X.x2 + 0.5 * X.x3**2
    X["y"] = baseline + X.t * (1 + np.tanh(X.x0 + X.x4)) + rng.normal(size=n)
    return Simulation(X, {"total": 1.0})


def many_weak_confounders(rng: Generator, n: int) -> Simulation:
    X = covariates(rng, n, 40)
    risk = X.sum(axis=1) / 40**0.5
    X["t"] = coin(rng, 1.5 * risk)
    X["y"] = 0.3 * X.t + 0.4 * risk + rng.normal(size=n)
    return Simulation(X, {"total": 0.3}, is_linear=True)


def effect_follows_propensity(rng: Generator, n: int) -> Simulation:
    """The hard case for a linear model: a slight bend in the effect, where overlap is poor."""
    X = covariates(rng, n, 3)
    X["t"] = coin(rng, 1.5 * X.x0 - 1)
    X["y"] = X.x0 + X.t * (1 + 5 / n**0.5 * X.x0) + rng.normal(size=n)
    return Simulation(X, {"total": 1.0})


def rare_outcome(rng: Generator, n: int) -> Simulation:
    X = covariates(rng, n, 4)
    X["t"] = coin(rng, 0.6 * X.x0 - 0.4 * X.x1)
    X["y"] = coin(rng, -3.9 + 0.6 * X.t + 0.6 * X.x0 + 0.45 * X.x2)
    before, after = (WEIGHTS @ expit(-3.9 + 0.6 * t + 0.75 * NODES) for t in (0, 1))
    return Simulation(X, {"total": after - before, "ratio": after / before})


def skewed_costs(rng: Generator, n: int) -> Simulation:
    X = covariates(rng, n, 4)
    X["t"] = coin(rng, 0.7 * X.x0 - 0.3)
    X["y"] = (rng.random(n) < 0.7) * rng.lognormal(7 + 0.3 * X.t + 0.4 * X.x0 + 0.3 * X.x1, 1)
    return Simulation(X, {"total": 0.7 * np.exp(7 + 1.25 / 2) * np.expm1(0.3)})


def clusters(rng: Generator, n: int) -> Simulation:
    """Whole clusters of uneven size are treated."""
    n_groups = round(1.2 * n**0.5)
    group = rng.choice(n_groups, n, p=rng.dirichlet(np.full(n_groups, 4)))
    size, shock = rng.normal(size=(2, n_groups))
    X = covariates(rng, n, 3).assign(size=size[group], t=coin(rng, 0.5 * size)[group])
    X["y"] = 0.5 * X.t + X.x0 + 0.5 * X["size"] + 0.6 * shock[group] + rng.normal(size=n)
    return Simulation(X, {"total": 0.5}, groups=group)


def missing_covariates(rng: Generator, n: int) -> Simulation:
    """A third of one confounder is missing, more often where the outcome is high."""
    X = covariates(rng, n, 3)
    X["t"] = coin(rng, 0.8 * X.x0 + 0.5 * X.x1)
    X["y"] = X.t + X.x0 + 0.4 * X.x0**2 + 0.7 * X.x1 + 0.5 * X.x2 + rng.normal(size=n)
    X["x0"] = X.x0.mask(coin(rng, 0.5 * X.y - 1.3) == 1)
    X["x1"] = X.x1.mask(rng.random(n) < 0.15)
    return Simulation(X, {"total": 1.0})


def dose(rng: Generator, n: int) -> Simulation:
    X = covariates(rng, n, 4)
    X["t"] = 0.48 * X.x0 + 0.36 * X.x1 + 0.8 * rng.normal(size=n)
    X["y"] = 2 * np.tanh(X.t) + X.x0 + 0.5 * X.x1**2 + 0.3 * X.t * X.x2 + rng.normal(size=n)
    curve = {t: 2 * np.tanh(t) + 0.5 for t in (-1.0, 0.0, 1.5)}
    return Simulation(X, {"total": WEIGHTS @ (2 / np.cosh(NODES) ** 2), **curve})


def front_door(rng: Generator, n: int) -> Simulation:
    X, hidden = covariates(rng, n, 1), rng.normal(size=n)
    X["t"] = coin(rng, 1.2 * hidden + 0.5 * X.x0)
    X["m"] = X.t + 0.5 * X.x0 + rng.normal(size=n)
    X["y"] = X.m * (0.8 + 0.3 * hidden) + 1.5 * hidden + X.x0 + rng.normal(size=n)
    dag = {"t": ["u", "x0"], "m": ["t", "x0"], "y": ["m", "u", "x0"]}
    return Simulation(X, {"total": 0.8}, dag)


def instrument(rng: Generator, n: int) -> Simulation:
    """The effect is 1 on the compliers, and 3 on those who always take the treatment."""
    X, hidden = covariates(rng, n, 2), rng.normal(size=n)
    X["z"] = coin(rng, 0.6 * X.x0)
    X["t"] = (hidden + 1.2 * X.z > 0.7).astype(int)
    X["y"] = X.t * (1 + 2 * (hidden > 0.7)) + hidden + X.x0 + 0.5 * X.x1 + rng.normal(size=n)
    dag = {"z": ["x0"], "t": ["z", "u"], "y": ["t", "u", "x0", "x1"]}
    return Simulation(X, {"total": 1.0}, dag, {"assume": "monotonicity"})


def mediation(rng: Generator, n: int) -> Simulation:
    X = covariates(rng, n, 2)
    X["t"] = coin(rng, 0.7 * X.x0)
    X["m"] = 0.8 * X.t + 0.5 * X.x0 + rng.normal(size=n)
    X["y"] = 0.5 * X.t + X.m * (0.6 + 0.5 * X.t) + X.x0 + X.x1 + rng.normal(size=n)
    dag = {"t": ["x0"], "m": ["t", "x0"], "y": ["t", "m", "x0", "x1"]}
    truths = {"total": 1.38, "direct": 0.5, "indirect": 0.88}
    return Simulation(X, truths, dag, {"mediators": ["m"]})


def treated_by_subgroup(rng: Generator, n: int) -> Simulation:
    """The effect on the treated, who are a minority, overall and in three unequal subgroups."""
    X = covariates(rng, n, 3).assign(site=rng.choice(3, n, p=[0.5, 0.3, 0.2]))
    X["t"] = coin(rng, X.x0 - 1)
    X["y"] = X.x0 + X.x1 + X.t * (0.5 * X.x0 + 0.2 * (X.site == 2)) + rng.normal(size=n)
    common = 0.5 * np.average(NODES, weights=WEIGHTS * expit(NODES - 1))
    truths = {("by", "site", site): common + 0.2 * (site == 2) for site in range(3)}
    return Simulation(X, {"total": common + 0.04, **truths}, options={"population": "treated"})


SIMULATIONS = [
    randomised,
    nonlinear_confounding,
    many_weak_confounders,
    rare_outcome,
    skewed_costs,
    clusters,
    missing_covariates,
    dose,
    front_door,
    instrument,
    mediation,
    treated_by_subgroup,
    effect_follows_propensity,
]


def least_squares_width(table: pd.DataFrame) -> float:
    """Return the width of the textbook interval for the coefficient of t."""
    design = np.column_stack([table.t, np.ones(len(table)), table.drop(columns=["t", "y"])])
    error = np.linalg.lstsq(design, table.y)[1][0] / (len(design) - design.shape[1])
    return 2 * 1.96 * (error * np.linalg.inv(design.T @ design)[0, 0]) ** 0.5


def intervals(effect: CausalEffect, keys: list) -> dict[Any, np.ndarray]:
    """Return the intervals for some truths of one kind."""
    if keys == ["ratio"]:
        return {"ratio": effect.summary()[["risk_ratio_low", "risk_ratio_high"]].to_numpy()[0]}
    if isinstance(keys[0], tuple):
        table = effect.summary(by=keys[0][1]).loc[[key[2] for key in keys]]
    else:
        table = effect.summary().loc[keys] if "direct" in keys else effect.curve(keys)
    return dict(zip(keys, table[["low", "high"]].to_numpy(), strict=True))


def one_run(simulation: Simulation, seed: int) -> Metrics:
    try:
        effect = simulation.fit(seed)
    except ValueError:
        return {"refused": 100.0}
    (low, high), truths = effect.interval(), simulation.truths
    metrics = {"refused": 0.0, "covered": 100.0 * (low <= truths["total"] <= high)}
    metrics["bias"] = (effect.estimate_ - truths["total"]) / effect.std_error_
    if simulation.is_linear:
        metrics["width"] = (high - low) / least_squares_width(simulation.table)
    if others := [key for key in truths if key != "total"]:
        holds = [
            low <= truths[key] <= high for key, (low, high) in intervals(effect, others).items()
        ]
        metrics["others"] = 100 * np.mean(holds)
    return metrics


def repeat(draw: Callable[[Generator], Simulation], trial: Trial) -> Metrics:
    runs = range(1 if trial.quick else N_RUNS)
    results = [one_run(draw(np.random.default_rng([trial.seed, run])), run) for run in runs]
    return pd.DataFrame(results).mean().to_dict()


def at_size(n_rows: int, simulate: Callable[[Generator, int], Simulation], trial: Trial) -> Metrics:
    return repeat(partial(simulate, n=trial.rows(n_rows)), trial)


COVERAGE = Study(
    cases={each.__name__.replace("_", "-"): lambda trial, each=each: each for each in SIMULATIONS},
    methods={f"{n_rows}-rows": partial(at_size, n_rows) for n_rows in (500, 5000)},
    metrics={
        "covered": "95% intervals that hold the true effect, %",
        "others": "The same for risk ratios, doses, direct and indirect effects, and subgroups",
        "bias": "Mean error, in standard errors",
        "width": "Width over least squares', where that model is true",
        "refused": "Refused, %",
    },
    slow=["5000-rows"],
)
