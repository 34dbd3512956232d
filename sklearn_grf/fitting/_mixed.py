"""Fit a masked flow beside the node models of its categories."""

from dataclasses import replace

from sklearn_grf.fitting._flows import fit_flow, train_flow
from sklearn_grf.fitting._network import fit_network, train_network
from sklearn_grf.nn.mixed import MixedDensity
from sklearn_grf.table import Data, Table
from sklearn_grf.training import Trainer


def fit_mixed(
    module: MixedDensity,
    data: Data,
    trainer: Trainer,
    table: Table,
    *,
    asserted: bool,
    resume: bool = False,
) -> None:
    """Fit both parts, or on request train them further. The history is that of the masked flow."""
    columns, quiet = module.category_inputs, trainer.preliminary()
    fit_categories, fit_numbers = (train_network, train_flow) if resume else (fit_network, fit_flow)
    fit_categories(
        module.categories, _rows(data, columns), quiet, _table(table, columns), asserted=asserted
    )
    fit_numbers(module.numbers, _rows(data, module.number_inputs), trainer)


def _rows(data: Data, columns: list[int]) -> Data:
    return replace(data, values=data.values[:, columns], intervened=data.intervened[:, columns])


def _table(table: Table, columns: list[int]) -> Table:
    """Return the description of some columns."""
    return Table(table.layout.take(columns), [table.columns[j] for j in columns])
