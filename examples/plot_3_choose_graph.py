"""
Choosing between graphs
=======================

Do rain and sun act on the yield only through the soil's moisture, or also directly? The score is
a log-density of held-out rows, so an ordinary grid search can compare graphs, with no ``y`` and no
scorer. Do not use it to orient edges: graphs that imply the same independences, such as a chain
and its reverse, can hold the same density.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, train_test_split

from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.plot import plot_calibration

rng, n_fields = np.random.default_rng(0), 2000
fields = pd.DataFrame({"rain": rng.gamma(4, 20, n_fields), "sun": rng.normal(7, 1.5, n_fields)})
fields["moisture"] = rng.normal(10 + 3 * np.sqrt(fields.rain) - 2 * fields.sun, 2)
fields["yield"] = rng.normal(fields.sun * np.tanh(fields.moisture / 20), 0.5)
train, test = train_test_split(fields, random_state=0)

chain = [("rain", "moisture"), ("sun", "moisture"), ("moisture", "yield")]
graphs = {
    "no edges": [],
    "moisture alone": chain,
    "moisture and rain": [*chain, ("rain", "yield")],
    "moisture and sun (true)": [*chain, ("sun", "yield")],
    "all edges": None,
}
search = GridSearchCV(GraphicalFlowDensity(random_state=0), {"dag": list(graphs.values())}, cv=3)
search.fit(train)

# %%
# Compare graphs fold by fold, which cancels the luck of the split. A missing edge costs much and
# a needless one little, so of the graphs that come close to the best, take the sparsest.

folds = np.column_stack([search.cv_results_[f"split{k}_test_score"] for k in range(3)])
losses = pd.DataFrame(folds[search.best_index_] - folds, index=list(graphs))
print("Nats per row below the best graph, in each fold")
print(losses.round(3))

# %%
# One fit can also point to the edge that it lacks. Here yield's noise follows the sun's most.

plot_calibration(GraphicalFlowDensity(chain, random_state=0).fit(train), test)
plt.show()
