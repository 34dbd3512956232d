"""Ridge penalties for blocks of terms, chosen by the evidence (MacKay, 1992)."""

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._glm import GLM, fit_glm, solve
from sklearn_grf.causal._search import FAINT

#: The kinds of term: unpenalised, a covariate, and the product of one with the treatment.
FREE, COVARIATE, MODIFIER = 0, 1, 2

_N_UPDATES = 10
# The modifiers stay only if they raise twice the log evidence by this much, which by chance
# happens about once in a hundred fits.
_MODIFIER_EVIDENCE = 5.0
# A block with this penalty for each row is as good as absent.
_ABSENT = 1e4


def fit_ridge(
    design: NDArray, target: NDArray, weight: NDArray, link: str, kind: NDArray
) -> tuple[NDArray, GLM]:
    """Return each term's penalty, and the fit of the terms for which that is finite."""
    penalty, absent = np.array([FAINT[link], 1.0, 10.0]), _ABSENT * weight.sum()
    fit = fit_glm(design, target, weight, link, penalty[kind])
    moment = (fit.information + np.diag(penalty[kind])) @ fit.coef
    dispersion = max(fit.dispersion, np.finfo(float).eps)

    def evidence(penalty: NDArray) -> float:
        matrix = fit.information + np.diag(penalty[kind])
        complexity = np.linalg.slogdet(matrix)[1] - np.log(penalty[kind]).sum()
        return moment @ solve(matrix, moment) / dispersion - complexity

    for _ in range(_N_UPDATES):
        inverse = solve(fit.information + np.diag(penalty[kind]), np.eye(len(kind)))
        determined = np.bincount(kind, 1 - penalty[kind] * inverse.diagonal(), 3)
        size = np.bincount(kind, (inverse @ moment) ** 2, 3) + np.finfo(float).eps
        penalty[1:] = (dispersion * determined / size)[1:].clip(FAINT[link], absent)
    if evidence(penalty) - evidence(np.append(penalty[:2], absent)) < _MODIFIER_EVIDENCE:
        penalty[MODIFIER] = np.inf
    kept, start = np.isfinite(penalty[kind]), design @ fit.coef
    return penalty[kind], fit_glm(design[:, kept], target, weight, link, penalty[kind][kept], start)


def lifted(penalty: NDArray, kind: NDArray) -> NDArray:
    """Cap the covariates' penalty at the weight of one row: shrinking a confounder leaves bias."""
    return np.where(kind == COVARIATE, np.minimum(penalty, 1.0), penalty)
