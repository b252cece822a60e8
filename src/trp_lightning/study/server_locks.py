"""The write lock and the worker locks of a PostgreSQL or MySQL server."""

import os
import tempfile
import threading
import time
import weakref
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from trp_lightning.errors import InputError
from trp_lightning.files import digest
from trp_lightning.study.backend import Backend
from trp_lightning.study.worker_locks import FileWorkerLocks

WRITE_LOCK_KEY = 7627376  # arbitrary
HEARTBEAT_SECONDS = 30.0
RECONNECT_TIMEOUT_SECONDS = 300.0


@dataclass(frozen=True)
class Statements:
    """One dialect's SQL. ``:key`` is a 63-bit integer, and locks are scoped to the database."""

    configure: tuple[str, ...]
    lock: str
    try_lock: str
    unlock: str
    is_locked: str
    get_database: str
    get_time: str
    get_uptime: str  # the last column of its row


POSTGRESQL = Statements(
    # The server closes the session of a machine that has not answered TCP probes for two minutes.
    configure=(
        "SET tcp_keepalives_idle = 60",
        "SET tcp_keepalives_interval = 10",
        "SET tcp_keepalives_count = 6",
        # A timeout that the administrator has set would end the wait for the write lock, and lose a result.
        "SET statement_timeout = 0",
        "SET lock_timeout = 0",
    ),
    lock="SELECT true FROM pg_advisory_lock(:key)",
    try_lock="SELECT pg_try_advisory_lock(:key)",
    unlock="SELECT pg_advisory_unlock(:key)",
    is_locked="SELECT NOT pg_try_advisory_xact_lock(:key)",
    get_database="SELECT current_database()",
    get_time="SELECT extract(epoch FROM now())",
    get_uptime="SELECT extract(epoch FROM now() - pg_postmaster_start_time())",
)
MYSQL_LOCK_NAME = "CONCAT('trp ', :key, ' ', CRC32(DATABASE()))"  # global to the server, up to 64 characters
MYSQL = Statements(
    configure=("SET SESSION wait_timeout = 2147483",),  # a suspended worker is idle; the maximum on Windows
    lock=f"SELECT GET_LOCK({MYSQL_LOCK_NAME}, 1000000)",
    try_lock=f"SELECT GET_LOCK({MYSQL_LOCK_NAME}, 0)",
    unlock=f"SELECT RELEASE_LOCK({MYSQL_LOCK_NAME})",
    is_locked=f"SELECT IS_USED_LOCK({MYSQL_LOCK_NAME}) IS NOT NULL",
    get_database="SELECT DATABASE()",
    get_time="SELECT UNIX_TIMESTAMP()",
    get_uptime="SHOW GLOBAL STATUS LIKE 'Uptime'",
)
STATEMENTS = {"postgresql": POSTGRESQL, "mysql": MYSQL, "mariadb": MYSQL}

_sessions: weakref.WeakSet[LockSession] = weakref.WeakSet()


class LockSession(AbstractContextManager):
    """A connection that holds this process's locks, and takes them again after a reconnect.

    As a context manager it is the storage's write lock. The server frees all its locks when the process ends.

    Attributes:
        reconnected_at: The ``time.monotonic()`` at which a lost connection was last replaced.
    """

    def __init__(self, url: URL) -> None:
        self.statements = STATEMENTS[url.get_backend_name()]
        self.reconnected_at = float("-inf")
        self.engine = create_engine(
            url, isolation_level="AUTOCOMMIT", poolclass=NullPool, pool_reset_on_return=None
        )
        self._reset()
        _sessions.add(self)

    def _reset(self) -> None:
        self._mutex = threading.RLock()
        self._connection: Connection | None = None
        self._depth = 0
        self._is_granted: dict[int, bool] = {}  # by the key of each lock to hold

    def __enter__(self) -> None:
        with self._mutex:
            is_locked = self._depth > 0
            while not is_locked:  # MySQL returns 0 or NULL if a statement timeout ends the wait
                is_locked = bool(self.query(self.statements.lock, WRITE_LOCK_KEY))
            self._depth += 1

    def __exit__(self, *_: Any) -> None:
        with self._mutex:
            self._depth -= 1
            if not self._depth:
                with suppress(SQLAlchemyError):  # a lost connection holds no lock
                    self.query(self.statements.unlock, WRITE_LOCK_KEY)

    def query(self, statement: str, key: int | None = None) -> Any:
        """Return the last value of the statement's one row. A lost connection is replaced once."""
        with self._mutex:
            if self._connection is not None and not self._connection.invalidated:
                try:
                    return self._execute(statement, key)
                except DBAPIError as error:
                    if not error.connection_invalidated:
                        raise
            self._connect()
            return self._execute(statement, key)

    def hold(self, key: int) -> None:
        with self._mutex:
            self._is_granted[key] = False
            self.renew()

    def renew(self) -> None:
        """Retry the locks that the server still attributed to a lost connection."""
        with self._mutex:
            self.query("SELECT 1")
            self._take_missing_locks()

    def release(self, key: int) -> None:
        with self._mutex, suppress(SQLAlchemyError):
            del self._is_granted[key]
            self.query(self.statements.unlock, key)

    def is_held(self, key: int) -> bool:
        return key in self._is_granted or bool(self.query(self.statements.is_locked, key))

    def _execute(self, statement: str, key: int | None) -> Any:
        assert self._connection is not None
        return self._connection.execute(text(statement), {"key": key}).one()[-1]

    def _connect(self) -> None:
        connection = self.engine.connect()
        for statement in self.statements.configure:
            connection.execute(text(statement))
        if self._connection is not None:
            self._connection.close()
            self.reconnected_at = time.monotonic()
        self._connection = connection
        self._is_granted = dict.fromkeys(self._is_granted, False)
        self._take_missing_locks()
        if self._depth:
            self._execute(self.statements.lock, WRITE_LOCK_KEY)

    def _take_missing_locks(self) -> None:
        for key, is_granted in self._is_granted.items():
            if not is_granted:
                self._is_granted[key] = bool(self._execute(self.statements.try_lock, key))

    def detach_after_fork(self) -> None:
        """Close this process's copy of the socket, which would keep the parent's locks after its death."""
        if self._connection is not None and not self._connection.invalidated:
            self._inherited_connection = self._connection  # closing it would end the parent's session
            driver = self._connection.connection.driver_connection
            socket: Any = getattr(driver, "_sock", driver)  # PyMySQL has no fileno()
            with Path(os.devnull).open("rb") as null:
                os.dup2(null.fileno(), socket.fileno(), inheritable=False)
        self._reset()


def _detach_sessions() -> None:
    for session in _sessions:
        session.detach_after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_detach_sessions)


class ServerWorkerLocks:
    """One session lock per worker.

    A live worker loses its lock with its connection, so a free lock is no proof of death. On the worker's own
    machine, a lock file settles it. Elsewhere the worker has ``RECONNECT_TIMEOUT_SECONDS`` to reconnect,
    counted on the server's clock from its last heartbeat or from the end of an outage.
    """

    def __init__(self, session: LockSession, backend: Backend) -> None:
        self._session = session
        self._backend = backend
        self._database = session.query(session.statements.get_database)
        self._local_locks = FileWorkerLocks(Path(tempfile.gettempdir()), f"trp-{digest(self._database)}-")
        self._stop_events: dict[str, threading.Event] = {}

    def acquire(self, worker_name: str) -> None:
        self._record_heartbeat(worker_name)
        self._session.hold(_get_lock_key(worker_name))
        self._local_locks.acquire(worker_name)
        stop_event = threading.Event()
        self._stop_events[worker_name] = stop_event
        threading.Thread(target=self._send_heartbeats, args=(worker_name, stop_event), daemon=True).start()

    def release(self, worker_name: str) -> None:
        self._stop_events.pop(worker_name).set()
        self._local_locks.release(worker_name)
        self._session.release(_get_lock_key(worker_name))

    def is_held(self, worker_name: str) -> bool:
        session = self._session
        if session.is_held(_get_lock_key(worker_name)):
            return True
        if self._local_locks.get_path(worker_name).exists():
            return self._local_locks.is_locked(worker_name)
        heartbeat_time = self._backend.get_attributes().get(self._get_heartbeat_key(worker_name))
        if heartbeat_time is None:  # the worker belongs to the database of which this one is a copy
            return False
        seconds_to_reconnect = min(
            float(session.query(session.statements.get_time)) - heartbeat_time,
            float(session.query(session.statements.get_uptime)),
            time.monotonic() - session.reconnected_at,
        )
        return seconds_to_reconnect < RECONNECT_TIMEOUT_SECONDS

    def _get_heartbeat_key(self, worker_name: str) -> str:
        return f"heartbeat {digest(self._database, worker_name)}"

    def _record_heartbeat(self, worker_name: str) -> None:
        """Needs no write lock, since only this worker writes its key."""
        server_time = float(self._session.query(self._session.statements.get_time))
        self._backend.set_attribute(self._get_heartbeat_key(worker_name), server_time)

    def _send_heartbeats(self, worker_name: str, stop_event: threading.Event) -> None:
        while not stop_event.wait(HEARTBEAT_SECONDS):
            with suppress(InputError), self._backend.explain_errors():  # the next heartbeat tries again
                self._session.renew()
                self._record_heartbeat(worker_name)


def _get_lock_key(worker_name: str) -> int:
    return int(digest(worker_name)[:15], 16)
