"""Sources of random numbers that leave torch's global generator alone."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Noise(ABC):
    """Random numbers for a batch of rows, which lie on the first axis."""

    @abstractmethod
    def uniform(self, *shape: int, like: Tensor) -> Tensor:
        """Draw from the open unit interval, with the dtype and device of `like`."""

    def normal(self, *shape: int, like: Tensor) -> Tensor:
        """Draw from the standard normal distribution."""
        return math.sqrt(2) * torch.erfinv(2 * self.uniform(*shape, like=like) - 1)

    def gumbel(self, *shape: int, like: Tensor) -> Tensor:
        """Draw from the standard Gumbel distribution."""
        return -(-self.uniform(*shape, like=like).log()).log()

    def __getitem__(self, rows: Tensor | slice) -> "Noise":
        """Return the source for some of the rows."""
        return self

    def fork(self, labels: Tensor) -> "Noise":
        """Return a source that is independent for each label, even where a row is repeated."""
        return self


class FreshNoise(Noise):
    """New numbers on every call, from a seeded generator."""

    def __init__(self, seed: int, device: torch.device | str = "cpu"):
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, *shape: int, like: Tensor) -> Tensor:
        draws = like.new_empty(shape).uniform_(generator=self.generator)
        return draws.clamp_(min=torch.finfo(like.dtype).eps / 4)

    def normal(self, *shape: int, like: Tensor) -> Tensor:
        draws = torch.randn(shape, generator=self.generator, device=like.device)
        return draws.to(like.dtype)


class KeyedNoise(Noise):
    """Numbers that are a hash of each row's key and of the count of calls so far.

    A Monte Carlo result then depends on its row and the seed, and not on the row's position or
    neighbours.
    """

    def __init__(self, keys: Tensor):
        self.keys = keys

    @classmethod
    def of_rows(cls, rows: Tensor, seed: int) -> "KeyedNoise":
        """Key each row of a matrix on its content."""
        bits = (rows.detach().float().nan_to_num(math.pi) + 0.0).view(torch.int32).long()
        columns = hash_integers(
            torch.arange(1, rows.shape[1] + 1, device=rows.device) + (seed << 24)
        )
        return cls(hash_integers(bits + columns).sum(1))

    def uniform(self, *shape: int, like: Tensor) -> Tensor:
        self.keys = hash_integers(self.keys + 1)
        counter = torch.arange(math.prod(shape[1:]), device=like.device) * _GOLDEN_RATIO
        bits = hash_integers(self.keys[:, None] + counter) >> 41
        return ((bits.to(like.dtype) + (2**22 + 0.5)) / 2**23).view(shape)

    def __getitem__(self, rows: Tensor | slice) -> "KeyedNoise":
        return KeyedNoise(self.keys[rows])

    def fork(self, labels: Tensor) -> "KeyedNoise":
        return KeyedNoise(hash_integers(self.keys ^ hash_integers(labels + _GOLDEN_RATIO)))


_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64


def hash_integers(x: Tensor) -> Tensor:
    """Mix 64-bit integers by shifts and wrapping products, with SplitMix64's multipliers."""
    x = (x ^ ((x >> 30) & (2**34 - 1))) * (0xBF58476D1CE4E5B9 - 2**64)
    return (x ^ ((x >> 27) & (2**37 - 1))) * (0x94D049BB133111EB - 2**64)
