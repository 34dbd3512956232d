"""Callbacks that average the weights, keep the best ones, and show progress."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import Callback
from torch import Tensor
from tqdm.auto import tqdm

from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.training._batches import weighted
from sklearn_grf.training._net import ObjectiveNet, StopTraining

# A gradient this many times its usual size comes from a few rows, and is not to be followed.
_CLIP_RATIO = 3
# Gains that no user would notice, in nats per row: of the whole loss, and of one term.
_TOLERANCE, _TERM_TOLERANCE = 1e-3, 3e-4
# The rate falls by this factor four times within the patience, and so to about a tenth.
_DECAY = 0.6


class SeedNoise(Callback):
    """Give training fresh noise, and every validation the same, so that epochs compare."""

    def __init__(self, seed: int):
        self.seed = seed

    def on_train_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.fresh_ = FreshNoise(self.seed, net.device)

    def on_epoch_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        net.objective.noise = self.fresh_

    def on_batch_begin(self, net: ObjectiveNet, training: bool = False, **kwargs: Any) -> None:
        if not training and net.objective.noise is self.fresh_:
            net.objective.noise = FreshNoise(self.seed + 1, net.device)


class ClipGradients(Callback):
    """Limit the gradient's norm to a few times its recent size, whatever the loss's scale."""

    def on_train_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.weights_ = [p for p in net.objective.parameters() if p.requires_grad]
        self.usual_: Tensor | None = None

    def on_grad_computed(self, net: ObjectiveNet, *args: Any, **kwargs: Any) -> None:
        gradients = [p.grad for p in self.weights_ if p.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm() + 1e-12
        usual = norm if self.usual_ is None else self.usual_
        clipped = norm.minimum(_CLIP_RATIO * usual)
        torch._foreach_mul_(gradients, clipped / norm)
        self.usual_ = usual.lerp(clipped, 0.1)


class AverageWeights(Callback):
    """Hold the running average of the weights from validation until the next epoch begins.

    The average removes the noise of the last steps, as a decayed learning rate would, but at
    every epoch. It spans about the last fifth of the steps.
    """

    def on_train_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.weights_ = [p.detach() for p in net.objective.parameters() if p.requires_grad]
        self.average_ = [w.clone() for w in self.weights_]
        self.live_: list[Tensor] | None = None
        self.n_steps_ = 0

    def on_epoch_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        if self.live_ is not None:
            torch._foreach_copy_(self.weights_, self.live_)
            self.live_ = None

    def on_batch_begin(self, net: ObjectiveNet, training: bool = False, **kwargs: Any) -> None:
        if not training:
            self._hold_average()

    def on_batch_end(self, net: ObjectiveNet, training: bool = False, **kwargs: Any) -> None:
        if training:
            rate = max(5 / (5 + self.n_steps_), 0.002)
            torch._foreach_lerp_(self.average_, self.weights_, rate)
            self.n_steps_ += 1

    def on_epoch_end(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self._hold_average()

    def _hold_average(self) -> None:
        if self.live_ is None:
            self.live_ = [w.clone() for w in self.weights_]
            torch._foreach_copy_(self.weights_, self.average_)


class _Plateau:
    """Counts the epochs since each of some losses last fell by more than a tolerance."""

    def __init__(self, loss: Tensor):
        self.mark, self.waited = loss, torch.zeros_like(loss)

    def update(self, loss: Tensor, tolerance: float) -> Tensor:
        fell = loss < self.mark - tolerance
        self.mark, self.waited = loss.where(fell, self.mark), (self.waited + 1) * ~fell
        return self.waited


class KeepBest(Callback):
    """Keep each term's best weights, lower the rate on a plateau, and stop on a long one.

    A term that has stalled is frozen before the others, if its model allows.

    Parameters
    ----------
    patience : int
        The number of epochs without a worthwhile gain that ends training.
    min_epochs : int
        The number of epochs before any of them counts.
    held_out : callable, optional
        Gives the losses on the validation rows. Without them the training loss is watched.
    """

    def __init__(self, patience: int, min_epochs: int, held_out: Callable[[], Tensor] | None):
        self.patience = patience
        self.min_epochs = min_epochs
        self.held_out = held_out

    def on_train_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.best_ = copy.deepcopy(net.objective)
        self.first_ = torch.full((1,), torch.inf, device=net.device)
        if self.held_out is not None:
            self.first_ = self.held_out().mean(0).nan_to_num(torch.inf).to(net.device)
        self.least_ = self.last_ = self.first_
        self.total_plateau_, self.plateaus_ = _Plateau(self.first_.sum()), _Plateau(self.first_)
        self.frozen_ = torch.zeros_like(self.first_, dtype=torch.bool)
        self.n_epochs_, self.worst_ = 0, -torch.inf

    def on_epoch_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.warming_up_ = net.objective.begin_epoch(len(net.history) - 1)
        self.total_: Tensor | float = 0.0
        self.count_ = 0

    def on_batch_end(
        self,
        net: ObjectiveNet,
        batch: Any = None,
        training: bool = False,
        y_pred: Any = None,
        **kwargs: Any,
    ) -> None:
        if training == (self.held_out is None):
            self.total_ = self.total_ + weighted(y_pred.detach(), batch[1]).sum(
                0, dtype=torch.float64
            )
            self.count_ += len(y_pred)

    def on_epoch_end(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.last_ = torch.as_tensor(self.total_) / self.count_
        self.n_epochs_ += 1
        if not self.warming_up_:
            self.worst_ = max(self.worst_, float(self.last_.sum()))
        # Within one nat over all the rows, the longer training is the better bet.
        better = (
            self.last_.isfinite() & (self.last_ < self.least_ + 1 / self.count_) & ~self.frozen_
        )
        self.best_.copy_terms(net.objective, better)
        self.least_ = torch.where(better, self.last_.minimum(self.least_), self.least_)

        net.history.record("learning_rate", net.optimizer_.param_groups[0]["lr"])
        is_early = self.warming_up_ or self.n_epochs_ <= self.min_epochs
        tolerance = (
            -torch.inf if is_early else max(_TOLERANCE, _TERM_TOLERANCE * len(self.last_) / 3)
        )
        waited = int(self.total_plateau_.update(self.least_.sum(), tolerance))
        if waited and waited % max(1, self.patience // 4) == 0:
            for group in net.optimizer_.param_groups:
                group["lr"] *= _DECAY
        stalled = (
            self.plateaus_.update(self.least_, min(tolerance, _TERM_TOLERANCE)) >= self.patience
        )
        if not net.compile and (stalled != self.frozen_).any():  # or it would compile again
            self.frozen_ = net.objective.freeze(stalled, self.least_)

    def is_finished(self) -> bool:
        """Return whether more epochs would be wasted."""
        return bool(
            self.total_plateau_.waited >= self.patience
            or self.frozen_.all()
            or self.last_.isnan().any()
        )

    def on_train_end(self, net: ObjectiveNet, **kwargs: Any) -> None:
        if self.n_epochs_ and self._has_diverged(net.history[-1, "train_loss"]):
            warnings.warn(
                "Training diverged, so the best earlier weights were kept. Lower learning_rate.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if self.n_epochs_:
            net.objective.copy_terms(self.best_, torch.ones_like(self.least_, dtype=torch.bool))

    def _has_diverged(self, train_loss: float) -> bool:
        """Return whether the loss became NaN, or rose far and never came back below its start.

        If only the held-out rows' loss did, the model merely overfitted.
        """
        start, last = float(self.first_.sum()), float(self.last_.sum())
        rose = self.worst_ > start + 3 * len(self.first_) + 3
        return math.isnan(last) or (rose and min(last, train_loss) > start)


class StopWhenFinished(Callback):
    """End training, after all other callbacks have seen the epoch."""

    def __init__(self, keeper: KeepBest):
        self.keeper = keeper

    def on_epoch_end(self, net: ObjectiveNet, **kwargs: Any) -> None:
        if self.keeper.is_finished():
            raise StopTraining


class ShowProgress(Callback):
    """Count the epochs of a long fit on a terminal or in a notebook."""

    def on_train_begin(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.bar_ = tqdm(desc="Training", unit=" epochs", delay=2, leave=False, disable=None)

    def on_epoch_end(self, net: ObjectiveNet, **kwargs: Any) -> None:
        epoch = net.history[-1]
        self.bar_.set_postfix(loss=epoch.get("valid_loss", epoch["train_loss"]), refresh=False)
        self.bar_.update()

    def on_train_end(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.bar_.close()

    def __getstate__(self) -> dict:
        return {}  # a checkpoint pickles the callbacks, and a bar holds a stream
