"""The flows, behind one interface."""

from sklearn_grf.nn.flows._affine import AffineFlow
from sklearn_grf.nn.flows._base import Architecture, Flow, Recipe
from sklearn_grf.nn.flows._continuous import ContinuousFlow
from sklearn_grf.nn.flows._monotonic import MonotonicFlow
from sklearn_grf.nn.flows._nodewise import NodewiseFlow
from sklearn_grf.nn.flows._residual import ResidualFlow
from sklearn_grf.nn.solvers import FixedPointSolver, InversionError

#: The values of the estimators' `flow` parameter.
FLOWS: dict[str, type[Flow]] = {
    "nodewise": NodewiseFlow,
    "grf": ResidualFlow,
    "affine": AffineFlow,
    "monotonic": MonotonicFlow,
    "continuous": ContinuousFlow,
}

__all__ = [
    "FLOWS",
    "AffineFlow",
    "Architecture",
    "ContinuousFlow",
    "FixedPointSolver",
    "Flow",
    "InversionError",
    "MonotonicFlow",
    "NodewiseFlow",
    "Recipe",
    "ResidualFlow",
]
