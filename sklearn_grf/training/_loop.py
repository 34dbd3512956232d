"""Turn a model, its rows and the user's settings into one run of the net."""

from dataclasses import dataclass

import torch
from skorch.history import History
from torch import Generator, Tensor

from sklearn_grf.nn.objective import Objective
from sklearn_grf.training._batches import Batches, Rows
from sklearn_grf.training._callbacks import (
    AverageWeights,
    ClipGradients,
    KeepBest,
    SeedNoise,
    ShowProgress,
    StopWhenFinished,
)
from sklearn_grf.training._net import ObjectiveNet

# Unused latents are a saddle, which the few short epochs of a small table would not leave.
_BLANK_STEPS = 200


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


def train(
    objective: Objective, data: dict[str, Tensor], settings: Settings, seed: int, history: History
) -> History:
    """Train `objective` in place on tensors that are on its device; return the longer history."""
    recipe, generator = objective.recipe, Generator().manual_seed(seed)
    rows, held_out = Rows(data), None
    if n_held_out := _n_held_out(len(rows), settings.validation_fraction):
        rows, held_out = rows.split(n_held_out, generator)

    # A recipe is for 10,000 rows. With more, batches and the steps in an epoch both grow with the
    # root of their number, and fewer epochs make up for the latter.
    growth = (len(rows) / 9000) ** 0.5
    batch_size = int(settings.batch_size or max(32, recipe.batch_size * min(growth, 8)))
    patience = settings.patience or max(3, round(recipe.patience / max(1, growth)))
    max_epochs = max(1, round(recipe.max_epochs / max(growth, 0.3)))
    valid_size = max(batch_size, 4 * recipe.batch_size)
    min_steps = _BLANK_STEPS if objective.is_blank and settings.patience is None else 0
    min_epochs = min_steps // len(Batches(rows, batch_size))
    valid = None if held_out is None else Batches(held_out, valid_size)
    keeper = KeepBest(patience, min_epochs, valid)
    callbacks = [
        SeedNoise(seed),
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
        iterator_train__generator=generator,
        iterator_valid=Batches,
        iterator_valid__batch_size=valid_size,
        train_split=lambda rows: (rows, held_out),
        callbacks=callbacks,
        device=settings.device,
        compile=settings.compile,
        verbose=settings.verbose > 1,
        **options,
    )
    net.run(rows, history)
    objective.eval().zero_grad()
    del objective.noise  # its generator belongs to the device
    return net.history


def _n_held_out(n_rows: int, fraction: float | None) -> int:
    if fraction is None:
        return min(max(n_rows // 10, min(n_rows // 5, 200), 1), 20_000, n_rows - 1)
    return min(max(round(fraction * n_rows), fraction > 0), n_rows - 1)
