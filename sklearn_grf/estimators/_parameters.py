"""The parameters that estimators share: their documentation and their checks, written once."""

import math
import re
import textwrap
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import torch
from skorch.callbacks import Callback

from sklearn_grf.graph import check_choice
from sklearn_grf.nn.activations import ACTIVATIONS

Documented = TypeVar("Documented")

_DOCS = {
    "dag": """
dag : graph-like, default=None
    A ``networkx.DiGraph``, an edge list, a dict from node to parents, an adjacency matrix or
    frame (row = parent), a pgmpy model or the path of a graph file. Nodes meet columns by
    name, or by position where they are integers. A `DAGSearch` learns the graph in `fit`. None is
    fully connected, and says nothing about causes.
""",
    "predictor": """
dag : graph-like, default=None
    A graph over the features and the target, in any form that `GraphicalFlowDensity` takes, or a
    `DAGSearch`. None makes every feature a parent of the target, and asserts no effect of any.
target : hashable, default=None
    The target's node. None takes the name of y, or else the one node that has no column in X.
latent : list or dict, default=None
    As for `SIReNVAE`, which is the model inside if the graph has hidden nodes.
""",
    "fitted_predictor": """
target_ : hashable
    The target's node.
dag_ : networkx.DiGraph
    The part of the graph that is linked with the target. With ``dag=None`` it also has a few edges
    between features, by which a missing one is inferred.
estimator_ : estimator
    The fitted network.
n_features_in_ : int
    The number of columns.
feature_names_in_ : ndarray of str
    The columns' names, if `fit` saw a frame that had them.
""",
    "column_types": """
column_types : str, pair of float or dict, default=None
    One type for all numeric columns, or a dict from column to type; None infers them. A type
    is "continuous", "discrete" (on a grid), "mixed" (continuous with point masses),
    "categorical", "positive", an interval ``(low, high)``, or "symmetric" (about zero).
""",
    "latent": """
latent : list or dict, default=None
    The hidden nodes; None takes the nodes that have no column. A dict gives some a support:
    "real", "positive", an interval ``(low, high)``, or a number of classes, coded from 0.
""",
    "training": """
columns : list, default=None
    The names of an array's columns, where the graph names its nodes.
n_blocks : int, default=None
    The depth of a flow. For "nodewise", how often each node's network repeats its layers.
    Here and below, None chooses by the flow and the size of the graph and the table.
hidden_units : int or tuple of int, default=None
    The width of each hidden layer of a block.
activation : {"lipmish", "lipswish", "tanh", "elu"}, default=None
    The activation of the hidden layers.
lipschitz : float, default=0.99
    The bound on the spectral norms of a "grf" block, between 0 and 1.
max_epochs : int, default=None
    The greatest number of passes over the rows. With 0, only the closed-form start is fitted.
batch_size : int, default=None
    The greatest number of rows in a step.
learning_rate : float, default=None
    Adam's first step size. It falls when the validation loss stalls.
validation_fraction : float, default=None
    The share of rows, drawn at random, that decides when to stop. None takes a tenth (a fifth
    of a small table, and at most 20,000 rows). With 0 the training loss decides.
patience : int, default=None
    The number of epochs without a gain that ends training.
warm_start : bool, default=False
    Whether `fit` goes on from the fitted model. It starts anew all the same if the graph, types
    or architecture have changed, or if X has new categories or leaves the fitted ranges.
callbacks : list of skorch callbacks, default=None
    They run after the built-in ones. At the end of an epoch they see the averaged weights.
device : str or torch.device, default="auto"
    "auto" is "cuda" where there is a GPU, else "cpu".
compile : bool, default=False
    Whether to train through ``torch.compile``, which takes about a minute to start.
random_state : int or RandomState, default=None
    Seeds the weights, the batches and Monte Carlo scores.
verbose : int, default=1
    0 is silent. 1 shows a progress bar once a fit takes two seconds, on a terminal or in a
    notebook. 2 prints a line for each epoch.
""",
    "fitted": """
dag_ : networkx.DiGraph
    The graph, on the columns' labels.
column_types_ : dict
    The type of each column. "constant" marks one with a single value.
module_ : torch.nn.Module
    The fitted weights, in float32 on the CPU.
history_ : skorch.history.History
    A record for each epoch. Losses are in standardised units.
n_features_in_ : int
    The number of columns.
feature_names_in_ : ndarray of str
    The columns' names, if `fit` saw a frame that had them.
""",
    "X": """
X : array-like or frame of shape (n_samples, n_features)
    The rows.
""",
    "y": """
y : None
    Ignored.
""",
    "rows": """
sample_weight : array-like of shape (n_samples,), default=None
    How much each row counts. A whole number is the same as repeating the row.
groups : array-like of shape (n_samples,), default=None
    A label for each row, such as its subject or site. Rows of one group stay on one side of every
    split. None finds groups in which two continuous columns stay constant.
intervened : frame, array or dict, default=None
    True where an experiment set the value: a table like X, or a dict from column to a mask of
    rows. Such a value informs its children, and not its own mechanism.
""",
    "intervened": """
intervened : frame, array or dict, default=None
    As in `fit`. Such values are read by their children, and are not scored.
""",
    "half_life": """
half_life : float, default=None
    For `partial_fit` to forget: the number of later rows that halve a row's weight. None weighs
    all rows alike.
""",
    "sample_weight": """
sample_weight : array-like of shape (n_samples,), default=None
    The weight of each row in the mean.
""",
    "random_state": """
random_state : int or RandomState, default=None
    Seeds the draws.
""",
    "extrapolate": """
extrapolate : bool, default=False
    Whether to answer an intervention that the training rows do not determine. By default that
    raises a ValueError, which names the node and the share of rows.
""",
    "query": """
evidence : dict or row, default=None
    Values that nodes are seen to have. They inform all other nodes, causes as well as effects.
    A `pandas.Interval`, or a set of values, says only that the node lies in it.
do : dict, default=None
    Values that nodes are forced to take, which changes only their descendants. Give one
    value, an array with one for each row, a `Policy`, or a function from an array of the values
    that the node would have taken to an array of new ones.
""",
}


def documented(target: Documented) -> Documented:
    """Replace each ``$name`` line of a docstring with the shared text of that name."""

    def text(match: re.Match) -> str:
        return textwrap.indent(_DOCS[match[2]].strip(), match[1])

    target.__doc__ = re.sub(r"^( *)\$(\w+)$", text, target.__doc__ or "", flags=re.MULTILINE)
    return target


def check_count(name: str, value: Any, least: int = 1, optional: bool = False) -> None:
    """Refuse anything but a whole number of at least `least`."""
    is_count = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    if not is_count and not (optional and value is None):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")


def check_between(name: str, value: Any, low: float, high: float, also: tuple = ()) -> None:
    """Refuse anything but a number strictly between the ends, or one of `also`."""
    if not isinstance(value, Real | None) or not (
        value in also or low < float(value or low) < high
    ):
        raise ValueError(f"{name} must be a number between {low} and {high}, not {value!r}.")


def check_shared(estimator: Any) -> None:
    """Check the parameters that every trained estimator has."""
    for name in ("n_blocks", "batch_size", "patience"):
        check_count(name, getattr(estimator, name), optional=True)
    check_count("max_epochs", estimator.max_epochs, least=0, optional=True)
    for width in layer_widths(estimator.hidden_units) or [estimator.hidden_units]:
        check_count("hidden_units", width, optional=estimator.hidden_units is None)
    check_choice("activation", estimator.activation, [None, *ACTIVATIONS])
    check_between("lipschitz", estimator.lipschitz, 0, 1)
    check_between("learning_rate", estimator.learning_rate, 0, math.inf, also=(None,))
    check_between("validation_fraction", estimator.validation_fraction, 0, 1, also=(None, 0))
    for name in ("warm_start", "compile"):
        check_flag(name, getattr(estimator, name))
    if not isinstance(estimator.verbose, bool):
        check_count("verbose", estimator.verbose, least=0)
    if not isinstance(estimator.random_state, np.random.RandomState):
        check_count("random_state", estimator.random_state, least=0, optional=True)
    if isinstance(estimator.columns, str) or not isinstance(estimator.columns, Collection | None):
        raise ValueError(f"columns must be a list of names, not {estimator.columns!r}.")
    _check_callbacks(estimator.callbacks)
    if (device := find_device(estimator.device)) is None:
        raise ValueError(
            f"device={estimator.device!r} is not available: torch finds no such GPU. Use "
            'device="auto" or "cpu".'
        )
    check_choice("The type of device", device.type, ["cpu", "cuda"])


def layer_widths(hidden_units: Any) -> tuple | None:
    """Return `hidden_units` as a tuple."""
    if isinstance(hidden_units, list | tuple):
        return tuple(hidden_units)
    return None if hidden_units is None else (hidden_units,)


def default_device() -> str:
    """Return what "auto" stands for."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def find_device(device: Any) -> torch.device | None:
    """Return the device that the parameter asks for, or None if this machine lacks it."""
    try:
        device = torch.device(default_device() if device == "auto" else device)
    except (RuntimeError, TypeError):
        raise ValueError(f'device must be "auto", "cpu" or "cuda", not {device!r}.') from None
    missing = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    return None if missing else device


def _check_callbacks(callbacks: Any) -> None:
    def is_callback(entry: Any) -> bool:
        entry = entry[-1] if isinstance(entry, tuple) else entry
        return issubclass(entry if isinstance(entry, type) else type(entry), Callback)

    if not isinstance(callbacks, list | tuple | None) or not all(map(is_callback, callbacks or ())):
        raise ValueError(f"callbacks must be a list of skorch callbacks, not {callbacks!r}.")
