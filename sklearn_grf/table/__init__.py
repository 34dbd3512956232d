"""Frames, names and column types, to standardised numbers and back."""

from sklearn_grf.table._frames import Layout, column_labels
from sklearn_grf.table._table import Table

__all__ = ["Layout", "Table", "column_labels"]
