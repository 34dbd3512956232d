"""
Real data: protein signalling
=============================

The table of Sachs et al. (2005) holds the levels of 11 proteins and phospholipids in 7,466 human
cells. Its columns span four orders of magnitude, and the estimator takes them as they are.

``fetch_sachs`` downloads the table once. The manual runs this example only if the environment
variable ``SKLEARN_GRF_DATA`` names the folder for it.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split

from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.datasets import fetch_sachs
from sklearn_grf.plot import plot_calibration, plot_dag, plot_samples

data = fetch_sachs()
train, test = train_test_split(data.frame, test_size=0.2, random_state=0)
model = GraphicalFlowDensity(data.dag, random_state=0).fit(train)
_ = plot_dag(model)

# %%
# A Gaussian mixture does far better on the logarithms of such data, so it gets those too. The
# slope of the logarithm brings that score back to the table's units.


def mixture_score(train, test):
    mixtures = [GaussianMixture(n, random_state=0).fit(train) for n in (5, 10, 20, 40)]
    return min(mixtures, key=lambda mixture: mixture.bic(train)).score(test)


log_train, log_test = np.log(train), np.log(test)
scores = {
    "GaussianMixture": mixture_score(train, test),
    "GaussianMixture on logarithms": (
        mixture_score(log_train, log_test) - log_test.sum(axis=1).mean()
    ),
    "GraphicalFlowDensity": model.score(test),
}
print("Held-out log-density per row (higher is better)")
for name, score in scores.items():
    print(f"  {name:32}{score:7.2f}")

# %%
# Samples against held-out cells, in logarithms: each column, and five of the graph's edges.

samples = model.sample(5000, random_state=0)
edges = [("Raf", "Mek"), ("Plcg", "PIP2"), ("Erk", "Akt"), ("PKC", "P38"), ("PKA", "Jnk")]
axes = plot_samples(np.log10(test), np.log10(samples), [*test.columns, *edges])
_ = axes[0].figure.supxlabel("log10 of the level")

# %%
# The table pools several experiments, which the graph does not mention. Whatever they change in
# two nodes at once shows as a correlation of the nodes' noises.

plot_calibration(model, test)
plt.show()
