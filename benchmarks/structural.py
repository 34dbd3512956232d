"""Random nonlinear structural models, whose densities and causal effects are known exactly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats

Function = Callable[[np.ndarray], np.ndarray]

FAMILIES = ("skewed", "bimodal", "heavy", "uneven", "mixed")


@dataclass(frozen=True)
class _TwoNormals:
    """A mixture, with those methods of a frozen scipy distribution that are used here."""

    weight: float
    gap: float
    sd: float

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        z = random_state.normal(size=size)
        return np.where(random_state.random(size) < self.weight, self.gap + self.sd * z, z)

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(
            np.log(self.weight) + stats.norm.logpdf(x, self.gap, self.sd),
            np.log1p(-self.weight) + stats.norm.logpdf(x),
        )


@dataclass(frozen=True)
class _Units:
    """How a node is recorded: its value, or the exponential of it, shifted and scaled."""

    offset: float = 0
    factor: float = 1
    rate: float = 0

    def record(self, value: np.ndarray) -> np.ndarray:
        return self.offset + self.factor * (np.exp(self.rate * value) if self.rate else value)

    def read(self, recorded: np.ndarray) -> np.ndarray:
        scaled = (recorded - self.offset) / self.factor
        return np.log(scaled) / self.rate if self.rate else scaled

    def log_slope(self, value: np.ndarray) -> np.ndarray:
        return np.log(self.factor * (self.rate or 1)) + self.rate * value


@dataclass(frozen=True)
class _Mechanism:
    """``value = location(parents) + spread(parents) * noise``."""

    parents: list[int]
    location: Function
    spread: Function
    noise: Any
    units: _Units = _Units()

    def apply(self, values: np.ndarray, noise: np.ndarray) -> np.ndarray:
        parents = values[:, self.parents]
        return self.location(parents) + self.spread(parents) * noise

    def log_density(self, values: np.ndarray, own: np.ndarray) -> np.ndarray:
        parents = values[:, self.parents]
        spread = self.spread(parents)
        log_noise = self.noise.logpdf((own - self.location(parents)) / spread)
        return log_noise - np.log(spread) - self.units.log_slope(own)


class StructuralModel:
    """A random graph with up to three parents per node, and random mechanisms.

    Parameters
    ----------
    family : {"skewed", "bimodal", "heavy", "uneven", "mixed"}
        The shape of the noise. "uneven" is Gaussian, with a spread that depends on the parents.
        "mixed" draws a family for each node, and records it in odd units.
    seed : int
        Decides the graph and the mechanisms, which also differ between families.
    n_nodes : int, default=10
        The nodes are named x0, x1, ..., parents first.

    Attributes
    ----------
    dag : networkx.DiGraph
        The graph.
    """

    def __init__(self, family: str, seed: int, n_nodes: int = 10) -> None:
        rng = np.random.default_rng([seed, FAMILIES.index(family), n_nodes])
        self._names = [f"x{node}" for node in range(n_nodes)]
        self._mechanisms = []
        self.dag = nx.empty_graph(self._names, nx.DiGraph)
        pilot = np.zeros((5000, n_nodes))
        for node, name in enumerate(self._names):
            in_degree = min(node, rng.choice(4, p=[0.1, 0.3, 0.35, 0.25]))
            parents = sorted(rng.choice(node, in_degree, replace=False).tolist())
            own_family = rng.choice(FAMILIES[:-1]) if family == "mixed" else family
            mechanism = _random_mechanism(own_family, parents, pilot, rng)
            pilot[:, node] = mechanism.apply(pilot, mechanism.noise.rvs(5000, random_state=rng))
            if family == "mixed":
                mechanism = replace(mechanism, units=_random_units(own_family, rng))
            self._mechanisms.append(mechanism)
            self.dag.add_edges_from((self._names[parent], name) for parent in parents)

    def draw_noise(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the noise of each node, as an array of shape (n_rows, n_nodes)."""
        return np.column_stack([m.noise.rvs(n_rows, random_state=rng) for m in self._mechanisms])

    def simulate(self, noise: np.ndarray, do: Mapping[str, float] | None = None) -> pd.DataFrame:
        """Turn noise into rows. The same noise under another `do` gives their counterfactuals."""
        values, recorded = np.zeros_like(noise), {}
        for node, (name, mechanism) in enumerate(zip(self._names, self._mechanisms, strict=True)):
            if do and name in do:
                values[:, node] = mechanism.units.read(np.asarray(do[name]))
            else:
                values[:, node] = mechanism.apply(values, noise[:, node])
            recorded[name] = mechanism.units.record(values[:, node])
        return pd.DataFrame(recorded)

    def sample(self, n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw rows."""
        return self.simulate(self.draw_noise(n_rows, rng))

    def log_density(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the exact log-density of each row, in the recorded units."""
        columns = zip(self._mechanisms, frame[self._names].to_numpy().T, strict=True)
        values = np.column_stack([mechanism.units.read(column) for mechanism, column in columns])
        terms = [m.log_density(values, values[:, j]) for j, m in enumerate(self._mechanisms)]
        return np.sum(terms, axis=0)


def _random_mechanism(
    family: str, parents: list[int], pilot: np.ndarray, rng: np.random.Generator
) -> _Mechanism:
    """Draw a mechanism, scaled on the `pilot` rows so that its values are of order 1."""
    noise = _random_noise(family, rng)
    noise_draws = noise.rvs(len(pilot), random_state=rng)
    signal = _random_signal(len(parents), rng)
    modulation = _random_signal(len(parents) if family == "uneven" else 0, rng)
    signal, modulation = (_standardised(f, pilot[:, parents]) for f in [signal, modulation])
    level = (rng.uniform(0.15, 0.6) if parents else 1) / noise_draws.std()
    sign, noise_mean = rng.choice([-1, 1]), noise_draws.mean()

    def spread(u: np.ndarray) -> np.ndarray:
        return level * np.exp(1.2 * np.tanh(modulation(u)))

    def location(u: np.ndarray) -> np.ndarray:
        return sign * signal(u) - noise_mean * spread(u)

    return _Mechanism(parents, location, spread, noise)


def _standardised(function: Function, pilot: np.ndarray) -> Function:
    outputs = function(pilot)
    mean, sd = outputs.mean(), outputs.std() or 1
    return lambda u: (function(u) - mean) / sd


def _random_signal(n_parents: int, rng: np.random.Generator) -> Function:
    """Draw a function that depends on every parent, and grows at most linearly."""
    if n_parents == 0:
        return lambda u: np.zeros(len(u))
    w = rng.choice([-1, 1], n_parents) * rng.uniform(0.6, 1.4, n_parents)
    b = rng.uniform(-0.8, 0.8, n_parents)
    inner, bias, outer = rng.normal(size=(n_parents, 8)), rng.normal(size=8), rng.normal(size=8)
    signals: list[Function] = [
        lambda u: (u[:, 0] - b[0]) * np.tanh(u[:, -1] / 2) + u[:, 1:-1] @ w[1:-1] / 2,  # product
        lambda u: np.sin(1.5 * u * w + b).sum(1) + 0.3 * u @ w,  # sines
        lambda u: np.tanh(1.5 * (u - b) @ w),  # saturation
        lambda u: np.abs(u - b) @ w,  # a kink per parent
        lambda u: np.maximum((u * w).max(1), b[0] - 0.5),  # kinks between parents
        lambda u: np.tanh(u @ inner + bias) @ outer,  # a small network
        lambda u: u @ w,  # linear
    ]
    return signals[rng.integers(len(signals))]


def _random_noise(family: str, rng: np.random.Generator) -> Any:
    choices = {
        "skewed": [
            stats.gamma(rng.uniform(2, 5)),
            stats.lognorm(rng.uniform(0.4, 0.8)),
            stats.gumbel_l(),
            stats.skewnorm(rng.choice([-1, 1]) * rng.uniform(4, 8)),
        ],
        "bimodal": [_TwoNormals(rng.uniform(0.25, 0.75), rng.uniform(4, 7), rng.uniform(0.5, 1.3))],
        "heavy": [stats.t(rng.uniform(2.2, 3)), stats.t(rng.uniform(3, 5)), stats.laplace()],
        "uneven": [stats.norm()],
    }[family]
    return choices[rng.integers(len(choices))]


def _random_units(family: str, rng: np.random.Generator) -> _Units:
    factor = 10 ** rng.uniform(-4, 5)
    # The exponential of a heavy tail has no mean, and can overflow.
    if family != "heavy" and rng.random() < 0.4:
        return _Units(factor=factor, rate=rng.uniform(0.4, 0.9))
    return _Units(factor * rng.choice([-1, 1]) * 10 ** rng.uniform(0, 3), factor)
