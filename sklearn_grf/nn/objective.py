"""What the training loop and the estimators ask of a model."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from sklearn_grf.nn.flows import Flow, NodewiseFlow, Recipe
from sklearn_grf.nn.noise import FreshNoise, Noise


class Objective(nn.Module):
    """A model whose `forward` maps a batch of named tensors to losses, one row per row.

    The result has shape (n_rows, n_terms). Terms that share no weights may be kept apart, and
    each then keeps the weights of its own best epoch.

    Attributes
    ----------
    config : dict
        The arguments that build the model again.
    recipe : Recipe
        How the model trains best.
    noise : Noise
        The source of a Monte Carlo loss, which the loop sets.
    """

    config: dict[str, Any]
    recipe: Recipe
    noise: Noise = FreshNoise(0)

    @property
    def network(self) -> NodewiseFlow | None:
        """The Bayesian network over all nodes, if the model is one."""
        return None

    def flows(self) -> list[Flow]:
        """Return the flows within the model."""
        return [part for part in self.modules() if isinstance(part, Flow)]

    def begin_epoch(self, epoch: int) -> bool:
        """Prepare for an epoch, counted from 0; return whether a warm-up is still under way."""
        return False

    def copy_terms(self, source: Self, chosen: Tensor) -> None:
        """Take the weights behind the `chosen` terms from a copy of this model."""
        if chosen.any():
            self.load_state_dict(source.state_dict())

    def freeze(self, finished: Tensor, losses: Tensor) -> Tensor:
        """Offer to stop computing the `finished` terms; return those that now stay at `losses`."""
        return torch.zeros_like(finished)
