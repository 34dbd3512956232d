"""The one base of the trained estimators: it validates, encodes, calls and decodes."""

import copy
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.history import History
from torch import Generator, Tensor

from sklearn_grf.estimators._learnt_graph import resolve_dag
from sklearn_grf.estimators._parameters import check_shared, documented, find_device, layer_widths
from sklearn_grf.fitting import describe_table
from sklearn_grf.graph import as_dag
from sklearn_grf.nn.flows import Architecture, NodewiseFlow
from sklearn_grf.nn.objective import Objective
from sklearn_grf.table import (
    CHUNK_VALUES,
    Data,
    Layout,
    Table,
    as_table,
    check_weights,
    column_labels,
    layout_of,
    take_rows,
)
from sklearn_grf.training import Settings, Trainer

_DESIGN = {"flow", "prior", "posterior", "decoder", "latent", "n_components", "column_types"}
_DESIGN |= {field.name for field in fields(Architecture)}


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table: raw numbers, standardised values, and the encoding's log-slope."""

    rows: slice
    numbers: NDArray
    values: Tensor
    log_slope: NDArray

    @property
    def log_jacobian(self) -> NDArray:
        """What to add to each value's log-density; nothing for a missing one."""
        missing = np.isnan(self.numbers)
        return np.where(missing, 0, self.log_slope) if missing.any() else self.log_slope


class Copies(dict):
    """Copies of the module for each device and dtype in use. They are never pickled."""

    def __reduce__(self) -> tuple:
        return type(self), ()


@dataclass(repr=False, eq=False)
class SharedParameters(BaseEstimator):
    """The parameters of every trained estimator, as fields that subclasses' signatures inherit."""

    dag: Any = None
    _: KW_ONLY
    column_types: Any = None
    columns: Any = None
    n_blocks: int | None = None
    hidden_units: int | tuple[int, ...] | None = None
    activation: str | None = None
    lipschitz: float = 0.99
    max_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    validation_fraction: float | None = None
    patience: int | None = None
    warm_start: bool = False
    callbacks: list | None = None
    device: Any = "auto"
    compile: bool = False
    random_state: Any = None
    verbose: int = 1

    def _name_columns(self, X: Any) -> list | None:
        own = _given_labels(X)
        if self.columns is None:
            return own
        given = list(self.columns.tolist() if hasattr(self.columns, "tolist") else self.columns)
        if own is not None and own != given:
            raise ValueError(
                f"columns={given} differs from the names that X has, {own}. A frame needs no "
                "columns=; to fit some of its columns, select them first."
            )
        return given

    def _check_labels(self, X: Any, expected: list) -> None:
        own = _given_labels(X)
        named = expected != list(range(len(expected))) or set(own or ()) == set(expected)
        if own is not None and own != expected and named:
            raise ValueError(
                f"X has the columns {own}, but fit saw {expected}. Select them in that order."
            )


@dataclass(repr=False, eq=False)
class GraphicalEstimator(SharedParameters):
    """The base of the trained estimators. A subclass binds its graph, and fits a module."""

    #: What to use instead, if this estimator takes no missing values.
    _missing_advice: ClassVar[str] = ""
    #: What to use instead, if the fitted model is no Bayesian network.
    _network_advice: ClassVar[str] = ""
    # The rows that `partial_fit` keeps, which are no part of the model.
    _stream = cast(Any, None)

    @documented
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        intervened: Any = None,
    ) -> Self:
        """Fit the model. If fitting fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        $X
        $y
        $rows

        Returns
        -------
        self
        """
        self._check_parameters()
        rows = {"sample_weight": sample_weight, "groups": groups, "intervened": intervened}
        if self.warm_start and self.__sklearn_is_fitted__() and self._can_resume(X):
            return self._atomically(lambda new: new._resume(self._checked(X), y, rows))
        return self._atomically(lambda new: new._start(X, y, rows))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_missing()
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    # Hooks

    def _check_parameters(self) -> None:
        check_shared(self)

    def _takes_missing(self) -> bool:
        """Return whether the model, fitted or not, can integrate over missing values."""
        return False

    def _is_network(self) -> bool:
        """Return whether the model, fitted or not, is a Bayesian network."""
        return self._takes_missing()

    def _bind(self, dag: Any, labels: list | None, n_columns: int, y: Any) -> None:
        """Set `dag_`, whose first nodes are the columns."""
        raise NotImplementedError

    def _fit_module(self, data: Data, trainer: Trainer) -> Objective:
        """Return a new module, fitted to canonical raw rows."""
        raise NotImplementedError

    def _train_further(self, data: Data, trainer: Trainer) -> None:
        """Train `module_` further on canonical raw rows."""
        raise NotImplementedError

    def _note_rows(self, data: Data) -> None:
        """Keep what the module does not of the canonical raw rows that it was fitted to."""

    # Fitting

    def _start(self, X: Any, y: Any, rows: dict[str, Any]) -> Data:
        """Fit from nothing, and return the rows as they were given."""
        X = as_table(X, self)
        labels, has_weight = self._name_columns(X), check_weights(rows["sample_weight"], len(X)) > 0
        _check_length(has_weight.sum())
        validate_data(self, X, skip_check_array=True)
        self._seed, self._stream = draw_seed(self.random_state), None
        options = {"columns": self.columns, "column_types": self.column_types, **rows}
        self._bind(
            resolve_dag(self.dag, X, random_state=self._seed, **options), labels, X.shape[1], y
        )
        self._has_graph, self._design = self.dag is not None, self._describe_design()
        counted = X if has_weight.all() else take_rows(X, np.flatnonzero(has_weight))
        layout = layout_of(counted, list(self.dag_)[: X.shape[1]], self.column_types)
        self._learn(layout, data := self._read(layout, X, y, rows))
        return data

    def _learn(self, layout: Layout, data: Data) -> None:
        """Describe raw rows, and fit a new module to them."""
        self._n_rows_seen, data = float(data.weight.sum()), self._canonical(data, layout)
        self._table = self._describe(layout, data)
        trainer = self._trainer(History())
        self.module_: Any = self._fit_module(data, trainer)
        self._note_rows(data)
        self.history_ = trainer.history

    def _resume(self, X: Any, y: Any, rows: dict[str, Any]) -> None:
        _check_length(len(X))
        layout, trainer = self._table.layout, self._trainer(self.history_)
        self.module_, self._stream = copy.deepcopy(self.module_).to(self._device()), None
        data = self._canonical(self._read(layout, X, y, rows), layout)
        self._train_further(data, trainer)
        self._note_rows(data)
        self.history_ = trainer.history

    def _read(self, layout: Layout, X: Any, y: Any, rows: dict[str, Any]) -> Data:
        return Data.of(layout.read(X), layout.labels, **rows)

    def _canonical(self, data: Data, layout: Layout) -> Data:
        self._check_missing(data.values, layout)
        return data.canonical(self._seed)

    def _describe(self, layout: Layout, data: Data) -> Table:
        return describe_table(layout, data, self.column_types, self.dag_)

    def _standardized(self, data: Data) -> Data:
        return data.with_values(self._table.standardize(data.values))

    def _configuration(self) -> tuple[Architecture, Generator]:
        """Return what every flow is built from, but for its structure."""
        widths = layer_widths(self.hidden_units)
        sizes = self.n_blocks and int(self.n_blocks), widths and tuple(map(int, widths))
        architecture = Architecture(*sizes, self.activation, float(self.lipschitz))
        return architecture, Generator().manual_seed(self._seed)

    def _placed(self, module: Any) -> Any:
        """Return a new module in float32, whatever torch's default is, and on the device."""
        return module.to(self._device(), torch.float32)

    def _trainer(self, history: History) -> Trainer:
        given = {field.name: getattr(self, field.name) for field in fields(Settings)}
        return Trainer(replace(Settings(**given), device=str(self._device())), self._seed, history)

    def _atomically(self, change: Callable[[Self], Any]) -> Self:
        """Apply a change to a copy, and take over its state only once that has worked."""
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__ | {"_cache": Copies()}
        with torch.inference_mode(False), torch.enable_grad():
            change(new)
            new.module_.cpu().eval()
        new.column_types_ = new._table.types
        new._copies.clear()
        self.__dict__ = new.__dict__
        return self

    def _can_resume(self, X: Any) -> bool:
        """Return whether the fitted model is still one that these parameters and rows call for."""
        is_same = self._design == self._describe_design()
        return is_same and self._table.covers(self._checked(X), self._n_rows_seen)

    def _describe_design(self) -> str:
        """Return a digest of the parameters that shape the module."""
        design = {k: v for k, v in self.get_params(deep=False).items() if k in _DESIGN}
        is_given = not isinstance(self.dag, BaseEstimator | None)
        design["dag"] = sorted(map(repr, as_dag(self.dag).edges)) if is_given else self.dag
        return hashlib.sha256(repr(sorted(design.items())).encode()).hexdigest()

    # Input

    def _checked(self, X: Any) -> Any:
        """Return a table whose columns are those of `fit`, in the same order."""
        check_is_fitted(self)
        X = as_table(X, self)
        own, expected = _given_labels(X), self._table.layout.labels
        if own != expected or not hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        self._check_labels(X, expected)
        return X

    def _check_missing(self, numbers: NDArray, layout: Layout) -> None:
        if not self._takes_missing() and (missing := np.isnan(numbers).any(axis=0)).any():
            label = layout.labels[missing.argmax()]
            raise ValueError(f"The column {label!r} contains NaN. {self._missing_advice}")

    # Evaluation

    @property
    def _copies(self) -> Copies:
        return self.__dict__.setdefault("_cache", Copies())

    def _device(self) -> torch.device:
        # A model that was fitted on a GPU still has to work where there is none.
        return find_device(self.device) or torch.device("cpu")

    def _module(self, dtype: torch.dtype = torch.float32) -> Any:
        """Return the fitted module on the device, for evaluation in `dtype`."""
        device = self._device()
        if (device.type, dtype) == ("cpu", torch.float32):
            return self.module_
        if (device, dtype) not in self._copies:
            with torch.inference_mode(False):
                self._copies[device, dtype] = copy.deepcopy(self.module_).to(device, dtype)
        return self._copies[device, dtype]

    def _network(self, method: str, dtype: torch.dtype = torch.float32) -> NodewiseFlow:
        """Return the Bayesian network over all nodes, or refuse the `method` that needs it."""
        if (network := self._module(dtype).network) is None:
            raise ValueError(
                f"{method} needs each node's distribution given its parents alone. "
                + self._network_advice
            )
        return network

    def _chunks(self, X: Any, repeats: int = 1, double: bool = False) -> Iterator[Chunk]:
        """Yield a checked table in parts small enough to be repeated `repeats` times."""
        size = CHUNK_VALUES // (X.shape[1] * repeats)
        for rows in batches(len(X), size):
            numbers = self._table.layout.read(X if len(X) <= size else take_rows(X, rows))
            self._check_missing(numbers, self._table.layout)
            values, log_slope = self._table.encode(numbers)
            values = values if double else values.astype(numbers.dtype, copy=False)
            yield Chunk(rows, numbers, torch.from_numpy(values).to(self._device()), log_slope)

    def _cost(self, n_draws: int) -> int:
        """Return by how much a row's values multiply when it gets this many draws of all nodes."""
        return -(-n_draws * len(self.dag_) // self.n_features_in_)

    def _evaluate(
        self, X: Any, function: Callable[[Any, Chunk], NDArray], repeats: int = 1
    ) -> NDArray:
        """Join ``function(module, chunk)`` over the rows of a checked table, in their precision."""
        result = np.empty(0)
        for chunk in self._chunks(X, repeats):
            with torch.no_grad():
                part = function(self._module(chunk.values.dtype), chunk)
            if not chunk.rows.start:
                result = np.empty((len(X), *part.shape[1:]), chunk.numbers.dtype)
            result[chunk.rows] = part
        return result


#: What a mixin inherits from: for a type checker, the estimator that it is mixed into.
if TYPE_CHECKING:
    Mixin = GraphicalEstimator
else:
    Mixin = object


def batches(n_rows: int, size: int) -> Iterator[slice]:
    """Cut the rows into slices of `size`, or of one row at least."""
    return iter([slice(0, n_rows)]) if n_rows <= size else gen_batches(n_rows, max(size, 1))


def draw_seed(random_state: Any) -> int:
    """Turn scikit-learn's `random_state` into a seed."""
    return int(check_random_state(random_state).randint(2**31 - 2**16))


def weighted_mean(scores: NDArray, sample_weight: Any) -> float:
    """Return the mean of the rows' scores."""
    return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))


def to_numpy(tensor: Tensor) -> NDArray:
    """Return a tensor's numbers."""
    return tensor.detach().cpu().numpy()


def _check_length(n_rows: int) -> None:
    if n_rows < 2:
        raise ValueError("X has 1 sample, and a distribution needs at least 2 rows.")


def _given_labels(X: Any) -> list | None:
    """Return a frame's labels, unless they merely count the columns."""
    labels = column_labels(X)
    return None if labels is None or labels == list(range(len(labels))) else labels
