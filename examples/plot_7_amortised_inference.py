"""
Amortised inference
===================

Two microphones on a line hear a source whose position and loudness are hidden. The physics is
known, but each new recording would need an inference run of its own. ``BNInverter`` learns the
posterior once, from simulations, and then answers for any recording at the cost of sampling.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import norm

from sklearn_grf import BNInverter

microphones, noise = {"left": -1.0, "right": 0.5}, 0.1
dag = {name: ["position", "loudness"] for name in microphones}
rng = np.random.default_rng(0)


def level(name, position, loudness):
    return loudness - np.log1p((position - microphones[name]) ** 2)


def simulate(n_rows):
    position, loudness = rng.normal(size=(2, n_rows))
    heard = {name: rng.normal(level(name, position, loudness), noise) for name in microphones}
    return pd.DataFrame(heard), pd.DataFrame({"position": position, "loudness": loudness})


inverter = BNInverter(dag, random_state=0).fit(*simulate(10_000))

# %%
# If the posterior is right, its 90% intervals hold the truth for 90% of new recordings.

recordings, sources = simulate(1000)
start = time.perf_counter()
draws = inverter.sample_posterior(recordings, 200, random_state=0)
print(f"200 draws for each of 1,000 recordings took {time.perf_counter() - start:.1f} s")

low, high = np.quantile(draws, [0.05, 0.95], axis=1)
truth = sources[inverter.latent_names_]
print("Share of 90% intervals that hold the truth")
print(((low < truth) & (truth < high)).mean().to_string())

# %%
# With only two hidden nodes, the exact posterior can be computed on a grid. A quiet source nearby
# sounds much like a loud one far away, so some recordings leave a long ridge.

position, loudness = np.meshgrid(np.linspace(-3.5, 3.5, 300), np.linspace(-2, 3, 300))
cases = [{"left": -0.6, "right": -0.4}, {"left": -1.5, "right": -0.4}, {"left": 0.2, "right": -1.0}]

_, axes = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
for ax, heard in zip(axes, cases, strict=True):
    exact = norm.pdf(position) * norm.pdf(loudness)
    for name, value in heard.items():
        exact *= norm.pdf(value, level(name, position, loudness), noise)
    posterior = inverter.sample(1000, random_state=0, evidence=heard)
    ax.scatter(posterior.position, posterior.loudness, s=4, color="C1", alpha=0.5)
    ax.contour(position, loudness, exact / exact.max(), [0.02, 0.4], colors="k", linewidths=0.8)
    ax.set(xlabel="position", title=f"left {heard['left']}, right {heard['right']}")
axes[0].set_ylabel("loudness")
axes[0].figure.suptitle("Draws (orange) and the exact posterior (black)")
plt.show()
