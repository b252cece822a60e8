"""Times a 16-job sweep with one single-threaded worker, then with two workers.

    python -m experiments.sweep_speed [--quick]

Both are timed by the clock, from the command's start to its exit, so run this on an idle machine.
The cache is warm for both. --quick runs two small jobs, only to show that this works.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RESULT = Path(__file__).parent / "results" / "sweep_speed.json"
SWEEP = ["task=cifar10,cifar100", "seed=range(8)"]
SMALL_JOB = ["model=vote", "budget=fixed", "budget.labels=4", "goal.extra=0"]
TWO_WORKERS = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def timed(folder: Path, overrides: list[str]) -> float:
    command = [sys.executable, "-m", "trp_lightning", "-m", f"hydra.sweep.dir='{folder}'", *overrides]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    sweep = [*SMALL_JOB, "seed=0,1"] if quick else SWEEP
    with tempfile.TemporaryDirectory() as name:
        one, two = Path(name, "one"), Path(name, "two")
        if not quick:
            timed(Path(name, "warm"), SWEEP[:1])
        seconds = {"one_worker": timed(one, sweep), "two_workers": timed(two, sweep + TWO_WORKERS)}
        if (one / "jobs.csv").read_bytes() != (two / "jobs.csv").read_bytes():
            sys.exit("The two sweeps gave different results.")
    figures = seconds | {"speed_up": seconds["one_worker"] / seconds["two_workers"], "cores": os.cpu_count()}
    text = json.dumps({key: round(value, 2) for key, value in figures.items()}, indent=2)
    print(text)
    if not quick:
        RESULT.write_text(text + "\n")


if __name__ == "__main__":
    main()
