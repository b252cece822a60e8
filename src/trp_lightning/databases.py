"""Open Optuna's storage in an SQL database, with errors that never contain the password."""

import logging
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy import URL, Dialect, Engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from trp_lightning.errors import InputError, describe_error
from trp_lightning.files import is_writable
from trp_lightning.urls import MASK, redact_text, redact_url

BUSY_TIMEOUT_SECONDS = 2.0  # of one attempt, during which SQLite delays Ctrl-C
OUTAGE_TIMEOUT_SECONDS = 60.0
RECONNECT_INTERVAL_SECONDS = 1.0
ENCODING_ADVICE = "Percent-encode special characters in the password and the query, such as @ as %40."
DRIVER_ADVICE = "Use postgresql+psycopg:// with the extra postgres, or mysql+pymysql:// with the extra mysql."

logger = logging.getLogger(__name__)
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


def parse_url(url: str) -> URL:
    """Parse ``url``, and refuse one in which part of the password would be taken as the server's address."""
    error = InputError(
        f"storage={redact_url(url)!r} is not a valid database URL. Expected "
        f"dialect://user:password@host:port/database or sqlite:///path. {ENCODING_ADVICE}"
    )
    try:
        parsed = make_url(url)
    except ArgumentError, ValueError:
        raise error from None
    if parsed.get_backend_name() == "sqlite":
        return parsed
    address = f"{parsed.host}/{parsed.database}"
    if "@" in address or (url.count("@") > 1 and not parsed.database):
        raise error
    return parsed


def get_sqlite_path(url: URL) -> Path | None:
    """Return the resolved path of an SQLite file, or None for a server or an in-memory database."""
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        return None
    path = str(url.database)
    if "uri" in url.query:
        path = unquote(path.removeprefix("file:"))
    return Path(path).resolve()


def identify_database(url: str) -> object:
    """Return a value that is equal for two URLs that differ only in driver, credentials or path spelling."""
    parsed = parse_url(url)
    return get_sqlite_path(parsed) or (
        parsed.host or parsed.query.get("host") or parsed.query.get("unix_socket"),
        parsed.port,
        parsed.database,
    )


@contextmanager
def explain_database_errors(url: str) -> Iterator[None]:
    """Raise a database's errors as ``InputError``. They are not chained, since they may quote ``url``."""
    try:
        yield
    except (OSError, ImportError, SQLAlchemyError, StorageInternalError) as error:
        name = redact_url(url)
        cause = getattr(error, "strerror", None) or describe_error(error.__cause__ or error)
        cause = cause.rstrip(".") + "."
        if isinstance(error, ImportError):
            cause = f"{cause} {DRIVER_ADVICE}"
        elif MASK in name:  # the driver may have taken part of the password as the host
            cause = f"{type(error).__name__}. {ENCODING_ADVICE}"
        raise InputError(f"Cannot use the storage {name}: {redact_text(cause)}") from None


def open_storage(url: URL, must_exist: bool = False) -> RDBStorage:
    """Return Optuna's storage. Unless it ``must_exist``, a missing file and its tables are created."""
    engine_options: dict[str, Any] = {"pool_pre_ping": True}  # a connection may close during a long training
    if path := get_sqlite_path(url):
        engine_options["pool_pre_ping"] = False
        if must_exist:
            path.stat()  # SQLite would create a missing file
        engine_options["connect_args"] = {"factory": RetryingConnection, "timeout": BUSY_TIMEOUT_SECONDS}
        if must_exist and not is_writable(path.parent) and _is_closed_wal_database(path):
            # Otherwise even a reader must create the -shm file.
            url = URL.create("sqlite", database=path.as_uri(), query={"uri": "true", "immutable": "1"})
    template = url.render_as_string(hide_password=False).replace("{", "{{").replace("}", "}}")
    storage = RDBStorage(
        template, engine_options, skip_compatibility_check=must_exist, skip_table_creation=must_exist
    )
    _engines.add(storage.engine)
    return storage


def _discard_inherited_connections() -> None:
    for engine in _engines:
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_discard_inherited_connections)


def open_read_only(url: str) -> RDBStorage:
    """Return the Optuna storage that exists at ``url``, without creating a file, a table or a study."""
    with explain_database_errors(url):
        return open_storage(parse_url(url), must_exist=True)


def _is_closed_wal_database(path: Path) -> bool:
    with path.open("rb") as file:
        format_versions = file.read(20)[18:]
    return format_versions == b"\2\2" and not Path(f"{path}-wal").exists()


def _retry_while_busy[T](operation: Callable[[], T]) -> T:
    """Wait without a limit: giving up would lose a result, and the other program's lock is temporary."""
    has_warned = False
    while True:
        try:
            return operation()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY):
                raise
        if not has_warned:
            logger.warning("The SQLite storage is locked by another connection. Waiting for its transaction.")
            has_warned = True


class RetryingCursor(sqlite3.Cursor):
    def execute(self, *arguments: Any) -> Any:
        return _retry_while_busy(partial(super().execute, *arguments))

    def executemany(self, *arguments: Any) -> Any:
        return _retry_while_busy(partial(super().executemany, *arguments))


class RetryingConnection(sqlite3.Connection):
    """Repeats a statement or commit that another connection's lock has blocked."""

    def cursor(self) -> sqlite3.Cursor:  # type: ignore[override]
        return super().cursor(RetryingCursor)

    def commit(self) -> None:
        _retry_while_busy(super().commit)


class RetryingConnector:
    """A ``do_connect`` listener that waits for a server that is restarting, so that no result is lost to it.

    One outage has one timeout, however many operations run into it.
    """

    def __init__(self, storage_name: str) -> None:
        self._storage_name = storage_name
        self._deadline: float | None = None

    def connect(self, dialect: Dialect, _record: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        while True:
            try:
                connection = dialect.connect(*arguments, **options)
            except dialect.loaded_dbapi.OperationalError:
                if not self._should_retry():
                    raise
                time.sleep(RECONNECT_INTERVAL_SECONDS)
            else:
                self._deadline = None
                return connection

    def _should_retry(self) -> bool:
        if not threading.main_thread().is_alive():  # the interpreter is exiting
            return False
        deadline = self._deadline  # the heartbeat thread may reset it
        if deadline is None:
            deadline = time.monotonic() + OUTAGE_TIMEOUT_SECONDS
            self._deadline = deadline
            logger.warning(
                "Cannot connect to %s. Retrying for %g s.", self._storage_name, OUTAGE_TIMEOUT_SECONDS
            )
        return time.monotonic() < deadline
