"""Questions to a Bayesian network: evidence, missing values and counterfactuals."""

from sklearn_grf.nn.inference._blanket import read_blanket
from sklearn_grf.nn.inference._conditioning import (
    PARTICLES_PER_DRAW,
    Conditioned,
    complete,
    condition,
    filled,
    marginal,
)
from sklearn_grf.nn.inference._counterfactual import counterfactual
from sklearn_grf.nn.inference._prediction import predict_node
from sklearn_grf.nn.inference._problem import informed_missing
from sklearn_grf.nn.inference._proper import N_CANDIDATES, choose_draws
from sklearn_grf.nn.inference._quadrature import Resolution
from sklearn_grf.nn.inference._regions import Region

__all__ = [
    "N_CANDIDATES",
    "PARTICLES_PER_DRAW",
    "Conditioned",
    "Region",
    "Resolution",
    "choose_draws",
    "complete",
    "condition",
    "counterfactual",
    "filled",
    "informed_missing",
    "marginal",
    "predict_node",
    "read_blanket",
]
