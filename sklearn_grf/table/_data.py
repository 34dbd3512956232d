"""The one record of training rows, which passes from the table to every fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.nn.weights import effective_size
from sklearn_grf.table._frames import column_labels
from sklearn_grf.table._repeats import find_groups, rank_rows, repeats_are_chance
from sklearn_grf.table._types import find_label

# A table of counts is spelt out to at most this many rows. More would change no fit.
_MAX_EXPANDED_ROWS = 1_000_000


@dataclass(frozen=True)
class Data:
    """Rows with their weights, their groups, and the cells that an experiment set.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        Numbers and category codes, raw or standardised, with NaN where a value is missing.
    weight : ndarray of shape (n_rows,)
        Positive. After `canonical` they sum to the effective number of rows.
    group : ndarray of int, of shape (n_rows,)
        Rows of one group are dependent, and stay on one side of every split.
    intervened : ndarray of bool, of shape (n_rows, n_columns)
        Such a cell is read by its children, but says nothing about its own mechanism.
    """

    values: NDArray
    weight: NDArray
    group: NDArray
    intervened: NDArray

    @classmethod
    def of(
        cls,
        values: NDArray,
        labels: list,
        sample_weight: Any = None,
        groups: Any = None,
        intervened: Any = None,
    ) -> "Data":
        """Check the arguments of `fit` for rows whose columns have these labels.

        Without `groups`, the group of every row is -1, which leaves them to `canonical`.
        """
        mask = check_intervened(intervened, labels, len(values))
        if (unknown := (mask & np.isnan(values)).any(axis=0)).any():
            raise ValueError(
                f"intervened marks a missing value of {labels[unknown.argmax()]!r}. Give the value "
                "that was set, or drop the row."
            )
        weight = check_weights(sample_weight, len(values))
        return cls(values, weight, _check_groups(groups, len(values)), mask)

    @classmethod
    def join(cls, *parts: "Data") -> "Data":
        """Return the rows of several records, one after the other."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | NDArray) -> "Data":
        return Data(self.values[rows], self.weight[rows], self.group[rows], self.intervened[rows])

    @property
    def observed(self) -> NDArray:
        """Where a value is known."""
        return ~np.isnan(self.values)

    @property
    def is_grouped(self) -> bool:
        """Whether any two canonical rows share a group."""
        return len(np.unique(self.group)) < len(self)

    @property
    def dense_group(self) -> NDArray:
        """The groups of canonical rows, numbered from 0 with none left out."""
        return np.unique(self.group, return_inverse=True)[1]

    @property
    def natural(self) -> NDArray:
        """Where a value came from its own mechanism.

        A column that was set in every row has no other mechanism than the experiment's.
        """
        return ~self.intervened | (self.intervened | ~self.observed).all(axis=0)

    def with_values(self, values: NDArray) -> "Data":
        """Return the same rows in another encoding."""
        return replace(self, values=values)

    def resampled(self, n_rows: int) -> "Data":
        """Return at most `n_rows` canonical rows that stand for all, for what takes no weights."""
        if not np.ptp(self.weight):
            return self[:n_rows]
        size, running = min(n_rows, 10 * len(self)), np.cumsum(self.weight)
        rows = np.searchsorted(running, (np.arange(size) + 0.5) * running[-1] / size)
        return replace(self[rows], weight=np.ones(size))

    def folds(self, n_folds: int) -> NDArray:
        """Return each canonical row's fold, which it shares with its group."""
        return self.group % n_folds

    def canonical(self, seed: int) -> "Data":
        """Return the rows in a form that depends only on what they say, and on the seed.

        Their order is random, so the first n are a fair sample. Rows of weight 0 are dropped.
        Copies of a row become one row of greater weight, so that none can leak into validation,
        while rows that are equal by chance stay apart. Groups that the table shows are found.
        All groups are numbered from 0, at random. So neither the order of the rows, nor whether
        they are repeated or have integer weights, can change a fit.
        """
        data, rng = self[self.weight > 0], np.random.default_rng(seed)
        marks = data.intervened[:, data.intervened.any(axis=0)]
        rank = rank_rows(*data.values.T, *marks.T, data.group)
        # Weights are counts if they are whole, or if they belong to the cells of a cross-table.
        is_counted = (data.weight == np.rint(data.weight)).all() or rank.max() == len(rank) - 1
        weight = np.bincount(rank, data.weight)
        count = weight.clip(min=1) if is_counted else np.bincount(rank).astype(float)
        data = data[np.unique(rank, return_index=True)[1]]

        group = find_groups(data.values) if data.group.max() < 0 else data.group
        if group is not None and not np.ptp(group):
            group = None  # a table of one group describes that group
        elif group is not None:
            group = np.where(group < 0, -1 - np.arange(len(group)), group)
        pieces = np.ones(len(data), dtype=int)
        if count.max() > 1 and repeats_are_chance(data.values, count):
            pieces = np.ceil(count * min(1, _MAX_EXPANDED_ROWS / count.sum())).astype(int)
        rows = rng.permutation(np.repeat(np.arange(len(data)), pieces))
        weight = (weight / pieces)[rows]
        weight = weight / weight.max()
        return replace(
            data[rows],
            weight=weight * effective_size(weight) / weight.sum(),
            group=np.arange(len(rows)) if group is None else _shuffled(group, rng)[rows],
        )


def check_weights(sample_weight: Any, n_rows: int) -> NDArray:
    """Return one checked weight for each row."""
    weight = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    weight = np.full(n_rows, weight) if weight.ndim == 0 else weight
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    if (bad := ~np.isfinite(weight) | (weight < 0)).any():
        raise ValueError(
            f"sample_weight must be finite and not negative, but row {bad.argmax()} has "
            f"{weight[bad][0]}. Give a row the weight 0 to leave it out."
        )
    if not weight.any():
        raise ValueError("Every sample_weight is zero. Give at least some rows a positive weight.")
    return weight


def _check_groups(groups: Any, n_rows: int) -> NDArray:
    if groups is None:
        return np.full(n_rows, -1)
    if np.shape(groups) != (n_rows,):
        raise ValueError(
            f"groups must hold one label for each of the {n_rows} rows, but has shape "
            f"{np.shape(groups)}. To group by a column, pass its values: groups=X['subject']."
        )
    group, names = pd.factorize(np.asarray(groups))
    if group.min() < 0:
        raise ValueError(f"groups has no label for row {group.argmin()}. Give it one of its own.")
    # A hash, unlike a count, is the same for a label in every chunk of a table.
    return (pd.util.hash_array(names.astype(str).astype(object)) >> 1).astype(np.int64)[group]


def check_intervened(intervened: Any, labels: list, n_rows: int) -> NDArray:
    """Return any accepted form of `intervened` as a mask."""
    mask = np.zeros((n_rows, len(labels)), dtype=bool)
    if intervened is None:
        return mask
    if (names := column_labels(intervened)) is not None:
        intervened = {name: intervened[name] for name in names}
    elif not isinstance(intervened, Mapping):
        if np.shape(intervened) != mask.shape:
            raise ValueError(
                f"intervened has shape {np.shape(intervened)}, but X has {mask.shape}. Pass a "
                "boolean table like X, or a dict from column to a mask of rows."
            )
        intervened = dict(zip(labels, np.asarray(intervened).T, strict=True))
    for name, rows in intervened.items():
        label, rows = find_label(name, labels, "intervened", "column"), np.asarray(rows)
        if rows.shape not in ((), (n_rows,)) or not pd.Series(rows.ravel()).isin([0, 1]).all():
            raise ValueError(
                f"intervened must give True or False for each of the {n_rows} rows of {label!r}: "
                "whether an experiment set the value, and not the value itself."
            )
        mask[:, labels.index(label)] = rows
    return mask


def _shuffled(group: NDArray, rng: np.random.Generator) -> NDArray:
    """Number the groups of sorted rows at random, whatever their labels were."""
    group = pd.factorize(group)[0]
    return rng.permutation(group.max() + 1)[group]
