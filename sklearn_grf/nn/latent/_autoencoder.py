"""A learnt joint with its posterior."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.nn.flows import NodewiseFlow, Recipe
from sklearn_grf.nn.latent._bounds import lower_bound
from sklearn_grf.nn.latent._models import LatentModel
from sklearn_grf.nn.latent._posteriors import Posterior
from sklearn_grf.nn.noise import FreshNoise, Noise
from sklearn_grf.nn.objective import Objective


class Autoencoder(Objective):
    """Maximises a lower bound on the evidence, over the joint and the posterior at once.

    Attributes
    ----------
    bound, n_draws : str, int
        As in `lower_bound`.
    warmup_epochs : int
        The number of epochs over which the weight of the `warm` latents' terms rises to 1.
    warm : sequence of bool
        For each latent.
    """

    recipe = Recipe(learning_rate=1e-2, batch_size=256, max_epochs=150, patience=10)
    weight: Tensor

    def __init__(self, model: LatentModel, posterior: Posterior):
        super().__init__()
        self.config = {"model": model, "posterior": posterior}
        self.model, self.posterior = model, posterior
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

        def log_joint(z: Tensor) -> Tensor:
            likelihood, prior = self.model.log_prob(x, z.flatten(0, 1))
            if scored is not None:
                likelihood = likelihood * scored.repeat_interleave(n_draws, 0)
            return (likelihood.sum(1) + (prior * weight).sum(1)).view(len(x), n_draws)

        return lower_bound(bound, log_joint, self.posterior, x, n_draws, noise, weight)

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows of the columns, followed by the latents."""
        return self.model.sample(n_rows, noise)

    @torch.no_grad()
    def activity(self, x: Tensor, seed: int) -> NDArray:
        """Return Var(E[z | x]) / Var(z) for each latent, over these rows."""
        noise = FreshNoise(seed, x.device)
        parts = x.split(max(1, 2**15 // x.shape[1]))
        first, second = (
            torch.cat([self.posterior.sample(part, 16, noise, antithetic=True) for part in parts])
            for _ in range(2)
        )
        # Two independent estimates of the mean covary by its variance, free of their own noise.
        means = [draws.mean(1) - draws.mean((0, 1)) for draws in (first, second)]
        return (
            ((means[0] * means[1]).mean(0) / first.var((0, 1))).clamp(0, 1).double().cpu().numpy()
        )

    def begin_epoch(self, epoch: int) -> bool:
        is_warming = epoch < self.warmup_epochs and any(self.warm)
        self.weight.fill_(1)
        if is_warming:
            self.weight[list(self.warm)] = (epoch + 1) / (self.warmup_epochs + 1)
        return is_warming
