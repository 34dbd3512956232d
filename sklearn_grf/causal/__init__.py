"""Causal effects: what a graph identifies, and estimates with their standard errors.

A fit passes through these modules:

1. `_binding` and `_identify` match the graph with the table, and choose what to adjust for.
2. `_sample` standardises the rows, and `_imputation` completes them.
3. `_regression` learns the treatment's and the outcome's mean, with `_search` and `_network`.
4. `_targeting` refits the outcome for the effect, and `_formulas` turns that into estimates.
5. `_estimate` gives their intervals, `_fit` makes the checks, and `_report` the frames.
"""

from sklearn_grf.causal._analysis import Analysis
from sklearn_grf.causal._attribution import Attribution
from sklearn_grf.causal._binding import as_list, bind_hidden, choose_strategy, read_rows
from sklearn_grf.causal._conditional import Conditional
from sklearn_grf.causal._contrasts import Contrasts, read_contrasts
from sklearn_grf.causal._estimate import Result
from sklearn_grf.causal._fit import fit_analysis
from sklearn_grf.causal._formulas import Models, Roles
from sklearn_grf.causal._identify import Strategy, identify
from sklearn_grf.causal._network import Network
from sklearn_grf.causal._overlap import POPULATIONS
from sklearn_grf.causal._paths import find_confounding
from sklearn_grf.causal._regression import Regression
from sklearn_grf.causal._replay import Cases
from sklearn_grf.causal._report import Report
from sklearn_grf.causal._rows import TREATMENT, Rows
from sklearn_grf.causal._sample import Sample
from sklearn_grf.causal._terms import Factors, Terms

__all__ = [
    "POPULATIONS",
    "TREATMENT",
    "Analysis",
    "Attribution",
    "Cases",
    "Conditional",
    "Contrasts",
    "Factors",
    "Models",
    "Network",
    "Regression",
    "Report",
    "Result",
    "Roles",
    "Rows",
    "Sample",
    "Strategy",
    "Terms",
    "as_list",
    "bind_hidden",
    "choose_strategy",
    "find_confounding",
    "fit_analysis",
    "identify",
    "read_contrasts",
    "read_rows",
]
