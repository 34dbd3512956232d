"""What a linear network's fit is worth: standard errors, and each latent's gain on held-out rows.

Every parameter moves the covariance by a matrix ``u v' + v u'``. With W the inverse covariance of a
row's known columns, the row's score is ``(u'Wx)(v'Wx) - u'Wv``, and its expected information about
two parameters ``(u'Wu*)(v'Wv*) + (u'Wv*)(v'Wu*)``. The delta method does the rest.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.fitting._covariance import Gaussian
from sklearn_grf.fitting._linear_gaussian import LinearNetwork
from sklearn_grf.graph import Structure

# A direction with less than this share of the greatest information is one that the data leave
# open, and a quantity with more than this share of its gradient there is not identified.
_NO_INFORMATION, _LEAK = 1e-9, 1e-3
# With missing values, the information is averaged over the patterns of this many rows.
_PATTERN_ROWS = 200
_N_FOLDS = 5


class Estimates:
    """A linear network at given parameters, with the sampling covariance of functions of them.

    Parameters
    ----------
    network : LinearNetwork
    parameters : ndarray
    columns : Gaussian
        The rows.
    group : ndarray of int, optional
        If given, errors are the sandwich's, which needs only that groups are independent.
    """

    def __init__(
        self, network: LinearNetwork, parameters: NDArray, columns: Gaussian, group: NDArray | None
    ):
        self.network, self.weights = network, parameters[: -network.size]
        root = np.linalg.inv(network.whitener(parameters))
        covariance, effects = root @ root.T, root * np.exp(-parameters[-network.size :])
        self.variances, self.noise = covariance.diagonal(), np.exp(2 * parameters[-network.size :])
        u = np.hstack([effects[:, network.children], root])
        v = np.hstack([covariance[:, network.parents], root])
        self._log_sd_slopes = u * v / self.variances[:, None]

        def terms(known: NDArray) -> tuple[NDArray, NDArray, NDArray]:
            seen = np.flatnonzero(known)
            factor = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(seen, seen)]))
            return factor, factor @ u[seen], factor @ v[seen]

        patterns, code = np.unique(~columns.missing, axis=0, return_inverse=True)
        shares = np.bincount(code[:_PATTERN_ROWS], columns.weight[:_PATTERN_ROWS], len(patterns))
        information = np.zeros((len(parameters),) * 2)
        for known, share in zip(patterns[shares > 0], shares[shares > 0], strict=True):
            _, a, b = terms(known)
            information += share * ((a.T @ a) * (b.T @ b) + (a.T @ b) * (b.T @ a))
        information *= columns.weight.sum() / shares.sum()
        unit = 1 / np.sqrt(information.diagonal() + 1e-12)
        values, vectors = np.linalg.eigh(information * np.outer(unit, unit))
        is_open = values < _NO_INFORMATION * values[-1]
        self._unit, self._open = unit, vectors[:, is_open]
        self._root = unit[:, None] * vectors[:, ~is_open] / np.sqrt(values[~is_open])
        if group is not None:
            scores = np.zeros((group.max() + 1, len(parameters)))
            for number, known in enumerate(patterns):
                (factor, a, b), rows = terms(known), np.flatnonzero(code == number)
                x = columns.x[np.ix_(rows, known)] @ factor.T
                own = (x @ a) * (x @ b) - (a * b).sum(axis=0)
                np.add.at(scores, group[rows], own * columns.weight[rows, None])
            values, vectors = np.linalg.eigh((scores @ self._root).T @ (scores @ self._root))
            self._root = self._root @ vectors * np.sqrt(values.clip(0))

    def standardized(self) -> tuple[NDArray, NDArray]:
        """Return each edge's weight between nodes of variance 1, and its standard error."""
        return self._rescaled(np.sqrt(self.variances), self._log_sd_slopes)

    def anchored(self, anchors: Mapping[int, int], scale: NDArray) -> tuple[NDArray, NDArray]:
        """Do the same in the columns' own units, with each latent in those of its anchor."""
        network, size = self.network, self.network.size
        sizes, slopes = np.ones(size), np.zeros(self._log_sd_slopes.shape)
        sizes[: len(scale)] = 1 / scale
        for latent in anchors:
            node, factor = latent, 1.0
            while node in anchors:
                edge = np.argmax((network.parents == node) & (network.children == anchors[node]))
                node, factor = anchors[node], factor * (self.weights[edge] or 1e-300)
                slopes[latent, edge] = -1 / (self.weights[edge] or 1e-300)
            sizes[latent] = sizes[node] / factor
        return self._rescaled(sizes, slopes)

    def _rescaled(self, sizes: NDArray, log_slopes: NDArray) -> tuple[NDArray, NDArray]:
        parents, children = self.network.parents, self.network.children
        ratio = sizes[parents] / sizes[children]
        slopes = np.eye(len(ratio), log_slopes.shape[1])
        slopes += self.weights[:, None] * (log_slopes[parents] - log_slopes[children])
        slopes[np.abs(slopes) < 1e-12] = 0
        scaled = slopes * self._unit
        leak = np.linalg.norm(scaled @ self._open, axis=1)
        errors = np.abs(ratio) * np.linalg.norm(slopes @ self._root, axis=1)
        errors[leak > _LEAK * np.linalg.norm(scaled, axis=1)] = np.inf
        return self.weights * ratio, errors


class Folds(NamedTuple):
    """A linear network, with the moments that cross-validate it.

    Attributes
    ----------
    structure : Structure
    parameters : ndarray
    moments : ndarray of shape (n_folds, n_columns + 1, n_columns + 1)
        Each fold's sums of products of the columns, after a column of ones.
    """

    structure: Structure
    parameters: NDArray
    moments: NDArray

    @classmethod
    def of(
        cls, structure: Structure, parameters: NDArray, columns: Gaussian, group: NDArray
    ) -> "Folds":
        """Split the rows by their groups."""
        moments = []
        for fold in np.unique(group % _N_FOLDS):
            rows = np.flatnonzero(group % _N_FOLDS == fold)
            own = np.pad(columns.second_moments(rows), (1, 0))
            own[0, 0] = columns.weight[rows].sum()
            own[0, 1:] = own[1:, 0] = columns.weight[rows] @ columns.x[rows]
            moments.append(own)
        return cls(structure, parameters, np.array(moments))

    def gains(self) -> NDArray:
        """Return what each latent adds to the held-out log-likelihood, in nats per row.

        The network is fitted again without the latent, whose children then read its parents.
        """
        parents, size = self.structure.parents, self.structure.n_nodes
        edges = [(node, parent) for node, own in enumerate(parents) for parent in own]
        weights, log_scales = (
            dict(zip(edges, self.parameters, strict=False)),
            self.parameters[-size:],
        )
        losses = []
        for latent in range(self.moments.shape[1] - 1, size):
            kept = [node for node in range(size) if node != latent]
            inputs = [
                sorted({*own, *parents[latent] * (latent in own)} - {latent})
                for own in map(parents.__getitem__, kept)
            ]
            start = [
                weights.get((i, j), 0) + weights.get((i, latent), 0) * weights.get((latent, j), 0)
                for i, own in zip(kept, inputs, strict=True)
                for j in own
            ]
            renumbered = [[j - (j > latent) for j in own] for own in inputs]
            losses.append(self._loss(renumbered, np.append(start, log_scales[kept].clip(-1))))
        return np.array(losses) - self._loss(list(map(list, parents)), self.parameters)

    def _loss(self, parents: list[list[int]], start: NDArray) -> float:
        total = 0.0
        for held_out in self.moments:
            rest = self.moments.sum(axis=0) - held_out
            centred = np.column_stack([-rest[0, 1:] / rest[0, 0], np.eye(len(rest) - 1)])
            train, test = (
                LinearNetwork(parents, centred @ own @ centred.T / own[0, 0], own[0, 0])
                for own in (rest, held_out)
            )
            total += held_out[0, 0] * test.deviance(train.fit(start))[0]
        return total / self.moments[:, 0, 0].sum()
