"""Figure 7.6: the mutual information between true and learnt latents."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from benchmarks.harness import RESULTS, Metrics, Trial, require
from sklearn_grf import SIReNVAE
from sklearn_grf.metrics import mutual_information

HEADINGS = {
    "own": "Figure 7.6: mean information between a learnt latent and its true self, nats",
    "matched": "Figure 7.6: share of learnt latents that know most about their true self",
    "likeness": "Figure 7.6: correlation of the true and the learnt table of information",
}

# Each pair of nodes trains a network, so a large graph is seen in part.
_MAX_LATENTS, _N_ROWS, _N_STEPS = 15, 3000, 60


def compare(vae: SIReNVAE, network: Bunch, trial: Trial) -> Metrics:
    """Summarise the figure's three panels, and draw them beside the stored results."""
    require("matplotlib")
    latent = vae.latent_names_[:_MAX_LATENTS]
    columns = [x for x in network.observed if not network.dag.pred[x].keys().isdisjoint(latent)]

    def with_latents(rows: pd.DataFrame) -> pd.DataFrame:
        z = vae.sample_posterior(rows, random_state=trial.seed)[:, 0]
        return pd.DataFrame(z, rows.index, vae.latent_names_).join(rows)[latent + columns]

    def estimate(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
        n_steps = 2 if trial.quick else _N_STEPS
        return mutual_information(first[latent], second, random_state=trial.seed, n_steps=n_steps)

    true = network.frame[latent + columns][:_N_ROWS]
    inferred = with_latents(network.frame[network.observed][:_N_ROWS])
    # `sample` returns only the columns, so the posterior supplies the latents behind them.
    drawn = with_latents(vae.sample(len(true), random_state=trial.seed))
    is_self = np.eye(len(latent), true.shape[1], dtype=bool)
    panels = {
        "True (rows)\nand inferred": estimate(true, inferred[latent]),
        "Within the true network": estimate(true, true).mask(is_self),
        "Within the learnt network": estimate(drawn, drawn).mask(is_self),
    }
    if not trial.quick:
        _draw(panels, RESULTS / f"information-{network.name}-{trial.seed}.png")
    across, within_true, within_learnt = (panel.to_numpy() for panel in panels.values())
    return {
        "own": across.diagonal().mean(),
        "matched": np.mean(across.argmax(axis=0) == np.arange(len(latent))),
        "likeness": np.corrcoef(within_true[~is_self], within_learnt[~is_self])[0, 1],
    }


def _draw(panels: dict[str, pd.DataFrame], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 4), layout="constrained")
    axes = figure.subplots(1, len(panels), width_ratios=[p.shape[1] for p in panels.values()])
    greatest = max(panel.max(axis=None) for panel in panels.values())
    for ax, (title, panel) in zip(axes, panels.items(), strict=True):
        image = ax.imshow(panel, cmap="Blues", vmin=0, vmax=greatest)
        ax.set_xticks(range(panel.shape[1]), panel.columns, rotation=90, fontsize=6)
        ax.set_yticks(range(len(panel)), panel.index, fontsize=6)
        ax.set_title(title)
    figure.colorbar(image, ax=axes, label="Mutual information, nats")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=150)
