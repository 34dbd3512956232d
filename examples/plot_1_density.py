"""
Density and samples
===================

Fit the density of a table that comes with a graph, score new rows, and draw more. This is what
``make demo`` runs. Given a file name, the script saves its picture there.
"""

import sys

import matplotlib.pyplot as plt
import torch
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split

from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.datasets import make_tree
from sklearn_grf.plot import plot_dag, plot_samples

data = make_tree(8000, random_state=0)
train, test = train_test_split(data.frame, test_size=2000, random_state=0)
model = GraphicalFlowDensity(data.dag, random_state=0).fit(train)

# %%
# The score is the mean log-density of rows that the fit has not seen. These data are synthetic,
# so the true density is known, and it shows the best that any model can do.

mixtures = [GaussianMixture(n, random_state=0).fit(train) for n in (4, 8, 16, 32)]
mixture = min(mixtures, key=lambda candidate: candidate.bic(train))
truth = data.log_joint({name: torch.tensor(test[name].to_numpy()) for name in test})

print("Held-out log-density per row (higher is better)")
print(f"  true density          {truth.mean():7.3f}")
print(f"  GaussianMixture       {mixture.score(test):7.3f}")
print(f"  GraphicalFlowDensity  {model.score(test):7.3f}")

# %%
# Samples come back as a frame with the columns that ``fit`` saw.

samples = model.sample(len(test), random_state=0)

figure, axes = plt.subplots(
    1, 4, figsize=(11, 2.7), width_ratios=(3, 2, 2, 2), layout="constrained"
)
plot_dag(model, ax=axes[0])
plot_samples(test, samples, [("z0", "z1"), ("z2", "z3"), "z3"], axes=axes[1:])
for path in sys.argv[1:]:
    figure.savefig(path, dpi=90)
    print(f"Saved the picture as {path}")
plt.show()
