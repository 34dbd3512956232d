"""The skorch net that trains every model."""

import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping
from skorch.dataset import get_len
from skorch.history import History
from torch import Tensor

from sklearn_grf.nn.objective import Objective
from sklearn_grf.training._batches import Batch, Rows


class StopTraining(Exception):
    """Raised by a callback when training is complete."""


class ObjectiveNet(NeuralNet):
    """Minimises the mean loss of an `Objective`, without waiting on the device for each batch."""

    @property
    def objective(self) -> Objective:
        """The module itself, also where ``module_`` is its compiled wrapper."""
        return self.module

    def get_loss(self, y_pred: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return y_pred.sum() / len(y_pred)

    def infer(self, x: dict[str, Tensor], **fit_params: Any) -> Tensor:
        return self.module_(**x)

    def run_single_epoch(
        self,
        iterator: Iterable[Batch] | None,
        training: bool,
        prefix: str,
        step_fn: Callable[..., dict[str, Tensor]],
        **fit_params: Any,
    ) -> None:
        if iterator is None:
            return
        records, losses = [], []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch, **fit_params)
            losses.append(step["loss"].detach().clone())
            self.history.record_batch(f"{prefix}_loss", losses[-1])
            self.history.record_batch(f"{prefix}_batch_size", get_len(batch[0]))
            records.append(self.history[-1]["batches"][-1])
            self.notify("on_batch_end", batch=batch, training=training, **step)
        for record, loss in zip(records, torch.stack(losses).tolist(), strict=True):
            record[f"{prefix}_loss"] = loss
        self.history.record(f"{prefix}_batch_count", len(records))

    def run(self, rows: Rows, history: History) -> None:
        """Train like `fit`, which would swallow Ctrl-C and return a half-trained model."""
        self.initialize()
        self.history.extend(history)
        self.notify("on_train_begin", X=rows, y=None)
        try:
            with suppress(StopTraining):
                self.fit_loop(rows)
        except KeyboardInterrupt as interrupt:
            if not _is_early_stop(interrupt):
                raise
        self.notify("on_train_end", X=rows, y=None)

    def _set_training(self, training: bool = True) -> None:
        if self.objective.training != training:  # skorch would walk all modules on every batch
            super()._set_training(training)


def _is_early_stop(interrupt: KeyboardInterrupt) -> bool:
    """Tell the interrupt that skorch's `EarlyStopping` raises, its way to stop, from Ctrl-C."""
    *_, (frame, _) = traceback.walk_tb(interrupt.__traceback__)
    return isinstance(frame.f_locals.get("self"), EarlyStopping)
