"""Describe a network with hidden nodes in the terms of a structural equation model.

An edge's loading is the standardised coefficient in the regression of the child on its parents, in
the columns' own units. If no edge bends, it is estimated by maximum likelihood. Otherwise, and
wherever the linear likelihood leaves it open, it comes from posterior draws of the latents.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_grf.fitting._covariance import Gaussian
from sklearn_grf.fitting._linear_gaussian import Coding, LinearNetwork
from sklearn_grf.fitting._linear_inference import Estimates, Folds
from sklearn_grf.graph import Structure
from sklearn_grf.table import Data

# Errors cost the cube of the number of edges and nodes, and gains a fit for each latent and fold.
_MAX_PARAMETERS, _MAX_GAIN_NODES = 1500, 200
# Estimates keep a trace of the start's prior, which holds a noise's variance above zero.
_PRIOR_SHARE = 0.003
# A parent's effect may bend at these quantiles, if the node has at most so many parents. Up to a
# smaller number, their products count too.
_KNOTS, _MAX_BENT, _MAX_FACTORS = (0.1, 0.3, 0.5, 0.7, 0.9), 40, 6
#: An edge is bent if it explains this share of its child's variance beyond a line.
BENT = 0.05
# A small table must show so many rows' worth more, before a line no longer describes it.
_BENT_ROWS = 10
# Regressions over the draws use about this many of them, and at least two for each row.
_N_DRAWS = 20_000


class Description(NamedTuple):
    """A table of the edges, each node's explained share, and what `Folds` needs, if it applies."""

    edges: pd.DataFrame
    explained: NDArray
    folds: Folds | None


def describe_network(
    structure: Structure,
    categories: Sequence[list | None],
    labels: Sequence,
    data: Data,
    standardized: Data,
    draws: NDArray,
    anchors: Mapping[int, int],
    is_linear: bool,
) -> Description:
    """Describe a fitted network.

    Parameters
    ----------
    structure : Structure
        Over the columns, the hidden classes and the continuous latents, in that order.
    categories, labels : sequence
        Those of each node.
    data, standardized : Data
        Canonical rows, raw and on the model's own scales.
    draws : ndarray of shape (n_first_rows, n_draws, n_nodes)
        From the posterior, with the columns raw.
    anchors : dict
        From each latent to the child that it rises with.
    is_linear : bool
        Whether the model is linear in the raw columns.
    """
    n_columns, flat = data.values.shape[1], draws[:, : max(2, _N_DRAWS // len(draws))]
    n_draws, flat = flat.shape[1], flat.reshape(-1, structure.n_nodes)
    coding = Coding.of(structure, [len(own or ()) for own in categories], flat)
    natural = np.pad(
        data.natural[: len(draws)],
        ((0, 0), (0, flat.shape[1] - n_columns)),
        "constant",
        constant_values=True,
    )
    weight = (data.weight[: len(draws), None] * natural).repeat(n_draws, axis=0) / n_draws
    drawn = Gaussian(coding(flat), data.weight[: len(draws)].repeat(n_draws))
    loading, bend, explained, noise = _regress(coding.structure, drawn.x, weight[:, coding.sources])

    is_linear = is_linear or bool((bend < BENT + _BENT_ROWS / len(draws)).all())
    pairs = [(j, i) for i, own in enumerate(coding.structure.parents) for j in own]
    error, coefficient, coefficient_error = np.full((3, len(pairs)), np.nan)
    rows = np.flatnonzero(data.natural.all(axis=1))
    folds, plain = None, data[rows]

    def fit_line(values: NDArray) -> tuple[LinearNetwork, NDArray, Gaussian]:
        columns, n_rows = Gaussian(coding(values), plain.weight), plain.weight.sum() / _PRIOR_SHARE
        network = LinearNetwork(coding.structure.parents, columns.covariance, n_rows)
        return network, network.fit(np.append(loading, 0.5 * np.log(noise.clip(0.01)))), columns

    is_small = len(pairs) + len(coding.sources) <= _MAX_PARAMETERS
    if is_small and not any(categories[n_columns:]) and len(np.unique(plain.group)) > 2:
        network, parameters, columns = fit_line(plain.values)
        group = plain.dense_group
        estimates = Estimates(
            network, parameters, columns, None if is_linear and not plain.is_grouped else group
        )
        place = np.searchsorted(coding.sources, np.arange(structure.n_nodes)).tolist()
        best, error = estimates.standardized()
        if is_linear:
            own = {place[latent]: place[child] for latent, child in anchors.items()}
            coefficient, coefficient_error = estimates.anchored(own, columns.scale)
            coefficient[np.isinf(coefficient_error)] = np.nan
            loading = np.where(np.isinf(error), loading, best)
            is_open = np.bincount(network.children, np.isinf(error), network.size) > 0
            explained = np.where(is_open, explained, 1 - estimates.noise / estimates.variances)
        else:
            error *= np.sqrt(len(data) / len(draws))
        if network.size <= _MAX_GAIN_NODES:
            if not is_linear:  # a skewed column hides its latent from a line, unless it is warped
                _, parameters, columns = fit_line(standardized.values[rows])
            folds = Folds.of(coding.structure, parameters, columns, group)

    names = [
        labels[j] if level < 0 else f"{labels[j]}={(categories[j] or [])[level]}"
        for j, level in zip(coding.sources, coding.levels, strict=True)
    ]
    edges = pd.DataFrame(
        {
            "parent": pd.Series([names[j] for j, _ in pairs], dtype=object),
            "child": pd.Series([names[i] for _, i in pairs], dtype=object),
            "loading": loading,
            "std_error": error,
            "nonlinearity": bend,
            "coefficient": coefficient,
            "coefficient_error": coefficient_error,
        }
    )
    is_edge = [coding.sources[j] != coding.sources[i] for j, i in pairs]
    # The later indicators of a category read the earlier ones, which explains nothing.
    is_single = np.bincount(coding.sources) == 1
    by_node = np.where(is_single, np.bincount(coding.sources, explained), np.nan)
    return Description(edges[is_edge].reset_index(drop=True), by_node.clip(0, 1), folds)


def _regress(structure: Structure, x: NDArray, weight: NDArray) -> tuple[NDArray, ...]:
    """Regress each standardised node on its parents, by a line and by a curve.

    Return each edge's slope, and the share of its child's variance that its bends and products
    explain. Then each node's share that the curve explains, and that the line leaves.
    """

    @lru_cache(maxsize=1)
    def design(parents: tuple[int, ...]) -> tuple[NDArray, list[tuple[int, ...]]]:
        parts: list[tuple[NDArray, tuple[int, ...]]]
        parts = [(np.ones(len(x)), ()), *((x[:, j], ()) for j in parents)]
        for j in parents if len(parents) <= _MAX_BENT else ():
            knots = np.unique(np.quantile(x[:, j], _KNOTS, method="nearest"))
            inner = knots[(x[:, j].min() < knots) & (knots < x[:, j].max())]
            parts += [((x[:, j] - knot).clip(0), (j,)) for knot in inner]
        for j, k in combinations(parents if len(parents) <= _MAX_FACTORS else (), 2):
            parts.append((x[:, j] * x[:, k], (j, k)))
        return np.array([own for own, _ in parts]), [owners for _, owners in parts]

    @lru_cache(maxsize=1)
    def products(parents: tuple[int, ...], own: bytes) -> tuple[NDArray, NDArray, NDArray]:
        weighted = design(parents)[0] * np.frombuffer(own)
        gram = weighted @ design(parents)[0].T + 1e-9 * np.eye(len(weighted))
        return weighted, gram, np.linalg.inv(gram)

    slopes, bends, explained, noise = [], [], [], []
    for y, own, parents in zip(x.T, weight.T, structure.parents, strict=True):
        n_rows = max(own.sum(), 1e-12)
        weighted, gram, inverse = products(parents, (own / n_rows).tobytes())
        moment, square, size = weighted @ y, own @ y**2 / n_rows, 1 + len(parents)
        line, curve = np.linalg.solve(gram[:size, :size], moment[:size]), inverse @ moment
        variance, rest = max(square - moment[0] ** 2, 1e-12), square - curve @ moment
        # Each coefficient explains about this much by chance.
        chance = rest / max(n_rows - len(curve), 1)
        for j in parents:
            at = np.flatnonzero([j in owners for owners in design(parents)[1]])
            gain = curve[at] @ np.linalg.solve(inverse[np.ix_(at, at)], curve[at])
            bends.append(
                max(gain - chance * len(at), 0) / variance if len(parents) <= _MAX_BENT else np.nan
            )
        slopes += list(line[1:])
        explained.append((1 - (rest + chance * (len(curve) - 1)) / variance) * bool(parents))
        noise.append(square - line @ moment[:size])
    return np.array(slopes), np.array(bends), np.array(explained), np.array(noise)
