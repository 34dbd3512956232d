"""Runs every benchmark in one process, with the same options: ``python -m benchmarks --quick``."""

import runpy
from pathlib import Path

for file in sorted(Path(__file__).parent.glob("[!_]*.py")):
    if 'if __name__ == "__main__"' in file.read_text():
        print(f"\n## {file.stem}", flush=True)
        runpy.run_module(f"benchmarks.{file.stem}", run_name="__main__")
