"""Graphs: parsing, reading, inversion and masks. Imports no torch and no scikit-learn."""

from sklearn_grf.graph._bind import bind, bind_latent
from sklearn_grf.graph._parse import as_dag
from sklearn_grf.graph._structure import Structure
from sklearn_grf.graph._validation import MAX_EDGES, check_size

__all__ = ["MAX_EDGES", "Structure", "as_dag", "bind", "bind_latent", "check_size"]
