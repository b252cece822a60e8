"""A storage directory's ``evaluations.csv``, which people may read and edit."""

import codecs
import csv
import io
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trp_lightning.files import append_lines, move_aside
from trp_lightning.study.trial import Trial
from trp_lightning.tables.header import Columns
from trp_lightning.tables.reading import read_rows
from trp_lightning.tables.runs import Row
from trp_lightning.tables.values import is_same
from trp_lightning.tables.writing import as_text

log = logging.getLogger(__name__)


def _line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue()


def csv_row(trial: Trial, others: Sequence[str] = ()) -> str:
    return _line([as_text(trial.arch), trial.value, *(trial.results.get(name) for name in others)])


class EvaluationsFile:
    """``evaluations.csv``. Rows are only ever added, so nothing that someone typed is overwritten.

    Its columns are ``arch``, ``value`` and the ``others`` of the results that a training gives.
    """

    def __init__(self, folder: Path, others: Sequence[str] = ()) -> None:
        self.path = folder / "evaluations.csv"
        self.others = others
        self.header = _line(["arch", "value", *map(as_text, others)]).encode()

    def append(self, trials: Iterable[Trial]) -> None:
        """Add rows, unless the file now has other columns. ``complete`` adds them when it is next opened."""
        first_line = self._read_first_line()
        rows = "".join(csv_row(trial, self.others) for trial in trials).encode()
        if not first_line:
            append_lines(self.path, self.header + rows)
        elif rows and self._has_own_columns(first_line):
            append_lines(self.path, rows)

    def _read_first_line(self) -> bytes:
        if not self.path.exists():
            return b""
        with self.path.open("rb") as file:
            return file.readline()

    def _has_own_columns(self, first_line: bytes) -> bool:
        """Return whether a header starts with exactly this study's columns. The user's own may follow."""
        columns = first_line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n") + b","
        return columns.startswith(self.header.rstrip(b"\n") + b",")

    def compare(
        self, trials: Sequence[Trial], update: Callable[[str], str], normalize: Callable[[str], str]
    ) -> tuple[list[tuple[Trial | None, Row]], list[Trial]]:
        """The rows that the ``trials`` lack, each with any trial that it corrects; and those without a row.

        A row names one of the trials' architectures, as ``update`` spells it, or must pass ``normalize``.
        """
        absent: dict[str, list[Trial]] = {trial.arch: [] for trial in trials}
        for trial in trials:
            absent[trial.arch] += [trial] * trial.has_result

        def read(arch: str) -> str:
            return arch if (arch := update(arch)) in absent else normalize(arch)

        with self._exclude_truncated_row(trials) as path:
            all_rows = read_rows(path, read, Columns(others=self.others, is_own=True))
        rows = [row for row in all_rows if row.value is not None]
        typed = []
        for row in rows:
            if same := [trial for trial in absent.get(row.arch, ()) if _holds(trial, row)]:
                absent[row.arch].remove(same[0])
            else:
                typed.append(row)
        # The row of a training that gave no main result stays, after that result was told.
        late = {trial.arch for trial in trials if trial.has_result and trial.results}
        typed = [
            row for row in typed if not (row.arch in late and row.value != row.value and not absent[row.arch])
        ]
        changes = [(absent[row.arch].pop(0) if absent.get(row.arch) else None, row) for row in typed]
        return changes, [trial for each in absent.values() for trial in each]

    def is_synchronized(
        self, trials: Sequence[Trial], update: Callable[[str], str], normalize: Callable[[str], str]
    ) -> bool:
        """Return whether the file is intact and has exactly the results of ``trials``. See ``compare``."""
        if not self._has_own_columns(self._read_first_line()) or self._find_truncated_row(trials):
            return False
        changed_rows, absent_trials = self.compare(trials, update, normalize)
        return not (changed_rows or absent_trials)

    def _find_truncated_row(self, trials: Sequence[Trial]) -> bytes:
        """Return a last line without a line break if it holds no value, or is a prefix of a missing row.

        A crash or an incomplete copy leaves such a line, and it must not replace the stored result.
        """
        content = self.path.read_bytes() if self.path.exists() else b""
        tail = content.rpartition(b"\n")[2]
        if not set(tail) & set(b",;\t\0 "):
            return tail
        own_rows = [
            self.header,
            *(csv_row(trial, self.others).encode() for trial in trials if trial.has_result),
        ]
        lines = content.splitlines()
        for row in (row.rstrip(b"\n") for row in own_rows):
            if row.startswith(tail) and row not in lines:
                return tail
        return b""

    @contextmanager
    def _exclude_truncated_row(self, trials: Sequence[Trial]) -> Iterator[Path]:
        """Yield this file's path or, if its last row is truncated, that of a copy without the row."""
        if not (tail := self._find_truncated_row(trials)):
            yield self.path
            return
        with tempfile.TemporaryDirectory() as directory:
            copy = Path(directory, self.path.name)
            copy.write_bytes(self.path.read_bytes().removesuffix(tail))
            yield copy

    def remove_truncated_row(self, trials: Sequence[Trial]) -> None:
        if tail := self._find_truncated_row(trials):
            os.truncate(self.path, self.path.stat().st_size - len(tail))
            log.warning(
                "The last line of %s seems truncated, and is dropped: %s\nIf you meant it, type it again "
                "with a line break after it.",
                self.path,
                tail.decode(errors="replace"),
            )

    def complete(self, results: Sequence[Trial], absent: Iterable[Trial]) -> None:
        """Add the ``absent`` results. A file in another layout is kept, and a new one gets them all."""
        first_line = self._read_first_line()
        if first_line and not self._has_own_columns(first_line):
            move_aside(self.path, f"was read, but does not start with {self.header.decode().strip()}")
            absent = results
        self.append(sorted(absent, key=lambda trial: trial.number))


def _holds(trial: Trial, row: Row) -> bool:
    """Whether a trial has all that a row says."""
    pairs = [(trial.results.get(name, math.nan), cell) for name, cell in row.results.items()]
    return row.value is not None and is_same(trial.value, row.value) and all(is_same(*pair) for pair in pairs)
