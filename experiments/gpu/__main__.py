"""Checks and times the GPU code, and writes each part's table to results/gpu_PART.md.

    python -m experiments.gpu IMAGES [PART ...] [--quick]

IMAGES is a folder or archive with train/ and test/. The default parts are sized for ten minutes with 10,000
images. `compile` and `search` take longer, and run only if named.
"""

import argparse
import os
import platform
import tempfile
import time
from pathlib import Path

import torch

from experiments.gpu.checks import run_checks
from experiments.gpu.scoring import measure_scoring
from experiments.gpu.search import compare_searches
from experiments.gpu.steps import measure_compilation, measure_step_variants
from experiments.gpu.throughput import measure_darts_speed, measure_trial_rate
from experiments.harness import RESULTS, markdown

PARTS = {
    "checks": run_checks,
    "darts": measure_darts_speed,
    "trials": measure_trial_rate,
    "steps": measure_step_variants,
    "scoring": measure_scoring,
    "compile": measure_compilation,
    "search": compare_searches,
}
DEFAULT_PARTS = ["checks", "darts", "trials", "steps", "scoring"]


def describe_host() -> str:
    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return (
        f"{gpu_name}, {os.cpu_count()} cores, Python {platform.python_version()}, torch {torch.__version__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which also run on a CPU")
    arguments = parser.parse_args()
    if not (arguments.quick or torch.cuda.is_available()):
        parser.error("PyTorch sees no CUDA GPU")
    if unknown_parts := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown_parts)}; choose from {', '.join(PARTS)}")
    for part in arguments.parts or DEFAULT_PARTS:
        start_time = time.perf_counter()
        with tempfile.TemporaryDirectory() as work_directory:
            table = PARTS[part](arguments.images.absolute(), Path(work_directory), arguments.quick)
        seconds = time.perf_counter() - start_time
        text = f"{markdown(table)}\n\n{describe_host()}. It took {seconds:.0f} s.\n"
        print(f"## {part}\n\n{text}", flush=True)
        if not arguments.quick:
            (RESULTS / f"gpu_{part}.md").write_text(text)


if __name__ == "__main__":
    main()
