"""Amortised inference, against closed forms and quadrature."""

import copy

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


def count_joint(nodes):
    rate = nodes["rate"]
    return (1 + nodes["count"]) * rate.log() - 4 * rate  # Gamma(2, 1), and Poisson(3 rate)


@pytest.fixture(scope="module")
def counter():
    rng = np.random.default_rng(0)
    rate = rng.gamma(2, size=500)
    inverter = BNInverter([("rate", "count")], latent={"rate": "positive"}, objective="likelihood")
    inverter.set_params(max_epochs=2, random_state=0)
    return inverter.fit(pd.DataFrame({"count": rng.poisson(3 * rate)}), rate)


def test_a_far_value_is_refused_by_name_unless_asked_for(counter):
    rows = pd.DataFrame({"count": [4, 1000]})
    with pytest.raises(ValueError, match=r"position 1 .*'count' is 1000.*extrapolate=True"):
        counter.transform(rows)
    with pytest.raises(ValueError, match="'count' is 1000"):
        counter.sample(evidence={"count": 1000})
    assert copy.copy(counter).set_params(extrapolate=True).transform(rows).shape == (2, 1)


def test_a_row_whose_values_do_not_go_together_is_refused():
    rows = pd.DataFrame({"a": PAIR.z, "b": PAIR.z + 0.02 * (PAIR.x - PAIR.z)})
    inverter = BNInverter([("z", "a"), ("z", "b")], max_epochs=0, random_state=0).fit(rows, PAIR.z)
    assert inverter.predict(pd.DataFrame({"a": [2.0], "b": [2.0]})) == pytest.approx(2, abs=0.1)
    with pytest.raises(ValueError, match="do not go together"):
        inverter.predict(pd.DataFrame({"a": [2.0], "b": [-2.0]}))


def test_a_known_joint_corrects_rows_at_any_distance(counter):
    inverter = copy.copy(counter).set_params(log_joint=count_joint)
    rows = pd.DataFrame({"count": [0, 5, 40, 100, 1000, 10**6]})
    exact = stats.gamma(2 + rows.to_numpy(), scale=1 / 4)
    assert np.abs((inverter.transform(rows) - exact.mean()) / exact.std()).max() < 0.4
    assert_allclose(inverter.sample_posterior(rows, 1000, 0).std(1), exact.std(), rtol=0.12)
    assert_allclose(inverter.transform(rows[4:5]), inverter.transform(rows)[4:5])


def mixed_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    kind, (u, noise) = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2]), rng.normal(size=(2, n_rows))
    return pd.DataFrame({"x": 2 * kind + u + noise / 2}), pd.DataFrame({"kind": kind, "u": u})


def mixed_joint(nodes):
    prior = torch.tensor([0.5, 0.3, 0.2]).log()[nodes["kind"].long()]
    return prior - nodes["u"] ** 2 / 2 - 2 * (nodes["x"] - 2 * nodes["kind"] - nodes["u"]) ** 2


@pytest.mark.parametrize(("log_joint", "error"), [(None, 0.03), (mixed_joint, 0.012)])
def test_a_discrete_latent_gets_its_exact_probabilities(log_joint, error):
    inverter = BNInverter([("kind", "x"), ("u", "x")], latent={"kind": 3}, log_joint=log_joint)
    inverter.set_params(max_epochs=log_joint and 2, random_state=0).fit(*mixed_rows(1500, 0))
    X, _ = mixed_rows(100, 1)
    exact = [0.5, 0.3, 0.2] * stats.norm([0, 2, 4], 1.25**0.5).pdf(X.to_numpy())
    exact /= exact.sum(axis=1, keepdims=True)
    assert list(inverter.get_feature_names_out()) == ["kind_0", "kind_1", "kind_2", "u"]
    assert np.abs(inverter.transform(X)[:, :3] - exact).mean() < error
    assert (inverter.predict(X)[:, 0] == exact.argmax(axis=1)).mean() > 0.9
    with pytest.raises(ValueError, match="3 classes are coded from 0"):
        inverter.score_posterior(X, np.full((100, 2), 3))


def test_calibration_passes_a_right_posterior_and_fails_a_wrong_one():
    inverter = BNInverter([("z", "x")], max_epochs=0, random_state=0).fit(PAIR[["x"]], PAIR.z)
    z, noise = np.random.default_rng(1).normal(size=(2, 600))
    right = inverter.check_calibration(pd.DataFrame({"x": z + noise}), z, 0).loc["z"]
    assert right.p_value > 0.01
    assert right.coverage_90 == pytest.approx(0.9, abs=0.04)
    noisier = pd.DataFrame({"x": z + 2 * noise})
    assert inverter.check_calibration(noisier, z, 0).p_value["z"] < 1e-4
    pytest.importorskip("matplotlib").use("agg")
    from sklearn_grf.plot import plot_ranks

    [ax] = plot_ranks(inverter, noisier, z)
    band, *bars = ax.patches
    assert min(bars[0].get_height(), bars[-1].get_height()) > band.get_y() + band.get_height()
    assert bars[0].get_facecolor() != bars[1].get_facecolor()
