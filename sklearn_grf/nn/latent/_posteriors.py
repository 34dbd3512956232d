"""Amortised posteriors q(z | x): flows on the inverted graph, with the columns as context."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn import normal
from sklearn_grf.nn.flows import FLOWS, Architecture, Flow, NodewiseFlow, factorises
from sklearn_grf.nn.nodes import Axis, Indicator, Mechanisms, Mixture, encode_features
from sklearn_grf.nn.noise import Noise

# A masked posterior's latent can read this many columns at their full scale.
_NARROW_CONTEXT = 32


class Draws(NamedTuple):
    """Draws of shape (n_rows, n_draws, n_latent), and their log q, summed over the latents."""

    z: Tensor
    log_q: Tensor
    #: The log-probability of any discrete choices that the gradient of z does not see.
    log_choice: Tensor | None = None


class Posterior(nn.Module, ABC):
    """A distribution of standardised latents for each row."""

    n_latent: int
    #: Whether any latent is discrete.
    has_classes = False

    @property
    def network(self) -> NodewiseFlow | None:
        """The Bayesian network of the latents given the columns, if the posterior is one."""
        return None

    @property
    def is_random(self) -> bool:
        """Whether a VAE's start leaves this posterior at its random weights."""
        return self.network is None and self.n_latent > 0

    def initialize(self, z: Tensor, x: Tensor) -> None:
        """Start from rows and their latents, where that can be done in closed form."""

    def sample(self, x: Tensor, n_draws: int, noise: Noise, antithetic: bool = False) -> Tensor:
        """Return draws with gradients. `antithetic` pairs them, which steadies their mean."""
        uniform, gaussian = self._noise(x, n_draws, noise, antithetic)
        z = self._transport(x.repeat_interleave(n_draws, 0), uniform, gaussian)
        return z.reshape(len(x), n_draws, self.n_latent)

    def draw(
        self,
        x: Tensor,
        n_draws: int,
        noise: Noise,
        path: bool = False,
        weight: Tensor | float = 1,
        antithetic: bool = False,
    ) -> Draws:
        """Return draws and their log q, in which each latent's term counts with its `weight`.

        With `path`, the gradient of log q reaches the weights only through z.
        """
        z = self.sample(x, n_draws, noise, antithetic)
        return Draws(z, self._log_q(z, x, path, weight))

    def draw_for_elbo(self, x: Tensor, n_draws: int, noise: Noise, weight: Tensor | float) -> Draws:
        """Do as `draw`, with the gradient that suits the ELBO."""
        return self.draw(x, n_draws, noise, torch.is_grad_enabled(), weight)

    @abstractmethod
    def log_prob(self, z: Tensor, x: Tensor) -> Tensor:
        """Return each latent's term of log q(z | x), for one z per row."""

    @abstractmethod
    def _transport(self, x: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        """Turn noise into one z per row."""

    def _log_q(self, z: Tensor, x: Tensor, path: bool, weight: Tensor | float) -> Tensor:
        with _frozen(self, path):
            terms = self.log_prob(z.flatten(0, 1), x.repeat_interleave(z.shape[1], 0))
        return (terms * weight).sum(1).view(z.shape[:2])

    def _noise(
        self, x: Tensor, n_draws: int, noise: Noise, antithetic: bool
    ) -> tuple[Tensor, Tensor]:
        shape = len(x), (n_draws + 1) // 2 if antithetic else n_draws, self.n_latent
        uniform, gaussian = noise.uniform(*shape, like=x), noise.normal(*shape, like=x)
        if antithetic:
            uniform = torch.cat([uniform, 1 - uniform], 1)[:, :n_draws]
            gaussian = torch.cat([gaussian, -gaussian], 1)[:, :n_draws]
        return uniform.flatten(0, 1), gaussian.flatten(0, 1)


class NodewisePosterior(Posterior):
    """Draws each latent given its parents' drawn values, with implicit gradients."""

    def __init__(self, flow: NodewiseFlow):
        super().__init__()
        self.config = {"flow": flow}
        self.flow, self.n_latent = flow, flow.structure.n_nodes
        self.has_classes = any(axis.n_levels for axis in flow.axes.axes[: self.n_latent])

    @property
    def network(self) -> NodewiseFlow:
        return self.flow

    def log_prob(self, z: Tensor, x: Tensor) -> Tensor:
        return self.flow.log_prob(z, x)

    def draw(
        self,
        x: Tensor,
        n_draws: int,
        noise: Noise,
        path: bool = False,
        weight: Tensor | float = 1,
        antithetic: bool = False,
    ) -> Draws:
        if torch.is_grad_enabled() or isinstance(weight, Tensor):
            return super().draw(x, n_draws, noise, path, weight, antithetic)
        # Without gradients, each network can run once for both the draw and its density.
        tiles = []

        def step(_: Mechanisms, given: Mixture, uniform: Tensor, gaussian: Tensor) -> Tensor:
            position = given.draw(uniform, gaussian)
            tiles.append(given.log_density(position).sum(0))
            return position

        z = self._descend(step, x, n_draws, noise, antithetic)
        return Draws(z, torch.cat(tiles).view(-1, len(x), n_draws).sum(0))

    def draw_for_elbo(self, x: Tensor, n_draws: int, noise: Noise, weight: Tensor | float) -> Draws:
        """Differentiate within each chosen component, and leave the choices to the ELBO.

        The implicit gradient moves weight between modes only through the rare draws between
        them, and so could hardly remove a bad one. One draw alone gives no baseline, though.
        """
        if n_draws == 1 or not torch.is_grad_enabled():
            return super().draw_for_elbo(x, n_draws, noise, weight)
        choices = []

        def step(part: Mechanisms, given: Mixture, uniform: Tensor, gaussian: Tensor) -> Tensor:
            position = given.draw(uniform, gaussian)
            own = given.log_density(position) if part.is_categorical else given.log_choice(uniform)
            choices.append(own.sum(0))
            return position

        z = self._descend(step, x, n_draws, noise)
        log_choice = torch.stack(choices).sum(0).view(z.shape[:2])
        return Draws(z, self._log_q(z, x, True, weight), log_choice)

    def _descend(
        self,
        step: Callable[..., Tensor],
        x: Tensor,
        n_draws: int,
        noise: Noise,
        antithetic: bool = False,
    ) -> Tensor:
        tables, context = (
            self._noise(x, n_draws, noise, antithetic),
            x.repeat_interleave(n_draws, 0),
        )
        return self.flow.descend(step, tables, context).reshape(len(x), n_draws, -1)

    def _noise(
        self, x: Tensor, n_draws: int, noise: Noise, antithetic: bool
    ) -> tuple[Tensor, Tensor]:
        uniform, gaussian = super()._noise(x, n_draws, noise, antithetic)
        if antithetic and self.has_classes:
            # Pairs hardly steady the count of a class, but strata do.
            ranks = uniform.view(len(x), n_draws, -1).argsort(1).argsort(1).flatten(0, 1)
            uniform = (
                ranks + noise.uniform(len(x), n_draws, self.n_latent, like=x).flatten(0, 1)
            ) / n_draws
        return uniform, gaussian

    def _transport(self, x: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        def step(_: Mechanisms, given: Mixture, *noise: Tensor) -> Tensor:
            position = given.draw(*noise)
            return given.reparameterize(position) if position.requires_grad else position

        return self.flow.descend(step, [uniform, gaussian], x)


class EmptyPosterior(Posterior):
    """The posterior of no latents, for a model whose hidden nodes are all summed out."""

    n_latent = 0

    def __init__(self) -> None:
        super().__init__()
        self.config: dict = {}

    def log_prob(self, z: Tensor, x: Tensor) -> Tensor:
        return z

    def _transport(self, x: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        return gaussian


class OneHot(nn.Module):
    """Turns each categorical column into indicators of all its categories but the first.

    All features then lose their `mean`, and are multiplied by `scale`.
    """

    sources: Tensor
    levels: Tensor
    mean: Tensor

    def __init__(self, axes: Sequence[Axis], mean: Tensor | None = None, scale: float = 1.0):
        super().__init__()
        self.config, self.scale = {"axes": axes, "mean": mean, "scale": scale}, scale
        self.register_buffer("mean", torch.zeros(()) if mean is None else mean, persistent=False)
        self.features = [
            (j, Indicator.of_level(level) if axis.n_levels else Indicator())
            for j, axis in enumerate(axes)
            for level in range(1, max(axis.n_levels, 2))
        ]
        sources, levels = zip(*self.features, strict=True)
        self.register_buffer("sources", torch.tensor(sources), persistent=False)
        self.register_buffer("levels", torch.tensor(levels), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        features = encode_features(x.index_select(1, self.sources).T, self.levels).T
        return (features.clamp(-50, 50) - self.mean) * self.scale

    def centred(self, x: Tensor, scale: float) -> "OneHot":
        """Return a version whose features have mean zero on these rows, and this scale."""
        return OneHot(self.config["axes"], self(x).mean(0), scale)  # type: ignore[arg-type]

    def widen(self, structure: Structure) -> Structure:
        """Return the structure whose context is this module's output."""
        size = structure.n_nodes
        places: list[list[int]] = [[i] * (i < size) for i in range(structure.n_inputs)]
        for place, (j, _) in enumerate(self.features):
            places[size + j].append(size + place)
        parents = tuple(tuple(i for p in own for i in places[p]) for own in structure.parents)
        return Structure(parents, len(self.features))


class NormalizingPosterior(Posterior):
    """Any flow from z to noise. Its draws have no gradient, so it learns from simulations only."""

    def __init__(self, flow: Flow, indicators: OneHot):
        super().__init__()
        self.config = {"flow": flow, "indicators": indicators}
        self.flow, self.indicators, self.n_latent = flow, indicators, flow.structure.n_nodes

    def log_prob(self, z: Tensor, x: Tensor) -> Tensor:
        return self.flow.log_prob(z, self.indicators(x))

    def initialize(self, z: Tensor, x: Tensor) -> None:
        self.flow.initialize(z, self.indicators(x))

    def _transport(self, x: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        return self.flow.inverse(gaussian, self.indicators(x))


class GenerativePosterior(Posterior):
    """Any flow from noise to z, as in the thesis.

    The noise of a draw is known, so no gradient needs an inversion: at fixed weights,
    ``grad_z log q = J^-T grad_noise log q``, and J is triangular.

    A `start` is a last layer, ``z_i = mean_i(parents) + sd_i(parents) y_i``: a network of
    Gaussians, which can be fitted to draws before any ELBO. It reads the parents' final values,
    which no block does, and so can follow a thin curved ridge. It has to train with the flow,
    whose blocks see too little of those values to correct it.
    """

    def __init__(self, flow: Flow, indicators: OneHot, start: NodewiseFlow | None = None):
        super().__init__()
        self.config: dict = {"flow": flow, "indicators": indicators}
        self.flow, self.indicators, self.n_latent = flow, indicators, flow.structure.n_nodes
        self.begin_at(start)

    def begin_at(self, start: NodewiseFlow | None) -> None:
        """Take a nodewise flow with one component as the last layer."""
        self.start = self.config["start"] = start

    def centre(self, x: Tensor) -> None:
        """Centre the context on some rows, and scale a wide one down.

        Adam moves every weight about equally far, so a step moves a latent by the sum of all that
        it reads. With hundreds of columns that would exceed the posterior's own spread.
        """
        width = max(sum(j >= self.n_latent for j in own) for own in self.flow.structure.parents)
        scale = (_NARROW_CONTEXT / max(width, _NARROW_CONTEXT)) ** 0.5
        self.indicators = self.config["indicators"] = self.indicators.centred(x, scale)

    def draw(
        self,
        x: Tensor,
        n_draws: int,
        noise: Noise,
        path: bool = False,
        weight: Tensor | float = 1,
        antithetic: bool = False,
    ) -> Draws:
        gaussian = self._noise(x, n_draws, noise, antithetic)[1].requires_grad_(path)
        z, log_diagonal = self._forward(gaussian, x.repeat_interleave(n_draws, 0))
        log_q = ((normal.log_density(gaussian) - log_diagonal) * weight).sum(1)
        drawn, log_q = z.reshape(len(x), n_draws, -1), log_q.view(len(x), n_draws)
        if path:
            score = self._score(gaussian, z, log_diagonal, log_q).view_as(drawn)
            log_q = log_q.detach() + (score * (drawn - drawn.detach())).sum(2)
        return Draws(drawn, log_q)

    def draw_for_elbo(self, x: Tensor, n_draws: int, noise: Noise, weight: Tensor | float) -> Draws:
        return self.draw(x, n_draws, noise, False, weight)  # the path derivative costs more here

    def log_prob(self, z: Tensor, x: Tensor) -> Tensor:
        if self.start is not None:
            z = self.start.apply_conditionals(lambda q, own: (own - q.mean()) / q.std(), z, x)
        gaussian = self.flow.inverse(z, self.indicators(x)).detach()
        image, log_diagonal = self._forward(gaussian.requires_grad_(torch.is_grad_enabled()), x)
        terms = normal.log_density(gaussian) - log_diagonal
        if not torch.is_grad_enabled():
            return terms
        # The noise moves with the weights so as to keep its image at z.
        return terms - self._score(gaussian, image, log_diagonal, terms) * (image - image.detach())

    def _transport(self, x: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        return self._forward(gaussian, x)[0]

    def _forward(self, gaussian: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_diagonal = self.flow(gaussian, self.indicators(x))
        if self.start is None:
            return y, log_diagonal
        visited, scales = [], []

        def step(_: Mechanisms, given: Mixture, own: Tensor, cells: Tensor) -> Tensor:
            visited.append(cells.flatten())
            scales.append((scale := given.std().expand_as(own)).flatten())
            return given.mean().addcmul(scale, own)

        # The pass goes tile by tile, so the cells' numbers put the scales back in order.
        z = self.start.descend(step, [y, torch.arange(y.numel(), device=y.device).view(y.shape)], x)
        total = log_diagonal.flatten().index_add(0, torch.cat(visited), torch.cat(scales).log())
        return z, total.view(y.shape)

    def _score(self, gaussian: Tensor, z: Tensor, log_diagonal: Tensor, log_q: Tensor) -> Tensor:
        """Return grad_z log q by back substitution, which fixes one generation in each pass."""
        (target,) = torch.autograd.grad(log_q.sum(), gaussian, retain_graph=True)
        diagonal = log_diagonal.detach().exp()
        score = target / diagonal
        for _ in self.flow.structure.generations[1:]:
            (reached,) = torch.autograd.grad(z, gaussian, score, retain_graph=True)
            score = score + (target - reached) / diagonal
        return score


class NormalPosterior(Posterior):
    """The plain VAE's encoder: independent Gaussians, from a network that reads every column."""

    def __init__(self, n_latent: int, indicators: OneHot, width: int, generator: Generator):
        super().__init__()
        self.config = {"n_latent": n_latent, "indicators": indicators, "width": width}
        self.n_latent, self.indicators = n_latent, indicators
        n_inputs = len(indicators.features)
        self.first = nn.Parameter(torch.randn(n_inputs, width, generator=generator) / n_inputs**0.5)
        self.last = nn.Parameter(torch.randn(width, 2 * n_latent, generator=generator) / width)
        self.biases = nn.ParameterList([torch.zeros(width), torch.zeros(2 * n_latent)])

    def log_prob(self, z: Tensor, x: Tensor) -> Tensor:
        mean, log_scale = self._moments(x)
        return normal.log_density((z - mean) / log_scale.exp()) - log_scale

    def _transport(self, x: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        mean, log_scale = self._moments(x)
        return mean + log_scale.exp() * gaussian

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = torch.addmm(self.biases[0], self.indicators(x), self.first).relu()
        mean, log_scale = torch.addmm(self.biases[1], hidden, self.last).chunk(2, 1)
        return mean, log_scale.clamp(-10, 5)


def make_posterior(
    kind: str,
    structure: Structure,
    axes: Sequence[Axis],
    architecture: Architecture,
    generator: Generator,
    *,
    generative: bool = True,
    n_components: int = 8,
    latent_axes: Sequence[Axis] | None = None,
) -> Posterior:
    """Build the posterior that `kind` names, on a structure whose context has these `axes`."""
    if not structure.n_nodes:
        return EmptyPosterior()
    if factorises(kind):
        all_axes = [*(latent_axes or [Axis()] * structure.n_nodes), *axes]
        flow = NodewiseFlow(structure, architecture, generator, all_axes, n_components)
        return NodewisePosterior(flow)
    indicators = OneHot(axes)
    if kind == "normal":
        width = (architecture.hidden_units or (max(100, 4 * structure.n_nodes),))[0]
        return NormalPosterior(structure.n_nodes, indicators, width, generator)
    masked = FLOWS[kind](indicators.widen(structure), architecture, generator)
    return (GenerativePosterior if generative else NormalizingPosterior)(masked, indicators)


@contextmanager
def _frozen(module: nn.Module, freeze: bool) -> Iterator[None]:
    """Treat the module's weights as constants in whatever is computed within."""
    weights = [weight for weight in module.parameters() if weight.requires_grad] if freeze else []
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)
