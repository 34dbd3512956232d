"""A simulated clinic's records, with the kinds of column that real tables have."""

from numbers import Integral

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state, check_scalar

from sklearn_grf.datasets._network import Seed

_PARENTS = {
    "age": [],
    "exercise": [],
    "bmi": ["exercise"],
    "cholesterol": ["age", "bmi"],
    "drug": ["age", "bmi"],
    "pressure": ["age", "bmi", "drug"],
    "visits": ["pressure"],
}


def make_patients(n_samples: int = 1000, random_state: Seed = None) -> Bunch:
    """Simulate the records of a clinic that gives a drug against high blood pressure.

    Older and heavier patients get the drug more often, so those who take it have the higher
    pressure, although it lowers that of everyone. The numbers are invented, and say nothing about
    medicine.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    random_state : int, RandomState instance or None, default=None
        Pass an int for the same rows at each call.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes.

        frame : DataFrame of shape (n_samples, 7)
            ``age`` in years, ``exercise`` as text, the body mass index ``bmi``, ``cholesterol`` in
            mmol/L and missing in about 15% of the rows, ``drug`` as a boolean, the systolic
            ``pressure`` in mmHg, and a count of ``visits``.
        dag : networkx.DiGraph
            The true graph.
        effect : Series of shape (n_samples,)
            The true change that the drug makes, or would make, to each patient's pressure.

    Examples
    --------
    >>> data = make_patients(500, random_state=0)
    >>> list(data.dag.predecessors("pressure"))
    ['age', 'bmi', 'drug']
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    rng, n = check_random_state(random_state), n_samples
    age = rng.randint(30, 81, n)
    habit = rng.choice(3, n, p=[0.4, 0.35, 0.25])
    bmi = rng.lognormal(np.log([29, 26.5, 24.5])[habit], 0.12).round(1)
    cholesterol = rng.lognormal(0.95 + 0.005 * age + 0.015 * bmi, 0.12).round(2)
    drug = rng.uniform(size=n) < expit(0.055 * (age - 60) + 0.12 * (bmi - 27))
    effect = -3 - 5 * expit((age - 55) / 5)
    untreated = 120 + 0.015 * (age - 30) ** 2 + 1.5 * (bmi - 27)
    pressure = rng.normal(untreated + effect * drug, 5).round().astype(int)
    frame = pd.DataFrame(
        {
            "age": age,
            "exercise": np.array(["never", "weekly", "daily"])[habit],
            "bmi": bmi,
            "cholesterol": np.where(rng.uniform(size=n) < 0.15, np.nan, cholesterol),
            "drug": drug,
            "pressure": pressure,
            "visits": rng.poisson(2 * np.exp((pressure - 130) / 40)),
        }
    )
    return Bunch(frame=frame, dag=nx.DiGraph(_PARENTS).reverse(), effect=pd.Series(effect))
