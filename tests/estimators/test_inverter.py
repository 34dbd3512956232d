"""Amortised inference, against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_grf import BNInverter
from sklearn_grf.datasets import make_linear_gaussian
from sklearn_grf.nn.flows import FLOWS

DATA = make_linear_gaussian(3000, n_nodes=7, n_edges=9, random_state=1)
X, Z = DATA.frame[DATA.observed], DATA.frame[DATA.latent]
PAIR = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)).cumsum(1), columns=["z", "x"])


def pair_joint(nodes):
    return -0.5 * nodes["z"] ** 2 - 0.5 * (nodes["x"] - nodes["z"]) ** 2 - np.log(2 * np.pi)


def closed_form(names):
    mean, covariance, seen = DATA.mean(), DATA.covariance(), DATA.observed
    gain = np.linalg.solve(covariance.loc[seen, seen], covariance.loc[seen, names]).T
    means = mean[names].to_numpy() + (X - mean[seen]).to_numpy() @ gain.T
    return means, covariance.loc[names, names].to_numpy() - gain @ covariance.loc[
        seen, names
    ].to_numpy()


@pytest.mark.parametrize("objective", ["elbo", "likelihood"])
def test_gaussian_posterior_matches_the_closed_form(objective):
    inverter = BNInverter(
        DATA.dag, log_joint=DATA.log_joint, objective=objective, max_epochs=2, random_state=0
    )
    inverter.fit(X, Z[Z.columns[::-1]])
    names = inverter.latent_names_
    means, covariance = closed_form(names)
    scale = np.sqrt(np.diag(covariance))
    assert np.abs((inverter.transform(X) - means) / scale).mean() < 0.05
    drawn = inverter.sample(20_000, random_state=0, evidence=X[:1])
    assert list(drawn) == names
    assert_allclose((drawn.cov() - covariance) / np.outer(scale, scale), 0, atol=0.08)
    exact = stats.multivariate_normal(cov=covariance).logpdf(Z[names] - means)
    assert inverter.score_posterior(X, Z).mean() == pytest.approx(exact.mean(), abs=0.02)
    seen = DATA.observed
    evidence = stats.multivariate_normal(DATA.mean()[seen], DATA.covariance().loc[seen, seen])
    assert -0.002 < evidence.logpdf(X).mean() - inverter.score(X) < 0.02


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("objective", ["elbo", "likelihood", "symmetric"])
def test_every_flow_learns_under_every_objective(flow, objective):
    inverter = BNInverter(
        [("z", "x")], log_joint=pair_joint, flow=flow, objective=objective, n_blocks=2
    )
    inverter.set_params(max_epochs=1 if flow == "nodewise" else 8, random_state=0).fit(
        PAIR[["x"]], PAIR.z
    )
    drawn = inverter.sample_posterior(pd.DataFrame({"x": [1.0]}), 4000, random_state=0)
    assert_allclose([drawn.mean(), drawn.var()], 0.5, atol=0.13)
    assert inverter.predict(PAIR[["x"]]).shape == ((600, 1) if objective == "elbo" else (600,))


def test_both_modes_are_kept_with_their_weights():
    def log_joint(nodes):
        return -0.5 * (nodes["z"] - 0.3) ** 2 - 0.5 * ((nodes["x"] - nodes["z"] ** 2) / 0.2) ** 2

    rng = np.random.default_rng(0)
    rows = (rng.normal(0.3, 1, 1000) ** 2 + rng.normal(0, 0.2, 1000))[:, None]
    inverter = BNInverter(
        [("z", "x")], columns=["x"], log_joint=log_joint, max_epochs=8, random_state=0
    )
    drawn = inverter.fit(rows).sample(5000, random_state=0, evidence={"x": 2.0})
    grid = np.linspace(-4, 4, 4001)
    weights = np.exp(log_joint({"z": grid, "x": 2.0}))
    assert (drawn > 0).mean() == pytest.approx(weights[grid > 0].sum() / weights.sum(), abs=0.05)
    assert (np.abs(drawn) < 1).mean() < 0.01


def test_a_positive_latent_far_from_unit_scale_with_a_count_as_evidence():
    def log_joint(nodes):
        prior = torch.distributions.Gamma(3.0, 0.003).log_prob(nodes["rate"])
        return prior + torch.distributions.Poisson(nodes["rate"] / 200).log_prob(nodes["count"])

    rng = np.random.default_rng(0)
    counts = pd.DataFrame({"count": rng.poisson(rng.gamma(3, 1 / 0.003, 1000) / 200)})
    inverter = BNInverter([("rate", "count")], latent={"rate": "positive"}, log_joint=log_joint)
    inverter.set_params(max_epochs=8, random_state=0).fit(counts)
    drawn = inverter.sample(5000, random_state=0, evidence={"count": 4}).rate
    assert stats.kstest(drawn, stats.gamma(7, scale=1 / 0.008).cdf).statistic < 0.04
    exact = stats.nbinom(3, 0.003 / 0.008).logpmf(counts["count"]).mean()
    assert inverter.score(counts) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("flow", ["nodewise", "affine"])
def test_a_category_is_evidence(flow):
    rows = pd.DataFrame({"sign": np.where(PAIR.z > 0, "plus", "minus")})
    inverter = BNInverter([("z", "sign")], flow=flow, max_epochs=3, random_state=0).fit(
        rows, PAIR.z
    )
    means = inverter.predict(pd.DataFrame({"sign": ["minus", "plus"]}))
    assert_allclose(means, [-0.8, 0.8], atol=0.15)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "SIReNVAE"),
        ({"objective": "elbo"}, "needs a function as log_joint"),
        ({"log_joint": lambda nodes: pair_joint(nodes).sum()}, r"but returned shape \(\)"),
        ({"log_joint": lambda nodes: nodes["z"].log()}, "NaN at {'z': -.*support"),
        ({"log_joint": lambda nodes: nodes["z"].detach()}, "no gradient"),
        ({"log_joint": pair_joint, "latent": {"z": "large"}}, r"latent\['z'\]"),
        ({"log_joint": pair_joint, "dag": [("z", "x"), ("u", "v")]}, "'u'.*no observed descendant"),
    ],
)
def test_mistakes_are_explained(parameters, message):
    with pytest.raises(ValueError, match=message):
        BNInverter(**{"dag": [("z", "x")]} | parameters).fit(PAIR[["x"]])


def test_only_a_known_joint_gives_an_elbo():
    assert not hasattr(BNInverter(), "score_samples")
    assert hasattr(BNInverter(log_joint=pair_joint), "score_samples")


def test_a_joint_written_with_numpy_is_told_to_use_torch():
    inverter = BNInverter([("z", "x")], log_joint=lambda nodes: np.sin(nodes["z"] - nodes["x"]))
    with pytest.raises(RuntimeError, match="must use torch operations"):
        inverter.fit(PAIR[["x"]])
