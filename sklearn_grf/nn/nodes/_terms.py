"""Optional parts of one node's mechanism. Only the nodes that need one pay for it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sklearn_grf.nn.ensemble import Ensemble
from sklearn_grf.nn.nodes._axes import Axes, Axis
from sklearn_grf.nn.noise import hash_integers
from sklearn_grf.nn.warp import Warp


class Term(nn.Module, ABC):
    """A fitted function of a node's features, which is added to its location or to its logits.

    Attributes
    ----------
    config : dict
        The arguments that build a term of the same shape.
    extrapolates : bool
        Whether it reads features as they are, rather than clipped to the training range.
    sets_weights : bool
        Whether it is added to the logits of a mixture's components, and not to its location.
    """

    config: dict[str, Any]
    extrapolates: ClassVar[bool] = False
    sets_weights: ClassVar[bool] = False

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Map features of shape (n_rows, n_features) to shape (n_rows, n_outputs)."""

    def out_of_fold(self, features: Tensor, group: Tensor) -> Tensor:
        """Do as `forward` on training rows, without what was learnt from their own groups."""
        return self(features)

    def _keep(self, **arrays: Tensor) -> None:
        self.config = {}
        for name, array in arrays.items():
            own = array.float() if array.is_floating_point() else array
            self.config[name] = own = own.clone(memory_format=torch.contiguous_format)
            self.register_buffer(name, own, persistent=False)


class Products(Term):
    """The interactions ``sum_k c_k (a_k - mean) (b_k - mean)`` of some pairs of features."""

    pairs: Tensor
    centres: Tensor
    coefficients: Tensor

    def __init__(self, pairs: Tensor, centres: Tensor, coefficients: Tensor):
        super().__init__()
        self._keep(pairs=pairs, centres=centres, coefficients=coefficients)

    def forward(self, features: Tensor) -> Tensor:
        return (features[:, self.pairs] - self.centres).prod(2) @ self.coefficients


class Spline(Term):
    """A piecewise-linear function of one feature, which is flat beyond its knots."""

    column: Tensor
    knots: Tensor
    values: Tensor

    def __init__(self, column: Tensor, knots: Tensor, values: Tensor):
        super().__init__()
        self._keep(column=column, knots=knots, values=values)

    def forward(self, features: Tensor) -> Tensor:
        left, fraction = self.locate(self.knots, features[:, self.column][:, 0].contiguous())
        return self.values[left].lerp(self.values[left + 1], fraction[:, None])

    @staticmethod
    def locate(knots: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the knot below each x, and how far x is on the way to the next."""
        left = torch.searchsorted(knots[1:-1], x.detach())
        return left, ((x - knots[left]) / (knots[left + 1] - knots[left])).clamp(0, 1)


class Lookup(Term):
    """A value for each seen configuration of some discrete features, and 0 for the others."""

    columns: Tensor
    borders: Tensor
    keys: Tensor
    values: Tensor

    def __init__(self, columns: Tensor, borders: Tensor, keys: Tensor, values: Tensor):
        super().__init__()
        self._keep(columns=columns, borders=borders, keys=keys, values=values)

    def forward(self, features: Tensor) -> Tensor:
        keys = self.key(self.borders, features[:, self.columns])
        place = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return self.values[place] * (self.keys[place] == keys)[:, None]

    def with_values(self, values: Tensor) -> "Lookup":
        """Return a table of the same configurations."""
        return Lookup(self.columns, self.borders, self.keys, values)

    @staticmethod
    def key(borders: Tensor, features: Tensor) -> Tensor:
        """Hash each row's configuration, given the borders between each feature's values."""
        levels = torch.searchsorted(borders, features.detach().T.contiguous())
        multipliers = hash_integers(torch.arange(1, len(borders) + 1, device=borders.device))
        return (levels * multipliers[:, None]).sum(0)


class Counts(Term):
    """The logits of an ordinal node's levels: a line, and a table of what it misses."""

    sets_weights = True
    line: Tensor

    def __init__(self, table: Lookup, line: Tensor):
        super().__init__()
        self._keep(line=line)
        self.table = self.config["table"] = table

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.table(features) + self.line[0], features, self.line[1:])


class EnsembleTerm(Term):
    """A share of what an ensemble predicts beyond a line, which alone goes on past the data."""

    weight: Tensor
    slopes: Tensor

    def __init__(self, ensemble: Ensemble, weight: Tensor, slopes: Tensor):
        super().__init__()
        self._keep(weight=weight, slopes=slopes)
        self.ensemble = ensemble.requires_grad_(False)
        self.config["ensemble"] = ensemble

    def forward(self, features: Tensor) -> Tensor:
        predict = self.ensemble.mixed_logits if self.slopes.shape[1] > 1 else self.ensemble
        return self.weight * (predict(features) - features @ self.slopes)

    def out_of_fold(self, features: Tensor, group: Tensor) -> Tensor:
        members = self.ensemble.members(features)
        own = members[group % len(members), torch.arange(len(group), device=group.device)]
        return self.weight * (own - features @ self.slopes)


class FormulaTerm(Term):
    """The position of ``sum_k c_k prod_i x_i^e_ki``, where x are raw values of some features.

    Parameters
    ----------
    columns : Tensor of shape (n_inputs,)
    coefficients : sequence of float
    exponents : sequence of sequences of int
    warps : sequence of Warp
        The map from raw to standardised values, for each input and last for the node.
    axis : Axis
        The node's.
    """

    extrapolates = True
    columns: Tensor
    #: About how many standard deviations the node moves when each input moves by one.
    sensitivity: Tensor

    def __init__(
        self,
        columns: Tensor,
        coefficients: Sequence[float],
        exponents: Sequence[Sequence[int]],
        warps: Sequence[Warp],
        axis: Axis,
    ):
        super().__init__()
        self._keep(columns=columns)
        self.config |= {"coefficients": coefficients, "exponents": exponents}
        self.config |= {"warps": warps, "axis": axis}
        self.monomials = list(zip(coefficients, exponents, strict=True))
        self.warps, self.axes = warps, Axes([axis])
        ones = torch.ones(len(columns), 1, dtype=torch.float64)
        changes = (
            self._value(x * ones) - self._value(x * (1 - 2 * ones[:, 0].diag())) for x in (1, -1)
        )
        sensitivity = sum(change.abs() / 4 for change in changes)
        self.register_buffer("sensitivity", torch.as_tensor(sensitivity).clamp(max=1), False)

    def forward(self, features: Tensor) -> Tensor:
        value = self._value(features[:, self.columns].double().T).to(features.dtype)
        span = self.axes.span(self.columns.new_zeros(()), value)
        return ((span.lower + span.upper) / 2)[:, None]

    def _value(self, inputs: Tensor) -> Tensor:
        raw = [warp.inverse(x) for warp, x in zip(self.warps, inputs, strict=False)]
        total = torch.zeros_like(inputs[0])
        for coefficient, powers in self.monomials:
            factors = [x**power for x, power in zip(raw, powers, strict=True)]
            total = total + coefficient * torch.stack(factors).prod(0)
        return self.warps[-1](total.nan_to_num(0)).clamp(-1e20, 1e20)


#: The kinds of term, by the names that model files use.
TERMS: dict[str, type[Term]] = {
    "products": Products,
    "spline": Spline,
    "lookup": Lookup,
    "counts": Counts,
    "ensemble term": EnsembleTerm,
    "formula": FormulaTerm,
}
