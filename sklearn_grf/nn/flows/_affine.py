"""The affine graphical flow of Wehenkel and Louppe (2021), GNF-A."""

from torch import Tensor

from sklearn_grf.nn.activations import tanh
from sklearn_grf.nn.flows._base import Recipe
from sklearn_grf.nn.flows._stacked import Block, StackedFlow
from sklearn_grf.nn.masked import Network

#: Far from the data a network's output can grow without limit, and its exponential would overflow.
MAX_LOG_SCALE = 3.0


class AffineFlow(StackedFlow):
    """Blocks ``exp(s_i) (x_i + m_i)``, where a masked network gives s and m from the parents.

    The inverse is in closed form, one generation of the graph at a time.
    """

    recipe = Recipe(learning_rate=1e-2, patience=24)
    default_blocks = 4
    default_activation = "tanh"
    min_width = 96
    parents_only = True
    n_outputs = 2

    def _block(self, network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = network(x).chunk(2)
        log_scale = tanh(log_scale, MAX_LOG_SCALE)
        return (x + shift) * log_scale.exp(), log_scale

    def _invert_block(self, block: Block, y: Tensor, context: Tensor | None) -> Tensor:
        x = y.clone()
        for nodes, network in block.generations:
            shift, log_scale = network.given(context)(x).chunk(2)
            x[nodes] = y[nodes] / tanh(log_scale, MAX_LOG_SCALE).exp() - shift
        return x
