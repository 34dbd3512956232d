"""The parts of the `tables` and `queries` benchmarks, one question to a module."""
