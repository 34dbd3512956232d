"""Real tables: how realistic the samples are, and what missing cells cost."""

from benchmarks.harness import main
from benchmarks.studies.missing import MISSING_CELLS
from benchmarks.studies.realism import AS_READ, COMPLETE_ROWS

if __name__ == "__main__":
    main("tables", [COMPLETE_ROWS, AS_READ, MISSING_CELLS])
