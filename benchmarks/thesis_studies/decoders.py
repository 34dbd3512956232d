"""The decoders of Tables A.5 to A.7, as torch modules for `SIReNVAE`."""

import networkx as nx
import torch
from torch import Tensor, nn


class MaskedDecoder(nn.Module):
    """One hidden layer from the latents to each column's mean and log-scale, masked by the graph.

    Each unit reads the parents of one column, and feeds every column that has all those parents.
    """

    def __init__(self, dag: nx.DiGraph, latents: list, columns: list, width: int):
        super().__init__()
        parents = torch.tensor([[dag.has_edge(z, x) for z in latents] for x in columns])
        reads = parents[torch.arange(width) % len(columns)]
        feeds = (parents[:, None] >= reads).all(dim=2)
        self.register_buffer("reads", reads)
        self.register_buffer("feeds", feeds.repeat(2, 1))
        self.first, self.last = nn.Linear(len(latents), width), nn.Linear(width, 2 * len(columns))

    def forward(self, z: Tensor) -> Tensor:
        hidden = nn.functional.linear(z, self.first.weight * self.reads, self.first.bias).relu()
        return nn.functional.linear(hidden, self.last.weight * self.feeds, self.last.bias)


def dense_decoder(n_latent: int, n_columns: int) -> nn.Module:
    """Return a network with one hidden layer, from the latents to a logit for each column."""
    return nn.Sequential(nn.Linear(n_latent, 100), nn.ReLU(), nn.Linear(100, n_columns))


def image_decoder(n_latent: int, n_columns: int) -> nn.Module:
    """Return a convolutional network from the latents to a logit for each pixel of a square."""
    side = round(n_columns**0.5) // 4
    return nn.Sequential(
        nn.Linear(n_latent, 32 * side * side),
        nn.ReLU(),
        nn.Unflatten(1, (32, side, side)),
        nn.ConvTranspose2d(32, 16, kernel_size=4, stride=2, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(16, 1, kernel_size=4, stride=2, padding=1),
        nn.Flatten(),
    )
