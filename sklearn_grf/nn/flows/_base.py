"""The interface that every flow implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn import _normal as normal


@dataclass(frozen=True)
class Architecture:
    """The size of a flow. Each flow has its own default for a field that is None.

    Parameters
    ----------
    n_blocks : int, optional
        The depth.
    hidden_units : tuple of int, optional
        The width of each hidden layer of a block.
    activation : str, optional
        A key of `ACTIVATIONS`.
    lipschitz : float, default=0.99
        The bound on the spectral norms of a residual block.
    """

    n_blocks: int | None = None
    hidden_units: tuple[int, ...] | None = None
    activation: str | None = None
    lipschitz: float = 0.99


@dataclass(frozen=True)
class Recipe:
    """How a flow trains best, on 10,000 rows, where the user does not say."""

    learning_rate: float = 1e-2
    batch_size: int = 256
    max_epochs: int = 400
    patience: int = 16


class Flow(nn.Module, ABC):
    """An invertible map whose Jacobian is triangular in the order of a DAG.

    Values have shape (n_rows, n_nodes) and a context has shape (n_rows, n_context). A flow
    computes in the dtype of its weights, and a row's result never depends on the other rows.

    Parameters
    ----------
    structure : Structure
        The parents of each node.
    architecture : Architecture
        The depth, width and activation.
    generator : torch.Generator
        The source of the initial weights, on the CPU. The global generator is never used.
    """

    recipe: ClassVar[Recipe] = Recipe()

    def __init__(self, structure: Structure, architecture: Architecture, generator: Generator):
        super().__init__()
        self.structure = structure

    @abstractmethod
    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the image of `x`, and the log of the Jacobian's diagonal."""

    @abstractmethod
    def inverse(self, y: Tensor, context: Tensor | None = None) -> Tensor:
        """Return the values whose image is `y`, without gradients."""

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """Return each node's term of the log-density under which the image is standard normal."""
        y, log_diagonal = self(x, context)
        return normal.log_density(y) + log_diagonal

    def initialize(self, x: Tensor, context: Tensor | None = None) -> None:
        """Set weights from the training rows, before the first gradient step."""

    def finalize(self) -> None:
        """Make exact whatever training only estimated, after the last gradient step."""
