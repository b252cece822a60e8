"""Locks that a worker holds while it has running trials, so that others know that its process is alive."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol

from filelock import BaseFileLock, Timeout

from trp_lightning.files import create_file_lock, digest


class WorkerLocks(Protocol):
    """``acquire`` and ``is_held`` are called under the storage's write lock, so they never overlap."""

    def acquire(self, worker_name: str) -> None: ...

    def release(self, worker_name: str) -> None: ...

    def is_held(self, worker_name: str) -> bool: ...


class FileWorkerLocks:
    """One lock file per worker.

    The operating system releases a lock when its process ends, and keeps that of a suspended process. A copy
    of the file is not locked, and ``filelock`` closes the descriptor in a forked child.
    """

    def __init__(self, directory: Path, prefix: str) -> None:
        self._directory = directory
        self._prefix = prefix
        self._held_locks: dict[str, BaseFileLock] = {}

    def get_path(self, worker_name: str) -> Path:
        return self._directory / f"{self._prefix}{digest(worker_name)}.lock"

    def acquire(self, worker_name: str) -> None:
        lock = self._create_lock(worker_name)
        lock.acquire()
        self._held_locks[worker_name] = lock

    def release(self, worker_name: str) -> None:
        self._held_locks.pop(worker_name).release()
        self._delete_file(worker_name)

    def is_held(self, worker_name: str) -> bool:
        """Probe the lock even if the file seems absent: NFS clients cache the absence of a file."""
        if self.is_locked(worker_name):
            return True
        self._delete_file(worker_name)
        return False

    def is_locked(self, worker_name: str) -> bool:
        """As ``is_held``, but keep the file of a dead worker."""
        try:
            with self._create_lock(worker_name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _create_lock(self, worker_name: str) -> BaseFileLock:
        # Probing needs write access, and other users may share the storage.
        return create_file_lock(self.get_path(worker_name), mode=0o666, thread_local=False)

    def _delete_file(self, worker_name: str) -> None:
        with suppress(OSError):  # an unlocked file means the same as none
            self.get_path(worker_name).unlink()
