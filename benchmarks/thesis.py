"""Reproduces the experiments of Mouton (2023). docs/thesis.md sets the results beside its own.

Run it with ``python -m benchmarks.thesis``. It takes the harness's options, with the seed 0 by
default, and ``--jobs``, the number of cases that run side by side.
"""

import argparse
import io
from contextlib import redirect_stdout

from joblib import Parallel, delayed

from benchmarks.harness import chosen, main
from benchmarks.thesis_studies import binary, flows, graphs

STUDIES = [*flows.STUDIES, *binary.STUDIES, *graphs.STUDIES]
CASES = list(dict.fromkeys(case for study in STUDIES for case in study.cases))

#: A quick run takes the cheapest cases that between them reach every table.
QUICK_CASES = [
    "tree-small",
    "air-small",
    "tree-known",
    "one-hot",
    "circuit2-hidden",
    "air-few",
]


def reproduce() -> None:
    """Run the cases that have no stored result yet, and print the tables."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cases", nargs="+")
    args, options = parser.parse_known_args()
    cases = args.cases or (QUICK_CASES if "--quick" in options else CASES)
    options = ["--seeds", "0", *options]
    # Workers hand over their results through the store, which a quick run does not use.
    if args.jobs != 1 and not {"--quick", "--report", "--help", "-h"} & set(options):
        Parallel(args.jobs, batch_size=1)(
            delayed(_store)(case, options) for case in chosen(CASES, cases)
        )
        options.append("--report")
    main("thesis", STUDIES, [*options, "--cases", *cases])


def _store(case: str, options: list[str]) -> None:
    with redirect_stdout(io.StringIO()):
        main("thesis", STUDIES, [*options, "--cases", case])


if __name__ == "__main__":
    reproduce()
