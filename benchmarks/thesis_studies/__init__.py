"""The experiments of Mouton (2023), which `benchmarks.thesis` runs."""
