"""A run as its table describes it, and the result that it gives to a study."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from trp_lightning.tables.states import RunState
from trp_lightning.tables.table import format_row_numbers

NEARLY_ALL = 0.9  # the fraction of the steps from which a training counts as complete
MIN_NUMERIC_ID_LENGTH = 8  # Ray Tune's hexadecimal IDs may lack letters; shorter numbers are row indices

logger = logging.getLogger(__name__)


class Run(NamedTuple):
    """One training in a table.

    Attributes:
        row_number: The row of its last value.
        arch: Its normalized architecture string.
        value: Its last value: nan for a failure, None for an empty cell.
        results: Its additional results that are not empty.
        state: Its state.
        curve: Its finite values by step.
        cost: The fraction of a full training that it took.
        run_id: The unique identifier that its tool gave it, if any.
        summary_step: The step that it had reached, if its table has no curves. It orders a run's exports.
    """

    row_number: int
    arch: str
    value: float | None
    results: dict[str, float]
    state: RunState = RunState.UNKNOWN
    curve: dict[int, float] = {}  # noqa: RUF012
    cost: float = 1.0
    run_id: str = ""
    summary_step: int | None = None

    @property
    def has_finite_value(self) -> bool:
        return self.value is not None and math.isfinite(self.value)

    @property
    def has_final_value(self) -> bool:
        return self.has_finite_value and self.state in (
            RunState.UNKNOWN,
            RunState.COMPLETE,
            RunState.TERMINATED,
        )

    @property
    def last_step(self) -> int:
        return max(self.curve, default=0)

    def mark_pruned(self, full_length: int) -> Run:
        """Return this run as stopped early. Without a curve, it keeps its cost."""
        if not self.curve:
            return self._replace(state=RunState.PRUNED)
        fraction = max(self.last_step, 1) / max(full_length, 1)
        return self._replace(state=RunState.PRUNED, cost=min(fraction, NEARLY_ALL))


class Row(NamedTuple):
    """The outcome of one training. ``value`` is nan if it failed, and None if it is running or stopped."""

    arch: str
    value: float | None
    results: dict[str, float]
    curve: dict[int, float] = {}  # noqa: RUF012
    cost: float = 1.0
    is_stopped: bool = False
    run_id: str = ""
    summary_step: int | None = None


def is_unique_id(run_id: str) -> bool:
    """Return whether ``run_id`` was generated, unlike a row index, which another experiment also has."""
    return len(run_id) >= MIN_NUMERIC_ID_LENGTH if run_id.isdigit() else bool(run_id)


def create_rows(runs: Sequence[Run]) -> list[Row]:
    """Apply each run's state to its value. An interrupted run has no outcome."""
    unused_states = (RunState.RUNNING, RunState.FAILED, RunState.INTERRUPTED)
    unused = [run.row_number for run in runs if run.has_finite_value and run.state in unused_states]
    if unused:
        logger.warning(
            "The values in %s are not used as results: their runs are running, failed or crashed.",
            format_row_numbers(unused),
        )
    rows = [_create_row(run) for run in runs if run.state is not RunState.INTERRUPTED]
    if not any(run.last_step for run in runs if run.has_final_value or run.state is RunState.PRUNED):
        # Values at step 0 alone do not give the length of a training.
        return [row._replace(curve={}) if row.is_stopped else row for row in rows]
    return rows


def _create_row(run: Run) -> Row:
    row = Row(run.arch, run.value, run.results, run.curve, run_id=run.run_id, summary_step=run.summary_step)
    match run.state:
        case RunState.RUNNING:
            return row._replace(value=None)
        case RunState.PRUNED:
            return row._replace(value=None, results={}, cost=run.cost, is_stopped=True)
        case RunState.FAILED:
            return row._replace(value=math.nan)
        case RunState.COMPLETE | RunState.TERMINATED if run.value is None:
            return row._replace(value=math.nan)
    return row
