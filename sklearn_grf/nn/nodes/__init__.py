"""Node models: maps from the values of a node's parents to its conditional distribution.

A node's distribution is a `Mixture` or a `Categorical`. Its parameters are the sum of a closed-form
start, of any `Term` that the node needs, and of a small network. To add a kind of mechanism, write
a `Term` and list it in `TERMS`.
"""

from sklearn_grf.nn.nodes._axes import BIN_RANGE, Axes, Axis, Indicator
from sklearn_grf.nn.nodes._conditionals import Categorical, Conditional, choose, pick
from sklearn_grf.nn.nodes._logistic import fit_logits
from sklearn_grf.nn.nodes._mechanisms import Mechanisms, Tilt, encode_features
from sklearn_grf.nn.nodes._mixtures import Mixture, TiedMixture
from sklearn_grf.nn.nodes._regression import (
    MIN_SCALE,
    ROWS_PER_COEFFICIENT,
    Regression,
    Sample,
    design_effect,
    discount_outliers,
    regress,
    robust_line,
    spread,
)
from sklearn_grf.nn.nodes._stack import Feature, Needs, NetworkConfig, Stack
from sklearn_grf.nn.nodes._start import Target, regression_target
from sklearn_grf.nn.nodes._terms import (
    TERMS,
    Counts,
    EnsembleTerm,
    FormulaTerm,
    Lookup,
    Products,
    Spline,
    Term,
)

__all__ = [
    "BIN_RANGE",
    "MIN_SCALE",
    "ROWS_PER_COEFFICIENT",
    "TERMS",
    "Axes",
    "Axis",
    "Categorical",
    "Conditional",
    "Counts",
    "EnsembleTerm",
    "Feature",
    "FormulaTerm",
    "Indicator",
    "Lookup",
    "Mechanisms",
    "Mixture",
    "Needs",
    "NetworkConfig",
    "Products",
    "Regression",
    "Sample",
    "Spline",
    "Stack",
    "Target",
    "Term",
    "TiedMixture",
    "Tilt",
    "choose",
    "design_effect",
    "discount_outliers",
    "encode_features",
    "fit_logits",
    "pick",
    "regress",
    "regression_target",
    "robust_line",
    "spread",
]
