"""Fit an ensemble whose member k leaves out fold k."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu

from sklearn_grf.nn.ensemble import Encoding, Ensemble


class EnsembleFit(NamedTuple):
    """A fitted ensemble, each row's prediction by the member that left it out, and that member."""

    ensemble: Ensemble
    out_of_fold: Tensor
    fold: Tensor


def _encoding(features: Tensor) -> Encoding:
    ordered = features[:20_000].sort(0).values
    edges = ordered[torch.linspace(0, len(ordered) - 1, 9).round().long()]
    low, high = features.aminmax(dim=0)
    spread = edges[6] - edges[2]
    spread = torch.where(spread > 0, spread, high - low)
    linear = (spread > 0).nonzero()[:, 0]
    indicator = ((ordered == low) | (ordered == high)).all(0)
    bins, ramps = ((edges.diff(dim=0) > 0) & ~indicator).nonzero().T
    left, right = edges[bins, ramps], edges[bins + 1, ramps]
    encoding = Encoding(len(linear), len(ramps), 3.0)
    encoding.source = torch.cat([linear, ramps])
    encoding.center = torch.cat([edges[4, linear], (left + right) / 2])
    encoding.scale = torch.cat([spread[linear], right - left])
    return encoding


def _loss(output: Tensor, target: Tensor, log_scale: Tensor, n_classes: int) -> Tensor:
    if n_classes:
        return -output.log_softmax(2).gather(2, target[..., None])[..., 0]
    z = (target - output) / log_scale.exp()
    exact = z[..., 0].square() / 2 + log_scale[..., 0]
    if target.shape[2] == 1:
        return exact
    z = z.double()
    low, high = torch.where(z.sum(2, keepdim=True) > 0, -z.flip(2), z).unbind(2)
    top, bottom = torch.special.log_ndtr(high), torch.special.log_ndtr(low.clamp(min=-1e3))
    mass = top + (-torch.expm1((bottom - top).clamp(max=-1e-12))).log()
    return torch.where(target[..., 0] == target[..., 1], exact, -mass.float())


@torch.enable_grad()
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
    """Fit networks to a conditional mean or to class logits, member k leaving out fold k."""
    device, fold, n = features.device, group % n_members, float(weight.sum())
    generator = torch.Generator(device).manual_seed(seed)
    encoding = _encoding(features)
    inputs = encoding(features).float()
    center, spread = 0.0, 1.0
    if n_classes:
        target = target.long()
    else:
        target = target.reshape(len(target), -1)
        points = target.median().clamp(target[:, 0], target[:, -1])
        center = float((points * weight).sum() / n)
        spread = float(((points - center).square() * weight).sum() / n) ** 0.5 or 1.0
        target = ((target - center) / spread).clamp(-1e4, 1e4).float()

    model = Ensemble(encoding.n_linear, encoding.n_ramps, n_classes or 1, n_members, width, 3.0)
    model.to(device)
    for matrix in model.weights[:2]:
        bound = max(matrix.shape[1], 1) ** -0.5
        matrix.data.uniform_(-bound, bound, generator=generator)
    gate_of = encoding.source.clone()
    gate_of[encoding.n_linear :] += features.shape[1]
    gates = inputs.new_ones(2 * features.shape[1]).requires_grad_()
    log_scale = inputs.new_zeros(n_members, 1, 1).requires_grad_()
    parameters = [*model.weights, *model.biases, gates, log_scale]
    groups = [{"params": parameters[:3], "weight_decay": 0.1}, {"params": parameters[3:]}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0, betas=(0.9, 0.99), fused=True)

    def predict(values: list[Tensor], rows: Tensor) -> Tensor:
        hidden = torch.baddbmm(values[3], inputs[rows], values[0] * values[6][gate_of, None])
        hidden = torch.baddbmm(values[4], silu(hidden), values[1])
        return torch.baddbmm(values[5], silu(hidden), values[2])

    held = fold == torch.arange(n_members, device=device)[:, None]
    valid = (~held).byte().argsort(dim=1, stable=True)[:, : min(int(held.sum(1).max()), 2000)]
    valid_weight = weight[valid] * held.gather(1, valid)
    cumulative = (weight.double() * (~held | held.all(1, keepdim=True))).cumsum(1)
    cumulative = cumulative / cumulative[:, -1:]
    position = torch.rand(n_members, 1, generator=generator, device=device, dtype=torch.float64)
    stride = torch.arange(1, 129, device=device).double() * (5**0.5 - 1) / 2
    n_steps = max(1, round(effort * min(400 + n / 4, 2000)))
    average = [each.detach().clone() for each in parameters]
    best, lowest = [each.clone() for each in average], torch.inf
    for step in range(n_steps):
        position = (position[:, -1:] + stride) % 1
        rows = torch.searchsorted(cumulative, position)
        loss = _loss(predict(parameters, rows), target[rows], log_scale, n_classes).mean()
        optimizer.zero_grad()
        (loss + 3 * sparsity / n * gates.sum()).backward()
        for each in optimizer.param_groups:
            each["lr"] = 0.01 * min(1, 2 * (1 - step / n_steps))
        optimizer.step()
        with torch.no_grad():
            gates.clamp_(min=0)
            log_scale.clamp_(min=-6)
            torch._foreach_lerp_(average, parameters, max(0.03, 1 / (1 + step)))
            if (n_steps - 1 - step) % 20 == 0:
                output = predict(average, valid)
                is_exact = not n_classes and target.shape[1] == 1
                losses = _loss(output, target[valid], average[7] * (not is_exact), n_classes)
                if (score := float((losses * valid_weight).sum())) < lowest:
                    best, lowest = [each.clone() for each in average], score

    with torch.no_grad():
        best[0] *= best[6][gate_of, None]
        model.to(features.dtype).requires_grad_(False)
        for parameter, value in zip(parameters[:6], best, strict=False):
            parameter.copy_(value)
        model.encoding = encoding
        model.weights[2].mul_(spread)
        model.biases[2].mul_(spread).add_(center)
        out_of_fold = model.members(features)[fold, torch.arange(len(fold), device=device)]
    return EnsembleFit(model, out_of_fold, fold)
