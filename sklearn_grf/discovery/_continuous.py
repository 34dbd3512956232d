"""The likelihood of a number given its parents: h(y) = location(x) + scale(x) * noise.

Location and log-scale are sparse regressions, fitted in turn by Fisher scoring under the noise's
estimated density. That is far more precise than least squares where the noise is not normal.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.discovery._noise import Noise, fit_noise, normal_noise
from sklearn_grf.discovery._selection import least_squares
from sklearn_grf.discovery._terms import Candidates, coefficient_cost
from sklearn_grf.discovery._variables import Continuous, Variable

_MAX_ROUNDS = 4
# A round that gains fewer nats than this is the last.
_TOLERANCE = 5.0
# Any model but the linear normal one costs this, so that luck seldom breaks its equivalences.
_FLEXIBILITY_COST = 5.0
# A scale other than the column's own costs its origin, and the choice.
_SCALE_COST = 5.0
_MAX_LOG_SCALE = 6.0
# The places of a column's own scale, and of the one on which it is not skewed.
_RAW, _LOGARITHMIC = 0, -1


class Fit(NamedTuple):
    """A model of a node: each row's log-likelihood, and the model's cost in nats.

    The `residuals`, of shape (n_residuals, n_rows), are derivatives of the log-likelihood. Nothing
    predicts them if the model is complete. The `terms` are the functions of the parents in use.
    `losses` are rough estimates of what the score would lose without each parent.
    """

    log_likelihood: NDArray
    cost: float
    residuals: NDArray
    terms: NDArray
    losses: NDArray | float = 0.0

    def score(self, weight: NDArray) -> float:
        """Return the penalised log-likelihood."""
        return float(weight.astype(np.float64) @ self.log_likelihood - self.cost)


def fit_continuous(
    response: Continuous, parents: list[Variable], weight: NDArray, *, is_rough: bool = False
) -> Fit:
    """Fit a response for one round on each of its scales, and go on with the better."""
    weight = weight * response.rows
    candidates = Candidates.of(parents, weight)
    starts = []
    for index, (y, log_slope) in enumerate(response.scales):
        rounds = _rounds(y, log_slope, _FLEXIBILITY_COST + _SCALE_COST * index, candidates, weight)
        starts.append((*next(rounds), rounds))
    best, losses, rounds = max(starts, key=lambda start: start[0].score(weight))
    for fit, its_losses in islice(rounds, 0 if is_rough else _MAX_ROUNDS - 1):
        gain = fit.score(weight) - best.score(weight)
        if gain > 0:
            best, losses = fit, its_losses
        if gain < _TOLERANCE:
            break
    is_skewed = len(response.scales) > 1 or any(len(own.lines) > 1 for own in parents)
    scales = (_RAW, _LOGARITHMIC) if is_skewed else (_RAW,)
    linear = (_fit_linear(response, parents, scale, weight) for scale in scales)
    best, rows = max(best, *linear, key=lambda fit: fit.score(weight)), response.rows
    return Fit(
        best.log_likelihood * rows,
        best.cost,
        best.residuals * rows,
        best.terms,  # masked, they would show whether the node is at its point mass
        losses() if len(parents) > 1 else 0.0,
    )


def _fit_linear(response: Continuous, parents: list[Variable], scale: int, weight: NDArray) -> Fit:
    """Fit the linear normal model, with all numbers on one kind of scale."""
    y, log_slope = response.scales[scale]
    lines = (own.lines[[scale]] if len(own.lines) else own.curves[1:] for own in parents)
    terms = np.vstack([np.ones_like(y), *lines])
    residual = y - least_squares(terms, y, weight) @ terms
    noise = normal_noise(residual, weight)
    residuals = np.array([noise.score, residual * noise.score])
    cost = coefficient_cost(weight) * (len(terms) - 1)
    return Fit(noise.log_density + log_slope, cost, residuals, terms)


def _rounds(
    y: NDArray, log_slope: NDArray, cost: float, additive: Candidates, weight: NDArray
) -> Iterator[tuple[Fit, Callable[[], NDArray]]]:
    """Yield the fit after each round, from least squares on, and a function for its losses."""
    n_rows = float(weight.sum())
    location = additive.select(y, weight, n_rows=n_rows)
    candidates = additive.extended(y, location.fitted, weight)
    if candidates is not additive:
        location = candidates.select(y, weight, n_rows=n_rows)
    log_scale, scale_terms, scale_cost = np.zeros_like(y), location.terms[:0], 0.0

    for index in count():
        residual = (y - location.fitted) * np.exp(-log_scale)
        noise = fit_noise(residual, weight)
        if additive.parents:
            step, precision = _newton_step(*_scale_score(residual, noise), weight)
            spread = candidates.select(log_scale + step, weight * precision, keep_lines=False)
            if spread.cost or scale_cost:
                log_scale = spread.fitted - weight @ spread.fitted / n_rows
                log_scale = log_scale.clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)
                scale_terms, scale_cost = spread.terms, spread.cost
                residual = (y - location.fitted) * np.exp(-log_scale)
                noise = fit_noise(residual, weight)
        scale = np.exp(log_scale)
        step, precision = _newton_step(noise.score, noise.curvature, weight)
        working, precision = location.fitted + scale * step, weight * precision / scale**2
        fit = Fit(
            noise.log_density - log_scale + log_slope,
            cost + location.cost + scale_cost + noise.cost,
            np.array([noise.score, _scale_score(residual, noise)[0]]),
            np.concatenate([location.terms / scale, scale_terms]),
        )
        yield fit, partial(candidates.losses, location.chosen, working, precision)
        if not (additive.parents and (noise.cost or scale_cost)):
            return

        if index == 0 and candidates is not additive:
            fitted = additive.select(working, precision).fitted
            candidates = additive.extended(working, fitted, precision)
        location = candidates.select(working, precision)


def _scale_score(residual: NDArray, noise: Noise) -> tuple[NDArray, NDArray]:
    """Return the derivative of each row's log-likelihood by the log-scale, and its curvature."""
    score = residual * noise.score
    return score, score + residual**2 * noise.curvature


def _newton_step(score: NDArray, curvature: NDArray, weight: NDArray) -> tuple[NDArray, NDArray]:
    """Return each row's step for an M-estimate, and the steps' common precision."""
    share = weight / weight.sum()
    score = score - share @ score
    variance = share @ score**2 + 1e-12
    slope = max(share @ curvature, variance / 2)
    return score / slope, slope**2 / variance
