"""Writes CSV files in which users' names stay text when a spreadsheet opens them."""

import re
from hashlib import sha256
from pathlib import Path

import pandas as pd

from trp_lightning.files import append_lines, move_aside, replacing

# Apostrophes already in front are matched too, so that ``from_text`` undoes ``as_text`` exactly.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """The inverse of ``as_text``."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write the frame's columns, without its index. A file that someone has edited is moved aside first."""
    frame = frame.copy()
    for name, column in frame.select_dtypes(exclude="number").items():  # as objects, whole numbers stay whole
        frame[name] = pd.Series(list(map(_escape_cell, column.tolist())), frame.index, object)
    text = frame.rename(columns=_escape_cell).to_csv(index=False, lineterminator="\n")
    # Excel needs the byte-order mark to show accents. A plain file goes without, for simpler readers.
    content = text.encode("ascii" if text.isascii() else "utf-8-sig")
    path = Path(path)
    if is_edited(path) and path.read_bytes() != content:
        move_aside(path, "may hold changes of yours, which are not read")
    with replacing(path) as partial:
        partial.write_bytes(content)
        append_lines(_get_checksum_path(path), sha256(content).hexdigest().encode())


def is_edited(path: Path) -> bool:
    """Whether the file holds something that ``write_csv`` did not write."""
    written = _get_checksum_path(path).read_bytes() if _get_checksum_path(path).exists() else b""
    return path.exists() and sha256(path.read_bytes()).hexdigest().encode() not in written


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _escape_cell(value: object) -> object:
    return as_text(value) if isinstance(value, str) else value
