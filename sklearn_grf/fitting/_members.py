"""Give a node with many parents an ensemble, where a line plainly falls short."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.special import log_ndtr

from sklearn_grf.fitting._family import Family
from sklearn_grf.fitting._screening import bend_scores, product_scores, threshold
from sklearn_grf.fitting.ensemble import EnsembleFit, fit_ensemble
from sklearn_grf.nn.nodes import Categorical, EnsembleTerm, Mixture, fit_logits, robust_line, spread
from sklearn_grf.training import Trainer

#: With at most this many features, the curve and the small network are near the truth already.
FEW_FEATURES = 4

# The shares of the ensemble, against the line, that are tried.
_BLENDS = torch.linspace(0, 1, 9, dtype=torch.float64)[:, None]
# One member is surer than the members' mixture, so a blend is judged at the best of these factors
# on its logits. Otherwise the line would get a share merely for tempering them.
_TEMPERING = (1.0, 0.9, 0.8)
# What an ensemble must gain, in nats per row, to be worth its cost in every later call.
_MIN_GAIN = 0.003
# The residuals of this many common categories are screened, and a line is validated on these folds.
_SCREENED_LEVELS, _N_FOLDS = 4, 4
# One row's loss counts up to this many nats, so that no outlier decides.
_MAX_LOSS = 15.0


def has_many_features(family: Family) -> bool:
    """Return whether a node has more features than its start and its small network can follow."""
    return bool((family.sources < family.flow.structure.n_inputs).sum() > FEW_FEATURES)


def lacks_fit(family: Family, residual: Tensor) -> bool:
    """Return whether residuals of shape (n, n_rows) show an interaction or a bend."""
    tests = (product_scores, bend_scores)
    z = torch.cat(
        [test(family.clipped, r, family.weight).flatten() for r in residual for test in tests]
    )
    return bool(z.abs().max() > threshold(int(z.count_nonzero())))


def class_residuals(family: Family) -> Tensor:
    """Return the indicators of the commonest categories, less their probabilities."""
    p = cast(Categorical, family.conditional()).probabilities[0, : family.n_levels].double()
    common = family.mean(p).argsort(descending=True)[: min(_SCREENED_LEVELS, len(p) - 1) or 1]
    return (family.value == common[:, None]).double() - p[common]


def add_regressor(
    family: Family, trainer: Trainer, size: dict[str, Any]
) -> tuple[EnsembleTerm, Tensor] | None:
    """Return a numeric node's ensemble, with its values out of fold, if that beats the start."""
    target = family.target
    position, ends = target.position[0], torch.cat([target.lower, target.upper]).T
    line = robust_line(family.clipped[None], position[None], family.sample)[0]
    fit = _fit(family, ends if target.is_coarse else position.clamp(-15, 15), trainer, size)
    linear = position - line.left_out[0]
    beyond = fit.out_of_fold[:, 0] - linear
    start = cast(Mixture, family.conditional()).mean().double()
    losses = _gaussian_losses(family, torch.cat([linear + _BLENDS * beyond, start]))
    # The start has seen these rows, which flatters it by about half a nat for each coefficient.
    n_coefficients = (
        len(family.clipped) + family.stack.coefficients[family.index].count_nonzero() / 2
    )
    losses[-1] += n_coefficients / family.weight.sum()
    if not losses[:-1].min() < min(losses[0], losses[-1]) - _MIN_GAIN:
        return None
    blend = _BLENDS[losses[:-1].argmin()]
    slopes = line.coefficients[0, :, 1:].T
    return EnsembleTerm(fit.ensemble, blend, slopes), blend * (beyond + line.coefficients[0, 0, 0])


def add_classifier(
    family: Family, trainer: Trainer, size: dict[str, Any]
) -> tuple[EnsembleTerm, Tensor] | None:
    """Do as `add_regressor` for a categorical node, whose line then has the remaining share."""
    stack, index, n_levels = family.stack, family.index, family.n_levels
    fit = _fit(family, family.value.long(), trainer, size | {"n_classes": n_levels})
    is_held = family.group % _N_FOLDS == torch.arange(_N_FOLDS)[:, None]
    features, code = family.clipped.expand(_N_FOLDS, -1, -1), family.value.expand(_N_FOLDS, -1)
    sample = family.sample._replace(weight=family.weight * ~is_held + 1e-9)
    levels, zeros = torch.full((_N_FOLDS, 1), n_levels), features.new_zeros(_N_FOLDS, n_levels, 1)
    lines = fit_logits(features, code, sample, levels, zeros)
    linear = (torch.baddbmm(lines[..., :1], lines[..., 1:], features) * is_held[:, None]).sum(0)
    logits = linear + _BLENDS[..., None] * (fit.out_of_fold.T - linear)
    own = slice(None), code[0].long(), torch.arange(code.shape[1])
    tempered = [-family.mean((factor * logits).log_softmax(1)[own]) for factor in _TEMPERING]
    losses = torch.stack(tempered).amin(0)
    if not losses.min() < losses[0] - _MIN_GAIN:
        return None
    blend = _BLENDS[losses.argmin()]
    stack.intercept[index] *= 1 - blend
    stack.slopes[index] *= 1 - blend
    no_slopes = torch.zeros(len(family.clipped), n_levels)
    return EnsembleTerm(fit.ensemble, blend, no_slopes), logits[losses.argmin()]


def _fit(family: Family, target: Tensor, trainer: Trainer, size: dict[str, Any]) -> EnsembleFit:
    target = target.float() if target.is_floating_point() else target
    rows = family.clipped.T.float().contiguous(), target, family.weight.float(), family.group
    features, target, weight, group = (each.to(trainer.settings.device) for each in rows)
    fit = fit_ensemble(features, target, weight, group, trainer.seed + family.node, **size)
    return EnsembleFit(fit.ensemble.cpu(), fit.out_of_fold.cpu().double(), fit.fold.cpu())


def _gaussian_losses(family: Family, locations: Tensor) -> Tensor:
    """Return the mean loss of Gaussian noise of the best scale, about each row of `locations`."""
    target, weight = family.target, family.weight.expand_as(locations)
    scales = spread(target.position - locations, weight) * 2 ** torch.arange(-2.5, 0.7, 0.125)
    losses = []
    for scale in scales.T[..., None]:
        lower, upper = (target.lower - locations) / scale, (target.upper - locations) / scale
        middle, half = -(lower + upper).abs() / 2, ((upper - lower) / 2).clamp(min=1e-4)
        top, bottom = log_ndtr(middle + half), log_ndtr(middle - half)
        loss = -(top + (-(bottom - top).expm1()).log()).nan_to_num(-torch.inf)
        is_point = upper - lower < 2e-4
        loss = loss.where(~is_point, middle.square() / 2).clamp(max=_MAX_LOSS)
        losses.append(family.mean(loss + is_point * scale.log()))
    return torch.stack(losses).amin(0)
