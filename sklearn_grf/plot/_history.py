"""The course of training."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sklearn_grf.plot._axes import make_axes
from sklearn_grf.plot._inputs import fitted


def plot_history(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training and validation loss of each epoch.

    Parameters
    ----------
    model : fitted estimator
        Any estimator of this package.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    history = fitted(model, "history_", "estimator of sklearn_grf").history_
    if not history:
        raise ValueError("The model was trained for no epochs, so it has no history to draw.")
    [ax] = make_axes(ax, (5.5, 3.5))
    for key, label in (("train_loss", "training"), ("valid_loss", "validation")):
        if losses := {i: epoch[key] for i, epoch in enumerate(history, 1) if key in epoch}:
            ax.plot(list(losses), list(losses.values()), marker=".", label=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="epoch", ylabel="loss per row, in standardised units")
    ax.legend(frameon=False)
    return ax
