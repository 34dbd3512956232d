"""Matrices with a fixed pattern of zeros, whose products cost no more than their other entries."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# A matrix also has a dense form if it is this small, or has at most this many zeros per entry.
# Gradients are then cheaper by dense products.
_SMALL_SIZE, _FEW_ZEROS = 2048, 64
# What a sparse product without gradients costs on a CPU, in multiplications of a dense one: for
# each entry and row, and for each call.
_ENTRY_COST, _CALL_COST = 3, 50_000


class Entries(NamedTuple):
    """A matrix's entries, row by row, with the place of each in a vector of values."""

    shape: tuple[int, int]
    rows: NDArray
    columns: NDArray
    places: NDArray

    @classmethod
    def of(cls, mask: Any) -> "Entries":
        """List the entries of a sparse array, which take up the whole vector."""
        rows, columns = mask.nonzero()
        order = np.lexsort((columns, rows))
        return cls(mask.shape, rows[order], columns[order], np.arange(len(order)))

    def where(self, kept: NDArray) -> "Entries":
        """Keep some entries."""
        return Entries(self.shape, self.rows[kept], self.columns[kept], self.places[kept])

    def in_rows(self, rows: NDArray) -> "Entries":
        """Keep some rows, in the given order, in a time that follows their entries."""
        rows = rows.astype(self.rows.dtype)
        starts, stops = self.rows.searchsorted(rows), self.rows.searchsorted(rows, "right")
        new_rows = np.repeat(np.arange(len(rows)), stops - starts)
        kept = np.arange(len(new_rows)) + (stops - np.cumsum(stops - starts))[new_rows]
        shape = len(rows), self.shape[1]
        return Entries(shape, new_rows, self.columns[kept], self.places[kept])

    def in_columns(self, columns: NDArray) -> "Entries":
        """Keep some columns, in the given order."""
        order = np.argsort(columns)
        kept = self.where(np.isin(self.columns, columns))
        new_columns = order[np.searchsorted(columns, kept.columns, sorter=order)]
        return kept._replace(shape=(self.shape[0], len(columns)), columns=new_columns)

    def split(self, n_columns: int) -> tuple["Entries", "Entries"]:
        """Return the first `n_columns` columns, and the others."""
        left, right = np.split(np.arange(self.shape[1]), [n_columns])
        return self.in_columns(left), self.in_columns(right)


class Pattern(nn.Module):
    """`Entries` on a device, for a stack of matrices.

    Its methods take values of shape (n_matrices, n_values). If the places rise, they also take what
    `select` returns.
    """

    rows: Tensor
    columns: Tensor
    places: Tensor
    positions: Tensor  # in the flattened matrix
    row_starts: Tensor
    by_column: Tensor
    column_starts: Tensor

    def __init__(self, entries: Entries):
        super().__init__()
        self.entries, self.shape = entries, entries.shape
        (n_rows, n_columns), rows, columns, places = entries
        size = n_rows * n_columns
        self._has_dense_form = size <= max(_SMALL_SIZE, _FEW_ZEROS * len(places))
        indices = {"rows": rows, "columns": columns, "places": places}
        indices["positions"] = rows.astype(np.int64) * n_columns + columns
        indices["row_starts"] = np.searchsorted(rows, np.arange(n_rows))
        if not self._has_dense_form:  # Gradients then need the transposed matrix.
            indices["by_column"] = order = np.argsort(columns, kind="stable")
            indices["column_starts"] = np.searchsorted(columns[order], np.arange(n_columns))
        for name, index in indices.items():
            self.register_buffer(name, torch.tensor(index, dtype=torch.long), persistent=False)
        self._is_in_order = bool((np.diff(places) > 0).all())
        #: The dense multiplications that a sparse product saves for each column of its input.
        self.saving = size - _ENTRY_COST * len(places)

    def select(self, values: Tensor) -> Tensor:
        """Return the values of these entries."""
        if self._is_in_order and values.shape[1] == len(self.entries.places):
            return values
        return take(values, self.places)

    def dense(self, values: Tensor) -> Tensor:
        """Return the matrices as one tensor."""
        flat = _add_up(self.select(values), self.positions, self.shape[0] * self.shape[1])
        return flat.view(len(values), *self.shape)

    def row_sums(self, values: Tensor) -> Tensor:
        """Return the sum of each row of each matrix."""
        return _add_up(self.select(values), self.rows, self.shape[0])

    def column_sums(self, values: Tensor) -> Tensor:
        """Return the sum of each column of each matrix."""
        return _add_up(self.select(values), self.columns, self.shape[1])

    def matrices(self, values: Tensor) -> list["Matrix"]:
        """Return the matrices, ready to multiply."""
        absent = [None] * len(values)
        if not self._has_dense_form:
            return [Matrix(self, own, None) for own in self.select(values).unbind()]
        may_be_sparse = values.is_cpu and not torch.is_grad_enabled()
        sparse = self.select(values).unbind() if may_be_sparse else absent
        return [Matrix(self, *own) for own in zip(sparse, self.dense(values).unbind(), strict=True)]


class Matrix(NamedTuple):
    """One matrix, as the values of its pattern's entries, in dense form, or both."""

    pattern: Pattern
    values: Tensor | None
    dense: Tensor | None

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return ``matrix @ x + bias``, in the form that is faster."""
        pattern, values, dense = self
        with_grad, is_small = torch.is_grad_enabled(), pattern.saving * x.shape[1] < _CALL_COST
        if dense is not None and (values is None or with_grad or is_small):
            return dense @ x if bias is None else torch.addmm(bias, dense, x)
        if with_grad:
            product = _Product.apply(values, x, pattern, False)
            return product if bias is None else product + bias
        product = _multiply(values, x, pattern, False)
        return product if bias is None else product.add_(bias)


def take(values: Tensor, places: Tensor) -> Tensor:
    """Return ``values[:, places]``, by the route whose gradient is the fastest."""
    return values.gather(1, places.expand(len(values), -1))


def _add_up(values: Tensor, places: Tensor, size: int) -> Tensor:
    return values.new_zeros(len(values), size).scatter_add_(1, places.expand_as(values), values)


def _multiply(values: Any, x: Tensor, pattern: Pattern, transposed: bool) -> Tensor:
    """Sum weighted rows of x. As an embedding bag, that is faster than by torch's sparse types."""
    sources, starts = pattern.columns, pattern.row_starts
    if transposed:
        order, starts = pattern.by_column, pattern.column_starts
        sources, values = pattern.rows.index_select(0, order), values.index_select(0, order)
    return torch.embedding_bag(x.contiguous(), sources, starts, per_sample_weights=values)[0]


class _Product(torch.autograd.Function):
    """A sparse product. An embedding bag's own gradient in x is slow, and has no derivative."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, x: Tensor, pattern: Pattern, transposed: bool) -> Tensor:
        ctx.pattern, ctx.transposed = pattern, transposed
        ctx.save_for_backward(values, x)
        return _multiply(values.detach(), x.detach(), pattern, transposed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (values, x), pattern, grad = ctx.saved_tensors, ctx.pattern, grad.contiguous()
        grad_values, grad_x = None, None
        if ctx.needs_input_grad[0]:
            by_row, by_column = (x, grad) if ctx.transposed else (grad, x)
            grad_values = _entries_of_product(by_row, by_column, pattern)
        if ctx.needs_input_grad[1]:
            grad_x = _Product.apply(values, grad, pattern, not ctx.transposed)
        return grad_values, grad_x, None, None


def _entries_of_product(left: Tensor, right: Tensor, pattern: Pattern) -> Tensor:
    """Return ``left @ right.T`` at the pattern's entries."""
    if torch.is_grad_enabled():  # A further derivative is wanted.
        return (left[pattern.rows] * right[pattern.columns]).sum(dim=1)
    values = left.new_zeros(len(pattern.rows)).requires_grad_()
    with torch.enable_grad():
        product = _multiply(values, right.detach(), pattern, False)
    return torch.autograd.grad(product, values, left)[0]
