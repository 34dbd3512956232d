"""The graphical residual flow of Mouton (2023), chapter 4."""

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows._base import Architecture, Recipe
from sklearn_grf.nn.flows._norms import row_bounds, spectral_bound
from sklearn_grf.nn.flows._stacked import Block, StackedFlow
from sklearn_grf.nn.masked import BIAS_RATE, Network, Weights
from sklearn_grf.nn.solvers import FixedPointSolver, InversionError, Solution
from sklearn_grf.nn.sparse import take


class ResidualFlow(StackedFlow):
    """Blocks ``x + W2 h(W1 x + b1) + b2``, masked by the graph and kept contractive.

    Each matrix is scaled by ``min(1, lipschitz / norm)``, where the norm is spectral. In a sparse
    flow each row has its own such factor, from `row_bounds`. The columns that read the context
    need no bound. Each hidden unit has a learnt sharpness ``beta``, as ``h(beta a) / beta``, which
    leaves the bound on its slope as it is.

    Attributes
    ----------
    solver : FixedPointSolver
        How `inverse` inverts each block. It may be replaced.

    Examples
    --------
    >>> chain = Structure(((), (0,), (1,)))
    >>> flow = ResidualFlow(chain, Architecture(), torch.Generator().manual_seed(0))
    >>> x = torch.tensor([[0.5, -1.0, 2.0]])
    >>> y, log_slope = flow(x)
    >>> solution = flow.solve(y, solver=FixedPointSolver("banach", tolerance=1e-5))
    >>> bool(solution.converged), torch.allclose(solution.x, x, atol=1e-3)
    (True, True)
    """

    # Where a node is nearly a function of its parents, the stack magnifies the jitter of each step.
    recipe = Recipe(learning_rate=3e-3, batch_size=256, max_epochs=400, patience=24)
    default_blocks = 12
    default_activation = "lipmish"
    min_width = 96

    def __init__(self, structure: Structure, architecture: Architecture, generator: Generator):
        super().__init__(structure, architecture, generator)
        self.solver = FixedPointSolver()
        self.log_sharpness = nn.ParameterList()
        with torch.no_grad():
            # Move each hidden layer's norm into its sharpness: it starts on the bound, with
            # pre-activations of unit spread.
            for layer, norm in zip(self.networks.layers, self._norms()[:-1], strict=False):
                excess = (norm / self.lipschitz).clamp(min=1).expand(-1, layer.shape[0])
                layer.values.div_(take(excess, layer.rows))
                self.log_sharpness.append(excess.log() / BIAS_RATE)

    def solve(
        self, y: Tensor, context: Tensor | None = None, solver: FixedPointSolver | None = None
    ) -> Solution:
        """Invert as `inverse` does, but report unconverged rows instead of raising an error.

        The solver's tolerance and limit apply to each block. A row's `n_iter` is its greatest
        number of steps in any block, and it has `converged` if it did in all of them.
        """
        solutions = []

        def invert_block(block: Block, y: Tensor, context: Tensor | None) -> Tensor:
            network = block.network.given(context)
            solutions.append(_solve_block(solver or self.solver, network, y))
            return solutions[-1].x.T

        x = self._invert(y, context, invert_block, tile_rows=len(y))
        n_iter = torch.stack([solution.n_iter for solution in solutions]).amax(dim=0)
        converged = torch.stack([solution.converged for solution in solutions]).all(dim=0)
        return Solution(x, n_iter, converged)

    def _norms(self) -> list[Tensor]:
        """Return the divisors, of each matrix or of each row, that leave norms of at most one."""
        first, *later = self.networks.layers
        pairs = [(self.networks.from_nodes, first.values), *((own, own.values) for own in later)]
        if self.sparse:
            return [row_bounds(pattern, values) for pattern, values in pairs]
        matrices = [pattern.dense(values) for pattern, values in pairs]
        if len(matrices) == 2:  # The two layers have one shape, and so can share the work.
            return list(spectral_bound(torch.cat([matrices[0], matrices[1].mT])).view(2, -1, 1))
        return [spectral_bound(each)[:, None] for each in matrices]

    def _weights(self) -> Weights:
        weights, layers = self.networks.weights(), list(self.networks.layers)
        for k, (layer, norm) in enumerate(zip(layers, self._norms(), strict=True)):
            factor = self.lipschitz / norm.clamp(min=self.lipschitz)
            factor = take(factor, layer.rows) if self.sparse else factor
            if k == 0 and self.structure.n_context:
                factor = factor.where(layer.columns < self.structure.n_nodes, 1)
            weights.values[k] = weights.values[k] * factor
        for k, log_sharpness in enumerate(self.log_sharpness):
            sharpness = (BIAS_RATE * log_sharpness).exp()
            weights.values[k] = weights.values[k] * take(sharpness, layers[k].rows)
            weights.values[k + 1] = weights.values[k + 1] / take(sharpness, layers[k + 1].columns)
        return weights

    def _block(self, network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
        step, diagonal = network.with_diagonal(x)
        return x + step, diagonal.log1p()

    def _invert_block(self, block: Block, y: Tensor, context: Tensor | None) -> Tensor:
        x, _, converged = _solve_block(self.solver, block.network.given(context), y)
        if not converged.all():
            raise InversionError(
                f"{int((~converged).sum())} of {len(x)} rows did not converge under {self.solver}. "
                "Raise its max_iter or tolerance, and check that weights and context are finite."
            )
        return x.T


def _solve_block(solver: FixedPointSolver, network: Network, y: Tensor) -> Solution:
    def block(x: Tensor) -> tuple[Tensor, Tensor]:
        step, diagonal = network.with_diagonal(x.T)
        return x + step.T, diagonal.T + 1

    return solver(block, y.T)
