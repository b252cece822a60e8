"""The log of trials, on Optuna's storage layer: in memory, in a directory or in an SQL database."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any

from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial

from trp_lightning.errors import InputError
from trp_lightning.files import FORMAT_VERSION, digest, require_format
from trp_lightning.study.backend import Backend, DirectoryBackend, MemoryBackend
from trp_lightning.study.folder import EvaluationsFile, csv_row
from trp_lightning.study.trial import History, Measurements, Trial
from trp_lightning.urls import is_url, require_intact_url

MEASURED = "measured "  # starts the key of an architecture's measurements
CORRECTED = "trial "  # and that of a finished trial's new fields

logger = logging.getLogger(__name__)


def finite(measurements: Measurements) -> dict[str, dict[str, float]]:
    """Without those that failed."""
    kept = {
        arch: {n: v for n, v in values.items() if math.isfinite(v)} for arch, values in measurements.items()
    }
    return {arch: values for arch, values in kept.items() if values}


class TrialLog:
    """Every trial of one study. Other processes may write to the same directory or database.

    Optuna's finished trials cannot change, so a correction to one is an attribute of the study, as are
    measurements.

    Args:
        location: A directory, a database URL, or None to keep the trials in memory.
        direction: That of the study to create if the storage has none. With None, the study must exist.
        names: The results that a training gives, the main one first.
        is_read_only: Refuse every write. A storage that this process may not write to is read-only too.

    Attributes:
        name: The location without credentials, for messages.
        after_transaction: Called at the end of each outermost transaction, with its locks still held. It is
            skipped after an exception, and if the last write was a report, which ends no trial.
        deferred_settings: Settings to store when the next transaction begins.
    """

    def __init__(
        self,
        location: str | Path | None = None,
        direction: str | None = "maximize",
        names: Sequence[str] = (),
        is_read_only: bool = False,
    ) -> None:
        self.folder = None if location is None or is_url(location) else _get_directory(location)
        self.location = self.folder or location
        self._backend = _open_backend(self.location, direction, is_read_only)
        self.name = self._backend.name
        self.is_read_only = self._backend.is_read_only
        self.worker_locks = self._backend.worker_locks
        self.resumed_at = 0
        self._others = names[1:]
        if self.folder:
            self.evaluations = EvaluationsFile(self.folder, self._others)
        self.spell: Callable[[str], str] = str
        self.describe: Callable[[str], dict] = lambda arch: {}  # gives an architecture's Optuna parameters
        self.after_transaction: Callable[[], None] = lambda: None
        self._attributes: dict[str, Any] = {}  # as last read
        self._measurements: dict[str, dict[str, float]] = {}  # with those that failed in this run
        self._trials: list[Trial] = []
        self._sources: list[tuple[dict, dict]] = []  # the stored fields and reports of each
        self._unfinished: set[int] = set()  # the numbers of those that Optuna may still change
        self._running: dict[str, Trial] = {}
        self._spellings: dict[str, str] = {}  # each architecture as it was first stored
        self._history: History | None = None
        self._thread_lock = RLock()
        self._depth = 0  # of transactions
        self._is_read = False  # whether all was read since the last write in this transaction
        self._has_written = False
        self._is_last_write_report = False
        self.deferred_settings: dict[str, Any] | None = None
        self._format_version = (self.settings or {}).get("format_version", FORMAT_VERSION)
        require_format(self._format_version, self.name)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep other threads and processes from writing meanwhile, so that one reading serves throughout."""
        with self._backend.explain_errors(), self._thread_lock, self._backend.lock:
            self._depth += 1
            try:
                if self._depth == 1 and self.deferred_settings:
                    self.settings = self.deferred_settings
                yield
                if self._depth == 1 and not self._is_last_write_report:
                    self.after_transaction()
            finally:
                self._depth -= 1
                if not self._depth:
                    self._is_read = False
                    self._is_last_write_report = False

    @contextmanager
    def _write_transaction(self) -> Iterator[None]:
        """The first one also migrates a storage of an older format, which opening it does not."""
        self._require_writable()
        with self.transaction():
            if not self._has_written:
                if self._format_version < FORMAT_VERSION:
                    self._backend.set_setting("format_version", FORMAT_VERSION)
                self._backend.prepare_for_writing()
                self._has_written = True
            self._is_last_write_report = False
            try:
                yield
            finally:
                self._is_read = False

    def _require_writable(self) -> None:
        if self.is_read_only:
            raise InputError(
                f"storage={self.name!r} is read-only. To add trials, copy it to a writable location, or "
                "start a new study with this one in earlier."
            )

    @property
    def history(self) -> History:
        """The trials as they stand, with what other processes have written."""
        with self._backend.explain_errors(), self._thread_lock:
            self._read()
            if self._history is None or self._history.resumed_at != self.resumed_at:
                self._history = History(self._trials, self.resumed_at, self._measurements)
            return self._history

    def respell(self, spell: Callable[[str], str]) -> None:
        """Read each stored architecture through ``spell`` from now on. What is stored stays as it is."""
        self.spell, self._sources, self._running = spell, [], {}
        self._attributes, self._measurements = {}, {}

    def _read(self) -> None:
        if self.location is None or self._is_read:  # nobody else writes
            return
        attributes = dict(self.attributes)
        stored = self._backend.get_trials()
        numbers = {*self._unfinished, *range(len(self._sources), len(stored))}
        for key, value in attributes.items():
            if self._attributes.get(key) != value:
                if key.startswith(MEASURED):
                    self._remember_measured(self.spell(key.removeprefix(MEASURED)), value)
                elif key.startswith(CORRECTED):
                    numbers.add(int(key.removeprefix(CORRECTED)))
        for number in sorted(numbers):
            self._read_trial(stored[number], attributes.get(f"{CORRECTED}{number}"))
        self._attributes, self._is_read = attributes, self._depth > 0

    def _read_trial(self, stored: FrozenTrial, corrected: dict | None) -> None:
        number = stored.number
        fields, curve = self._backend.decode_trial(stored)
        fields = corrected or fields
        self._unfinished.add(number)
        if self._sources[number : number + 1] != [(fields, curve)]:
            trial = Trial.from_json(fields | {"arch": self.spell(fields["arch"]), "number": number})
            self._spellings.setdefault(trial.arch, fields["arch"])
            if trial.state == "running" and curve:
                trial = replace(trial, curve=trial.curve | curve, step=max(curve))
            self.remember(trial)
            self._sources[number : number + 1] = [(fields, curve)]
        if stored.state.is_finished():
            self._unfinished.remove(number)

    def remember(self, trial: Trial) -> None:
        """Put a trial into this log's history, without storing it."""
        self._trials[trial.number : trial.number + 1], self._history = [trial], None
        if trial.state == "running":
            self._running[trial.arch] = trial
        elif trial.arch in self._running and self._running[trial.arch].number == trial.number:
            del self._running[trial.arch]

    def _remember_measured(self, arch: str, values: dict[str, float]) -> None:
        self._measurements = self._measurements | {arch: self._measurements.get(arch, {}) | values}
        self._history = None

    def measure(self, arch: str, name: str, value: float) -> None:
        """Store a result that needed no training. A failure, nan, is only remembered."""
        with self.transaction():
            if self.location is not None and not self.is_read_only and math.isfinite(value):
                stored = self.attributes.get(MEASURED + arch, {})
                self.set_attribute(MEASURED + arch, stored | {name: value})
            self._remember_measured(arch, {name: value})

    def forget_failed_measurements(self) -> None:
        self._measurements, self._history = finite(self._measurements), None

    def fill(self, trials: Iterable[Trial], measurements: Measurements) -> None:
        """Add what another log holds."""
        for trial in trials:
            self.add(trial)
        for arch, values in measurements.items():
            for name, value in values.items():
                self.measure(arch, name, value)

    def running(self, arch: str) -> Trial | None:
        """The trial of that architecture that is under way, if there is one."""
        with self._backend.explain_errors(), self._thread_lock:
            self._read()
            return self._running.get(arch)

    def add(self, trial: Trial) -> Trial:
        """Store a new trial, and return it with its number."""
        with self._write_transaction():
            params = self.describe(trial.arch) if self.location else {}
            number = self._backend.create_trial(trial, params)
            return self._written(replace(trial, number=number))

    def add_batch(self, trials: Sequence[Trial]) -> list[Trial]:
        """As ``add`` for each trial. In a directory, a kill or an error leaves all of them or none."""
        if len(trials) < 2:
            return [self.add(trial) for trial in trials]
        with self._write_transaction(), self._backend.write_batch():
            return [self.add(trial) for trial in trials]

    def update(self, trial: Trial, is_final: bool = True) -> Trial:
        """Store a change to a trial. One that has ended stays open to Optuna, unless this ``is_final``."""
        with self._write_transaction():
            try:
                self._backend.update_trial(trial, is_final and trial.state != "running")
            except UpdateFinishedTrialError:
                self.set_attribute(f"{CORRECTED}{trial.number}", trial.to_json())
            return self._written(trial)

    def report(self, trial: Trial, step: int, value: float) -> Trial:
        """Store one point of a running trial's curve."""
        with self._write_transaction():
            self._backend.report_value(trial.number, step, value)
            self._is_last_write_report = True
            return self._written(replace(trial, curve=trial.curve | {step: value}))

    def _written(self, trial: Trial) -> Trial:
        if self.location is None:
            self.remember(trial)
        return trial

    def end(self, trial: Trial) -> None:
        """Store it in place of the trial that reported its steps, or that is running; or else add it.

        An error holds the result.
        """
        is_new_result = trial.has_result and (trial.step is None or not self._trials[trial.number].has_result)
        with self.keep_result_in_errors(trial):
            self._store_ended_trial(trial, is_new_result)

    @contextmanager
    def keep_result_in_errors(self, trial: Trial) -> Iterator[None]:
        """Add the result of ``trial`` to an error of the storage, and log it on Ctrl-C."""
        if self.folder and not self.is_read_only:
            remedy = f"add this line to {self.evaluations.path} unless it is there"
        else:
            remedy = "tell it again"
        advice = f" To keep the last result, {remedy}:\n{self.row_of(trial)}" if trial.has_result else ""
        try:
            yield
        except InputError as error:
            raise InputError(f"{error}{advice}") from error
        except KeyboardInterrupt:  # as while it waits for a lock
            if advice:
                logger.warning("Interrupted while writing to %s.%s", self.name, advice)
            raise

    def _store_ended_trial(self, trial: Trial, is_new_result: bool) -> None:
        self._require_writable()
        with self.transaction():
            try:
                if trial.step is not None:
                    self.update(trial)
                elif running := self.running(trial.arch):
                    self.update(replace(trial, number=running.number))
                else:
                    self.add(trial)
            finally:  # the next run restores a row that either file lacks
                if self.folder and is_new_result:
                    with suppress(OSError):
                        self.evaluations.append([trial])

    def amend(self, old: Trial, new: Trial) -> Trial:
        """Store results that came late. The row of a trial gets no more cells, unless it had no value."""
        with self._write_transaction():
            if self.folder and old.state != new.state:
                self.evaluations.append([new])
            return self.update(new)

    def folder_of(self, arch: str) -> Path:
        """Return the directory of an architecture's checkpoints. It is not created."""
        with self._backend.explain_errors():
            roots = self._backend.get_checkpoint_roots()
        name = digest(self._spellings.get(arch, arch))
        directories = [root / "trainings" / name for root in roots]
        return next(filter(Path.exists, directories), directories[0])

    def get_portable_location(self) -> str | Path | None:
        """Return the location for a pickle: independent of the working directory, and without a password."""
        return self._backend.get_portable_location()

    def row_of(self, trial: Trial) -> str:
        """Its line in ``evaluations.csv``."""
        return csv_row(trial, self._others)

    def reserve_room(self) -> None:
        """Refuse to go on if the next result might not fit on the disk."""
        if self.folder and not self.is_read_only:
            with self.transaction():
                self._backend.reserve_disk_space()

    @property
    def attributes(self) -> dict[str, Any]:
        with self._backend.explain_errors():
            return self._backend.get_attributes()

    def set_attribute(self, name: str, value: Any) -> None:
        with self._write_transaction():
            self._backend.set_attribute(name, value)

    @property
    def settings(self) -> dict[str, Any] | None:
        """Those of the study that last used this log. A read-only storage keeps its own."""
        with self._backend.explain_errors():
            settings = self._backend.get_settings()
        return settings if "study" in settings else None

    @settings.setter
    def settings(self, settings: dict[str, Any]) -> None:
        if self.is_read_only:
            return
        with self._write_transaction():
            stored = self.settings or {}
            for name, value in settings.items():  # each is large and seldom changes
                if name not in stored or stored[name] != value:
                    self._backend.set_setting(name, value)
            self.deferred_settings = None


def _get_directory(location: str | Path) -> Path:
    require_intact_url(location)
    return Path(location).expanduser().absolute()


def _open_backend(location: str | Path | None, direction: str | None, is_read_only: bool) -> Backend:
    if location is None:
        return MemoryBackend(direction)
    if isinstance(location, Path):
        return DirectoryBackend(location, direction, is_read_only)
    from trp_lightning.study.database import DatabaseBackend  # SQLAlchemy is slow to import

    return DatabaseBackend(location, direction, is_read_only)
