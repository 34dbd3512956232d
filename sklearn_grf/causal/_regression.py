"""One column's conditional mean, by the simplest model that shows no lack of fit.

The model starts linear. A search adds the hinges, steps and products that are clearly there, of
the columns and of their linear score. Where those do not suffice, the prediction of an ensemble of
networks joins the terms; a training row gets it from the member that left the row out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from sklearn_grf.causal._glm import GLM, fit_glm, mean_of
from sklearn_grf.causal._misfit import coded_columns, neighbours_agree
from sklearn_grf.causal._network import Network
from sklearn_grf.causal._ridge import COVARIATE, FREE, MODIFIER, fit_ridge, lifted
from sklearn_grf.causal._rows import TREATMENT, Rows
from sklearn_grf.causal._search import EXACT, search_terms
from sklearn_grf.causal._terms import (
    Factors,
    Terms,
    as_products,
    bent_factors,
    plain_factors,
    plain_terms,
)

# These bound the cost: the rows that terms are chosen on, the knots of one column, the hinges and
# steps of all columns, and the products of the treatment with covariates.
_SEARCH_ROWS, _MAX_KNOTS, _MAX_BENT, _MAX_MODIFIERS = 20_000, 15, 3000, 400
# More terms than this are piecing together a response that networks help to draw. A propensity
# need not be so exact, and gets networks only if its errors still show a pattern.
_MANY_TERMS = 2
# Networks read the columns in any term, and fill up to this many with the strongest others.
_NETWORK_INPUTS = 24


@dataclass(frozen=True)
class Regression:
    """A generalised linear model on chosen terms.

    Parameters
    ----------
    terms : Terms
    link : {"identity", "logit", "log"}
    strength : ndarray of shape (n_columns,)
        Each column's chi-square in the linear model.
    kind, penalty, coef : ndarray
        One for each term, and a last one for the network.
    dispersion : float
    score : Regression or None
        The covariates' part of the linear model, which the terms read as one more column.
    network : Network or None
    spare : Terms or None
        Further terms for the last regression, from `with_spare_terms`.
    """

    terms: Terms
    link: str
    strength: NDArray
    kind: NDArray
    penalty: NDArray = field(default_factory=lambda: np.empty(0))
    coef: NDArray = field(default_factory=lambda: np.empty(0))
    dispersion: float = 1.0
    score: "Regression | None" = None
    network: Network | None = None
    spare: Terms | None = None

    @property
    def is_added(self) -> NDArray:
        """Whether the search added each term."""
        return (self.kind[: len(self.terms)] == FREE) & ~self.terms.is_plain

    @property
    def is_bent(self) -> NDArray:
        """Whether an added term reads each column."""
        return np.isin(np.arange(len(self.strength)), self.terms.columns[self.is_added])

    @property
    def is_shrunk(self) -> bool:
        """Whether regularisation shapes how the treatment's effect varies."""
        return self.network is not None or MODIFIER in self.kind

    def design(self, values: NDArray, group: NDArray | None = None) -> NDArray:
        """Return the terms' values. Give the groups if these are the training rows."""
        terms = self.terms(self._scored(values))
        if self.network is None:
            return terms
        return np.vstack([terms.T, self.network(values, self.link, group)]).T

    def bends(self, values: NDArray) -> NDArray:
        """Return the values of the terms that the search added."""
        return self.terms[self.is_added](self._scored(values))

    def predict(self, values: NDArray, group: NDArray | None = None) -> NDArray:
        """Return the conditional mean."""
        return mean_of(self.design(values, group) @ self.coef, self.link)

    def generous(self) -> "Regression":
        """Make the spare terms part of a model that has no network."""
        if self.spare is None:
            return self
        more = np.ones(len(self.spare))
        return replace(
            self,
            terms=self.terms + self.spare,
            kind=np.append(self.kind, more.astype(int) * COVARIATE),
            penalty=np.append(self.penalty, more),
            coef=np.append(self.coef, 0 * more),
            spare=None,
        )

    def refit(self, rows: Rows, target: NDArray) -> "Regression":
        """Fit the same terms to other rows, with the covariates hardly shrunk."""
        design, penalty = self.design(rows.values, rows.group), lifted(self.penalty, self.kind)
        fit = fit_glm(design, *rows.known(target), self.link, penalty, design @ self.coef)
        return replace(self, coef=fit.coef, dispersion=fit.dispersion)

    def _scored(self, values: NDArray) -> NDArray:
        return np.vstack([values.T, self.score.predict(values)]).T if self.score else values


def learn_linear(rows: Rows, target: NDArray, columns: Sequence[int], link: str) -> Regression:
    """Fit an intercept, the numeric columns, and an indicator of each category."""
    terms = plain_terms(rows.values, {j: rows.n_levels[j] > 0 for j in columns})
    kind = np.append(FREE, np.where(terms.factors.column == TREATMENT, FREE, COVARIATE))
    model, fit = _fitted(Regression(terms, link, np.empty(0), kind), rows, target)
    squares = fit.coef**2 / fit.inverse.diagonal() / (fit.dispersion or 1) + np.finfo(float).tiny
    return replace(
        model, strength=np.bincount(terms.factors.column, squares[1:], len(rows.n_levels))
    )


def learn(
    rows: Rows, target: NDArray, columns: Sequence[int], link: str, seed: int | None
) -> Regression:
    """Regress a target, which may have missing values, on columns. No seed means no networks."""
    rows, target = rows[~np.isnan(target)], target[~np.isnan(target)]
    few, part = rows[:_SEARCH_ROWS], target[:_SEARCH_ROWS]
    numeric = [j for j in columns if not rows.n_levels[j]]
    model = _extend(learn_linear(few, part, columns, link), few, part, numeric)
    model, fit = _fitted(model, rows, target)
    if fit.dispersion <= EXACT * target.var():
        return model

    inputs, n_used = _rank_inputs(model)
    if coded := coded_columns(rows, [j for j in numeric if j != TREATMENT], fit):
        levels = plain_terms(rows.values, dict.fromkeys(coded, True))[1:]
        kind = np.append(model.kind, np.full(len(levels), COVARIATE))
        model, fit = _fitted(replace(model, terms=model.terms + levels, kind=kind), rows, target)
    if seed is None or not len(inputs):
        return model
    is_pieced = TREATMENT in columns and model.is_added.sum() > _MANY_TERMS
    if not (is_pieced or neighbours_agree(rows, inputs, fit)):
        return model
    network = Network.fit(inputs[: max(n_used, _NETWORK_INPUTS)], rows, target, link, seed)
    model = replace(model, kind=np.append(model.kind, FREE), network=network)
    return _fitted(model, rows, target)[0]


def _extend(linear: Regression, rows: Rows, target: NDArray, numeric: list[int]) -> Regression:
    """Add the terms that the search finds, and the treatment's products with the covariates."""
    plain, kind, penalty = linear.terms.factors, linear.kind, linear.penalty
    start, score = linear.terms(rows.values) @ linear.coef, None
    if len(set(plain.column) - {TREATMENT}) > 1:
        score = replace(linear, link="identity", coef=linear.coef * (kind == COVARIATE))
        rows, last = rows.with_column(score.predict(rows.values)), rows.values.shape[1]
        own = plain_factors(rows.values[:, last], last, False)
        plain, numeric = plain + Factors.of(own), [*numeric, last]
        kind, penalty = np.r_[kind, [COVARIATE] * len(own)], np.r_[penalty, [1.0] * len(own)]

    n_knots = min(_MAX_KNOTS, _MAX_BENT // (4 * len(numeric) or 1))
    bent = [f for j in numeric for f in bent_factors(rows.values[:, j], j, n_knots, j != TREATMENT)]
    terms = Terms.of(plain + Factors.of(bent), len(plain))
    added = search_terms(terms, lifted(penalty, kind), rows, target, linear.link, start)

    is_treatment = plain.column == TREATMENT
    pairs = [(i, j) for i in np.flatnonzero(is_treatment) for j in np.flatnonzero(~is_treatment)]
    pairs = pairs if len(pairs) <= min(_MAX_MODIFIERS, len(rows) / 2) else []
    products = np.vstack([terms.products, added, as_products(pairs)])
    kind = np.r_[kind, [FREE] * len(added), [MODIFIER] * len(pairs)].astype(int)
    return replace(linear, terms=Terms(terms.factors, products).compact(), kind=kind, score=score)


def _fitted(model: Regression, rows: Rows, target: NDArray) -> tuple[Regression, GLM]:
    """Fit the penalties and the coefficients, and drop the modifiers unless they are needed."""
    design = model.design(rows.values, rows.group)
    penalty, fit = fit_ridge(design, target, rows.weight, model.link, model.kind)
    kept = np.isfinite(penalty)
    terms = model.terms[kept[: len(model.terms)]]
    model = replace(model, terms=terms, kind=model.kind[kept], penalty=penalty[kept])
    return replace(model, coef=fit.coef, dispersion=fit.dispersion), fit


def _rank_inputs(model: Regression) -> tuple[Factors, int]:
    """Return the plain factors by importance, and how many are the treatment's or in a bend."""
    plain = model.terms[model.terms.is_plain].factors
    plain = plain[plain.column < len(model.strength)]
    is_needed = model.is_bent[plain.column] | (plain.column == TREATMENT)
    return plain[np.lexsort([-model.strength[plain.column], ~is_needed])], int(is_needed.sum())
