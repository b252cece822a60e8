"""Kill a study at seeded moments and resume it: python -m experiments.break_it [--kills 50]

It runs as the command, as a script with optimize, and as a script with ask and tell. Each run starts with an
empty cache, so kills also land in scoring, pretraining and the final writes. Every other kill also leaves
half a record at the end of the journal, as a power cut would.
"""

import argparse
import json
import multiprocessing
import os
import runpy
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np
from tqdm import tqdm

from trp_lightning.cli import main as trp
from trp_lightning.study.storage import TrialLog

SPACE = """
choices: {depth: [1, 2, 3], width: [4, 8, 16, 32], act: [ReLU, Tanh]}
build: task.py:build
input_shape: [6]
"""
TASK = """
import os, time, zlib
from torch import nn

def build(config):
    width, act = config["width"], getattr(nn, config["act"])
    blocks = [nn.Sequential(nn.Linear(width, width), act()) for _ in range(config["depth"])]
    return nn.Sequential(nn.Linear(6, width), *blocks, nn.Linear(width, 3))

def train(arch):
    with open("started.txt", "a") as ledger:
        print(arch, file=ledger)
    time.sleep(float(os.environ.get("TRAINING_SECONDS", 0.05)))
    value = int(arch[6]) + zlib.crc32(arch.encode()) / 2**32
    with open("finished.txt", "a") as ledger:
        print(arch, file=ledger)
    if arch.endswith("width=4|act=Tanh"):
        raise RuntimeError("diverged")
    return value
"""
COMMAND = [
    *("search_space=space.yaml", "evaluator=function", "evaluator.function=task.py:train"),
    *("direction=maximize", "budget=fixed", "budget.labels=10", "goal.extra=3", "hydra.run.dir=run"),
    *("metric.sample_size=8", "model.pretrain_steps=10", "model.width=16", "hydra.output_subdir=null"),
]
SCRIPT = """
import json, math, sys
from pathlib import Path
from trp_lightning import Study

sys.path.insert(0, ".")
from task import train

quick = {"sample_size": 8, "model_options": {"pretrain_steps": 10, "width": 16}}
study = Study("space.yaml", "maximize", "search", evaluations=13, storage="run", **quick)
%s
study.ranking().round(6).to_csv("run/ranking.csv")
Path("run/result.json").write_text(json.dumps({"n_evaluations": len(study.told), "best": study.best()}))
sys.exit()
"""
ASK_AND_TELL = """
while not study.enough():
    for arch in study.ask(2):
        try:
            study.tell(arch, train(arch))
        except RuntimeError:
            study.tell(arch, math.nan)
"""
ROUTES = {"command": "", "optimize": SCRIPT % "study.optimize(train)", "ask and tell": SCRIPT % ASK_AND_TELL}
# Runs are forked from one process that has imported these, which saves seconds on each.
PRELOADED = [
    *(
        "trp_lightning.cli",
        "trp_lightning.cli.job",
        "trp_lightning.predictors.trp",
        "trp_lightning.spaces.choice",
    ),
    *("torch._dynamo", "matplotlib.figure", "matplotlib.backends.backend_svg"),
]


def launch(folder: Path, arguments: Sequence[str], cache: Path, prelude: str = "") -> BaseProcess:
    """Start ``trp`` in ``folder``, where its output is added to ``output.txt``. ``prelude`` runs first."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=_command, args=(folder, arguments, cache, prelude))
    process.start()
    return process


def _command(folder: Path, arguments: Sequence[str], cache: Path, prelude: str) -> None:
    os.chdir(folder)
    os.environ["TRP_CACHE_DIR"] = str(cache)
    output = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in 1, 2:
        os.dup2(output, stream)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a kill would leak
    sys.argv = ["trp", *arguments]
    if prelude:
        (folder / "prelude.py").write_text(prelude)
        runpy.run_path("prelude.py")
    trp()


def start(folder: Path, prelude: str = "") -> BaseProcess:
    """Start the slow task, with a cache of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "space.yaml").write_text(SPACE)
    (folder / "task.py").write_text(TASK)
    return launch(folder, COMMAND, folder / "cache", prelude)


def finish(folder: Path, prelude: str = "") -> dict[str, object]:
    """Run to the end, and return all that must not depend on interruptions."""
    (process := start(folder, prelude)).join()
    if process.exitcode:
        raise RuntimeError((folder / "output.txt").read_text())
    result = json.loads((folder / "run/result.json").read_bytes()) | {"seconds": None}
    return result | {path.name: path.read_bytes() for path in folder.glob("run/*.csv")}


def lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def _killed(folder: Path, after_seconds: float, prelude: str) -> bool:
    process = start(folder, prelude)
    process.join(after_seconds)
    process.kill()
    process.join()
    return process.exitcode == -signal.SIGKILL


def kill_and_resume(root: Path, kills: int, seed: int = 0, route: str = "command") -> Counter[str]:
    """Count what went wrong, and where the kills landed."""
    script = ROUTES[route]
    expected = finish(root / "warm-up", script)
    began = time.perf_counter()
    finish(root / "undisturbed", script)
    duration = time.perf_counter() - began
    tally = Counter(dict.fromkeys(("lost", "paid twice", "different results"), 0))
    # One moment in each equal slice of the run.
    for number, moment in enumerate((np.arange(kills) + np.random.default_rng(seed).random(kills)) / kills):
        folder = root / f"kill-{number}"
        while not _killed(folder, moment * duration, script):  # the machine is quicker than when it was timed
            shutil.rmtree(folder)
            duration *= 0.9
        finished = lines(folder / "finished.txt")
        if number % 2 and (journal := folder / "run/journal.log").exists():
            journal.write_bytes(journal.read_bytes() + b'{"op_code":8,"worker_id":"4f')
        saved = {trial.arch for trial in TrialLog(folder / "run").history.trials if trial.has_result}
        # A kill may come in the moment between a function's return and the write of its result.
        is_last = len(lines(folder / "started.txt")) == len(finished)
        in_flight = set(finished[-1:] if is_last else ()) - saved
        tally["lost"] += len(set(finished) - saved - in_flight)
        tally["killed before a result could be written"] += len(in_flight)
        stage = (
            "before" if not finished else "after" if len(finished) == expected["n_evaluations"] else "among"
        )
        tally[f"killed {stage} the evaluations"] += 1
        tally["different results"] += finish(folder, script) != expected
        finished = lines(folder / "finished.txt")
        tally["paid twice"] += len(finished) - len(set(finished)) - len(in_flight)
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    os.environ.setdefault("TRAINING_SECONDS", "0.15")
    faults = 0
    for route in ROUTES:
        with tempfile.TemporaryDirectory() as root:
            tally = kill_and_resume(Path(root), route=route, **vars(parser.parse_args()))
        print(f"{route}: " + ", ".join(f"{count} {name}" for name, count in tally.items()))
        faults += tally["lost"] + tally["paid twice"] + tally["different results"]
    sys.exit(bool(faults))
