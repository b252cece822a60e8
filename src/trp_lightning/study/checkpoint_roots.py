"""Where the checkpoints of a study in a database are. The database records it, so no URL's spelling matters.

The directory is ``outputs/NAME``: beside an SQLite file or, for a server, in the working directory of the
process that created the study. Format 2 used the current working directory and a digest of the URL.
"""

import os
import re
import uuid
from pathlib import Path
from typing import TypedDict

from trp_lightning.files import digest

ATTRIBUTE = "checkpoints"
OUTPUT_DIRECTORY = "outputs"


class Record(TypedDict):
    """What the database stores.

    Attributes:
        id: Random, so that a new study at the same URL resumes no checkpoint of the old one.
        working_directory: That of the process that created the record.
        inodes: By each path at which the SQLite file was written. They distinguish a move from a copy.
        format2_roots: Those found so far, or None if the study has no trials of format 2. The key is the
            SQLite file's name, and the paths are relative to its directory. A server's key is empty.
    """

    id: str
    working_directory: str
    inodes: dict[str, int]
    format2_roots: dict[str, list[str]] | None


def create_record(has_trials: bool) -> Record:
    format2_roots: dict[str, list[str]] | None = {} if has_trials else None
    return Record(
        id=uuid.uuid4().hex, working_directory=str(Path.cwd()), inodes={}, format2_roots=format2_roots
    )


def update_record(record: Record, url: str, sqlite_path: Path | None) -> Record:
    """Return ``record`` with the file's present location, and the format 2 directories of this URL."""
    record = record.copy()
    if sqlite_path:
        record["inodes"] = record["inodes"] | {str(sqlite_path): sqlite_path.stat().st_ino}
    if record["format2_roots"] is not None:
        key = sqlite_path.name if sqlite_path else ""
        roots = [root for root in _list_format2_roots(url, sqlite_path) if root.is_dir()]
        found = [_get_relative_path(root, sqlite_path.parent) if sqlite_path else str(root) for root in roots]
        known = record["format2_roots"].get(key, [])
        record["format2_roots"] = record["format2_roots"] | {key: list(dict.fromkeys(known + found))}
    return record


def find_roots(record: Record | None, url: str, sqlite_path: Path | None) -> list[Path]:
    """Return the directories to search. The first is the one for new checkpoints."""
    if record is None:  # nothing has been written since format 2
        candidates = _list_format2_roots(url, sqlite_path)
        return [root for root in candidates if root.is_dir()] or candidates
    record = update_record(record, url, sqlite_path)
    if sqlite_path:
        return _find_sqlite_roots(record, sqlite_path)
    roots = [Path(root) for root in _get_format2_roots(record, "") if Path(root).is_dir()]
    for directory in Path(record["working_directory"]), Path.cwd():
        if directory.is_dir():  # the first may be missing on another machine
            roots.append(directory / OUTPUT_DIRECTORY / digest(record["id"]))
    return roots


def _find_sqlite_roots(record: Record, sqlite_path: Path) -> list[Path]:
    """A moved file keeps its directories. A copy gets its own, or it would delete the original's weights."""

    def get_root(path: Path) -> Path:
        return path.parent / OUTPUT_DIRECTORY / digest(record["id"], path.name)

    paths = [sqlite_path]
    for name, inode in record["inodes"].items():
        old_path = Path(name)
        if inode == record["inodes"][str(sqlite_path)] or not os.path.lexists(old_path):
            paths += [sqlite_path.with_name(old_path.name), old_path]
    roots = []
    for path in dict.fromkeys(paths):
        roots += [(path.parent / root).resolve() for root in _get_format2_roots(record, path.name)]
        roots.append(get_root(path))
    return [root for root in roots if os.access(root, os.F_OK)] or [get_root(sqlite_path)]


def _get_format2_roots(record: Record, key: str) -> list[str]:
    return (record["format2_roots"] or {}).get(key, [])


def _list_format2_roots(url: str, sqlite_path: Path | None) -> list[Path]:
    """Return the directories that format 2 used for this database, under the usual spellings of its URL."""
    roots = [Path.cwd() / OUTPUT_DIRECTORY / digest(re.sub(r"(?<=://)[^/]*@|\?[^#]*", "", url))]
    if sqlite_path:
        for directory in Path.cwd(), sqlite_path.parent:
            relative_path = _get_relative_path(sqlite_path, directory)
            for path in relative_path, f"./{relative_path}", sqlite_path:
                roots.append(directory / OUTPUT_DIRECTORY / digest(f"sqlite:///{path}"))
    return roots


def _get_relative_path(path: Path, directory: Path) -> str:
    if path.anchor != directory.anchor:  # another drive, on Windows
        return path.as_posix()
    return path.relative_to(directory, walk_up=True).as_posix()
