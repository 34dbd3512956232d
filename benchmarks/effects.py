"""Causal effects: accuracy beside peers, published answers, and the coverage of intervals."""

from benchmarks.harness import main
from benchmarks.studies.effect_accuracy import ACCURACY, GROWTH, PUBLISHED
from benchmarks.studies.effect_coverage import COVERAGE

if __name__ == "__main__":
    main("effects", [ACCURACY, GROWTH, PUBLISHED, COVERAGE])
