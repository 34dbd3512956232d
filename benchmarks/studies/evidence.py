"""Draws given evidence, against a closed form and a brute-force reference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.closed_form import ExactGaussian
from benchmarks.harness import Metrics, Study, Timer, Trial
from benchmarks.ours import flow_density
from benchmarks.problems import Problem, load_problem, make_ecoli
from sklearn_grf.datasets import make_arithmetic_circuit

N_QUERIES = 5
N_DRAWS = 1000


@dataclass(frozen=True)
class _Query:
    evidence: dict[str, float]
    mean: pd.Series
    sd: pd.Series


Case = tuple[Problem, list[_Query]]


def _ecoli(trial: Trial) -> Case:
    problem = load_problem("ecoli", trial.rows(10_000), trial.seed, N_QUERIES)
    data = make_ecoli(1, random_state=0)
    exact, queries = ExactGaussian(data), []
    for _, row in problem.test[data.observed].iterrows():
        moments = exact.condition(row.reindex(data.frame.columns).to_numpy())
        mean, variance = (pd.Series(x, data.frame.columns)[data.latent] for x in moments)
        queries.append(_Query(row.to_dict(), mean, variance**0.5))
    return problem, queries


def _circuit(trial: Trial) -> Case:
    problem = load_problem("circuit", trial.rows(10_000), trial.seed, N_QUERIES)
    data = make_arithmetic_circuit(100_000 if trial.quick else 4_000_000, random_state=2**31)
    prior, queries = data.frame[data.latent], []
    for _, row in problem.test[data.observed].iterrows():
        # x0 and x1 are z3 and z5 plus noise, so this is the likelihood of each prior draw.
        weights = special.softmax(stats.norm.logpdf(row, prior[["z3", "z5"]], 0.1).sum(1))
        mean = prior.T @ weights
        queries.append(_Query(row.to_dict(), mean, ((prior - mean).pow(2).T @ weights) ** 0.5))
    return problem, queries


def _errors(queries: list[_Query], draws: list[pd.DataFrame]) -> Metrics:
    pairs = [(query, rows[query.mean.index]) for query, rows in zip(queries, draws, strict=True)]
    means = np.abs([(rows.mean() - query.mean) / query.sd for query, rows in pairs])
    spreads = 100 * np.abs([rows.std() / query.sd - 1 for query, rows in pairs])
    return {
        "mean_error": means.mean(),
        "worst_mean_error": means.max(1).mean(),
        "worst_spread_error": spreads.max(1).mean(),
    }


def _sampling_noise(case: Case, trial: Trial) -> Metrics:
    """Measure the errors that independent normal draws with the right moments still make."""
    rng, (_, queries) = np.random.default_rng(trial.seed), case
    draws = [
        pd.DataFrame(rng.normal(q.mean, q.sd, (N_DRAWS, len(q.mean))), columns=q.mean.index)
        for q in queries
    ]
    return _errors(queries, draws)


def _ours(case: Case, trial: Trial) -> Metrics:
    problem, queries = case
    model = flow_density(problem.dag, trial).fit(problem.train)
    with Timer() as timer:
        draws = [
            model.sample(N_DRAWS, evidence=query.evidence, random_state=trial.seed + i)
            for i, query in enumerate(queries)
        ]
    return _errors(queries, draws) | timer.metrics("query", scale=1 / len(queries))


EVIDENCE = Study(
    cases={"ecoli-evidence": _ecoli, "circuit-evidence": _circuit},
    methods={"sampling-noise": _sampling_noise, "ours": _ours},
    metrics={
        "mean_error": "Error of a posterior mean, in posterior standard deviations",
        "worst_mean_error": "The same, for each query's worst node",
        "worst_spread_error": "Error of the posterior spread for each query's worst node, per cent",
        "query_{clock}": "1,000 draws given all leaves, {clock} seconds",
    },
)
