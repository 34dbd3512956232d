"""The skorch net that trains every model."""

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
from sklearn_grf.training._batches import Batch, Rows, weighted


class StopTraining(Exception):
    """Raised by a callback when training is complete."""


class ObjectiveNet(NeuralNet):
    """Minimises the mean loss of an `Objective`, without waiting on the device for each batch."""

    @property
    def objective(self) -> Objective:
        """The module itself, also where ``module_`` is its compiled wrapper."""
        return self.module

    def get_loss(self, y_pred: Tensor, y_true: Tensor | None, *args: Any, **kwargs: Any) -> Tensor:
        return weighted(y_pred, y_true).sum() / len(y_pred)

    def infer(self, x: dict[str, Tensor], **fit_params: Any) -> Tensor:
        # Validation keeps what it prepares, and a CUDA graph would overwrite that.
        return (self.module_ if self.objective.training else self.objective)(**x)

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        getattr(self, method_name)(self, **cb_kwargs)
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **cb_kwargs)
            except KeyboardInterrupt:
                if isinstance(callback, EarlyStopping):  # its way to stop, and no Ctrl-C
                    raise StopTraining from None
                raise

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
        for group in self.optimizer_.param_groups:
            group["initial_lr"] = group["lr"]  # a scheduler that goes on from a history needs it
        self.notify("on_train_begin", X=rows, y=None)
        with suppress(StopTraining):
            self.fit_loop(rows)
        self.notify("on_train_end", X=rows, y=None)
        self.optimizer_.state.clear()  # a scheduler would keep it, and so hold on to the device

    def _set_training(self, training: bool = True) -> None:
        if self.objective.training != training:  # skorch would walk all modules on every batch
            super()._set_training(training)
