"""Proper multiple imputation (Rubin, 1987): each table is drawn under parameters of its own.

With z the normal score of a node's value, ``s = (z, z * features, z**2 - 1)`` is the score function
of its location, slopes and scale. After n rows their error t is about N(0, (n Cov s)^-1), and under
it a draw is ``exp(t . s)`` times as likely. So a table takes one of a few candidate draws by those
weights, which is sampling-importance-resampling.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_grf.nn import normal
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference._factors import node_model
from sklearn_grf.nn.nodes import encode_features
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise, Noise

#: The draws that each table chooses among, in each row.
N_CANDIDATES = 3

# The model's own rows that the covariance of the scores is taken from.
_REFERENCE_ROWS = 2048
# A direction with less than this share of the greatest variance repeats the others.
_COLLINEAR = 1e-4
# A normal score beyond this belongs to the heavy tail, which no location or scale moves.
_MAX_SCORE = 4.0
# Scores are computed in batches of about this many.
_BATCH = 2**22


@torch.no_grad()
def choose_draws(
    flow: NodewiseFlow,
    x: Tensor,
    candidates: Tensor,
    n_rows: Sequence[float],
    seed: int,
    noise: Noise,
) -> Tensor:
    """Return each table's draws of the missing values, of shape (n_missing, n_tables).

    Parameters
    ----------
    flow : NodewiseFlow
    x : Tensor of shape (n_rows, n_nodes)
    candidates : Tensor of shape (n_missing, n_tables * N_CANDIDATES)
        Draws under the fitted parameters, as `condition` gives them.
    n_rows : sequence of float
        For each node, the rows that its parameters were learnt from.
    seed : int
        Decides the tables' parameters, which are the same in every call.
    noise : Noise
    """
    missing, n_draws = x.isnan(), candidates.shape[1]
    slot = (missing.flatten().cumsum(0) - 1).view_as(missing).clamp(min=0)
    log_weight = x.new_zeros(len(x), n_draws // N_CANDIDATES, N_CANDIDATES)
    for node in (flow.gather("determined") == 0).nonzero()[:, 0].tolist():
        family = [node, *flow.structure.parents[node]]
        if not len(rows := missing[:, family].any(1).nonzero()[:, 0]):
            continue
        errors = _errors(flow, node, n_rows[node], log_weight.shape[1], seed).to(x)
        for own in rows.split(max(1, _BATCH // (n_draws * len(errors)))):
            cells = own[:, None], own.new_tensor(family)
            values = candidates[slot[cells]].where(missing[cells][..., None], x[cells][..., None])
            scores = _scores(flow, node, values.transpose(0, 1).flatten(1))
            shaped = scores.view(len(errors), len(own), -1, N_CANDIDATES)
            log_weight[own] += (shaped * errors[:, None, :, None]).sum(0)
    gumbel = noise.gumbel(*log_weight.shape, like=x)
    chosen = (log_weight + gumbel).argmax(2, keepdim=True)[missing.nonzero()[:, 0]]
    return candidates.unflatten(1, (-1, N_CANDIDATES)).take_along_dim(chosen, 2)[..., 0]


def _errors(flow: NodewiseFlow, node: int, n_rows: float, n_tables: int, seed: int) -> Tensor:
    """Draw errors of a node's parameters, of shape (n_parameters, n_tables)."""

    def whitening() -> Tensor:
        noise = FreshNoise(0, flow.axes.bounds.device)
        rows = flow.remember("reference rows", lambda: flow.sample(_REFERENCE_ROWS, noise))
        scores = _scores(flow, node, rows.T[[node, *flow.structure.parents[node]]]).cpu().double()
        variances, directions = torch.linalg.eigh(scores @ scores.T / _REFERENCE_ROWS)
        return directions * variances.rsqrt().where(variances > _COLLINEAR * variances[-1], 0)

    root = flow.remember(("score whitening", node), whitening)
    tables = KeyedNoise.of_rows(torch.full((1, 1), node), seed)
    standard = tables.normal(1, len(root), n_tables, like=root)[0]
    # A choice among k candidates follows only 1 - 1/k of the weights. And the prior counts as a row
    # for each parameter, which bounds the errors where rows are few.
    return root @ standard / ((1 - 1 / N_CANDIDATES) * (n_rows + len(root)) ** 0.5)


def _scores(flow: NodewiseFlow, node: int, family: Tensor) -> Tensor:
    """Return s, given the values of a node and then of its parents, with the rows last."""
    model, place = (
        node_model(flow, node),
        {j: 1 + k for k, j in enumerate(flow.structure.parents[node])},
    )
    parents = pad(family, (0, 0, 0, 1))[[place.get(j, -1) for j in model.sources[0].tolist()]][None]
    ends = model(parents).interval(family[:1])[:2]
    lower, upper = (end.double().clamp(-_MAX_SCORE, _MAX_SCORE) for end in ends)
    z, square = normal.moments_between(lower - 1e-4, upper + 1e-4)
    features = encode_features(parents, model.indicators)
    features = features.clamp(*model.limits)[0] if parents.shape[1] else features[0]
    return torch.cat([z, z * features, square - 1]).to(family.dtype)
