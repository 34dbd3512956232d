"""Estimators from the JSON and the arrays of a file."""

import inspect
import warnings
from decimal import Decimal
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import sklearn
import torch
from numpy.typing import NDArray

from sklearn_grf.estimators import lost_log_joint
from sklearn_grf.nn.flows import Architecture
from sklearn_grf.storage._encoding import SEQUENCES, own_arrays
from sklearn_grf.storage._schema import ESTIMATORS, MODULES, RECORDS

# A module without parents has no weights, whatever its sizes, so any file may name sizes up to
# this.
_SMALL_SIZE = 2**14


class Decoder:
    """Inverts `Encoder`, given its arrays and the parameters that are code."""

    def __init__(self, arrays: dict[str, NDArray], supplied: dict[str, Any]):
        self.arrays, self.supplied = arrays, supplied
        self.limit = max(sum(array.size for array in arrays.values()), _SMALL_SIZE)

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if isinstance(content, dict):
            return self.build(kind, {name: self.decode(item) for name, item in content.items()})
        content = self.decode(content)
        match kind:
            case "dict":
                return dict(content)
            case "array":
                return self.arrays[content]
            case "tensor":
                return torch.tensor(self.arrays[content])
            case "objects":
                return np.array(content, dtype=object)
            case "graph":
                graph = nx.empty_graph(content[0], nx.DiGraph)
                graph.add_edges_from(content[1])
                graph.add_nodes_from(content[2])
                return graph
            case "frame":
                return pd.DataFrame({name: pd.Series(x, dtype=own) for name, own, x in content})
            case "interval":
                return pd.Interval(*content)
            case "decimal":
                return Decimal(content)
            case "random":
                generator = np.random.RandomState()
                generator.set_state(tuple(content))
                return generator
            case "code":
                return self.supply(content)
        return SEQUENCES[kind](content)

    def build(self, kind: str, named: dict[str, Any]) -> Any:
        """Return the record, the module or the estimator that has these parts."""
        if kind in ESTIMATORS:
            return self._estimator(kind, **named)
        if kind in MODULES:
            return self._module(kind, **named)
        record, names = RECORDS[kind]
        return record(*(named[name] for name in names.split()))

    def supply(self, name: str) -> Any:
        """Return the code that the user gave to `load`, or ask for it."""
        if self.supplied[name] is not None:
            return self.supplied[name]
        if name == "decoder":
            raise ValueError(_advice(name))
        warnings.warn(_advice(name), UserWarning, stacklevel=2)
        return lost_log_joint if name == "log_joint" else None

    def check_size(self, value: Any) -> None:
        """Refuse a size that the file's arrays could not fill, before a module allocates it."""
        size = value if isinstance(value, int) else 0
        if isinstance(value, Architecture):
            size = (value.n_blocks or 1) * sum(value.hidden_units or (1,))
        for part in value if isinstance(value, list) else ():
            self.check_size(getattr(part, "n_levels", 0))
        if size > self.limit:
            raise ValueError(f"The file is damaged: it names a size of {size:,}, and is too small.")

    def fill(self, module: torch.nn.Module, arrays: dict[str, Any], names: Any) -> None:
        """Load the arrays, which must have exactly these names, and the module's shapes."""
        try:
            if arrays.keys() != set(names):
                raise RuntimeError(f"Arrays differ: {sorted(arrays.keys() ^ set(names))[:5]}.")
            module.float().eval().load_state_dict(arrays, strict=False)
        except RuntimeError as error:
            is_users = any(
                name.startswith(("network.", "model.decoder.network.")) for name in arrays
            )
            cause = "decoder is not of the saved shape" if is_users else "it is damaged"
            raise ValueError(f"The file's weights do not fit: {cause}. {error}") from None

    def _module(self, kind: str, config: dict[str, Any], arrays: dict[str, Any]) -> Any:
        for value in config.values():
            self.check_size(value)
        if "generator" in inspect.signature(MODULES[kind]).parameters:
            config["generator"] = torch.Generator()
        module = MODULES[kind](**config)
        self.fill(module, arrays, own_arrays(module))
        return module

    def _estimator(
        self, kind: str, parameters: dict, code: list, fitted: dict, requests: dict, output: Any
    ) -> Any:
        estimator, attributes = ESTIMATORS[kind]
        model = estimator(**parameters, **{name: self.supply(name) for name in code})
        vars(model).update({attributes[key]: value for key, value in fitted.items()})
        with sklearn.config_context(enable_metadata_routing=True):
            for method, own in requests.items():
                getattr(model, f"set_{method}_request")(**own)
        return model.set_output(**output) if output else model


def _advice(name: str) -> str:
    return (
        f"This model was fitted with {name}, which is code, and a model file holds none. Supply "
        f"it again: sklearn_grf.load(path, {name}=...)."
    )
