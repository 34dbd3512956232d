"""A masked flow on the numeric columns of a table, joined to node models for its categories."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from sklearn_grf.graph import Structure
from sklearn_grf.nn import normal
from sklearn_grf.nn.densities import DequantizedDensity, NetworkDensity
from sklearn_grf.nn.flows import Architecture, NodewiseFlow, StackedFlow
from sklearn_grf.nn.latent import OneHot
from sklearn_grf.nn.nodes import Axis, Conditional
from sklearn_grf.nn.noise import Noise
from sklearn_grf.nn.objective import Objective


class MixedDensity(Objective):
    """The product of ``p(category | parents)`` for each category, and a flow for the numbers.

    Each part reads nodes of the other as its context. A term still depends on nothing but its
    node's ancestors, so the product is a distribution however the two kinds alternate in the graph.
    The parts share no weights, and are fitted apart.

    Parameters
    ----------
    structure : Structure
        The graph over all columns.
    categories, numbers : NetworkDensity, DequantizedDensity
        The two parts.
    category_inputs, number_inputs : list of int
        The columns that each part takes: its nodes, and then its context.
    """

    def __init__(
        self,
        structure: Structure,
        categories: NetworkDensity,
        numbers: DequantizedDensity,
        category_inputs: list[int],
        number_inputs: list[int],
    ):
        super().__init__()
        self.config = {"structure": structure, "categories": categories, "numbers": numbers}
        self.config |= {"category_inputs": category_inputs, "number_inputs": number_inputs}
        self.categories, self.numbers = categories, numbers
        self.category_inputs, self.number_inputs = category_inputs, number_inputs
        self._category_nodes = category_inputs[: categories.flow.structure.n_nodes]
        self._number_nodes = number_inputs[: numbers.flow.structure.n_nodes]
        self._order = np.argsort(self._category_nodes + self._number_nodes).tolist()
        self._stages = _stages(structure, self._category_nodes)

    @classmethod
    def of(
        cls,
        kind: type[StackedFlow],
        structure: Structure,
        architecture: Architecture,
        generator: Generator,
        axes: Sequence[Axis],
    ) -> Self:
        """Build an unfitted model. The `architecture` is that of the masked flow."""
        nodes = range(structure.n_nodes)
        own, category_inputs = _part(structure, [j for j in nodes if axes[j].n_levels])
        network = NodewiseFlow(own, Architecture(), generator, [axes[j] for j in category_inputs])

        own, number_inputs = _part(structure, [j for j in nodes if not axes[j].n_levels])
        own_axes = [axes[j] for j in number_inputs]
        encoder = OneHot(own_axes[own.n_nodes :]) if own.n_context else None
        # In a density a category need reach only its children, so it calls for no further depth.
        architecture = replace(architecture, n_blocks=architecture.n_blocks or kind.default_blocks)
        flow = kind(encoder.widen(own) if encoder else own, architecture, generator)
        parts = NetworkDensity(network), DequantizedDensity(flow, own_axes, encoder)
        return cls(structure, *parts, category_inputs, number_inputs)

    def log_prob(self, x: Tensor, seed: int, intervened: NDArray | None = None) -> Tensor:
        """Return each node's term of the log-density."""
        categories = self.categories.flow.log_prob(*self._category_family(x))
        return self._joined(categories, self.numbers.log_prob(x[:, self.number_inputs], seed))

    def to_normal(self, x: Tensor, seed: int) -> Tensor:
        """Return the image of each row."""
        categories = self.categories.flow.to_normal(*self._category_family(x))
        return self._joined(categories, self.numbers.to_normal(x[:, self.number_inputs], seed))

    def from_normal(self, z: Tensor) -> Tensor:
        """Invert `to_normal`."""
        return self._generate(z, is_draw=False)

    def sample(self, n_rows: int, noise: Noise) -> Tensor:
        """Draw rows."""
        z = noise.normal(n_rows, len(self._order), like=self.numbers.axes.bounds)
        return self._generate(z, is_draw=True)

    @torch.no_grad()
    def _generate(self, z: Tensor, is_draw: bool) -> Tensor:
        """Map noise to rows, from the roots down.

        Each stage sets the categories whose ancestors are known, and inverts the flow. That is
        right for every number whose categorical ancestors are set. The others are replaced later.
        """
        x, network = torch.zeros_like(z), self.categories.flow
        noise, number_noise = z[:, self._category_nodes], z[:, self._number_nodes]
        invert = self.numbers.draw if is_draw else self.numbers.from_normal

        def step(_: object, given: Conditional, z: Tensor) -> Tensor:
            # A draw is always a known category, whereas the far upper tail stands for a new one.
            return given.draw(normal.cdf(z), z) if is_draw else given.from_normal(z)

        for nodes in self._stages:
            if nodes:
                known, context = self._category_family(x)
                x[:, self._category_nodes] = network.descend(
                    step, [noise], context, None, nodes, known
                )
            context = x[:, self.number_inputs[len(self._number_nodes) :]]
            x[:, self._number_nodes] = invert(number_noise, context)
        return x

    def _category_family(self, x: Tensor) -> list[Tensor]:
        """Return the categories, and their context."""
        return list(x[:, self.category_inputs].tensor_split([len(self._category_nodes)], dim=1))

    def _joined(self, categories: Tensor, numbers: Tensor) -> Tensor:
        return torch.cat([categories, numbers], dim=1)[:, self._order]


def _part(structure: Structure, nodes: list[int]) -> tuple[Structure, list[int]]:
    """Return the graph of some nodes, whose other parents are its context, and all its inputs."""
    inputs = nodes + sorted({p for node in nodes for p in structure.parents[node]} - set(nodes))
    place = {node: i for i, node in enumerate(inputs)}
    parents = tuple(tuple(sorted(place[p] for p in structure.parents[node])) for node in nodes)
    return Structure(parents, len(inputs) - len(nodes)), inputs


def _stages(structure: Structure, categories: list[int]) -> list[tuple[int, ...]]:
    """Group the categories by the most edges from a number to a category on a path to them."""
    stage, is_category = [0] * structure.n_nodes, set(categories).__contains__
    for node in np.concatenate(structure.generations).tolist():
        steps = (
            stage[p] + (is_category(node) and not is_category(p)) for p in structure.parents[node]
        )
        stage[node] = max(steps, default=0)
    places = range(len(categories))
    return [tuple(i for i in places if stage[categories[i]] == k) for k in range(max(stage) + 1)]
