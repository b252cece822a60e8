"""Read Ray Tune's ``get_dataframe()``, with one row a trial, or its ``progress.csv``, with one an iteration.

``done`` is true where a scheduler, a stop condition or the trainable ended the trial, early or not. It is
false for a trial that is running or has crashed, and also for a training function that returned.
"""

import json
import logging
import math
from pathlib import Path

import pandas as pd

from trp_lightning.errors import InputError
from trp_lightning.tables.curves import classify_short_runs, group_into_curves, merge_curve, read_steps
from trp_lightning.tables.duplicates import drop_superseded_rows
from trp_lightning.tables.formats.plain import ID_COLUMNS, REPEAT_COLUMNS, STEP_COLUMNS
from trp_lightning.tables.parsing import STATE_COLUMNS, RowParser
from trp_lightning.tables.runs import Run, is_unique_id
from trp_lightning.tables.states import RunState

LOG_NAME = "progress.csv"
CONFIG_NAME = "params.json"
ERROR_NAME = "error.txt"
STEP_COLUMN = "training_iteration"
ITERATION_COLUMNS = (STEP_COLUMN, "iterations_since_restore")
ERROR_COLUMN = "error_file"
TRIAL_COLUMNS = ("trial_id", "logdir")

logger = logging.getLogger(__name__)


def load_run_columns(directory: Path) -> dict[str, str]:
    """Return what a trial's ``progress.csv`` lacks, by column title: its config and its error file."""
    config = json.loads((directory / CONFIG_NAME).read_bytes())
    parameters = pd.json_normalize({"config": config}, sep="/").to_dict("records")[0]
    error_file = ERROR_NAME if (directory / ERROR_NAME).exists() else ""
    return {str(title): str(value) for title, value in parameters.items()} | {ERROR_COLUMN: error_file}


def matches_format(parser: RowParser) -> bool:
    table = parser.table
    has_own_columns = table.has_columns("trial_id") or table.has_prefix("config/")
    return bool(parser.find_metadata(ITERATION_COLUMNS)) or (
        has_own_columns and bool(parser.get_flags("done"))
    )


def read_runs(parser: RowParser) -> list[Run]:
    parser = _drop_duplicate_reports(parser)
    trial_ids = parser.get_metadata(*TRIAL_COLUMNS)
    rows = [row._replace(run_id=trial_ids[row.row_number]) for row in parser.parse_rows()]
    done_flags = parser.get_flags("done")
    step_indices = parser.find_metadata([*ITERATION_COLUMNS, *STEP_COLUMNS])[:1]
    if not step_indices:
        if len(set(done_flags.values())) > 1 and not parser.find_metadata(STATE_COLUMNS):
            raise InputError(
                f"without the column {STEP_COLUMN}, done does not say which trials are complete. Keep that "
                "column, or pass step_column=None (null on the command line) if all values are final."
            )
        return rows

    steps = read_steps(parser, step_indices)
    run_indices = parser.find_metadata([*TRIAL_COLUMNS, *ID_COLUMNS, *REPEAT_COLUMNS])
    curves = group_into_curves(parser, rows, steps, run_indices)
    has_rows_after_done = any(done_flags.get(row.row_number) for curve in curves for row in curve[:-1])
    if has_rows_after_done and not run_indices:  # they are other trials of the same config
        curves = [[row] for row in rows]
    runs = _drop_earlier_configs([merge_curve(curve, steps) for curve in curves], steps.by_row)

    lengths = {run.row_number: steps.by_row.get(run.row_number, 0) for run in runs}
    final_flags = {number: done_flags[number] for number in lengths if number in done_flags}
    longest = max(lengths.values(), default=0)
    is_longest_done = any(flag and lengths[number] == longest for number, flag in final_flags.items())
    full_length = _get_full_length(parser, lengths, final_flags)
    error_files = parser.get_metadata(ERROR_COLUMN)

    def resolve_state(run: Run) -> Run:
        number = run.row_number
        if run.state is not RunState.UNKNOWN or number not in done_flags:
            return run
        is_unfinished = not done_flags[number] and lengths[number] < full_length
        if error_files[number] and not done_flags[number] and (is_unfinished or len(runs) == 1):
            return run._replace(state=RunState.FAILED)
        if run.value is None and not is_unfinished:  # pandas writes a nan metric as an empty cell
            return run._replace(value=math.nan)
        if is_unfinished and is_longest_done and parser.columns.options.short_runs is None:
            return run._replace(state=RunState.RUNNING)
        return run

    runs = classify_short_runs(parser, [resolve_state(run) for run in runs], steps.title, full_length)
    _warn_of_unknown_length(parser, runs, final_flags)
    return runs


def _drop_duplicate_reports(parser: RowParser) -> RowParser:
    """Keep one row for each iteration of a trial.

    Rows with different values are kept: a trial that is restored from a checkpoint repeats iterations.
    """
    step_indices = parser.find_metadata([*ITERATION_COLUMNS, *STEP_COLUMNS])[:1]
    value_indices = [parser.layout.value_index] if step_indices else []
    indices = [*step_indices, *value_indices, *parser.find_metadata(REPEAT_COLUMNS)]
    report_keys = {}
    for number, trial_id in parser.get_metadata(*TRIAL_COLUMNS).items():
        if trial_id:
            cells = [parser.table.rows[number][index] for index in indices]
            report_keys[number] = (trial_id, *cells, *parser.get_architecture_cells(number))
    return drop_superseded_rows(parser, report_keys)


def _drop_earlier_configs(runs: list[Run], steps: dict[int, int]) -> list[Run]:
    """Keep only the last config of a trial, which population-based training changes while it runs."""
    identified = [run for run in runs if is_unique_id(run.run_id)]
    last_runs = {run.run_id: run for run in sorted(identified, key=lambda run: steps.get(run.row_number, 0))}

    def is_superseded(run: Run) -> bool:
        last = last_runs.get(run.run_id, run)
        return run.arch != last.arch and steps.get(run.row_number, 0) < steps.get(last.row_number, 0)

    return [run for run in runs if not is_superseded(run)]


def _get_full_length(parser: RowParser, lengths: dict[int, int], done_flags: dict[int, bool]) -> int:
    """Return the iteration count of a full training. An experiment that is still running may not show it."""
    longest = max(lengths.values(), default=0)
    # A function that reports once has one iteration and is never done, whatever the study's steps count.
    reports_once = longest <= 1 and not any(done_flags.values())
    may_be_running = len(lengths) == 1 or not all(done_flags.values())
    if may_be_running and not reports_once:
        return max(longest, parser.columns.steps or 0)
    return longest


def _warn_of_unknown_length(parser: RowParser, runs: list[Run], done_flags: dict[int, bool]) -> None:
    """Warn if the trials that are read as complete could all be running."""
    if parser.columns.steps or parser.columns.options.short_runs:
        return
    complete = [run for run in runs if run.has_final_value]
    longest = max((run.last_step for run in complete), default=0)
    may_be_running = all(
        run.state is RunState.UNKNOWN and done_flags.get(run.row_number) is False for run in complete
    )
    if may_be_running and longest > 1:
        logger.warning(
            "The longest trials have done=False after %d iterations, and are read as complete. If they are "
            "still running, read a later export, which replaces them.",
            longest,
        )
