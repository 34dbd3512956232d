"""Graphs: parsing, reading, inversion and masks. Imports no torch and no scikit-learn."""

from sklearn_grf.graph._bind import bind, bind_latent
from sklearn_grf.graph._identify import collapsible_latents, confounded_children
from sklearn_grf.graph._invert import invert_dag
from sklearn_grf.graph._parse import as_dag
from sklearn_grf.graph._random import random_dag
from sklearn_grf.graph._read import read_dag
from sklearn_grf.graph._structure import Structure
from sklearn_grf.graph._validation import MAX_EDGES, check_size

__all__ = [
    "MAX_EDGES",
    "Structure",
    "as_dag",
    "bind",
    "bind_latent",
    "check_size",
    "collapsible_latents",
    "confounded_children",
    "invert_dag",
    "random_dag",
    "read_dag",
]
