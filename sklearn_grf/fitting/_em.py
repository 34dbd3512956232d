"""Stochastic EM (Celeux and Diebolt, 1985): draw the missing values, fit, and do so again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference import filled
from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.table import CHUNK_VALUES, Data


class Step(NamedTuple):
    """An M step: a fit to the first `n_rows` completed rows, or to all."""

    fit: Callable[[Data], NodewiseFlow]
    n_rows: int | None = None


def stochastic_em(
    data: Data, steps: Sequence[Step], seed: int, first: NDArray | None = None
) -> Data:
    """Return the rows, completed under the last of the steps' networks.

    `first` has first guesses for some of the missing values.
    """
    completed = hot_deck(data if first is None else data.with_values(first), seed)
    for number, step in enumerate(steps):
        network = step.fit(completed[: step.n_rows])
        n_rows = steps[number + 1].n_rows if steps[number + 1 :] else None
        completed = draw_missing(network, data[:n_rows], seed + number)
    return completed


def draw_missing(network: NodewiseFlow, data: Data, seed: int) -> Data:
    """Return the rows with one draw for each missing value. Further nodes are hidden."""
    rows, values = np.flatnonzero(~data.observed.all(axis=1)), data.values.copy()
    if not len(rows):
        return data
    device, n_nodes = network.axes.bounds.device, network.structure.n_nodes
    hidden, noise = ((0, 0), (0, n_nodes - values.shape[1])), FreshNoise(seed, device)
    for part in np.array_split(rows, len(rows) * n_nodes // CHUNK_VALUES + 1):
        x = torch.tensor(np.pad(values[part], hidden, constant_values=np.nan), device=device)
        drawn = filled(network.eval(), x, noise, np.pad(data.intervened[part], hidden))
        values[part] = drawn[:, : values.shape[1]].cpu().numpy()
    return data.with_values(values)


def hot_deck(data: Data, seed: int) -> Data:
    """Take each missing value from another row, which serves until there is a model."""
    rng, values = np.random.default_rng(seed), data.values.copy()
    column: NDArray
    for column, known in zip(values.T, data.observed.T, strict=True):
        if not known.all():
            column[~known] = rng.choice(column[known] if known.any() else [0], (~known).sum())
    return data.with_values(values)
