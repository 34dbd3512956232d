"""Blame lands on the value that is unusual, wherever in its range that lies."""

import numpy as np
import pandas as pd
import pytest
import torch

import sklearn_grf
from sklearn_grf import GraphicalFlowDensity, GraphicalOutlierDetector
from sklearn_grf.nn.nodes import Mixture

COLUMNS = {
    "a point mass and a mode": (
        lambda rng, n: rng.normal(230, 2, n) * rng.integers(2, size=n),
        110,
    ),
    "a sentinel": (lambda rng, n: np.where(rng.random(n) < 0.05, 0, rng.normal(230, 2, n)), 110),
    "two modes": (lambda rng, n: rng.normal(size=n) + 14 * (rng.random(n) < 0.3), 7),
    "two levels": (lambda rng, n: 230.0 * rng.integers(2, size=n), 110),
}


def detect(table, dag=None):
    density = GraphicalFlowDensity(dag, max_epochs=15, verbose=0)
    return GraphicalOutlierDetector(density, random_state=0).fit(table)


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_value_between_two_modes_is_flagged(kind, tmp_path):
    (draw, between), rng = COLUMNS[kind], np.random.default_rng(0)
    sklearn_grf.save(detect(draw(rng, 2000)[:, None]), tmp_path / "detector.safetensors")
    detector = sklearn_grf.load(tmp_path / "detector.safetensors")
    assert detector.predict([[between]]) == -1
    normal = draw(rng, 5000)[:, None]
    assert (detector.predict(normal) == -1).mean() < 0.08
    assert (detector.explain(normal) < 0.01).mean() < 0.025


@pytest.mark.parametrize("seed", range(5))
def test_rarity_is_a_valid_p_value_for_any_mixture(seed):
    generator = torch.Generator().manual_seed(seed)
    logits, shift, log_precisions = torch.randn(3, 1, 5, 1, generator=generator).double()
    zero = torch.zeros(1, 1).double()
    mixture = Mixture(zero, zero, logits, 2 * seed * shift, log_precisions / 2, zero - 5)
    uniform = torch.rand(1, 50_000, generator=generator).double()
    drawn = mixture.draw(uniform, torch.randn(1, 50_000, generator=generator).double())
    rarity = mixture.rarity(drawn, zero, zero)
    for level in (0.01, 0.1):
        assert 0.85 * level < (rarity < level).double().mean() < 1.5 * level


@pytest.mark.parametrize("respond", [lambda x: np.tanh(2 * x), np.square, lambda x: np.exp(x / 2)])
def test_a_child_is_blamed_for_its_own_fault_and_not_for_its_parents(respond):
    rng = np.random.default_rng(0)

    def rows(n_rows, parents_fault=0, own_fault=0):
        x = rng.normal(size=n_rows) + parents_fault
        return pd.DataFrame(
            {"x": x, "y": respond(x) + 0.05 * (rng.normal(size=n_rows) + own_fault)}
        )

    detector = detect(rows(1000), [("x", "y")])
    assert (detector.explain(rows(200, parents_fault=8)).idxmin(axis=1) == "x").mean() > 0.97
    assert (detector.explain(rows(200, own_fault=6)).idxmin(axis=1) == "y").mean() > 0.93
