"""The protein-signalling measurements of Sachs et al. (2005)."""

import os
from pathlib import Path

import networkx as nx
import pandas as pd
from sklearn.datasets import fetch_file, get_data_home
from sklearn.utils import Bunch

_URL = (
    "https://raw.githubusercontent.com/cmu-phil/example-causal-datasets/"
    "a23adc349a23fc34d258193b45c60522ca6355b4/real/sachs/data/sachs.2005.continuous.txt"
)
_SHA256 = "a488589b0f021b2a261ff2c696a908c6823051b0d98693e0fa0e78bb12097063"

# In the order of the file's columns, under the names that bnlearn gives them.
_PARENTS = {
    "Raf": ["PKA", "PKC"],
    "Mek": ["Raf", "PKA", "PKC"],
    "Plcg": [],
    "PIP2": ["Plcg", "PIP3"],
    "PIP3": ["Plcg"],
    "Erk": ["Mek", "PKA"],
    "Akt": ["PIP3", "Erk", "PKA"],
    "PKA": ["PKC"],
    "PKC": ["Plcg", "PIP2"],
    "P38": ["PKA", "PKC"],
    "Jnk": ["PKA", "PKC"],
}


def fetch_sachs(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """Load the levels of 11 proteins and phospholipids in 7,466 human cells, with their graph.

    The measurements are by Sachs, Perez, Pe'er, Lauffenburger and Nolan (2005), Science 308,
    523-529. They are downloaded once, from the copy in ``cmu-phil/example-causal-datasets``
    (CC0 1.0). The graph has the 20 edges that Wehenkel and Louppe (2021) use.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The folder that holds the download. By default the environment variable
        ``SKLEARN_GRF_DATA`` if it is set, and otherwise scikit-learn's data folder.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes.

        frame : DataFrame of shape (7466, 11)
            In the instrument's units, which lie on a logarithmic grid with a floor at 1. The rows
            are ordered by experiment, so shuffle them before a split.
        dag : networkx.DiGraph
            The signalling network.
    """
    folder = Path(get_data_home(data_home or os.environ.get("SKLEARN_GRF_DATA") or None))
    path = fetch_file(_URL, folder=folder, sha256=_SHA256)
    frame = pd.read_csv(path, sep="\t", header=0, names=list(_PARENTS))
    return Bunch(frame=frame, dag=nx.DiGraph(_PARENTS).reverse())
