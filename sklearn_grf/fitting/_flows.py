"""Fit a flow that is trained as a whole: a masked flow, or a funnel."""

from torch import Tensor

from sklearn_grf.fitting._selection import refine
from sklearn_grf.nn.densities import DequantizedDensity
from sklearn_grf.table import Data
from sklearn_grf.training import Trainer

#: A closed-form start sees at most this many rows. More would not move it.
START_ROWS = 50_000


def fit_flow(module: DequantizedDensity, data: Data, trainer: Trainer) -> None:
    """Start a flow in closed form, and train it."""
    module.initialize(**as_tensors(data.resampled(START_ROWS), trainer))
    train_flow(module, data, trainer)


def train_flow(module: DequantizedDensity, data: Data, trainer: Trainer) -> None:
    """Train a flow further, unless held-out rows would lose."""
    refine(module, as_tensors(data, trainer), data, trainer)


def as_tensors(data: Data, trainer: Trainer) -> dict[str, Tensor]:
    """Return complete rows as an objective takes them."""
    scored = {"scored": trainer.tensor(data.natural)} if data.intervened.any() else {}
    return {"x": trainer.tensor(data.values), **scored}
