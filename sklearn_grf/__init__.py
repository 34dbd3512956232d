"""Bayesian networks inside normalizing flows and variational autoencoders."""

from importlib.metadata import version

from sklearn_grf.estimators._density import GraphicalFlowDensity
from sklearn_grf.estimators._inverter import BNInverter
from sklearn_grf.estimators._vae import SIReNVAE
from sklearn_grf.estimators._wrappers import GraphicalImputer, GraphicalOutlierDetector

__version__ = version("sklearn-grf")

__all__ = [
    "BNInverter",
    "GraphicalFlowDensity",
    "GraphicalImputer",
    "GraphicalOutlierDetector",
    "SIReNVAE",
]
