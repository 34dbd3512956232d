"""Batches as slices of tensors that stay on their device."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor
from torch.utils.data import Dataset

#: Named tensors, and the weights of their rows unless all are equal.
Batch = tuple[dict[str, Tensor], Tensor | None]


class Rows(Dataset):
    """Named tensors with a common first axis, and weights that are scaled to a mean of 1."""

    def __init__(self, tensors: dict[str, Tensor], weight: Tensor | None):
        self.tensors, self.weight = tensors, None if weight is None else weight / weight.mean()

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values())))

    def __getitem__(self, rows: int | slice | Tensor) -> Batch:
        weight = None if self.weight is None else self.weight[rows]
        return {name: tensor[rows] for name, tensor in self.tensors.items()}, weight

    def shuffled(self, generator: Generator) -> Tensor:
        """Return the rows' numbers in random order."""
        device = next(iter(self.tensors.values())).device
        return torch.randperm(len(self), generator=generator).to(device)


def weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    """Multiply each row of losses by its weight."""
    return losses if weight is None else losses * weight[:, None]


class Batches:
    """Batches of equal size, so that none is a noisy remainder; shuffled if given a generator."""

    def __init__(self, rows: Rows, batch_size: int, generator: Generator | None = None):
        self.rows = rows
        self.batch_size = batch_size
        self.generator = generator

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        if self.generator is None:
            for first in range(0, len(self.rows), self.batch_size):
                yield self.rows[first : first + self.batch_size]
        else:
            for index in self.rows.shuffled(self.generator).tensor_split(len(self)):
                yield self.rows[index]
