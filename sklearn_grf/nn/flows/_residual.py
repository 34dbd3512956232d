"""The graphical residual flow of Mouton (2023), chapter 4."""

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows._base import Architecture, Recipe
from sklearn_grf.nn.flows._stacked import Block, StackedFlow
from sklearn_grf.nn.masked import BIAS_RATE, Network
from sklearn_grf.nn.solvers import FixedPointSolver, InversionError, Solution


class ResidualFlow(StackedFlow):
    """Blocks ``x + W2 h(W1 x + b1) + b2``, masked by the graph and kept contractive.

    Each matrix is scaled by ``min(1, lipschitz / norm)``, where the norm is spectral. The columns
    that read the context need no bound. Each hidden unit has a learnt sharpness ``beta``, as
    ``h(beta a) / beta``, which leaves the bound on its slope as it is.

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
            weights, _ = self.networks.matrices()
            for layer, weight in zip(self.networks.layers, weights[:-1], strict=False):
                excess = (spectral_bound(weight) / self.lipschitz).clamp(min=1)[:, None]
                layer.get_parameter("values").div_(excess)
                self.log_sharpness.append(excess.log().repeat(1, weight.shape[1]) / BIAS_RATE)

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

    def _networks(self) -> list[Network]:
        weights, context = self.networks.matrices()
        if len(weights) == 2:  # The two layers have one shape, and so can share the work.
            norms = spectral_bound(torch.cat([weights[0], weights[1].mT])).view(2, -1)
        else:
            norms = torch.stack([spectral_bound(weight) for weight in weights])
        factors = (self.lipschitz / norms).clamp(max=1)[..., None, None]
        weights = [weight * factor for weight, factor in zip(weights, factors, strict=True)]
        for layer, log_sharpness in enumerate(self.log_sharpness):
            sharpness = (BIAS_RATE * log_sharpness).exp()
            weights[layer] = weights[layer] * sharpness[:, :, None]
            weights[layer + 1] = weights[layer + 1] / sharpness[:, None, :]
            if layer == 0:
                context = context * sharpness[:, :, None]
        return self.networks.unstack(weights, context, self.networks.own_weights(weights))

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


def spectral_bound(matrices: Tensor) -> Tensor:
    """Return a tight upper bound on the spectral norm of each matrix of a stack.

    It is ``(sum of sigma^256)^(1/256)`` over the singular values, from the 64th power of the Gram
    matrix, and exceeds the norm by at most ``rank^(1/256)``: 1% at rank 12, 2% at 150. Power
    iteration instead underestimates the norm, and keeps a state that averaged weights do not match.
    """
    if matrices.shape[1] < matrices.shape[2]:
        matrices = matrices.mT
    gram = matrices.mT @ matrices
    gram.diagonal(dim1=1, dim2=2).add_(1e-8)  # A matrix of zeros would give 0 / 0.
    # Rescaling between the powers avoids overflow. It cancels, so it needs no gradient.
    first = torch.linalg.matrix_norm(gram.detach(), keepdim=True)
    gram = torch.linalg.matrix_power(gram / first, 8)
    second = torch.linalg.matrix_norm(gram.detach(), keepdim=True)
    last = torch.linalg.matrix_norm(torch.linalg.matrix_power(gram / second, 8))
    return (first ** (1 / 2) * second ** (1 / 16)).flatten() * last ** (1 / 128)
