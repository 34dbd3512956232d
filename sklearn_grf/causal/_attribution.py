"""Split a target's change among the nodes: in single rows, or between two tables."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Generator, Tensor

from sklearn_grf.causal._replay import Cases, Replay
from sklearn_grf.causal._shapley import Game
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.uncertainty import Uncertainty

# A single row is compared with this many of the model's, whose noise is stratified.
_N_REFERENCES = 128
# Single rows are paired with those in batches of this many.
_BATCH_ROWS = 256
# Small tables are paired anew until there are about this many pairs.
_MIN_PAIRS = 2000
# Standard errors come from the spread among this many disjoint parts of the tables.
_N_PARTS = 10


class Attribution:
    """The shares of a target and its ancestors. They follow `nodes` in every result.

    Parameters
    ----------
    flow : NodewiseFlow
    nodes : list of int
        The ancestors with parents first, and last the target.
    decode : callable
        Maps the target's standardised values to its own units.
    uncertainty : dict
        That of each node that has one.
    seed : int
    """

    def __init__(
        self,
        flow: NodewiseFlow,
        nodes: list[int],
        decode: Callable[[Tensor], Tensor],
        uncertainty: Mapping[int, Uncertainty],
        seed: int,
    ):
        self.flow, self.nodes, self.generator = flow, nodes, Generator().manual_seed(seed)
        self.game = Game([Replay(flow, node) for node in nodes], decode)
        self.uncertainty = uncertainty

    def of_rows(self, rows: Cases) -> Tensor:
        """Return the shares of each row's distance from the model's mean."""
        # A Latin hypercube of midpoints, in which each node's noise averages out exactly.
        shape = _N_REFERENCES, self.flow.structure.n_nodes
        strata = torch.rand(shape, generator=self.generator).argsort(0).to(rows.values)
        drawn = self.flow.inverse(torch.special.ndtri((strata + 0.5) / _N_REFERENCES))
        usual = Cases(drawn, self.game.decode(drawn[:, self.nodes[-1]]))
        sides, shares = (
            (self._abducted(usual, 0, {}), self._abducted(rows, 0, self.uncertainty)),
            [],
        )
        for batch in torch.arange(len(rows.values)).split(_BATCH_ROWS):
            pairs = torch.cartesian_prod(torch.arange(_N_REFERENCES), batch).T.to(drawn.device)
            credits = self.game.credits(sides, pairs, self.generator)
            shares.append(credits.view(_N_REFERENCES, len(batch), -1).mean(0))
        return torch.cat(shares)

    def of_tables(self, reference: Cases, rows: Cases) -> tuple[Tensor, Tensor, int]:
        """Return shares of the change in the mean, their standard errors, and degrees of freedom.

        The parts of the tables are replayed as if the model made no errors. Half of what that
        changes joins the standard errors, since the data cannot say which reading is right. A table
        of one row is taken as given.
        """
        tables = reference, rows
        n_parts = min([_N_PARTS, *(len(own.values) for own in tables if len(own.values) > 1)])
        first, second = (self._split(own, n_parts) for own in tables)
        trend_rows = min(len(part.values) for part in first + second)
        shares = self._mean_credits(tables, trend_rows, _MIN_PAIRS, self.uncertainty)
        pairs, n_pairs = zip(first, second, strict=True), _MIN_PAIRS // n_parts
        parts = torch.stack([self._mean_credits(own, trend_rows, n_pairs, {}) for own in pairs])
        errors = torch.hypot(parts.std(0) / math.sqrt(n_parts), (parts.mean(0) - shares) / 2)
        return shares, errors, n_parts - 1

    def _split(self, rows: Cases, n_parts: int) -> list[Cases]:
        if len(rows.values) == 1:
            return [rows] * n_parts
        order = torch.randperm(len(rows.values), generator=self.generator).to(rows.values.device)
        return [Cases(rows.values[own], rows.target[own]) for own in order.tensor_split(n_parts)]

    def _mean_credits(
        self, tables: tuple[Cases, Cases], trend_rows: int, n_pairs: int, uncertainty: Mapping
    ) -> Tensor:
        """Pair the rows at random, with weights under which all of a table count alike."""
        first, second = sides = tuple(
            self._abducted(own, trend_rows, uncertainty) for own in tables
        )
        m, n = (len(own.values) for own in sides)
        # Both tables are laid along one line, which is cut wherever a row of either ends.
        ends = torch.cat([n * torch.arange(m + 1), m * torch.arange(n + 1)]).unique()
        n_rounds, places = -(-n_pairs // (len(ends) - 1)), (ends[:-1] // n, ends[:-1] // m)
        shuffled = (
            torch.rand(n_rounds, size, generator=self.generator).argsort(1) for size in (m, n)
        )
        pairs = torch.stack(
            [own[:, at].flatten() for own, at in zip(shuffled, places, strict=True)]
        )
        credits = self.game.credits((first, second), pairs.to(first.values.device), self.generator)
        return ends.diff().repeat(n_rounds).to(credits) @ credits / (m * n * n_rounds)

    def _abducted(self, rows: Cases, trend_rows: int, uncertainty: Mapping) -> Cases:
        parts = {
            own.node: own.abduct(rows.values, trend_rows, uncertainty.get(own.node), self.generator)
            for own in self.game.replays
            if own.parents
        }
        return Cases(rows.values, rows.target, parts)
