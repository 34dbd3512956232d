"""The likelihood of a category or a small count given its parents: a table, or a regression.

The regression is log p(k | x) = a[k] + sum over m of contrasts[m, k] * f_m(x), up to a constant.
For categories it is multinomial. For ordered values, which have one contrast, it includes Poisson,
binomial and rounded normal regression.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from sklearn_grf.discovery._continuous import Fit
from sklearn_grf.discovery._terms import Candidates
from sklearn_grf.discovery._variables import Discrete, Variable

# The number of imaginary rows in the prior of a table.
_PRIOR_ROWS = 2.0
_MAX_ROUNDS = 3
_MAX_NEWTON_STEPS = 12
# Newton's method stops when a step promises less than this, in nats.
_TOLERANCE = 0.1
# The precision of the prior on coefficients, which keeps them finite where classes separate.
_RIDGE = 0.01
# A step takes time cubic in the coefficients, so no more terms are added beyond this many.
_MAX_COEFFICIENTS = 300


def fit_discrete(response: Discrete, parents: list[Variable], weight: NDArray) -> Fit:
    """Return a fit to the counts if the parents are discrete too, and a regression if not.

    Parents with many levels get both, since a table's prior suits only a few.
    """
    if any(each.continuous for each in parents):
        return _fit_regression(response, parents, weight)
    inputs = [each.discrete for each in parents if each.discrete]
    fits = [_fit_counts(response, inputs, weight)]
    if any(each.n_levels > len(each.contrasts) + 1 and not each.is_ordered for each in inputs):
        fits.append(_fit_regression(response, parents, weight))
    return max(fits, key=lambda fit: fit.score(weight))


def _fit_counts(response: Discrete, inputs: list[Discrete], weight: NDArray) -> Fit:
    """Return the better of a table and a regression on main effects."""
    configuration, n_configurations = np.zeros(len(weight), dtype=np.intp), 1.0
    for each in inputs:
        configuration = configuration * each.n_levels + each.codes
        n_configurations *= each.n_levels
        if n_configurations > len(weight):
            configuration = np.unique(configuration, return_inverse=True)[1]
    size = configuration.max() + 1
    counts = np.bincount(response.codes * size + configuration, weight, response.n_levels * size)
    counts = counts.reshape(-1, size)
    log_p, cost = _table(counts, n_configurations)

    # Main effects can win only if they are cheaper than the table.
    n_effects = len(response.contrasts) * sum(len(each.contrasts) for each in inputs)
    price = _table(counts.sum(axis=1, keepdims=True))[1] + n_effects * np.log1p(weight.sum()) / 2
    is_saturated = len(inputs) < 2 and not any(each.is_ordered for each in [response, *inputs])
    if inputs and not is_saturated and price < cost and n_effects <= _MAX_COEFFICIENTS:
        example = np.zeros(size, dtype=np.intp)
        example[configuration] = np.arange(len(weight))
        terms = np.concatenate([each.contrasts[:, each.codes[example]] for each in inputs])
        additive = _newton(response.contrasts, terms, counts)[0]
        if np.vdot(counts, additive) - price > np.vdot(counts, log_p) - cost:
            log_p, cost = additive, price

    fitted = (response.contrasts @ np.exp(log_p)).astype(np.float32).take(configuration, axis=1)
    residuals = response.values - fitted
    return Fit(log_p[response.codes, configuration], cost, residuals, fitted)


def _table(counts: NDArray, n_configurations: float = 1) -> tuple[NDArray, float]:
    """Return a table's log-probabilities, and the cost that makes its score BDeu.

    That score is equal for Markov equivalent graphs (Heckerman et al., 1995).
    """
    prior, totals = _PRIOR_ROWS / n_configurations, counts.sum(axis=0)
    each = prior / len(counts)
    evidence = np.sum(gammaln(prior) - gammaln(prior + totals))
    evidence += np.sum(gammaln(each + counts) - gammaln(each))
    log_p = np.log((counts + each) / (totals + prior))
    return log_p, np.vdot(counts, log_p) - evidence


def _fit_regression(response: Discrete, parents: list[Variable], weight: NDArray) -> Fit:
    """Begin with lines, and choose the next round's terms from each contrast's working response."""
    contrasts, candidates = response.contrasts, Candidates.of(parents, weight)
    counts = np.eye(response.n_levels)[:, response.codes] * weight
    base_cost = _table(counts.sum(axis=1, keepdims=True))[1]
    terms = candidates.terms[1 : candidates.n_lines]
    # From the bytes of each term in use to what its choice costs.
    chosen = plain = dict.fromkeys(map(bytes, terms), 0.0)
    fits: list[Fit] = []
    while True:
        log_p, effects = _newton(contrasts, terms, counts)
        probabilities = np.exp(log_p)
        means = contrasts @ probabilities
        residuals = (response.values - means).astype(np.float32)
        cost = base_cost + len(contrasts) * len(terms) * candidates.unit
        cost += sum(chosen.values())
        own = log_p[response.codes, np.arange(len(weight))]
        variances = (contrasts**2 @ probabilities - means**2).clip(min=1e-3).astype(np.float32)
        slopes = [*means, *(terms * variances.sum(axis=0))]
        fits.append(Fit(own, cost, residuals, np.array(slopes).reshape(-1, len(weight))))
        best = max(fits, key=lambda fit: fit.score(weight))
        if best is not fits[-1] or len(fits) == _MAX_ROUNDS:
            return best

        # All contrasts pay for a term, so one of them must want it all the more.
        chosen, known = dict(plain), chosen.keys()
        for effect, residual, variance in zip(effects, residuals, variances, strict=True):
            y, precision = effect + residual / variance, weight * variance / len(contrasts) ** 0.5
            more = candidates.extended(y, effect, precision)
            selection = more.select(y, precision)
            extra = more.costs[selection.chosen[1:]] - more.unit
            chosen.update(zip(map(bytes, selection.terms[1:]), extra, strict=True))
        if chosen.keys() == known or len(chosen) * len(contrasts) > _MAX_COEFFICIENTS:
            return best
        terms = np.frombuffer(b"".join(chosen), np.float32).reshape(-1, len(weight))


def _newton(contrasts: NDArray, terms: NDArray, counts: NDArray) -> tuple[NDArray, NDArray]:
    """Maximise the likelihood of each level's counts. Return log-probabilities, and each f_m."""
    x, totals = terms.astype(np.float64), counts.sum(axis=0)
    (n_contrasts, n_levels), n_terms = contrasts.shape, len(x)

    def evaluate(theta: NDArray) -> tuple[float, NDArray, NDArray]:
        effects = theta[n_levels:].reshape(n_contrasts, n_terms) @ x
        logits = theta[:n_levels, None] + contrasts.T @ effects
        logits -= logits.max(axis=0)
        logits -= np.log(np.exp(logits).sum(axis=0))
        return np.vdot(counts, logits) - _RIDGE * theta @ theta / 2, logits, effects

    shares = np.log(counts.sum(axis=1) + 0.1)
    theta = np.concatenate([shares - shares.mean(), np.zeros(n_contrasts * n_terms)])
    value, log_p, effects = evaluate(theta)
    for _ in range(_MAX_NEWTON_STEPS):
        p = np.exp(log_p)
        expected = p * totals
        error = counts - expected
        gradient = np.concatenate([error.sum(axis=1), (contrasts @ error @ x.T).ravel()])
        gradient -= _RIDGE * theta
        # The Hessian is the covariance of the sufficient statistics s: E[s s'] - E[s] E[s]'.
        means = np.concatenate([p, ((contrasts @ p)[:, None] * x).reshape(-1, len(totals))])
        means *= np.sqrt(totals)
        hessian = _RIDGE * np.eye(len(theta)) - means @ means.T
        hessian[:n_levels, :n_levels] += np.diag(expected.sum(axis=1))
        # The contrasts have no level in common, so their blocks of E[s s'] do not meet.
        for m, cross in enumerate((x @ expected.T) * contrasts[:, None]):
            own = slice(n_levels + m * n_terms, n_levels + (m + 1) * n_terms)
            hessian[own, :n_levels] += cross
            hessian[:n_levels, own] += cross.T
            hessian[own, own] += (x * (contrasts[m] ** 2 @ expected)) @ x.T
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < _TOLERANCE:
            break
        while (trial := evaluate(theta + step))[0] < value and step @ gradient > _TOLERANCE:
            step /= 2
        theta, (value, log_p, effects) = theta + step, trial
    return log_p, effects.astype(np.float32)
