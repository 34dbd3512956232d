"""
How much weight does quitting add?
==================================

Smokers who quit gain weight, but they also differ from those who do not: they are older, and
older people gain less. `CausalEffect` reads from the graph what to adjust for, and gives the
effect with its interval. The rows are simulated, after the NHEFS survey, so the truth is known.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from sklearn_grf import CausalEffect
from sklearn_grf.plot import plot_dose_response, plot_effects, plot_overlap

rng, n = np.random.default_rng(0), 3000
people = pd.DataFrame({"age": rng.integers(25, 75, n), "sex": rng.choice(["female", "male"], n)})
people["cigarettes"] = rng.gamma(4, 4 + 1.5 * (people.sex == "male")).round()
people["quit"] = rng.random(n) < expit(0.05 * (people.age - 60) - 0.03 * (people.cigarettes - 20))
true_effect = 1.5 + 0.1 * people.cigarettes
usual_gain = 8 - 0.006 * (people.age - 30) ** 2 - 4 * np.tanh(people.cigarettes / 15)
people["gain"] = usual_gain + true_effect * people.quit + 4 * rng.standard_t(5, n)
people.loc[rng.random(n) < 0.05, "cigarettes"] = np.nan  # some did not say

dag = {
    "cigarettes": ["sex"],
    "quit": ["age", "cigarettes"],
    "gain": ["quit", "age", "sex", "cigarettes"],
}
effect = CausalEffect(dag, treatment="quit", outcome="gain", random_state=0).fit(people)

low, high = effect.interval()
print(f"Difference of the means: {people.groupby('quit').gain.mean().diff().iloc[1]:.2f} kg")
print(
    f"Effect: {effect.estimate_:.2f} kg ({low:.2f} to {high:.2f}), truly {true_effect.mean():.2f}"
)
print(effect.summary().T)

# %%
# The same graph answers for a dose: the mean gain, had everyone smoked so many cigarettes a day.
# That includes the path through quitting, which heavy smokers do less often.

dose = CausalEffect(dag, treatment="cigarettes", outcome="gain", random_state=0).fit(people)

_, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained", width_ratios=[5, 4, 4])
plot_effects(effect, by=["sex", "cigarettes"], ax=axes[0]).set_title("Who gains most")
plot_overlap(effect, ax=axes[1]).set_title("Quitters and smokers overlap")
plot_dose_response(dose, ax=axes[2]).set_title("A dose-response curve")
plt.show()
