"""Read a W&B runs table, exported from the UI or built with the public API: one row a run.

A run's ``epoch`` and ``_step`` are summary values there. A history, with one row a step, is a plain log.
"""

import ast
import re
from collections.abc import Iterator

from trp_lightning.errors import InputError
from trp_lightning.tables.duplicates import are_run_summaries, drop_superseded_rows
from trp_lightning.tables.formats.plain import is_regular_log
from trp_lightning.tables.formats.tracking import read_tracked_runs
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import Run
from trp_lightning.tables.table import Cells, Table

UI_COLUMN_SETS = (("Created", "State"), ("Created", "Runtime"), ("Sweep",))
NESTED_COLUMNS = ("config", "summary")


def expand_dictionaries(table: Table) -> Table:
    """Add a column for each key of ``config`` and ``summary``, which an API export leaves nested."""
    if not table.has_columns(*NESTED_COLUMNS):
        return table
    columns: dict[str, Cells] = {}
    for name in NESTED_COLUMNS:
        for number, cell in table.get_cells(table.find_column([name])).items():
            if cell.startswith("{"):
                for title, text in _flatten_literal(_parse_literal(cell, name, number), name):
                    columns.setdefault(title, {})[number] = text
    return table.add_columns(columns)


def _parse_literal(cell: str, column: str, number: int) -> ast.expr:
    """Parse a dict's repr or JSON without evaluating it. ``literal_eval`` would refuse its nan and inf."""
    try:
        return ast.parse(cell, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"row {number}: {column}={cell[:80]!r} is not a complete dictionary.") from error


def _flatten_literal(node: ast.expr, title: str) -> Iterator[tuple[str, str]]:
    match node:
        case ast.Dict():
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant):
                    yield from _flatten_literal(value, f"{title}.{key.value!s}")
        case ast.Constant(value=None) | ast.Name(id="null"):
            yield title, ""
        case ast.Constant():
            yield title, str(node.value)
        case _:
            yield title, ast.unparse(node)


def matches_format(parser: RowParser) -> bool:
    return (
        _has_own_columns(parser, _get_filled_cells(parser, "id"))
        and are_run_summaries(parser, parser.get_metadata("id"))
        and not is_regular_log(parser)
    )


def _has_own_columns(parser: RowParser, run_ids: list[str]) -> bool:
    table = parser.table
    if "_wandb" in table.titles or table.has_prefix("summary.", "summary/"):
        return True
    has_generated_ids = any(re.search("[a-z]", run_id) for run_id in run_ids)
    if not table.has_columns("name"):
        return has_generated_ids and "ID" in table.titles and "State" in table.titles
    has_ui_columns = any(table.has_columns(*names) for names in UI_COLUMN_SETS)
    is_history = "_timestamp" in table.titles
    # The UI omits hidden columns from its export, and may leave only Name and State.
    has_unique_names = len(set(_get_filled_cells(parser, "name"))) == len(parser.row_numbers)
    is_minimal_export = "Name" in table.titles and "State" in table.titles and has_unique_names
    return has_generated_ids or (has_ui_columns and not is_history) or is_minimal_export


def _get_filled_cells(parser: RowParser, name: str) -> list[str]:
    cells = parser.get_metadata(name)
    return [cells[number] for number in parser.row_numbers if cells[number]]


def read_runs(parser: RowParser) -> list[Run]:
    run_ids = parser.get_metadata("id")
    names = parser.get_metadata("name")
    start_times = parser.get_metadata("created")
    # The UI hides the ID by default. Names are not unique, so without an ID only equal results are merged.
    result_keys = {
        number: (names[number], start_time, parser.get_value(number), *parser.get_architecture_cells(number))
        for number, start_time in start_times.items()
        if start_time
    }
    run_keys = {number: run_id or result_keys.get(number) for number, run_id in run_ids.items()}
    parser = drop_superseded_rows(parser, run_keys)
    return read_tracked_runs(parser, parser.row_numbers, run_ids)
