"""Refuse an intervention whose answer the training rows do not determine."""

from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor

from sklearn_grf.estimators._base import Mixin
from sklearn_grf.nn.uncertainty import Uncertainty

# So many rows tell a share to within about 0.02.
_CHECKED_ROWS = 256
# Some rows always lie at the edge of the data. More than this share would decide an average.
_MAX_SHARE = 0.125


class SupportMixin(Mixin):
    """Checks of rows that an intervention has made. They hold all nodes' standardised values."""

    # Empty for a model from a file of format 1, which answers every query.
    _uncertainty: Mapping[int, Uncertainty] = MappingProxyType({})

    def _check_draws(self, do: Collection[int], rows: Tensor, draw: Callable) -> None:
        """Check drawn rows. A few that fail may do so by chance, so `draw` then gives more."""
        problem = self._find_undetermined(do, pick_rows(rows, len(rows)))
        if problem and len(rows) < _CHECKED_ROWS:
            with torch.no_grad():
                problem = self._find_undetermined(do, draw(_CHECKED_ROWS))
        if problem:
            raise ValueError(problem)

    def _check_changes(self, do: Collection[int], pairs: list[Tensor]) -> None:
        """Check parts of a table, of shape (n_rows, 2, n_nodes): each row after and before."""
        if problem := self._find_undetermined(do, *torch.cat(pairs).unbind(1)):
            raise ValueError(problem)

    def _find_undetermined(self, do: Collection[int], *rows: Tensor) -> str | None:
        """Describe the first node that `do` takes beyond the data in too many rows."""
        structure, labels = self.module_.network.structure, list(self.dag_)
        reached = set(structure.descendants(do)).difference(do).intersection(self._uncertainty)
        for node in (node for own in structure.generations for node in own if node in reached):
            share = int(self._uncertainty[node].is_undetermined(*rows).sum()) / len(rows[0])
            if share > _MAX_SHARE:
                parents = [repr(labels[j]) for j in structure.parents[node]]
                named = ", ".join(parents if len(parents) <= 6 else [*parents[:5], "..."])
                return (
                    f"The data do not determine {labels[node]!r} under this intervention. In "
                    f"{share:.0%} of the rows its parents ({named}) take values, or combinations "
                    "of values, unlike any in training, and its mechanism has not proved simple "
                    "enough to carry over to them. Stay nearer to the data, or pass "
                    "extrapolate=True to take the model's guess."
                )
        return None


def pick_rows(rows: Tensor, n_rows: int) -> Tensor:
    """Return those to check from a part of `n_rows` rows. They stand for all, however sorted."""
    if n_rows <= _CHECKED_ROWS:
        return rows
    size = -(-_CHECKED_ROWS * len(rows) // n_rows)
    return rows[np.random.default_rng(0).choice(len(rows), size, replace=False).tolist()]
