"""Triangular linear maps between the blocks of a masked flow."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_grf.graph import Structure, parent_mask
from sklearn_grf.nn.masked import MaskedWeight
from sklearn_grf.nn.sparse import Entries, Matrix, Pattern, take

# A row is left out of the closed-form start where a standardised value is larger than this.
_OUTLIER = 20.0
# Bounds the start's gain on a constant column, or on an exact function of the parents.
_MIN_SCALE = 1e-3
# An inverse solves for this many nodes at a time, by one dense product.
_GROUP_NODES = 64


class LinearLayer(NamedTuple):
    """One map ``weight @ x + context_weight @ context + shift``, with rows on the last axis."""

    weight: Matrix
    context_weight: Matrix | None
    shift: Tensor

    def __call__(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Return the image of `x`."""
        return self.weight(x, self.offset(context))

    def offset(self, context: Tensor | None) -> Tensor:
        """Return the image of zero."""
        if context is None or self.context_weight is None:
            return self.shift
        return self.context_weight(context, self.shift)


class InverseLayer(NamedTuple):
    """The inverse of a `LinearLayer`, by block forward substitution.

    Each group of nodes comes with its rows of the weight, and the inverse of its diagonal block.
    """

    layer: LinearLayer
    groups: tuple[tuple[Tensor, Matrix, Tensor], ...]

    def __call__(self, y: Tensor, context: Tensor | None) -> Tensor:
        """Return the values whose image is `y`."""
        y = y - self.layer.offset(context)
        if len(self.groups) == 1:
            return self.groups[0][2] @ y
        x = y.new_zeros(y.shape)
        for nodes, rows, inverse in self.groups:
            x.index_copy_(0, nodes, inverse @ (y.index_select(0, nodes) - rows(x)))
        return x


class LinearLayers(nn.Module):
    """A stack of maps ``exp(s_i) (x_i - fixed_i . x_parents - c_i) + w_i . x_parents + b_i``.

    They free the blocks from the data's scale. The part in brackets is set by `initialize` and
    not learnt, so that a step in the other weights is small even beside a tiny residual.
    """

    start_weight: Tensor
    start_shift: Tensor
    start_log_scale: Tensor

    def __init__(self, structure: Structure, n_layers: int):
        super().__init__()
        self.structure = structure
        self.weight = MaskedWeight(parent_mask(structure), n_layers)
        self.shift = nn.Parameter(torch.zeros(n_layers, structure.n_nodes))
        self.log_scale = nn.Parameter(torch.zeros(n_layers, structure.n_nodes))
        self.register_buffer("start_weight", torch.zeros_like(self.weight.values))
        self.register_buffer("start_shift", torch.zeros_like(self.shift))
        self.register_buffer("start_log_scale", torch.zeros_like(self.shift))

        # The values of a whole map are those of `weight`, followed by the diagonal.
        n_nodes, (parents, context) = (
            structure.n_nodes,
            self.weight.entries.split(structure.n_nodes),
        )
        rows, columns = (np.append(own, np.arange(n_nodes)) for own in parents[1:3])
        places = np.append(parents.places, len(self.weight.rows) + np.arange(n_nodes))
        entries = Entries(parents.shape, rows, columns, places).where(rows.argsort(kind="stable"))
        self.from_nodes, self.from_context = Pattern(entries), Pattern(context)

        self.order = np.concatenate(structure.generations)
        groups = np.split(self.order, range(_GROUP_NODES, n_nodes, _GROUP_NODES))
        self.groups = nn.ModuleList(_Group(entries, nodes) for nodes in groups)

    def forward(self) -> tuple[list[LinearLayer], Tensor]:
        """Return the maps, and the log of the diagonal of their product."""
        values, shift, log_scale = self._stacks()
        return self._layers(values, shift), log_scale.sum(dim=0)[:, None]

    def inverses(self) -> list[InverseLayer]:
        """Return the inverse of each map, the last one's first."""
        values, shift, _ = self._stacks()
        groups = zip(*(group(values) for group in self.groups), strict=True)
        return list(map(InverseLayer, self._layers(values, shift), groups))[::-1]

    def _stacks(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values of all the matrices, their shifts, and the logs of their diagonals."""
        log_scale = self.log_scale + self.start_log_scale
        scale = log_scale.exp()
        parents = self.weight.values - take(scale, self.weight.rows) * self.start_weight
        shift = self.shift - scale * self.start_shift
        return torch.cat([parents, scale], dim=1), shift[..., None], log_scale

    def _layers(self, values: Tensor, shift: Tensor) -> list[LinearLayer]:
        has_context = self.structure.n_context > 0
        context = self.from_context.matrices(values) if has_context else [None] * len(values)
        return list(map(LinearLayer, self.from_nodes.matrices(values), context, shift.unbind()))

    @torch.no_grad()
    def initialize(self, x: Tensor, context: Tensor | None, scored: Tensor | None) -> None:
        """Make the product of the maps the linear-Gaussian network that fits the rows.

        A node is replaced by its residual in one layer, leaves first and roots last. A child thus
        meets its parents as they were given, in the blocks on both sides of its own layer. Each
        node is fitted to the rows in which it is `scored`, or to all.
        """
        inputs = (x if context is None else torch.cat([x, context], dim=1)).cpu().double()
        heights = [0] * self.structure.n_nodes
        for node in reversed(self.order.tolist()):
            children = self.structure.children[node]
            heights[node] = max((heights[child] + 1 for child in children), default=0)

        weight = torch.zeros(self.start_weight.shape)
        shift, log_scale = torch.zeros(2, *self.shift.shape)
        starts = self.weight.row_starts.tolist()
        n_blocks, n_heights = len(shift) - 1, max(heights) + 1
        for node, parents in enumerate(map(list, self.structure.parents)):
            layer = heights[node] * n_blocks // n_heights
            rows = slice(None) if scored is None else scored[:, node]
            coefficients, scale = _regress(inputs[:, parents][rows], inputs[rows, node])
            weight[layer, starts[node] : starts[node] + len(parents)] = coefficients[:-1].to(weight)
            shift[layer, node], log_scale[layer, node] = coefficients[-1], scale.log()
        self.start_weight.copy_(weight)
        self.start_shift.copy_(shift)
        self.start_log_scale.copy_(-log_scale)


class _Group(nn.Module):
    """Some nodes, whose parents are among them or in earlier groups."""

    nodes: Tensor
    places: Tensor

    def __init__(self, entries: Entries, ordered: NDArray):
        super().__init__()
        self.register_buffer("nodes", torch.tensor(np.sort(ordered)), persistent=False)
        self.register_buffer("places", torch.tensor(np.argsort(ordered)), persistent=False)
        self.rows = Pattern(entries.in_rows(np.sort(ordered)))
        self.triangle = Pattern(entries.in_rows(ordered).in_columns(ordered))

    def forward(self, values: Tensor) -> list[tuple[Tensor, Matrix, Tensor]]:
        """Return what each `InverseLayer` holds for this group."""
        identity = torch.eye(len(self.nodes), dtype=values.dtype, device=values.device)
        inverses = torch.linalg.solve_triangular(self.triangle.dense(values), identity, upper=False)
        inverses = inverses[:, self.places][..., self.places]
        pairs = zip(self.rows.matrices(values), inverses.unbind(), strict=True)
        return [(self.nodes, *pair) for pair in pairs]


def _regress(parents: Tensor, child: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coefficients (the intercept last) and the residual scale, without far outliers."""
    design = torch.nn.functional.pad(parents, (0, 1), value=1.0)
    inside = (design.abs() < _OUTLIER).all(dim=1) & (child.abs() < _OUTLIER)
    design, child = design[inside], child[inside]
    n_rows, n_coefficients = design.shape
    if n_rows <= n_coefficients + 1:  # Too few rows to tell a fit from an interpolation.
        return design.new_zeros(n_coefficients), design.new_ones(())
    ridge = 1e-8 * n_rows * torch.eye(n_coefficients, dtype=design.dtype)
    coefficients = torch.linalg.solve(design.T @ design + ridge, design.T @ child)
    variance = (child - design @ coefficients).square().sum() / (n_rows - n_coefficients)
    return coefficients, variance.sqrt().clamp(min=_MIN_SCALE)
