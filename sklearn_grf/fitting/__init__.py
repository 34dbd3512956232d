"""Fitting, as plain functions that take a module, canonical rows and a trainer.

`fit_network` is the default fit, and the place to begin reading.
"""

from sklearn_grf.fitting._autoencoder import fit_autoencoder, posterior_draws, train_autoencoder
from sklearn_grf.fitting._class_start import unwarp_within_classes
from sklearn_grf.fitting._description import connect_fully, describe_table, formulas_along
from sklearn_grf.fitting._domain import Domain
from sklearn_grf.fitting._flows import fit_flow, train_flow
from sklearn_grf.fitting._linear_inference import Folds
from sklearn_grf.fitting._loadings import BENT, describe_network
from sklearn_grf.fitting._missingness import Blanking, draw_missingness, fit_missingness
from sklearn_grf.fitting._mixed import fit_mixed
from sklearn_grf.fitting._network import fit_network, train_network
from sklearn_grf.fitting._posterior import (
    PosteriorProblem,
    fit_posterior,
    known_joint,
    train_posterior,
)
from sklearn_grf.fitting._prediction import informative_absences, link_features, nodes_to_train
from sklearn_grf.fitting._stream import Stream
from sklearn_grf.fitting._uncertainty import fit_uncertainty

__all__ = [
    "BENT",
    "Blanking",
    "Domain",
    "Folds",
    "PosteriorProblem",
    "Stream",
    "connect_fully",
    "describe_network",
    "describe_table",
    "draw_missingness",
    "fit_autoencoder",
    "fit_flow",
    "fit_missingness",
    "fit_mixed",
    "fit_network",
    "fit_posterior",
    "fit_uncertainty",
    "formulas_along",
    "informative_absences",
    "known_joint",
    "link_features",
    "nodes_to_train",
    "posterior_draws",
    "train_autoencoder",
    "train_flow",
    "train_network",
    "train_posterior",
    "unwarp_within_classes",
]
