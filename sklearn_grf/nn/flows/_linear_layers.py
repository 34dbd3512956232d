"""Triangular linear maps between the blocks of a masked flow."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sklearn_grf.graph import Structure, parent_mask
from sklearn_grf.nn.masked import MaskedWeight

# A row is left out of the closed-form start where a standardised value is larger than this.
_OUTLIER = 20.0
# Bounds the start's gain on a constant column, or on an exact function of the parents.
_MIN_SCALE = 1e-3


class LinearLayer(NamedTuple):
    """One map ``weight @ x + context_weight @ context + shift``, with rows on the last axis."""

    weight: Tensor
    context_weight: Tensor
    shift: Tensor

    def __call__(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Return the image of `x`."""
        shift = self.shift
        if context is not None:
            shift = torch.addmm(shift, self.context_weight, context)
        return torch.addmm(shift, self.weight, x)


class LinearLayers(nn.Module):
    """A stack of maps ``exp(s_i) (x_i - fixed_i . x_parents - c_i) + w_i . x_parents + b_i``.

    They free the blocks from the data's scale. The part in brackets is set by `initialize` and
    not learnt, so that a step in the other weights is small even beside a tiny residual.
    """

    order: Tensor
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
        order = [node for generation in structure.generations for node in generation]
        self.register_buffer("order", torch.tensor(order), persistent=False)

    def forward(self) -> tuple[list[LinearLayer], Tensor]:
        """Return the maps, and the log of the diagonal of their product."""
        stacks, log_scale = self._stacks()
        return list(map(LinearLayer, *stacks)), log_scale.sum(dim=0)[:, None]

    def inverses(self) -> list[LinearLayer]:
        """Return the inverse of each map, the last one's first."""
        (weight, context_weight, shift), _ = self._stacks()
        order, back = self.order, self.order.argsort()
        identity = torch.eye(len(order), dtype=weight.dtype, device=weight.device)
        inverse = torch.linalg.solve_triangular(weight[:, order][..., order], identity, upper=False)
        inverse = inverse[:, back][..., back]
        return list(map(LinearLayer, inverse, -inverse @ context_weight, -inverse @ shift))[::-1]

    def _stacks(self) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
        """Return the fields of all the maps, and the logs of their diagonals."""
        n_nodes, n_context = self.structure.n_nodes, self.structure.n_context
        log_scale = self.log_scale + self.start_log_scale
        scale = log_scale.exp()
        parents = self.weight() - scale[..., None] * self.weight.unpack(self.start_weight)
        weight, context_weight = parents.split([n_nodes, n_context], dim=2)
        shift = self.shift - scale * self.start_shift
        return (weight + scale.diag_embed(), context_weight, shift[..., None]), log_scale

    @torch.no_grad()
    def initialize(self, x: Tensor, context: Tensor | None) -> None:
        """Make the product of the maps the linear-Gaussian network that fits the rows.

        A node is replaced by its residual in one layer, leaves first and roots last. A child thus
        meets its parents as they were given, in the blocks on both sides of its own layer.
        """
        inputs = (x if context is None else torch.cat([x, context], dim=1)).cpu().double()
        heights = [0] * self.structure.n_nodes
        for node in reversed(self.order.tolist()):
            children = self.structure.children[node]
            heights[node] = max((heights[child] + 1 for child in children), default=0)

        weight = torch.zeros(self.weight.shape)
        shift, log_scale = torch.zeros(2, *self.shift.shape)
        n_blocks, n_heights = len(shift) - 1, max(heights) + 1
        for node, parents in enumerate(map(list, self.structure.parents)):
            layer = heights[node] * n_blocks // n_heights
            coefficients, scale = _regress(inputs[:, parents], inputs[:, node])
            weight[layer, node, parents] = coefficients[:-1].to(weight)
            shift[layer, node], log_scale[layer, node] = coefficients[-1], scale.log()
        self.start_weight.copy_(self.weight.pack(weight.to(self.start_weight)))
        self.start_shift.copy_(shift)
        self.start_log_scale.copy_(-log_scale)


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
