"""The one training loop, on skorch."""

from sklearn_grf.training._loop import Settings, train

__all__ = ["Settings", "train"]
