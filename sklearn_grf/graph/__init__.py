"""Graphs: parsing, reading, inversion and masks. Imports no torch and no scikit-learn."""

from sklearn_grf.graph._bind import bind, bind_latent
from sklearn_grf.graph._equivalence import check_determined, equivalent_dags, undetermined_edges
from sklearn_grf.graph._identify import collapsible_latents, confounded_children
from sklearn_grf.graph._invert import invert_dag
from sklearn_grf.graph._masks import Masks, build_masks, context_distance, parent_mask
from sklearn_grf.graph._parse import as_dag
from sklearn_grf.graph._random import random_dag
from sklearn_grf.graph._read import read_dag
from sklearn_grf.graph._structure import Structure
from sklearn_grf.graph._target import bind_target, name_target
from sklearn_grf.graph._validation import (
    MAX_EDGES,
    ancestors_of,
    check_choice,
    check_size,
    find_nearest,
    list_names,
)

__all__ = [
    "MAX_EDGES",
    "Masks",
    "Structure",
    "ancestors_of",
    "as_dag",
    "bind",
    "bind_latent",
    "bind_target",
    "build_masks",
    "check_choice",
    "check_determined",
    "check_size",
    "collapsible_latents",
    "confounded_children",
    "context_distance",
    "equivalent_dags",
    "find_nearest",
    "invert_dag",
    "list_names",
    "name_target",
    "parent_mask",
    "random_dag",
    "read_dag",
    "undetermined_edges",
]
