"""`sample(missing=True)` leaves values out as the training rows do."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sklearn_grf
from sklearn_grf import GraphicalFlowDensity


def survey(n_rows, rng):
    age, income, *noise = rng.normal(size=(7, n_rows))
    has_car, site = rng.random(n_rows) < 0.4, rng.integers(12, size=n_rows)
    table = pd.DataFrame({"age": age, "has_car": has_car, "site": site.astype(str)})
    is_skipped = rng.random(n_rows) < 0.2
    return table.assign(
        car_age=np.where(has_car, noise[0], np.nan),
        pension=np.where(age > 0.8, noise[1], np.nan),
        income=np.where(rng.random(n_rows) < 0.3, np.nan, income),
        tax=np.where(income < -1.2, np.nan, noise[2]),
        lab=np.where(rng.random(n_rows) < expit(age + 2 * (site % 2) - 1), np.nan, noise[3]),
        height=np.where(is_skipped, np.nan, noise[4]),
        size=pd.Series(rng.choice(["s", "l"], n_rows)).mask(is_skipped),
        visits=pd.Series(rng.poisson(3, n_rows), dtype="Int64").mask(rng.random(n_rows) < 0.1),
    )


@pytest.fixture(scope="module")
def fitted():
    table = survey(4000, np.random.default_rng(0))
    model = GraphicalFlowDensity([], max_epochs=0, random_state=0).fit(table)
    return table, model, model.sample(20_000, 0, missing=True)


def test_shares_and_dtypes_are_the_tables(fitted):
    table, model, drawn = fitted
    assert drawn.dtypes.equals(table.dtypes)
    np.testing.assert_allclose(drawn.isna().mean(), table.isna().mean(), atol=0.02)
    whole = model.sample(20_000, 0)
    assert whole.notna().all(axis=None)
    assert whole.mask(drawn.isna()).equals(drawn)


def test_rules_hold(fitted):
    drawn = fitted[2]
    assert drawn.car_age.notna().equals(drawn.has_car)
    assert (drawn.pension.notna() == (drawn.age > 0.8)).mean() > 0.998
    assert drawn.height.isna().equals(drawn["size"].isna())
    known = drawn[drawn.income.notna()]
    assert (known.tax.isna() == (known.income < -1.2)).mean() > 0.995


def test_a_smooth_chance_is_followed(fitted):
    drawn = fitted[2]
    chance = expit(drawn.age + 2 * (drawn.site.astype(int) % 2) - 1)
    errors = (drawn.lab.isna() - chance).groupby(pd.qcut(chance, 4)).mean()
    assert errors.abs().max() < 0.05


def test_missingness_follows_a_query_and_spares_its_nodes(fitted):
    drawn = fitted[1].sample(300, 0, do={"has_car": False}, evidence={"lab": 0.5}, missing=True)
    assert drawn.car_age.isna().all()
    assert (drawn.lab == 0.5).all()


def test_a_saved_model_draws_the_same_and_an_old_one_refuses(fitted, tmp_path):
    sklearn_grf.save(fitted[1], tmp_path / "model.safetensors")
    loaded = sklearn_grf.load(tmp_path / "model.safetensors")
    assert loaded.sample(20_000, 0, missing=True).equals(fitted[2])
    old = sklearn_grf.load(Path(__file__).parents[1] / "models/format-1/density.safetensors")
    with pytest.raises(ValueError, match="Fit the model again"):
        old.sample(missing=True)


def test_partial_fit_remembers_the_share_of_earlier_rows():
    rng = np.random.default_rng(0)
    first, later = rng.normal(size=(2, 500, 2))
    model = GraphicalFlowDensity([], max_epochs=0, random_state=0).fit(later)
    assert not np.isnan(model.sample(100, 0, missing=True)).any()
    first[:200, 0] = np.nan
    drawn = model.fit(first).partial_fit(later).sample(5000, 0, missing=True)
    assert np.isnan(drawn).mean(axis=0) == pytest.approx([0.2, 0], abs=0.03)


def test_rows_that_are_equal_because_nothing_applies_all_count():
    rng = np.random.default_rng(0)
    has_car = rng.random(600) < 0.4
    table = pd.DataFrame({"has_car": has_car, "age": np.where(has_car, rng.random(600), np.nan)})
    model = GraphicalFlowDensity([], max_epochs=0, random_state=0).fit(table)
    drawn = model.sample(1000, 0, missing=True)
    assert drawn.age.notna().equals(drawn.has_car)
