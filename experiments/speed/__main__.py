"""Clock time and peak memory of each feature, at its usual size and ten times that, on an idle machine."""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import pandas as pd

from experiments.harness import measure, options, publish
from experiments.speed import jobs

SCALES = {1: "usual", 10: "ten times"}
IN_OPTUNA = ("search", "ranges", "limit", "front")
STARTS = {
    '`python -c "import lightning, hydra"`': jobs.python("import lightning, hydra"),
    "`from trp_lightning import Study`": jobs.python("from trp_lightning import Study"),
    "`trp --help`": [*jobs.trp(), "--help"],
    "`trp`": jobs.trp(),
    "`trp goal=search`": jobs.trp(goal="search"),
    "`trp model=forest`": jobs.trp(model="forest"),
    "`trp model=trp_paper`": jobs.trp(model="trp_paper"),
}
# A small process starts each command, since a child's peak memory begins at its parent's size.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
"""


def timed(through: str, feature: str, scale: int, repeat: int) -> list[dict]:
    """Seconds from start to exit, and the peak resident gigabytes of one process, as Linux counts them."""
    if through in jobs.SAMPLERS:
        command = jobs.in_optuna(through, feature, scale)
    else:
        command = STARTS[feature] if through == "start" else getattr(jobs.features(scale)[feature], through)
    with tempfile.TemporaryDirectory() as folder:
        jobs.write_inputs(Path(folder), scale)
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-S", "-c", PEAK, *command], cwd=folder)
        row = {"seconds": time.perf_counter() - start, "gb": float(peak)}
        if through in jobs.SAMPLERS:
            row["inside"] = float(Path(folder, "seconds.txt").read_text())
        return [row]


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """Each cell is the fastest of ``--seeds`` repeats. With several, none includes filling the cache."""
    best = rows.groupby(["feature", "scale", "through"], sort=False).min()
    inside = best.inside.map(" ({:.1f} in `optimize`)".format) if "inside" in best else ""
    cells = best.seconds.map("{:.1f} s".format) + inside + best.gb.map(", {:.1f} GB".format)
    cells = cells.rename("cell").reset_index()
    cells["column"] = (cells.through + ", " + cells.scale.map(SCALES)).replace("start, usual", "whole")
    wide = cells.pivot(index="feature", columns="column", values="cell")
    return wide.reindex(index=cells.feature.unique(), columns=cells.column.unique()).rename_axis("feature")


def main() -> None:
    chosen = options(__doc__, seeds=1)
    chosen.workers, scales = 1, list(SCALES)[: 1 if chosen.quick else None]
    parts = {
        "Start-up and the default runs": [("start", name, 1) for name in STARTS],
        "Features": [(t, f, s) for f, s, t in product(jobs.features(1), scales, jobs.Job._fields)],
        "In an Optuna study": [
            (t, f, s) for f, s, t in product(IN_OPTUNA, scales, jobs.SAMPLERS) if s == 1 or f == "search"
        ],
    }
    tables = {}
    for title, cells in parts.items():
        runs = [
            {"through": through, "feature": feature, "scale": scale, "repeat": repeat}
            for repeat in range(1 if chosen.quick else len(chosen.seeds))
            for through, feature, scale in cells[: 1 if chosen.quick else None]
        ]
        tables[title] = table(measure("speed", timed, runs, chosen))
    publish("speed", tables, chosen)


if __name__ == "__main__":
    main()
