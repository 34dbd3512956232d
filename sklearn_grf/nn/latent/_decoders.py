"""Likelihoods p(x | z) from one network: Bernoulli for binary columns, and else Gaussian."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from sklearn_grf.graph import Structure, build_masks
from sklearn_grf.nn.activations import Activation
from sklearn_grf.nn.flows import Architecture, LinearLayers
from sklearn_grf.nn.masked import MaskedNetworks
from sklearn_grf.nn.nodes import Axes, Axis, Mixture, TiedMixture

# The thesis's width, or so many units for each column of a wider table.
_LEAST_WIDTH, _UNITS_PER_COLUMN = 100, 3


class Decoder(nn.Module, ABC):
    """Turns a network's outputs into each column's distribution."""

    #: The columns' parents, with the latents as context. None if the network is the user's.
    structure: Structure | None = None
    binary: Tensor
    numeric: Tensor

    def __init__(self, axes: Sequence[Axis]):
        super().__init__()
        self.axes = Axes(axes)
        is_binary = torch.tensor([axis.n_levels > 0 for axis in axes])
        self.register_buffer("binary", is_binary.nonzero()[:, 0], persistent=False)
        self.register_buffer("numeric", (~is_binary).nonzero()[:, 0], persistent=False)

    def log_prob(self, x: Tensor, z: Tensor) -> Tensor:
        """Return the columns' terms of log p(x | z)."""
        logits, mixture = self._distributions(x, z)
        ones = x[:, self.binary].clamp(max=1)
        terms = torch.empty_like(x)
        terms[:, self.binary] = -binary_cross_entropy_with_logits(logits, ones, reduction="none")
        terms[:, self.numeric] = mixture.log_prob(x[:, self.numeric].T).T
        return terms

    def initialize(self, x: Tensor, z: Tensor, weight: Tensor, **options: Any) -> None:
        """Start from rows and their latents, if the decoder has a `structure`."""

    def draw(
        self, uniform: Tensor, gaussian: Tensor, z: Tensor, known: Tensor | None = None
    ) -> Tensor:
        """Draw the columns, or only the NaNs of `known`, from two kinds of noise."""
        x = torch.zeros_like(uniform)
        # With the noise held fixed, each pass fixes one more generation.
        for _ in self.structure.generations if self.structure else range(1):
            logits, mixture = self._distributions(x, z)
            x = torch.empty_like(uniform)
            x[:, self.binary] = (uniform[:, self.binary] < logits.sigmoid()).to(x.dtype)
            position = mixture.draw(uniform[:, self.numeric].T, gaussian[:, self.numeric].T)
            x[:, self.numeric] = self.axes.project(self.numeric[:, None], position).T
            x = x if known is None else x.where(known.isnan(), known)
        return x

    @abstractmethod
    def _outputs(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return each column's logit or mean, and its log-scale, with rows on the last axis."""

    def _distributions(self, x: Tensor, z: Tensor) -> tuple[Tensor, Mixture]:
        location, log_scale = self._outputs(x, z)
        zeros = z.new_zeros(len(self.numeric), 1, 1)
        log_precision = -log_scale[self.numeric].clamp(-8, 5)
        parts = location[self.numeric], log_precision, zeros, zeros, zeros, zeros[:, 0] - 10
        if any(axis.has_bins for axis in self.axes.axes):
            return location[self.binary].T, TiedMixture(*parts, self.axes, self.numeric[:, None])
        return location[self.binary].T, Mixture(*parts)


class ModuleDecoder(Decoder):
    """A user's network as the likelihood.

    The network maps z to one output per column, a logit or a standardised mean, and may add a
    second one per column, a log-scale.
    """

    def __init__(self, network: nn.Module, axes: Sequence[Axis]):
        super().__init__(axes)
        self.network = copy.deepcopy(network).float()
        self.config = {"network": self.network, "axes": axes}
        self.log_scale = nn.Parameter(torch.zeros(len(axes)))

    def _outputs(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        outputs, n_columns = self.network(z).flatten(1).T, len(self.log_scale)
        if len(outputs) not in (n_columns, 2 * n_columns):
            raise ValueError(
                f"decoder returned {len(outputs)} values per row, but X has {n_columns} "
                f"columns. It must map {z.shape[1]} latents to {n_columns} logits or means, "
                "which as many log-scales may follow."
            )
        varying = outputs[n_columns:] if len(outputs) > n_columns else 0
        return outputs[:n_columns], self.log_scale[:, None] + varying


class MaskedDecoder(Decoder):
    """The decoder of Mouton (2023), table A.7: one network of ReLUs, masked by the graph.

    A linear regression on the parents runs beside it, so that it can start from a linear network.
    Its outputs are in units of that regression's residuals.
    """

    structure: Structure

    def __init__(
        self,
        structure: Structure,
        architecture: Architecture,
        generator: Generator,
        axes: Sequence[Axis],
    ):
        super().__init__(axes)
        widths = architecture.hidden_units or (max(_LEAST_WIDTH, _UNITS_PER_COLUMN * len(axes)),)
        sizes = Architecture(1, widths)
        self.config = {"structure": structure, "architecture": sizes, "axes": axes}
        masks = build_masks(structure, widths, parents_only=True)
        self.structure, self.line = structure, LinearLayers(structure, 1)
        self.networks = MaskedNetworks(masks, 1, Activation(_relu), generator, n_outputs=2)

    def initialize(self, x: Tensor, z: Tensor, weight: Tensor, **options: Any) -> None:
        self.line.initialize(x, z, weight > 0)

    def _outputs(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        x, z = x.T.contiguous(), z.T.contiguous()
        (line,), log_precision = self.line()
        (network,) = self.networks.unstack(self.networks.weights())
        shift, log_scale = network.given(z)(x).chunk(2)
        # The line gives a column's residual, of which the part without the column is the mean's.
        scale = (-log_precision).exp()
        mean = x - scale * line(x, z)
        # At a probability of a half, a logit's slope is 4.
        logits = 4 * mean[self.binary] - 2 + shift[self.binary]
        return (mean + scale * shift).index_copy(0, self.binary, logits), log_scale - log_precision


def _relu(x: Tensor) -> Iterator[Tensor]:
    yield x.relu()
