"""Estimators as JSON and named arrays. Only the types listed here can come out of a file."""

import os
import warnings
from dataclasses import fields
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from skorch.history import History

from sklearn_grf import estimators
from sklearn_grf.estimators._base import Copies
from sklearn_grf.graph import as_dag
from sklearn_grf.nn.flows import Architecture
from sklearn_grf.table import Layout, Table
from sklearn_grf.table._columns import Number
from sklearn_grf.table._sentinels import Squeeze
from sklearn_grf.table._ties import Ties
from sklearn_grf.table._warp import Warp

ESTIMATORS = {name: getattr(estimators, name) for name in estimators.__all__}

_RECORDS = {
    each.__name__: each for each in (Architecture, Layout, Number, Squeeze, Table, Ties, Warp)
}
_SEQUENCES = {each.__name__: each for each in (tuple, set, History)}


class Encoder:
    """Turns a value into JSON, in which each object is ``{its type's name: its content}``."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value).__name__
        match value:
            case np.generic():
                return self.encode(value.item())
            case None | bool() | int() | float() | str():
                return value
            case _ if type(value) in _SEQUENCES.values():
                return {kind: self._each(value)}
            case list() | range() | pd.Index():
                return self._each(value)
            case dict():
                return {"dict": [self._each(item) for item in value.items()]}
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects": self._each(value)}
            case np.ndarray() | torch.Tensor():
                self.arrays[name := str(len(self.arrays))] = np.array(np.asarray(value), order="C")
                return {"array": name}
            case nx.DiGraph():
                latent = list(nx.get_node_attributes(value, "latent"))
                return {"graph": self._each([list(value), list(map(list, value.edges)), latent])}
            case pd.Interval():
                return {"interval": self._each([value.left, value.right, value.closed])}
            case np.random.RandomState():
                return {"random": self._each(value.get_state())}
            case torch.device() | os.PathLike():
                return str(value)
            case _ if type(value) in _RECORDS.values():
                return {kind: {f.name: self.encode(getattr(value, f.name)) for f in fields(value)}}
            case _ if type(value) in ESTIMATORS.values():
                return {kind: self._estimator(value)}
        raise TypeError(
            f"A model file cannot hold {value!r}, a {kind}. Use strings or numbers as names and "
            "categories, or save the model with joblib."
        )

    def _each(self, values: Any) -> list:
        return [self.encode(value) for value in values]

    def _estimator(self, model: Any) -> dict:
        parameters = model.get_params(deep=False)
        state = {name: value for name, value in vars(model).items() if name not in parameters}
        state.pop("_copies", None)
        weights = state.pop("module_").state_dict() if "module_" in state else None
        code = [name for name in ("log_joint", "decoder") if callable(parameters.get(name))]
        code += ["callbacks"] if parameters.get("callbacks") else []
        if not isinstance(parameters.get("dag"), list | dict | str | os.PathLike | None):
            parameters["dag"] = as_dag(parameters["dag"])
        kept = {name: value for name, value in parameters.items() if name not in code}
        parts = {"parameters": kept, "state": state, "weights": weights, "code": code}
        return {name: self.encode(part) for name, part in parts.items()}


class Decoder:
    """Inverts `Encoder`, given its arrays and the parameters that are code."""

    def __init__(self, arrays: dict[str, NDArray], supplied: dict[str, Any]):
        self.arrays, self.supplied = arrays, supplied

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if isinstance(content, dict):
            named = {name: self.decode(item) for name, item in content.items()}
            return self._estimator(kind, **named) if kind in ESTIMATORS else _RECORDS[kind](**named)
        content = self.decode(content)
        match kind:
            case "dict":
                return dict(content)
            case "array":
                return self.arrays[content]
            case "objects":
                return np.array(content, dtype=object)
            case "graph":
                graph = nx.empty_graph(content[0], nx.DiGraph)
                graph.add_edges_from(content[1])
                graph.add_nodes_from(content[2], latent=True)
                return graph
            case "interval":
                return pd.Interval(*content)
            case "random":
                generator = np.random.RandomState()
                generator.set_state(tuple(content))
                return generator
        return _SEQUENCES[kind](content)

    def _estimator(
        self, kind: str, parameters: dict, state: dict, weights: dict | None, code: list[str]
    ) -> Any:
        model = ESTIMATORS[kind](**parameters, **{name: self._supply(name) for name in code})
        vars(model).update(state)
        if weights is not None:
            model._copies, model.module_ = Copies(), model._build()
            try:
                model.module_.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
            except RuntimeError as error:
                cause = (
                    "decoder is not of the saved shape" if "decoder" in code else "it is damaged"
                )
                raise ValueError(f"The file's weights do not fit: {cause}. {error}") from None
            model.module_.eval()
        return model

    def _supply(self, name: str) -> Any:
        if self.supplied[name] is not None:
            return self.supplied[name]
        if name == "decoder":
            raise ValueError(_advice(name))
        warnings.warn(_advice(name), UserWarning, stacklevel=2)
        return _lost_log_joint if name == "log_joint" else None


def _advice(name: str) -> str:
    return (
        f"This model was fitted with {name}, which is code, and a model file holds none. Supply "
        f"it again: sklearn_grf.load(path, {name}=...)."
    )


def _lost_log_joint(nodes: Any) -> Any:
    raise ValueError(_advice("log_joint"))
