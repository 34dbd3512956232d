"""Draws given evidence that is not rare, by rejection: independent, and far cheaper than SMC."""

import torch
from torch import Tensor

from sklearn_grf.nn.flows import Interventions, NodewiseFlow
from sklearn_grf.nn.inference._conditioning import informed_missing
from sklearn_grf.nn.noise import Noise
from sklearn_grf.nn.weights import effective_size

# Tempering costs at least as much as this many rounds.
_MAX_ROUNDS = 20
# A round whose weights are worth fewer draws than this may have missed the likeliest ones.
_MIN_EFFECTIVE = 100


@torch.no_grad()
def draw_by_rejection(
    flow: NodewiseFlow, row: Tensor, n_draws: int, size: int, noise: Noise, do: Interventions
) -> Tensor | None:
    """Return draws of the NaN cells of one row, or None if too few would be kept.

    Each round draws the evidence's ancestors `size` times, and keeps each with its likelihood
    over the round's greatest.
    """
    missing = row.isnan().cpu().numpy()
    seen = tuple((~missing[0]).nonzero()[0].tolist())
    needed = tuple(
        (~missing | informed_missing(flow.structure, missing, ~missing))[0].nonzero()[0].tolist()
    )
    known, kept, n_kept = row.expand(size, -1), [], 0
    while n_kept < n_draws:
        sources = noise.uniform(*known.shape, like=row), noise.normal(*known.shape, like=row)
        drawn = flow.draw(*sources, do=do, known=known, nodes=needed)
        likelihood = flow.log_prob_of(seen, drawn).sum(1)
        chances = (likelihood - likelihood.max()).exp()
        expected, effective = chances.sum(), effective_size(chances)
        if not (effective >= _MIN_EFFECTIVE and _MAX_ROUNDS * expected >= n_draws):
            return None
        chosen = noise.uniform(size, like=row) < chances
        kept.append(torch.stack([source[chosen] for source in sources]))
        n_kept += kept[-1].shape[1]
    # The kept noise is run once more, so that an intervention last sees these very rows.
    uniform, gaussian = torch.cat(kept, 1)[:, :n_draws]
    return flow.draw(uniform, gaussian, do=do, known=row.expand(n_draws, -1))
