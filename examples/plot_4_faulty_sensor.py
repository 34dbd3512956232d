"""
Finding the faulty sensor
=========================

A fault in a plant disturbs every reading downstream of it. The detector asks of each reading
whether it follows from its parents, so it blames the place where the fault arose.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_grf import GraphicalFlowDensity, GraphicalOutlierDetector
from sklearn_grf.plot import plot_blame

rng = np.random.default_rng(0)
plant = {
    "pump": ["load"],
    "flow": ["pump"],
    "pressure": ["flow"],
    "vibration": ["pump"],
    "coolant": ["flow", "load", "ambient"],
    "bearing": ["coolant", "vibration"],
}


def simulate(n_rows, flow_error=0.0):
    """Run the plant, with an error in the flow that the later stages inherit."""
    rows = pd.DataFrame({"load": rng.uniform(30, 100, n_rows)})
    rows["ambient"] = rng.normal(18, 5, n_rows)
    rows["pump"] = rng.normal(600 + 12 * rows.load, 60)
    rows["flow"] = rng.normal(np.sqrt(rows.pump), 0.8) + flow_error
    rows["pressure"] = rng.normal(rows.flow**2 / 400, 0.05)
    rows["vibration"] = rng.lognormal(rows.pump / 1500, 0.1)
    rows["coolant"] = rng.normal(rows.ambient + 20 * rows.load / rows.flow, 0.7)
    rows["bearing"] = rng.normal(rows.coolant + 4 * rows.vibration, 1)
    return rows


history = simulate(3000)
density = GraphicalFlowDensity(plant, random_state=0)
detector = GraphicalOutlierDetector(density, contamination=0.01).fit(history)

# %%
# The fault lowers the flow by little more than its usual spread, so most faulty rows look
# ordinary when each column is judged on its own.

normal, faulty = simulate(1000), simulate(1000, flow_error=-4)
print(f"Flagged: {np.mean(detector.predict(normal) == -1):.1%} of normal rows")
print(f"Flagged: {np.mean(detector.predict(faulty) == -1):.1%} of faulty rows")

by_graph = detector.explain(faulty).idxmin(axis=1)
by_column = ((faulty - history.mean()) / history.std()).abs().idxmax(axis=1)
print(f"The least tail probability blames the flow in {np.mean(by_graph == 'flow'):.1%} of them")
print(f"The largest z-score blames the flow in {np.mean(by_column == 'flow'):.1%} of them")

# %%
# The blame for one row, drawn on the graph.

plot_blame(detector, faulty.iloc[0])
plt.show()
