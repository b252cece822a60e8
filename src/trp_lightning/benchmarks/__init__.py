"""Downloads and readers of published results."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from trp_lightning.benchmarks import nasbench201, suite_zero, transnas
from trp_lightning.benchmarks.conversion import existing
from trp_lightning.benchmarks.suite_zero import suite_zero_scores
from trp_lightning.benchmarks.table import Table
from trp_lightning.errors import InputError, require_one_of

__all__ = ["Table", "load_table", "suite_zero_scores", "tasks", "test_values"]


class Benchmark(NamedTuple):
    tasks: Sequence[str]  # the default first
    public_table: Callable[[str, str], Table]  # of the space's name and a task
    owners_table: Callable[[str, str, Path], Table]  # and of the owners' own file


BENCHMARKS = {
    "nasbench201": Benchmark(nasbench201.TASKS, nasbench201.public_table, nasbench201.owners_table),
    "transnas_micro": Benchmark(transnas.TASKS, transnas.public_table, transnas.owners_table),
    "transnas_macro": Benchmark(transnas.TASKS, transnas.public_table, transnas.owners_table),
    "darts": Benchmark(["cifar10"], suite_zero.labels, suite_zero.labels),
}


def tasks(space_name: str) -> list[str]:
    """The tasks with public labels, the default first. A user's space has none."""
    return list(BENCHMARKS[space_name].tasks) if space_name in BENCHMARKS else []


def load_table(space_name: str, task: str | None = None, path: str | Path | None = None) -> Table:
    """A task's labels.

    Args:
        space_name: a built-in space.
        task: one of ``tasks(space_name)``, by default the first.
        path: the benchmark owners' own file or a Suite-Zero file, in place of the public copy.

    Raises:
        InputError: for an unknown space or task, a failed download or a file that cannot be read.
    """
    if space_name not in BENCHMARKS:
        raise InputError(
            f"The space {space_name} has no benchmark. Give your own results with evaluator=manual, "
            "table, function or train."
        )
    benchmark, task = BENCHMARKS[space_name], task or tasks(space_name)[0]
    if not path:
        require_one_of("task", task, benchmark.tasks)
        return benchmark.public_table(space_name, task)
    file = existing(path)
    if file.suffix.lower() == ".csv":
        raise InputError(f"{file} is not a benchmark's own file. Read your own results with evaluator=table.")
    read = suite_zero.labels if file.suffix.lower() == ".json" else benchmark.owners_table
    return read(space_name, task, file)


def test_values(space_name: str, task: str | None = None) -> pd.Series:
    """Test results, for reporting only. NAS-Bench-201's need a download, so its table comes without them."""
    task = task or next(iter(tasks(space_name)), None)
    if space_name == "nasbench201" and task in nasbench201.ACCURACY_TASKS:
        return nasbench201.test_accuracy(task)
    values = load_table(space_name, task).test
    if values is None:
        raise InputError(f"The task {task} of {space_name} has no test results.")
    return values
