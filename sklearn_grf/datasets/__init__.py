"""Data sets that come with their graph, and most of them with their true density."""

from sklearn_grf.datasets._linear_gaussian import make_linear_gaussian
from sklearn_grf.datasets._nonlinear import (
    make_arithmetic_circuit,
    make_arithmetic_circuit2,
    make_one_hot,
    make_tree,
)
from sklearn_grf.datasets._patients import make_patients
from sklearn_grf.datasets._sachs import fetch_sachs

__all__ = [
    "fetch_sachs",
    "make_arithmetic_circuit",
    "make_arithmetic_circuit2",
    "make_linear_gaussian",
    "make_one_hot",
    "make_patients",
    "make_tree",
]
