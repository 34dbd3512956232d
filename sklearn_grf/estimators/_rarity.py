"""How unusual each value is, given its parents."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.estimators._base import to_numpy
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.uncertainty import Uncertainty
from sklearn_grf.table import Table

# In a column of few values, one that lies this many standard deviations from its bin's is new.
_OFF_LEVEL = 0.1
# Keeps a variance within float32.
_MAX_VARIANCE = 1e30


def rarity(
    flow: NodewiseFlow,
    table: Table,
    uncertainty: Mapping[int, Uncertainty],
    n_fitted: float,
    x: Tensor,
    numbers: NDArray,
) -> NDArray:
    """Return `Conditional.rarity` for complete rows x, whose raw numbers are given too.

    Encoding hides two kinds of rare value: it puts those on the way to a sentinel beside the
    others, and those between a few levels into the levels' bins.
    """
    log_slope, variance, limit = torch.zeros_like(x), torch.zeros_like(x), torch.ones_like(x)
    for j, column in enumerate(table.columns):
        if column and column.squeeze:
            log_slope[:, j] = x.new_tensor(column.squeeze.log_slope(numbers[:, j]))
        if column and column.shares is not None:
            axis, value = flow.axes.axes[j], to_numpy(x[:, j])
            is_new = np.abs(value - axis.atoms[np.searchsorted(axis.edges, value)]) > _OFF_LEVEL
            limit[:, j] = x.new_tensor(np.where(is_new, 1 / (n_fitted + 1), 1))
    for j, own in uncertainty.items():
        variance[:, j] = own.excess_variance(x).clamp(max=_MAX_VARIANCE).to(x)
    tables = [log_slope, variance]
    found = flow.apply_conditionals(lambda given, *own: given.rarity(*own), x, None, tables=tables)
    return to_numpy(found.minimum(limit))
