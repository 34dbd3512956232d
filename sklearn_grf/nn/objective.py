"""What the training loop asks of a model."""

import copy
from collections.abc import Callable
from typing import Self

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
    recipe : Recipe
        How the model trains best.
    noise : Noise
        The source of a Monte Carlo loss, which the loop sets.
    is_blank : bool
        Whether a part has had neither a closed-form start nor any training.
    """

    recipe: Recipe
    noise: Noise = FreshNoise(0)
    is_blank = False

    def resume(self) -> None:
        """Prepare a trained model for more training."""

    def begin_epoch(self, epoch: int) -> bool:
        """Prepare for an epoch, counted from 0; return whether a warm-up is still under way."""
        return False

    def copy_terms(self, source: Self, chosen: Tensor) -> None:
        """Take the weights behind the `chosen` terms from a copy of this model."""
        if chosen.any():
            self.load_state_dict(source.state_dict())

    def retire(self, finished: Tensor, losses: Tensor) -> Tensor:
        """Offer to stop computing the `finished` terms; return those that now stay at `losses`."""
        return torch.zeros_like(finished)

    def conclude(self, held_out_losses: Callable[[], Tensor] | None) -> None:
        """Finish training, given a way to measure the model on held-out rows, if there are any."""


class Refinement(Objective):
    """An objective whose training is undone unless held-out rows gain on an earlier fit."""

    _earlier: dict[str, Tensor] | None = None

    def resume(self) -> None:
        self._earlier = None if self.is_blank else copy.deepcopy(self.state_dict())
        for flow in self.modules():
            if isinstance(flow, NodewiseFlow):
                flow.set_share(1.0)

    def conclude(self, held_out_losses: Callable[[], Tensor] | None) -> None:
        if self._earlier is not None and held_out_losses is not None:
            trained, losses = copy.deepcopy(self.state_dict()), held_out_losses()
            self.load_state_dict(self._earlier)
            if merit(held_out_losses() - losses) > 0:
                self.load_state_dict(trained)
        self._earlier, self.is_blank = None, False
        for flow in self.modules():
            if isinstance(flow, Flow):
                flow.finalize()


def merit(gains: Tensor) -> Tensor:
    """Return each term's mean gain on held-out rows, less what luck would often give."""
    n_rows = len(gains)
    n_errors = 0.5 + (6 / n_rows) ** 2  # a handful of rows hardly shows its own spread
    doubt = n_errors * (gains.std(0, correction=0) + 1 / n_rows) / n_rows**0.5 + 1.5 / n_rows
    return (gains.mean(0) - doubt).nan_to_num(-torch.inf)
