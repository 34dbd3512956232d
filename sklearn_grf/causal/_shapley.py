"""Shapley values of the nodes for the difference that two rows show in a target.

A path turns the reference row into the other by switching one node at a time to that row's noise,
and lets the descendants follow. Each node is credited with the target's step at its switch, so the
credits add up on every path. Their mean over random orders is the Shapley value (Castro et al.,
2009), with nodes as the players as in Budhathoki et al. (2021).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from sklearn_grf.causal._replay import Cases, Replay

# Paths are followed in batches in which the nodes have about this many states and inputs in all.
_BATCH_VALUES = 2**21


@dataclass(frozen=True)
class Game:
    """The nodes that can move a target.

    Parameters
    ----------
    replays : list of Replay
        One for each, with parents first and the target last.
    decode : callable
        Maps the target's standardised values to its own units.
    """

    replays: list[Replay]
    decode: Callable[[Tensor], Tensor]

    def credits(self, sides: tuple[Cases, Cases], pairs: Tensor, generator: Generator) -> Tensor:
        """Return each node's credit, of shape (n_pairs, n_nodes), on a path and its reverse.

        `pairs` has shape (2, n_pairs), and holds the place of a row in each of the `sides`.
        """
        ancestors: dict[int, set[int]] = {}
        for place, replay in enumerate(self.replays):
            ancestors[replay.node] = {place}.union(*(ancestors[j] for j in replay.parents))
        places = {node: sorted(own) for node, own in ancestors.items()}
        cost = sum((len(places[own.node]) + 1) * (1 + own.width) for own in self.replays)
        parts = []
        for batch in pairs.split(max(1, _BATCH_VALUES // (2 * cost)), 1):
            shape = batch.shape[1], len(self.replays)
            turn = torch.rand(shape, generator=generator).argsort(1).to(batch.device)
            turn = torch.cat([turn, shape[1] - 1 - turn])
            parts.append(
                self._follow(sides, batch.repeat(1, 2), turn, places).view(2, *shape).mean(0)
            )
        return torch.cat(parts)

    def _follow(
        self,
        sides: tuple[Cases, Cases],
        pairs: Tensor,
        turn: Tensor,
        places: Mapping[int, list[int]],
    ) -> Tensor:
        """Return the credits on paths that switch each node at its `turn`.

        A node's value changes only when it or an ancestor is switched. Only those states are kept.
        """
        times: dict[int, Tensor] = {}
        states: dict[int, Tensor] = {}
        for place, replay in enumerate(self.replays):
            now = pad(turn[:, places[replay.node]].sort(1).values, (1, 0), value=-1)
            parents = {
                j: states[j].gather(1, torch.searchsorted(times[j], now, right=True) - 1)
                for j in replay.parents
            }
            is_switched = now >= turn[:, place, None]
            times[replay.node] = now
            states[replay.node] = replay(parents, is_switched, sides, pairs)
        target = self.decode(states[self.replays[-1].node])
        target[:, 0], target[:, -1] = sides[0].target[pairs[0]], sides[1].target[pairs[1]]
        return target.diff(dim=1).gather(1, turn)
