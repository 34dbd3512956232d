"""An ensemble of networks as one term of a regression."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from sklearn_grf.causal._rows import Rows
from sklearn_grf.causal._terms import Factors
from sklearn_grf.fitting.ensemble import fit_ensemble
from sklearn_grf.nn.ensemble import Ensemble

# The terms have taken the coarse shape, so the networks are few, train briefly and drop inputs
# readily. Eight of full width and effort take twice as long, and are no more accurate.
_N_MEMBERS, _WIDTH, _EFFORT, _SPARSITY = 5, 48, 0.4, 3.0
# A network's mean is taken as at least this, under a log link. The target's own mean is 1.
_LEAST_MEAN = 0.01


@dataclass(frozen=True)
class Network:
    """An ensemble, and the factors that it reads."""

    ensemble: Ensemble
    inputs: Factors

    @classmethod
    def fit(cls, inputs: Factors, rows: Rows, target: NDArray, link: str, seed: int) -> "Network":
        """Train the members, each without one fold of the groups."""
        found = fit_ensemble(
            _features(inputs, rows.values),
            torch.tensor(target, dtype=torch.float32),
            torch.tensor(rows.weight, dtype=torch.float32),
            torch.tensor(rows.group),
            seed,
            n_classes=2 if link == "logit" else 0,
            n_members=_N_MEMBERS,
            width=_WIDTH,
            effort=_EFFORT,
            sparsity=_SPARSITY,
        )
        return cls(found.ensemble, inputs)

    @torch.no_grad()
    def __call__(self, values: NDArray, link: str, group: NDArray | None) -> NDArray:
        """Predict on the link's scale: by all members, or by those that left the groups out."""
        features = _features(self.inputs, values)
        if group is None:
            output = self.ensemble(features).double().numpy()
        else:
            n_members = self.ensemble.config["n_members"]
            output = np.empty((len(values), 1 + (link == "logit")))
            for index in np.unique(group % n_members).tolist():
                held = group % n_members == index
                output[held] = self.ensemble.member(index, features[held]).numpy()
        if link == "logit":
            return output[:, 1] - output[:, 0]
        return np.log(np.maximum(output[:, 0], _LEAST_MEAN)) if link == "log" else output[:, 0]


def _features(inputs: Factors, values: NDArray) -> torch.Tensor:
    return torch.from_numpy(inputs(values, np.float32)[:-1].T.copy())
