"""What all experiments share: options, a resumable runner, and tables with intervals."""

import argparse
import json
import logging
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats
from tqdm import tqdm

from trp_lightning import Study, Trial
from trp_lightning.benchmarks import Table, load_table, tasks
from trp_lightning.evaluators.tables import LookupEvaluator
from trp_lightning.runtime import single_threaded

RESULTS = Path(__file__).parent / "results"
FIRST_SEED = 1000  # seeds below 100 were used while tuning
SPACES = ("nasbench201", "transnas_micro", "transnas_macro")
TASKS = [(space, task) for space in SPACES for task in tasks(space)[: 3 if space == "nasbench201" else 7]]

table = cache(load_table)


def options(description: str | None, seeds: int) -> argparse.Namespace:
    """``seeds`` becomes a range; tables go to ``out``, and finished jobs are kept in ``rows``."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a few jobs, to check that it runs")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--workers", type=int, help="2, or 1 in quick mode")
    parser.add_argument(
        "--rows", type=Path, default=Path("outputs/experiments"), help="delete it to start over"
    )
    chosen = parser.parse_args()
    chosen.seeds = range(FIRST_SEED, FIRST_SEED + (2 if chosen.quick else chosen.seeds))
    chosen.workers = chosen.workers or (1 if chosen.quick else 2)
    if chosen.quick:
        chosen.rows /= "quick"
    chosen.out = chosen.rows if chosen.quick else RESULTS
    chosen.rows.mkdir(parents=True, exist_ok=True)
    return chosen


def measure(
    name: str, function: Callable[..., list[dict]], jobs: Iterable[dict[str, Any]], chosen: argparse.Namespace
) -> pd.DataFrame:
    """The rows that ``function(**job)`` returns, beside each job's keys. Finished jobs are not run again."""
    # Workers import it by name, since a script's cached functions cannot be pickled.
    name_of_function = f"{import_module(function.__module__).__spec__.name}:{function.__name__}"
    keyed = {json.dumps(job, sort_keys=True): job for job in jobs}
    with (chosen.rows / f"{name}.jsonl").open("a+") as file:
        file.seek(0)
        done = dict(json.loads(line) for line in file if line.rstrip().endswith("]]"))
        missing = [key for key in keyed if key not in done]
        results = Parallel(chosen.workers, return_as="generator")(
            delayed(_on_one_thread)(name_of_function, keyed[key]) for key in missing
        )
        for key, rows in zip(missing, tqdm(results, name, len(missing), disable=None), strict=True):
            done[key] = rows
            print("\n" + json.dumps([key, rows]), end="", file=file, flush=True)
    return pd.DataFrame([job | row for key, job in keyed.items() for row in done[key]])


def _on_one_thread(function: str, job: dict[str, Any]) -> list[dict]:
    logging.disable(logging.WARNING)  # each failed training would get a line
    try:
        with single_threaded():
            return resolve_name(function)(**job)
    finally:
        logging.disable(logging.NOTSET)


def study_of(space: str, task: str, **arguments: Any) -> Study:
    """A study of the architectures that the task has labels for."""
    labels = table(space, task)
    return Study(space, labels.direction, candidates=labels.validation.index, **arguments)


def lookup(truth: pd.Series) -> LookupEvaluator:
    return LookupEvaluator(Table(truth, None, "a table"))


def buy(study: Study, truth: pd.Series, count: int, goal: str | None = None) -> None:
    """One round of the study's own loop."""
    study.optimize(lookup(truth), len(study.told) + count, batch=count, goal=goal)


def told(study: Study, truth: pd.Series, archs: Iterable[str]) -> Study:
    """A copy of the study with these labels in place of its own."""
    return study.given(Trial(arch).ended(truth[arch]) for arch in archs)


def interval(values: Iterable[float]) -> tuple[float, float]:
    """The mean, and the half-width of its 95% Student interval."""
    values = np.asarray(list(values), dtype=float)
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return values.mean(), margin


def geometric_mean(logs: Iterable[float]) -> str:
    """Of some logarithms, as text with its 95% interval."""
    mean, margin = interval(logs)
    return "{:.1f} ({:.1f} to {:.1f})".format(*np.exp([mean, mean - margin, mean + margin]))


def over_seeds(rows: pd.DataFrame, by: list[str], column: str, digits: int = 3) -> pd.Series:
    """The column's mean within each seed (so over tasks), as text with its interval over seeds."""
    means = rows.groupby([*by, "seed"], sort=False)[column].mean()
    return means.groupby(by, sort=False).agg(lambda x: "{:.{d}f} ± {:.{d}f}".format(*interval(x), d=digits))


def markdown(frame: pd.DataFrame) -> str:
    frame = frame.reset_index().fillna("")
    lines = [frame.columns, ["---"] * frame.shape[1], *frame.to_numpy()]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(name: str, tables: dict[str, pd.DataFrame], chosen: argparse.Namespace) -> None:
    """Print the tables under their headings, and write them to ``<name>.md``."""
    text = "\n\n".join(f"## {heading}\n\n{markdown(frame)}" for heading, frame in tables.items()) + "\n"
    (chosen.out / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)
