import os
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

from sklearn_grf.datasets import (
    fetch_sachs,
    make_arithmetic_circuit,
    make_arithmetic_circuit2,
    make_linear_gaussian,
    make_one_hot,
    make_patients,
    make_tree,
)

CONTINUOUS = [make_arithmetic_circuit, make_arithmetic_circuit2, make_tree, make_linear_gaussian]
MAKERS = [*CONTINUOUS, make_one_hot]


def tensors(frame, dtype=torch.float64):
    return {name: torch.tensor(frame[name].to_numpy(), dtype=dtype) for name in frame}


def circuit_reference(d):
    means = {
        "z2": np.tanh(d.z0 + d.z1 - 2.8),
        "z3": d.z0 * d.z1,
        "z5": np.tanh(d.z3 + d.z4),
        "x0": d.z3,
        "x1": d.z5,
    }
    roots = stats.laplace.logpdf(d.z0, 5) + stats.laplace.logpdf(d.z1, -2)
    roots += stats.norm.logpdf(d.z4, 7, 2)
    return roots + sum(stats.norm.logpdf(d[name], mean, 0.1) for name, mean in means.items())


def tree_reference(d):
    def mixture(points, centres, variance):
        terms = [stats.multivariate_normal(c, variance).logpdf(points) for c in centres]
        return special.logsumexp(terms, axis=0) - np.log(len(centres))

    ring = [(0, 1.5), (1, 1), (1.5, 0), (1, -1), (0, -1.5), (-1, -1), (-1.5, 0), (-1, 1)]
    return (
        mixture(d[["z0", "z1"]], [(1, 1), (-1, -1)], 0.2)
        + mixture(d[["z2", "z3"]], ring, 0.1)
        + stats.norm.logpdf(d.z4, np.maximum(d.z0, d.z1))
        + stats.norm.logpdf(d.z5, np.minimum(d.z2, d.z3))
        + stats.norm.logpdf(d.x0, np.sin(d.z4 + d.z5 + np.pi / 4) / np.sqrt(2))
    )


@pytest.mark.parametrize(
    ("make", "reference"),
    [(make_arithmetic_circuit, circuit_reference), (make_tree, tree_reference)],
)
def test_log_joint_equals_scipy(make, reference):
    data = make(200, random_state=0)
    assert_allclose(data.log_joint(tensors(data.frame)), reference(data.frame), atol=1e-10)


@pytest.mark.parametrize(
    ("make", "n_nodes", "n_edges", "n_latent", "entropy"),
    [
        (make_arithmetic_circuit, 8, 8, 6, 1.08),
        # Two unit Laplaces, and normals of these widths.
        (
            make_arithmetic_circuit2,
            15,
            17,
            5,
            2 * stats.laplace.entropy()
            + stats.norm.entropy(scale=[0.1] * 7 + [1.1] * 4 + [2, 2.1]).sum(),
        ),
        (make_tree, 7, 8, 6, 8.60),
        (make_one_hot, 5, 10, 0, np.log(5)),
    ],
)
def test_size_and_entropy(make, n_nodes, n_edges, n_latent, entropy):
    data = make(200_000, random_state=0)
    assert (len(data.dag), data.dag.size(), len(data.latent)) == (n_nodes, n_edges, n_latent)
    assert -data.log_joint(tensors(data.frame)).mean() == pytest.approx(entropy, abs=0.02)


def test_second_circuit_equals_scipy():
    data = make_arithmetic_circuit2(200, random_state=0)
    d, normal = data.frame, stats.norm.logpdf
    terms = [
        stats.laplace.logpdf(d[["z0", "z1"]], [5, -2]).sum(1),
        normal(d.z2, d.z0 * d.z1 / 7.9 - 7, 0.1),
        normal(d.z3, 7, 2),
        normal([d.z4, d.x2], np.tanh(d.z2 + d.z3), 0.1).sum(0),
        normal(d.x0, np.tanh(d.z0 + d.z1 - 2.8), 0.1),
        normal([d.x3, d.x5, d.x7], [d.z2 + 8, d.z2 * d.z4 / 6.1, d.z4], 0.1).sum(0),
        normal([d.x1, d.x4], [np.tanh(d.z1), special.expit(d.z3 - 7)], 1.1).sum(0),
        normal([d.x6, d.x9], [d.z4, np.sin(d.z4)], 1.1).sum(0),
        normal(d.x8, np.tanh(d.z4), 2.1),
    ]
    assert_allclose(data.log_joint(tensors(d)), np.sum(terms, axis=0))


@pytest.mark.parametrize("make", CONTINUOUS)
def test_rows_follow_log_joint(make):
    # Stein's identity: under the true density E[x_j d log p / d x_i] is -1 if i == j, else 0.
    data = make(50_000, random_state=0)
    values = {name: x.requires_grad_() for name, x in tensors(data.frame).items()}
    slopes = torch.stack(torch.autograd.grad(data.log_joint(values).sum(), list(values.values())))
    products = slopes.numpy()[:, None] * (data.frame - data.frame.mean()).to_numpy().T
    error = products.mean(-1) + np.eye(len(values))
    assert np.abs(error / stats.sem(products, axis=-1)).max() < 4.5


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pickled_log_joint_keeps_shape_and_dtype(make, dtype):
    data = make(24, random_state=0)
    values = {name: x.reshape(2, 3, 4) for name, x in tensors(data.frame, dtype).items()}
    scores = pickle.loads(pickle.dumps(data.log_joint))(values)
    assert (scores.shape, scores.dtype) == ((2, 3, 4), dtype)
    assert_allclose(scores.flatten(), data.log_joint(tensors(data.frame)), atol=1e-3)


@pytest.mark.parametrize("make", MAKERS)
def test_names_and_seeds(make):
    data = make(20, random_state=0)
    assert list(data.frame) == list(data.dag)
    assert sorted(data.latent + data.observed) == sorted(data.dag)
    assert data.frame.equals(make(20, random_state=0).frame)
    assert not data.frame.equals(make(20, random_state=1).frame)
    with pytest.raises(ValueError, match="n_samples"):
        make(0)


def test_the_patients_drug_looks_harmful_but_has_the_stated_effect():
    data = make_patients(50_000, random_state=0)
    X = data.frame
    assert list(data.dag) == list(X)
    assert X.isna().mean().round(2).tolist() == [0, 0, 0, 0.15, 0, 0, 0]
    assert X.pressure[X.drug].mean() > X.pressure[~X.drug].mean() + 2
    strata = X.groupby(["drug", "age", X.bmi.round()]).pressure.mean()
    difference = (strata[True] - strata[False]).reindex(zip(X.age, X.bmi.round(), strict=True))
    assert difference.mean() == pytest.approx(data.effect.mean(), abs=0.2)
    assert make_patients(9, random_state=1).frame.equals(make_patients(9, random_state=1).frame)


def test_one_hot_is_even_and_rules_out_other_rows():
    data = make_one_hot(20_000, random_state=0)
    assert_allclose(data.frame.mean(), 0.2, atol=0.01)
    others = [[0, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0.5, 0.5, 0, 0, 0]]
    assert data.log_joint(tensors(pd.DataFrame(others, columns=data.observed))).isneginf().all()


def test_linear_gaussian_equals_its_multivariate_normal():
    data = make_linear_gaussian(100, n_nodes=12, n_edges=30, random_state=0)
    expected = stats.multivariate_normal(data.mean(), data.covariance()).logpdf(data.frame)
    assert_allclose(data.log_joint(tensors(data.frame)), expected)


def test_linear_gaussian_takes_children_before_parents():
    parameters = {
        "b": {"intercept": 1, "parents": {"a": -2}, "sd": 0.5},
        "a": {"intercept": 3, "parents": {}, "sd": 2},
    }
    data = make_linear_gaussian(parameters=parameters)
    assert (list(data.frame), data.latent) == (["b", "a"], ["a"])
    assert_allclose(data.mean(), [-5, 3])
    assert_allclose(data.covariance(), [[16.25, -8], [-8, 4]])


@pytest.mark.parametrize(("n_nodes", "n_edges"), [(1, 0), (4, 0), (6, 15), (10_000, 20_000)])
def test_random_linear_gaussian_has_the_size_asked_for(n_nodes, n_edges):
    data = make_linear_gaussian(5, n_nodes=n_nodes, n_edges=n_edges, random_state=0)
    assert (data.frame.shape, data.dag.size()) == ((5, n_nodes), n_edges)
    assert data.log_joint(tensors(data.frame)).isfinite().all()


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        ({"intercept": 0, "parents": {}}, "'a' lack.*sd"),
        ({"intercept": 0, "parents": {}, "sd": 0}, "sd of 'a'"),
        ({"intercept": 0, "parents": {"b": 1}, "sd": 1}, "'b', a parent of 'a'"),
        ({"intercept": 0, "parents": {"a": 1}, "sd": 1}, "cycle"),
    ],
)
def test_linear_gaussian_names_bad_parameters(mechanism, message):
    with pytest.raises(ValueError, match=message):
        make_linear_gaussian(parameters={"a": mechanism})


@pytest.mark.skipif(not os.environ.get("SKLEARN_GRF_DATA"), reason="SKLEARN_GRF_DATA is not set")
def test_fetch_sachs():
    data = fetch_sachs()
    assert (data.frame.shape, data.dag.size()) == ((7466, 11), 20)
    assert list(data.frame) == list(data.dag)
    assert nx.is_directed_acyclic_graph(data.dag)
    assert data.frame.min().eq(1).all()
    assert data.frame["Raf"].corr(data.frame["Mek"]) > 0.9
