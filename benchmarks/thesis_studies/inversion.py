"""Tables 5.4 and 5.5: how well and how fast a fitted flow is inverted."""

import copy
from functools import partial
from typing import Literal

import pandas as pd
import torch
from torch import Tensor

from benchmarks.harness import Metrics, best_time
from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.nn.flows import FixedPointSolver, ResidualFlow

_N_ROWS = 100
_ACCURACY = 1e-4

HEADINGS = {
    "recovered": "Table 5.4: rows of 100 recovered to 1e-4",
    "invert_{clock}": "Table 5.4: inverting them, {clock} ms",
    "steps": "Table 5.4: most Newton-like steps in a block",
    "banach_recovered": "Table 5.5: rows recovered by Banach's iteration",
    "banach_invert_{clock}": "Table 5.5: Banach's iteration, {clock} ms",
    "banach_steps": "Table 5.5: most Banach steps in a block",
}


@torch.no_grad()
def measure_inversion(model: GraphicalFlowDensity, test: pd.DataFrame) -> Metrics:
    """Invert the images of 100 test rows, in float64 and in the flow's standardised units."""
    flow = copy.deepcopy(model.module_.flow).double()
    x = flow.inverse(torch.from_numpy(model.transform(test[:_N_ROWS])))
    y, _ = flow(x)
    if not isinstance(flow, ResidualFlow):
        timer = best_time(partial(flow.inverse, y))
        return timer.metrics("invert", 1e3) | {"recovered": _n_recovered(flow.inverse(y), x)}
    banach = _iterate(flow, "banach", x, y)
    return _iterate(flow, "newton", x, y) | {f"banach_{key}": banach[key] for key in banach}


def _iterate(
    flow: ResidualFlow, method: Literal["newton", "banach"], x: Tensor, y: Tensor
) -> Metrics:
    """Time the loosest tolerance per block that recovers every row, or else the tightest."""
    for tolerance in (1e-4, 1e-5, 1e-6, 1e-7, 1e-8):
        solve = partial(flow.solve, y, solver=FixedPointSolver(method, tolerance))
        solution = solve()
        if (n_recovered := _n_recovered(solution.x, x)) == len(x):
            break
    counts = {"recovered": n_recovered, "steps": int(solution.n_iter.max())}
    return best_time(solve).metrics("invert", 1e3) | counts


def _n_recovered(found: Tensor, x: Tensor) -> int:
    return int(((found - x).norm(dim=1) < _ACCURACY).sum())
