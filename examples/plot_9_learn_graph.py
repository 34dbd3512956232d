"""
Learning a graph, and testing one
=================================

An analyst has drawn a graph of a clinic's records. ``check_dag`` finds the edge that it lacks and
the edge that it does not need. ``DAGSearch`` then learns the graph from the table alone, and shows
which directions the rows cannot settle.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_grf import DAGSearch, check_dag
from sklearn_grf.plot import plot_dag

rng, n_patients = np.random.default_rng(0), 1500
height = rng.normal(170, 9, n_patients)
weight = rng.normal(0.9 * height - 80, 8)
clinic = rng.choice(["north", "south", "west"], n_patients)
dose = rng.gamma(8, np.where(clinic == "north", 18, 10))
level = rng.normal(10 * np.tanh(dose / weight / 1.5), 0.6)
nausea = rng.random(n_patients) < 1 / (1 + np.exp(7 - level))
patients = pd.DataFrame(
    {
        "height": height,
        "weight": weight,
        "clinic": clinic,
        "dose": dose,
        "level": level,
        "nausea": nausea,
    }
)

drawn = [
    ("height", "weight"),
    ("clinic", "dose"),
    ("dose", "level"),
    ("level", "nausea"),
    ("height", "nausea"),
]
report = check_dag(drawn, patients)
print(report)
plot_dag(report)

# %%
# Height and weight are jointly normal, so either could cause the other, and the dose predicts the
# clinic as well as the clinic predicts the dose. The search says so, and a model with this graph
# would refuse to predict the effect of changing one of the four.

search = DAGSearch().fit(patients)
print(search.edges_.round(2))
plot_dag(search)

# %%
# Knowledge settles both.

search = DAGSearch(tiers=[["height", "clinic"], ["weight", "dose"]]).fit(patients)
print(search.edges_.round(2))
plt.show()
