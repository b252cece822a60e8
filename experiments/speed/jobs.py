"""Each feature as a user would run it. ``scale`` is 1 for the usual size, and 10 for ten times that."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.speed import task
from trp_lightning import ChoiceSpace

EVALUATIONS, ROWS = 30, 300
LIMITED = {"direction": {"accuracy": "maximize"}, "limits": {"latency": task.LIMIT}}
SEARCHES: dict[str, dict[str, Any]] = {
    "search": {},
    "ranges": {"space": "ranges"},
    "limit": {"function": "both", **LIMITED},
    "front": {"function": "both", "direction": {"accuracy": "maximize", "latency": "minimize"}},
    "measured limit": {"measure": {"latency": "task.py:latency"}, **LIMITED},
    "early stopping": {"function": "by_epoch", "steps": task.EPOCHS},
    "earlier study": {"earlier": ["earlier.csv"]},
    "two workers": {"workers": 2},
    "SQLite": {"storage": "sqlite:///study.db"},
}
SAMPLERS = {
    "TRPSampler": "trp_lightning.integrations.optuna",
    "GPSampler": "optuna.samplers",
}


class Job(NamedTuple):
    python: list[str]
    command: list[str]


def python(*lines: str) -> list[str]:
    return [sys.executable, "-c", "\n".join(lines)]


def trp(**overrides: Any) -> list[str]:
    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{spelled(each)}" for key, each in value.items()) + "}"
        return repr(value) if isinstance(value, list) or ":" in str(value) else str(value)

    return [sys.executable, "-m", "trp_lightning", *(f"{k}={spelled(v)}" for k, v in overrides.items())]


def write_inputs(folder: Path, scale: int) -> None:
    """The user's files: the task, its spaces, and results in three forms."""
    shutil.copy(task.__file__, folder)
    for name, space in task.SPACES.items():
        (folder / f"{name}.yaml").write_text(json.dumps(space))
    space = ChoiceSpace(task.LISTS)
    rows = pd.DataFrame(map(space.parse, space.sample(ROWS * scale, np.random.default_rng(0))))
    rows["value"] = [task.accuracy_of(params) for params in rows.to_dict("records")]
    rows.to_csv(folder / "results.csv", index=False)
    rows.to_excel(folder / "results.xlsx", index=False)
    rows[: len(rows) // 10].to_csv(folder / "earlier.csv", index=False)
    epochs = rows.merge(pd.Series(range(1, task.EPOCHS + 1), name="epoch"), how="cross")
    epochs.assign(value=epochs.value - 10 / epochs.epoch).to_csv(folder / "epochs.csv", index=False)


def search(evaluations: int, space: str = "lists", function: str = "accuracy", **arguments: Any) -> Job:
    arguments = {"direction": "maximize"} | arguments
    given = {"storage": "study", "goal": "search", "evaluations": evaluations} | arguments
    workers = given.pop("workers", 1)
    return Job(
        python(
            "import task; from trp_lightning import Study",
            f"Study('{space}.yaml', **{given}).optimize(task.{function}, workers={workers})",
        ),
        trp(
            search_space=f"{space}.yaml",
            evaluator="function",
            goal="search",
            **{"evaluator.function": f"task.py:{function}", "goal.evaluations": evaluations},
            **arguments,
        ),
    )


def read(path: str) -> Job:
    """Results in; proposals, a ranking and a report out."""
    return Job(
        python(
            "from trp_lightning import Study",
            f"study = Study('lists.yaml', 'maximize'); study.read('{path}')",
            "study.ask(8), study.ranking(), study.importances(), study.to_html('report.html')",
        ),
        trp(search_space="lists.yaml", evaluator="manual", direction="maximize", **{"evaluator.path": path}),
    )


def benchmark(labels: int, model: str) -> Job:
    return Job(
        python(
            "from trp_lightning import Study, benchmarks",
            "truth = benchmarks.load_table('nasbench201').validation",
            f"study = Study('nasbench201', 'maximize', model='{model}', budget={labels})",
            "study.optimize(truth.get), study.ranking(), study.estimated_tau()",
        ),
        trp(model=model, budget="fixed", **{"budget.labels": labels, "goal.extra": 0}),
    )


def features(scale: int) -> dict[str, Job]:
    """By the name of their row."""
    evaluations = EVALUATIONS * scale
    return {
        **{name: search(evaluations, **arguments) for name, arguments in SEARCHES.items()},
        "candidates": search(EVALUATIONS, "lists" if scale == 1 else "more_lists"),
        "read a CSV file": read("results.csv"),
        "read a workbook": read("results.xlsx"),
        "read a log of epochs": read("epochs.csv"),
        **{f"rank NAS-Bench-201 with `{m}`": benchmark(evaluations, m) for m in ("trp", "forest")},
    }


def in_optuna(sampler: str, feature: str, scale: int) -> list[str]:
    return python(
        f"import task; from {SAMPLERS[sampler]} import {sampler}",
        f"task.optuna_search({sampler}(seed=0), '{feature}', {EVALUATIONS * scale})",
    )
