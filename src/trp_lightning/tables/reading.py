"""Read the trainings in a table, by the rules of its format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trp_lightning.errors import InputError
from trp_lightning.tables import validation
from trp_lightning.tables.formats import lightning, mlflow, optuna, plain, ray_tune, sklearn, wandb
from trp_lightning.tables.header import Columns, MissingColumnsError, locate_columns
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import Row, Run, create_rows
from trp_lightning.tables.sources import load_sheets
from trp_lightning.tables.table import Sheet, iterate_candidate_tables
from trp_lightning.urls import describe_source

# The trackers precede Ray Tune, whose logger callbacks copy training_iteration into their runs.
FORMATS = (optuna, sklearn, mlflow, wandb, ray_tune, lightning)
DEFAULT_COLUMNS = Columns()


def read_rows(source: Any, normalize: Callable[[str], str], columns: Columns = DEFAULT_COLUMNS) -> list[Row]:
    """Return the trainings in ``source``, in its order. A file that does not exist has none.

    Args:
        source: Anything that ``sources.load_sheets`` accepts.
        normalize: Returns the normalized form of an architecture string, or raises ``InputError``.
        columns: What to read.

    Raises:
        InputError: If the source is unreadable or ambiguous.
    """
    with name_source_in_errors(source):
        parser = _create_parser(source, columns, normalize)
        if parser is None:
            return []
        if columns.is_own:
            return create_rows(parser.parse_rows())
        parser = optuna.decode_states(parser)
        validation.require_same_directions(parser)
        runs = _read_runs(parser)
        optuna.require_feasible_results(parser, runs)
        if columns.options.check_scale:
            validation.require_one_unit(parser, runs)
        return create_rows(runs)


def read_stated_sign(source: Any, columns: Columns) -> int:
    """Return 1 or -1 if ``source`` states that its primary objective is maximized or minimized, or else 0."""
    with name_source_in_errors(source):
        parser = _create_parser(source, columns, str)
        return validation.get_stated_sign(parser, parser.layout.value_index) if parser else 0


@contextmanager
def name_source_in_errors(source: Any) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {describe_source(source)}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{describe_source(source)}, {error}") from error


def _read_runs(parser: RowParser) -> list[Run]:
    if not parser.columns.options.overrides_format:
        for table_format in FORMATS:
            if table_format.matches_format(parser):
                return table_format.read_runs(parser)
    return plain.read_runs(parser)


def _create_parser(source: Any, columns: Columns, normalize: Callable[[str], str]) -> RowParser | None:
    """Return the parser of the one sheet that has the ``columns``; None if the source is empty."""
    parsers = []
    errors = []
    for sheet in load_sheets(source):
        if sheet.text.strip():
            try:
                parsers.append(_find_header(sheet, columns, normalize))
            except InputError as error:
                errors.append(error)
    if len(parsers) > 1:
        raise InputError(f"{len(parsers)} sheets hold results. Put them on one.")
    if errors and not parsers:
        raise errors[0]
    return next(iter(parsers), None)


def _find_header(sheet: Sheet, columns: Columns, normalize: Callable[[str], str]) -> RowParser:
    errors = []
    for candidate in iterate_candidate_tables(sheet):
        table = optuna.expand_constraints(wandb.expand_dictionaries(candidate))
        try:
            return RowParser(table, locate_columns(table, columns), columns, normalize)
        except MissingColumnsError as error:
            errors.append(error)
    raise max(errors, key=lambda error: error.closeness)
