"""The scikit-learn estimators. Import them from `sklearn_grf`."""

from sklearn_grf.estimators._calibration import lost_log_joint
from sklearn_grf.estimators._conditional import ConditionalDistribution
from sklearn_grf.estimators._density import GraphicalFlowDensity
from sklearn_grf.estimators._effect import CausalEffect
from sklearn_grf.estimators._funnel import FunnelFlow
from sklearn_grf.estimators._interventions import Policy
from sklearn_grf.estimators._inverter import BNInverter
from sklearn_grf.estimators._predictors import GraphicalClassifier, GraphicalRegressor
from sklearn_grf.estimators._search import DAGSearch
from sklearn_grf.estimators._target_network import TargetNetwork
from sklearn_grf.estimators._vae import SIReNVAE
from sklearn_grf.estimators._wrappers import GraphicalImputer, GraphicalOutlierDetector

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
    "TargetNetwork",
    "lost_log_joint",
]
