"""A study in an SQL database, whose columns limit the keys, values and steps that Optuna can store."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.trial import FrozenTrial
from sqlalchemy import URL, Engine, event

from trp_lightning.databases import (
    DRIVER_ADVICE,
    RetryingConnector,
    explain_database_errors,
    get_sqlite_path,
    open_storage,
    parse_url,
)
from trp_lightning.errors import InputError
from trp_lightning.files import create_file_lock, is_writable
from trp_lightning.study import checkpoint_roots
from trp_lightning.study.attributes import (
    MAX_KEY_LENGTH,
    MAX_VALUE_BYTES,
    decode_attributes,
    encode_attribute,
)
from trp_lightning.study.backend import Backend, Params
from trp_lightning.study.server_locks import STATEMENTS, LockSession, ServerWorkerLocks
from trp_lightning.study.trial import Trial
from trp_lightning.study.worker_locks import FileWorkerLocks
from trp_lightning.urls import hide_password, redact_url

MAX_STEP = 2**31 - 1  # of Optuna's INTEGER column
STEP_PREFIX = "step "  # of the trial attribute that holds the report of a larger step


class DatabaseBackend(Backend):
    """Without a ``direction``, it creates no file, table or study."""

    def __init__(self, url: str, direction: str | None, is_read_only: bool) -> None:
        self._url = url
        self._parsed_url = parse_url(url)
        self._sqlite_path = get_sqlite_path(self._parsed_url)
        self.name = redact_url(url)
        self.is_read_only = is_read_only
        self._known_params: dict[str, tuple[str, BaseDistribution]] = {}  # by name in lower case
        self._scanned_trial_count = 0
        self._checkpoint_record: checkpoint_roots.Record | None = None
        with self.explain_errors():
            if self._sqlite_path:
                self._open_sqlite(self._sqlite_path, direction)
            elif self._parsed_url.get_backend_name() in STATEMENTS:
                self._open_server(direction)
            else:
                raise InputError(
                    f"storage={self.name!r} is not supported. Expected a PostgreSQL, MySQL or MariaDB "
                    f"database, or an SQLite file. {DRIVER_ADVICE}"
                )

    def _open_sqlite(self, path: Path, direction: str | None) -> None:
        required_path = path.parent if direction else path
        required_path.stat()  # before the lock creates a file or a mistyped directory
        if path.exists() and (
            self._parsed_url.query.get("mode") == "ro" or not is_writable(path.parent, path)
        ):
            self.is_read_only = True
        if not self.is_read_only:
            self.lock = create_file_lock(Path(f"{path}.lock"))
            self.worker_locks = FileWorkerLocks(path.parent, f".{path.name}.worker-")
        self._open_storage(direction)

    def _open_server(self, direction: str | None) -> None:
        if self.is_read_only:
            self._open_storage(direction)
            return
        session = LockSession(self._parsed_url)
        self.lock = session
        self.worker_locks = ServerWorkerLocks(session, self)
        storage_engine = self._open_storage(direction)
        connector = RetryingConnector(self.name)  # only from now on: a mistyped URL fails at once
        for engine in storage_engine, session.engine:
            event.listen(engine, "do_connect", connector.connect)

    def _open_storage(self, direction: str | None) -> Engine:
        if self.is_read_only:
            direction = None
        with self._get_creation_lock(direction):
            storage = open_storage(self._parsed_url, must_exist=direction is None)
            self.storage = optuna.storages.get_storage(storage)  # which caches finished trials
            self._open_study(direction)
        return storage.engine

    def explain_errors(self) -> AbstractContextManager:
        return explain_database_errors(self._url)

    def get_attributes(self) -> dict[str, Any]:
        return decode_attributes(super().get_attributes())

    def set_attribute(self, key: str, value: Any) -> None:
        for row_key, row_value in encode_attribute(key, value, super().get_attributes).items():
            super().set_attribute(row_key, row_value)

    def get_settings(self) -> dict[str, Any]:
        return decode_attributes(super().get_settings())

    def set_setting(self, key: str, value: Any) -> None:
        for row_key, row_value in encode_attribute(key, value, super().get_settings).items():
            super().set_setting(row_key, row_value)

    def decode_trial(self, stored: FrozenTrial) -> tuple[dict[str, Any], dict[int, float]]:
        attributes = decode_attributes(stored.user_attrs)
        curve = dict(stored.intermediate_values)
        for key, value in attributes.items():
            if key.startswith(STEP_PREFIX):
                curve[int(key.removeprefix(STEP_PREFIX))] = value
        return attributes["trial"], dict(sorted(curve.items()))

    def _encode_trial(self, trial: Trial, trial_id: int | None) -> dict[str, Any]:
        def get_stored_rows() -> dict[str, Any]:
            return {} if trial_id is None else self.storage.get_trial_user_attrs(trial_id)

        return encode_attribute("trial", trial.to_json(), get_stored_rows)

    def report_value(self, number: int, step: int, value: float) -> None:
        if step <= MAX_STEP:
            super().report_value(number, step, value)
        else:
            self.storage.set_trial_user_attr(self._get_trial_id(number), f"{STEP_PREFIX}{step}", value)

    def create_trial(self, trial: Trial, params: Params) -> int:
        return super().create_trial(trial, self._select_storable_params(params))

    def _select_storable_params(self, params: Params) -> Params:
        """Drop the parameters that the database would refuse. Only ``optuna-dashboard`` reads them.

        Optuna refuses a changed distribution, and MySQL two names that differ only in case or accents.
        """
        known = self._known_params
        trials = self.get_trials()
        for stored in trials[self._scanned_trial_count :]:
            for name, distribution in stored.distributions.items():
                known.setdefault(name.lower().rstrip(), (name, distribution))
        self._scanned_trial_count = len(trials)
        is_mysql = self._parsed_url.get_backend_name() in ("mysql", "mariadb")
        storable = {}
        for name, (value, distribution) in params.items():
            if len(name) > MAX_KEY_LENGTH or (is_mysql and not name.isascii()):
                continue
            if len(distribution_to_json(distribution)) > MAX_VALUE_BYTES:
                continue
            if known.setdefault(name.lower().rstrip(), (name, distribution)) == (name, distribution):
                storable[name] = (value, distribution)
        return storable

    def get_portable_location(self) -> str:
        if self._sqlite_path:
            return URL.create("sqlite", database=str(self._sqlite_path)).render_as_string()
        return hide_password(self._url)

    def prepare_for_writing(self) -> None:
        stored_record = self.get_attributes().get(checkpoint_roots.ATTRIBUTE)
        record = stored_record or checkpoint_roots.create_record(has_trials=bool(self.get_trials()))
        record = checkpoint_roots.update_record(record, self._url, self._sqlite_path)
        if record != stored_record:
            self.set_attribute(checkpoint_roots.ATTRIBUTE, record)
        self._checkpoint_record = record

    def get_checkpoint_roots(self) -> list[Path]:
        if self._checkpoint_record is None:
            self._checkpoint_record = self.get_attributes().get(checkpoint_roots.ATTRIBUTE)
        return checkpoint_roots.find_roots(self._checkpoint_record, self._url, self._sqlite_path)
