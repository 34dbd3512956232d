"""Runs cases x methods x seeds, keeps each result so that a run can resume, and prints tables."""

import argparse
import importlib.util
import itertools
import json
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits

RESULTS = Path(__file__).parent / "results"

Metrics = dict[str, float]
# From (case, seed), to method, to what it measured.
Results = dict[tuple[str, int], dict[str, Metrics]]


class Skip(Exception):
    """Raised by a case or a method that lacks something it needs. Any message says what."""


@dataclass(frozen=True)
class Trial:
    """The settings of one run.

    Parameters
    ----------
    seed : int
        For the data and the method alike.
    quick : bool, default=False
        Whether to use tiny data and short fits.
    others : dict
        What the methods that have already run on this case and seed measured.
    """

    seed: int
    quick: bool = False
    others: Mapping[str, Metrics] = field(default_factory=dict)

    def rows(self, n_rows: int) -> int:
        """Return `n_rows`, or fewer in a quick run."""
        return min(n_rows, 300) if self.quick else n_rows


@dataclass(frozen=True)
class Study:
    """Cases, and the methods that are run on each of them.

    Parameters
    ----------
    cases : dict
        From name to a function ``(trial) -> problem``.
    methods : dict
        From name to a function ``(problem, trial) -> metrics``.
    metrics : dict
        From the name of each metric that gets a table to that table's heading.
    slow : collection of str, default=()
        The methods that a quick run leaves out, unless they are asked for.
    """

    cases: Mapping[str, Callable[[Trial], Any]]
    methods: Mapping[str, Callable[[Any, Trial], Metrics]]
    metrics: Mapping[str, str]
    slow: Collection[str] = ()


class Timer:
    """A context manager that measures `wall` and `cpu` seconds."""

    def __enter__(self) -> Self:
        self._start = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *exception: object) -> None:
        self.wall = time.perf_counter() - self._start[0]
        self.cpu = time.process_time() - self._start[1]

    def metrics(self, name: str, scale: float = 1) -> Metrics:
        """Return both times, multiplied by `scale`, as ``<name>_wall`` and ``<name>_cpu``."""
        return {f"{name}_wall": self.wall * scale, f"{name}_cpu": self.cpu * scale}


def best_time(call: Callable[[], object], repeats: int = 3) -> Timer:
    """Time `call` several times and keep the fastest, which is the least disturbed."""
    timers = [Timer() for _ in range(repeats)]
    for timer in timers:
        with timer:
            call()
    return min(timers, key=lambda timer: timer.cpu)


def require(package: str) -> None:
    """Skip the current method unless `package` is installed."""
    if importlib.util.find_spec(package) is None:
        raise Skip(f"{package} is not installed")


def main(name: str, studies: Sequence[Study], argv: Sequence[str] | None = None) -> None:
    """Run what the command line selects and has no result yet, then print the tables."""
    args = _parse_arguments(name, studies, argv)
    path = RESULTS / f"{name}.jsonl"
    results = {} if args.quick else _load(path, args.threads)
    torch.set_num_threads(args.threads)
    # The first optimiser imports much of torch, which no method should be charged for.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])

    for seed, study in itertools.product([] if args.report else args.seeds, studies):
        for case in chosen(study.cases, args.cases):
            done = results.setdefault((case, seed), {})
            for method in chosen(study.methods, args.methods):
                too_slow = args.quick and method in study.slow and not args.methods
                if too_slow or (method in done and not args.redo):
                    continue
                metrics = _run(study, case, method, Trial(seed, args.quick, done), args.threads)
                if metrics is None:
                    continue
                done[method] = metrics
                if not args.quick:
                    key = {"case": case, "seed": seed, "method": method, "threads": args.threads}
                    _append(path, key | {"metrics": metrics})

    for study in studies:
        _print_tables(study, results, args)


def _parse_arguments(
    name: str, studies: Sequence[Study], argv: Sequence[str] | None
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}")
    names = {
        kind: list(dict.fromkeys(key for study in studies for key in getattr(study, kind)))
        for kind in ["cases", "methods"]
    }
    for kind, known in names.items():
        parser.add_argument(f"--{kind}", nargs="+", metavar="PATTERN", help=", ".join(known))
    parser.add_argument("--seeds", nargs="+", type=int, help="default: 0 1 2, or 0 if quick")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--redo", action="store_true", help="replace stored results")
    parser.add_argument("--report", action="store_true", help="only print stored results")
    parser.add_argument("--quick", action="store_true", help="a smoke test, which stores nothing")
    parser.add_argument("--clock", choices=["cpu", "wall"], default="cpu", help="for the tables")
    args = parser.parse_args(argv)
    for kind, known in names.items():
        for pattern in getattr(args, kind) or ():
            if not chosen(known, [pattern]):
                parser.error(f"{pattern!r} matches none of the {kind}, which --help lists")
    args.seeds = args.seeds or ([0] if args.quick else [0, 1, 2])
    return args


def chosen(names: Collection[str], patterns: Collection[str] | None) -> list[str]:
    """Return the names that match any of some shell patterns, or all if there are none."""
    return [name for name in names if any(fnmatchcase(name, each) for each in patterns or "*")]


def _run(study: Study, case: str, method: str, trial: Trial, threads: int) -> Metrics | None:
    label = f"{case}, {method}, seed {trial.seed}"
    try:
        with threadpool_limits(threads):
            problem = study.cases[case](trial)
            with Timer() as timer:
                metrics = study.methods[method](problem, trial)
    except Skip as reason:
        if reason.args:
            print(f"{label}: skipped, {reason}", file=sys.stderr)
        return None
    shown = (f"{key}={value:.4g}" for key, value in metrics.items() if not key.endswith("_wall"))
    print(f"{label}:", *shown, file=sys.stderr)
    return {key: float(value) for key, value in metrics.items()} | timer.metrics("total")


def _load(path: Path, threads: int) -> Results:
    results: Results = {}
    for record in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if record["threads"] == threads:
            methods = results.setdefault((record["case"], record["seed"]), {})
            methods[record["method"]] = record["metrics"]
    return results


def _append(path: Path, record: Mapping[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def _print_tables(study: Study, results: Results, args: argparse.Namespace) -> None:
    """Print every stored method, so that a run of one is seen beside the others."""
    for metric, heading in study.metrics.items():
        cells = {
            (case, method): cell
            for case in chosen(study.cases, args.cases)
            for method in study.methods
            if (cell := _cell(results, case, method, metric.format(clock=args.clock), args.seeds))
        }
        if not cells:
            continue
        methods = chosen(study.methods, {method for _, method in cells})
        rows = [["", *methods], ["---", *["---:"] * len(methods)]]
        for case in dict.fromkeys(case for case, _ in cells):
            rows.append([case, *(cells.get((case, method), "") for method in methods)])
        print(f"\n### {heading.format(clock=args.clock)}\n")
        print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def _cell(results: Results, case: str, method: str, metric: str, seeds: Sequence[int]) -> str:
    stored = {seed: results.get((case, seed), {}).get(method, {}) for seed in seeds}
    values = {seed: metrics[metric] for seed, metrics in stored.items() if metric in metrics}
    if not values:
        return ""
    mean = np.mean(list(values.values()))
    text = f"{mean:.4g}" if abs(mean) >= 1 else f"{mean:.3g}"
    # Means over different seeds are of different data, so they must not pass as comparable.
    return text if len(values) == len(seeds) else f"{text} (seed {', '.join(map(str, values))})"
