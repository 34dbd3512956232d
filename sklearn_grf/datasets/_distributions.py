"""Scalar distributions that draw from a numpy generator and score torch tensors.

`torch.distributions` draws only from the global generator, and broadcasts and checks its arguments
at each construction, which is too slow for a log-joint that a training loop calls.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from sklearn_grf.nn.normal import LOG_SQRT_2PI


class Distribution(Protocol):
    """A node's distribution, given the values of its parents."""

    def sample(self, n_samples: int, rng: np.random.RandomState) -> Tensor:
        """Draw one float64 value for each of `n_samples` rows."""

    def log_prob(self, x: Tensor) -> Tensor:
        """Return the log-density, with the shape and dtype of `x`."""


class Normal(NamedTuple):
    loc: Tensor | float
    sd: float

    def sample(self, n_samples: int, rng: np.random.RandomState) -> Tensor:
        return self.loc + torch.from_numpy(rng.normal(0, self.sd, n_samples))

    def log_prob(self, x: Tensor) -> Tensor:
        return (x - self.loc).square() * (-0.5 / self.sd**2) - (math.log(self.sd) + LOG_SQRT_2PI)


class Laplace(NamedTuple):
    loc: float
    scale: float

    def sample(self, n_samples: int, rng: np.random.RandomState) -> Tensor:
        return torch.from_numpy(rng.laplace(self.loc, self.scale, n_samples))

    def log_prob(self, x: Tensor) -> Tensor:
        return (x - self.loc).abs() / -self.scale - math.log(2 * self.scale)


class Bernoulli(NamedTuple):
    probability: Tensor | float

    def sample(self, n_samples: int, rng: np.random.RandomState) -> Tensor:
        return (torch.from_numpy(rng.uniform(size=n_samples)) < self.probability).double()

    def log_prob(self, x: Tensor) -> Tensor:
        return torch.log(
            (x == 1).to(x) * self.probability + (x == 0).to(x) * (1 - self.probability)
        )


class NormalMixture(NamedTuple):
    """Normals of one width, with equal weights unless `logits` (components last) says otherwise."""

    locs: tuple[float, ...]
    sd: float
    logits: Tensor | None = None

    def sample(self, n_samples: int, rng: np.random.RandomState) -> Tensor:
        gumbel = torch.from_numpy(rng.gumbel(size=(n_samples, len(self.locs))))
        component = (gumbel + self._log_weights()).argmax(-1)
        return Normal(gumbel.new_tensor(self.locs)[component], self.sd).sample(n_samples, rng)

    def log_prob(self, x: Tensor) -> Tensor:
        return self.component_log_probs(x).logsumexp(-1)

    def component_log_probs(self, x: Tensor) -> Tensor:
        """Return log p(x, component), with the components on a new last axis."""
        return Normal(x.new_tensor(self.locs), self.sd).log_prob(x[..., None]) + self._log_weights()

    def _log_weights(self) -> Tensor | float:
        return -math.log(len(self.locs)) if self.logits is None else self.logits.log_softmax(-1)
