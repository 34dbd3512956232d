"""Keep what training did only where held-out rows gain by it."""

import copy

import torch
from torch import Tensor

from sklearn_grf.nn.densities import NetworkDensity
from sklearn_grf.nn.objective import Objective
from sklearn_grf.table import Data
from sklearn_grf.training import Trainer, Validation

# The shrinkage weights that are tried between the whole network and none.
_SHARES = (0.75, 0.5)
# A smaller one is taken if it gains this many nats over all held-out rows.
_MIN_GAIN = 0.25
# Unused latents are a saddle, which the few short epochs of a small table would not leave.
_STEPS_FROM_RANDOM = 200


def is_better(losses: Tensor, than: Tensor) -> Tensor:
    """Return for each term whether a lower confidence bound on its mean gain is positive.

    The bound is half a standard error, since either mistake costs about as much, and far more for
    a handful of rows, which hardly show their own spread.
    """
    gains, n_rows = than - losses, len(losses)
    n_errors = 0.5 + (6 / n_rows) ** 2
    doubt = n_errors * (gains.std(0, correction=0) + 1 / n_rows) / n_rows**0.5 + 1.5 / n_rows
    return gains.mean(0) > doubt


def refine(
    module: Objective,
    tensors: dict[str, Tensor],
    data: Data,
    trainer: Trainer,
    is_random: bool = False,
) -> bool:
    """Train a whole model. Keep that, and say so, if held-out rows gain or it was random."""
    earlier = copy.deepcopy(module)
    for flow in module.flows():
        flow.resume()
    min_steps = _STEPS_FROM_RANDOM * is_random
    validation = trainer.run(module, tensors, data.weight, data.group, min_steps)
    is_kept = not validation or is_random or is_better(*map(validation.losses, (module, earlier)))
    if not is_kept:
        module.load_state_dict(earlier.state_dict())
    for flow in module.flows():
        flow.finalize()
    return bool(is_kept)


def shrink_networks(
    module: NetworkDensity, validation: Validation, earlier: NetworkDensity
) -> tuple[Tensor, Tensor]:
    """Return each node's best shrinkage weight, and whether it then beats the `earlier` model."""
    flow, losses = module.flow, validation.losses(module)
    share = torch.ones(losses.shape[1])
    for less in (*_SHARES, 0.0):
        flow.set_share(less)
        shrunk = validation.losses(module)
        better = (
            (losses - shrunk).mean(0) > _MIN_GAIN / len(losses)
            if less
            else is_better(shrunk, losses)
        )
        share, losses = share.masked_fill(better, less), shrunk.where(better, losses)
    return share, is_better(losses, validation.losses(earlier))
