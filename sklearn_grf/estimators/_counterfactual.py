"""What each row would have been under an intervention."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_grf.estimators._base import Chunk, to_numpy
from sklearn_grf.estimators._generative import GenerativeMixin
from sklearn_grf.estimators._parameters import check_flag, documented
from sklearn_grf.estimators._support import pick_rows
from sklearn_grf.nn.inference import counterfactual, filled
from sklearn_grf.nn.noise import KeyedNoise, Noise
from sklearn_grf.table import overwrite, row_index


class CounterfactualMixin(GenerativeMixin):
    """Adds `counterfactual`, for a model that is a Bayesian network."""

    @documented
    def counterfactual(
        self, X: Any, do: Any, random_state: Any = None, *, extrapolate: bool = False
    ) -> Any:
        """Return what each row would have been under an intervention, with its own noise kept.

        Parameters
        ----------
        $X
        do : dict
            As for `sample`. The model needs a graph.
        random_state : int or RandomState, default=None
            Seeds the part of a row's noise that a tie, a category, a missing value or a latent
            leaves open. None takes the model's seed. Rows that are alike get independent draws.
        $extrapolate

        Returns
        -------
        array or frame, like X
            A cell that the intervention does not reach comes back bit for bit. A missing value
            stays missing, unless it is the one intervened on.
        """
        X, flow = self._checked(X), self._network("counterfactual", torch.float64)
        check_flag("extrapolate", extrapolate)
        seed, checked = self._seed_for(random_state), []
        query, occurrence = self._query(None, do, seed), self._occurrences(X)
        symmetric = [j for j, kind in enumerate(self.column_types_.values()) if kind == "symmetric"]
        symmetric, parts, reached = [j for j in symmetric if j not in query.do], [], []
        ordered = [j for j in range(X.shape[1]) if self._table.layout.is_ordered(j)]
        withheld, hidden = self._withheld(query, True), ((0, 0), (0, len(self.dag_) - X.shape[1]))
        query.align(len(X), row_index(X))
        for chunk in self._chunks(X, self._completion_cost(), double=True):
            noise = KeyedNoise.of_rows(chunk.values, seed).fork(occurrence[chunk.rows])
            x = self._completed(chunk, noise)
            factual = to_numpy(chunk.values), chunk.numbers
            encoded, raw = (np.pad(own, hidden, constant_values=np.nan) for own in factual)
            query.begin(chunk.rows, (encoded, raw))
            world = counterfactual(query.network(flow), x, query.do, noise, ordered)
            checked.append(torch.stack([pick_rows(own, len(X)) for own in (world, x)], 1))
            changed = to_numpy(world != x)[:, : X.shape[1]]
            for formula in self._table.formulas:
                changed[:, formula.child] = changed[:, list(formula.inputs)].any(axis=1)
            changed &= ~np.isnan(chunk.numbers)
            changed[:, [j for j in query.do if j < X.shape[1]]] = True
            numbers = chunk.numbers.astype(np.float64)
            query.decode(to_numpy(world), numbers, changed)
            # The sign of a symmetric column is part of the row's noise.
            numbers[:, symmetric] = np.copysign(numbers[:, symmetric], chunk.numbers[:, symmetric])
            numbers[:, withheld], changed[:, withheld] = np.nan, True
            parts.append(numbers)
            reached.append(changed)
        if not extrapolate:
            self._check_changes(query.do, checked)
        numbers = query.with_exact_integers(np.concatenate(parts))
        return overwrite(X, self._table.layout, numbers, np.concatenate(reached))

    def _completion_cost(self) -> int:
        """Return by how much `_completed` multiplies a row's values."""
        return 1

    def _completed(self, chunk: Chunk, noise: Noise) -> Tensor:
        """Return one draw of all nodes given each row."""
        return filled(self._network("counterfactual", chunk.values.dtype), chunk.values, noise)
