"""Pictures of graphs, fits and faults. Each function takes and returns matplotlib axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'sklearn_grf.plot needs matplotlib. In the source folder, run: pip install ".[plot]"'
    ) from error

from sklearn_grf.plot._attribution import plot_attribution
from sklearn_grf.plot._calibration import plot_calibration
from sklearn_grf.plot._effects import plot_dose_response, plot_effects, plot_overlap
from sklearn_grf.plot._graphs import plot_blame, plot_dag, plot_inverse
from sklearn_grf.plot._history import plot_history
from sklearn_grf.plot._latents import plot_activity, plot_mutual_information, plot_ranks
from sklearn_grf.plot._samples import plot_samples

__all__ = [
    "plot_activity",
    "plot_attribution",
    "plot_blame",
    "plot_calibration",
    "plot_dag",
    "plot_dose_response",
    "plot_effects",
    "plot_history",
    "plot_inverse",
    "plot_mutual_information",
    "plot_overlap",
    "plot_ranks",
    "plot_samples",
]
