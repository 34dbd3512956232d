"""Beijing's air quality, as a stand-in for the MEHRA table, which is not public."""

import networkx as nx
import numpy as np

from benchmarks.harness import Trial
from benchmarks.problems import Problem
from benchmarks.reference import read_table

#: A plausible guess with MEHRA's numbers of nodes and edges: each kind of weather and its effects.
WEATHER = {
    "TEMP": ["DEWP", "O3", "SO2", "CO"],
    "WSPM": ["PM2.5", "PM10", "NO2", "CO"],
    "PRES": ["DEWP", "O3"],
}

_N_TRAIN, _N_TEST = 5000, 1885


def load_air(trial: Trial) -> Problem:
    """Draw as many complete hours as MEHRA has rows, and standardise them."""
    dag, rng = nx.DiGraph(WEATHER), np.random.default_rng(trial.seed)
    table = read_table("tables/beijing_air_dongsi")[list(dag)].dropna()
    # The readings are rounded, and a density could gain without limit on their ties.
    steps = table.apply(lambda column: np.median(np.diff(np.unique(column))))
    rows = table.sample(_N_TRAIN + _N_TEST, random_state=rng, ignore_index=True)
    rows += rng.uniform(-0.5, 0.5, rows.shape) * steps.to_numpy()
    rows = (rows - rows[:_N_TRAIN].mean()) / rows[:_N_TRAIN].std()
    return Problem(dag, rows[: trial.rows(_N_TRAIN)], rows[-trial.rows(_N_TEST) :])
