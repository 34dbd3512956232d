import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from sklearn_grf.discovery._additive import AdditiveScore
from sklearn_grf.discovery._noise import fit_noise
from sklearn_grf.discovery._rows import Rows
from sklearn_grf.discovery._scores import FlexibleScore

N = 2000


def gain(X, node, parents, score_type=FlexibleScore, **given):
    """Return the mean log-likelihood that parents add, and the score that they add."""
    rows = Rows.read(pd.DataFrame(X), None, None, None, **given)
    score, j = score_type(rows.sample()), rows.nodes.index(node)
    own = frozenset(map(rows.nodes.index, parents))
    added = score(j, own).score - score(j, frozenset()).score
    if score_type is AdditiveScore:
        return None, added
    both = [score.fit(j, each, score.sample.weight).log_likelihood for each in (sorted(own), [])]
    return np.average(both[0] - both[1], weights=score.sample.weight), added


@pytest.mark.parametrize(
    "noise", [stats.norm(), stats.uniform(), stats.expon(), stats.t(2), stats.dgamma(8)]
)
def test_noise_of_any_shape_gets_its_true_likelihood(noise):
    x = noise.rvs(N, random_state=0).astype(np.float32)
    fitted = fit_noise(x, np.ones(N, np.float32))
    assert fitted.log_density.mean() == pytest.approx(noise.logpdf(x).mean(), abs=0.03)


def test_weights_reshape_the_noise():
    x = np.random.default_rng(0).normal(size=2 * N).astype(np.float32)
    weight = (x > 0).astype(np.float32)
    mean = np.average(fit_noise(x, weight).log_density, weights=weight)
    assert mean == pytest.approx(-stats.halfnorm.entropy(), abs=0.04)


@pytest.mark.parametrize("score_type", [AdditiveScore, FlexibleScore])
def test_a_linear_normal_pair_gets_its_bic_either_way(score_type):
    a, noise = np.random.default_rng(0).normal(size=(2, N))
    X = {"a": a, "b": a + noise}
    bic = -N / 2 * np.log1p(-(np.corrcoef(a, a + noise)[0, 1] ** 2)) - np.log(N) / 2 - np.log(10)
    forward, backward = gain(X, "b", "a", score_type)[1], gain(X, "a", "b", score_type)[1]
    assert forward == pytest.approx(bic, abs=0.5)
    assert forward == pytest.approx(backward, abs=0.01)


@pytest.mark.parametrize(
    "mechanism",
    [lambda a, b: a * b, lambda a, b: np.tanh(2 * a - 3 * b), lambda a, b: np.sin(2 * a) + abs(b)],
)
def test_nonlinear_mechanisms_leave_only_their_noise(mechanism):
    a, b, noise = np.random.default_rng(0).normal(size=(3, N))
    y = mechanism(a, b) + 0.2 * noise
    information = stats.differential_entropy(y) - stats.differential_entropy(0.2 * noise)
    assert gain({"a": a, "b": b, "y": y}, "y", "ab")[0] == pytest.approx(information, abs=0.06)


def test_a_table_gains_the_mutual_information_either_way():
    rng = np.random.default_rng(0)
    a = rng.integers(4, size=N)
    X = {"a": np.array(list("pqrs"))[a], "b": np.array(list("uvw"))[rng.binomial(2, a / 4 + 0.1)]}
    joint = pd.crosstab(X["a"], X["b"]).to_numpy() / N
    information = stats.entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel())
    assert gain(X, "b", "a")[0] == pytest.approx(information, abs=1e-3)
    assert gain(X, "b", "a")[1] == pytest.approx(gain(X, "a", "b")[1], abs=1e-3)


def test_categories_get_the_likelihood_of_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N, 1))
    y = (x * [0, 1, -2] + rng.gumbel(size=(N, 3))).argmax(axis=1)
    log_p = LogisticRegression(C=1e6).fit(x, y).predict_log_proba(x)[np.arange(N), y]
    expected = log_p.mean() + stats.entropy(np.bincount(y))
    found = gain({"x": x[:, 0], "y": pd.Categorical(y)}, "y", "x")[0]
    assert found == pytest.approx(expected, abs=1e-3)
