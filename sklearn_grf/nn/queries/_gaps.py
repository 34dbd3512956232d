"""Training rows with gaps, completed so that maximum likelihood integrates over the gaps."""

import torch
from torch import Tensor

from sklearn_grf.nn._density import NodewiseDensity, thinned
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.noise import FreshNoise, Noise
from sklearn_grf.nn.queries._conditioning import filled, informed_gaps


class Gaps:
    """Stochastic EM's view of rows with NaN cells.

    A gap with no known descendant drops out of the likelihood exactly, so its weight is 0. The
    others are drawn given the rest of their row, under better and better models.
    """

    def __init__(self, x: Tensor, density: NodewiseDensity):
        self.x, self.missing = x, x.isnan()
        self.structure = density.flow.structure
        informed = informed_gaps(self.structure, self.missing.cpu().numpy())
        self.informed = torch.as_tensor(informed, device=x.device)
        self.weight = (~self.missing | self.informed).to(x.dtype)

    def start(self, density: NodewiseDensity, noise: Noise) -> None:
        """Fit the trend to whole families, then improve it by EM on a few rows."""
        weight = (~self.missing).to(self.x.dtype)
        for node, parents in enumerate(self.structure.parents):
            whole = weight[:, node] * ~self.missing[:, list(parents)].any(1)
            if whole.sum() >= 20 + 3 * len(parents):
                weight[:, node] = whole
        density.flow.initialize(borrow(self.x, noise), weight=weight)
        density.flow.set_share(0.0)

        if self.informed.any():
            x, weight = (thinned(rows, 1500) for rows in (self.x, self.weight))
            for _ in range(4):
                density.flow.initialize(filled(density.flow.eval(), x, noise), weight=weight)

    def completed(self, density: NodewiseDensity, noise: FreshNoise) -> dict[str, Tensor]:
        """Return the training data under the present model."""
        return {"x": filled_in_chunks(density.flow, self.x, noise), "weight": self.weight}


def filled_in_chunks(flow: NodewiseFlow, x: Tensor, noise: FreshNoise) -> Tensor:
    """Return a table of any length with one draw in its gaps."""
    chunks = x.split(max(1, 2**20 // x.shape[1]))
    return torch.cat([filled(flow.eval(), chunk, noise) for chunk in chunks])


def borrow(x: Tensor, noise: Noise) -> Tensor:
    """Fill each gap from another row of its column, which serves until there is a model."""
    missing = x.isnan()
    if not missing.any():
        return x
    counts = (~missing).sum(0)
    picks = (noise.uniform(*x.shape, like=x) * counts).long().minimum(counts - 1)
    return x.where(~missing, x.sort(0).values.gather(0, picks))
