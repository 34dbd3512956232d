"""What each row would have been under an intervention, had it kept its own noise."""

import numpy as np
import torch
from torch import Tensor

from sklearn_grf.nn.flows._nodewise import Interventions, NodewiseFlow
from sklearn_grf.nn.noise import Noise


@torch.no_grad()
def counterfactual(flow: NodewiseFlow, x: Tensor, do: Interventions, noise: Noise) -> Tensor:
    """Return complete rows x under `do`. A cell whose parents did not change keeps its value.

    A node's noise is its quantile given its parents. A tied value only shows a range of
    quantiles, from which one is drawn.
    """
    factual = flow.stack_inputs(x, None)
    world, fractions = factual.clone(), noise.uniform(*x.shape, like=x).T
    touched: set[int] = set()
    for generation in flow.structure.generations:
        nodes = [node for node in generation if touched.intersection(flow.structure.parents[node])]
        for _, part in flow.mechanisms(np.array(nodes, dtype=int), size=1):
            rows = (world[part.sources[0]] != factual[part.sources[0]]).any(0).nonzero()[:, 0]
            cells = part.nodes[:, None], rows
            before, after = (part(table[part.sources][..., rows]) for table in (factual, world))
            z = before.to_normal(factual[cells], fractions[cells])
            world[cells] = part.settle(after.from_normal(z))
        for node in do.keys() & generation:
            world[node] = do[node](world[node])
        touched.update(nodes, do.keys() & generation)
    return world[:-1].T
