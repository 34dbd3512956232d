"""Training that has to earn its place: it is undone unless held-out rows show a gain."""

import copy
from collections.abc import Callable

from torch import Tensor

from sklearn_grf.nn._objective import Objective, merit
from sklearn_grf.nn.flows import Flow, NodewiseFlow


class Refinement(Objective):
    """An objective that falls back on its closed-form or earlier fit, if it has one."""

    _earlier: dict[str, Tensor] | None = None

    def resume(self) -> None:
        self._earlier = None if self.is_blank else copy.deepcopy(self.state_dict())
        for flow in self.modules():
            if isinstance(flow, NodewiseFlow):
                flow.set_share(1.0)

    def conclude(self, held_out_losses: Callable[[], Tensor] | None) -> None:
        if self._earlier is not None and held_out_losses is not None:
            trained, losses = copy.deepcopy(self.state_dict()), held_out_losses()
            self.load_state_dict(self._earlier)
            if merit(held_out_losses() - losses) > 0:
                self.load_state_dict(trained)
        self._earlier, self.is_blank = None, False
        for flow in self.modules():
            if isinstance(flow, Flow):
                flow.finalize()
