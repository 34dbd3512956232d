"""The likelihoods by which an ensemble is fitted: of numbers, of intervals and of classes."""

import math

import torch
from torch import Tensor, nn
from torch.special import log_ndtr

# The noise's standard deviation is at least this share of the target's, so that the loss of an
# exact function stays finite.
_MIN_SCALE = 1e-3
# An interval's end that is this many standard deviations out is as good as infinite.
_FAR = 1e4


class Target(nn.Module):
    """What the networks predict.

    Attributes
    ----------
    start : Tensor of shape (n_outputs,)
        The best constant output.
    center, spread : float
        They take an output to the target's units.
    """

    start: Tensor
    center, spread = 0.0, 1.0

    def forward(self, output: Tensor, rows: Tensor) -> Tensor:
        """Return the negative log-likelihoods of rows, which have shape (n_members, n_rows)."""
        raise NotImplementedError

    def validate(self, output: Tensor, rows: Tensor, share: Tensor) -> float:
        """Return the mean loss of held-out rows, whose shares sum to 1."""
        return float((self(output, rows) * share).sum())

    def unexplained(self, loss: float) -> float:
        """Return the share of the target's variation that is left at this validation loss."""
        raise NotImplementedError


def make_target(target: Tensor, weight: Tensor, n_classes: int, n_members: int) -> Target:
    """Return the likelihood for the arguments of `fit_ensemble`."""
    if n_classes:
        return _Classes(target.long(), weight, n_classes)
    ends = target.double().reshape(len(target), -1)
    if torch.equal(ends[:, 0], ends[:, -1]):
        return _Numbers(ends[:, 0], weight)
    return _Intervals(ends, weight, n_members)


def _mean_and_std(values: Tensor, weight: Tensor) -> tuple[float, float]:
    share = weight.double() / weight.double().sum()
    mean = values[0] + share @ (values - values[0])  # exact for a constant
    return float(mean), float(share @ (values - mean).square()) ** 0.5


class _Numbers(Target):
    """Squared error over the held-out variance, which overfitting cannot shrink."""

    def __init__(self, values: Tensor, weight: Tensor):
        super().__init__()
        self.center, self.spread = _mean_and_std(values, weight)
        self.values = ((values - self.center) / (self.spread or 1)).float()
        self.start, self.variance = self.values.new_zeros(1), 1.0

    def forward(self, output: Tensor, rows: Tensor) -> Tensor:
        return (output.squeeze(2) - self.values[rows]).square() / (2 * self.variance)

    def validate(self, output: Tensor, rows: Tensor, share: Tensor) -> float:
        error = 2 * self.variance * super().validate(output, rows, share)
        self.variance = error + _MIN_SCALE**2
        return math.log(self.variance) / 2

    def unexplained(self, loss: float) -> float:
        return math.exp(2 * loss)


class _Intervals(Target):
    """A normal distribution's mass between two ends, or its density where they are equal."""

    def __init__(self, ends: Tensor, weight: Tensor, n_members: int):
        super().__init__()
        # Each interval's nearest point to the middle, so that far ends do not set the units.
        nearest = ends.median().nan_to_num(0, 0, 0).clamp(ends[:, 0], ends[:, 1])
        self.center, spread = _mean_and_std(nearest, weight)
        self.spread = spread or 1.0
        self.ends = ((ends - self.center) / self.spread).clamp(-_FAR, _FAR)
        self.start = ends.new_zeros(1).float()
        # A single threshold cannot tell the scale, which then stays at 1, as in probit regression.
        self.log_scale = nn.Parameter(ends.new_zeros(n_members, 1).float(), spread > 0)

    def forward(self, output: Tensor, rows: Tensor) -> Tensor:
        log_scale = self.log_scale.clamp(min=math.log(_MIN_SCALE))
        a, b = ((self.ends[rows] - output) / log_scale.exp()[..., None]).unbind(2)
        # Mirrored into the lower tail, where log_ndtr is accurate.
        top, bottom = log_ndtr(torch.minimum(b, -a)), log_ndtr(torch.minimum(a, -b))
        log_ratio = (bottom - top).clamp(max=-torch.finfo(top.dtype).eps)
        log_mass = top + (-log_ratio.expm1()).log()
        return torch.where(a == b, a.square() / 2 + log_scale, -log_mass).float()

    def unexplained(self, loss: float) -> float:
        return float((2 * self.log_scale.detach()).exp().mean())


class _Classes(Target):
    """Cross-entropy."""

    def __init__(self, codes: Tensor, weight: Tensor, n_classes: int):
        super().__init__()
        # Half a row for each class (Jeffreys's prior) keeps an absent class's logit finite.
        counts = torch.bincount(codes.cpu(), weight.cpu().double(), n_classes) + 0.5
        frequency = (counts / counts.sum()).float().to(codes.device)
        self.codes, self.start = codes, frequency.log()
        self.entropy = float(-frequency @ self.start)

    def forward(self, output: Tensor, rows: Tensor) -> Tensor:
        return nn.functional.cross_entropy(output.mT, self.codes[rows], reduction="none")

    def unexplained(self, loss: float) -> float:
        return loss / (self.entropy or 1)
