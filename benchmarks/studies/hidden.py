"""Networks with hidden nodes, and their true log p(x) on the test rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import pandas as pd
import torch
from joblib import Memory
from scipy import stats
from sklearn.utils import Bunch

from benchmarks.harness import RESULTS, Skip, Trial
from benchmarks.reference import read_network
from sklearn_grf import datasets


@dataclass(frozen=True)
class HiddenProblem:
    """A network, observed rows to fit and to score, and the true -log p(x) of the latter."""

    network: Bunch
    train: pd.DataFrame
    test: pd.DataFrame
    true_nll: float


def _gaussian(name: str, n_samples: int, *, random_state: int) -> Bunch:
    parameters = read_network(name)
    return datasets.make_linear_gaussian(
        n_samples, parameters=parameters, random_state=random_state
    )


NETWORKS: dict[str, Callable[..., Bunch]] = {
    "circuit": datasets.make_arithmetic_circuit,
    "circuit2": datasets.make_arithmetic_circuit2,
    "tree": datasets.make_tree,
    "ecoli": partial(_gaussian, "ecoli_thesis"),
    "arth": partial(_gaussian, "arth150"),
}


def load_hidden(name: str, trial: Trial, small: bool = False) -> HiddenProblem:
    """Draw 10,000 rows to fit, or two for each node. All seeds share the test rows."""
    if trial.quick and name in ("ecoli", "arth"):
        raise Skip("a quick run takes the small networks only")
    test, true_nll = _test_rows(name, trial.rows(5000))
    network = NETWORKS[name](trial.rows(10_000), random_state=trial.seed)
    train = network.frame[network.observed]
    return HiddenProblem(network, train[: 2 * len(network.dag)] if small else train, test, true_nll)


@cache
def _test_rows(name: str, n_rows: int) -> tuple[pd.DataFrame, float]:
    network = NETWORKS[name](n_rows, random_state=10**6)
    test, observed = network.frame[network.observed], network.observed
    if "covariance" not in network:
        return test, Memory(RESULTS, verbose=0).cache(_average_over_prior)(name, test)
    mean, covariance = network.mean()[observed], network.covariance().loc[observed, observed]
    return test, -stats.multivariate_normal(mean, covariance).logpdf(test).mean()


def _average_over_prior(name: str, test: pd.DataFrame) -> float:
    """Average the likelihood, which is Gaussian in each leaf, over 400 prior draws per test row."""
    prior = NETWORKS[name](400 * len(test), random_state=10**6 + 1)
    draws = {node: torch.tensor(column.to_numpy()) for node, column in prior.frame.items()}
    leaves = [prior.log_joint.__self__.conditional(leaf, draws) for leaf in test]
    return mixture_nll(test, [leaf.loc for leaf in leaves], [leaf.sd for leaf in leaves])


def mixture_nll(test: pd.DataFrame, locations: list[torch.Tensor], sds: list[float]) -> float:
    """Score rows under an even mixture of Gaussians, given each column's locations and scale."""
    scales = torch.tensor(sds, dtype=torch.float64)
    centre = torch.tensor(test.mean().to_numpy())
    means = ((torch.stack(locations, 1) - centre) / scales).float()
    rows = ((torch.tensor(test.to_numpy()) - centre) / scales).float()
    total = 0.0
    for row in rows.split(2):
        log_likelihood = torch.addmm(-0.5 * means.square().sum(1), row, means.T)
        top = log_likelihood.amax(1, keepdim=True)
        mean = (log_likelihood - top).clamp_(min=-60).exp_().mean(1).log() + top[:, 0]
        total += float((mean - 0.5 * row.square().sum(1)).sum())
    return -total / len(test) + float(scales.log().sum()) + len(sds) * math.log(2 * math.pi) / 2
