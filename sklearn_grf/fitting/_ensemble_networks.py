"""An ensemble's networks in the form in which they are trained, with a gate on each input."""

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.fitting._ensemble_inputs import Inputs
from sklearn_grf.fitting._ensemble_targets import Target
from sklearn_grf.nn.ensemble import Ensemble, apply_layers

# The first layer starts this much steeper than usual, in the bend of its units. Products of
# columns are then found before their gates close.
_FIRST_GAIN = 2.0
# The gates of ramps start partly closed, so that a smooth fit is tried first.
_RAMP_GATE = 0.4


class GatedNetworks(nn.Module):
    """Networks with one gate on each column, and one on all of its ramps.

    Each member has gates of its own. Shared ones would select columns by the held-out rows too.
    """

    gate_of: Tensor

    def __init__(
        self, inputs: Inputs, target: Target, n_members: int, width: int, generator: Generator
    ):
        super().__init__()

        def uniform(n_out: int, n_in: int, gain: float = 1) -> Tensor:
            bound = gain / max(n_in, 1) ** 0.5
            draws = torch.empty(n_members, n_out, n_in, dtype=torch.float32)
            return draws.uniform_(-bound, bound, generator=generator)

        source, n_linear = inputs.encoding.source.cpu(), inputs.encoding.n_linear
        first = uniform(width, len(source))
        first[..., :n_linear] = uniform(width, n_linear, _FIRST_GAIN)
        last = uniform(len(target.start), width)
        self.weights = nn.ParameterList([first, uniform(width, width), last])
        start = target.start[:, None].repeat(n_members, 1, 1)
        self.biases = nn.ParameterList([uniform(width, 1), uniform(width, 1, 0), start])

        binned, ramp_gate = source[n_linear:].unique(return_inverse=True)
        self.register_buffer("gate_of", torch.cat([torch.arange(n_linear), n_linear + ramp_gate]))
        gates = first.new_ones(n_members, 1, n_linear + len(binned))
        gates[..., n_linear:] = _RAMP_GATE
        self.gates = nn.Parameter(gates)
        self.target = target
        self.to(inputs.mean.device)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (n_members, n_rows, n_inputs) to (n_members, n_rows, n_outputs)."""
        return apply_layers(inputs, self._gated_weights(), list(self.biases.parameters()))

    def _gated_weights(self) -> list[Tensor]:
        first, *others = self.weights.parameters()
        return [first * self.gates.index_select(2, self.gate_of), *others]

    @torch.no_grad()
    def to_ensemble(self, inputs: Inputs) -> Ensemble:
        """Fold the gates, the centring and the target's units into the weights.

        Inputs whose gates are closed in every member are left out.
        """
        like, encoding = inputs.features, inputs.encoding
        weights = [weight.to(like) for weight in self._gated_weights()]
        biases = [bias.to(like) for bias in self.biases]
        biases[0] = biases[0] - weights[0] @ inputs.mean.to(like)[:, None]
        weights[-1] = weights[-1] * self.target.spread
        biases[-1] = biases[-1] * self.target.spread + self.target.center

        is_open = weights[0].flatten(0, 1).any(0)
        weights[0] = weights[0][..., is_open]
        n_linear, n_inputs = int(is_open[: encoding.n_linear].sum()), int(is_open.sum())
        n_members, n_outputs, width = weights[-1].shape
        sizes = n_linear, n_inputs - n_linear, encoding.clip, n_outputs, n_members, width
        ensemble = Ensemble(*sizes).to(like.device, like.dtype).requires_grad_(False)
        ensemble.encoding.load_state_dict({k: v[is_open] for k, v in encoding.named_buffers()})
        for kept, value in zip(
            [*ensemble.weights, *ensemble.biases], weights + biases, strict=True
        ):
            kept.copy_(value)
        return ensemble
