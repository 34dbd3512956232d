"""What the estimators that learn a distribution share: sampling, queries and learning in chunks."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_grf.estimators._base import (
    CHUNK_CELLS,
    Chunk,
    GraphicalEstimator,
    chunks,
    draw_seed,
    to_numpy,
    weighted_mean,
)
from sklearn_grf.estimators._parameters import check_count, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.nodes._axes import Axis
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise, Noise
from sklearn_grf.nn.queries._conditioning import condition
from sklearn_grf.nn.queries._rejection import draw_by_rejection
from sklearn_grf.table import Layout, Table, column_labels, row_index

# Evidence is answered in independent runs of this many particles.
_N_PARTICLES = 4096

# A run whose particles did not mix is made again with more Metropolis steps in each stage.
_N_MOVES = (9, 60)

# How many of the model's own draws may stand in for earlier chunks.
_MAX_REPLAY = 20_000
# Such draws also make up a shorter chunk, which would otherwise overrule all before it.
_MIN_CHUNK = 300


@dataclass(repr=False, eq=False, kw_only=True)
class GenerativeEstimator(GraphicalEstimator):
    """The base of the estimators that model the table itself."""

    column_types: Any = None

    @documented
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more chunk of rows, for as long as its own validation rows gain.

        The first call is `fit`. If a later chunk brings a new category, has drifted, or dwarfs
        all before it, the model is fitted anew to that chunk and to its own draws, which stand
        in for the earlier ones. Such draws also make up a chunk of under 300 rows, which so
        teaches little. No rows are kept.

        Parameters
        ----------
        $X
        $y

        Returns
        -------
        self
        """
        self._check_parameters()
        if not self.__sklearn_is_fitted__():
            return self._atomically(lambda new: new._start(X, y))
        return self._atomically(lambda new: new._learn_chunk(X))

    @documented
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of `score_samples`. Higher is better.

        Parameters
        ----------
        $X
        $y
        $sample_weight

        Returns
        -------
        float
        """
        return weighted_mean(self.score_samples(X), sample_weight)

    def score_samples(self, X: Any) -> NDArray:
        raise NotImplementedError

    @documented
    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, evidence: Any = None, do: Any = None
    ) -> Any:
        """Draw rows, on request given evidence or under an intervention.

        With both, the evidence is about the world in which the intervention is made.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        $random_state
        $query

        Returns
        -------
        array or frame of shape (n_samples, n_features)
            A frame of the kind and dtypes that `fit` saw, else an array.

        Warns
        -----
        ConvergenceWarning
            If the draws given the evidence are poor.
        """
        check_is_fitted(self)
        check_count("n_samples", n_samples)
        numbers = self._draw_numbers(int(n_samples), draw_seed(random_state), evidence, do)
        return self._table.layout.write(numbers)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"  # DensityMixin would also hide `score`
        return tags

    # Hooks

    def _fit_numbers(self, layout: Layout, numbers: NDArray) -> None:
        """Describe the table, and train a new `module_` on it."""
        raise NotImplementedError

    def _joint(self, method: str, dtype: torch.dtype = torch.float32) -> NodewiseFlow:
        """Return the flow over all nodes that queries need, or refuse `method`."""
        raise NotImplementedError

    def _nodes(self) -> Table:
        """Return the description of all nodes, the columns first."""
        return self._table

    def _check_query(self, query: Query) -> None:
        """Refuse a query that the graph cannot answer."""

    # Shared by the subclasses

    def _exact_scores(self, X: Any) -> NDArray:
        """Return each row's log-density, where the module has a `log_prob`."""

        def total(module: Any, chunk: Chunk) -> NDArray:
            terms = module.log_prob(chunk.values, self._seed)
            return to_numpy(terms.sum(1)) + chunk.log_jacobian.sum(axis=-1)

        return self._evaluate(self._checked(X), total)

    def _ordered_axes(self, model: str, instead: str) -> list[Axis]:
        """Return the columns' axes, for a model that takes no categories."""
        axes = self._table.axes()
        for label, axis in zip(self.dag_, axes, strict=True):
            if axis.n_levels:
                raise ValueError(
                    f"{model} cannot model the categorical column {label!r}. Use {instead}, or "
                    "code the categories as numbers if they have an order."
                )
        return axes

    def _seed_for(self, random_state: Any) -> int:
        """Return the seed of a call that by default can be repeated."""
        return self._seed if random_state is None else draw_seed(random_state)

    def _occurrences(self, X: Any) -> Tensor:
        """Count the earlier rows that equal each one, so that they can get draws of their own."""
        keys = torch.cat([KeyedNoise.of_rows(chunk.values, 0).keys for chunk in self._chunks(X)])
        rows = pd.Series(to_numpy(keys))
        return keys.new_tensor(rows.groupby(rows, sort=False).cumcount().to_numpy())

    def _transform_back(
        self, X: Any, names: list, decode: Callable[[Any, Tensor], NDArray], repeats: int = 1
    ) -> Any:
        """Write the numbers ``decode(module, z)`` as a table, for an X with the columns `names`."""
        ordered = X[names] if set(column_labels(X) or ()) == set(names) else X
        z = check_array(ordered, dtype=np.float64, estimator=self)
        if z.shape[1] != len(names):
            raise ValueError(
                f"X has {z.shape[1]} features, but transform returns {len(names)}: {names[:10]}."
            )
        numbers = np.empty((len(z), self.n_features_in_), order="F")
        for rows in chunks(len(z), CHUNK_CELLS // (repeats * len(self.dag_))):
            part = torch.from_numpy(z[rows].copy()).to(self._device())
            with torch.no_grad():
                numbers[rows] = decode(self._module(part.dtype), part)
        return self._table.layout.write(numbers, row_index(X))

    # Sampling

    def _draw_numbers(
        self, n_rows: int, seed: int, evidence: Any = None, do: Any = None
    ) -> NDArray:
        noise, rng = FreshNoise(seed, self._device()), np.random.default_rng(seed)
        query = Query(self._nodes(), evidence, do, rng)
        self._check_query(query)
        draw, size = self._sampler(query, noise)
        table = self._table
        is_single = set(table.layout.dtypes) <= {"float32", "Float32"}
        shape = n_rows, len(table.columns)
        numbers = np.empty(shape, np.float32 if is_single else np.float64, order="F")
        for rows in chunks(n_rows, size):
            with torch.no_grad():
                values = to_numpy(draw(rows.stop - rows.start))
            for j, column in query.decode(values, range(shape[1])):
                numbers[rows, j] = column
        return numbers

    def _sampler(self, query: Query, noise: Noise) -> tuple[Callable[[int], Tensor], int]:
        """Return a function that draws values, and the most rows to ask it for at once."""
        size = 4 * CHUNK_CELLS // max(len(self.dag_), 8)
        if not query.evidence and not query.do:
            return lambda n_rows: self._module().sample(n_rows, noise), size
        if not query.evidence:
            flow = self._joint("sample with do=")
            return lambda n_rows: flow.sample(n_rows, noise, query.do), size
        flow = self._joint("sample with evidence=", torch.float64)
        row = torch.from_numpy(query.evidence_row()).to(self._device())

        def draw(n_rows: int) -> Tensor:
            if not query.far_evidence():
                draws = draw_by_rejection(flow, row, n_rows, _N_PARTICLES, noise, query.do)
                if draws is not None:
                    return draws
            for n_moves in _N_MOVES:
                answer = condition(
                    flow, row, _N_PARTICLES, noise, n_draws=n_rows, n_moves=n_moves, do=query.do
                )
                if answer.effective_size > _N_PARTICLES / 4 or query.far_evidence():
                    break
            _warn_if_poor(float(answer.effective_size), n_rows, query.far_evidence())
            return answer.draws[0]

        return draw, _N_PARTICLES

    # Learning in chunks

    def _learn_chunk(self, X: Any) -> None:
        X = self._checked(X)
        if len(X) <= 3 * self._n_rows_seen and self._table.covers(X, self._n_rows_seen):
            numbers = self._with_replay(self._table.layout.read(X), _MIN_CHUNK - len(X))
            rate = self.learning_rate or self.module_.recipe.learning_rate / 4
            settings = self._settings(learning_rate=rate, patience=self.patience or 3)
            self._resume(numbers, None, settings)
        else:
            layout, n_replayed = self._table.layout.extended(X), max(len(X), _MAX_REPLAY // 10)
            self._fit_numbers(layout, self._with_replay(layout.read(X), n_replayed))
        self._n_rows_seen += len(X)

    def _with_replay(self, numbers: NDArray, n_rows: int) -> NDArray:
        """Put up to `n_rows` of the model's own draws before some new rows."""
        if (n_rows := min(n_rows, self._n_rows_seen, _MAX_REPLAY)) <= 0:
            return numbers
        return np.concatenate(
            [self._draw_numbers(n_rows, self._seed + len(self.history_)), numbers]
        )


def _warn_if_poor(effective_size: float, n_rows: int, far: list) -> None:
    if far:
        message = (
            f"The evidence on {far[0]!r} lies far outside the training data, so the draws rest on "
            "the model's tails and may be poor. Check the value and its units."
        )
    elif effective_size < min(n_rows, 1000) / 4:
        message = (
            f"The draws given this evidence are poor: they are worth about {effective_size:.0f} "
            "independent ones. The evidence may be nearly impossible under the model; check it, "
            "or give evidence on fewer nodes."
        )
    else:
        return
    warnings.warn(message, ConvergenceWarning, stacklevel=5)
