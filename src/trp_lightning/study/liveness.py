"""Worker names, and the lease by which other processes know that a worker is alive."""

import atexit
import os
import socket
import sys
import uuid
from contextlib import suppress
from dataclasses import replace

from trp_lightning.errors import InputError
from trp_lightning.study.measuring import RESERVED
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import Trial

_HOST_NAME = socket.gethostname()
_PROCESS_TOKEN = uuid.uuid4().hex[:12]  # containers may share both the host name and the process ID


class WorkerLease:
    """One worker's name, and the lock that it holds in the storage while it has trials or reservations.

    Attributes:
        name: ``host:pid:process token:worker token``. No part of it decides whether a worker is alive.
    """

    def __init__(self, log: TrialLog) -> None:
        self._log = log
        self._locks = log.worker_locks
        self.name = _create_worker_name()
        self._is_held = False

    def acquire(self) -> None:
        """Hold the lease. Call it in the transaction that stores a trial or reservation under ``name``."""
        if not self.is_in_this_process(self.name):  # a forked child is another worker
            self.name = _create_worker_name()
            self._is_held = False
        if self._locks is None or self._is_held:
            return
        with self._log.transaction():
            self._locks.acquire(self.name)
            self._is_held = True
            self._log.after_transaction = self._release_if_idle
            atexit.register(self._release_running_trials)  # which also keeps the lease of a deleted Study

    def is_alive(self, worker_name: str) -> bool:
        """Return whether that worker's process may still be running. Call it in a transaction."""
        return self._locks is None or self._locks.is_held(worker_name)

    def is_in_this_process(self, worker_name: str) -> bool:
        return worker_name.startswith(_get_process_name())

    def _get_running_trials(self) -> list[Trial]:
        return [trial for trial in self._log.history.running.values() if trial.worker == self.name]

    def _has_reservations(self) -> bool:
        reservations = self._log.attributes.get(RESERVED, {})
        return any(self.name in holder for holder in reservations.values())

    def _release_if_idle(self) -> None:
        if self._locks is None or not self._is_held or not self.is_in_this_process(self.name):
            return
        with suppress(InputError):  # the next transaction tries again
            if self._get_running_trials() or self._has_reservations():
                return
            self._is_held = False
            atexit.unregister(self._release_running_trials)
            self._locks.release(self.name)

    def _release_running_trials(self) -> None:
        """Keep pending trials running after a normal exit: the script has submitted them elsewhere."""
        if not hasattr(sys, "last_value") and self.is_in_this_process(self.name):
            with suppress(InputError):
                for trial in self._get_running_trials():
                    self._log.update(replace(trial, worker=""))


def _create_worker_name() -> str:
    return f"{_get_process_name()}:{uuid.uuid4().hex[:6]}"


def _get_process_name() -> str:
    return f"{_HOST_NAME}:{os.getpid()}:{_PROCESS_TOKEN}"
