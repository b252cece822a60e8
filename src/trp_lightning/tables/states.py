"""Parse a column of run states."""

import re
from collections.abc import Collection
from enum import StrEnum, auto

from trp_lightning.errors import InputError
from trp_lightning.tables.table import Cells, format_row_numbers, normalize_name


class RunState(StrEnum):
    UNKNOWN = auto()  # the table does not say
    COMPLETE = auto()
    TERMINATED = auto()  # Ray Tune's state both for a full training and for one that its scheduler stopped
    RUNNING = auto()
    FAILED = auto()
    PRUNED = auto()
    INTERRUPTED = auto()  # by a cause outside the architecture


UNFINISHED_STATES = (RunState.RUNNING, RunState.FAILED, RunState.PRUNED, RunState.INTERRUPTED)

_SYNONYMS = {
    RunState.COMPLETE: "complete completed finished done success succeeded ok trained earlystopped",
    RunState.TERMINATED: "terminated",
    RunState.RUNNING: (
        "running pending waiting queued scheduled staged paused training started inprogress unfinished"
    ),
    RunState.FAILED: "fail failed error errored diverged oom outofmemory",
    RunState.PRUNED: "pruned stopped",
    RunState.INTERRUPTED: (
        "crashed killed cancelled canceled preempting preempted interrupted aborted abandoned "
        "timeout nodefail"
    ),
}
_STATES_BY_WORD = {word: state for state, words in _SYNONYMS.items() for word in words.split()}
_DECORATION = re.compile(r"^\w+\.(?=\w)|[.!…]+$")  # as in TrialState.FAIL, or "Done."


def parse_states(cells: Cells, numbers_with_value: Collection[int]) -> dict[int, RunState]:
    """Return each row's state. A column in which no word is a state holds notes, and is ignored.

    Raises:
        InputError: If one of the rows in ``numbers_with_value`` has an unrecognized state.
    """
    states_by_cell = {
        cell: _STATES_BY_WORD.get(normalize_name(_DECORATION.sub("", cell)), RunState.UNKNOWN)
        for cell in set(cells.values())
    }
    states = {number: states_by_cell[cell] for number, cell in cells.items()}
    unrecognized = [
        number for number in numbers_with_value if cells[number] and states[number] is RunState.UNKNOWN
    ]
    words = {word for number in unrecognized for word in re.findall("[a-z]+", cells[number].casefold())}
    has_states = any(state is not RunState.UNKNOWN for state in states_by_cell.values())
    mentions_state = any(_STATES_BY_WORD.get(word) in UNFINISHED_STATES for word in words)
    if unrecognized and (has_states or mentions_state):
        raise InputError(
            f"{format_row_numbers(unrecognized)}: the state {cells[unrecognized[0]][:40]!r} does not say "
            "whether the value is final. Write complete, running, failed, pruned or crashed, or rename the "
            "column."
        )
    return states
