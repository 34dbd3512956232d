"""The best linear-Gaussian network with hidden nodes: a structural equation model.

Its likelihood needs only the columns' covariance, so it is fitted in moments. A VAE starts from it,
so that every latent begins in use and a linear table needs no training at all. Nothing here reads
the user's seed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.optimize import minimize

from sklearn_grf.fitting._covariance import Gaussian
from sklearn_grf.graph import Structure

# A categorical column enters by indicators of at most this many of its commonest categories.
_MAX_INDICATORS = 8
# Above this many nodes, the search has one start and few steps.
_MANY_NODES = 300
_N_STARTS, _FIRST_STEPS, _LAST_STEPS = 6, 100, 1000


class Coding(NamedTuple):
    """A network's nodes as numbers, in which a category is a chain of indicators.

    Attributes
    ----------
    sources : ndarray of int
        The node behind each number.
    levels : ndarray of int
        The category that a number indicates, or -1 for the node's own value.
    structure : Structure
        The graph over the numbers.
    """

    sources: NDArray
    levels: NDArray
    structure: Structure

    @classmethod
    def of(cls, structure: Structure, n_levels: Sequence[int], values: NDArray) -> "Coding":
        """Code the nodes. The first are the columns of `values`, with so many categories."""
        numbers: list[tuple[int, int]] = []
        for node in range(structure.n_nodes):
            levels = [-1]
            if node < len(n_levels) and n_levels[node] > 1:
                counts = np.bincount(np.nan_to_num(values[:, node]).astype(int), None, 2)
                levels = sorted(1 + np.argsort(-counts[1:], kind="stable")[:_MAX_INDICATORS])
            numbers += [(node, level) for level in levels]
        sources, levels_ = np.array(numbers).T
        places = np.split(np.arange(len(sources)), np.flatnonzero(np.diff(sources)) + 1)
        parents = [
            sorted([*(i for parent in own for i in places[parent]), *places[node][:rank]])
            for node, own in enumerate(structure.parents)
            for rank in range(len(places[node]))
        ]
        return cls(sources, levels_, Structure(tuple(tuple(map(int, own)) for own in parents)))

    def __call__(self, values: NDArray) -> NDArray:
        """Return the numbers of the first nodes, which are the columns of `values`."""
        own = self.sources < values.shape[1]
        x, levels = values[:, self.sources[own]], self.levels[own]
        return np.where((levels < 0) | np.isnan(x), x, x == levels)


class LinearNetwork:
    """A graph's likelihood, whose parameters are the edges' weights and the noises' log-scales.

    With ``W = diag(1 / scale) (I - B)``, all nodes have the precision ``W'W``. The gradient is
    that of the complete rows' likelihood, in expectation over the latents (Fisher's identity).

    Parameters
    ----------
    parents : sequence of sequences of int
        Those of the columns, and then of the latents.
    covariance : ndarray of shape (n_columns, n_columns)
    n_rows : float
        How many rows the covariance is worth, against the prior.
    """

    def __init__(self, parents: Sequence[Sequence[int]], covariance: NDArray, n_rows: float):
        edges = [(node, parent) for node, own in enumerate(parents) for parent in own]
        self.children, self.parents = np.array(edges, dtype=int).reshape(-1, 2).T
        self.size, self.covariance, self.n_rows = len(parents), covariance, n_rows

    def search(self) -> NDArray:
        """Return the best parameters from several fixed starts."""
        rng, is_large = np.random.default_rng(0), self.size > _MANY_NODES
        weights = 0.3 * rng.normal(size=(1 if is_large else _N_STARTS, len(self.parents)))
        starts = np.pad(weights, ((0, 0), (0, self.size)), constant_values=-0.3)
        best = min((self.fit(each, _FIRST_STEPS) for each in starts), key=lambda x: self.loss(x)[0])
        return self.fit(best, _FIRST_STEPS // 2 if is_large else _LAST_STEPS)

    def fit(self, start: NDArray, n_steps: int = _LAST_STEPS) -> NDArray:
        """Return the parameters of the nearest optimum."""
        options = {"maxiter": n_steps, "ftol": 1e-11, "gtol": 1e-6, "maxcor": 20}
        with np.errstate(all="ignore"):
            return minimize(self.loss, start, method="L-BFGS-B", jac=True, options=options).x

    def whitener(self, parameters: NDArray) -> NDArray:
        """Return the matrix that maps all nodes to their standard normal noise."""
        matrix = np.eye(self.size)
        matrix[self.children, self.parents] = -parameters[: -self.size]
        return matrix * np.exp(-parameters[-self.size :, None])

    def posterior(self, whitener: NDArray) -> tuple[NDArray, NDArray, float]:
        """Return the map from columns to the latents' mean, their covariance, and its log-size."""
        seen, hidden = np.split(whitener, [len(self.covariance)], axis=1)
        factor = cho_factor(hidden.T @ hidden, check_finite=False)
        covariance = cho_solve(factor, np.eye(hidden.shape[1]), check_finite=False)
        return -covariance @ (hidden.T @ seen), covariance, -np.log(factor[0].diagonal()).sum()

    def deviance(self, parameters: NDArray) -> tuple[float, NDArray]:
        """Return the negative log-likelihood per row, but for a constant, and its gradient."""
        whitener, log_scales = self.whitener(parameters), parameters[-self.size :]
        gain, spread, log_size = self.posterior(whitener)
        seen, hidden = np.split(whitener, [len(self.covariance)], axis=1)
        noise = seen + hidden @ gain
        pull = noise @ self.covariance
        # The covariance of each node's noise with each node.
        moments = np.hstack([pull, pull @ gain.T + hidden @ spread])
        by_weights = -moments[self.children, self.parents] * np.exp(-log_scales[self.children])
        gradient = np.append(by_weights, 1 - (moments * whitener).sum(axis=1))
        return 0.5 * (pull * noise).sum() + log_scales.sum() - log_size, gradient

    def loss(self, parameters: NDArray) -> tuple[float, NDArray]:
        """Add weak priors, which decide the latents' scales and how noise is split among nodes.

        The last term keeps each latent in use where that costs no likelihood.
        """
        try:
            value, gradient = self.deviance(parameters)
        except LinAlgError:
            value, gradient = np.nan, parameters
        weights, log_scales = np.split(parameters, [-self.size])
        influence = np.bincount(self.parents, weights**2, self.size) + 1e-6
        variances, is_hidden = np.exp(2 * log_scales), np.arange(self.size) >= len(self.covariance)
        prior = 0.5 * (influence + variances - log_scales) + 0.03 / variances
        value += (prior - is_hidden * np.log(influence)).sum() / self.n_rows
        by_weights = weights * (1 - 2 * is_hidden / influence)[self.parents]
        gradient = (
            gradient + np.append(by_weights, variances - 0.5 - 0.06 / variances) / self.n_rows
        )
        return (value, gradient) if np.isfinite(value + gradient.sum()) else (1e10, 0 * parameters)


def draw_latents(
    structure: Structure, n_levels: Sequence[int], x: NDArray, weight: NDArray, copies: int
) -> NDArray:
    """Return a standardised draw of the latents for each row of x, under the best network.

    The nodes of `structure` are the columns of x, which may have missing values, and then the
    latents. The rows are `copies` versions of a table, one after the other.
    """
    coding, rng = Coding.of(structure, n_levels, x), np.random.default_rng(0)
    columns = Gaussian(coding(x).clip(-10, 10), weight)
    network = LinearNetwork(coding.structure.parents, columns.covariance, weight.sum())
    gain, spread, _ = network.posterior(network.whitener(network.search()))
    # Draws come in antithetic pairs, so that their errors cancel in every linear statistic.
    gaussian = rng.normal(size=((copies + 1) // 2 * len(x) // copies, len(gain)))
    deviation = np.concatenate([gaussian, -gaussian])[: len(x)] @ np.linalg.cholesky(spread).T
    z = columns.completed(rng) @ gain.T + deviation
    return z / z.std(axis=0)
