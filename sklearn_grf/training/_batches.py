"""Batches as slices of tensors that stay on their device."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor
from torch.utils.data import Dataset

Batch = tuple[dict[str, Tensor], None]


class Rows(Dataset):
    """Named tensors with a common first axis."""

    def __init__(self, tensors: dict[str, Tensor]):
        self.tensors = tensors

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values())))

    def __getitem__(self, rows: int | slice | Tensor) -> Batch:
        return {name: tensor[rows] for name, tensor in self.tensors.items()}, None

    def split(self, n_held_out: int, generator: Generator) -> tuple["Rows", "Rows"]:
        """Return the training rows and a random choice of held-out ones."""
        order = self.shuffled(generator)
        return Rows(self[order[n_held_out:]][0]), Rows(self[order[:n_held_out]][0])

    def shuffled(self, generator: Generator) -> Tensor:
        """Return the rows' numbers in random order."""
        device = next(iter(self.tensors.values())).device
        return torch.randperm(len(self), generator=generator).to(device)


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
