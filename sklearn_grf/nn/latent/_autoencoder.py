"""A learnt joint with its posterior."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from sklearn_grf.nn.densities import N_PARTICLES
from sklearn_grf.nn.flows import NodewiseFlow, Recipe
from sklearn_grf.nn.inference import condition
from sklearn_grf.nn.latent._bounds import lower_bound
from sklearn_grf.nn.latent._completion import complete
from sklearn_grf.nn.latent._importance import flattened, resample
from sklearn_grf.nn.latent._models import LatentModel, SplitModel
from sklearn_grf.nn.latent._posteriors import Posterior
from sklearn_grf.nn.noise import KeyedNoise, Noise
from sklearn_grf.nn.objective import Objective

# A draw of `complete` costs several particles of a network.
_COMPLETION_COST = 3


class Autoencoder(Objective):
    """Maximises a lower bound on the evidence, over the joint and the posterior at once.

    Hidden classes are summed out: ``p(x) = sum_c p(x, c)``, where the model and the posterior both
    read c as further columns.

    Attributes
    ----------
    classes : tuple of int
        The number of values of each hidden class.
    combinations : Tensor of shape (n_combinations, n_classes)
    bound, n_draws : str, int
        As in `lower_bound`.
    warmup_epochs : int
        The number of epochs over which the weight of the `warm` latents' terms rises to 1.
    warm : sequence of bool
        For each latent.
    """

    recipe = Recipe(learning_rate=1e-2, batch_size=256, max_epochs=150, patience=10)
    weight: Tensor
    combinations: Tensor

    def __init__(self, model: LatentModel, posterior: Posterior, classes: Sequence[int] = ()):
        super().__init__()
        self.config = {"model": model, "posterior": posterior, "classes": list(classes)}
        self.model, self.posterior, self.classes = model, posterior, tuple(classes)
        self.n_hidden = len(classes) + posterior.n_latent
        codes = torch.tensor(list(product(*map(range, classes))), dtype=torch.float32)
        self.register_buffer("combinations", codes, persistent=False)
        # A rate that is too high for one flow shakes its latents until they fall out of use.
        rates = [flow.recipe.learning_rate for flow in self.flows()]
        self.recipe = replace(self.recipe, learning_rate=min([self.recipe.learning_rate, *rates]))
        self.bound, self.n_draws, self.warmup_epochs = "elbo", 1, 0
        self.warm: Sequence[bool] = ()
        self.register_buffer("weight", torch.ones(posterior.n_latent), persistent=False)

    @property
    def network(self) -> NodewiseFlow | None:
        return self.model.network

    def forward(self, x: Tensor, scored: Tensor | None = None) -> Tensor:
        weight = self.weight if self.training else 1.0
        return -self.evidence(x, self.bound, self.n_draws, self.noise, weight, scored)[:, None]

    def evidence(
        self,
        x: Tensor,
        bound: str,
        n_draws: int,
        noise: Noise,
        weight: Tensor | float = 1,
        scored: Tensor | None = None,
    ) -> Tensor:
        """Estimate a lower bound on each row's log p(x), from the terms that are `scored`."""
        n_rows, n_draws = len(x), n_draws if self.posterior.n_latent else 1
        x, noise = self._with_classes(x, noise)
        if scored is not None:
            scored = scored.repeat_interleave(len(self.combinations), 0)
            scored = pad(scored, (0, len(self.classes)), value=1.0)

        def log_joint(z: Tensor) -> Tensor:
            return self._log_joint(x, z, weight, scored)

        bounds = lower_bound(bound, log_joint, self.posterior, x, n_draws, noise, weight)
        return bounds.view(n_rows, -1).logsumexp(1)

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows of the columns, followed by the latents."""
        return self.model.sample(n_rows, noise)

    @torch.no_grad()
    def weighted_draws(
        self,
        x: Tensor,
        n_draws: int,
        noise: Noise,
        antithetic: bool = False,
        intervened: NDArray | None = None,
        reweigh: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Return draws of all nodes given each row, and their weights, which sum to one.

        Each combination of classes gets `n_draws` draws, or one if nothing else is unknown. The
        shapes are (n_rows, n_all_draws, n_nodes) and (n_rows, n_all_draws).
        """
        n_rows, was_set = len(x), self._was_set(x, intervened)
        x, noise = self._with_classes(x, noise)
        partial, known = x.isnan().any(1), x.nan_to_num(0)
        n_draws = n_draws if self.posterior.n_latent or partial.any() else 1
        z, log_q, _ = self.posterior.draw(known, n_draws, noise[:], antithetic=antithetic)
        draws = torch.cat([known[:, None].expand(-1, n_draws, -1), z], 2)
        evidence, weights = x.new_zeros(len(x)), torch.full_like(log_q, 1 / n_draws)
        # Any other model may have hundreds of latents, which no few weights could correct.
        if reweigh and self.network is not None:
            scored = x.new_tensor(~was_set[:, : x.shape[1]])
            log_weights = self._log_joint(known, z, 1, scored) - log_q
            evidence, weights = log_weights.logsumexp(1), flattened(log_weights)
        if partial.any():
            own = was_set[partial.cpu().numpy()]
            evidence[partial], draws[partial] = self._integrated(
                x[partial], max(n_draws, N_PARTICLES // 2), noise[partial], own, n_draws
            )
            weights[partial] = 1 / n_draws
        weights = weights * evidence.view(n_rows, -1).softmax(1).view(-1, 1)
        return draws.view(n_rows, -1, draws.shape[2]), weights.view(n_rows, -1)

    def partial_evidence(self, x: Tensor, seed: int, intervened: NDArray) -> Tensor:
        """Estimate log p(x) for rows with missing values, which the posterior cannot read."""
        noise = KeyedNoise.of_rows(pad(x, (0, self.n_hidden), value=torch.nan), seed)
        rows, own = self._with_classes(x, noise)
        evidence, _ = self._integrated(rows, N_PARTICLES, own, self._was_set(x, intervened))
        return evidence.view(len(x), -1).logsumexp(1)

    def _integrated(
        self, x: Tensor, n_particles: int, noise: Noise, was_set: NDArray, n_draws: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the evidence of rows with their classes, and draws of all that is unknown."""
        if (network := self.network) is None:
            model, scored = cast(SplitModel, self.model), x.new_tensor(~was_set[:, : x.shape[1]])
            n_particles = max(n_draws, n_particles // _COMPLETION_COST)
            draws, log_weights = complete(model, self.posterior, x, scored, n_particles, noise)
            evidence = log_weights.logsumexp(1) - math.log(log_weights.shape[1])
            return evidence, resample(draws, log_weights.softmax(1), max(n_draws, 1), noise)
        rows = pad(x, (0, self.posterior.n_latent), value=torch.nan)
        answer = condition(network, rows, n_particles, noise, n_draws=n_draws, intervened=was_set)
        terms = network.log_prob(rows.nan_to_num(0)).masked_fill(rows.isnan(), 0)
        terms = terms.where(answer.terms.isnan(), answer.terms) * x.new_tensor(~was_set)
        return terms.sum(1), answer.draws

    def _was_set(self, x: Tensor, intervened: NDArray | None) -> NDArray:
        """Return a mask over all nodes, for each row and combination of classes."""
        mask = np.zeros(x.shape, bool) if intervened is None else intervened
        return np.pad(mask, ((0, 0), (0, self.n_hidden))).repeat(len(self.combinations), 0)

    def _with_classes(self, x: Tensor, noise: Noise) -> tuple[Tensor, Noise]:
        """Repeat each row, and its noise, once for each combination of classes."""
        if not self.classes:
            return x, noise
        rows = torch.arange(len(x), device=x.device).repeat_interleave(len(self.combinations))
        return torch.cat([x[rows], self.combinations.repeat(len(x), 1)], 1), noise[rows]

    def _log_joint(
        self, x: Tensor, z: Tensor, weight: Tensor | float, scored: Tensor | None
    ) -> Tensor:
        likelihood, prior = self.model.log_prob(x, z.flatten(0, 1))
        if scored is not None:
            likelihood = likelihood * scored.repeat_interleave(z.shape[1], 0)
        return (likelihood.sum(1) + (prior * weight).sum(1)).view(z.shape[:2])

    def begin_epoch(self, epoch: int) -> bool:
        is_warming = epoch < self.warmup_epochs and any(self.warm)
        self.weight.fill_(1)
        if is_warming:
            self.weight[list(self.warm)] = (epoch + 1) / (self.warmup_epochs + 1)
        return is_warming
