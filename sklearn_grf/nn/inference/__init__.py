"""Questions to a Bayesian network: evidence, missing values and counterfactuals."""

from sklearn_grf.nn.inference._blanket import read_blanket
from sklearn_grf.nn.inference._conditioning import complete, condition, filled, informed_missing
from sklearn_grf.nn.inference._counterfactual import counterfactual
from sklearn_grf.nn.inference._prediction import predict_node
from sklearn_grf.nn.inference._quadrature import Resolution
from sklearn_grf.nn.inference._rejection import draw_by_rejection

__all__ = [
    "Resolution",
    "complete",
    "condition",
    "counterfactual",
    "draw_by_rejection",
    "filled",
    "informed_missing",
    "predict_node",
    "read_blanket",
]
