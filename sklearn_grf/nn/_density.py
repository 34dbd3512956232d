"""Maximum likelihood for a flow."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from sklearn_grf.nn._objective import Objective
from sklearn_grf.nn.flows import NodewiseFlow


class NodewiseDensity(Objective):
    def __init__(self, flow: NodewiseFlow):
        super().__init__()
        self.flow = flow
        self.recipe = flow.recipe

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        loss = -self.flow.log_prob(x)
        return loss if weight is None else loss * weight

    def copy_terms(self, source: Self, chosen: Tensor) -> None:
        self.flow.copy_nodes(source.flow, chosen)

    def conclude(self, held_out_losses: Callable[[], Tensor] | None) -> None:
        if held_out_losses is None:
            return
        shares = torch.tensor([0, 0.25, 0.5, 0.75, 0.9, 1])
        gains = []
        for share in shares.tolist():
            self.flow.set_share(share)
            losses = held_out_losses()
            if not gains: start = losses
            gain = start - losses
            gains.append(gain.mean(0) - SE * gain.std(0).nan_to_num(1e9) / len(gain) ** 0.5)
        self.flow.set_share(shares[torch.stack(gains).nan_to_num(-1e9).argmax(0)])
SE=1.0
