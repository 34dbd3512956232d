"""Reading the models that the pictures are of."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted


def fitted(model: Any, attribute: str, expected: str) -> Any:
    """Return the fitted estimator that has `attribute`: `model`, or the density that it wraps."""
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
        for candidate in (model, getattr(model, "estimator_", None)):
            if hasattr(candidate, attribute):
                return candidate
    raise TypeError(f"This picture needs a fitted {expected}, not a {type(model).__name__}.")
