"""The closed forms behind a node's model, against brute force."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from sklearn_grf.nn.nodes import Axes, Axis, Mixture, Sample, TiedMixture, fit_logits, regress

RNG = np.random.default_rng(0)


def mixture(kind=Mixture, *more):
    parts = torch.tensor([[0.0, -1, 0.5], [-1, 2, 0.2], [0.3, -0.2, 1]]).double()[:, None, :, None]
    location, log_precision, tail = torch.tensor([0.4, 0.7, -40]).double().view(3, 1, 1)
    return kind(location, log_precision, *parts, tail, *more)


@pytest.mark.parametrize("group", [None, torch.arange(60) // 3])
def test_errors_left_out_are_those_of_refitting(group):
    size = 1 if group is None else 3
    design = np.column_stack([np.ones(60), RNG.normal(size=(60 // size, 2)).repeat(size, axis=0)])
    y = design @ [1, 20, -20] + RNG.normal(size=60)
    sample = Sample(torch.ones(1, 60).double(), group, asserted=True)
    fit = regress(torch.tensor(design.T)[None], torch.tensor(y)[None], sample, [2])
    held = np.arange(60) // size == np.arange(60)[:, None] // size
    expected = [
        y[i] - design[i] @ np.linalg.lstsq(design[~h], y[~h])[0] for i, h in enumerate(held)
    ]
    assert_allclose(fit.left_out[0], expected, atol=0.01)


def test_logits_are_those_of_a_logistic_regression_also_for_a_rare_class():
    x = RNG.normal(size=(5000, 2))
    code = (x @ [[0, 1, 2], [0, -1, 1]] + [0, 0, -7] + RNG.gumbel(size=(5000, 3))).argmax(1)
    sample = Sample(torch.ones(1, 5000).double(), asserted=True)
    rows = torch.tensor(x.T)[None], torch.tensor(code)[None].double()
    line = fit_logits(*rows, sample, torch.tensor([[3]]), torch.zeros(1, 3, 1).double())[0]
    found = (line[:, :1] + line[:, 1:] @ rows[0][0]).softmax(0).T
    assert_allclose(found, LogisticRegression(C=4).fit(x, code).predict_proba(x), atol=0.05)


def test_a_tilt_multiplies_the_density_by_an_exponential():
    y, model = torch.linspace(-6, 6, 4001).double()[None], mixture()
    expected = model.log_density(y).exp() * (0.6 * (y - 0.4) * np.exp(0.7)).exp()
    found = model.tilted(torch.full((1, 1), 0.6).double()).log_density(y).exp()
    assert_allclose(found, expected / torch.trapezoid(expected, y), atol=1e-6)


def test_a_respaced_axis_is_still_a_density_and_invertible():
    edges, positions = np.array([-1.0, 0, 0.1, 1]), np.array([-0.5, 0, 0.8, 2.5])
    axes = Axes([Axis(0, edges, positions, np.array([np.nan, np.nan, 0.05, np.nan, np.nan]))])
    model = mixture(TiedMixture, axes.double(), torch.zeros(1, 1).long())
    y = torch.linspace(-6, 6, 120_001).double()[None] + 3e-5
    assert torch.trapezoid(model.log_prob(y).exp(), y) == pytest.approx(1, abs=1e-3)
    some = y[:, 45_000:75_000:97]
    assert_allclose(model.value_from_normal(model.to_normal(some)), some, atol=1e-5)
