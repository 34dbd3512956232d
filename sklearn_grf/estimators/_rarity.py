"""How unusual each value is, given its parents."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.estimators._base import to_numpy
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes import Conditional
from sklearn_grf.nn.uncertainty import Doubt, Uncertainty
from sklearn_grf.table import Table

# In a column of few values, one that lies this many standard deviations from its bin's is new.
_OFF_LEVEL = 0.1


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
    log_slope, limit = torch.zeros_like(x), torch.ones_like(x)
    for j, column in enumerate(table.columns):
        if column and column.squeeze:
            log_slope[:, j] = x.new_tensor(column.squeeze.log_slope(numbers[:, j]))
        if column and column.shares is not None:
            axis, value = flow.axes.axes[j], to_numpy(x[:, j])
            is_new = np.abs(value - axis.atoms[np.searchsorted(axis.edges, value)]) > _OFF_LEVEL
            limit[:, j] = x.new_tensor(np.where(is_new, 1 / (n_fitted + 1), 1))
    doubts = x.new_tensor([0, -np.inf, np.inf])[:, None, None].repeat(1, *x.shape)
    for j, own in uncertainty.items():
        doubts[..., j] = torch.stack(own.doubt(x))

    def of_nodes(given: Conditional, value: Tensor, log_slope: Tensor, *doubt: Tensor) -> Tensor:
        return given.rarity(value, log_slope, Doubt(*doubt).about(given))

    found = flow.apply_conditionals(of_nodes, x, None, tables=[log_slope, *doubts])
    return to_numpy(found.minimum(limit))
