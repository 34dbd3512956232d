"""What the estimators that learn a distribution share: scores, draws and queries."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_grf.estimators._base import Chunk, batches, draw_seed, to_numpy, weighted_mean
from sklearn_grf.estimators._missingness import MissingnessMixin
from sklearn_grf.estimators._parameters import check_count, check_flag, documented
from sklearn_grf.estimators._query import Query
from sklearn_grf.estimators._support import SupportMixin
from sklearn_grf.graph import check_determined
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference import PARTICLES_PER_DRAW, condition
from sklearn_grf.nn.nodes import Axis
from sklearn_grf.nn.noise import FreshNoise, KeyedNoise, Noise
from sklearn_grf.table import CHUNK_VALUES, Table, check_intervened, column_labels, row_index

# Evidence is answered in independent runs of at most this many draws, and as many particles.
_MAX_DRAWS = 4096
# A run has at least this many particles, in all and for each of its questions.
_MIN_PARTICLES, _MIN_PARTICLES_EACH = 1024, 128

# A run whose particles did not mix is made again with more Metropolis steps in each stage.
_N_MOVES = (6, 48)


class GenerativeMixin(SupportMixin, MissingnessMixin):
    """The methods of an estimator that models the table itself."""

    @documented
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, intervened: Any = None
    ) -> float:
        """Return the mean of `score_samples`. Higher is better.

        Parameters
        ----------
        $X
        $y
        $sample_weight
        $intervened

        Returns
        -------
        float
        """
        return weighted_mean(self.score_samples(X, intervened), sample_weight)

    @documented
    def score_samples(self, X: Any, intervened: Any = None) -> NDArray:
        """Return the log-density of each row, in the columns' own units.

        A category counts with its probability, and a tied number with its bin's probability over
        the bin's width. Missing values are integrated out.

        Parameters
        ----------
        $X
        $intervened

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._checked(X)
        mask = self._intervened(X, intervened)

        def total(module: Any, chunk: Chunk) -> NDArray:
            if mask is None:
                terms = module.log_prob(chunk.values, self._seed)
                return to_numpy(terms.sum(1)) + chunk.log_jacobian.sum(axis=-1)
            terms = module.log_prob(chunk.values, self._seed, mask[chunk.rows])
            return (to_numpy(terms) + chunk.log_jacobian).sum(axis=1, where=~mask[chunk.rows])

        return self._evaluate(X, total)

    @documented
    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        *,
        evidence: Any = None,
        do: Any = None,
        extrapolate: bool = False,
        missing: bool = False,
    ) -> Any:
        """Draw rows, on request given evidence or under an intervention.

        With both, the evidence is about the world in which the intervention is made.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        $random_state
        $query
        $extrapolate
        missing : bool, default=False
            Whether to leave values out as the training rows do, given the rest of each row. Those
            that `evidence` or `do` name are kept.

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
        check_flag("extrapolate", extrapolate)
        check_flag("missing", missing)
        seed = draw_seed(random_state)
        numbers = self._draw_numbers(int(n_samples), seed, evidence, do, extrapolate, missing)
        return self._table.layout.write(numbers)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"  # DensityMixin would also hide `score`
        return tags

    def _nodes(self) -> Table:
        """Return the description of all nodes, the columns first."""
        return self._table

    def _query(self, evidence: Any, do: Any, seed: int) -> Query:
        """Return a checked query, or refuse one that the graph cannot answer."""
        query = Query(self._nodes(), evidence, do, np.random.default_rng(seed))
        labels = self._table.layout.labels
        if (columns := [labels[j] for j in query.do if j < len(labels)]) and not self._has_graph:
            raise ValueError(
                f"The effect of setting {columns[0]!r} depends on what causes what, and this model "
                "was fitted with dag=None, which does not say. Pass the graph, as in "
                f"{type(self).__name__}([('cause', 'effect'), ...]), or dag=DAGSearch() to learn "
                "it. To see a value rather than set it, use evidence=."
            )
        if columns:
            check_determined(self.dag_, columns)
        return query

    def _withheld(self, query: Query, of_rows: bool = False) -> list[int]:
        """Return the columns whose answer is not identified, in general or for given rows."""
        return []

    def _intervened(self, X: Any, intervened: Any) -> NDArray | None:
        labels = self._table.layout.labels
        return None if intervened is None else check_intervened(intervened, labels, len(X))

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
        for rows in batches(len(z), CHUNK_VALUES // (repeats * len(self.dag_))):
            part = torch.from_numpy(z[rows].copy()).to(self._device())
            with torch.no_grad():
                numbers[rows] = decode(self._module(part.dtype), part)
        return self._table.layout.write(numbers, row_index(X))

    # Sampling

    def _draw_numbers(
        self,
        n_rows: int,
        seed: int,
        evidence: Any = None,
        do: Any = None,
        extrapolate: bool = False,
        missing: bool = False,
    ) -> NDArray:
        query = self._query(evidence, do, seed)
        withheld = self._withheld(query)
        query.align(n_rows)
        draw, size = self._sampler(query, FreshNoise(seed, self._device()))
        table = self._table
        is_single = set(table.layout.dtypes) <= {"float32", "Float32"}
        shape = n_rows, len(table.columns)
        numbers = np.empty(shape, np.float32 if is_single else np.float64, order="F")
        for rows in batches(n_rows, size):
            query.begin(rows)
            with torch.no_grad():
                values = draw(rows.stop - rows.start)
            query.decode(to_numpy(values), numbers[rows])
            if query.do and not extrapolate and not rows.start:
                self._check_draws(query.do, values, draw)
        numbers[:, withheld] = np.nan
        if missing:
            self._blank(numbers, seed, kept={*query.do, *query.evidence, *query.ranges})
        return query.with_exact_integers(numbers)

    def _sampler(self, query: Query, noise: Noise) -> tuple[Callable[[int], Tensor], int]:
        """Return a function that draws values, and the most rows to ask it for at once."""
        size = 4 * CHUNK_VALUES // max(len(self.dag_), 8)
        if not query.has_evidence and not query.do:
            return lambda n_rows: self._module().sample(n_rows, noise), size
        if not query.has_evidence:
            flow = query.network(self._network("sample with do="))
            return lambda n_rows: flow.sample(n_rows, noise, query.do), size
        flow = query.network(self._network("sample with evidence=", torch.float64))
        size = min(_MAX_DRAWS, max(size // PARTICLES_PER_DRAW, _MIN_PARTICLES))
        return partial(_draw_given_evidence, flow, query, noise), size


def _draw_given_evidence(flow: NodewiseFlow, query: Query, noise: Noise, n_rows: int) -> Tensor:
    """Draw rows. With a value of `do` for each, each row is a question of its own."""
    fixed = {j: action for j, action in query.do.items() if action.fixed is not None}
    n_questions = n_rows if any(len(action.numbers) > 1 for action in fixed.values()) else 1
    rows = query.evidence_row().repeat(n_questions, axis=0)
    intervened = np.zeros(rows.shape, bool)
    for j, action in fixed.items():
        rows[:, j], intervened[:, j] = action.values(n_questions), True
    n_draws, far = n_rows // n_questions, query.far_evidence()
    least = max(_MIN_PARTICLES // n_questions, _MIN_PARTICLES_EACH)
    size = min(max(PARTICLES_PER_DRAW * n_draws, least), _MAX_DRAWS)
    for n_moves in _N_MOVES:
        answer = condition(
            flow,
            torch.from_numpy(rows).to(flow.axes.bounds.device),
            size,
            noise,
            n_draws=n_draws,
            n_moves=n_moves,
            do={j: action for j, action in query.do.items() if j not in fixed},
            within={j: own.region for j, own in query.ranges.items()},
            intervened=intervened,
        )
        worth = float(answer.effective_size.median())
        if worth > min(size / 4, n_draws) or far:
            break
    _warn_if_poor(worth, n_draws, far)
    return answer.draws.flatten(0, 1)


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
