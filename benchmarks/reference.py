"""Reads the data that are not distributed with the project. README.md lists the files."""

import json
import os
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from benchmarks.harness import Skip


def reference_path(name: str) -> Path:
    """Locate a file below ``SKLEARN_GRF_REFERENCE_DATA``, or skip the case if that is unset."""
    folder = os.environ.get("SKLEARN_GRF_REFERENCE_DATA")
    if not folder:
        raise Skip(f"set SKLEARN_GRF_REFERENCE_DATA to a folder that holds {name}")
    return Path(folder) / name


def read_table(name: str) -> pd.DataFrame:
    """Read ``<name>.csv`` with the defaults of pandas."""
    return pd.read_csv(reference_path(f"{name}.csv"))


def read_edges(name: str, columns: pd.Index) -> nx.DiGraph:
    """Read the edge list ``<name>.csv`` as a graph with a node for each of `columns`."""
    dag = nx.DiGraph()
    dag.add_nodes_from(columns)
    dag.add_edges_from(read_table(name).itertuples(index=False, name=None))
    return dag


def read_network(name: str) -> dict[str, Any]:
    """Read the `parameters` for `make_linear_gaussian` of "ecoli_thesis" or "arth150"."""
    return json.loads(reference_path(f"networks/{name}.json").read_text())["nodes"]
