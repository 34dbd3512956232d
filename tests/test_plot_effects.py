"""The pictures of an effect show the estimator's own numbers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from sklearn_grf import CausalEffect
from sklearn_grf.plot import plot_dose_response, plot_effects, plot_overlap

# Not a valid formula, so drawing fails if it is read as one.
NAME = r"$\dose_$"


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def fitted(is_dose):
    w, first, second = np.random.default_rng(0).normal(size=(3, 400))
    X = pd.DataFrame({"w": w, "site": np.where(np.arange(400) < 2, "rare", "usual")})
    X[NAME] = w + 2 * first if is_dose else w + 2 * first > 0
    X["y"] = X[NAME] + w + second
    return CausalEffect({NAME: ["w"], "y": [NAME, "w", "site"]}, NAME, "y", random_state=0).fit(X)


def test_each_effect_is_a_bar_and_a_subgroup_without_one_says_so():
    effect = fitted(False)
    ax = plot_effects(effect, by=["w", "site"], level=0.9)
    bars = [segment[:, 0] for lines in ax.collections for segment in lines.get_segments()]
    assert bars[0] == pytest.approx(effect.interval(0.9))
    assert bars[1:5] == pytest.approx(effect.summary("w", 0.9)[["low", "high"]].to_numpy())
    assert [label.get_text() for label in ax.get_yticklabels()][-2:] == [
        "site = rare",
        "site = usual",
    ]
    assert [text.get_position()[1] for text in ax.texts] == [5]


def test_the_band_is_the_curves_interval():
    effect = fitted(True)
    ax, curve = plot_dose_response(effect, [1, -1, 0]), effect.curve([-1, 0, 1])
    assert ax.lines[0].get_ydata() == pytest.approx(curve.estimate)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((curve.low.min(), curve.high.max()))
    assert len(plot_dose_response(fitted(False)).get_xticks()) == 2


def test_overlap_shows_all_rows():
    controls, treated = (
        each.get_data().values for each in plot_overlap(fitted(False)).patches[::2]
    )
    assert (controls.sum(), treated.sum()) == pytest.approx((100, 100))
    assert controls[:15].sum() > 50 > treated[:15].sum()
    assert len(plot_overlap(fitted(True)).collections[0].get_offsets()) == 400


def test_overlap_spreads_out_a_dose_with_few_values():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"w": rng.random(400) < 0.5})
    X["dose"] = rng.binomial(6, 0.3 + 0.3 * X.w)
    X["y"] = rng.normal(X.dose + X.w)
    effect = CausalEffect({"dose": ["w"], "y": ["dose", "w"]}, "dose", "y", random_state=0).fit(X)
    heights = np.asarray(plot_overlap(effect).collections[0].get_offsets())[:, 1]
    assert len(np.unique(heights)) == 400
    assert sorted(heights.round()) == sorted(X.dose)
