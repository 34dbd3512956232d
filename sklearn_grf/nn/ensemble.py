"""Several small networks that read the same inputs and are evaluated together."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

# Rows are evaluated in tiles of about this many hidden values, which stay in the cache.
_TILE = 2**18
# A standardised value beyond this has saturated, and its square is still finite.
_SATURATED = 1e6


class Encoding(nn.Module):
    """Softly clipped columns, followed by ramps that rise across one bin of a column each."""

    source: Tensor
    center: Tensor
    scale: Tensor

    def __init__(self, n_linear: int, n_ramps: int, clip: float):
        super().__init__()
        self.n_linear, self.n_ramps, self.clip = n_linear, n_ramps, clip
        size = n_linear + n_ramps
        self.register_buffer("source", torch.zeros(size, dtype=torch.long))
        self.register_buffer("center", torch.zeros(size, dtype=torch.float32))
        self.register_buffer("scale", torch.ones(size, dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        z = (features[:, self.source] - self.center) / self.scale
        linear = z[:, : self.n_linear].clamp(-_SATURATED, _SATURATED)
        linear = linear * (1 + (linear / self.clip).square()).rsqrt()
        return torch.cat([linear, z[:, self.n_linear :].clamp(-0.5, 0.5)], 1)


class Ensemble(nn.Module):
    """Networks of two hidden layers that predict a conditional mean, or class logits."""

    def __init__(
        self, n_linear: int, n_ramps: int, n_outputs: int, n_members: int, width: int, clip: float
    ):
        super().__init__()
        self.config = {
            "n_linear": n_linear,
            "n_ramps": n_ramps,
            "n_outputs": n_outputs,
            "n_members": n_members,
            "width": width,
            "clip": clip,
        }
        self.encoding = Encoding(n_linear, n_ramps, clip)
        sizes = [(n_linear + n_ramps, width), (width, width), (width, n_outputs)]
        self.weights = nn.ParameterList(
            torch.zeros(n_members, n_in, n_out, dtype=torch.float32) for n_in, n_out in sizes
        )
        self.biases = nn.ParameterList(
            torch.zeros(n_members, 1, n_out, dtype=torch.float32) for _, n_out in sizes
        )
        self._tile = max(1, _TILE // (n_members * width))

    def members(self, features: Tensor) -> Tensor:
        """Map (n_rows, n_features) to each member's output, (n_members, n_rows, n_outputs)."""
        return torch.cat([self._members(tile) for tile in features.split(self._tile)], 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (n_rows, n_features) to the members' mean, (n_rows, n_outputs)."""
        return torch.cat([self._members(tile).mean(0) for tile in features.split(self._tile)])

    def _members(self, features: Tensor) -> Tensor:
        hidden = self.encoding(features).expand(len(self.weights[0]), -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.baddbmm(bias, silu(hidden) if layer else hidden, weight)
        return hidden
