"""Discrete unknowns are summed out: answers equal an enumeration of the same model."""

from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from sklearn_grf import GraphicalFlowDensity

LEVELS = dict.fromkeys("abcde", ("u", "v", "w")) | {"f": (0, 1), "g": (False, True)}
# Two loops, a number among the parents, and a number below every discrete node.
PARENTS = {"b": "a", "c": "a", "d": "bcx", "e": "d", "f": "ce", "g": "f", "y": "eg"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    codes = {"x": rng.normal(size=1500), "a": rng.integers(3, size=1500)}
    for node in "bcdefg":
        signal = sum(codes[parent] for parent in PARENTS[node]) + 0.6 * rng.normal(size=1500)
        codes[node] = pd.qcut(signal, len(LEVELS[node]), labels=False)
    columns = {node: np.array(levels)[codes[node]] for node, levels in LEVELS.items()}
    return pd.DataFrame(columns).assign(x=codes["x"], y=rng.normal(codes["e"] + codes["g"], 0.7))


@pytest.fixture(scope="module")
def model(table):
    dag = {node: list(parents) for node, parents in PARENTS.items()}
    return GraphicalFlowDensity(dag, max_epochs=2, random_state=0).fit(table)


@pytest.fixture(scope="module")
def rows(table):
    """Each row lacks other nodes, from one to all seven."""
    shares = np.linspace(0.3, 1.2, 24)[:, None]
    hidden = np.random.default_rng(1).random((24, 7)) < shares
    return table[:24].astype(dict.fromkeys(LEVELS, object)).mask(np.pad(hidden, ((0, 0), (0, 2))))


def completions(model, row):
    """Return every way to fill a row, with its score."""
    options = [LEVELS[name] if pd.isna(value) else [value] for name, value in row.items()]
    filled = pd.DataFrame(product(*options), columns=row.index)
    return filled, model.score_samples(filled)


def test_scores_equal_the_sum_over_completions(model, rows):
    expected = [logsumexp(completions(model, row)[1]) for _, row in rows.iterrows()]
    assert_allclose(model.score_samples(rows), expected, rtol=0, atol=1e-9)
    assert_allclose(model.score_samples(rows[-5:-4]), expected[-5], rtol=0, atol=1e-9)


@pytest.mark.parametrize("target", ["a", "d", "f"])
def test_conditional_probabilities_equal_enumeration(model, rows, target):
    found = model.conditional(rows, target).probabilities()
    for i, row in rows.assign(**{target: None}).iterrows():
        filled, scores = completions(model, row)
        expected = pd.Series(np.exp(scores - logsumexp(scores))).groupby(filled[target]).sum()
        assert_allclose(found.loc[i], expected, rtol=0, atol=1e-9)


def test_a_category_that_training_lacked_leaves_other_rows_exact(model, rows):
    rows = rows[-8:].assign(b=["new", *rows.b[-7:]])
    expected = [logsumexp(completions(model, row)[1]) for _, row in rows.iterrows()]
    assert_allclose(model.score_samples(rows), expected, rtol=0, atol=1e-9)


def test_draws_follow_the_joint_posterior_within_a_set(model, rows):
    row = rows.iloc[-1]
    filled, scores = completions(model, row)
    weights = pd.Series(np.exp(scores) * filled.c.isin(["u", "w"]))
    expected = weights.groupby([filled.a, filled.c, filled.f]).sum() / weights.sum()
    drawn = model.sample(20_000, 0, evidence={"x": row.x, "y": row.y, "c": {"u", "w"}})
    shares = drawn.value_counts(["a", "c", "f"], normalize=True)
    assert_allclose(shares.reindex(expected.index, fill_value=0), expected, atol=0.01)


def test_an_imputed_row_does_not_depend_on_the_rows_that_are_summed_with_it(model, rows):
    together, apart = model.impute(rows)[-6::5], model.impute(rows[-6::5])
    assert together.to_dict() == apart.to_dict()


def test_a_long_chain_is_summed_without_underflow():
    flips = np.random.default_rng(0).random((500, 60)) < 0.05
    table = pd.DataFrame(flips.cumsum(axis=1) % 2 > 0).add_prefix("x")
    dag = nx.path_graph(table.columns, nx.DiGraph)
    model = GraphicalFlowDensity(dag, max_epochs=0, random_state=0).fit(table)
    # Between them, these rows take each step of the chain from each value to each.
    steps = pd.DataFrame(np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], 30) > 0, columns=table.columns)
    terms, belief = np.exp(model.score_nodes(steps).to_numpy()), np.array([0.0, 1.0])
    for j in range(1, 60):
        transition = terms[:, j].reshape(2, 2)
        belief = belief @ (transition if j % 2 else transition.T)
    row = pd.DataFrame([[True] + [None] * 59], columns=table.columns)
    found = model.conditional(row, "x59").probabilities().to_numpy()[0]
    assert_allclose(found, belief / belief.sum(), rtol=0, atol=1e-9)
