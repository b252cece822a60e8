"""The task of the files here. Run at the commit of format 1, in this folder, it writes them."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

from torch import nn

RUN = """search_space=space.yaml direction=maximize metric.sample_size=8 model.width=8 model.pretrain_steps=5
    budget=fixed budget.labels=8 goal.extra=2 hydra.output_subdir=null""".split()  # noqa: SIM905
FUNCTION = [*RUN, "evaluator=function", "evaluator.function=task.py:train"]
MANUAL = [*RUN, "evaluator=manual", "evaluator.path=results.csv"]


def build(config):
    width = config["width"]
    blocks = [nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(config["depth"])]
    return nn.Sequential(nn.Linear(5, width), *blocks)


def value(arch):
    depth, width, norm = (part.split("=")[1] for part in arch.split("|"))
    return math.nan if (depth, width) == ("1", "4") else 70 + 3 * int(depth) + int(width) / 7 + len(norm) / 9


def train(arch):
    with Path("calls.txt").open("a") as calls:
        print(arch, file=calls)
    if len(Path("calls.txt").read_text().splitlines()) > int(os.environ.get("KILL_AFTER", 999)):
        os._exit(9)
    if os.environ.get("BROKEN"):
        raise KeyError("data")
    return value(arch)


def write_files():
    import pandas as pd

    from trp_lightning import Study

    Path("space.yaml").write_text(
        "choices: {depth: [1, 2, 3], width: [4, 8, 16, 32], norm: [yes, no, None]}\n"
        "build: task.py:build\ninput_shape: [5]\n"
    )
    scores = pd.DataFrame({"old": {f"depth={d}|width=8|norm=no": d**2 for d in (1, 2, 3)}})
    small, expected = {"width": 8, "pretrain_steps": 5}, {}
    for name, arguments in {
        "rank.json": {"budget": 20, "scores": scores, "max_params": 2000},
        "search.ckpt": {"goal": "search", "evaluations": 14},
        "paper.ckpt": {"model": "trp_paper"},
        "dele.ckpt": {"model": "dele"},
    }.items():
        study = Study("space.yaml", "minimize", seed=3, sample_size=8, model_options=small, **arguments)
        for arch in [*study.ask(11)[:9], "depth=1|width=4|norm=no", "depth=3|width=8|norm=no"]:
            study.tell(arch, value(arch))
        study.save(name)
        told = [[arch, None if math.isnan(result) else result] for arch, result in study.told]
        expected[name] = {"told": told, "pending": list(study.pending), "remaining": study.remaining()}
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    rows = [f"{arch},{result}" for arch, result in study.told]
    Path("results.csv").write_text("\n".join(["arch,value", *rows, ""]))
    for folder, command, variables in [
        ("finished", FUNCTION, {}),
        ("killed", FUNCTION, {"KILL_AFTER": "6"}),
        ("stopped", FUNCTION, {"BROKEN": "1"}),
        ("manual", MANUAL, {}),
    ]:
        trp = [sys.executable, "-m", "trp_lightning", *command, f"hydra.run.dir={folder}"]
        subprocess.run(trp, env=os.environ | variables)
        for unread in "calls.txt", f"{folder}/report.html", f"{folder}/logs/metrics.csv", f"{folder}/.lock":
            Path(unread).unlink(missing_ok=True)


if __name__ == "__main__":
    write_files()
