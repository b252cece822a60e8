"""Optuna's journal file, made safe against killed writers and a full disk."""

import json
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend

from trp_lightning.files import append_lines, replacing

JOURNAL = "journal.log"
LOCK_FILE = ".journal.lock"
RESERVE_BYTES = 16_384


class Journal(JournalFileBackend):
    """The caller holds the directory's lock for every write.

    Optuna's own backend appends to a truncated last line, which corrupts the file, and its lock file
    outlives a killed process.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._reserve_path = path.with_name(".reserve")
        self._batch: list[bytes] | None = None  # the lines that ``write_batch`` has yet to write
        self._replayed_count = 0  # of those lines

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in logs]
        if self._batch is None:
            self._append_lines(lines)
        else:
            self._batch += lines

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any]]:
        if self._batch is None:
            yield from super().read_logs(log_number_from)
            return
        for line in self._batch[self._replayed_count :]:
            self._replayed_count += 1
            yield json.loads(line)

    @contextmanager
    def write_batch(self) -> Iterator[None]:
        """Append the block's records in one write, so that a kill does not split them.

        The caller has read the whole file. After an exception it must discard what it read in the block.
        """
        lines: list[bytes] = []
        self._batch = lines
        self._replayed_count = 0
        try:
            yield
        finally:
            self._batch = None
        self._append_lines(lines)

    def _append_lines(self, lines: list[bytes]) -> None:
        self.repair_tail()
        try:
            append_lines(self._path, b"".join(lines))
        except OSError:
            self._reserve_path.unlink(missing_ok=True)
            append_lines(self._path, b"".join(lines))

    def reserve_disk_space(self) -> None:
        """Hold disk space for a result, in case the training that gives it fills the disk."""
        if not self._reserve_path.exists():
            with replacing(self._reserve_path) as partial:
                partial.write_bytes(os.urandom(RESERVE_BYTES))  # some file systems compress zeros

    def is_tail_intact(self) -> bool:
        with self._path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 2, 0))
            return file.read() in (b"", b"}\n")

    def repair_tail(self) -> None:
        """Terminate a complete last record, and remove an incomplete one: its writer never returned."""
        if self.is_tail_intact():
            return
        with self._path.open("rb+") as file:
            content = file.read().rstrip()
            start = content.rfind(b"\n") + 1
            try:
                json.loads(content[start:])["op_code"]
            except ValueError, TypeError, KeyError:
                file.truncate(start)
            else:
                file.truncate(file.seek(len(content)))
                file.write(b"\n")
