"""Several small networks that read the same inputs and are evaluated together."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

# Rows are evaluated in tiles of this many values a layer: what a CPU's cache holds, or what keeps
# an accelerator busy.
_CPU_TILE, _DEVICE_TILE = 2**17, 2**24
# A standardised value beyond this has saturated, and its square is still finite.
_SATURATED = 1e6


class Encoding(nn.Module):
    """Softly clipped columns, followed by ramps that each rise across one bin of a column.

    With ``z = (features[:, source] - shift) / scale``, the first `n_linear` outputs are
    ``z / sqrt(1 + (z / clip)^2)``, and the rest are z clamped to [0, 1]. The latter are the
    piecewise-linear encoding of Gorishniy et al. (2022), "On embeddings for numerical features in
    tabular deep learning".
    """

    source: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, n_linear: int, n_ramps: int, clip: float):
        super().__init__()
        self.n_linear, self.n_ramps, self.clip = n_linear, n_ramps, clip
        size = n_linear + n_ramps
        self.register_buffer("source", torch.zeros(size, dtype=torch.long))
        self.register_buffer("shift", torch.zeros(size, dtype=torch.float32))
        self.register_buffer("scale", torch.ones(size, dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        """Map (n_rows, n_features) to (n_rows, n_linear + n_ramps)."""
        # Whole columns are faster to copy and to slice than a few values of each row.
        z = features.T.index_select(0, self.source)
        z = (z - self.shift[:, None]) / self.scale[:, None]
        linear = z[: self.n_linear].clamp(-_SATURATED, _SATURATED)
        linear = linear * (1 + (linear / self.clip).square()).rsqrt()
        return torch.cat([linear, z[self.n_linear :].clamp(0, 1)]).T


def apply_layers(inputs: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """Map (n_members, n_rows, n_inputs) to (n_members, n_rows, n_outputs), with SiLU between."""
    # With rows on the last axis, the narrow last layer takes a third of the time.
    hidden = torch.baddbmm(biases[0], weights[0], inputs.mT)
    for weight, bias in zip(weights[1:], biases[1:], strict=True):
        hidden = torch.baddbmm(bias, weight, silu(hidden))
    return hidden.mT


class Ensemble(nn.Module):
    """Networks of two hidden layers that predict a conditional mean, or class logits.

    The outputs are bounded, because the encoding is. All weights start at zero: they come from
    `fit_ensemble` or `load_state_dict`.

    Parameters
    ----------
    n_linear, n_ramps, clip
        Those of the `Encoding`, which the members share.
    n_outputs : int
        1, or the number of classes.
    n_members : int
        The number of networks.
    width : int
        The number of units in each hidden layer.

    Attributes
    ----------
    config : dict
        These parameters.
    """

    def __init__(
        self, n_linear: int, n_ramps: int, clip: float, n_outputs: int, n_members: int, width: int
    ):
        super().__init__()
        self.config = {
            "n_linear": n_linear,
            "n_ramps": n_ramps,
            "clip": clip,
            "n_outputs": n_outputs,
            "n_members": n_members,
            "width": width,
        }
        self.encoding = Encoding(n_linear, n_ramps, clip)
        sizes = [(width, n_linear + n_ramps), (width, width), (n_outputs, width)]
        self.weights = nn.ParameterList(
            torch.zeros(n_members, n_out, n_in, dtype=torch.float32) for n_out, n_in in sizes
        )
        self.biases = nn.ParameterList(
            torch.zeros(n_members, n_out, 1, dtype=torch.float32) for n_out, _ in sizes
        )
        self._values_per_row = max(n_members * max(width, n_outputs), n_linear + n_ramps)

    def members(self, features: Tensor) -> Tensor:
        """Map (n_rows, n_features) to each member's output, (n_members, n_rows, n_outputs)."""
        return self._by_tiles(self._members, features)

    def member(self, index: int, features: Tensor) -> Tensor:
        """Map (n_rows, n_features) to one member's output, (n_rows, n_outputs)."""
        return self._by_tiles(partial(self._members, chosen=slice(index, index + 1)), features)[0]

    def forward(self, features: Tensor) -> Tensor:
        """Map (n_rows, n_features) to the members' mean, (n_rows, n_outputs)."""
        return self._by_tiles(lambda tile: self._members(tile).mean(0), features)

    def mixed_logits(self, features: Tensor) -> Tensor:
        """Return the logits of the members' mean probabilities, which doubt where they disagree."""
        return self._by_tiles(
            lambda tile: self._members(tile).log_softmax(2).logsumexp(0), features
        )

    def _by_tiles(self, function: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        size = 1 + (_CPU_TILE if features.is_cpu else _DEVICE_TILE) // self._values_per_row
        tiles = features.split(size)
        first = function(tiles[0])
        if first.requires_grad or len(tiles) == 1:
            return torch.cat([first, *map(function, tiles[1:])], -2)
        # A list of small results would pin the freed memory between them: 500 MB a million rows.
        output = first.new_empty(*first.shape[:-2], len(features), first.shape[-1])
        for index, tile in enumerate(tiles):
            output[..., index * size : (index + 1) * size, :] = function(tile) if index else first
        return output

    def _members(self, features: Tensor, chosen: slice = slice(None)) -> Tensor:
        weights = [weight[chosen] for weight in self.weights.parameters()]
        biases = [bias[chosen] for bias in self.biases.parameters()]
        inputs = self.encoding(features).expand(len(weights[0]), -1, -1)
        return apply_layers(inputs, weights, biases)
