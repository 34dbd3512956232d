"""Times the masked flows: beside zuko's flows of like size, and as a sparse graph grows.

Run it with ``python -m benchmarks.flow_speed``.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, cast

import networkx as nx
import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.graphs import make_graph
from benchmarks.harness import Metrics, Skip, Study, Timer, Trial, best_time, main, require
from benchmarks.problems import load_problem
from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows import FLOWS, Architecture, Flow, ResidualFlow
from sklearn_grf.nn.solvers import FixedPointSolver

BATCH_SIZE = 100
ARCHITECTURES = {
    "grf": Architecture(n_blocks=9, hidden_units=(100,)),
    "affine": Architecture(n_blocks=4, hidden_units=(100,)),
    "monotonic": Architecture(n_blocks=4, hidden_units=(100,)),
    "continuous": Architecture(n_blocks=6, hidden_units=(100,)),
}
_NODES = (50, 500, 5000)
# On a shared machine, a call needs about this long to find an undisturbed moment.
_SECONDS = 1.5

LogDensity = Callable[[Tensor], Tensor]


class Case(NamedTuple):
    """A flow's name, and standardised rows whose columns follow the graph's nodes."""

    flow: str
    dag: nx.DiGraph
    train: Tensor
    test: Tensor


def protein(flow: str, trial: Trial) -> Case:
    problem = load_problem("protein", trial.rows(10_000), trial.seed)
    train, test = (
        torch.tensor(part[list(problem.dag)].to_numpy(), dtype=torch.float32).contiguous()
        for part in [problem.train, problem.test]
    )
    return Case(flow, problem.dag, train, test)


def ours(case: Case, trial: Trial) -> Metrics:
    flow = _build(case, trial)
    return _time(flow, partial(_log_density, flow), case, trial)


def zuko_peer(case: Case, trial: Trial) -> Metrics:
    """Time the three-step spline flow for "grf", and otherwise MAF, UNAF or CNF."""
    require("zuko")
    import zuko

    torch.manual_seed(trial.seed)
    n_nodes, architecture = len(case.dag), ARCHITECTURES[case.flow]
    reads = torch.tensor(nx.to_numpy_array(case.dag, weight=None).T + np.eye(n_nodes)).bool()
    size = {"hidden_features": architecture.hidden_units}
    stack = {"transforms": architecture.n_blocks, "adjacency": reads, **size}
    flow = {
        "grf": lambda: zuko.flows.NSF(
            n_nodes, transforms=3, adjacency=reads, hidden_features=(128, 128)
        ),
        "affine": lambda: zuko.flows.MAF(n_nodes, **stack),
        # One hidden layer in the integrand, as in ours, instead of zuko's two of 64.
        "monotonic": lambda: zuko.flows.UNAF(n_nodes, network={"hidden_features": (4,)}, **stack),
        "continuous": lambda: zuko.flows.CNF(n_nodes, **size),
    }[case.flow]()
    return _time(flow, lambda x: flow().log_prob(x), case, trial)


def inversion(method: Literal["newton", "banach"], case: Case, trial: Trial) -> Metrics:
    """Train the residual flow for 30 epochs, and invert 100 test rows."""
    flow = cast(ResidualFlow, _build(case, trial))
    step = _stepper(flow, partial(_log_density, flow), learning_rate=flow.recipe.learning_rate)
    for batch in case.train.split(flow.recipe.batch_size) * (1 if trial.quick else 30):
        step(batch)

    x = case.test[:BATCH_SIZE]
    solver = FixedPointSolver(method, tolerance=1e-5)
    with torch.no_grad():
        y, _ = flow(x)
        forward = best_time(lambda: flow(x), repeats=20)
    backward = best_time(lambda: flow.solve(y, solver=solver), repeats=20)
    solution = flow.solve(y, solver=solver)
    return backward.metrics("invert", 1e3) | {
        "passes_cpu": backward.cpu / forward.cpu,
        "passes_wall": backward.wall / forward.wall,
        "recovered": ((solution.x - x).abs().amax(dim=1) < 1e-4).sum().item(),
    }


def growth(n_nodes: int, name: str, trial: Trial) -> Metrics:
    """Time a flow of the default size on one default batch."""
    if trial.quick and n_nodes > _NODES[0]:
        raise Skip("a quick run takes small graphs only")
    dag, generator = make_graph("sparse", n_nodes), torch.Generator().manual_seed(trial.seed)
    flow = FLOWS[name](Structure.from_dag(dag, list(dag)), Architecture(), generator)
    x = torch.randn(flow.recipe.batch_size, n_nodes, generator=generator)
    step = _stepper(flow, partial(_log_density, flow))
    metrics = _best(lambda: step(x), trial).metrics("step", 1e3)
    flow.eval()
    with torch.no_grad():
        metrics |= _best(lambda: flow(x), trial).metrics("score", 1e3)
    return metrics | _best(lambda: flow.inverse(x), trial).metrics("invert", 1e3)


def _best(call: Callable[[], object], trial: Trial) -> Timer:
    """Return the fastest of as many calls as fill `_SECONDS`, and of two at least."""
    first = best_time(call, repeats=1)
    return first if trial.quick else best_time(call, max(2, int(_SECONDS / max(first.cpu, 1e-3))))


def _build(case: Case, trial: Trial) -> Flow:
    structure = Structure.from_dag(case.dag, list(case.dag))
    generator = torch.Generator().manual_seed(trial.seed)
    flow = FLOWS[case.flow](structure, ARCHITECTURES[case.flow], generator)
    flow.initialize(case.train)
    return flow


def _log_density(flow: Flow, x: Tensor) -> Tensor:
    """Return the log-density up to a constant."""
    y, log_slope = flow(x)
    return (log_slope - y.square() / 2).sum(dim=1)


def _stepper(
    flow: nn.Module, log_density: LogDensity, learning_rate: float = 1e-3
) -> Callable[[Tensor], None]:
    weights = list(flow.parameters())
    optimiser = torch.optim.Adam(weights, learning_rate, fused=True)

    def step(batch: Tensor) -> None:
        optimiser.zero_grad()
        log_density(batch).mean().neg().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()

    return step


def _time(flow: nn.Module, log_density: LogDensity, case: Case, trial: Trial) -> Metrics:
    step, batch = _stepper(flow, log_density), case.train[:BATCH_SIZE]
    stepping = _best(lambda: step(batch), trial)
    with torch.no_grad():
        scoring = _best(lambda: log_density(case.train), trial)
    return stepping.metrics("step", 1e3) | scoring.metrics("score", 1e3)


STUDIES = [
    Study(
        cases={flow: partial(protein, flow) for flow in ARCHITECTURES},
        methods={"ours": ours, "zuko": zuko_peer},
        metrics={
            "step_{clock}": "A training step of 100 rows, in {clock} ms",
            "score_{clock}": "Scoring 10,000 rows, in {clock} ms",
        },
    ),
    Study(
        cases={"grf-inverse": partial(protein, "grf")},
        methods={method: partial(inversion, method) for method in ["newton", "banach"]},
        metrics={
            "invert_{clock}": "Inverting 100 rows, in {clock} ms",
            "passes_{clock}": "The same, in forward passes",
            "recovered": "Rows recovered to 1e-4",
        },
    ),
    Study(
        cases={f"{flow}-growth": partial(lambda flow, _: flow, flow) for flow in ARCHITECTURES},
        methods={f"{n_nodes}-nodes": partial(growth, n_nodes) for n_nodes in _NODES},
        metrics={
            "step_{clock}": "A training step of 256 rows, in {clock} ms",
            "score_{clock}": "Scoring them, in {clock} ms",
            "invert_{clock}": "Inverting them, in {clock} ms",
        },
    ),
]

if __name__ == "__main__":
    main("flow_speed", STUDIES)
