"""Read a table of no particular tool: one row a run, or a log with one row a step."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from trp_lightning.errors import InputError
from trp_lightning.tables.curves import (
    Steps,
    add_pruning_steps,
    classify_short_runs,
    group_by_run,
    group_into_curves,
    merge_curve,
    read_steps,
)
from trp_lightning.tables.options import AUTO
from trp_lightning.tables.parsing import STATE_COLUMNS, RowParser
from trp_lightning.tables.runs import Run
from trp_lightning.tables.states import RunState
from trp_lightning.tables.table import format_row_numbers

STEP_COLUMNS = (  # the coarser first, since a run's batch count depends on its batch size
    *("training_iteration", "epoch", "current_epoch", "epoch_num", "epoch_idx", "epoch #"),
    *("step", "global_step", "trainer/global_step", "iteration", "iter", "epochs", "steps"),
)
ID_COLUMNS = ("trial_id", "run_id", "run")
REPEAT_COLUMNS = ("seed", "fold")
NAME_COLUMNS = ("id", "name")  # of a run or, in some logs, of each row
DONE_COLUMNS = ("done", "finished", "complete", "completed")
MIN_CURVE_LENGTH = 5
MIN_LOG_LENGTH = 10  # so many rows in step order are a curve, whatever their steps
MIN_TREND = 0.85  # the mean rank correlation of values with their row order that indicates curves


def read_runs(parser: RowParser) -> list[Run]:
    rows = parser.parse_rows()
    step_column = parser.columns.options.step_column
    if step_column is None:
        return _mark_nan_as_failed(parser, rows)
    step_indices = parser.find_metadata(STEP_COLUMNS)
    if step_column != AUTO:
        step_indices = [_find_option_column(parser, "step_column", step_column)]
    if step_indices:
        steps = read_steps(parser, step_indices)
        curves = _group_rows(parser, rows, steps)
        has_ray_states = any(row.state is RunState.TERMINATED for row in rows)  # then length tells a stop
        if step_column != AUTO or has_ray_states or _is_log(parser, curves, steps):
            return classify_short_runs(parser, [merge_curve(curve, steps) for curve in curves], steps.title)
    _require_no_trend(rows, group_by_run(parser, rows, _find_run_columns(parser)))
    rows = _apply_flags(parser, _mark_nan_as_failed(parser, rows))
    return add_pruning_steps(rows, steps) if step_indices else rows


def is_regular_log(parser: RowParser) -> bool:
    """Return whether the runs start at one step and most have evenly spaced rows, unlike a runs table."""
    step_indices = parser.find_metadata(STEP_COLUMNS)
    if not step_indices:
        return False
    steps = read_steps(parser, step_indices)
    run_indices = _find_run_columns(parser)
    steps_by_run = defaultdict(set)
    for number, step in steps.by_row.items():
        run_cells = [parser.table.rows[number][index] for index in run_indices]
        steps_by_run[*parser.get_architecture_cells(number), *run_cells].add(step)
    return len(set(map(min, steps_by_run.values()))) == 1 and _are_periodic(steps_by_run.values())


def _apply_flags(parser: RowParser, rows: list[Run]) -> list[Run]:
    """Take the state of a row that has none from a boolean column ``pruned``, or ``done`` or the like."""
    pruned_flags = parser.get_flags("pruned")
    done_flags = parser.get_flags(*DONE_COLUMNS)
    is_any_done = any(done_flags.values())

    def resolve_state(row: Run) -> RunState:
        if row.state is not RunState.UNKNOWN:
            return row.state
        if pruned_flags.get(row.row_number):
            return RunState.PRUNED
        if is_any_done and row.has_finite_value and done_flags.get(row.row_number) is False:
            return RunState.RUNNING
        return row.state

    return [row._replace(state=resolve_state(row)) for row in rows]


def _find_option_column(parser: RowParser, option: str, name: str) -> int:
    indices = parser.find_metadata([name])
    if not indices:
        raise InputError(
            f"{option}={name!r} is not a column, or is one of the study's parameters or results."
        )
    return indices[0]


def _find_run_columns(parser: RowParser) -> list[int]:
    run_column = parser.columns.options.run_column
    if run_column is None:
        return parser.find_metadata([*ID_COLUMNS, *REPEAT_COLUMNS, *NAME_COLUMNS])
    return [_find_option_column(parser, "run_column", run_column)]


def _group_rows(parser: RowParser, rows: list[Run], steps: Steps) -> list[list[Run]]:
    """Group by the run columns, except for names that are unique to each row, as those of checkpoints are."""
    curves = group_into_curves(parser, rows, steps, _find_run_columns(parser))
    has_names = parser.columns.options.run_column is None and parser.find_metadata(NAME_COLUMNS)
    if has_names and all(len(curve) == 1 for curve in curves) and not _have_own_states(curves):
        unnamed = group_into_curves(parser, rows, steps, parser.find_metadata([*ID_COLUMNS, *REPEAT_COLUMNS]))
        have_first_step = all(steps.get_start(curve) <= 1 for curve in unnamed)
        if have_first_step or _are_periodic(list(map(steps.get_distinct, unnamed))):
            return unnamed
    return curves


def _have_own_states(groups: list[list[Run]]) -> bool:
    """Return whether no row lacks a state and some are complete, as when each row is a run."""
    states = {row.state for group in groups for row in group}
    return RunState.COMPLETE in states and RunState.UNKNOWN not in states


def _is_log(parser: RowParser, groups: list[list[Run]], steps: Steps) -> bool:
    """Return whether the rows of each group are a run's steps, rather than repeats of different lengths.

    Raises:
        InputError: If the table does not show which they are.
    """
    curves = [group for group in groups if len(group) > 1]
    if not curves:
        return False
    starts = [steps.get_start(group) for group in groups if group[0].row_number in steps.by_row]
    most_start_first = min(starts) <= 1 and 3 * starts.count(min(starts)) >= 2 * len(starts)
    if most_start_first or parser.columns.options.run_column:
        return True
    has_few_repeats = 2 * len(curves) < len(groups) and max(map(len, curves)) < MIN_CURVE_LENGTH
    if has_few_repeats:
        return False
    has_common_start = max(starts) <= 1 or (len(set(starts)) == 1 and not _have_own_states(curves))
    has_run_ids = bool(parser.find_metadata([*ID_COLUMNS, "id"]))
    is_in_step_order = all(a.row_number < b.row_number for curve in curves for a, b in pairwise(curve))
    is_long = is_in_step_order and max(map(len, curves)) >= MIN_LOG_LENGTH
    if has_common_start or has_run_ids or is_long or _are_periodic(list(map(steps.get_distinct, curves))):
        return True
    numbers = sorted(row.row_number for row in curves[0])
    raise InputError(
        f"{format_row_numbers(numbers)} are one architecture at different values of {steps.title!r}. Pass "
        f"step_column={steps.title!r} if they are a learning curve, or step_column=None (null on the command "
        "line) if each row is a run."
    )


def _are_periodic(curves: Collection[set[int]]) -> bool:
    """Return whether most ``curves``, each given by its steps, were logged at a fixed interval."""
    periodic_count = 0
    for steps in curves:
        interval_counts = Counter(later - earlier for earlier, later in pairwise(sorted(steps)))
        if max(interval_counts.values(), default=0) > max(1, interval_counts.total() / 2):
            periodic_count += 1
    return 2 * periodic_count > len(curves)


def _require_no_trend(rows: list[Run], groups: list[list[Run]]) -> None:
    """Refuse repeats that steadily rise or fall: they are a log whose step column has an unknown name."""
    changes = np.diff(_get_finite_values(rows))
    is_sorted_by_value = (changes >= 0).all() or (changes <= 0).all()
    groups = [group for group in groups if _get_finite_values(group)]
    long_groups = [group for group in groups if len(set(_get_finite_values(group))) >= MIN_CURVE_LENGTH]
    if is_sorted_by_value or len(long_groups) < max(2, len(groups) / 2):
        return
    orders = [np.argsort(_get_finite_values(group)) for group in long_groups]
    trends = [np.corrcoef(order, np.arange(len(order)))[0, 1] for order in orders]
    if abs(np.mean(trends)) > MIN_TREND:
        numbers = [row.row_number for row in long_groups[0]]
        raise InputError(
            f"{format_row_numbers(numbers)} are one architecture, and look like a learning curve. Pass "
            "step_column=NAME if they are, or step_column=None (null on the command line) if they are "
            "repeats."
        )


def _get_finite_values(rows: list[Run]) -> list[float]:
    return [row.value for row in rows if row.value is not None and row.has_finite_value]


def _mark_nan_as_failed(parser: RowParser, runs: list[Run]) -> list[Run]:
    """A DataFrame's nan is a failure, unless the table has states or steps, beside which it is a gap."""
    if not parser.table.sheet.is_dataframe or parser.find_metadata([*STATE_COLUMNS, *STEP_COLUMNS]):
        return runs
    return [run._replace(value=math.nan) if run.value is None else run for run in runs]
