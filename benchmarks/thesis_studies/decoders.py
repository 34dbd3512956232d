"""The decoders of Tables A.5 and A.6, as torch modules for `SIReNVAE`."""

from torch import nn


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
