"""Bayesian networks inside normalizing flows and variational autoencoders."""

from importlib.metadata import version

from sklearn_grf.discovery import check_dag
from sklearn_grf.estimators import (
    BNInverter,
    CausalEffect,
    DAGSearch,
    FunnelFlow,
    GraphicalFlowDensity,
    GraphicalImputer,
    GraphicalOutlierDetector,
    SIReNVAE,
)
from sklearn_grf.storage import load, save

__version__ = version("sklearn-grf")

__all__ = [
    "BNInverter",
    "CausalEffect",
    "DAGSearch",
    "FunnelFlow",
    "GraphicalFlowDensity",
    "GraphicalImputer",
    "GraphicalOutlierDetector",
    "SIReNVAE",
    "check_dag",
    "load",
    "save",
]
