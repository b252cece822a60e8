"""Where the cache lives, and how files are written so that a crash never leaves half of one."""

import errno
import hashlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from trp_lightning.errors import InputError

FORMAT_VERSION = 3  # of run directories, storages, checkpoints and saved studies
UNSUPPORTED_LOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

log = logging.getLogger(__name__)


class _NativeFileLock(FileLock):
    def acquire(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().acquire(*arguments, **options)
        except OSError as error:
            if error.errno not in UNSUPPORTED_LOCK_ERRORS:
                raise
            raise InputError(
                f"The file system of {Path(self.lock_file).parent} does not support file locks (flock: "
                f"{error.strerror}). Mount it with locks enabled, or move the storage, hydra.run.dir or "
                "TRP_CACHE_DIR to another one. A PostgreSQL or MySQL storage needs no shared file locks."
            ) from error


def create_file_lock(path: Path, **options: Any) -> BaseFileLock:
    """Return a lock that the operating system frees when its process ends. ``options`` are ``FileLock``'s.

    Acquiring it raises ``InputError`` where ``filelock`` would fall back to a marker file, which outlives a
    killed process.
    """
    return _NativeFileLock(path, fallback_to_soft=False, **options)


def is_writable(*paths: Path) -> bool:
    use_effective_ids = os.access in os.supports_effective_ids
    return all(os.access(path, os.W_OK, effective_ids=use_effective_ids) for path in paths)


def _cache_root() -> Path:
    return Path(os.environ.get("TRP_CACHE_DIR") or user_cache_path("trp-lightning")).expanduser().absolute()


def cache_dir(section: str) -> Path:
    """A folder of the cache, which ``TRP_CACHE_DIR`` moves."""
    folder = _cache_root() / section
    with _explaining_cache_errors():
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _writing_to_cache(path: Path) -> Iterator[None]:
    with _explaining_cache_errors(), _naming(path), create_file_lock(path.with_name(f".{path.name}.lock")):
        yield


@contextmanager
def _explaining_cache_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not Path(str(error.filename)).is_relative_to(_cache_root()):
            raise
        raise InputError(
            f"Cannot write to the cache {_cache_root()}: {error.strerror}. "
            "Set TRP_CACHE_DIR to another folder."
        ) from error


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A failed write names no file, and torch.save hides it behind a RuntimeError."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(cause.errno, cause.strerror, str(path)) from error
        raise


def digest(*parts: object) -> str:
    """A short, stable key for JSON values and arrays."""
    text = json.dumps(
        parts, sort_keys=True, default=lambda array: hashlib.sha256(array.tobytes()).hexdigest()
    )
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` once it is whole and on disk."""
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        with _naming(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def append_lines(path: Path, lines: bytes) -> None:
    """Add whole lines, on a line of their own, and wait for the disk. A failure adds nothing."""
    with _naming(path), path.open("ab+", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        left = lines if file.read(1) in (b"", b"\n") else b"\n" + lines
        try:
            while left:
                left = left[file.write(left) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


def move_aside(path: Path, reason: str) -> None:
    """Rename ``name.csv`` to the first free ``name.1.csv``, and say why."""
    aside = next(p for n in count(1) if not (p := path.with_name(f"{path.stem}.{n}{path.suffix}")).exists())
    path.rename(aside)
    log.warning("%s %s, so it is kept as %s.", path, reason, aside.name)


def cached_file(path: Path, write: Callable[[Path], object], is_whole: Callable[[Path], bool]) -> Path:
    """``path``, written first if it is missing or damaged. Of jobs that start together, one writes it."""
    if not is_whole(path):
        with _writing_to_cache(path):
            if not is_whole(path):
                with replacing(path) as partial:
                    write(partial)
    return path


def cached_rows(
    path: Path,
    archs: Sequence[str],
    compute: Callable[[list[str]], Iterable[tuple[str, Any]]],
    keep: Callable[[Any], bool],
) -> dict[str, Any]:
    """JSON values by architecture. ``compute`` yields the missing ones, each saved as it comes."""
    rows = _read_rows(path)
    if any(arch not in rows for arch in archs):
        with _writing_to_cache(path), path.open("a", encoding="utf-8") as file:
            rows = _read_rows(path)  # another job may have added some meanwhile
            for arch, row in compute([arch for arch in archs if arch not in rows]):
                rows[arch] = row
                if keep(row):
                    print("\n" + json.dumps([arch, row]), end="", file=file, flush=True)
    return rows


def _read_rows(path: Path) -> dict[str, Any]:
    rows: dict[str, Any] = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, TypeError):  # a line cut short by a crash is computed again
            rows.update([json.loads(line)])
    return rows


def require_format(version: object, path: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format {version!r}, which is newer than {FORMAT_VERSION}. Upgrade trp-lightning."
        )
