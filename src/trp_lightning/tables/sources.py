"""Load a source as CSV text: a file, a directory of logs, a DataFrame, or another tool's object."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd
import yaml

from trp_lightning.errors import InputError, describe_error
from trp_lightning.tables.formats import lightning, optuna, ray_tune, sklearn
from trp_lightning.tables.table import Sheet, Table, iterate_candidate_tables
from trp_lightning.tables.workbook import is_workbook, read_sheets
from trp_lightning.urls import is_url, split_fragment

MAX_BYTES = 500_000_000
OPTUNA_FILES = (optuna.SQLITE_SIGNATURE, optuna.JOURNAL_SIGNATURE)
UNSUPPORTED_FILES = {
    b"\xd0\xcf\x11\xe0": "an old or a password-protected Excel workbook",
    b"PK\x03\x04": "a zip archive, or a document that is not an .xlsx workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"\x93NUMPY": "a NumPy array",
}
LOG_FORMATS = (ray_tune, lightning)  # each writes a directory a run, with a log and a config file


def exists(source: object) -> bool:
    """Return whether a source is a URL or an existing path, which ``#NAME`` may follow."""
    return is_url(source) or Path(split_study_name(str(source))[0]).expanduser().exists()


def split_study_name(source: str) -> tuple[str, str]:
    """Split ``LOCATION#NAME``. A ``#`` in an existing path or in a URL's password is not a separator."""
    if is_url(source):
        return split_fragment(source)
    if "#" not in source or Path(source).expanduser().exists():
        return source, ""
    location, _, study_name = source.rpartition("#")
    return location, study_name


def is_table_object(source: Any) -> bool:
    """Return whether ``source`` is an object, rather than a location, that ``load_sheets`` accepts."""
    is_frame = isinstance(source, pd.DataFrame | Mapping)
    return is_frame or hasattr(source, "trials_dataframe") or hasattr(source, "cv_results_")


def find_logs(path: Path) -> list[tuple[ModuleType, Path]]:
    """Return the format and the path of each run's log: ``path`` itself, or up to two levels below it."""
    for log_format in LOG_FORMATS:
        candidates = [path] if path.name == log_format.LOG_NAME else []
        for directories in "", "*/", "*/*/":
            candidates += path.glob(directories + log_format.LOG_NAME)
        logs = [
            log for log in candidates if log.is_file() and log.with_name(log_format.CONFIG_NAME).is_file()
        ]
        if logs:
            return [(log_format, log) for log in sorted(logs, key=_get_natural_order)]
    return []


def _get_natural_order(path: Path) -> str:
    """Return a sort key by which version_2 precedes version_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def load_sheets(source: Any) -> list[Sheet]:
    """Return the sheets of a source. Only a workbook has several, and a file that does not exist has none."""
    if hasattr(source, "trials_dataframe"):
        return [optuna.load_study(source)]
    if hasattr(source, "cv_results_"):
        return [_load_frame(sklearn.get_results(source))]
    if is_table_object(source):
        return [_load_frame(source)]
    if not isinstance(source, str | Path):
        raise InputError(
            f"source is of type {type(source).__name__}. Pass a path, a DataFrame, an Optuna study or "
            "a fitted scikit-learn search."
        )
    location, study_name = split_study_name(str(source))
    if is_url(location):
        return [optuna.load_database(location, study_name)]
    path = Path(location).expanduser()
    if not path.exists():
        return []
    logs = find_logs(path)
    if logs:
        return [_load_logs(logs)]
    if path.is_dir():
        raise InputError(
            "it is a directory without Ray Tune's progress.csv and params.json, or Lightning's "
            "metrics.csv and hparams.yaml. Pass a file."
        )
    with path.open("rb") as file:
        if file.read(16).startswith(OPTUNA_FILES):
            return [optuna.load_file(path, study_name)]
    if study_name:
        raise InputError(f"#{study_name} selects a study, but the file is not an Optuna storage.")
    _require_size([path])
    return list(map(Sheet, read_sheets(path, MAX_BYTES))) if is_workbook(path) else [Sheet(_read_text(path))]


def _load_frame(data: Any) -> Sheet:
    try:
        frame = pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"source is not a dict of equally long columns ({error}).") from error
    if isinstance(frame.columns, pd.MultiIndex):  # as from trials_dataframe(multi_index=True)
        titles = ["_".join(str(part) for part in parts if part != "") for parts in frame.columns]
        frame = frame.set_axis(titles, axis="columns")
    return Sheet(frame.to_csv(index=any(frame.index.names)), is_dataframe=True)


def _load_logs(logs: list[tuple[ModuleType, Path]]) -> Sheet:
    _require_size([path for _, path in logs])
    frames = []
    for log_format, path in logs:
        try:
            table = _parse_log(path, log_format.STEP_COLUMN)
            run_columns = log_format.load_run_columns(path.parent)
        except InputError as error:
            raise InputError(f"{path}, {error}") from error
        except (ValueError, yaml.YAMLError) as error:
            config_path = path.with_name(log_format.CONFIG_NAME)
            raise InputError(f"{config_path} is damaged ({describe_error(error)}).") from error
        if table is not None:
            frame = pd.DataFrame(list(table.rows.values()), columns=table.titles)
            frames.append(frame.loc[:, ~frame.columns.duplicated()].assign(**run_columns))
    return Sheet(pd.concat(frames).to_csv(index=False) if frames else "")


def _parse_log(path: Path, step_column: str) -> Table | None:
    """Return a run's log, or None if it is still empty."""
    text = _read_text(path)
    if not text.strip():
        return None
    for table in iterate_candidate_tables(Sheet(text)):
        if table.has_columns(step_column):
            return table
    raise InputError(f"no column is named {step_column!r}. If it is not a run's log, rename the file.")


def _require_size(paths: list[Path]) -> None:
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes.")


def _read_text(path: Path) -> str:
    content = path.read_bytes()
    # An undecodable byte is harmless in a column of notes, and is refused in an architecture.
    text = content.decode(json.detect_encoding(content), errors="replace")
    kinds = [kind for signature, kind in UNSUPPORTED_FILES.items() if content.startswith(signature)]
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        kinds.append("JSON")
    if "\0" in text[:4096]:
        kinds.append("not text")
    if kinds:
        raise InputError(f"the file is {kinds[0]}. Save it as CSV or .xlsx.")
    return text
