"""The operations of a ``TrialLog`` on one Optuna study, in memory or in a storage directory."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from trp_lightning.errors import InputError, describe_error
from trp_lightning.files import create_file_lock, is_writable
from trp_lightning.study.journal import JOURNAL, LOCK_FILE, Journal
from trp_lightning.study.trial import Trial
from trp_lightning.study.worker_locks import FileWorkerLocks, WorkerLocks

STUDY_NAME = "trp-lightning"
# Failed and interrupted trials are Optuna's FAIL.
OPTUNA_STATES = {"running": TrialState.RUNNING, "complete": TrialState.COMPLETE, "stopped": TrialState.PRUNED}

type Params = dict[str, tuple[Any, BaseDistribution]]


class MissingStudyError(InputError):
    """The storage exists, but holds no study of this package."""


class Backend:
    """An Optuna study, and the locks of the processes that share it.

    A trial is one user attribute of an Optuna trial, so it changes in one write. While it runs, its reports
    are intermediate values. The settings are system attributes of the study.

    Attributes:
        lock: Held by the one process that may write. A thread may enter it again.
        worker_locks: None if no other process can open the study, or this one cannot write to it.
    """

    storage: optuna.storages.BaseStorage
    study_id: int
    name = ""
    is_read_only = False
    lock: AbstractContextManager = nullcontext()
    worker_locks: WorkerLocks | None = None

    def _get_creation_lock(self, direction: str | None) -> AbstractContextManager:
        """Only one process may create the study. Opening one that must exist creates no lock file."""
        return self.lock if direction else nullcontext()

    def _open_study(self, direction: str | None) -> None:
        """Find the study. A missing one is created if a ``direction`` is given."""
        try:
            self.study_id = self.storage.get_study_id_from_name(STUDY_NAME)
            return
        except KeyError:
            if direction is None or self.is_read_only:
                raise MissingStudyError(
                    f"storage={self.name!r} holds no study named {STUDY_NAME!r}. Check the location or, if "
                    "it has an evaluations.csv, open it once with Study(storage=...)."
                ) from None
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(logging.ERROR)  # Optuna would announce the new study
        try:
            directions = [optuna.study.StudyDirection[direction.upper()]]
            self.study_id = self.storage.create_new_study(directions, STUDY_NAME)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def explain_errors(self) -> AbstractContextManager:
        """Return a context that raises the storage's errors as ``InputError``."""
        return nullcontext()

    def get_attributes(self) -> dict[str, Any]:
        return self.storage.get_study_user_attrs(self.study_id)

    def set_attribute(self, key: str, value: Any) -> None:
        self.storage.set_study_user_attr(self.study_id, key, value)

    def get_settings(self) -> dict[str, Any]:
        return self.storage.get_study_system_attrs(self.study_id)

    def set_setting(self, key: str, value: Any) -> None:
        self.storage.set_study_system_attr(self.study_id, key, value)

    def get_trials(self) -> list[FrozenTrial]:
        return self.storage.get_all_trials(self.study_id, deepcopy=False)

    def decode_trial(self, stored: FrozenTrial) -> tuple[dict[str, Any], dict[int, float]]:
        """Return a trial's fields, and its reported values by step."""
        return stored.user_attrs["trial"], stored.intermediate_values

    def create_trial(self, trial: Trial, params: Params) -> int:
        """Store a new trial, and return its number."""
        template = optuna.trial.create_trial(
            state=OPTUNA_STATES.get(trial.state, TrialState.FAIL),
            value=trial.value if trial.state == "complete" else None,
            params={name: value for name, (value, _) in params.items()},
            distributions={name: distribution for name, (_, distribution) in params.items()},
            user_attrs=self._encode_trial(trial, None),
        )
        return self.storage.get_trial_number_from_id(self.storage.create_new_trial(self.study_id, template))

    def update_trial(self, trial: Trial, is_final: bool) -> None:
        """Store a trial's fields. Raises Optuna's ``UpdateFinishedTrialError`` after a final update."""
        trial_id = self._get_trial_id(trial.number)
        for key, value in self._encode_trial(trial, trial_id).items():
            self.storage.set_trial_user_attr(trial_id, key, value)
        if is_final:
            values = [trial.value] if trial.state == "complete" else None
            self.storage.set_trial_state_values(
                trial_id, OPTUNA_STATES.get(trial.state, TrialState.FAIL), values
            )

    def report_value(self, number: int, step: int, value: float) -> None:
        self.storage.set_trial_intermediate_value(self._get_trial_id(number), step, value)

    def _encode_trial(self, trial: Trial, trial_id: int | None) -> dict[str, Any]:
        """Return the user attributes that store ``trial``. A new trial has no ``trial_id`` yet."""
        return {"trial": trial.to_json()}

    def _get_trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number)

    def reserve_disk_space(self) -> None:
        """Raise ``OSError`` if the next result might not fit on the disk. Only a directory can tell."""

    def write_batch(self) -> AbstractContextManager:
        """Return a context whose writes are stored together or not at all. Only a directory can do that."""
        return nullcontext()

    def prepare_for_writing(self) -> None:
        """Store what the backend itself needs. It is called before this process's first write."""

    def get_portable_location(self) -> str | Path | None:
        return None

    def get_checkpoint_roots(self) -> list[Path]:
        """Return the directories that may hold ``trainings/``. New checkpoints go to the first."""
        return [Path("outputs").absolute()]


class MemoryBackend(Backend):
    def __init__(self, direction: str | None) -> None:
        self.storage = optuna.storages.InMemoryStorage()
        self._open_study(direction)

    def report_value(self, number: int, step: int, value: float) -> None:
        """The log's own trials hold the reports, and no other process reads them."""


class DirectoryBackend(Backend):
    """Optuna's journal in a storage directory. It is read-only on request, or if it cannot be written."""

    def __init__(self, directory: Path, direction: str | None, is_read_only: bool) -> None:
        self._directory = directory
        self.name = str(directory)
        if directory.is_file():
            raise InputError(f"storage={self.name!r} is a file. Expected a directory or a database URL.")
        path = directory / JOURNAL
        self.is_read_only = is_read_only or (path.exists() and not is_writable(directory, path))
        with self.explain_errors():
            if not self.is_read_only:
                directory.mkdir(parents=True, exist_ok=True)
                self.lock = create_file_lock(directory / LOCK_FILE)
                self.worker_locks = FileWorkerLocks(directory, ".worker-")
            self._journal = Journal(path)
            if not (self.is_read_only or self._journal.is_tail_intact()):
                with self.lock:
                    self._journal.repair_tail()
            with self._get_creation_lock(direction):
                self._replay_journal()
                self._open_study(direction)

    def _replay_journal(self) -> None:
        try:
            self.storage = optuna.storages.JournalStorage(self._journal)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{self._directory / JOURNAL} is damaged ({describe_error(error)}). Rename it, and the "
                "results are read again from evaluations.csv."
            ) from error

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or describe_error(error)
            raise InputError(f"Cannot use the storage {self.name}: {cause}.") from error

    def reserve_disk_space(self) -> None:
        self._journal.reserve_disk_space()

    @contextmanager
    def write_batch(self) -> Iterator[None]:
        self._journal.repair_tail()
        self.get_trials()  # which reads what other processes have written
        try:
            with self._journal.write_batch():
                yield
        except BaseException:
            self._replay_journal()
            raise

    def get_portable_location(self) -> Path:
        return self._directory

    def get_checkpoint_roots(self) -> list[Path]:
        return [self._directory]
