"""Whether a table gives good evidence against a VAE's linear start.

Under the right model each node's normal score is standard normal, whatever its parents. So each
Hermite polynomial of it, times any function of the parents, has mean zero (Neyman's smooth test).
Averaged over a row's posterior, such a product is the score of one way to extend the model.
"""

import math
from itertools import combinations

import numpy as np
import torch
from numpy.typing import NDArray

from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.noise import FreshNoise
from sklearn_grf.table import Data

# The evidence that is asked of one of m scores: a squared t above 2 log m and this margin, which
# chance passes in about one table of a thousand. All together must pass this many of their errors.
_MARGIN, _N_ERRORS = 10.0, 6.0
# Products are formed among a node's first few features, and at most so many features are read.
_MAX_FACTORS, _MAX_FEATURES = 6, 32
# Scores and features are clipped here, so that no single row decides.
_RANGE = 3.5


@torch.no_grad()
def departs(flow: NodewiseFlow, draws: NDArray, data: Data) -> bool:
    """Test a network on the CPU, given posterior draws of shape (n_rows, n_draws, n_nodes)."""
    x = torch.from_numpy(draws).flatten(0, 1)
    fractions = FreshNoise(0).uniform(*x.shape, like=x)
    scores = flow.apply_conditionals(
        lambda given, value, fraction: given.to_normal(value, fraction), x, None, tables=[fractions]
    )
    inputs, group, squares = flow.stack_inputs(x, None), torch.from_numpy(data.dense_group), []
    hidden = ((0, 0), (0, x.shape[1] - data.values.shape[1]))
    scored = np.pad(data.natural & data.observed, hidden, constant_values=True)
    for node, r in enumerate(scores.T.clamp(-_RANGE, _RANGE)):
        stack, index = flow.locate(node)
        f = stack.features(index, inputs)[0, :_MAX_FEATURES]
        f = f[(f != f[:, :1]).any(1)]
        f = f - f.mean(1, keepdim=True)
        f = (f / f.square().mean(1, keepdim=True).sqrt()).clamp(-_RANGE, _RANGE)
        pairs = [a * b for a, b in combinations(f[:_MAX_FACTORS], 2)]
        by_mean = torch.stack([*f, *(f**2 - 1), *(f**3 - 3 * f), *pairs, torch.ones_like(r)])
        shape = torch.stack([r**2 - 1, r**3 - 3 * r, r**4 - 6 * r**2 + 3])
        terms = torch.cat([r * by_mean, shape[0] * f, shape]).view(-1, *draws.shape[:2]).mean(2)
        terms = terms * torch.from_numpy(data.weight * scored[:, node])
        totals = terms.new_zeros(len(terms), int(group.max()) + 1).index_add_(1, group, terms)
        squares.append(totals.sum(1).square() / (totals.square().sum(1) + 1e-12))
    t, count = torch.cat(squares), sum(map(len, squares))
    is_any = t.max() > 2 * math.log(count) + _MARGIN
    return bool(is_any or t.sum() > count + _N_ERRORS * math.sqrt(2 * count))
