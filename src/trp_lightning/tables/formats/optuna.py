"""Read an Optuna study, its storage, or its ``trials_dataframe()``: one row a trial."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from trp_lightning.errors import InputError, describe_error
from trp_lightning.tables.duplicates import drop_superseded_rows
from trp_lightning.tables.header import CONSTRAINT_PREFIX
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import NEARLY_ALL, Run
from trp_lightning.tables.states import RunState
from trp_lightning.tables.table import Cells, Sheet, Table, format_row_numbers

SQLITE_SIGNATURE = b"SQLite format 3"
JOURNAL_SIGNATURE = b'{"op_code"'
CURVE_COLUMN = "intermediate_values"
STATE_NAMES = ("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING")  # by the values of TrialState
OWN_PREFIXES = ("params_", "datetime_", "user_attrs_", "system_attrs_")
_STEP_COLUMN = re.compile(r"intermediatevalues(\d+)")  # normalized; present if attrs asks for them


def load_file(path: Path, study_name: str) -> Sheet:
    """Return the trials of a study in an SQLite or journal file."""
    from optuna.storages import JournalStorage
    from optuna.storages.journal import JournalFileBackend

    with path.open("rb") as file:
        is_sqlite = file.read(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE
    if is_sqlite:
        return load_database(f"sqlite:///{quote(str(path))}", study_name)
    try:
        storage = JournalStorage(JournalFileBackend(str(path)))
    except (ValueError, KeyError) as error:
        raise InputError(f"the Optuna journal is damaged ({describe_error(error)[:120]}).") from error
    return _load_named_study(storage, study_name)


def load_database(url: str, study_name: str) -> Sheet:
    """Return the trials of a study in an SQL database, without writing to it."""
    from trp_lightning.databases import (
        explain_database_errors,
        open_read_only,
    )  # SQLAlchemy is slow to import

    with explain_database_errors(url):
        storage = open_read_only(url)
        try:
            return _load_named_study(storage, study_name)
        finally:
            storage.remove_session()
            storage.engine.dispose()


def _load_named_study(storage: Any, study_name: str) -> Sheet:
    """``study_name`` may be empty if only one study of the ``storage`` has trials."""
    import optuna

    names = optuna.get_all_study_names(storage)
    if study_name:
        matching = [name for name in names if name == study_name]
    else:
        with_trials = [name for name in names if storage.get_n_trials(storage.get_study_id_from_name(name))]
        matching = with_trials or names
    if len(matching) != 1:
        raise InputError(f"its studies are {', '.join(names)[:300] or 'none'}. Add #NAME to choose one.")
    return load_study(optuna.load_study(study_name=matching[0], storage=storage))


def load_study(study: Any) -> Sheet:
    """Return the trials of an ``optuna.Study``, with their intermediate values and its directions."""
    frame = study.trials_dataframe()
    if frame.empty:
        return Sheet("")
    curves = {trial.number: trial.intermediate_values for trial in study.get_trials(deepcopy=False)}
    frame[CURVE_COLUMN] = [json.dumps(curves[number]) for number in frame["number"]]
    directions = [direction.name.lower() for direction in study.directions]
    if len(directions) > 1:
        titles = [f"values_{name}" for name in study.metric_names or range(len(directions))]
        return Sheet(frame.to_csv(index=False), dict(zip(titles, directions, strict=True)))
    titles = ["value"]
    if study.metric_names:
        titles.append(f"value_{study.metric_names[0]}")
        frame["value"] = frame[titles[1]]
    return Sheet(frame.to_csv(index=False), dict.fromkeys(titles, directions[0]))


def expand_constraints(table: Table) -> Table:
    """Add a column for each item that a sampler's ``constraints_func`` returned, named by its index."""
    list_index = table.find_column([CONSTRAINT_PREFIX.removesuffix(":")])
    if list_index is None:
        return table
    columns: dict[str, Cells] = {}
    for number, cell in table.get_cells(list_index).items():
        items = re.sub(r"np\.\w+|[()\[\]]", "", cell).replace(",", " ").split()
        for position, item in enumerate(items):
            columns.setdefault(f"{CONSTRAINT_PREFIX}{position}", {})[number] = item
    return table.add_columns(columns)


def decode_states(parser: RowParser) -> RowParser:
    """Replace the integer values of ``TrialState`` by their names, in a table with Optuna's columns."""
    table = parser.table
    state_indices = parser.find_metadata(["state"])
    if not state_indices or not (table.has_columns("number") or table.has_prefix(*OWN_PREFIXES)):
        return parser
    index = state_indices[0]
    names = {text: name for code, name in enumerate(STATE_NAMES) for text in (f"{code}", f"{code}.0")}
    rows = {
        number: [*cells[:index], names.get(cells[index], cells[index]), *cells[index + 1 :]]
        for number, cells in table.rows.items()
    }
    return RowParser(table.replace_rows(rows), parser.layout, parser.columns, parser.normalize)


def matches_format(parser: RowParser) -> bool:
    table = parser.table
    return table.has_columns("number", "state") and table.has_prefix(*OWN_PREFIXES)


def read_runs(parser: RowParser) -> list[Run]:
    trial_numbers = parser.get_metadata("number")
    # Each study numbers its trials from 0, so a number identifies a trial only with its start time.
    trial_keys = {
        number: (trial_numbers[number], start_time, *parser.get_architecture_cells(number))
        for number, start_time in parser.get_metadata("datetime_start").items()
        if start_time
    }
    parser = drop_superseded_rows(parser, trial_keys)
    runs = [run._replace(curve=_read_curve(parser, run.row_number)) for run in parser.parse_rows()]
    full_length = max((run.last_step for run in runs), default=0)
    costs = _compute_relative_durations(parser, runs)
    return [
        run._replace(cost=costs.get(run.row_number, 1.0)).mark_pruned(full_length)
        if run.state is RunState.PRUNED
        else run
        for run in runs
    ]


def _read_curve(parser: RowParser, number: int) -> dict[int, float]:
    table = parser.table
    if not table.names[parser.layout.value_index].startswith("value"):  # they belong to the objective
        return {}
    curve = {}
    for name, cell in zip(table.names, table.rows[number], strict=True):
        match = _STEP_COLUMN.fullmatch(name)
        with suppress(ValueError, AttributeError):
            if match:
                curve[int(match[1])] = float(cell.replace(",", "."))
            elif name == "intermediatevalues":
                curve |= {int(step): float(value) for step, value in json.loads(cell).items()}
    return {step: value for step, value in sorted(curve.items()) if math.isfinite(value)}


def _compute_relative_durations(parser: RowParser, runs: list[Run]) -> dict[int, float]:
    """Return each trial's duration as a fraction of the complete trials' median, at most ``NEARLY_ALL``."""
    cells = pd.Series(parser.get_metadata("duration"), dtype=object)
    seconds = pd.to_timedelta(cells, errors="coerce").dt.total_seconds()
    median = seconds[[run.row_number for run in runs if run.state is RunState.COMPLETE]].median()
    fractions = (seconds / median).clip(upper=NEARLY_ALL)
    return fractions[fractions > 0].to_dict()


def require_feasible_results(parser: RowParser, runs: list[Run]) -> None:
    """Refuse a trial that violates a constraint of Optuna's, but that the study's limits would accept."""
    limits = parser.columns.limits
    indices = {
        title.removeprefix(CONSTRAINT_PREFIX): index
        for index, title in enumerate(parser.table.titles)
        if title.startswith(CONSTRAINT_PREFIX)
    }
    if limits is None or not indices:
        return

    def is_within_limits(run: Run) -> bool:
        results = run.results | {
            name: run.value or 0.0 for name in limits if name not in parser.columns.others
        }
        return all(low <= results[name] <= high for name, (low, high) in limits.items() if name in results)

    accepted = [run.row_number for run in runs if run.has_final_value and is_within_limits(run)]
    for name, index in indices.items():
        violations = [
            number for number, value in parser.parse_column(index, accepted).items() if (value or 0) > 0
        ]
        if violations:
            raise InputError(
                f"{format_row_numbers(violations)}: Optuna's constraint {name!r} is violated, but the study "
                f"could recommend these trials. Give it limits={dict.fromkeys(indices, 0)}, or read "
                "trials_dataframe() without its constraint columns."
            )
