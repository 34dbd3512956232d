"""Models with hidden nodes, and their amortised posteriors."""

from sklearn_grf.nn.latent._autoencoder import Autoencoder
from sklearn_grf.nn.latent._bounds import BOUNDS
from sklearn_grf.nn.latent._chains import run_chains
from sklearn_grf.nn.latent._correction import corrected
from sklearn_grf.nn.latent._decoders import MaskedDecoder, ModuleDecoder
from sklearn_grf.nn.latent._importance import resample
from sklearn_grf.nn.latent._inference import Inference, KnownJoint
from sklearn_grf.nn.latent._models import (
    N_COMPONENTS,
    JointModel,
    SplitModel,
    make_model,
    makes_network,
)
from sklearn_grf.nn.latent._posteriors import (
    EmptyPosterior,
    GenerativePosterior,
    NodewisePosterior,
    NormalizingPosterior,
    NormalPosterior,
    OneHot,
    Posterior,
    make_posterior,
)

__all__ = [
    "BOUNDS",
    "N_COMPONENTS",
    "Autoencoder",
    "EmptyPosterior",
    "GenerativePosterior",
    "Inference",
    "JointModel",
    "KnownJoint",
    "MaskedDecoder",
    "ModuleDecoder",
    "NodewisePosterior",
    "NormalPosterior",
    "NormalizingPosterior",
    "OneHot",
    "Posterior",
    "SplitModel",
    "corrected",
    "make_model",
    "make_posterior",
    "makes_network",
    "resample",
    "run_chains",
]
