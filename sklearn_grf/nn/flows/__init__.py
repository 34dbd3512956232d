"""The flows, behind one interface."""

from sklearn_grf.nn.flows._affine import AffineFlow
from sklearn_grf.nn.flows._base import Architecture, Flow, Recipe
from sklearn_grf.nn.flows._continuous import ContinuousFlow
from sklearn_grf.nn.flows._linear_layers import LinearLayers
from sklearn_grf.nn.flows._monotonic import MonotonicFlow
from sklearn_grf.nn.flows._nodewise import Interventions, NodewiseFlow
from sklearn_grf.nn.flows._residual import ResidualFlow
from sklearn_grf.nn.flows._stacked import StackedFlow
from sklearn_grf.nn.solvers import FixedPointSolver, InversionError

#: The values of the estimators' `flow` parameter.
FLOWS: dict[str, type[Flow]] = {
    "nodewise": NodewiseFlow,
    "grf": ResidualFlow,
    "affine": AffineFlow,
    "monotonic": MonotonicFlow,
    "continuous": ContinuousFlow,
}


def factorises(name: str) -> bool:
    """Return whether `name` is that of a flow that factorises exactly as its graph says."""
    return isinstance(name, str) and name in FLOWS and FLOWS[name].factorises


__all__ = [
    "FLOWS",
    "AffineFlow",
    "Architecture",
    "ContinuousFlow",
    "FixedPointSolver",
    "Flow",
    "Interventions",
    "InversionError",
    "LinearLayers",
    "MonotonicFlow",
    "NodewiseFlow",
    "Recipe",
    "ResidualFlow",
    "StackedFlow",
    "factorises",
]
