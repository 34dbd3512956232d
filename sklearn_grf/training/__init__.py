"""The one training loop, on skorch."""

from sklearn_grf.training._loop import Settings, Trainer, Validation

__all__ = ["Settings", "Trainer", "Validation"]
