"""Labels that are read, not trained for: a published benchmark, or the user's own file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from trp_lightning.benchmarks import Table, load_table, tasks
from trp_lightning.errors import InputError, require_one_of
from trp_lightning.objectives import UNNAMED, Objectives
from trp_lightning.spaces import SearchSpace
from trp_lightning.study.evaluator import Evaluator
from trp_lightning.study.importing import create_columns
from trp_lightning.study.trial import Trial
from trp_lightning.tables.options import AUTO, TableOptions
from trp_lightning.tables.reading import read_rows
from trp_lightning.tables.sources import exists
from trp_lightning.urls import describe_source


class LookupEvaluator(Evaluator):
    """Answers from a table's validation values, and with its other results unless they are ``measured``."""

    table: Table

    def __init__(self, table: Table, measured: Sequence[str] = ()) -> None:
        self.told = [name for name in (() if table.others is None else table.others) if name not in measured]
        self.table, self.source, self.direction = table, table.source, table.direction

    def evaluate(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        for trial in trials:
            if trial.arch not in self.table.validation:
                raise InputError(f"{trial.arch} is not in the table ({self.source}).")
            trial = trial.ended(
                float(self.table.validation[trial.arch]), "it is marked as failed in the table"
            )
            if self.told:
                trial = trial.giving({name: self.table.others.at[trial.arch, name] for name in self.told})  # type: ignore[union-attr]
            yield trial


def benchmark_evaluator(
    space: SearchSpace, task: str | None, path: str | None, objectives: Objectives | None = None
) -> LookupEvaluator:
    """The main result is the task's, whatever its name. Any other has the name of another task."""
    table = load_table(space.name, task, path)
    if objectives is None:
        return LookupEvaluator(table)
    if objectives.main in tasks(space.name) and objectives.main != task:
        raise InputError(
            f"The first result is that of the task. Add task={objectives.main}, or put it later."
        )
    others = {}
    for name in objectives.names:
        if name != objectives.main and (name in objectives.trained or name in tasks(space.name)):
            require_one_of("result", name, tasks(space.name))
            others[name] = load_table(space.name, name).validation
    return _lookup(table, pd.DataFrame(others), objectives)


def _lookup(table: Table, others: pd.DataFrame, objectives: Objectives) -> LookupEvaluator:
    """An architecture that lacks one of the ``others`` is no candidate."""
    if others.shape[1]:
        others = others.reindex(table.validation.index).dropna()
        table = replace(table, validation=table.validation[others.index], others=others)
    return LookupEvaluator(table, objectives.measured)


def table_evaluator(
    space: SearchSpace,
    path: str | None,
    arch_column: str,
    value_column: str,
    objectives: Objectives | None = None,
    step_column: str | None = AUTO,
    run_column: str | None = None,
    split: str | None = None,
    short_runs: Any = None,
    check_scale: bool = True,
) -> LookupEvaluator:
    """The user's complete file as a benchmark. A row with no value yet is no candidate.

    The arguments from ``step_column`` on are those of ``TableOptions``.
    """
    if not path:
        raise InputError("evaluator=table needs your file of results, as in evaluator.path=results.csv.")
    if not exists(path):
        raise InputError(
            f"The results file {path} does not exist. To start without one, use evaluator=manual."
        )
    options = TableOptions(step_column, run_column, split, short_runs, check_scale)
    columns = create_columns(space, objectives, arch_column, value_column, options)
    objectives = objectives or Objectives.of("maximize")
    file = describe_source(str(path))
    rows = [row for row in read_rows(str(path), space.normalize, columns) if row.value is not None]
    # Repeated rows are averaged, without their failures.
    archs = [row.arch for row in rows]
    values = pd.Series([row.value for row in rows], archs, dtype=float).groupby(level=0, sort=False).mean()
    others = pd.DataFrame([row.results for row in rows], archs).groupby(level=0, sort=False).mean()
    if values.nunique() < 2:
        raise InputError(
            f"The column {value_column!r} of {file} needs at least two distinct values to rank by."
        )
    for name in set(objectives.trained[1:]) - set(others):
        raise InputError(f"{file} has no column of numbers named {name!r}.")
    name = value_column if objectives.main == UNNAMED or value_column != UNNAMED else objectives.main
    return _lookup(
        Table(values, None, f"the column {name!r} of {Path(file).name}, mean of repeated rows"),
        others,
        objectives,
    )


class ManualEvaluator(Evaluator):
    """The results that users have trained for themselves. The run writes its proposals to ``next.csv``."""

    def __init__(
        self,
        space: SearchSpace,
        path: str | None,
        arch_column: str,
        value_column: str,
        objectives: Objectives | None = None,
        step_column: str | None = AUTO,
        run_column: str | None = None,
        split: str | None = None,
        short_runs: Any = None,
        check_scale: bool = True,
    ) -> None:
        if not path:
            raise InputError("evaluator=manual needs evaluator.path, the file where you keep your results.")
        options = TableOptions(step_column, run_column, split, short_runs, check_scale)
        columns = create_columns(space, objectives, arch_column, value_column, options)
        self.read = partial(read_rows, str(path), columns=columns)
        # A missing file is said aloud, since the name may be mistyped.
        missing = "" if exists(path) else ", which does not exist yet"
        self.source = f"the user's results in {Path(describe_source(str(path))).name}{missing}"

    def evaluate(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        raise InputError("evaluator=manual trains nothing: add results to its file.")
