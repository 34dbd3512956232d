"""Draws the pictures of the tutorial and the README. Run it as ``python -m docs.pictures``."""

import contextlib
import tempfile

import matplotlib.pyplot as plt

from sklearn_grf.plot import plot_dag, plot_effects
from tests.test_docs import ROOT, run_page

STATIC = ROOT / "docs" / "_static"
DPI = 90

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    names = run_page(ROOT / "docs" / "tutorial.md")
for number in plt.get_fignums():
    plt.figure(number).savefig(STATIC / f"tutorial-{number}.png", dpi=DPI)

figure, axes = plt.subplots(1, 2, figsize=(11, 2.2), width_ratios=(7, 3), layout="constrained")
plot_dag(names["dag"], ax=axes[0])
axes[0].set_title("The graph learnt from a clinic's records")
plot_effects(names["effect"], by="age", ax=axes[1])
axes[1].set(title="What the drug does", xlabel="change in pressure, with 95% intervals")
figure.savefig(STATIC / "overview.png", dpi=DPI)
