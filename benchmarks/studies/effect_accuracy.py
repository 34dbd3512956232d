"""Errors of average and individual effects on ACIC 2016 and IHDP, and two published answers."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, require
from benchmarks.reference import read_table
from sklearn_grf import CausalEffect

N_SETTINGS = 5


@dataclass(frozen=True)
class Problem:
    """Covariates, the treatment t and the outcome y, with each row's true expected effect."""

    table: pd.DataFrame
    effects: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One-hot covariates, treatment and outcome, for the peers."""
        X = pd.get_dummies(self.table.drop(columns=["t", "y"])).to_numpy(float)
        return X, self.table.t.to_numpy(), self.table.y.to_numpy()


@dataclass(frozen=True)
class Answer:
    """A method's average effect, and its interval and individual effects if it has any."""

    average: float
    interval: tuple[float, float] | None = None
    effects: np.ndarray | None = None


def settings(name: str, trial: Trial) -> list[Problem]:
    problems = []
    for number in range(1, 2 if trial.quick else N_SETTINGS + 1):
        table = read_table(f"effects/{name}_{number}")
        if name == "acic":
            table = table.join(read_table("effects/acic_covariates"))
        problems.append(Problem(table.drop(columns="true_effect"), table.true_effect.to_numpy()))
    return problems


def adjusted(table: pd.DataFrame, treatment: str, outcome: str, **options: object) -> CausalEffect:
    """Fit with every other column as a confounder."""
    others = list(table.columns.drop([treatment, outcome]))
    dag = {treatment: others, outcome: [treatment, *others]}
    return CausalEffect(dag, treatment, outcome, **options).fit(table)


def ours(problem: Problem, seed: int) -> Answer:
    effect = adjusted(problem.table, "t", "y", random_state=seed)
    return Answer(effect.estimate_, effect.interval(), effect.predict(problem.table))


def double_ml(problem: Problem, seed: int) -> Answer:
    """The interactive model, with LightGBM and 5 folds."""
    require("doubleml")
    require("lightgbm")
    from doubleml import DoubleMLData, DoubleMLIRM
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.model_selection import StratifiedKFold

    X, t, y = problem.arrays
    options = {"verbose": -1, "n_jobs": 1, "random_state": seed}
    learners = LGBMRegressor(**options), LGBMClassifier(**options)
    model = DoubleMLIRM(DoubleMLData.from_arrays(X, y, t), *learners, draw_sample_splitting=False)
    model.set_sample_splitting(
        list(StratifiedKFold(5, shuffle=True, random_state=seed).split(X, t))
    )
    return Answer(model.fit().coef[0], tuple(model.confint().iloc[0]))


def both_arms(X: np.ndarray) -> list[np.ndarray]:
    return [np.column_stack([X, np.full(len(X), arm)]) for arm in (0, 1)]


def catboost(problem: Problem, seed: int) -> Answer:
    """One model of the outcome, with the treatment as a column."""
    require("catboost")
    from catboost import CatBoostRegressor

    X, t, y = problem.arrays
    model = CatBoostRegressor(
        verbose=0, thread_count=1, random_seed=seed, allow_writing_files=False
    )
    before, after = map(model.fit(np.column_stack([X, t]), y).predict, both_arms(X))
    return Answer((after - before).mean(), effects=after - before)


def bart(problem: Problem, seed: int) -> Answer:
    """Likewise, with stochtree's defaults and 200 draws."""
    require("stochtree")
    from stochtree import BARTModel

    X, t, y = problem.arrays
    model = BARTModel()
    model.sample(
        np.column_stack([X, t]),
        y,
        X_test=np.vstack(both_arms(X)),
        num_mcmc=200,
        general_params={"random_seed": seed, "num_threads": 1},
    )
    before, after = np.split(model.y_hat_test, 2)
    draws = (after - before).mean(axis=0)
    return Answer(draws.mean(), np.quantile(draws, [0.025, 0.975]), (after - before).mean(axis=1))


def least_squares(problem: Problem, seed: int) -> Answer:
    X, t, y = problem.arrays
    coef = LinearRegression().fit(np.column_stack([X, t]), y).coef_[-1]
    return Answer(coef, effects=np.full(len(X), coef))


def score(method, problems: list[Problem], trial: Trial) -> Metrics:
    records = []
    for problem in problems:
        with Timer() as timer:
            answer = method(problem, trial.seed)
        truth = problem.effects.mean()
        record = {"average": abs(answer.average - truth), **timer.metrics("fit")}
        if answer.effects is not None:
            record["rows"] = np.sqrt(np.mean((answer.effects - problem.effects) ** 2))
        if answer.interval is not None:
            record["holds"] = len(problems) * (answer.interval[0] <= truth <= answer.interval[1])
        records.append(record)
    return pd.DataFrame(records).mean().to_dict()


METHODS = {
    "ours": ours,
    "doubleml": double_ml,
    "catboost": catboost,
    "bart": bart,
    "least-squares": least_squares,
}
ACCURACY = Study(
    cases={name: partial(settings, name) for name in ("acic", "ihdp")},
    methods={name: partial(score, method) for name, method in METHODS.items()},
    metrics={
        "average": "Error of the average effect",
        "rows": "Root mean square error of a row's effect",
        "holds": f"Settings of {N_SETTINGS} in which the 95% interval holds the truth",
        "fit_{clock}": "Seconds for one setting ({clock})",
    },
    slow=["doubleml", "catboost", "bart"],
)


def nhefs(trial: Trial) -> tuple:
    return read_table("effects/nhefs"), "qsmk", "wt82_71", "all"


def lalonde(controls: str, trial: Trial) -> tuple:
    table = read_table("effects/lalonde_nsw")
    if controls == "experiment":
        return table, "treat", "re78", "all"
    table = pd.concat([table[table.treat == 1], read_table("effects/lalonde_cps")])
    return table, "treat", "re78", "treated"


def published(study: tuple, trial: Trial) -> Metrics:
    table, treatment, outcome, population = study
    effect = adjusted(table, treatment, outcome, population=population, random_state=trial.seed)
    low, high = effect.interval()
    return {"estimate": effect.estimate_, "error": effect.std_error_, "low": low, "high": high}


PUBLISHED = Study(
    cases={
        "nhefs": nhefs,
        "lalonde-experiment": partial(lalonde, "experiment"),
        "lalonde-survey": partial(lalonde, "survey"),
    },
    methods={"ours": published},
    metrics={"estimate": "Estimate", "error": "Standard error", "low": "Low", "high": "High"},
)


def enlarged(copies: int, trial: Trial) -> list[Problem]:
    """Repeat ACIC's fourth setting, with fresh noise so that no two rows are equal."""
    if trial.quick:
        raise Skip
    problem = settings("acic", trial)[3]
    table = pd.concat([problem.table] * copies, ignore_index=True)
    table["y"] += np.random.default_rng(trial.seed).normal(0, 0.5, len(table))
    return [Problem(table, np.tile(problem.effects, copies))]


GROWTH = Study(
    cases={f"acic-times-{copies}": partial(enlarged, copies) for copies in (1, 10)},
    methods={"ours": partial(score, ours)},
    metrics={"fit_{clock}": "Seconds as the rows grow ({clock})"},
)
