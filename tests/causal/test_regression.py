"""The regressions, against least squares, scikit-learn, and mechanisms that are known."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from sklearn_grf.causal._glm import fit_glm
from sklearn_grf.causal._regression import learn
from sklearn_grf.causal._rows import Rows
from sklearn_grf.causal._search import _stepwise
from sklearn_grf.causal._targeting import _adjusted_scores

COLUMNS = [2, 3, 4, 5]


def rows_of(rng, n_rows):
    return Rows(rng.normal(size=(n_rows, 6)), (0,) * 6, np.ones(n_rows), np.arange(n_rows))


@pytest.mark.parametrize("link", ["logit", "log"])
def test_a_penalised_fit_is_scikit_learns(link):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(200, 3)), rng.exponential(size=200)
    y, peer = rng.poisson(np.exp(X[:, 0])), PoissonRegressor(alpha=4 / weight.sum())
    if link == "logit":
        y, peer = (rng.random(200) < expit(X[:, 0])) * 1.0, LogisticRegression(C=1 / 4)
    peer.set_params(tol=1e-9).fit(X, y, weight)
    fit = fit_glm(np.column_stack([np.ones(200), X]), y, weight, link, np.array([0, 4, 4, 4.0]))
    assert fit.coef[1:] == pytest.approx(peer.coef_.ravel(), abs=1e-4)


def test_no_single_step_improves_on_the_stepwise_choice():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 10)) + rng.normal(size=(80, 1))
    y = X[:, [2, 5, 7]].sum(axis=1) + rng.normal(size=80)

    def loss(chosen):
        return np.linalg.lstsq(X[:, sorted(chosen)], y)[1][0] + 6 * len(chosen)

    chosen = set(_stepwise(X.T @ X, X.T @ y, np.full(10, 6.0), np.zeros(10), 2, 10))
    assert chosen >= {2, 5, 7}
    assert all(loss(chosen) <= loss(chosen ^ {j}) for j in range(10))


def test_adjusted_scores_are_bell_and_mccaffreys():
    rng = np.random.default_rng(0)
    X, y, group = rng.normal(size=(40, 3)), rng.normal(size=40), rng.integers(15, size=40)
    fit = fit_glm(X, y, np.ones(40), "identity", np.zeros(3))
    values, vectors = np.linalg.eigh(np.eye(40) - X @ np.linalg.pinv(X) * (group[:, None] == group))
    expected = vectors / np.sqrt(values) @ vectors.T @ fit.score
    assert _adjusted_scores(X, fit, group) == pytest.approx(expected)


def test_a_true_line_is_left_alone_whatever_the_noise():
    n_bent = 0
    for seed in range(30):
        rows = rows_of(rng := np.random.default_rng(seed), 400)
        target = rows.values[:, 2] + np.exp(rows.values[:, 2] / 2) * rng.standard_t(3, 400)
        n_bent += learn(rows, target, COLUMNS, "identity", None).is_added.any()
    assert n_bent <= 2


@pytest.mark.parametrize(
    ("mean", "seed"),
    [
        (lambda x: 2.0 * (x[2] > 0.5) + np.abs(x[3]), None),
        (lambda x: x[2] * x[3] + x[4] ** 2, None),
        (lambda x: np.exp(x[2:].sum(axis=0) / 3), None),
        (lambda x: 2 * np.sin(1.5 * (x[2] + x[3] - x[4])), 0),
    ],
)
def test_a_shape_is_found(mean, seed):
    rows, new = rows_of(rng := np.random.default_rng(0), 2000), rows_of(rng, 1000).values
    target = mean(rows.values.T) + 0.3 * rng.normal(size=2000)
    model = learn(rows, target, COLUMNS, "identity", seed)
    assert np.mean((model.predict(new) - mean(new.T)) ** 2) < 0.15 * mean(new.T).var()


def test_a_wild_value_does_not_hide_its_column():
    rows = rows_of(rng := np.random.default_rng(0), 500)
    target = rows.values[:, 2] + 0.1 * rng.normal(size=500)
    rows.values[0, 2] = 1e9
    errors = learn(rows, target, COLUMNS, "identity", None).predict(rows.values) - target
    assert errors.std() < 0.15
