"""What each row would have been under an intervention, had it kept its own noise.

These are Pearl's (2009) three steps: abduction of each node's noise, action, and prediction. The
noise of a number, or of an ordered category, is its quantile given its parents. That of an
unordered category is one Gumbel variable for each level (Oberst and Sontag, 2019), which treats all
levels alike.
"""

from collections.abc import Collection
from typing import cast

import torch
from torch import Tensor

from sklearn_grf.nn.flows import Interventions, NodewiseFlow
from sklearn_grf.nn.nodes import Categorical, Conditional, Mechanisms
from sklearn_grf.nn.noise import Noise

# A normal score that moves by less than this has moved by rounding alone.
_UNMOVED = 1e-11


@torch.no_grad()
def counterfactual(
    flow: NodewiseFlow, x: Tensor, do: Interventions, noise: Noise, ordered: Collection[int] = ()
) -> Tensor:
    """Return complete rows x under `do`. A value whose distribution did not change is kept.

    A tied value or a category shows only part of its noise, and the rest is drawn. `ordered` lists
    the categorical nodes whose codes have an order.
    """
    nodes, fractions = flow.structure.descendants(do), noise.uniform(*x.shape, like=x)
    factual = flow.stack_inputs(x, None)
    row_numbers = torch.arange(len(x), device=x.device)[:, None].expand_as(x)

    def predict(
        part: Mechanisms, given: Conditional, value: Tensor, fraction: Tensor, rows: Tensor
    ) -> Tensor:
        before = part.read(factual[:, rows[0]])
        z = before.to_normal(value, fraction)
        if (is_kept := (given.to_normal(value, fraction) - z).abs() <= _UNMOVED).all():
            new = value
        else:
            new = value.where(is_kept, part.project(given.from_normal(z)))
        if not part.is_categorical:
            return new
        own = noise[rows.flatten()].fork(part.nodes.repeat_interleave(rows.shape[1]))
        is_ordered = torch.isin(part.nodes, part.nodes.new_tensor(list(ordered)))[:, None]
        winner = _race(cast(Categorical, before), cast(Categorical, given), value, own)
        return new.where(is_ordered, winner)

    return flow.descend(predict, [x, fractions, row_numbers], do=do, nodes=nodes, start=x)


def _race(before: Categorical, after: Categorical, code: Tensor, noise: Noise) -> Tensor:
    """Draw the Gumbel variables given that `code` won, and return the winner under new odds.

    Level k arrives at the time E_k / p_k, for standard exponential E. Given the winner, its time T
    is standard exponential too, and each other E_k is p_k T plus a fresh one.
    """
    size = before.probabilities.shape[1]
    levels = torch.arange(size, device=code.device)[:, None]
    fresh = -noise.uniform(code.numel(), size, like=code).log().view(*code.shape, size).mT
    is_factual = levels == code[:, None]
    time = (fresh * is_factual).sum(1, keepdim=True)
    arrivals = (before.probabilities * time + fresh * ~is_factual) / after.probabilities
    is_possible = is_factual | (levels < after.n_levels[:, None])
    return arrivals.where(is_possible, torch.inf).argmin(1).to(code.dtype)
