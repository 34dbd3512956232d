"""Causal effects: what a graph identifies, and estimates with their standard errors."""

from sklearn_grf.causal._binding import as_list, bind_hidden, choose_strategy, read_rows
from sklearn_grf.causal._contrasts import read_contrasts, read_doses
from sklearn_grf.causal._fit import fit_analysis
from sklearn_grf.causal._identify import INSTRUMENT, Strategy, identify
from sklearn_grf.causal._overlap import POPULATIONS
from sklearn_grf.causal._paths import find_confounding
from sklearn_grf.causal._report import Report
from sklearn_grf.causal._rows import TREATMENT

__all__ = [
    "INSTRUMENT",
    "POPULATIONS",
    "TREATMENT",
    "Report",
    "Strategy",
    "as_list",
    "bind_hidden",
    "choose_strategy",
    "find_confounding",
    "fit_analysis",
    "identify",
    "read_contrasts",
    "read_doses",
    "read_rows",
]
