"""Fit an ensemble whose member k leaves out fold k.

Every row is then learnt from, and every row has a prediction by a member that did not train on it:
the cross-validation ensemble of Krogh and Vedelsby (1995). Each member minimises

    mean negative log-likelihood + penalty / sqrt(n_rows) * sum(gates)

by AdamW. What is kept is the moving average of the weights at which the members' held-out loss is
lowest. The constants were chosen on synthetic tables and on the tuning tables of
``benchmarks/prediction.py``.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from sklearn_grf.fitting._ensemble_inputs import Inputs
from sklearn_grf.fitting._ensemble_networks import GatedNetworks
from sklearn_grf.fitting._ensemble_targets import make_target
from sklearn_grf.nn.ensemble import Ensemble

# A short run needs a high rate and a short memory. Gates must be able to close before the weights
# behind them have fitted noise, so they move faster.
_LEARNING_RATE, _GATE_LEARNING_RATE, _BETAS, _WEIGHT_DECAY = 0.025, 0.04, (0.8, 0.95), 0.1
# Over sqrt(n_rows), as for the lasso: that is how the chance gradient of an idle column shrinks.
_PENALTY = 0.6
# During training no gate closes further, so its weights' moments never become slow subnormals.
_MIN_GATE = 1e-3
# Ramps get Gaussian noise of this many of their standard deviations, times the root of the
# unexplained share over n_rows. That is a ridge penalty on them (Bishop, 1995) which fades with
# more rows or less noise, and which leaves the columns themselves alone.
_RAMP_NOISE = 25.0
# The penalty rises over this share of the run, and no fewer steps, so that it does not close the
# gates of an interaction that has yet to be found.
_WARM_UP, _MIN_WARM_UP_STEPS = 0.08, 60
# Shares of the run: over which the rates fall to zero; that the average remembers; between two
# validations; and without a better one, after which training stops.
_DECAY, _MEMORY, _ROUND, _PATIENCE = 0.5, 0.05, 0.04, 0.35
# Averaging only every few steps loses nothing, and saves a pass over the weights.
_AVERAGE_EVERY = 4
# Enough rows of a fold to rank two sets of weights.
_MAX_VALIDATION_ROWS = 4000
# The mean openings below which gates are tried closed, after training.
_CLOSING_LEVELS = (0.01, 0.02, 0.04, 0.08, 0.16)


class EnsembleFit(NamedTuple):
    """The result of `fit_ensemble`.

    Attributes
    ----------
    ensemble : Ensemble
        With the features' dtype and device.
    out_of_fold : Tensor of shape (n_rows, n_outputs)
        Each row's prediction by the member that left it out.
    fold : Tensor of shape (n_rows,)
        That member.
    """

    ensemble: Ensemble
    out_of_fold: Tensor
    fold: Tensor


def fit_ensemble(
    features: Tensor,
    target: Tensor,
    weight: Tensor,
    group: Tensor,
    seed: int,
    *,
    n_classes: int = 0,
    n_members: int = 8,
    width: int = 64,
    effort: float = 1.0,
    sparsity: float = 1.0,
) -> EnsembleFit:
    """Fit networks to a conditional mean, or to class logits.

    Parameters
    ----------
    features : Tensor of shape (n_rows, n_features)
        Finite, in any units, with categories one-hot. The rows are in random order.
    target : Tensor of shape (n_rows,) or (n_rows, 2)
        Numbers, class codes, or the two ends of an interval in which a normal variable lies. Equal
        ends are an exact value, and an end may be infinite. The variable's scale is learnt, or is
        1 if all intervals meet at one threshold.
    weight : Tensor of shape (n_rows,)
        Positive, summing to the effective number of rows.
    group : Tensor of shape (n_rows,)
        A row's fold is ``group % n_members``. If that makes one fold, the rows are dealt in turn.
    seed : int
        Decides the result.
    n_classes : int, default=0
        The number of classes, or 0 if the target is not a class.
    n_members, width : int, default=8, 64
        The number of networks, and of units in each of their two hidden layers.
    effort : float, default=1.0
        Multiplies the number of steps.
    sparsity : float, default=1.0
        Multiplies the penalty on the gates.

    Returns
    -------
    EnsembleFit
    """
    features, weight, fold = features.detach(), weight.detach(), group % n_members
    if (fold == fold[0]).all():
        fold = torch.arange(len(fold), device=fold.device) % n_members
    generator = Generator().manual_seed(seed)
    inputs = Inputs(features)
    likelihood = make_target(target.detach(), weight, n_classes, n_members)
    networks = GatedNetworks(inputs, likelihood, n_members, width, generator)
    folds = _Folds(inputs, fold, weight, n_members)
    networks = _train(networks, folds, effort, sparsity, generator)
    _close_gates(networks, folds)

    ensemble = networks.to_ensemble(inputs)
    out_of_fold = features.new_empty(len(features), n_classes or 1)
    for index in range(n_members):
        out_of_fold[fold == index] = ensemble.member(index, features[fold == index])
    return EnsembleFit(ensemble, out_of_fold, fold)


class _Folds:
    """Each member's training and validation rows."""

    def __init__(self, inputs: Inputs, fold: Tensor, weight: Tensor, n_members: int):
        self.inputs, self.n_rows = inputs, max(float(weight.sum()), 1)
        is_held = fold == torch.arange(n_members, device=fold.device)[:, None]
        # Only a table of one row leaves a member nothing else to train on.
        cumulative = (weight.double() * (~is_held | is_held.all(1, keepdim=True))).cumsum(1)
        self._cumulative = cumulative / cumulative[:, -1:]

        # Folds are padded to one length, with rows that have no share in the loss.
        length = min(int(is_held.sum(1).max()), _MAX_VALIDATION_ROWS)
        self._rows = (~is_held).byte().argsort(dim=1, stable=True)[:, :length].contiguous()
        share = weight[self._rows].float() * is_held.gather(1, self._rows)
        self._share, self._inputs = share / share.sum(), inputs[self._rows]

    def batches(self, size: int, generator: Generator) -> Iterator[Tensor]:
        """Yield each member's next rows, drawn by their weights.

        Stepping by the golden ratio visits the rows as evenly as epochs would, with no shuffling.
        """
        position = torch.rand(len(self._rows), 1, generator=generator, dtype=torch.float64)
        position = position.to(self._cumulative)
        strides = torch.arange(1, size + 1).to(position) * (5**0.5 - 1) / 2
        while True:
            position = (position[:, -1:] + strides).frac()
            yield torch.searchsorted(self._cumulative, position, right=True)

    @torch.no_grad()
    def validate(self, networks: GatedNetworks) -> float:
        """Return the loss of the members on their own folds."""
        return networks.target.validate(networks(self._inputs), self._rows, self._share)


def _run_length(n_rows: float, effort: float) -> tuple[int, int]:
    """Return the number of steps and the batch size.

    Up to 12,000 rows, more of them get more steps. Beyond 10,000 they get larger batches, whose
    gradients are less noisy. Below 64 rows a batch costs hardly less.
    """
    n_steps = math.ceil(effort * min(500 + n_rows / 8, 2000))
    growth = min(max(n_rows / 10_000, 1) ** 0.5, 4)
    return max(n_steps, 1), int(min(max(n_rows / 8, 64), 128 * growth))


def _ramp_noise(inputs: Inputs, shape: tuple[int, int], generator: Generator) -> Iterator[Tensor]:
    """Yield windows on one array of noise, since new draws would cost as much as a layer."""
    n_rows, std = math.prod(shape), inputs.std.clone()
    std[: inputs.encoding.n_linear] = 0
    pool = torch.randn(2 * n_rows, len(std), generator=generator, dtype=std.dtype).to(std) * std
    while True:
        for start in torch.randperm(n_rows, generator=generator).tolist():
            yield pool[start : start + n_rows].unflatten(0, shape)


@torch.enable_grad()
def _train(
    networks: GatedNetworks, folds: _Folds, effort: float, sparsity: float, generator: Generator
) -> GatedNetworks:
    """Return the best average of the weights. Only validation waits for the device."""
    n_steps, batch_size = _run_length(folds.n_rows, effort)
    gates, target = networks.gates, networks.target
    groups: list[dict] = [
        {"params": list(networks.weights), "weight_decay": _WEIGHT_DECAY},
        {"params": [*networks.biases, *target.parameters()]},
        {"params": [gates], "lr": _GATE_LEARNING_RATE},
    ]
    optimizer = torch.optim.AdamW(groups, _LEARNING_RATE, _BETAS, weight_decay=0, fused=True)
    rates = [group["lr"] for group in optimizer.param_groups]
    batches = folds.batches(batch_size, generator)
    noises = _ramp_noise(folds.inputs, (len(gates), batch_size), generator)
    penalty = sparsity * _PENALTY / folds.n_rows**0.5 / len(gates)
    warm_up = max(_WARM_UP * n_steps, _MIN_WARM_UP_STEPS)

    # Copies share the target, whose data are large and whose scale follows the validation.
    shared = {id(target): target}
    average = best = deepcopy(networks, dict(shared))
    pairs = list(zip(average.parameters(), networks.parameters(), strict=True))
    lowest, best_step, unexplained = math.inf, 0, 1.0
    for step, rows, noise in zip(range(n_steps), batches, noises, strict=False):
        done, left = step / n_steps, n_steps - 1 - step
        noise_scale = _RAMP_NOISE * (unexplained / folds.n_rows) ** 0.5
        output = networks(folds.inputs[rows].add_(noise, alpha=noise_scale))
        optimizer.zero_grad()
        (target(output, rows).mean() + penalty * min(step / warm_up, 1) * gates.sum()).backward()
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min((1 - done) / _DECAY, 1)
        optimizer.step()

        with torch.no_grad():
            gates.clamp_(min=_MIN_GATE)
            if left % _AVERAGE_EVERY == 0:
                memory = max(min(_MEMORY * n_steps, step / 2) / _AVERAGE_EVERY, 1)
                for mean, parameter in pairs:
                    mean.lerp_(parameter, 1 / memory)
        if left % (_AVERAGE_EVERY * math.ceil(_ROUND * n_steps / _AVERAGE_EVERY)) == 0:
            loss = folds.validate(average)
            unexplained = min(target.unexplained(loss), 1)
            if loss < lowest:
                lowest, best_step, best = loss, step, deepcopy(average, dict(shared))
            elif step - best_step > _PATIENCE * n_steps:
                break
    return best


@torch.no_grad()
def _close_gates(networks: GatedNetworks, folds: _Folds) -> None:
    """Close as many narrow gates as costs the held-out rows under one nat in all."""
    gates = networks.gates.clone()
    opening, chosen = gates.mean(0), 0.0
    allowed = folds.validate(networks) + 1 / folds.n_rows
    for level in _CLOSING_LEVELS:
        networks.gates.copy_(gates * (opening >= level))
        if folds.validate(networks) <= allowed:
            chosen = level
    networks.gates.copy_(gates * (opening >= chosen))
