"""What all trained estimators share: checking input, fitting safely, and evaluating in chunks."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, Self

import networkx as nx
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.history import History
from torch import Tensor

from sklearn_grf.estimators._parameters import check_shared, documented, find_device, layer_widths
from sklearn_grf.graph import as_dag
from sklearn_grf.nn.flows import Architecture
from sklearn_grf.nn.objective import Objective
from sklearn_grf.table import Layout, Table, as_table, column_labels, take_rows
from sklearn_grf.training import Settings, train

#: Rows are read, evaluated and drawn in chunks of about this many cells, which bounds memory.
CHUNK_CELLS = 2**20

_DESIGN = {"flow", "prior", "posterior", "decoder", "latent", "n_components", "column_types"}
_DESIGN |= {field.name for field in fields(Architecture)}


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table: the user's numbers, their values, and the encoding's log-slope."""

    rows: slice
    numbers: NDArray
    values: Tensor
    log_slope: NDArray

    @property
    def log_jacobian(self) -> NDArray:
        """What to add to each cell's log-density; nothing for a missing cell."""
        gaps = np.isnan(self.numbers)
        return np.where(gaps, 0, self.log_slope) if gaps.any() else self.log_slope


class Copies(dict):
    """Copies of the module for each device and dtype in use. They are never pickled."""

    def __reduce__(self) -> tuple:
        return type(self), ()


@dataclass(repr=False, eq=False)
class GraphicalEstimator(BaseEstimator):
    """The base of the trained estimators. A subclass fills in the hooks.

    The parameters are dataclass fields, so that subclasses inherit them in their signatures.
    """

    dag: Any = None
    _: KW_ONLY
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

    #: What to use instead, if this estimator takes no missing cells.
    _no_gaps: ClassVar[str] = ""

    @documented
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model. If fitting fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        $X
        $y

        Returns
        -------
        self
        """
        self._check_parameters()
        if self.warm_start and self.__sklearn_is_fitted__() and self._can_resume(X):
            numbers = self._table.layout.read(self._checked(X))
            _check_length(numbers)
            return self._atomically(lambda new: new._resume(numbers, y, new._settings()))
        return self._atomically(lambda new: new._start(X, y))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_gaps()
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    # Hooks

    def _check_parameters(self) -> None:
        check_shared(self)

    def _takes_gaps(self) -> bool:
        return False

    def _set_up(self, X: Any, y: Any, labels: list | None) -> None:
        """Bind the graph, describe the table, and train a new `module_`."""
        raise NotImplementedError

    def _build(self) -> Objective:
        """Return an untrained module for the fitted graph and table."""
        raise NotImplementedError

    def _train_further(self, x: Tensor, numbers: NDArray, y: Any, settings: Settings) -> None:
        """Train `module_` further on rows, given as values and as the user's numbers."""
        raise NotImplementedError

    # Fitting

    def _atomically(self, change: Callable[[Self], None]) -> Self:
        """Apply a change to a copy, and take over its state only once that has worked."""
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__ | {"_copies": Copies()}
        change(new)
        new.module_.cpu().eval()
        new.column_types_ = new._table.types
        new._copies = Copies()
        self.__dict__ = new.__dict__
        return self

    def _start(self, X: Any, y: Any) -> None:
        X = as_table(X, self)
        _check_length(X)
        labels = self._name_columns(X)
        validate_data(self, X, skip_check_array=True)
        self._seed = draw_seed(self.random_state)
        self._architecture = Architecture(
            self.n_blocks and int(self.n_blocks),
            (widths := layer_widths(self.hidden_units)) and tuple(map(int, widths)),
            self.activation,
            float(self.lipschitz),
        )
        self._n_rows_seen, self.history_ = len(X), History()
        self._set_up(X, y, labels)
        self._design = self._describe_design()

    def _describe(self, layout: Layout, numbers: NDArray, column_types: Any) -> Tensor:
        """Fit the table's description under `dag_`, and return the standardised rows."""
        position = {label: j for j, label in enumerate(layout.labels)}
        parents = [_regressors(self.dag_, label, position) for label in position]
        self._table: Table = Table.fit(layout, numbers, column_types, parents)
        return self._training_values(numbers)

    def _can_resume(self, X: Any) -> bool:
        """Return whether the fitted model is still one that these parameters and rows call for."""
        is_same = self._design == self._describe_design()
        return is_same and self._table.covers(self._checked(X), self._n_rows_seen)

    def _describe_design(self) -> str:
        """Return a digest of the parameters that shape the module."""
        design = {k: v for k, v in self.get_params(deep=False).items() if k in _DESIGN}
        design["dag"] = None if self.dag is None else sorted(map(repr, as_dag(self.dag).edges))
        return hashlib.sha256(repr(sorted(design.items())).encode()).hexdigest()

    def _resume(self, numbers: NDArray, y: Any, settings: Settings) -> None:
        self.module_: Any = copy.deepcopy(self.module_).to(settings.device)
        self._train_further(self._training_values(numbers), numbers, y, settings)

    def _run(self, module: Objective, data: dict[str, Tensor], settings: Settings) -> None:
        """Train a module, and add the epochs to the history."""
        self.history_ = train(module, data, settings, self._seed, self.history_)

    def _run_quietly(self, module: Objective, data: dict[str, Tensor], settings: Settings) -> None:
        """Train a module in a preliminary fit, which callbacks and the history do not see."""
        settings = replace(settings, callbacks=None, compile=False, verbose=min(self.verbose, 1))
        train(module, data, settings, self._seed, History())

    def _settings(self, **changes: Any) -> Settings:
        given = {field.name: getattr(self, field.name) for field in fields(Settings)}
        return replace(Settings(**given), device=str(self._device()), **changes)

    def _training_values(self, numbers: NDArray) -> Tensor:
        self._check_gaps(numbers)
        values = torch.empty(numbers.shape, device=self._device())
        for rows in chunks(len(numbers), CHUNK_CELLS // numbers.shape[1]):
            values[rows] = torch.from_numpy(self._table.encode(numbers[rows])[0])
        return values

    # Input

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

    def _checked(self, X: Any) -> Any:
        """Return a table whose columns are those of `fit`, in the same order."""
        check_is_fitted(self)
        X = as_table(X, self)
        own, expected = _given_labels(X), self._table.layout.labels
        if own != expected or not hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        named = expected != list(range(len(expected))) or set(own or ()) == set(expected)
        if own is not None and own != expected and named:
            raise ValueError(
                f"X has the columns {own}, but fit saw {expected}. Select them in that order."
            )
        return X

    def _check_gaps(self, numbers: NDArray) -> None:
        if not self._takes_gaps() and (gaps := np.isnan(numbers).any(axis=0)).any():
            label = self._table.layout.labels[gaps.argmax()]
            raise ValueError(f"The column {label!r} contains NaN. {self._no_gaps}")

    # Evaluation

    def _device(self) -> torch.device:
        # A model that was fitted on a GPU still has to work where there is none.
        return find_device(self.device) or torch.device("cpu")

    def _module(self, dtype: torch.dtype = torch.float32) -> Any:
        """Return the fitted module on the device, for evaluation in `dtype`."""
        device = self._device()
        if (device.type, dtype) == ("cpu", torch.float32):
            return self.module_
        if (device, dtype) not in self._copies:
            self._copies[device, dtype] = copy.deepcopy(self.module_).to(device, dtype)
        return self._copies[device, dtype]

    def _chunks(self, X: Any, repeats: int = 1, double: bool = False) -> Iterator[Chunk]:
        """Yield a checked table in parts small enough to be repeated `repeats` times."""
        size = CHUNK_CELLS // (X.shape[1] * repeats)
        for rows in chunks(len(X), size):
            numbers = self._table.layout.read(X if len(X) <= size else take_rows(X, rows))
            self._check_gaps(numbers)
            values, log_slope = self._table.encode(numbers)
            values = values if double else values.astype(numbers.dtype, copy=False)
            yield Chunk(rows, numbers, torch.from_numpy(values).to(self._device()), log_slope)

    def _cost(self, n_draws: int) -> int:
        """Return by how much a row's cells multiply when it gets this many draws of all nodes."""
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


def chunks(n_rows: int, size: int) -> list[slice]:
    """Cut the rows into slices of `size`, or of one row at least."""
    size = max(size, 1)
    return [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]


def draw_seed(random_state: Any) -> int:
    """Turn scikit-learn's `random_state` into a seed."""
    return int(check_random_state(random_state).randint(2**31 - 2**16))


def weighted_mean(scores: NDArray, sample_weight: Any) -> float:
    """Return the mean of the rows' scores."""
    weights = None if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
    if weights is not None and weights.shape != scores.shape:
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {len(scores)} rows.")
    return float(np.average(scores.astype(np.float64), weights=weights))


def to_numpy(tensor: Tensor) -> NDArray:
    """Return a tensor's numbers."""
    return tensor.detach().cpu().numpy()


def _check_length(X: Any) -> None:
    if len(X) < 2:
        raise ValueError("X has 1 sample, and a distribution needs at least 2 rows.")


def _regressors(dag: nx.DiGraph, column: Hashable, position: dict[Hashable, int]) -> list[int]:
    """Return a column's observed parents, and the earlier columns that stand in for hidden ones."""
    found = set()
    for parent in dag.pred[column]:
        if parent in position:
            found.add(position[parent])
        else:
            siblings = (position.get(child, -1) for child in dag.succ[parent])
            found.update(j for j in siblings if 0 <= j < position[column])
    return sorted(found)


def _given_labels(X: Any) -> list | None:
    """Return a frame's labels, unless they merely count the columns."""
    labels = column_labels(X)
    return None if labels is None or labels == list(range(len(labels))) else labels
