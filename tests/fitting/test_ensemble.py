"""The ensemble against known means, and the promises that its callers rely on."""

import json
import math

import pytest
import torch

from sklearn_grf.fitting import _ensemble_inputs
from sklearn_grf.fitting.ensemble import fit_ensemble
from sklearn_grf.nn.ensemble import Ensemble


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)


def fit(features, target, weight=None, group=None, seed=0, **options):
    weight = torch.ones(len(features)) if weight is None else weight
    group = torch.arange(len(features)) if group is None else group
    options = {"n_members": 4, "width": 32, "effort": 0.4} | options
    return fit_ensemble(features, target, weight, group, seed, **options)


def rmse(output, truth):
    return float((output[:, 0] - truth).square().mean().sqrt())


def bent(x):
    return x[:, 0] * x[:, 1] + x[:, 2].abs()


@pytest.fixture(scope="module")
def fitted():
    x = normal(1500, 3)
    return x, fit(x, bent(x) + 0.3 * normal(1500, seed=1))


def test_finds_a_bent_mean(fitted):
    x, result = fitted
    new = normal(1000, 3, seed=2)
    assert rmse(result.ensemble(new), bent(new)) < 0.15
    assert rmse(result.out_of_fold, bent(x)) < 0.2


def test_out_of_fold_and_mean_come_from_the_members(fitted):
    x, (ensemble, out_of_fold, fold) = fitted
    members = ensemble.members(x)
    assert torch.equal(fold, torch.arange(1500) % 4)
    torch.testing.assert_close(out_of_fold, members[fold, torch.arange(1500)])
    torch.testing.assert_close(ensemble(x), members.mean(0))
    assert ensemble(x[:0]).shape == (0, 1)


def test_config_and_state_rebuild_it_without_the_global_generator(fitted):
    x, (ensemble, _, _) = fitted
    state = torch.get_rng_state()
    copy = Ensemble(**json.loads(json.dumps(ensemble.config)))
    copy.load_state_dict(ensemble.state_dict())
    assert torch.equal(copy(x), ensemble(x))
    assert torch.equal(state, torch.get_rng_state())

    x = x.double()
    torch.testing.assert_close(copy.double()(x)[700:703], copy(x[700:703]), rtol=0, atol=1e-12)
    assert torch.autograd.gradcheck(copy, normal(3, 3, seed=5).double().requires_grad_())


def test_far_inputs_saturate(fitted):
    ensemble = fitted[1].ensemble
    signs = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
    far = (signs * torch.finfo(torch.float32).max).requires_grad_()
    torch.testing.assert_close(ensemble(far), ensemble(signs * 1e5), rtol=1e-4, atol=1e-4)
    assert torch.autograd.grad(ensemble(far).sum(), far)[0].isfinite().all()


def test_the_seed_alone_decides_the_fit():
    x, state = normal(100, 2), torch.get_rng_state()
    first, other = (fit(x, x[:, 0], seed=seed, effort=0.1).out_of_fold for seed in (0, 1))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            again = fit(x, x[:, 0], effort=0.1).out_of_fold
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_units_do_not_matter():
    x = normal(500, 3).double()
    result = fit(1.7e9 + x * torch.tensor([1e-2, 1, 1e6]), 1e12 + 1e3 * bent(x))
    assert rmse((result.out_of_fold - 1e12) / 1e3, bent(x)) < 0.25


def test_groups_do_not_leak():
    # Each subject's rows are copies, which a member that had seen one could recall.
    x, y = normal(200, 30).repeat(4, 1), normal(200, seed=1).repeat(4)
    by_subject = fit(x, y, group=torch.arange(200).repeat(4))
    by_row = fit(x, y, group=torch.arange(800) // 200)
    assert rmse(by_subject.out_of_fold, y) > 0.95 * y.std()
    assert rmse(by_row.out_of_fold, y) < 0.5 * y.std()


def test_weights_count_as_repeats():
    x, is_heavy = normal(2000, 1), normal(2000, seed=1) > 0
    y = torch.where(is_heavy, x[:, 0], -x[:, 0])
    result = fit(x, y, weight=torch.where(is_heavy, 1.5, 0.5))
    assert rmse(result.ensemble(x), 0.5 * x[:, 0]) < 0.12


def test_a_rare_far_mode_counts_in_the_mean():
    x = (normal(4000, 1) > 0).float()
    y = normal(4000, seed=1) + 100 * x[:, 0] * (normal(4000, seed=2) > 2.05)
    counted = torch.stack([y[x[:, 0] == 0].mean(), y[x[:, 0] == 1].mean()])
    assert counted[1] > 1.5
    assert rmse(fit(x, y).ensemble(torch.tensor([[0.0], [1.0]])), counted) < 0.4


def test_one_recurring_value_has_its_own_effect():
    level = (normal(4000).abs() * 10).round().clamp(max=24) * (normal(4000, seed=1) > 0.8)
    y = 2.0 * (level == 7) + 0.3 * normal(4000, seed=2)
    output = fit(level[:, None], y).ensemble(torch.tensor([[6.0], [7.0], [8.0]]))
    assert rmse(output, torch.tensor([0.0, 2.0, 0.0])) < 0.2


def test_idle_and_constant_columns_are_dropped_and_indicators_get_no_ramps():
    x = torch.cat([normal(2000, 1) > 0, torch.ones(2000, 1), normal(2000, 10, seed=1)], 1)
    ensemble = fit(x, x[:, 0] + 0.1 * normal(2000, seed=2), sparsity=3).ensemble
    assert ensemble.encoding.source.tolist() == [0]


def test_class_probabilities_with_a_rare_and_an_absent_class():
    x = normal(3000, 2)
    logits = torch.stack([0 * x[:, 0], 2 * x[:, 0] * x[:, 1], x[:, 0] - 4], 1)
    truth = logits.softmax(1)
    codes = torch.multinomial(truth, 1, generator=torch.Generator().manual_seed(1))[:, 0]
    found = fit(x, codes, n_classes=4).ensemble(x).softmax(1)
    assert (truth * (truth / found[:, :3]).log()).sum(1).mean() < 0.015
    assert found[:, 2].sum() == pytest.approx(int((codes == 2).sum()), rel=0.2)
    assert found[:, 3].mean() < 1e-3


@pytest.mark.parametrize("far", [1e4, math.inf])
@pytest.mark.parametrize("kind", ["censored", "rounded", "binary"])
def test_intervals_give_the_latent_mean(kind, far):
    x = normal(3000, 2)
    mean = x[:, 0] - 0.5
    latent = mean + normal(3000, seed=1)
    lower, upper = {
        "censored": (torch.where(latent > 0, latent, -far), latent.clamp(min=0)),
        "rounded": (latent.floor(), latent.floor() + 1),
        "binary": (torch.where(latent > 0, 0, -far), torch.where(latent > 0, far, 0)),
    }[kind]
    output = fit(x, torch.stack([lower, upper], 1), effort=0.2).ensemble(x)
    informed = x[:, 0].abs() < 1.5
    assert rmse(output[informed], mean[informed]) < 0.15


@pytest.mark.parametrize("n_classes", [0, 1, 3])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_groups"), [(1, 1, 1), (10, 1, 10), (10, 1000, 2), (40, 2, 1)]
)
def test_small_and_wide_tables(n_rows, n_features, n_groups, n_classes):
    x, rows = normal(n_rows, n_features), torch.arange(n_rows)
    y = rows % n_classes if n_classes else normal(n_rows, seed=1)
    result = fit(x, y, group=rows % n_groups, n_classes=n_classes, effort=0.1)
    assert result.out_of_fold.shape == (n_rows, n_classes or 1)
    assert result.out_of_fold.abs().max() < 20
    assert result.ensemble(10 * x).isfinite().all()


def test_constant_features_or_target():
    x, y = normal(200, 2), 5 + normal(200, seed=1)
    assert rmse(fit(0 * x, y).ensemble(x), y.mean()) < 0.1
    assert rmse(fit(x, torch.full((200,), 3.0), effort=0.1).ensemble(x), 3.0) == 0


def test_a_table_that_is_encoded_batch_by_batch_gives_the_same_fit(monkeypatch):
    x = normal(300, 3)
    kept = fit(x, bent(x), effort=0.1).out_of_fold
    monkeypatch.setattr(_ensemble_inputs, "_MAX_KEPT", 0)
    torch.testing.assert_close(fit(x, bent(x), effort=0.1).out_of_fold, kept)
