"""Learnt joint distributions p(x, z)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import networkx as nx
import torch
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn import normal
from sklearn_grf.nn.flows import FLOWS, Architecture, Flow, NodewiseFlow, factorises
from sklearn_grf.nn.latent._decoders import Decoder, MaskedDecoder, ModuleDecoder
from sklearn_grf.nn.nodes import Axis
from sklearn_grf.nn.noise import Noise

#: Latents already make a column's distribution a mixture, so each conditional needs few parts.
N_COMPONENTS = 4


class LatentModel(nn.Module, ABC):
    """A distribution of standardised columns x and latents z."""

    @property
    def network(self) -> NodewiseFlow | None:
        """The Bayesian network over the columns and then the latents, if the model is one."""
        return None

    @property
    @abstractmethod
    def structure(self) -> Structure | None:
        """The graph over the columns and then the latents, unless the decoder is the user's."""

    @abstractmethod
    def log_prob(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return each column's term of the log-likelihood, and each latent's term of the log-prior.

        z has the same number of draws for each row of x, one row's after the other.
        """

    @abstractmethod
    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows of the columns, followed by the latents."""

    @abstractmethod
    def decode(self, z: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        """Draw the columns for given latents, from two kinds of noise."""

    @abstractmethod
    def initialize(self, x: Tensor, z: Tensor, weight: Tensor, group: Tensor | None) -> None:
        """Fit a linear start to rows, as `NodewiseFlow.initialize` does."""


class JointModel(LatentModel):
    """One nodewise flow over the columns and then the latents: prior and decoder in one."""

    def __init__(self, flow: NodewiseFlow, n_columns: int):
        super().__init__()
        self.config = {"flow": flow, "n_columns": n_columns}
        self.flow = flow
        families = [(*parents, node) for node, parents in enumerate(flow.structure.parents)]
        #: The nodes whose terms are the same for all of a row's draws, and the others.
        self.fixed = tuple(family[-1] for family in families if max(family) < n_columns)
        self.varying = tuple(family[-1] for family in families if max(family) >= n_columns)

    @property
    def network(self) -> NodewiseFlow:
        return self.flow

    @property
    def structure(self) -> Structure:
        return self.flow.structure

    def log_prob(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        n_draws = len(z) // len(x)
        joint = torch.cat([x.repeat_interleave(n_draws, 0), z], 1)
        terms = self.flow.log_prob_of(self.varying, joint)
        if self.fixed:
            fixed = self.flow.log_prob_of(self.fixed, joint[::n_draws].detach())
            terms = terms + fixed.repeat_interleave(n_draws, 0)
        return terms[:, : x.shape[1]], terms[:, x.shape[1] :]

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        return self.flow.sample(n_rows, noise)

    def decode(self, z: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        known = torch.cat([torch.full_like(uniform, torch.nan), z], 1)
        uniform, gaussian = (nn.functional.pad(u, (0, z.shape[1])) for u in (uniform, gaussian))
        return self.flow.draw(uniform, gaussian, known=known)[:, : -z.shape[1]]

    def initialize(self, x: Tensor, z: Tensor, weight: Tensor, group: Tensor | None) -> None:
        self.flow.initialize(torch.cat([x, z], 1), None, weight, group=group, linear=True)


class SplitModel(LatentModel):
    """A prior and a decoder of any kind.

    Parameters
    ----------
    prior : Flow or None
        A normalizing flow, whose context, if it has one, is x. None is standard normal.
    decoder : NodewiseFlow or Decoder
        With z as its context.
    shape : pair of int
        The numbers of columns and latents.
    n_passes : int
        How often a path in the graph can go from a column to a latent, plus one.
    """

    def __init__(
        self,
        prior: Flow | None,
        decoder: NodewiseFlow | Decoder,
        shape: tuple[int, int],
        n_passes: int,
    ):
        super().__init__()
        self.config = {"prior": prior, "decoder": decoder, "shape": shape, "n_passes": n_passes}
        self.prior, self.decoder, self.shape, self.n_passes = prior, decoder, shape, n_passes

    @property
    def structure(self) -> Structure | None:
        if self.decoder.structure is None:
            return None
        parents = ((),) * self.shape[1] if self.prior is None else self.prior.structure.parents
        # The prior numbers the latents first, and then the columns.
        moved = (
            tuple(sorted((j + self.shape[0]) % sum(self.shape) for j in own)) for own in parents
        )
        return Structure((*self.decoder.structure.parents, *moved))

    def log_prob(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        x = x.repeat_interleave(len(z) // len(x), 0)
        likelihood = self.decoder.log_prob(x, z)
        if self.prior is None:
            return likelihood, normal.log_density(z)
        return likelihood, self.prior.log_prob(z, self._context(x))

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        like, n_columns = self.decoder.axes.bounds, self.shape[0]
        uniform = noise.uniform(n_rows, n_columns, like=like)
        gaussian, z_noise = noise.normal(n_rows, sum(self.shape), like=like).split(self.shape, 1)
        x, z = torch.zeros_like(uniform), z_noise
        # With the noise held fixed, each pass fixes the nodes behind one more such edge.
        for _ in range(self.n_passes):
            z = z if self.prior is None else self.prior.inverse(z_noise, self._context(x))
            x = self.decode(z, uniform, gaussian)
        return torch.cat([x, z], 1)

    def decode(self, z: Tensor, uniform: Tensor, gaussian: Tensor) -> Tensor:
        return self.decoder.draw(uniform, gaussian, z)

    def initialize(self, x: Tensor, z: Tensor, weight: Tensor, group: Tensor | None) -> None:
        self.decoder.initialize(x, z, weight[:, : x.shape[1]], group=group, linear=True)
        if self.prior is not None:
            self.prior.initialize(z, self._context(x))

    def _context(self, x: Tensor) -> Tensor | None:
        return x if self.prior is not None and self.prior.structure.n_context else None


def makes_network(prior: str, decoder: str | nn.Module) -> bool:
    """Return whether these parts make one Bayesian network."""
    return factorises(prior) and decoder in ("mixture", "gaussian")


def make_model(
    dag: nx.DiGraph,
    axes: Sequence[Axis],
    prior: str,
    decoder: str | nn.Module,
    architecture: Architecture,
    generator: Generator,
) -> LatentModel:
    """Build the model for a graph whose first nodes are the columns, which have these `axes`."""
    columns, latents = list(dag)[: len(axes)], list(dag)[len(axes) :]
    all_axes, size = [*axes, *[Axis()] * len(latents)], 1 if decoder == "gaussian" else N_COMPONENTS
    if makes_network(prior, decoder):
        structure = Structure.from_dag(dag, list(dag))
        return JointModel(
            NodewiseFlow(structure, architecture, generator, all_axes, size), len(columns)
        )

    likelihood: NodewiseFlow | Decoder
    structure = Structure.from_dag(dag, columns, latents)
    if decoder in ("mixture", "gaussian"):
        # The depth is meant for the flows: as in the thesis, this decoder is one block.
        shallow = replace(architecture, n_blocks=1, hidden_units=architecture.hidden_units or (64,))
        likelihood = NodewiseFlow(structure, shallow, generator, all_axes, size)
    elif wide := [label for label, axis in zip(columns, axes, strict=True) if axis.n_levels > 2]:
        raise ValueError(
            f"This decoder gives only numbers or binary outcomes, but the column {wide[0]!r} has "
            'more categories. Use decoder="mixture".'
        )
    elif isinstance(decoder, str):
        likelihood = MaskedDecoder(structure, architecture, generator, axes)
    elif read := [label for label in columns if dag.out_degree(label)]:
        raise ValueError(
            f"A torch module as decoder reads only the latents, but the column {read[0]!r} has "
            'children. Use decoder="mixture".'
        )
    else:
        likelihood = ModuleDecoder(decoder, axes)
    n_feeding = sum(not dag.succ[column].keys().isdisjoint(latents) for column in columns)
    structure = Structure.from_dag(dag, latents, columns if n_feeding else ())
    flow = None if prior == "normal" else FLOWS[prior](structure, architecture, generator)
    return SplitModel(flow, likelihood, (len(columns), len(latents)), 1 + n_feeding)
