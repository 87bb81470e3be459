"""`python -m benchmarks [SECTION...]` prints tables, and writes them into results/."""

import argparse
import importlib
from pathlib import Path

from cfm_jax import runtime
from cfm_jax.evaluation.tables import render

SECTIONS = ("peers", "convolution", "features", "commands", "stacks", "formats", "growth", "slider")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all); or accelerator"
)
parser.add_argument("--out", type=Path, default=Path("results"))
options = parser.parse_args()
if unknown := set(options.sections) - {*SECTIONS, "accelerator"}:
    parser.error(f"no section named {unknown.pop()}")
runtime.allocate_gpu_memory_on_demand()
runtime.keep_freed_memory()  # As the command line does. The peers gain from it as well.
runtime.use_compilation_cache()
options.out.mkdir(parents=True, exist_ok=True)
for section in options.sections or SECTIONS:
    with (options.out / f"{section}.md").open("w") as file:
        for title, rows in importlib.import_module(f"benchmarks.{section}").run(options.out):
            for stream in (None, file):
                print(f"## {title}\n\n{render(rows, 'text')}\n", file=stream, flush=True)
