"""Measures of what a model's latent nodes have learnt."""

import math
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import torch
from scipy import special, stats
from sklearn.utils import check_array, check_consistent_length, check_random_state, check_scalar
from torch import Tensor

__all__ = ["mutual_information"]

_MIN_ROWS = 20
_BATCH_SIZE = 256
_HIDDEN_UNITS = 32
_LEARNING_RATE = 0.02
# These two bound the memory, whatever the numbers of columns and rows.
_PAIRS_AT_ONCE = 128
_ROWS_AT_ONCE = 512
# How many times each held-out row is paired with another row's partner.
_N_SHIFTS = 8


def mutual_information(
    X: Any,
    Y: Any = None,
    *,
    n_steps: int = 400,
    random_state: int | np.random.RandomState | None = None,
) -> np.ndarray | pd.DataFrame:
    r"""Estimate the mutual information of each column of `X` with each column of `Y`, in nats.

    This is MINE [1]_. Each pair of columns gets a small network :math:`T`, trained to raise

    .. math:: I(x, y) \ge E_{p(x, y)}[T] - \log E_{p(x) p(y)}[e^T].

    The networks train side by side on half of the rows, and the bound is evaluated on the other
    half, so overfitting cannot inflate it. Only the ranks in a column matter.

    Parameters
    ----------
    X : array-like or data frame of shape (n_samples, n_x) or (n_samples,)
        Numbers, without missing values; at least 20 rows.
    Y : array-like or data frame of shape (n_samples, n_y) or (n_samples,), default=None
        Paired with `X` by row position. If None, the columns of `X` are paired with one another.
    n_steps : int, default=400
        The number of training steps.
    random_state : int, RandomState or None, default=None
        Controls the split, the initial weights and the batches.

    Returns
    -------
    ndarray or pandas.DataFrame of shape (n_x, n_y)
        A labelled frame if either input is a frame. Without `Y` it is symmetric, and its diagonal
        is NaN. No estimate is below 0 or above ``log(n_samples / 4)``, and since each is a lower
        bound, a dependence that is nearly exact or very intricate is underestimated.

    References
    ----------
    .. [1] Belghazi et al. (2018). Mutual information neural estimation. As described in section
       2.4.5.1 of Mouton's thesis (2023).

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    >>> estimate = mutual_information(x, x + noise, n_steps=50, random_state=0)
    >>> bool(abs(estimate[0, 0] - np.log(2) / 2) < 0.05)
    True
    """
    check_scalar(n_steps, "n_steps", Integral, min_val=1)
    x, x_names = _normal_scores(X, "X")
    y, y_names = (x, x_names) if Y is None else _normal_scores(Y, "Y")
    check_consistent_length(x.T, y.T)
    generator = torch.Generator().manual_seed(int(check_random_state(random_state).randint(2**31)))
    rows = torch.randperm(x.shape[1], generator=generator)
    x, y = x[:, rows], y[:, rows]

    result = np.full((len(x), len(y)), np.nan)
    pairs = np.transpose(np.triu_indices(len(x), 1)) if Y is None else np.argwhere(result)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        i, j = pairs[start : start + _PAIRS_AT_ONCE].T
        with torch.enable_grad():
            result[i, j] = _estimate(x[i], y[j], n_steps, generator).numpy()
    if Y is None:
        result = np.fmax(result, result.T)
    if x_names is None and y_names is None:
        return result
    return pd.DataFrame(result, index=x_names, columns=y_names)


def _normal_scores(table: Any, name: str) -> tuple[Tensor, list | None]:
    """Return the columns as rows, each mapped through its ranks to N(0, 1), and their names."""
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    names = None
    if isinstance(frame, nw.DataFrame):
        names = list(frame.columns)
        for column, dtype in frame.schema.items():
            if not (dtype.is_numeric() or dtype == nw.Boolean):
                raise ValueError(
                    f"The column {column!r} of {name} is not numeric. Encode it as numbers."
                )
    values = check_array(
        table, dtype=np.float64, ensure_2d=False, ensure_min_samples=_MIN_ROWS, input_name=name
    )
    ranks = stats.rankdata(values.reshape(len(values), -1), axis=0)
    # Mutual information is blind to a monotone map, and a network trains best without heavy tails.
    scores = special.ndtri(ranks / (len(ranks) + 1))
    scores = (scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-6)
    return torch.tensor(scores.T, dtype=torch.float32), names


class _Critics(torch.nn.Module):
    """One network for each pair, added to the log density ratio of the pair's Gaussian copula.

    That ratio is the optimum for a Gaussian pair, and has a ridge that is slow to learn.
    """

    def __init__(self, x: Tensor, y: Tensor, generator: torch.Generator) -> None:
        super().__init__()

        def weights(n_out: int, n_in: int, scale: float) -> torch.nn.Parameter:
            shape = (len(x), n_out, n_in)
            draw = torch.randn(shape, generator=generator, dtype=x.dtype)
            return torch.nn.Parameter(scale * draw)

        x, y = x - x.mean(1, keepdim=True), y - y.mean(1, keepdim=True)
        self.correlation = torch.cosine_similarity(x, y).clamp(-0.9999, 0.9999)[:, None]
        self.weight_1 = weights(_HIDDEN_UNITS, 3, 1.0)
        self.bias_1 = weights(_HIDDEN_UNITS, 1, 1.0)
        self.weight_2 = weights(_HIDDEN_UNITS, _HIDDEN_UNITS, _HIDDEN_UNITS**-0.5)
        self.bias_2 = weights(_HIDDEN_UNITS, 1, 0.0)
        self.weight_3 = weights(1, _HIDDEN_UNITS, 0.0)
        self.gaussian_share = torch.nn.Parameter(torch.ones_like(self.correlation))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Map two tensors of shape (n_pairs, n_rows) to a third."""
        residual = (y - self.correlation * x) * (1 - self.correlation**2).rsqrt()
        inputs = torch.stack([x, y, residual.asinh()], dim=1)
        hidden = torch.baddbmm(self.bias_1, self.weight_1, inputs).relu_()
        hidden = torch.baddbmm(self.bias_2, self.weight_2, hidden).relu_()
        gaussian = (y**2 - residual**2) / 2
        return torch.bmm(self.weight_3, hidden)[:, 0] + self.gaussian_share * gaussian


def _estimate(x: Tensor, y: Tensor, n_steps: int, generator: torch.Generator) -> Tensor:
    """Estimate the mutual information of each row of `x` with the same row of `y`."""
    quarter = x.shape[1] // 4
    sizes = [x.shape[1] - 2 * quarter, quarter, quarter]
    (x, y), *held_out = zip(x.split(sizes, dim=1), y.split(sizes, dim=1), strict=True)
    critics = _Critics(x, y, generator)
    optimizer = torch.optim.Adam(critics.parameters(), lr=_LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_steps)

    bounds = [[_bound(critics, *part) for part in held_out]]
    log_mean = None
    for step in range(1, n_steps + 1):
        rows, others = torch.randint(x.shape[1], (2, _BATCH_SIZE), generator=generator)
        scores = critics(x[:, rows].repeat(1, 2), y[:, torch.cat([rows, others])])
        joint, product = scores.chunk(2, dim=1)
        # The gradient of the log divides by E[exp T]. One batch's mean would bias it, so MINE
        # divides by a moving average.
        log_batch_mean = product.logsumexp(1) - math.log(_BATCH_SIZE)
        latest = log_batch_mean.detach()
        log_mean = (
            latest
            if log_mean is None
            else torch.logaddexp(log_mean + math.log(0.9), latest + math.log(0.1))
        )
        loss = (log_batch_mean - log_mean).exp() - joint.mean(1)
        optimizer.zero_grad()
        loss.sum().backward()
        optimizer.step()
        schedule.step()
        if step in (n_steps // 16, n_steps // 4, n_steps):
            bounds.append([_bound(critics, *part) for part in held_out])

    # Each held-out quarter picks the stage of training at which the other is read, so that the
    # choice cannot favour the luck of the rows that give the estimate.
    curves = torch.stack([torch.stack(stage) for stage in bounds])
    chosen = curves.argmax(0, keepdim=True).flip(1)
    return curves.gather(0, chosen)[0].mean(0).clamp(min=0)


@torch.no_grad()
def _bound(critics: _Critics, x: Tensor, y: Tensor) -> Tensor:
    """Evaluate the Donsker-Varadhan bound of each pair."""

    def scores(shift: int) -> Tensor:
        parts = zip(
            x.split(_ROWS_AT_ONCE, 1), y.roll(shift, 1).split(_ROWS_AT_ONCE, 1), strict=True
        )
        return torch.cat([critics(*part) for part in parts], dim=1)

    n_rows = x.shape[1]
    joint = scores(0)
    shifts = range(1, min(_N_SHIFTS + 1, n_rows))
    mismatched = torch.stack([scores(shift).logsumexp(1) for shift in shifts]).logsumexp(0)
    # Of all n² pairings, n are the true ones. Counting those keeps the bound below log n even
    # where no mismatched pair happens to land on a narrow ridge.
    total = torch.logaddexp(joint.logsumexp(1), mismatched + math.log((n_rows - 1) / len(shifts)))
    return joint.mean(1) - total + 2 * math.log(n_rows)
