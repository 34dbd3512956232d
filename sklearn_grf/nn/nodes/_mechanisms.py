"""The map from parents' values to distributions, for some nodes of like size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from sklearn_grf.nn.nodes._axes import Axes
from sklearn_grf.nn.nodes._conditionals import Categorical, Conditional
from sklearn_grf.nn.nodes._mixtures import Mixture, TiedMixture
from sklearn_grf.nn.nodes._terms import Term

#: Features are clipped to this many standard deviations, wherever they do not enter a line.
FEATURE_RANGE = 10.0
#: The ranges of the log-precisions of a mixture and of its components, relative to the start.
#: They bound the score of a tie that was declared continuous.
MIXTURE_PRECISION_RANGE, COMPONENT_PRECISION_RANGE = (-5.0, 6.0), (-4.0, 4.0)


class Curve(NamedTuple):
    """A weighted sum of squares and sigmoids of fixed projections of the features."""

    directions: Tensor  # (n_nodes, 3 * size, n_features): squares, soft and sharp sigmoids
    offsets: Tensor  # (n_nodes, 3 * size, 1)
    coefficients: Tensor  # (n_nodes, 1, 3 * size)

    def basis(self, features: Tensor) -> Tensor:
        """Return the basis functions, of shape (n_nodes, 3 * size, n_rows)."""
        basis = torch.baddbmm(self.offsets, self.directions, features)
        size = basis.shape[1] // 3
        if basis.requires_grad:
            return torch.cat([basis[:, :size].square(), basis[:, size:].sigmoid()], 1)
        basis[:, :size].square_()
        basis[:, size:].sigmoid_()
        return basis


class Perceptron(NamedTuple):
    """A small network per node, with a linear path beside it."""

    hidden: list[tuple[Tensor, Tensor]]
    output: Tensor
    skip: Tensor
    location_weight: Tensor | None  # lets the noise depend on what the node's terms predict
    activation: Callable[[Tensor], Tensor]

    def __call__(self, features: Tensor, location: Tensor, bias: Tensor) -> Tensor:
        x = torch.baddbmm(*self.hidden[0], features)
        if self.location_weight is not None:
            x = x.addcmul(self.location_weight, hardtanh(location, -FEATURE_RANGE, FEATURE_RANGE))
        for layer in self.hidden[1:]:
            x = torch.baddbmm(*layer, self.activation(x))
        return torch.baddbmm(bias, self.output, self.activation(x)).baddbmm_(self.skip, features)


class Tilt(NamedTuple):
    """An exponential tilt ``exp(b(parents) y)``, with b linear, that sets a mixture's moments."""

    intercept: Tensor
    slopes: Tensor
    growth: Tensor  # the log of a raw value's slope in its position, per unit of position

    def unit(self, mixture: Mixture) -> Tensor:
        """Return the size of a residual of one, in raw units but for a constant factor."""
        location = hardtanh(mixture.location, -FEATURE_RANGE / 2, FEATURE_RANGE / 2)
        return (self.growth * location - mixture.log_precision).exp()

    def __call__(self, mixture: Mixture, features: Tensor) -> Mixture:
        linear = torch.baddbmm(self.intercept, self.slopes, features).squeeze(1)
        return mixture.tilted(linear * self.unit(mixture))


class CategoricalHead(NamedTuple):
    """Reads outputs as the logits of categories."""

    n_levels: Tensor
    tail_logit: Tensor

    def __call__(self, location: Tensor, outputs: Tensor, features: Tensor) -> Conditional:
        return Categorical(outputs + location, self.n_levels, self.tail_logit)


class MixtureHead(NamedTuple):
    """Reads outputs as a mixture's location and log-precision, then its components' parameters."""

    unit: Tensor
    log_precision: Tensor
    tail_logit: Tensor
    bins: tuple[Axes, Tensor] | None
    tilt: Tilt | None

    def __call__(self, location: Tensor, outputs: Tensor, features: Tensor) -> Conditional:
        size = outputs.shape[1] // 3
        moved, scaled, logits, shift, log_precisions = outputs.split([1, 1, size, size, size], 1)
        parameters = (
            torch.addcmul(location.squeeze(1), moved.squeeze(1), self.unit),
            self.log_precision + hardtanh(scaled.squeeze(1), *MIXTURE_PRECISION_RANGE),
            logits,
            shift,
            hardtanh(log_precisions, *COMPONENT_PRECISION_RANGE),
            self.tail_logit,
        )
        mixture = TiedMixture(*parameters, *self.bins) if self.bins else Mixture(*parameters)
        return mixture if self.tilt is None else self.tilt(mixture, features)


@dataclass(frozen=True)
class Mechanisms:
    """The weights of some nodes, with the node on the first axis. What none of them uses is None.

    Parameters
    ----------
    nodes : Tensor of shape (n_nodes,)
    sources : Tensor of shape (n_nodes, n_features)
        The input that each feature reads.
    indicators : Tensor of shape (n_nodes, n_features, 3) or None
        As for `encode_features`.
    limits : pair of Tensor
        The range of each feature in training, with a margin.
    line : pair of Tensor
        The intercept and slopes of the location, or of each category's logit.
    curve : Curve or None
    terms : sequence of pairs
        For each node that has terms, its places on the first axis and those terms.
    network : Perceptron or None
    bias : Tensor of shape (n_nodes, n_outputs, 1)
    head : CategoricalHead or MixtureHead
        Turns the location and the outputs into a distribution.
    axes : Axes or None
        Given where a node has ties or bounds.
    """

    nodes: Tensor
    sources: Tensor
    indicators: Tensor | None
    limits: tuple[Tensor, ...]
    line: tuple[Tensor, Tensor]
    curve: Curve | None
    terms: Sequence[tuple[Tensor, Sequence[Term]]]
    network: Perceptron | None
    bias: Tensor
    head: CategoricalHead | MixtureHead
    axes: Axes | None

    def __call__(self, parents: Tensor, offset: Tensor | None = None) -> Conditional:
        """Return the distributions, given the inputs that `sources` lists, with rows last.

        In training, an `offset` of shape (n_nodes, n_rows) stands in for the terms: their values
        on rows that they were not fitted to.
        """
        location, outputs, clipped = self.line[0], self.bias, parents
        if parents.shape[1]:
            features = encode_features(parents, self.indicators)
            # Beyond the training range only a number's line goes on: the rest would be guessing.
            clipped = features.clamp(*self.limits)
            location = torch.baddbmm(*self.line, clipped if self.is_categorical else features)
            if self.curve:
                basis = self.curve.basis(clipped)
                location = torch.baddbmm(location, self.curve.coefficients, basis)
            if offset is not None:
                location = location + offset[:, None]
            elif self.terms:
                location, outputs = self._add_terms(location, outputs, features, clipped)
            if self.network:
                outputs = self.network(clipped, location, outputs)
        return self.head(location, outputs, clipped)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.head, CategoricalHead)

    def read(self, inputs: Tensor, offset: Tensor | None = None) -> Conditional:
        """Return the distributions, given all inputs, of shape (n_inputs + 1, n_rows)."""
        parents = inputs.index_select(0, self.sources.view(-1))
        return self(parents.view(*self.sources.shape, inputs.shape[1]), offset)

    def project(self, position: Tensor) -> Tensor:
        """Project drawn positions onto the support, which makes them values."""
        return position if self.axes is None else self.axes.project(self.nodes[:, None], position)

    def _add_terms(
        self, location: Tensor, outputs: Tensor, features: Tensor, clipped: Tensor
    ) -> tuple[Tensor, Tensor]:
        if any(term.sets_weights for _, terms in self.terms for term in terms):
            outputs = outputs.repeat(1, 1, location.shape[2])
        for places, terms in self.terms:
            for term in terms:
                rows = (features if term.extrapolates else clipped)[places].mT
                value = term(rows.flatten(0, 1)).unflatten(0, rows.shape[:2]).mT
                (outputs[:, 2:] if term.sets_weights else location)[places, : value.shape[1]] += (
                    value
                )
        return location, outputs


def encode_features(parents: Tensor, indicators: Tensor | None) -> Tensor:
    """Apply each feature's `Indicator`, from the last axis. A slope of 0 keeps the value itself."""
    if indicators is None:
        return parents
    start, stop, slope = indicators.split(1, -1)
    inside = hardtanh(torch.minimum(parents - start, stop - parents) * slope, 0, 1)
    return torch.addcmul(inside, parents, (slope == 0).to(parents.dtype))
