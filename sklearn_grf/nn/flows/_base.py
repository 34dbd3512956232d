"""The interface that every flow implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Generator, Tensor, nn

from sklearn_grf.graph import Structure
from sklearn_grf.nn import normal

Prepared = TypeVar("Prepared")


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
    sparse : bool, optional
        Whether a masked flow keeps all its costs in proportion to the edges. Siblings then share
        fewer hidden units, and a residual block has a looser bound. By default, above 100 nodes.
    """

    n_blocks: int | None = None
    hidden_units: tuple[int, ...] | None = None
    activation: str | None = None
    lipschitz: float = 0.99
    sparse: bool | None = None


@dataclass(frozen=True)
class Recipe:
    """How a flow trains best, on 10,000 rows, where the user does not say."""

    learning_rate: float = 1e-2
    batch_size: int = 256
    max_epochs: int = 400
    patience: int = 16
    weight_decay: float = 0.0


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
    #: Whether each node's term depends on its parents alone, as queries and missing values need.
    factorises: ClassVar[bool] = False

    def __init__(self, structure: Structure, architecture: Architecture, generator: Generator):
        super().__init__()
        self.structure = structure
        #: The arguments that build this flow again, but for the generator, with no default left.
        self.config: dict[str, Any] = {"structure": structure, "architecture": architecture}
        self._prepared: dict[Hashable, Any] = {}
        self.register_load_state_dict_post_hook(_refresh_after_loading)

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

    def initialize(
        self, x: Tensor, context: Tensor | None = None, weight: Tensor | None = None
    ) -> None:
        """Set weights from the training rows, before the first gradient step.

        A value whose `weight` is 0 says nothing about its own node.
        """

    def resume(self) -> None:
        """Prepare for training, by bringing in whatever the start left out."""

    def finalize(self) -> None:
        """Make exact whatever training only estimated, after the last gradient step."""

    def train(self, mode: bool = True) -> Self:
        self._prepared = {}
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": {}}

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._prepared = {}
        return super()._apply(*args, **kwargs)

    def _once(self, key: Hashable, prepare: Callable[[], Prepared]) -> Prepared:
        """Return ``prepare()``, some work on the weights.

        In evaluation without gradients it is kept, until the weights may have changed.
        """
        prepared = self._prepared
        if self.training or torch.is_grad_enabled():
            prepared.pop("kept", None)  # a fused optimiser's step would go uncounted
            return prepare()
        if "tensors" not in prepared:
            tensors = [*self.parameters(), *self.buffers()]
            prepared["tensors"] = [tensor for tensor in tensors if not tensor.is_inference()]
        version = sum(tensor._version for tensor in prepared["tensors"])
        kept = prepared.setdefault("kept", {})
        if key not in kept or kept[key][0] != version:
            kept[key] = version, prepare()
        return kept[key][1]

    def refresh(self) -> None:
        """Take note that the weights have changed."""
        self._prepared = {}


def _refresh_after_loading(flow: Flow, _: Any) -> None:
    flow.refresh()
