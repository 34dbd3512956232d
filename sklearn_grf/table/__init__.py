"""Frames, names and column types, to standardised numbers and back."""

from sklearn_grf.table._cells import check_category_count
from sklearn_grf.table._columns import Number
from sklearn_grf.table._data import Data, check_intervened, check_weights
from sklearn_grf.table._dtypes import exceeds_float
from sklearn_grf.table._formulas import Formula, find_formula, find_formulas
from sklearn_grf.table._frames import (
    Layout,
    as_frame,
    as_table,
    column_labels,
    drop_column,
    like,
    overwrite,
    row_index,
    take_rows,
)
from sklearn_grf.table._histogram import Histogram
from sklearn_grf.table._repeats import find_subjects, independent_rows
from sklearn_grf.table._sentinels import Squeeze
from sklearn_grf.table._table import CHUNK_VALUES, Table
from sklearn_grf.table._ties import Ties
from sklearn_grf.table._types import check_type, declared_types, find_label, layout_of

__all__ = [
    "CHUNK_VALUES",
    "Data",
    "Formula",
    "Histogram",
    "Layout",
    "Number",
    "Squeeze",
    "Table",
    "Ties",
    "as_frame",
    "as_table",
    "check_category_count",
    "check_intervened",
    "check_type",
    "check_weights",
    "column_labels",
    "declared_types",
    "drop_column",
    "exceeds_float",
    "find_formula",
    "find_formulas",
    "find_label",
    "find_subjects",
    "independent_rows",
    "layout_of",
    "like",
    "overwrite",
    "row_index",
    "take_rows",
]
