"""Group the rows of a training log into learning curves, and classify the runs that end early."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from trp_lightning.errors import InputError
from trp_lightning.tables.parsing import RowParser, split_architecture
from trp_lightning.tables.runs import NEARLY_ALL, Run
from trp_lightning.tables.states import RunState
from trp_lightning.tables.values import parse_steps

FRACTIONAL_STEP_SCALE = 100  # steps are integers, so fractional epochs count in hundredths

logger = logging.getLogger(__name__)


class Steps(NamedTuple):
    """The steps of a table's rows.

    Attributes:
        title: The title of their column.
        by_row: The step, by row number.
        finest_by_row: The value in the column with the highest resolution, which orders the rows of a step.
    """

    title: str
    by_row: dict[int, int]
    finest_by_row: dict[int, float]

    def get_position(self, row: Run) -> tuple[int, float]:
        return self.by_row.get(row.row_number, 0), self.finest_by_row.get(row.row_number, 0)

    def get_distinct(self, rows: Sequence[Run]) -> set[int]:
        return {self.by_row.get(row.row_number, 0) for row in rows}

    def get_start(self, rows: Sequence[Run]) -> int:
        return min(self.get_distinct(rows))


def read_steps(parser: RowParser, indices: Sequence[int]) -> Steps:
    """Return the steps in the first of the columns at ``indices`` that varies, or else in the first."""
    table = parser.table
    columns = {
        index: parse_steps(
            {number: table.rows[number][index] for number in parser.row_numbers}, table.decimal_mark
        )
        for index in indices
    }
    distinct_counts = {index: len(set(column.values())) for index, column in columns.items()}
    step_index = next((index for index in indices if distinct_counts[index] > 1), indices[0])
    finest_index = max(indices, key=distinct_counts.__getitem__)
    steps = columns[step_index]
    scale = 1 if all(step.is_integer() for step in steps.values()) else FRACTIONAL_STEP_SCALE
    by_row = {number: round(scale * step) for number, step in steps.items()}
    return Steps(table.titles[step_index], by_row, columns[finest_index])


def group_by_run(parser: RowParser, rows: Sequence[Run], run_indices: Sequence[int]) -> list[list[Run]]:
    """Group the rows that have the same architecture and the same cells at ``run_indices``."""
    groups = defaultdict(list)
    for row in rows:
        cells = parser.table.rows[row.row_number]
        groups[row.arch, *(cells[index] for index in run_indices)].append(row)
    return list(groups.values())


def group_into_curves(
    parser: RowParser, rows: Sequence[Run], steps: Steps, run_indices: Sequence[int]
) -> list[list[Run]]:
    """Return the rows of each run in step order, and the runs in the order of their first rows."""
    curves = [
        curve for group in group_by_run(parser, rows, run_indices) for curve in _split_repeats(group, steps)
    ]
    curves.sort(key=lambda curve: curve[0].row_number)
    return [sorted(curve, key=steps.get_position) for curve in curves]


def _split_repeats(rows: list[Run], steps: Steps) -> list[list[Run]]:
    """Separate the runs of one group. A step that recurs belongs to another run, or to a resume."""
    without_step = [[row] for row in rows if row.row_number not in steps.by_row]
    rows = [row for row in rows if row.row_number in steps.by_row]
    if not rows:
        return without_step
    points = [row for row in rows if row.value is not None]  # the other rows log other metrics
    if not points:
        return [[rows[-1]], *without_step]
    occurrence_counts: Counter[tuple[int, float]] = Counter()
    by_occurrence = defaultdict(list)
    for point in points:
        position = steps.get_position(point)
        occurrence_counts[position] += 1
        by_occurrence[occurrence_counts[position]].append(point)
    first, *later_runs = by_occurrence.values()
    first_start = steps.get_start(first)
    repeats = []
    for later in later_runs:
        is_resume = first_start <= 1 and steps.get_start(later) > first_start
        if is_resume:
            first += later
        else:
            repeats.append(later)
    if not repeats:
        last = max(reversed(first), key=steps.get_position)
        first[first.index(last)] = _add_other_rows(last, rows)
    return [first, *repeats, *without_step]


def _add_other_rows(last: Run, rows: list[Run]) -> Run:
    """Complete a run's ``last`` point with the metrics and the final state that rows without a value hold."""
    results = {name: value for row in rows if row.value is None for name, value in row.results.items()}
    has_final_state = rows[-1].value is None and rows[-1].state is not RunState.UNKNOWN
    return last._replace(
        results=results | last.results, state=rows[-1].state if has_final_state else last.state
    )


def merge_curve(rows: Sequence[Run], steps: Steps) -> Run:
    """Return the run whose rows these are, in step order."""
    points = [row for row in rows if row.row_number in steps.by_row and row.value is not None]
    values = {steps.by_row[row.row_number]: row.value for row in points}
    curve = {step: value for step, value in values.items() if value is not None and math.isfinite(value)}
    return rows[-1]._replace(curve=curve)


def add_pruning_steps(rows: list[Run], steps: Steps) -> list[Run]:
    """Give each pruned run of a table with one row a run its last value as a curve, if it ended early."""
    longest = max(steps.by_row.values(), default=0)
    return [
        merge_curve([row], steps).mark_pruned(longest)
        if row.state is RunState.PRUNED and steps.by_row.get(row.row_number, longest) < longest
        else row
        for row in rows
    ]


def classify_short_runs(
    parser: RowParser, runs: list[Run], step_title: str, full_length: int = 0
) -> list[Run]:
    """Mark as pruned the stateless runs that end before 90% of the longest, or of ``full_length``.

    Raises:
        InputError: If such a run has converged and would be the best, so that its state matters.
    """
    longest = max((run.last_step for run in runs), default=0)
    full_length = max(full_length, longest)
    length_parameters = _find_length_parameters(
        [run for run in runs if run.curve and run.last_step == longest]
    )

    def is_short(run: Run) -> bool:
        if not (run.curve and run.has_finite_value and run.state in (RunState.UNKNOWN, RunState.TERMINATED)):
            return False
        has_planned_length = bool(length_parameters & _find_length_parameters([run]))
        return run.last_step < NEARLY_ALL * full_length and not has_planned_length

    option = parser.columns.options.short_runs
    short = {run.row_number: run for run in runs if option != "complete" and is_short(run)}
    runs = [
        run.mark_pruned(full_length) if run.row_number in short or run.state is RunState.PRUNED else run
        for run in runs
    ]
    if short and option is None:
        description = f"well before {step_title} {full_length}"
        _require_no_converged_leader(list(short.values()), runs, parser.columns.sign, description)
        logger.warning(
            "%d runs end %s, and are read as stopped early. If their last values are final, pass "
            "short_runs='complete'.",
            len(short),
            description,
        )
    return runs


def _find_length_parameters(runs: Sequence[Run]) -> set[str]:
    """Return the parameters whose value is the step count in all the ``runs``. Steps start at 0 or 1."""
    names_by_run = []
    for run in runs:
        lengths = (str(run.last_step), str(run.last_step + 1))
        names_by_run.append({name for name, text in split_architecture(run.arch).items() if text in lengths})
    return set.intersection(*names_by_run) if names_by_run else set()


def _require_no_converged_leader(short_runs: list[Run], runs: list[Run], sign: int, description: str) -> None:
    final_values = [sign * run.value for run in runs if run.value is not None and run.has_final_value]
    best = max(final_values, default=math.inf)
    for run in short_runs:
        *earlier, last = (sign * run.curve[step] for step in sorted(run.curve))
        if best < last <= max(earlier, default=-math.inf):
            raise InputError(
                f"row {run.row_number}: its run ends {description}, and would be the best. Pass "
                "short_runs='complete' if such runs ended by early stopping and their values are final, or "
                "short_runs='stopped' if not. A column named state decides it for each run."
            )
