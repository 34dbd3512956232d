"""Reading the models and tables that the pictures are of."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_grf.table import as_table, column_labels


def fitted(model: Any, attribute: str, expected: str) -> Any:
    """Return the fitted estimator that has `attribute`: `model`, or the density that it wraps."""
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
        for candidate in (model, getattr(model, "estimator_", None)):
            if hasattr(candidate, attribute):
                return candidate
    raise TypeError(f"This picture needs a fitted {expected}, not a {type(model).__name__}.")


def as_frame(X: Any) -> pd.DataFrame:
    """Return any table as a pandas frame. An array's columns are labelled by position."""
    X = as_table(X)
    if isinstance(X, pd.DataFrame):
        return X
    if column_labels(X) is None:
        return pd.DataFrame(X).infer_objects()
    # Column by column, since a direct conversion would need pyarrow.
    return pd.DataFrame({each.name: each.to_numpy() for each in nw.from_native(X).iter_columns()})
