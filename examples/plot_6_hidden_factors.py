"""
Hidden factors from few rows
============================

Nine test marks measure three abilities that nobody observes, and there are only 150 pupils. A
graph says which ability drives which mark. With it, ``SIReNVAE`` has less to learn than without,
and each of its latents has a name.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_grf import SIReNVAE
from sklearn_grf.metrics import mutual_information
from sklearn_grf.plot import plot_activity, plot_inverse, plot_mutual_information

marks_of = {
    "verbal": ["reading", "writing", "spelling"],
    "numeric": ["algebra", "fractions", "statistics"],
    "spatial": ["geometry", "maps", "drawing"],
}
dag = [(ability, mark) for ability, marks in marks_of.items() for mark in marks]
dag.append(("numeric", "spatial"))

rng, n_pupils = np.random.default_rng(0), 1150
abilities = pd.DataFrame(rng.normal(size=(n_pupils, 3)), columns=list(marks_of))
abilities["spatial"] = 0.5 * abilities.numeric + 0.85 * abilities.spatial
marks = pd.DataFrame(
    {
        mark: rng.normal(50 + 40 * np.tanh(abilities[ability] / 2 + rng.normal(0, 0.2)), 7)
        for ability, names in marks_of.items()
        for mark in names
    }
)
train, test = marks[:150], marks[150:]

vae = SIReNVAE(dag, random_state=0).fit(train).set_output(transform="pandas")
_ = plot_inverse(vae)

# %%
# Compare it with the same model without a graph, on new pupils. A learnt latent has no fixed
# sign or scale, so it is judged by its rank correlation with the truth. The model without a graph
# gets its best latent for each ability.

plain = SIReNVAE(n_components=3, random_state=0).fit(train).set_output(transform="pandas")
for name, model in {"With the graph": vae, "Without": plain}.items():
    latents = model.transform(test)
    print(f"{name}: held-out log-density {model.score(test):.2f}")
    for ability, truth in abilities[150:].items():
        match = latents.corrwith(truth, method="spearman").abs()
        print(f"  {ability:8} rank correlation {match.get(ability, match.max()):.2f}")

# %%
# Without the truth, check that no latent has collapsed, and that each is informed by the marks
# that the graph gives it.

information = mutual_information(vae.transform(test), test, n_steps=150, random_state=0)
_, axes = plt.subplots(1, 2, figsize=(10, 3), width_ratios=(2, 3), layout="constrained")
plot_activity(vae, ax=axes[0])
plot_mutual_information(information, dag, ax=axes[1])
plt.show()
