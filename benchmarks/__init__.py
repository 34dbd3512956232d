"""Comparisons with other libraries and with known truths. Run ``python -m benchmarks.<name>``."""
