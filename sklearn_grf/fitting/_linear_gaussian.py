"""The linear-Gaussian network with hidden nodes that fits a table best: a VAE's start.

Its likelihood needs only the columns' covariance, so it is fitted in moments from several
starts. Every latent then begins training in use, and a linear table needs no training at all.
"""

import torch
from torch import Tensor

from sklearn_grf.graph import Structure
from sklearn_grf.nn.noise import Noise


def draw_latents(
    structure: Structure, x: Tensor, weight: Tensor, copies: int, noise: Noise
) -> Tensor:
    """Return standardised draws of the latents for `copies` copies of x, one after the other.

    The nodes of `structure` are the columns of x, which must be complete, and then the latents.
    The optimiser reads each loss, so all of this belongs on the CPU.
    """
    n_rows, n_columns = x.shape
    x = x.double().clamp(-10, 10)
    share = weight.double() / weight.sum()
    x = x - share @ x
    x = x / (share @ x.square()).sqrt().clamp(min=1e-6)
    network = _Network(structure, x.T * share @ x, float(weight.sum()))
    n_starts, n_steps = (1, 50) if structure.n_nodes > 300 else (4, 1000)
    fits = [network.fit(noise, 100) for _ in range(n_starts)]
    best = network.fit(noise, n_steps, min(fits, key=network.loss))

    precision = network.precision(best)
    hidden, cross = precision[n_columns:, n_columns:], precision[n_columns:, :n_columns]
    factor = torch.linalg.cholesky(hidden)
    mean = -x @ torch.cholesky_solve(cross, factor).T
    # Draws come in antithetic pairs, so that their errors cancel in every linear statistic.
    gaussian = noise.normal((copies + 1) // 2 * n_rows, len(hidden), like=x)
    deviation = torch.linalg.solve_triangular(factor, gaussian, upper=False, left=False)
    z = mean.repeat(copies, 1) + torch.cat([deviation, -deviation])[: copies * n_rows]
    return (z / z.std(0)).float()


class _Network:
    """The loss of a vector of edge weights, followed by the log of each node's noise scale."""

    def __init__(self, structure: Structure, covariance: Tensor, n_rows: float):
        edges = [(node, parent) for node, own in enumerate(structure.parents) for parent in own]
        self.edges = tuple(torch.tensor(edges, device=covariance.device).T)
        self.size, self.covariance, self.n_rows = structure.n_nodes, covariance, n_rows

    def precision(self, parameters: Tensor) -> Tensor:
        weights, log_scales = parameters.tensor_split([-self.size])
        identity = torch.eye(self.size, dtype=weights.dtype, device=weights.device)
        whitener = identity.index_put(self.edges, -weights) * (-log_scales).exp()[:, None]
        return whitener.T @ whitener

    def loss(self, parameters: Tensor) -> Tensor:
        n_columns = len(self.covariance)
        weights, log_scales = parameters.tensor_split([-self.size])
        precision = self.precision(parameters)
        factor, failed = torch.linalg.cholesky_ex(precision[n_columns:, n_columns:])
        cross = torch.linalg.solve_triangular(
            factor, precision[n_columns:, :n_columns], upper=False
        )
        marginal = precision[:n_columns, :n_columns] - cross.T @ cross
        fit = (
            0.5 * (marginal * self.covariance).sum() + log_scales.sum() + factor.diag().log().sum()
        )
        # Weak priors decide what the data leave open: the latents' scales, and how noise is split.
        # The last one keeps each latent in use where that costs no likelihood.
        influence = torch.zeros_like(log_scales).index_add(0, self.edges[1], weights.square())
        variances = (2 * log_scales).exp()
        prior = (0.5 * (influence + variances - log_scales) + 0.03 / variances).sum()
        prior = prior - (influence[n_columns:] + 1e-6).log().sum()
        return (fit + prior / self.n_rows).nan_to_num(1e30) + 1e30 * (failed > 0)

    def fit(self, noise: Noise, n_steps: int, start: Tensor | None = None) -> Tensor:
        if start is None:
            weights = 0.3 * noise.normal(len(self.edges[0]), like=self.covariance)
            start = torch.cat([weights, weights.new_full((self.size,), -0.3)])
        parameters = start.clone().requires_grad_()
        optimizer = torch.optim.LBFGS(
            [parameters],
            max_iter=n_steps,
            history_size=20,
            tolerance_change=1e-7,
            line_search_fn="strong_wolfe",
        )

        def closure() -> Tensor:
            loss = self.loss(parameters)
            parameters.grad = torch.autograd.grad(loss, parameters)[0].nan_to_num(0, 0, 0)
            return loss

        optimizer.step(closure)
        return parameters.detach()
