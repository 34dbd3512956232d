"""Evidence, interventions, counterfactuals and blame, against known truth."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from sklearn_grf import GraphicalFlowDensity, GraphicalOutlierDetector, SIReNVAE
from sklearn_grf.datasets import make_arithmetic_circuit, make_linear_gaussian
from sklearn_grf.nn.inference import _smc

DAG = [
    ("weight", "dose"),
    ("weight", "level"),
    ("dose", "level"),
    ("level", "cured"),
    ("site", "level"),
]


def clinic(n_rows, seed=0, dose=None):
    """Heavier patients get more, which confounds the dose; its effect saturates."""
    rng = np.random.default_rng(seed)
    weight, e_dose, e_level, e_cured = rng.normal(size=(4, n_rows))
    site = rng.choice(["north", "south"], n_rows)
    dose = weight + e_dose if dose is None else dose
    level = 2 * np.tanh(dose) - weight + (site == "north") + 0.3 * np.exp(0.3 * weight) * e_level
    columns = {"weight": weight, "site": site, "dose": dose, "level": level}
    return pd.DataFrame(columns | {"cured": (level + e_cured > 0).astype(int)})


def fit(X, dag, **parameters):
    return GraphicalFlowDensity(dag, random_state=0, **parameters).fit(X)


@pytest.fixture(params=["steered", "tempered from the prior"])
def either_method(request, monkeypatch):
    if request.param != "steered":
        monkeypatch.setattr(
            _smc, "linearize", lambda _, steering, __: (steering, steering.centre[:, 0])
        )


@pytest.fixture(scope="module")
def model():
    return fit(clinic(4000), DAG)


@pytest.fixture(scope="module")
def pair():
    X = np.random.default_rng(0).normal(size=(10_000, 2)).cumsum(1)
    return fit(pd.DataFrame(X, columns=["a", "b"]), [("a", "b")], max_epochs=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("b", [2, 5.5])
@pytest.mark.usefixtures("either_method")
def test_evidence_informs_a_parent(pair, b):
    drawn = pair.sample(6000, random_state=0, evidence={"b": b})
    assert (drawn.b == b).all()
    assert_allclose([drawn.a.mean(), drawn.a.var()], [b / 2, 0.5], atol=0.08)


def test_absurd_evidence_ends_with_a_warning(pair):
    with pytest.warns(ConvergenceWarning, match="'b'"):
        assert np.isfinite(pair.sample(100, evidence={"b": 50})).all(axis=None)


def test_evidence_on_many_leaves_gives_the_closed_form():
    data = make_linear_gaussian(20_000, n_nodes=30, n_edges=45, random_state=0)
    seen, hidden, covariance = data.observed, data.latent, data.covariance()
    row = data.frame.loc[0, seen]
    gain = np.linalg.solve(covariance.loc[seen, seen], covariance.loc[seen, hidden]).T
    mean = data.mean()[hidden] + gain @ (row - data.mean()[seen])
    sd = np.sqrt(
        np.diag(covariance.loc[hidden, hidden] - gain @ covariance.loc[seen, hidden].to_numpy())
    )
    drawn = fit(data.frame, data.dag, max_epochs=0).sample(4000, 0, evidence=row)[hidden]
    assert_allclose((drawn.mean() - mean) / sd, 0, atol=0.12)
    assert_allclose(drawn.std() / sd, 1, atol=0.1)


def test_evidence_on_a_thin_curved_posterior_agrees_with_rejection():
    data = make_arithmetic_circuit(2000, random_state=0)
    model = fit(data.frame, data.dag, max_epochs=10)
    drawn = model.sample(4000, random_state=0, evidence={"x0": -7.0, "x1": 0.5})
    kept = model.sample(1_000_000, random_state=0).query(
        "abs(x0 + 7) < 0.15 and abs(x1 - 0.5) < 0.08"
    )
    for name in ["z0", "z1", "z2", "z4"]:
        assert stats.ks_2samp(drawn[name], kept[name]).statistic < 0.09


@pytest.mark.usefixtures("either_method")
def test_evidence_on_discrete_nodes_agrees_with_rejection(model):
    drawn = model.sample(8000, random_state=0, evidence={"cured": 0})
    kept = model.sample(60_000, random_state=0).query("cured == 0")
    assert (drawn.site == "north").mean() == pytest.approx((kept.site == "north").mean(), abs=0.03)
    assert drawn.dose.mean() == pytest.approx(kept.dose.mean(), abs=0.07)


def test_doing_differs_from_seeing(model):
    done, truth = model.sample(20_000, random_state=0, do={"dose": 1.5}), clinic(20_000, dose=1.5)
    assert (done.dose == 1.5).all()
    names = ["weight", "level", "cured"]
    assert_allclose(done[names].mean(), truth[names].mean(), atol=0.07)
    seen = model.sample(4000, random_state=0, evidence={"dose": 1.5})
    assert seen.weight.mean() == pytest.approx(0.75, abs=0.07)


def test_do_takes_functions_and_categories(model):
    plain = model.sample(5000, random_state=0)
    done = model.sample(5000, random_state=0, do={"dose": lambda dose: dose + 1, "site": "south"})
    assert_allclose(done.dose, plain.dose + 1)
    assert set(done.site) == {"south"}


@pytest.mark.usefixtures("either_method")
def test_do_combines_with_evidence():
    X = np.random.default_rng(0).normal(size=(10_000, 3)).cumsum(1)
    model = fit(X, [(0, 1), (1, 2)], max_epochs=0)
    cut = model.sample(4000, 0, do={1: 3.0}, evidence={2: 5.0})
    assert cut[:, 0].mean() == pytest.approx(0, abs=0.06)
    doubled = model.sample(12_000, 0, do={1: lambda b: 2 * b}, evidence={2: 4.5})
    assert_allclose(doubled[:, :2].mean(0), [1, 4], atol=0.1)


def test_do_beyond_the_training_range_goes_on_linearly():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": (a := rng.integers(0, 86, 2000)), "b": (3 * a + rng.normal(0, 9, 2000)).astype(int)}
    )
    drawn = fit(X.astype(np.int16), [("a", "b")]).sample(2000, random_state=0, do={"a": 250.5})
    assert (drawn.a == 250.5).all()
    assert drawn.b.mean() == pytest.approx(751.5, rel=0.02)


def test_counterfactuals_keep_each_rows_noise(model):
    factual, truth = clinic(500, seed=1).set_axis(range(7, 507)), clinic(500, seed=1, dose=0.5)
    answer = model.counterfactual(factual, {"dose": 0.5})
    assert answer[["weight", "site"]].equals(factual[["weight", "site"]])
    assert np.median(np.abs(answer.level.to_numpy() - truth.level)) < 0.06
    assert set(answer.cured) == {0, 1}
    assert answer.cured.mean() == pytest.approx(truth.cured.mean(), abs=0.04)


def test_doing_the_factual_value_gives_the_row_itself(model):
    rows = clinic(50, seed=1)
    assert model.counterfactual(rows, {"dose": lambda dose: dose}).equals(rows)
    assert model.counterfactual(rows[:1], {"dose": rows.dose[0], "site": rows.site[0]}).equals(
        rows[:1]
    )
    foreign = pl.from_pandas(rows)
    assert model.counterfactual(foreign, {"dose": lambda dose: dose}).equals(foreign)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"do": {"dos": 1}}, "'dos'.*nearest is 'dose'"),
        ({"evidence": {"site": "east"}}, "'east' is not a value of 'site'"),
        ({"evidence": {"dose": np.inf}}, "not a value of 'dose'"),
        ({"do": {"dose": [1, 2]}}, "one value"),
        ({"do": {"dose": lambda dose: dose[:2]}}, "returned 2 values"),
        ({"do": {"dose": 1}, "evidence": {"dose": 1}}, "both"),
    ],
)
def test_bad_queries_are_named(model, query, message):
    with pytest.raises(ValueError, match=message):
        model.sample(5, **query)


def test_a_value_outside_a_declared_support_is_named(chain):
    model = fit(np.exp(chain), None, column_types="positive", max_epochs=0)
    with pytest.raises(ValueError, match="-1 of 'b' lies outside"):
        model.sample(do={"b": -1})


def test_a_flow_that_leaks_refuses_queries(chain):
    model = fit(chain, [("a", "b")], flow="grf", max_epochs=0)
    for query in (
        lambda: model.sample(do={"a": 1}),
        lambda: model.sample(evidence={"a": 1}),
        lambda: model.counterfactual(chain, {"a": 1}),
        lambda: GraphicalOutlierDetector(model).fit(chain),
    ):
        with pytest.raises(ValueError, match='flow="nodewise"'):
            query()


def test_the_front_door_effect_is_found_and_the_direct_one_refused():
    u, *noise = np.random.default_rng(0).normal(size=(4, 10_000))
    X = pd.DataFrame(
        {"x": (x := u + noise[0]), "m": (m := x + noise[1]), "y": m + 2 * u + noise[2]}
    )
    hidden = [("u", "x"), ("u", "y"), ("x", "m"), ("m", "y")]
    vae = SIReNVAE(hidden, max_epochs=2, random_state=0).fit(X)
    assert vae.sample(20_000, 0, do={"x": 2.0}).y.mean() == pytest.approx(2, abs=0.12)
    assert vae.sample(4000, 0, evidence={"x": 2.0}).y.mean() == pytest.approx(4, abs=0.2)
    high, low = (vae.sample(4000, 0, do={"u": value}).x.mean() for value in (1, -1))
    assert abs(high - low) > 1
    with pytest.warns(UserWarning, match=r"on 'y' is not identified.*x <- u -> y"):
        drawn = SIReNVAE([*hidden, ("x", "y")], max_epochs=0).fit(X).sample(4000, 0, do={"x": 2.0})
    assert drawn.y.isna().all()
    assert drawn.m.mean() == pytest.approx(2, abs=0.1)
    with pytest.raises(ValueError, match=r"not identified.*x <- u -> y"):
        SIReNVAE([*hidden[:2], ("x", "y")], max_epochs=0).fit(X[["x", "y"]]).sample(do={"x": 2.0})


@pytest.fixture(scope="module")
def detector():
    return GraphicalOutlierDetector(GraphicalFlowDensity(DAG), random_state=0).fit(clinic(5000))


def test_a_fault_is_blamed_on_its_source(detector):
    clean = clinic(500, seed=1)
    faulty = clinic(500, seed=1, dose=clean.dose.to_numpy() - 5 * np.sign(clean.weight.to_numpy()))
    assert (detector.explain(faulty).idxmin(axis=1) == "dose").mean() > 0.9
    assert (detector.predict(faulty) == -1).mean() > 0.9


@pytest.mark.parametrize("missing", [0, 0.3])
def test_clean_rows_are_flagged_at_the_stated_rate(detector, missing):
    clean = clinic(4000, seed=2)
    clean = clean.mask(np.random.default_rng(0).random(clean.shape) < missing)
    assert (detector.predict(clean) == -1).mean() == pytest.approx(0.05, abs=0.02)
    tails = detector.explain(clean)
    assert tails.isna().equals(clean.isna())
    assert stats.kstest(tails.level.dropna(), "uniform").statistic < 0.04


def test_counterfactuals_of_rows_that_are_alike_average_to_the_intervention():
    rng = np.random.default_rng(0)
    treated = rng.random(2000) < 0.5
    table = pd.DataFrame({"treated": treated, "cured": rng.random(2000) < 0.3 + 0.3 * treated})
    model = fit(table, [("treated", "cured")])
    worlds = [model.counterfactual(table, {"treated": True}, seed).cured for seed in range(2)]
    assert_allclose(np.mean(worlds, axis=1), table.cured[treated].mean(), atol=0.03)
    assert not worlds[0].equals(worlds[1])


def test_evidence_is_one_row(model):
    with pytest.raises(ValueError, match="one row, not 3"):
        model.sample(evidence=clinic(3))


@pytest.mark.filterwarnings("ignore:.*exact function")
@pytest.mark.parametrize("node", ["bill", "total"])
def test_evidence_on_a_formula_agrees_with_rejection(node):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"price": rng.lognormal(2, 0.5, 600).round(2), "n": 1 + rng.poisson(2, 600)})
    X["bill"] = (X.price * X.n).round(2)
    X["tip"] = (X.bill * rng.uniform(0.05, 0.2, 600)).round(2)
    X["total"] = X.bill + X.tip
    dag = {"bill": ["price", "n"], "tip": ["bill"], "total": ["bill", "tip"]}
    model = fit(X, dag, max_epochs=0)
    drawn = model.sample(1000, random_state=0, evidence={node: 30.0})
    kept = model.sample(100_000, random_state=0).query(f"abs({node} - 30) < 0.5")
    shares = [own.n.value_counts(normalize=True) for own in (drawn, kept)]
    assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.07
    assert drawn.tip.mean() == pytest.approx(kept.tip.mean(), abs=0.2)
    np.testing.assert_allclose(drawn.total, drawn.bill + drawn.tip, atol=0.006)
    np.testing.assert_allclose(drawn.bill, drawn.price * drawn.n, atol=0.006)
