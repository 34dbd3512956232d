"""Factor models beside semopy, and hidden classes beside StepMix."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Metrics, Study, Timer, Trial, require
from benchmarks.reference import read_table
from sklearn_grf import SIReNVAE

_FACTORS = {
    "holzinger": {"visual": "x1 x2 x3", "verbal": "x4 x5 x6", "speed": "x7 x8 x9"},
    "political_democracy": {"industry": "x1 x2 x3", "early": "y1 y2 y3 y4", "late": "y5 y6 y7 y8"},
}
_N_TEST = 2000


def _load_table(name: str, trial: Trial) -> tuple[pd.DataFrame, dict[str, str]]:
    return read_table(f"factors/{name}"), _FACTORS[name]


def _beside_semopy(problem: tuple[pd.DataFrame, dict[str, str]], trial: Trial) -> Metrics:
    require("semopy")
    import semopy

    (X, factors), (a, b, c) = problem, problem[1]
    dag = [(name, child) for name, own in factors.items() for child in own.split()]
    with Timer() as timer:
        vae = SIReNVAE([*dag, (a, b), (a, c), (b, c)], random_state=trial.seed).fit(X)
    lines = [f"{name} =~ {own.replace(' ', ' + ')}" for name, own in factors.items()]
    peer = semopy.Model("\n".join([*lines, f"{b} ~ {a}", f"{c} ~ {a} + {b}"]))
    peer.fit(X)
    theirs = peer.inspect(std_est=True).query("op == '~'")
    both = vae.loadings_.merge(theirs, left_on=["child", "parent"], right_on=["lval", "rval"])
    ratio = both.coefficient_error / pd.to_numeric(both["Std. Err"], errors="coerce")
    loading = (both.loading - both["Est. Std"]).abs().max()
    return {"loading": loading, "error": (ratio - 1).abs().max(), **timer.metrics("fit")}


@dataclass(frozen=True)
class Indicators:
    """Six indicators of one factor, and the true posterior mean in the test rows."""

    train: pd.DataFrame
    test: pd.DataFrame
    best: NDArray

    def excess(self, scores: NDArray) -> Metrics:
        """Return the squared error that scores add to the true mean's, after the best line."""
        return {"excess": self.best.var() * (1 - np.corrcoef(scores, self.best)[0, 1] ** 2)}


def _load_indicators(is_ordinal: bool, trial: Trial) -> Indicators:
    rng, size, grid = np.random.default_rng(trial.seed), trial.rows(1000), np.linspace(-5, 5, 201)
    z, noise = rng.normal(size=size + _N_TEST), rng.normal(0, 0.5, (6, size + _N_TEST))
    if is_ordinal:
        cuts = np.sort(rng.normal(rng.normal(0, 0.8, (6, 1)), 0.7, (6, 3)), axis=1)
        x = (z + noise > cuts.T[..., None]).sum(axis=0)
        cuts = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        chances = np.diff(special.ndtr((cuts[..., None] - grid) / 0.5), axis=1)
        terms = np.log(chances[np.arange(6)[:, None], x[:, size:]] + 1e-300)
    else:

        def curves(z: NDArray) -> NDArray:
            bends = np.exp(0.7 * z), np.tanh(2 * z), z + z**2 / 2, 2 * z.clip(0), z**3 / 3
            return np.array([z, *bends])

        x = curves(z) + noise
        terms = stats.norm.logpdf(x[:, size:, None], curves(grid)[:, None], 0.5)
    X, best = (
        pd.DataFrame(x.T).add_prefix("x"),
        special.softmax(terms.sum(0) - grid**2 / 2, 1) @ grid,
    )
    return Indicators(X[:size], X[size:], best)


def _our_scores(problem: Indicators, trial: Trial) -> Metrics:
    vae = SIReNVAE([("z", name) for name in problem.train], random_state=trial.seed)
    vae.set_params(max_epochs=1 if trial.quick else None).fit(problem.train)
    return problem.excess(vae.transform(problem.test)[:, 0])


def _semopy_scores(problem: Indicators, trial: Trial) -> Metrics:
    require("semopy")
    import semopy

    peer = semopy.Model("z =~ " + " + ".join(problem.train))
    peer.fit(problem.train)
    return problem.excess(peer.predict_factors(problem.test).z.to_numpy())


def _load_classes(n_rows: int, trial: Trial) -> tuple[pd.DataFrame, pd.DataFrame, NDArray]:
    """Draw three classes behind four numbers, three binary columns and two of four categories."""
    rng, size = np.random.default_rng(trial.seed), trial.rows(n_rows)
    kind = rng.choice(3, size + _N_TEST, p=rng.dirichlet([8] * 3))
    numbers = rng.normal(rng.normal(0, 1.1, (3, 4))[kind], rng.lognormal(0, 0.4, (3, 4))[kind])
    marks = rng.random((len(kind), 3)) < rng.random((3, 3))[kind]
    words = rng.dirichlet([1] * 4, (3, 2)).cumsum(2)[kind] < rng.random((len(kind), 2, 1))
    parts = {"number": numbers, "mark": marks * 1, "word": words.sum(2)}
    X = pd.concat([pd.DataFrame(own).add_prefix(name) for name, own in parts.items()], axis=1)
    return X[:size], X[size:], kind[size:]


def _our_classes(problem: tuple, trial: Trial) -> Metrics:
    train, test, kind = problem
    vae = SIReNVAE([("kind", name) for name in train], latent={"kind": 3}, random_state=trial.seed)
    with Timer() as timer:
        vae.set_params(column_types={"word0": "categorical", "word1": "categorical"}).fit(train)
    rand = adjusted_rand_score(kind, vae.transform(test).argmax(axis=1))
    return {"nll": -vae.score(test), "rand": rand, **timer.metrics("fit")}


def _stepmix(problem: tuple, trial: Trial, n_init: int = 1) -> Metrics:
    require("stepmix")
    from stepmix.stepmix import StepMix
    from stepmix.utils import get_mixed_descriptor

    (train, test, kind), names = problem, list(problem[0])
    kinds = {"continuous": names[:4], "binary": names[4:7], "categorical": names[7:]}
    measurement = get_mixed_descriptor(train, **kinds)[1]
    peer = StepMix(
        3, measurement=measurement, n_init=n_init, random_state=trial.seed, progress_bar=0
    )
    with Timer() as timer:
        peer.fit(train)
    rand = adjusted_rand_score(kind, peer.predict(test))
    return {"nll": -peer.score(test), "rand": rand, **timer.metrics("fit")}


_TIME = {"fit_{clock}": "fit, {clock} seconds"}

STUDIES = [
    Study(
        cases={name: partial(_load_table, name) for name in _FACTORS},
        methods={"loadings": _beside_semopy},
        metrics={
            "loading": "The greatest difference from semopy's standardised loadings",
            "error": "The greatest relative difference from its standard errors",
            **_TIME,
        },
    ),
    Study(
        cases={
            "bent": partial(_load_indicators, False),
            "ordinal": partial(_load_indicators, True),
        },
        methods={"scores": _our_scores, "semopy": _semopy_scores},
        metrics={"excess": "Factor scores' squared error, over the true posterior mean's"},
        slow=["scores", "semopy"],
    ),
    Study(
        cases={f"classes-{size}": partial(_load_classes, size) for size in (300, 3000)},
        methods={
            "classes": _our_classes,
            "stepmix": _stepmix,
            "stepmix-16": partial(_stepmix, n_init=16),
        },
        metrics={"nll": "Test -log p(x)", "rand": "Adjusted Rand index of the classes", **_TIME},
    ),
]
