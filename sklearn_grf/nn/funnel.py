"""A funnel: a flow that keeps a few coordinates, and models the rest given them."""

import copy
from typing import cast

import torch
from torch import Generator, Tensor

from sklearn_grf.graph import Structure, build_masks
from sklearn_grf.nn.activations import ACTIVATIONS
from sklearn_grf.nn.densities import DequantizedDensity
from sklearn_grf.nn.flows import Architecture, Flow, NodewiseFlow, Recipe
from sklearn_grf.nn.masked import MaskedNetworks
from sklearn_grf.nn.nodes import Mixture

# The output of m is scaled down, since every step in m moves the input of all the other networks.
_SHIFT_UNITS = 32
_SHIFT_RATE = 0.2

# The least share of a column's variance that factor analysis may leave to its own noise.
_MIN_NOISE = 1e-6
_MAX_SWEEPS = 100
# A row with a larger standardised value is scaled down to this before it enters the covariance.
_OUTLIER = 8.0


class Funnel(Flow):
    """A linear map to (u, v), then ``z = u + m(v)``, then the density p(z) p(v | z).

    The first two steps are bijections, so the likelihood is exact although z is all that is kept.
    The coordinates of v are independent given z. That is what makes z a summary: it is the only
    way for the model to express what they have in common.

    The linear map is not triangular, so only the sum of a row's terms has a meaning.

    Parameters
    ----------
    structure : Structure
        The parents that the linear map regresses each column on.
    architecture, generator
        As for `NodewiseFlow`, which gives p(z) p(v | z).
    n_kept : int
        The length of z.
    density : NodewiseFlow, optional
        That density, if it is built already.
    shift_units, shift_rate : int, float
        The hidden units of m for each kept coordinate, and the factor of its output.
    """

    recipe = Recipe(learning_rate=1e-2, batch_size=256, max_epochs=120, patience=12)
    centre: Tensor
    matrix: Tensor
    log_determinant: Tensor

    def __init__(
        self,
        structure: Structure,
        architecture: Architecture,
        generator: Generator,
        n_kept: int,
        density: NodewiseFlow | None = None,
        shift_units: int = _SHIFT_UNITS,
        shift_rate: float = _SHIFT_RATE,
    ):
        super().__init__(structure, architecture, generator)
        size = structure.n_nodes
        self.n_kept = n_kept
        reads_dropped = Structure((tuple(range(n_kept, size)),) * n_kept, size - n_kept)
        reads_kept = Structure(tuple(tuple(range(min(i, n_kept))) for i in range(size)))
        masks = build_masks(reads_dropped, [shift_units * n_kept], parents_only=True)
        self.shift = MaskedNetworks(masks, 1, ACTIVATIONS["tanh"], generator)
        self.density = density or NodewiseFlow(reads_kept, architecture, generator, n_components=6)
        self.config |= {"n_kept": n_kept, "density": self.density}
        self.config |= {"shift_units": shift_units, "shift_rate": shift_rate}
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("matrix", torch.eye(size))
        self.register_buffer("log_determinant", torch.zeros(()))

    def encode(self, x: Tensor) -> Tensor:
        """Return z followed by v."""
        return self._shifted((x - self.centre) @ self.matrix.T, 1)

    def decode(self, coordinates: Tensor) -> Tensor:
        """Invert `encode`."""
        linear = self._shifted(coordinates, -1)
        return torch.linalg.solve(self.matrix.T, linear, left=False) + self.centre

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        y, log_diagonal = self.density(self.encode(x))
        return y, log_diagonal + self.log_determinant / x.shape[1]

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.density.log_prob(self.encode(x)) + self.log_determinant / x.shape[1]

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Tensor:
        return self.decode(self.density.inverse(y))

    @torch.no_grad()
    def reconstruct(self, z: Tensor) -> Tensor:
        """Return the row whose kept coordinates are z, and whose others are at their mean."""
        padded = torch.nn.functional.pad(z, (0, len(self.centre) - self.n_kept))
        means = self.density.apply_conditionals(
            lambda given, value: cast(Mixture, given).mean().expand_as(value), padded, None
        )
        return self.decode(torch.cat([z, means[:, self.n_kept :]], 1))

    @torch.no_grad()
    def initialize(
        self, x: Tensor, context: Tensor | None = None, weight: Tensor | None = None
    ) -> None:
        """Start from factor analysis or from PCA, with a curve for each coordinate that needs one.

        Factor analysis is the better linear model, but its factors can miss the length of a bent
        sheet, which PCA's follow.
        """
        rows = x.cpu().double()
        rows = rows / (rows.abs().amax(1, keepdim=True) / _OUTLIER).clamp(min=1)
        covariance = rows.T.cov().view_as(self.matrix)
        self.centre.copy_(rows.mean(0))
        starts = []
        for pooled in (False, True):
            self.matrix.copy_(factor_coordinates(covariance, self.structure, self.n_kept, pooled))
            self.log_determinant.copy_(self.matrix.double().slogdet().logabsdet)
            self.density.initialize(self.encode(x))
            self.density.set_share(0.0)
            starts.append((float(self.log_prob(x).mean()), copy.deepcopy(self.state_dict())))
        self.load_state_dict(max(starts, key=lambda start: start[0])[1])

    def _shifted(self, coordinates: Tensor, sign: int) -> Tensor:
        kept, dropped = coordinates.tensor_split([self.n_kept], 1)
        (network,) = self.shift.unstack(self.shift.weights())
        shift = network.given(dropped.T)(kept.T).T  # Its masks hide the kept coordinates.
        return torch.cat([kept + sign * self.config["shift_rate"] * shift, dropped], 1)


class FunnelDensity(DequantizedDensity):
    """A funnel on values that may be tied, which keeps its start unless training gains."""

    flow: Funnel

    def components(self, x: Tensor) -> Tensor:
        """Return the kept coordinates of each row."""
        return self.flow.encode(self._spread(x, None)[0])[:, : self.flow.n_kept]

    def reconstruct(self, z: Tensor) -> Tensor:
        """Return a typical row for the kept coordinates z."""
        position = self.flow.reconstruct(z)
        return self.axes.project(self._nodes(position), position)


def factor_coordinates(
    covariance: Tensor, structure: Structure, n_factors: int, pooled: bool
) -> Tensor:
    """Fit ``x = B x + L h + noise``, with B on the graph's edges, and return a change of basis.

    Its first rows give the factors' scores, and the others what is left. Each column's noise has
    its own variance, so that the model holds probabilistic PCA in any units, or if `pooled` the
    same share of the column's. The factors and each row of B are updated in turn.
    """
    identity = torch.eye(len(covariance), dtype=covariance.dtype)
    covariance = covariance + _MIN_NOISE * identity
    unmix, noise = identity.clone(), covariance.diagonal()
    children = [(j, list(parents)) for j, parents in enumerate(structure.parents) if parents]
    for _ in range(_MAX_SWEEPS):
        whiten = unmix / noise.sqrt()[:, None]
        whitened = whiten @ covariance @ whiten.T
        values, vectors = torch.linalg.eigh(whitened)
        values, vectors = values.flip(0)[:n_factors].clamp(min=1), vectors.flip(1)[:, :n_factors]

        ratio = whitened.diagonal() - vectors.square() @ (values - 1)
        ratio = ratio.mean() if pooled else ratio
        precision = identity - (vectors * (1 - 1 / values)) @ vectors.T
        precision = precision / torch.outer(noise, noise).sqrt()
        for j, parents in children:
            gradient = precision[j] @ unmix @ covariance[:, parents] / precision[j, j]
            unmix[j, parents] -= torch.linalg.solve(covariance[parents][:, parents], gradient)
        noise, previous = (noise * ratio).clamp(min=_MIN_NOISE), noise
        if (noise / previous).log().abs().max() < 1e-4:
            break

    # The other eigenvectors would fit the sample's accidents, so any complement serves better.
    complement = torch.linalg.qr(vectors, mode="complete").Q[:, n_factors:]
    signs = vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()
    matrix = torch.cat([vectors * signs, complement], 1).T @ whiten
    return matrix / ((matrix @ covariance) * matrix).sum(1, keepdim=True).sqrt()
