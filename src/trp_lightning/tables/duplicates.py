"""Keep one row a run, where a table concatenates several exports of the same runs."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from trp_lightning.errors import InputError
from trp_lightning.tables.formats.plain import REPEAT_COLUMNS, STEP_COLUMNS
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.states import UNFINISHED_STATES, RunState
from trp_lightning.tables.table import Cells, format_row_numbers
from trp_lightning.tables.values import is_same, parse_steps


def read_last_steps(parser: RowParser) -> dict[int, int]:
    """Return the step that each row's run had reached, in the rows that have one."""
    steps = parse_steps(parser.get_metadata(*STEP_COLUMNS), parser.table.decimal_mark)
    return {number: round(step) for number, step in steps.items()}


def are_run_summaries(parser: RowParser, run_ids: Cells) -> bool:
    """Return whether the rows that share an ID are exports of one run, rather than its steps or folds."""
    groups = _group_rows(parser, run_ids)
    for index in parser.find_metadata(REPEAT_COLUMNS):
        if any(len({parser.table.rows[number][index] for number in group}) > 1 for group in groups):
            return False
    steps = read_last_steps(parser)
    history_count = 0
    for group in groups:
        numbers = [number for number in group if parser.states[number] not in UNFINISHED_STATES]
        if len({(steps.get(number), parser.get_value(number)) for number in numbers}) > 1:
            history_count += 1
    return 2 * history_count <= len(groups)


def drop_superseded_rows(parser: RowParser, run_keys: Mapping[int, Hashable]) -> RowParser:
    """Keep one of the rows that share a key: a finished one if any, and then the one at the last step.

    Args:
        parser: The table's parser.
        run_keys: What identifies a run, by row number. A row with no key or an empty one is kept.

    Raises:
        InputError: If two such rows are equally final and have different values.
    """
    steps = read_last_steps(parser)
    done_flags = parser.get_flags("done")

    def get_progress(number: int) -> tuple[bool, int, bool, bool]:
        state = parser.states[number]
        is_finished = state not in UNFINISHED_STATES
        has_ended = done_flags.get(number, state is not RunState.RUNNING)
        return is_finished, steps.get(number, -1), has_ended, bool(parser.get_value(number))

    superseded: set[int] = set()
    for group in _group_rows(parser, run_keys):
        latest = max(reversed(group), key=get_progress)
        ties = [number for number in group if get_progress(number) == get_progress(latest)]
        if len(ties) > 1 and parser.states[latest] not in UNFINISHED_STATES:
            _require_same_value(parser, ties)
        superseded.update(set(group) - {latest})
    if not superseded:
        return parser
    rows = {number: parser.table.rows[number] for number in parser.row_numbers if number not in superseded}
    return RowParser(parser.table.replace_rows(rows), parser.layout, parser.columns, parser.normalize)


def _group_rows(parser: RowParser, run_keys: Mapping[int, Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for number in parser.row_numbers:
        if run_keys.get(number):
            groups[run_keys[number]].append(number)
    return list(groups.values())


def _require_same_value(parser: RowParser, numbers: list[int]) -> None:
    parsed = parser.parse_column(parser.layout.value_index, numbers)
    values = [value for value in parsed.values() if value is not None]
    if not all(is_same(values[0], value) for value in values):
        raise InputError(
            f"{format_row_numbers(numbers)} have one run ID and different values, and no state or step says "
            "which is later. Delete the earlier row, or pass step_column=None (null on the command line) if "
            "each row is a run."
        )
