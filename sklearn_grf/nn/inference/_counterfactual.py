"""What each row would have been under an intervention, had it kept its own noise.

These are Pearl's (2009) three steps: abduction of each node's noise, action, and prediction.
"""

import torch
from torch import Tensor

from sklearn_grf.nn.flows import Interventions, NodewiseFlow
from sklearn_grf.nn.nodes import Conditional, Mechanisms
from sklearn_grf.nn.noise import Noise

# A normal score that moves by less than this has moved by rounding alone.
_UNMOVED = 1e-11


@torch.no_grad()
def counterfactual(flow: NodewiseFlow, x: Tensor, do: Interventions, noise: Noise) -> Tensor:
    """Return complete rows x under `do`. A value whose distribution did not change is kept.

    A node's noise is its quantile given its parents. A tied value only shows a range of
    quantiles, from which one is drawn.
    """
    nodes, fractions = flow.structure.descendants(do), noise.uniform(*x.shape, like=x)

    def abduct(given: Conditional, value: Tensor, fraction: Tensor) -> Tensor:
        return given.to_normal(value, fraction)

    def predict(part: Mechanisms, given: Conditional, z: Tensor, *factual: Tensor) -> Tensor:
        if (is_kept := (abduct(given, *factual) - z).abs() <= _UNMOVED).all():
            return factual[0]
        return factual[0].where(is_kept, part.project(given.from_normal(z)))

    z = flow.apply_conditionals(abduct, x, None, nodes, tables=[fractions])
    return flow.descend(predict, [z, x, fractions], do=do, nodes=nodes, start=x)
