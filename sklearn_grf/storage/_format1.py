"""The upgrade from format 1, which held an estimator's attributes and one flat state dict.

Its node model is a special case of today's: no terms, no tilt and no indicators of point masses.
"""

import re
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from sklearn_grf.nn.flows import Architecture
from sklearn_grf.nn.masked import MaskedNetworks
from sklearn_grf.nn.nodes import Axis, Stack
from sklearn_grf.storage._decoding import Decoder
from sklearn_grf.storage._encoding import SEQUENCES
from sklearn_grf.storage._schema import ESTIMATORS
from sklearn_grf.table import Table

_FIELDS = {"anchors": "atoms", "heaps": "excess_mass"}
_ARRAYS = {"start_escape": "start_tail", "escape": "tail"}
_COMMON = {
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "dag_": "graph",
    "inverse_dag_": "inverse_graph",
    "inactive_latents_": "inactive",
    "_n_rows_seen": "n_rows",
    "_y_was_flat": "flat",
}
# What format 1 left to the code: the multipliers of a network's outputs, and of its bias.
_RATES, _BIAS_RATE = (0.7, 0.35, 0.45, 0.025), 2.0


class _PlainTable(Table):
    """A table whose children read no point masses."""

    def axes(self) -> list[Axis]:
        return [replace(axis, point_masses=()) for axis in super().axes()]


class Format1Decoder(Decoder):
    """Reads a file of format 1 as the estimator that format 2 would give."""

    def decode(self, value: Any) -> Any:
        if isinstance(value, dict) and value.keys() == {"History"}:
            return SEQUENCES["history"](self.decode(value["History"]))
        if isinstance(value, dict) and value.keys() == {"graph"}:
            graph = super().decode(value)
            graph.add_nodes_from(self.decode(value["graph"][2]), latent=True)
            return graph
        return super().decode(value)

    def build(self, kind: str, named: dict[str, Any]) -> Any:
        if kind in ESTIMATORS:
            return self._upgrade(kind, **named)
        named = {_FIELDS.get(name, name): value for name, value in named.items()}
        return super().build(kind.lower(), named | {"formulas": (), "sparse": False})

    def _upgrade(self, kind: str, parameters: dict, state: dict, weights: Any, code: list) -> Any:
        architecture = state.pop("_architecture", None)
        output = state.pop("_sklearn_output_config", None)
        fitted = {_COMMON.get(name, name.strip("_")): value for name, value in state.items()}
        if weights is not None:
            fitted["has_graph"] = parameters["dag"] is not None
        model = self._estimator(kind, parameters, code, fitted, {}, output)
        if weights is not None:
            self.check_size(architecture)
            model.module_ = _build(model, architecture)
            arrays = _convert({k: torch.tensor(v) for k, v in weights.items()}, model.module_)
            self.fill(model.module_, arrays, model.module_.state_dict())
        return model


def _build(model: Any, architecture: Architecture) -> torch.nn.Module:
    """Return an empty module of the sizes that the model was fitted with."""
    twin = object.__new__(type(model))
    sizes = {field.name: getattr(architecture, field.name) for field in fields(architecture)}
    twin.__dict__ = (
        vars(model) | sizes | {"_table": _PlainTable(model._table.layout, model._table.columns)}
    )
    twin._configuration = lambda: (architecture, torch.Generator())
    return twin._build()


def _convert(arrays: dict[str, Tensor], module: torch.nn.Module) -> dict[str, Tensor]:
    """Rename the arrays of each stack of nodes, and give the new ones their neutral values.

    The output biases of a masked network were stored without a multiplier.
    """
    pattern = re.compile(rf"(?<=\d\.)({'|'.join(_ARRAYS)})$")
    arrays = {pattern.sub(lambda m: _ARRAYS[m[0]], name): own for name, own in arrays.items()}
    for prefix, part in module.named_modules():
        if isinstance(part, MaskedNetworks):
            arrays[f"{prefix}.biases.{len(part.biases) - 1}"] /= part.output_rate
    for prefix, stack in module.named_modules():
        if isinstance(stack, Stack):
            logit_slopes, start = arrays.pop(f"{prefix}.logit_slopes"), arrays[f"{prefix}.start"]
            size = start.shape[1] // 3
            rates = torch.tensor(_RATES).repeat_interleave(torch.tensor([1, 1, size, 2 * size]))
            own = {"rates": rates[:, None], "bias_rate": torch.tensor(_BIAS_RATE)}
            if stack.is_categorical:
                own |= {"intercept": start, "slopes": logit_slopes, "start": 0 * start}
                own["rates"] = torch.full((start.shape[1], 1), _RATES[2])
            new = ["tilt", "growth", *["location_weight"] * bool(stack.weights)]
            own |= {name: torch.zeros_like(getattr(stack, name)) for name in new}
            arrays |= {f"{prefix}.{name}": array for name, array in own.items()}
    return arrays
