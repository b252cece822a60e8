"""Reads a large results file once, and keeps the small table that comes of it."""

import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import psutil

from trp_lightning.errors import InputError, require_one_of
from trp_lightning.files import cache_dir, cached_file, digest
from trp_lightning.memory import read_memory_limits

VERSION = 1  # raise it when a reader's result changes
MEMORY_PER_BYTE = 7.1  # at the peak of loading the owners' NAS-Bench-201 file

# What a cut, foreign or hostile file raises while it is decoded and walked.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
)

type Rows = dict[str, dict[str, float]]  # architecture -> "<task>/<column>" -> value


def converted(path: Path, kind: str, read: Callable[[Path], Rows]) -> pd.DataFrame:
    """``read(path)`` as a table, cached until the file changes. ``kind`` says what the file should be."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]

    def convert(target: Path) -> None:
        try:
            table = pd.DataFrame.from_dict(read(path), orient="index", dtype=float)
            if table.empty:
                raise ValueError("it holds no results")
        except _MALFORMED as error:
            cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"Cannot read {path} as {kind}: {cause[:300].rstrip('.')}.") from error
        table.to_csv(target, index_label="arch")

    # Zipped, since a plain table that was cut short would still be read.
    cached = cache_dir("tables") / f"{digest(VERSION, kind, str(path.resolve()), stamps)}.csv.zip"
    return pd.read_csv(cached_file(cached, convert, zipfile.is_zipfile), index_col="arch")


def task_columns(table: pd.DataFrame, task: str) -> pd.DataFrame:
    """One task's part of a converted table."""
    require_one_of("task", task, dict.fromkeys(column.rpartition("/")[0] for column in table))
    columns = {column: column.removeprefix(f"{task}/") for column in table if column.startswith(f"{task}/")}
    return table[list(columns)].rename(columns=columns).dropna(how="all")


def require_memory(path: Path, lighter_route: str) -> None:
    """Refuse a file whose loading would get the process killed."""
    needed = MEMORY_PER_BYTE * path.stat().st_size
    free = min([psutil.virtual_memory().available, *read_memory_limits()])
    if needed > free:
        raise InputError(
            f"loading it takes about {needed / 1e9:.1f} GB of memory and {free / 1e9:.1f} GB is free. "
            f"{lighter_route}"
        )


def existing(path: str | Path) -> Path:
    file = Path(str(path)).expanduser()
    if not file.exists():
        raise InputError(
            f"The benchmark file {file} does not exist. Leave the path out to use the public data."
        )
    return file
