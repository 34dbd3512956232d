"""Turn a model, its rows and the user's settings into one run of the net."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from skorch.helper import predefined_split
from skorch.history import History
from torch import Generator, Tensor

from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.nn.objective import Objective
from sklearn_grf.training._batches import Batches, Rows, weighted
from sklearn_grf.training._callbacks import (
    AverageWeights,
    ClipGradients,
    KeepBest,
    SeedNoise,
    ShowProgress,
    StopWhenFinished,
)
from sklearn_grf.training._net import ObjectiveNet

# The training rows that a recipe is meant for.
_RECIPE_ROWS = 9000


@dataclass(frozen=True)
class Settings:
    """The estimators' training parameters. None stands for a choice by model and data size."""

    max_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    validation_fraction: float | None = None
    patience: int | None = None
    callbacks: list | None = None
    device: str = "cpu"
    compile: bool = False
    verbose: int = 1


@dataclass(frozen=True)
class Validation:
    """The held-out rows of a run, on which models can be compared afterwards."""

    batches: Batches
    group: NDArray
    seed: int

    @torch.no_grad()
    def losses(self, objective: Objective) -> Tensor:
        """Return each group's losses, on the CPU, scaled so that their mean is that of the rows."""
        objective.eval().noise = FreshNoise(self.seed, next(objective.parameters()).device)
        rows = torch.cat([weighted(objective(**x), weight) for x, weight in self.batches]).cpu()
        del objective.noise  # its generator belongs to the device
        group = torch.from_numpy(np.unique(self.group, return_inverse=True)[1])
        totals = rows.new_zeros(int(group.max()) + 1, rows.shape[1], dtype=torch.float64)
        return totals.index_add_(0, group, rows.double()) * (len(totals) / len(rows))


@dataclass
class Trainer:
    """Trains models under the user's settings, and keeps the history of their epochs."""

    settings: Settings
    seed: int
    history: History = field(default_factory=History)

    def tensor(self, array: NDArray) -> Tensor:
        """Return numbers or a mask in float32, on the device."""
        return torch.tensor(array, dtype=torch.float32, device=self.settings.device)

    def preliminary(self, **changes: Any) -> "Trainer":
        """Return a trainer for a first fit, which callbacks and the history do not see."""
        quiet = replace(self.settings, callbacks=None, compile=False, **changes)
        return Trainer(replace(quiet, verbose=min(quiet.verbose, 1)), self.seed)

    def run(
        self,
        objective: Objective,
        tensors: dict[str, Tensor],
        weight: NDArray,
        group: NDArray,
        min_steps: int = 0,
    ) -> Validation | None:
        """Train `objective` in place, on tensors that are on its device.

        The groups with the least numbers are held out. No plateau counts before `min_steps`.
        """
        settings, recipe = self.settings, objective.recipe
        rows = Rows(tensors, self.tensor(weight) if np.ptp(weight) else None)
        held_out, is_held_out = None, _hold_out(group, settings.validation_fraction)
        if is_held_out.any():
            mask = self.tensor(is_held_out) > 0
            rows, held_out = Rows(*rows[~mask]), Rows(*rows[mask])

        # With more rows, batches and the steps in an epoch both grow with the root of their number,
        # and fewer epochs make up for the latter.
        growth = (len(rows) / _RECIPE_ROWS) ** 0.5
        batch_size = int(settings.batch_size or max(32, recipe.batch_size * min(growth, 8)))
        patience = settings.patience or max(3, round(recipe.patience / max(1, growth)))
        max_epochs = max(1, round(recipe.max_epochs / max(growth, 0.3)))
        valid_size = max(batch_size, 4 * recipe.batch_size)
        min_epochs = 0 if settings.patience else min_steps // len(Batches(rows, batch_size))
        validation, losses = None, None
        if held_out is not None:
            validation = Validation(
                Batches(held_out, valid_size), group[is_held_out], self.seed + 1
            )
            losses = partial(validation.losses, objective)
        keeper = KeepBest(patience, min_epochs, losses)
        callbacks = [
            SeedNoise(self.seed),
            ClipGradients(),
            AverageWeights(),
            keeper,
            *([ShowProgress()] if settings.verbose == 1 else []),
            *(settings.callbacks or ()),
            StopWhenFinished(keeper),
        ]
        options = {"compile__mode": "reduce-overhead"} if "cuda" in settings.device else {}
        net = ObjectiveNet(
            objective,
            criterion=torch.nn.Identity,
            optimizer=torch.optim.AdamW,
            optimizer__fused=True,
            optimizer__betas=(0.8, 0.99),
            optimizer__weight_decay=recipe.weight_decay,
            lr=float(settings.learning_rate or recipe.learning_rate),
            max_epochs=int(max_epochs if settings.max_epochs is None else settings.max_epochs),
            batch_size=batch_size,
            iterator_train=Batches,
            iterator_train__generator=Generator().manual_seed(self.seed),
            iterator_valid=Batches,
            iterator_valid__batch_size=valid_size,
            train_split=None if held_out is None else predefined_split(held_out),
            callbacks=callbacks,
            device=settings.device,
            compile=settings.compile,
            verbose=settings.verbose > 1,
            **options,
        )
        net.run(rows, self.history)
        objective.eval().zero_grad()
        vars(objective).pop("noise", None)  # its generator belongs to the device
        self.history = net.history
        return validation


def _hold_out(group: NDArray, fraction: float | None) -> NDArray:
    """Mark a tenth of the rows, a fifth of a small table, or `fraction`, in whole groups."""
    n_rows = len(group)
    size = min(max(n_rows // 10, min(n_rows // 5, 200), 1), 20_000)
    if fraction is not None and not (size := max(round(fraction * n_rows), fraction > 0)):
        return np.zeros(n_rows, dtype=bool)
    return (group <= np.partition(group, size - 1)[size - 1]) & (group < group.max())
