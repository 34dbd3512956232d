"""Learning networks with hidden nodes."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from skorch.callbacks import Callback
from torch import nn

from sklearn_grf import SIReNVAE
from sklearn_grf.datasets import make_linear_gaussian, make_one_hot

RNG = np.random.default_rng(0)
FACTOR = RNG.normal(size=1000)
X = pd.DataFrame(FACTOR[:, None] + RNG.normal(0, 0.5, (1000, 3)), columns=[*"abc"])
DAG = {name: ["z"] for name in X}
TRUTH = stats.multivariate_normal(cov=np.ones((3, 3)) + 0.25 * np.eye(3)).logpdf(X).mean()


def rng():
    """Return noise that does not depend on which tests ran before."""
    return np.random.default_rng(1)


def fit(X, dag=DAG, **parameters):
    return SIReNVAE(dag, **{"random_state": 0} | parameters).fit(X)


def test_a_linear_network_is_recovered_with_every_latent_in_use():
    # The top and the middle latent have no observed child, which is where VAEs collapse.
    parents = {"top": [], "middle": ["top"], "u": ["top"], "v": ["middle"]}
    parents |= {f"x{i}": ["uv"[i % 2]] for i in range(6)}
    parameters = {
        node: {"intercept": 1, "parents": dict.fromkeys(own, 0.9), "sd": 0.6}
        for node, own in parents.items()
    }
    data = make_linear_gaussian(6000, parameters=parameters, random_state=0)
    seen = data.observed
    train, test = data.frame[seen][:4000], data.frame[seen][4000:]
    vae = fit(train, data.dag, latent=data.latent, max_epochs=1)
    truth = stats.multivariate_normal(data.mean()[seen], data.covariance().loc[seen, seen])
    assert vae.score(test) == pytest.approx(truth.logpdf(test).mean(), abs=0.03)
    assert vae.inactive_latents_ == []


def test_posterior_activity_and_decoding_match_the_closed_form():
    vae = fit(X, max_epochs=0)
    means = vae.transform(X)
    assert abs(np.corrcoef(means[:, 0], X.mean(axis=1))[0, 1]) > 0.995
    assert_allclose(vae.activity_, 12 / 13, atol=0.03)
    drawn = vae.sample_posterior(X[:2], 5000, random_state=0)
    assert drawn.shape == (2, 5000, 1)
    assert_allclose(drawn.mean(1), means[:2], atol=0.02)
    assert np.abs(vae.inverse_transform(means).a - X.mean(axis=1) * 12 / 13).mean() < 0.05


def test_the_score_is_the_density_of_the_samples():
    x = np.tanh(2 * FACTOR[:, None]) + rng().normal(0, 0.3, (1000, 1))
    vae, grid = fit(x, [("z", 0)], max_epochs=5, n_score_samples=500), np.linspace(-5, 5, 401)
    density = np.exp(vae.score_samples(grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.02)
    below = np.trapezoid(density[grid <= 0.5], grid[grid <= 0.5])
    assert (vae.sample(20_000, random_state=0) <= 0.5).mean() == pytest.approx(below, abs=0.02)


def test_training_finds_what_a_linear_network_cannot():
    bent = X.assign(c=np.abs(FACTOR) + 0.1 * rng().normal(size=1000))
    assert fit(bent, max_epochs=15).score(bent) > fit(bent, max_epochs=0).score(bent) + 0.3


@pytest.mark.parametrize(
    ("prior", "posterior", "objective"),
    [
        ("grf", "grf", "dreg"),
        ("normal", "grf", "iwae"),
        ("normal", "normal", "elbo"),
        ("nodewise", "affine", "elbo"),
        ("affine", "nodewise", "elbo"),
    ],
)
def test_the_thesis_models_learn_the_factor(prior, posterior, objective):
    vae = fit(
        X,
        prior=prior,
        posterior=posterior,
        objective=objective,
        decoder="gaussian",
        n_blocks=2,
        max_epochs=12,
    )
    assert vae.score(X) == pytest.approx(TRUTH, abs=0.1)
    assert vae.sample(3000, random_state=0).corr().a.b == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("prior", ["nodewise", "affine"])
def test_edges_may_leave_observed_nodes(prior):
    dag = [("a", "z"), ("z", "b"), ("z", "c")]
    drawn = fit(X, dag, prior=prior, max_epochs=12).sample(3000, random_state=0)
    assert_allclose(drawn.corr(), X.corr(), atol=0.08)


def test_a_latent_that_the_decoder_ignores_is_reported_inactive():
    deaf = nn.Linear(1, 3)
    nn.init.zeros_(deaf.weight).requires_grad_(False)
    vae = fit(X, prior="normal", posterior="normal", decoder=deaf, objective="elbo", max_epochs=15)
    assert vae.inactive_latents_ == ["z"]


@pytest.mark.parametrize(("nodes", "warm"), [("all", [1, 1]), ("auto", [1, 0]), (["z"], [0, 1])])
def test_warm_up_raises_the_chosen_latents_weight(nodes, warm):
    weights = []

    class Record(Callback):
        def on_epoch_end(self, net, **kwargs):
            weights.append(net.module_.weight.tolist())

    fit(
        X[:100],
        DAG | {"z": ["top"]},
        warmup_epochs=3,
        warmup_nodes=nodes,
        max_epochs=4,
        callbacks=[Record()],
    )
    assert_allclose(weights, 1 - np.outer([0.75, 0.5, 0.25, 0], warm))


def test_one_hot_rows_come_near_their_entropy():
    rows = make_one_hot(1000, random_state=0).frame
    vae = fit(rows, None, decoder="gaussian", max_epochs=15, n_score_samples=5000)
    assert -1.8 < vae.score(rows.drop_duplicates()) < -np.log(5) + 0.02
    assert vae.sample(50).dtypes.equals(rows.dtypes)


def test_a_convolutional_decoder_learns_bars():
    bars = (np.arange(6) == rng().integers(6, size=(500, 1))).repeat(6, axis=1).astype(np.uint8)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        decoder = nn.Sequential(
            nn.Linear(3, 72), nn.ReLU(), nn.Unflatten(1, (8, 3, 3)), nn.ConvTranspose2d(8, 1, 2, 2)
        )
    before = decoder[0].weight.clone()
    vae = fit(
        bars,
        None,
        n_components=3,
        decoder=decoder,
        posterior="normal",
        prior="normal",
        max_epochs=25,
    )
    assert vae.score(bars) > -5
    assert (vae.inverse_transform(vae.transform(bars[:20])) == bars[:20]).mean() > 0.98
    assert torch.equal(decoder[0].weight, before)
    with pytest.raises(ValueError, match="decoder returned 5 values"):
        fit(bars, None, decoder=nn.Linear(2, 5))


def test_categories_counts_and_a_positive_latent():
    rows = X.assign(b=np.where(X.b > 0, "high", "low"), c=rng().poisson(np.exp(FACTOR / 2)))
    vae = fit(rows, latent={"z": "positive"}, max_epochs=8)
    drawn = vae.sample(5000, random_state=0)
    assert drawn.dtypes.equals(rows.dtypes)
    assert_allclose(*(each.groupby("b")[["a", "c"]].mean() for each in (drawn, rows)), atol=0.2)
    assert (vae.transform(rows) > 0).all()
    with pytest.raises(ValueError, match="outside its declared support"):
        vae.sample(do={"z": -1})


def test_partial_fit_goes_on():
    vae = SIReNVAE(DAG, max_epochs=2, random_state=0).partial_fit(X[:40])
    first = vae.score(X)
    assert vae.partial_fit(X[40:500]).partial_fit(X[500:]).score(X) > first


@pytest.mark.parametrize(
    ("dag", "message"),
    [
        ([("a", "b"), ("b", "c")], "no latent node"),
        ({"a": ["z"], "b": ["z"], "C": ["z"]}, "'C' would be latent"),
        (DAG | {"idle": ["z"]}, "'idle' has no observed descendant"),
    ],
)
def test_mistakes_in_the_graph_are_explained(dag, message):
    with pytest.raises(ValueError, match=message):
        fit(X, dag)


@pytest.mark.parametrize("prior", ["nodewise", "grf"])
def test_a_model_without_a_closed_form_start_learns_from_a_small_table(prior):
    vae = fit(X[:100], prior=prior, posterior="affine", n_blocks=2, objective="elbo")
    assert vae.inactive_latents_ == []
    assert abs(np.corrcoef(vae.transform(X[100:])[:, 0], FACTOR[100:])[0, 1]) > 0.7


def test_columns_without_a_hidden_parent_count_once_in_the_score():
    rng = np.random.default_rng(1)
    table = X.assign(d=rng.normal(size=1000), e=X.a + rng.normal(size=1000))
    vae = fit(table, DAG | {"d": [], "e": ["a"]}, max_epochs=2)
    truth = TRUTH + stats.norm.logpdf([table.d, table.e - table.a]).sum(0).mean()
    assert vae.score(table) == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("prior", ["grf", "normal", "nodewise"])
def test_the_masked_decoder_starts_from_the_linear_network(prior):
    table = X.assign(d=X.a + rng().normal(size=1000), e=(X.b > 0) * 1)
    dag = DAG | {"d": ["a"], "e": ["b"]}
    vae = fit(table, dag, prior=prior, decoder="masked", n_blocks=1, max_epochs=0)
    drawn = vae.sample(5000, random_state=0)
    assert_allclose(drawn.corr()[:4].T[:4], table.corr()[:4].T[:4], atol=0.06)
    assert drawn.corr().b.e > 0.5


def test_the_masked_decoder_reads_only_parents():
    dag = {"a": ["u"], "b": ["u", "v"], "c": ["v", "a"]}
    decoder = fit(X, dag, decoder="masked", max_epochs=1).module_.model.decoder
    inputs = torch.tensor([[0.3, -0.5, 0.8, 1.0, -0.2]])
    slopes = torch.autograd.functional.jacobian(
        lambda own: decoder.log_prob(own[:, :3], own[:, 3:])[0], inputs
    )
    assert (slopes[:, 0] != 0).tolist() == [[1, 0, 0, 1, 0], [0, 1, 0, 1, 1], [1, 0, 1, 0, 1]]


@pytest.mark.parametrize(("prior", "decoder"), [("grf", "masked"), ("normal", "gaussian")])
def test_any_prior_takes_missing_values(prior, decoder):
    table = X.assign(d=X.a + rng().normal(0, 0.5, 1000))
    holes = table.mask(rng().random(table.shape) < 0.25)[:400]
    vae = fit(holes, DAG | {"d": ["a"]}, prior=prior, decoder=decoder, n_blocks=1, max_epochs=3)
    assert_allclose(vae.sample(5000, random_state=0).corr(), table.corr(), atol=0.06)

    # Without a, the column d is a noisier third indicator.
    rows, covariance = table[600:750].assign(a=np.nan), 1 + np.diag([0.25, 0.25, 0.5])
    known = rows[["b", "c", "d"]]
    truth = stats.multivariate_normal(cov=covariance).logpdf(known)
    assert vae.score(rows) == pytest.approx(truth.mean(), abs=0.08)
    gain = np.linalg.solve(covariance, np.ones(3))
    assert np.abs(vae.transform(rows)[:, 0] - known @ gain).mean() < 0.12
    assert_allclose(vae.score_samples(rows[4::-1]), vae.score_samples(rows[:5])[::-1], atol=1e-3)
    assert vae.score_samples(rows[:1] * np.nan)[0] == pytest.approx(0, abs=0.3)
