"""
What if the dose were higher?
=============================

Sicker patients get higher doses, so in the records a high dose goes with a poor recovery,
although the drug helps. One fitted model answers what is *seen* at a dose, what *setting* that
dose would do, and what it would have done for each patient. The last two are causal only if the
graph is, and no common cause is missing from it.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_grf import GraphicalFlowDensity


def expected_recovery(severity, dose):
    return 60 - 6 * severity + 30 * np.tanh(dose / 40)


rng = np.random.default_rng(0)
records = pd.DataFrame({"severity": rng.normal(5, 1.5, 4000)})
records["dose"] = rng.lognormal(2.4 + 0.2 * records.severity, 0.25)
records["recovery"] = rng.normal(expected_recovery(records.severity, records.dose), 3)

dag = {"dose": ["severity"], "recovery": ["severity", "dose"]}
model = GraphicalFlowDensity(dag, random_state=0).fit(records)

# %%
# ``evidence`` selects the patients who got a dose. ``do`` gives it to everyone.

doses = np.arange(15, 61, 5)
seen = [model.sample(2000, random_state=0, evidence={"dose": d}).recovery.mean() for d in doses]
done = [model.sample(2000, random_state=0, do={"dose": d}).recovery.mean() for d in doses]
truth = [expected_recovery(records.severity, d).mean() for d in doses]

# %%
# ``counterfactual`` replays each patient's own case with a fifth more of the drug. Where
# records are few, as at the highest doses, the answer is an extrapolation and can be far off.

patients = records[:300]
replayed = model.counterfactual(patients, do={"dose": lambda dose: 1.2 * dose})
gain = replayed.recovery - patients.recovery
before, after = (expected_recovery(patients.severity, k * patients.dose) for k in (1, 1.2))
true_gain = after - before
print(f"Mean gain from a fifth more: {gain.mean():.2f}, truly {true_gain.mean():.2f}")
print(f"Mean error for one patient: {(gain - true_gain).abs().mean():.2f}")

_, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.6), layout="constrained")
left.scatter(records.dose, records.recovery, s=4, color="0.8", label="records")
left.plot(doses, seen, "o-", label="evidence")
left.plot(doses, done, "o-", label="do")
left.plot(doses, truth, "k--", label="true effect")
left.set(xlabel="dose", ylabel="recovery", xlim=(10, 65), ylim=(25, 70), title="Seeing and doing")
left.legend(ncols=2, loc="lower left")
right.scatter(patients.dose, gain, s=8, color="C1", label="counterfactual")
right.plot(patients.dose.sort_values(), true_gain[patients.dose.argsort()], "k--", label="true")
right.set(xlabel="dose given", ylabel="gain in recovery", title="A fifth more, for each patient")
right.legend()
plt.show()
