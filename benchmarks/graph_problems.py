"""Tables whose graph is known: simulated networks, a physical apparatus, and a cell's signals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.discrete_networks import read_bif
from benchmarks.graph_distance import completed
from benchmarks.harness import Trial
from benchmarks.problems import load_problem
from benchmarks.reference import read_edges, read_network, read_table
from benchmarks.structural import FAMILIES, StructuralModel
from benchmarks.typed_networks import TYPES, draw_network
from sklearn_grf.datasets import make_linear_gaussian

# The protein that each of Sachs's conditions is usually taken to set.
_TARGETS = {
    "Akt": ["cd3cd28_aktinhib"],
    "PKC": ["cd3cd28_g0076", "pma"],
    "PIP2": ["cd3cd28_psitect"],
    "Mek": ["cd3cd28_u0126"],
    "PIP3": ["cd3cd28_ly"],
    "PKA": ["b2camp"],
}
# The seeds below this were used while the search was developed.
_FIRST_NEW_SEED = 2000


@dataclass(frozen=True)
class GraphProblem:
    """Rows and their true graph, in which the edges that no data could orient may be marked."""

    frame: pd.DataFrame
    dag: nx.DiGraph
    intervened: dict | None = None


def random_family(family: str, n_nodes: int, n_rows: int, trial: Trial) -> GraphProblem:
    """Draw from a `StructuralModel`."""
    model = StructuralModel(family, trial.seed, n_nodes)
    rows = model.sample(trial.rows(n_rows), np.random.default_rng(trial.seed))
    return GraphProblem(rows, model.dag)


def _density_problem(name: str, trial: Trial) -> GraphProblem:
    problem = load_problem(name, trial.rows(1000), trial.seed, n_test=1)
    return GraphProblem(problem.train, problem.dag)


def _typed(types: tuple[str, ...], trial: Trial) -> GraphProblem:
    return GraphProblem(*draw_network(trial.rows(1000), _FIRST_NEW_SEED + trial.seed, 15, types))


def _linear(network: str | None, trial: Trial) -> GraphProblem:
    form = {"parameters": read_network(network)} if network else {"n_nodes": 20}
    data = make_linear_gaussian(trial.rows(1000), **form, random_state=trial.seed)
    return GraphProblem(data.frame, completed(data.dag))


def _light_tunnel(trial: Trial) -> GraphProblem:
    frame = read_table("tables/light_tunnel").sample(trial.rows(2000), random_state=trial.seed)
    return GraphProblem(frame, read_edges("tables/light_tunnel_edges", frame.columns))


def _sachs(trial: Trial, *, is_pooled: bool) -> GraphProblem:
    frame = read_table("sachs/sachs_raw")
    condition, frame = frame.pop("condition"), np.log(frame)
    dag = read_edges("sachs/sachs_edges_17", frame.columns)
    if not is_pooled:
        return GraphProblem(frame[condition == "cd3cd28"], dag)
    return GraphProblem(frame, dag, {node: condition.isin(own) for node, own in _TARGETS.items()})


def _discrete(name: str, trial: Trial) -> GraphProblem:
    """Draw 5,000 rows from the tables of a BIF file."""
    network = read_bif(name)
    rows = network.sample(trial.rows(5000), np.random.default_rng(trial.seed))
    return GraphProblem(rows.astype("category"), completed(network.dag))


NUMERIC: dict[str, Callable[[Trial], GraphProblem]] = {
    **{family: partial(random_family, family, 10, 1000) for family in FAMILIES},
    "tree": partial(_density_problem, "tree"),
    "circuit": partial(_density_problem, "circuit"),
    "interactions": partial(_typed, ("real",)),
    "all-types": partial(_typed, TYPES),
    "linear-gaussian": partial(_linear, None),
    "ecoli70": partial(_linear, "ecoli70"),
    "light-tunnel": _light_tunnel,
    "sachs": partial(_sachs, is_pooled=False),
    "sachs-experiments": partial(_sachs, is_pooled=True),
}
DISCRETE = {name: partial(_discrete, name) for name in ["alarm", "child"]}
