"""The state in which an autoencoder begins training."""

import torch
from torch import Tensor

from sklearn_grf.nn._density import thinned
from sklearn_grf.nn.latent._autoencoder import Autoencoder
from sklearn_grf.nn.latent._linear_gaussian import draw_latents
from sklearn_grf.nn.latent._models import JointModel
from sklearn_grf.nn.latent._posteriors import NodewisePosterior
from sklearn_grf.nn.noise import Noise

_START_ROWS = 40_000


@torch.no_grad()
def start_autoencoder(module: Autoencoder, x: Tensor, noise: Noise) -> None:
    """Fit the best linear-Gaussian network and its posterior, as far as the parts can hold them."""
    model, posterior = module.model, module.posterior
    module.is_blank = not (
        isinstance(model, JointModel) and isinstance(posterior, NodewisePosterior)
    )
    x = thinned(x, _START_ROWS)
    if not isinstance(model, JointModel):
        model.initialize(x, noise.normal(len(x), posterior.n_latent, like=x))
        return

    copies = min(_START_ROWS // len(x), 64)
    copies -= copies % 2 * (copies > 1)
    z = draw_latents(model.flow.structure, _as_numbers(x, model), copies, noise)
    model.initialize(x.repeat(copies, 1), z, copies)
    model.flow.set_share(0.0)
    if isinstance(posterior, NodewisePosterior):
        # The model's own draws teach the posterior, since the table may have few rows.
        n_rows = min(100 * len(x) + 100 * model.flow.structure.n_nodes, _START_ROWS)
        x, z = model.sample(n_rows, noise).tensor_split([x.shape[1]], 1)
        posterior.flow.initialize(z, x, line_copies=1)
        posterior.flow.set_share(0.0)
        posterior.flow.become_posterior()


def _as_numbers(x: Tensor, model: JointModel) -> Tensor:
    """Stand in for each categorical column by whether it has its commonest category."""
    axes = model.flow.axes.axes[: x.shape[1]]
    is_categorical = torch.tensor([axis.n_levels > 0 for axis in axes], device=x.device)
    return x.where(~is_categorical, (x == x.mode(0).values).to(x.dtype))
