"""Hidden classes in a VAE, against the true mixtures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.model_selection import GridSearchCV

import sklearn_grf as grf

SHARES, MEANS = np.array([0.2, 0.5, 0.3]), np.array([[-2, 1], [0, -1], [2, 2]])
SCALES, CHANCES = np.array([0.5, 1, 1.5]), np.array([0.1, 0.5, 0.9])
DAG = [("kind", name) for name in ("a", "b", "flag", "word")]


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, n_rows, p=SHARES)
    X = pd.DataFrame(rng.normal(MEANS[kind], SCALES[kind, None]), columns=[*"ab"])
    flag, word = rng.random((2, n_rows)) < CHANCES[kind]
    return X.assign(flag=flag * 1, word=np.where(word, "yes", "no"))


def log_joint(X):
    terms = stats.norm(MEANS, SCALES[:, None]).logpdf(X[[*"ab"]].to_numpy()[:, None])
    marks = stats.bernoulli(CHANCES).logpmf(np.c_[X.flag, X.word == "yes"][..., None])
    return np.log(SHARES) + np.nansum(terms, axis=2) + marks.sum(axis=1)


def fit(X, dag=DAG, latent=None, **parameters):
    return grf.SIReNVAE(dag, latent=latent or {"kind": 3}, random_state=0, **parameters).fit(X)


@pytest.fixture(scope="module")
def vae():
    return fit(table(2000))


@pytest.mark.parametrize("missing", [False, True])
def test_scores_and_probabilities_are_the_mixtures(vae, missing):
    X = table(500, seed=1)
    X["a"] = X.a.mask((X.index % 2 == 0) & missing)
    exact = log_joint(X)
    assert np.abs(vae.transform(X) - special.softmax(exact, axis=1)).mean() < 0.02
    assert vae.score(X) == pytest.approx(special.logsumexp(exact, axis=1).mean(), abs=0.02)
    assert_allclose(vae.transform(X[:7]), vae.transform(X)[:7])


def test_classes_can_be_drawn_set_and_decoded(vae, tmp_path):
    X = table(3, seed=1)
    assert list(vae.get_feature_names_out()) == ["kind_0", "kind_1", "kind_2"]
    codes = vae.sample_posterior(X, 2000, random_state=0)
    assert_allclose((codes == np.arange(3)).mean(axis=1), vae.transform(X), atol=1e-3)
    assert_allclose(vae.inverse_transform(np.eye(3))[[*"ab"]], MEANS, atol=0.2)
    assert vae.sample(2000, 0, do={"kind": 0}).a.std() == pytest.approx(0.5, abs=0.07)
    grf.save(vae, tmp_path / "vae")
    assert_array_equal(grf.load(tmp_path / "vae").transform(X), vae.transform(X))


def test_missing_values_and_training_keep_the_classes():
    X, new = table(1000), table(300, seed=1)
    X[[*"ab"]] = X[[*"ab"]].mask(np.random.default_rng(0).random((1000, 2)) < 0.2)
    exact = special.softmax(log_joint(new), axis=1)
    assert np.abs(fit(X, max_epochs=2).transform(new) - exact).mean() < 0.04


def test_cross_validation_finds_the_number_of_classes():
    grid = {"latent": [{"kind": size} for size in (1, 2, 3)]}
    search = GridSearchCV(grf.SIReNVAE(DAG, max_epochs=0), grid, cv=2, refit=False)
    assert (np.diff(search.fit(table(600)).cv_results_["mean_test_score"]) > 0.05).all()


def test_classes_may_differ_in_slopes_alone():
    rng = np.random.default_rng(0)
    slope, (x, noise) = rng.choice([-1, 2], 1000), rng.normal(size=(2, 1000))
    X = pd.DataFrame({"x": x, "y": slope * x + 0.4 * noise})
    exact = stats.norm.logpdf(x) + np.log(stats.norm([-x, 2 * x], 0.4).pdf(X.y).mean(axis=0))
    vae = fit(X, [("kind", "y"), ("x", "y")], {"kind": 2})
    assert vae.score(X) == pytest.approx(exact.mean(), abs=0.02)


def test_a_class_with_a_cause_beside_a_continuous_latent():
    rng = np.random.default_rng(0)
    w, z = rng.normal(size=(2, 1200))
    kind = rng.random(1200) < special.expit(2 * w)
    X = pd.DataFrame(z[:, None] + np.outer(kind, [2, -2, 0, 0]) + rng.normal(0, 0.6, (1200, 4)))
    X = X.add_prefix("x").assign(w=w)
    dag = [("w", "kind"), ("kind", "x0"), ("kind", "x1"), *(("z", f"x{j}") for j in range(4))]
    vae = fit(X, dag, {"z": "real", "kind": 2}, max_epochs=1)
    covariance, x = 1 + 0.36 * np.eye(4), X.to_numpy()[:, :4]
    densities = [stats.multivariate_normal([m, -m, 0, 0], covariance).pdf(x) for m in (0, 2)]
    exact = np.log((special.expit([-2 * w, 2 * w]) * densities).sum(axis=0)) + stats.norm.logpdf(w)
    assert vae.latent_names_ == ["kind", "z"]
    assert vae.score(X) == pytest.approx(exact.mean(), abs=0.03)
    assert ((vae.transform(X)[:, 1] > 0.5) == kind).mean() > 0.97
    assert np.corrcoef(vae.transform(X)[:, 2], z)[0, 1] > 0.93


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"latent": {"kind": 0}}, "number of classes"),
        ({"latent": {"kind": 1000}}, "above the limit"),
        ({"prior": "grf"}, "cannot be summed out"),
    ],
)
def test_mistakes_are_explained(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(table(50), **parameters)
