"""Frames, names and column types, to standardised numbers and back."""

from sklearn_grf.table._data import Data, check_weights
from sklearn_grf.table._formulas import Formula, find_formula, find_formulas
from sklearn_grf.table._frames import (
    Layout,
    as_frame,
    as_table,
    column_labels,
    like,
    overwrite,
    row_index,
    take_rows,
)
from sklearn_grf.table._table import Table, check_type, find_label, layout_of

__all__ = [
    "Data",
    "Formula",
    "Layout",
    "Table",
    "as_frame",
    "as_table",
    "check_type",
    "check_weights",
    "column_labels",
    "find_formula",
    "find_formulas",
    "find_label",
    "layout_of",
    "like",
    "overwrite",
    "row_index",
    "take_rows",
]
