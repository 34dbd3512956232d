"""What weighted rows or particles are worth."""

from typing import Any


def effective_size(weights: Any) -> Any:
    """Return Kish's ``(sum w)^2 / sum w^2``, over the last axis of an array or a tensor."""
    return weights.sum(-1) ** 2 / (weights * weights).sum(-1)
