"""Graphs: parsing, reading, inversion and masks. Imports no torch and no scikit-learn."""

from sklearn_grf.graph._structure import Structure

__all__ = ["Structure"]
