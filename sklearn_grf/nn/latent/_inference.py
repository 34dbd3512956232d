"""A posterior under a joint that the user gives as a function, as simulations, or as both."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sklearn_grf.nn.flows import Recipe
from sklearn_grf.nn.latent._bounds import lower_bound
from sklearn_grf.nn.latent._posteriors import Posterior
from sklearn_grf.nn.noise import Noise
from sklearn_grf.nn.objective import Objective
from sklearn_grf.nn.warp import Warp

# The weighted draws for each row.
_N_DRAWS = 32

_SUPPORT = (
    "If a latent cannot take every real value, declare its support, as in "
    "latent={'scale': 'positive', 'mean': 'real'}."
)


@dataclass(frozen=True)
class KnownJoint:
    """The user's log-joint, as a density of standardised latents. It is called in float64."""

    function: Callable[[dict[Hashable, Tensor]], Tensor]
    columns: Sequence[Hashable]
    latents: dict[Hashable, Warp]
    #: For each latent, the number of its classes, or 0.
    n_levels: Sequence[int]

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # the user's function may hold anything, and is never trained

    def __call__(self, numbers: Tensor, z: Tensor) -> Tensor:
        """Score z of shape (n_rows, n_draws, n_latent) for rows in the user's units."""
        shape = z.shape[:2]
        nodes = dict(zip(self.columns, numbers.T[..., None].expand(-1, *shape), strict=True))
        log_slope: Tensor | float = 0.0
        values = z.permute(2, 0, 1).contiguous().double()
        for (name, warp), value in zip(self.latents.items(), values, strict=True):
            nodes[name], own = warp.into_support(value)
            log_slope = log_slope + own
        try:
            result = self.function(nodes)
        except KeyError as error:
            error.add_note(f"log_joint is given the nodes {list(nodes)}.")
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            if not z.is_cpu:  # a function with constants of its own may work only on the CPU
                return self(numbers.cpu(), z.cpu()).to(z.device)
            error.add_note(
                "log_joint is given tensors, and must use torch operations, not NumPy's. "
                + _SUPPORT
            )
            raise
        if not isinstance(result, Tensor) or result.shape != shape:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result)
            raise ValueError(
                f"log_joint must return a tensor of the shape that each node has, {tuple(shape)}, "
                f"but returned {found}. Add up the nodes' terms with torch, and sum over no axis."
            )
        return result + log_slope

    def check(self, numbers: Tensor, z: Tensor) -> None:
        """Refuse a function that is not finite, or has no gradient, at these latents."""
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            result = self(numbers, z)
        if (bad := ~result.isfinite()).any():
            pairs = zip(self.latents.items(), z.detach()[bad][0].double(), strict=True)
            at = {
                name: float(f"{warp.into_support(value)[0]:.3g}") for (name, warp), value in pairs
            }
            raise ValueError(
                f"log_joint returned {'NaN' if result[bad][0].isnan() else 'infinity'} at {at}. "
                + _SUPPORT
            )
        if not result.requires_grad and not all(self.n_levels):
            raise ValueError(
                "log_joint has no gradient in the latents. Compute it with torch operations on "
                "the tensors that it is given."
            )


def _no_joint(numbers: Tensor, z: Tensor) -> Tensor:
    raise ValueError("The ELBO needs a joint.")


class Inference(Objective):
    """The reverse divergence if given `numbers`, the forward one if given `z`, or their mean."""

    recipe = Recipe(learning_rate=3e-3, batch_size=256, max_epochs=120, patience=20)

    def __init__(self, posterior: Posterior, joint: Callable[[Tensor, Tensor], Tensor] = _no_joint):
        super().__init__()
        self.config = {"posterior": posterior}
        self.posterior, self.joint = posterior, joint

    def forward(self, x: Tensor, numbers: Tensor | None = None, z: Tensor | None = None) -> Tensor:
        losses = []
        if numbers is not None:
            # Every step should see some hundreds of draws, however few rows there are.
            n_draws = max(4 if self.training else 8, 512 // len(x))
            losses.append(-self.elbo(x, numbers, n_draws, self.noise))
        if z is not None:
            losses.append(-self.posterior.log_prob(z, x).sum(1).double())
        return torch.stack(losses).mean(0)[:, None]

    @torch.no_grad()
    def resampled(self, x: Tensor, numbers: Tensor, noise: Noise) -> Tensor:
        """Return for each row one of its draws, chosen by importance, which is nearer the truth."""
        chosen = []
        for z, log_weights in self._weighted(x, numbers, noise):
            gumbel = noise.gumbel(*log_weights.shape, like=x)
            chosen.append(z.take_along_dim((log_weights + gumbel).argmax(1)[:, None, None], 1))
        return torch.cat(chosen)[:, 0]

    @torch.no_grad()
    def divergence(self, x: Tensor, numbers: Tensor, noise: Noise) -> float:
        """Estimate the mean KL(q || p), as the importance-weighted bound less the ELBO."""
        log_weights = torch.cat([own for _, own in self._weighted(x, numbers, noise)])
        return float((log_weights.logsumexp(1) - log_weights.mean(1)).mean()) - math.log(_N_DRAWS)

    def _weighted(
        self, x: Tensor, numbers: Tensor, noise: Noise
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield draws and their log-weights, for some rows at a time."""
        for rows in torch.arange(len(x), device=x.device).split(512):
            z, log_q, _ = self.posterior.draw(x[rows], _N_DRAWS, noise)
            yield z, (self.joint(numbers[rows], z) - log_q).nan_to_num(-torch.inf)

    def elbo(self, x: Tensor, numbers: Tensor, n_draws: int, noise: Noise) -> Tensor:
        """Estimate each row's ELBO, in the user's units."""
        return lower_bound(
            "elbo", lambda z: self.joint(numbers, z), self.posterior, x, n_draws, noise
        )
