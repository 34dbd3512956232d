"""The two size budgets of chapter 5."""

from bisect import bisect_right

from torch import Generator

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows import FLOWS, Architecture

#: The greatest number of learnt weights.
BUDGETS = {"small": 5000, "large": 15_000}

_FLOWS = ("affine", "monotonic", "grf")

# The depths of Tables A.1 and A.2, for each of `_FLOWS`. The stand-in has those of MEHRA.
_DEPTHS = {
    "circuit": {"small": (4, 2, 8), "large": (9, 4, 17)},
    "tree": {"small": (4, 2, 8), "large": (10, 4, 15)},
    "protein": {"small": (4, 1, 9), "large": (9, 3, 28)},
    "ecoli": {"small": (4, 1, 9), "large": (9, 3, 16)},
    "air": {"small": (4, 1, 9), "large": (9, 3, 17)},
}

# For this flow the thesis's depth counts the layers of one network, and ours counts steps.
_CONTINUOUS_STEPS = {"small": 8, "large": 10}

_MAX_WIDTH = 1024


def size(name: str, budget: str, flow: str, structure: Structure) -> dict:
    """Return the thesis's `n_blocks`, and the most `hidden_units` that the budget then allows."""
    depths = dict(zip(_FLOWS, _DEPTHS[name][budget], strict=True))
    depth = depths.get(flow, _CONTINUOUS_STEPS[budget])

    def n_weights(width: int) -> int:
        return FLOWS[flow](structure, Architecture(depth, (width,)), Generator()).n_weights

    # Every node needs a unit, even where that alone overruns the budget.
    widths = range(structure.n_nodes, _MAX_WIDTH + 1)
    n_allowed = bisect_right(widths, BUDGETS[budget], key=n_weights)
    return {"n_blocks": depth, "hidden_units": widths[max(n_allowed - 1, 0)]}
