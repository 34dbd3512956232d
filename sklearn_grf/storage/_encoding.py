"""Estimators as JSON and named arrays, as the schema lays them out."""

import os
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from skorch.history import History

from sklearn_grf.graph import as_dag
from sklearn_grf.storage._schema import ESTIMATORS, MODULES, RECORDS

SEQUENCES = {"tuple": tuple, "set": set, "history": History}

_KINDS = {own: kind for kind, own in (MODULES | SEQUENCES).items()}
_KINDS |= {own: kind for table in (RECORDS, ESTIMATORS) for kind, (own, _) in table.items()}


class Encoder:
    """Turns a value into JSON, in which each object is ``{its kind: its content}``."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray] = {}

    def encode(self, value: Any) -> Any:
        kind = _KINDS.get(type(value))
        match value:
            case np.generic():
                return self.encode(value.item())
            case None | bool() | int() | float() | str():
                return value
            case _ if kind in SEQUENCES:
                return {kind: self._each(value)}
            case _ if kind in RECORDS:
                names = [f.name for f in fields(value)] if is_dataclass(value) else value._fields
                stored = zip(RECORDS[kind][1].split(), names, strict=True)
                return {kind: self._named({key: getattr(value, name) for key, name in stored})}
            case _ if kind in ESTIMATORS:
                return {kind: self._named(_describe_estimator(value, ESTIMATORS[kind][1]))}
            case _ if kind in MODULES:
                return {kind: self._named({"config": value.config, "arrays": own_arrays(value)})}
            case torch.nn.Module():
                return {"code": "decoder"}  # its weights are among those of the module around it
            case list() | range() | pd.Index():
                return self._each(value)
            case dict():
                return {"dict": [self._each(item) for item in value.items()]}
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects": self._each(value)}
            case np.ndarray() | torch.Tensor():
                array = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
                self.arrays[name := str(len(self.arrays))] = np.array(array, order="C")
                return {"tensor" if isinstance(value, torch.Tensor) else "array": name}
            case nx.DiGraph():
                nodes = [(node, own) for node, own in value.nodes(data=True) if own]
                edges = [[u, v, own] if own else [u, v] for u, v, own in value.edges(data=True)]
                return {"graph": self._each([list(value), edges, nodes])}
            case pd.DataFrame():
                columns = [[name, str(own.dtype), own.tolist()] for name, own in value.items()]
                return {"frame": self._each(columns)}
            case pd.Interval():
                return {"interval": self._each([value.left, value.right, value.closed])}
            case Decimal():
                return {"decimal": str(value)}
            case np.random.RandomState():
                return {"random": self._each(value.get_state())}
            case torch.device() | os.PathLike():
                return str(value)
        raise TypeError(
            f"A model file cannot hold {value!r}, a {type(value).__name__}. Use strings or numbers "
            "as names and categories, or save the model with joblib."
        )

    def _each(self, values: Any) -> list:
        return [self.encode(value) for value in values]

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in values.items()}


def own_arrays(module: Any) -> dict[str, torch.Tensor]:
    """Return a module's state, without that of the modules that its `config` describes."""
    described = tuple(
        f"{name}." for name, part in module.named_modules() if name and type(part) in _KINDS
    )
    return {k: v for k, v in module.state_dict().items() if not k.startswith(described)}


def _describe_estimator(model: Any, attributes: dict[str, str]) -> dict[str, Any]:
    parameters, own = model.get_params(deep=False), vars(model)
    code = [name for name in ("log_joint", "decoder") if callable(parameters.get(name))]
    code += ["callbacks"] if parameters.get("callbacks") else []
    dag = parameters.get("dag")
    is_parents = isinstance(dag, dict) and all(isinstance(own, list) for own in dag.values())
    if not (is_parents or isinstance(dag, list | str | os.PathLike | BaseEstimator | None)):
        parameters["dag"] = as_dag(parameters["dag"])
    elif isinstance(parameters.get("dag"), list):
        parameters["dag"] = [tuple(edge) for edge in parameters["dag"]]
    routing = model.get_metadata_routing() if "_metadata_request" in own else None
    methods = [name for name in _ROUTED if routing and hasattr(model, f"set_{name}_request")]
    return {
        "parameters": {name: value for name, value in parameters.items() if name not in code},
        "code": code,
        "fitted": {key: own[name] for key, name in attributes.items() if name in own},
        "requests": {name: dict(getattr(routing, name).requests) for name in methods},
        "output": own.get("_sklearn_output_config"),
    }


_ROUTED = ("fit", "partial_fit", "score", "transform", "inverse_transform", "predict")
