"""Bayesian networks inside normalizing flows and variational autoencoders."""

from importlib.metadata import version

from sklearn_grf.discovery import check_dag
from sklearn_grf.estimators import (
    BNInverter,
    CausalEffect,
    ConditionalDistribution,
    DAGSearch,
    FunnelFlow,
    GraphicalClassifier,
    GraphicalFlowDensity,
    GraphicalImputer,
    GraphicalOutlierDetector,
    GraphicalRegressor,
    Policy,
    SIReNVAE,
)
from sklearn_grf.storage import load, save

__version__ = version("sklearn-grf")

__all__ = [
    "BNInverter",
    "CausalEffect",
    "ConditionalDistribution",
    "DAGSearch",
    "FunnelFlow",
    "GraphicalClassifier",
    "GraphicalFlowDensity",
    "GraphicalImputer",
    "GraphicalOutlierDetector",
    "GraphicalRegressor",
    "Policy",
    "SIReNVAE",
    "check_dag",
    "load",
    "save",
]
