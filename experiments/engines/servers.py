"""Temporary PostgreSQL and MariaDB servers from Debian's packages. Each listens only on a Unix socket."""

import os
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.exc import OperationalError

PASSWORD = "s3cret/p@ss?w#rd%{x}"  # of every database that ``create_database`` returns
POSTGRESQL_DIRECTORY = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
MARIADB_SERVER = shutil.which("mariadbd", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
START_TIMEOUT_SECONDS = 120


def execute(url: str, *statements: str) -> list:
    """Run ``statements`` on a new connection, and return the rows of the last."""
    with create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool).connect() as connection:
        for statement in statements:
            result = connection.execute(text(statement))
        return list(result) if result.returns_rows else []


@contextmanager
def start_postgresql() -> Iterator[str]:
    """Yield the administrator's URL."""
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # a socket's path must be short
        if user:
            shutil.chown(directory, user)

        def run_program(program: str, *arguments: str) -> None:
            command = [POSTGRESQL_DIRECTORY / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--username=admin", "--auth=trust", "--encoding=UTF8", "--no-sync")
        Path(directory, "data/pg_hba.conf").write_text("local all admin trust\nlocal all trp scram-sha-256\n")
        options = f"-c listen_addresses= -c unix_socket_directories={directory} -c fsync=off"
        run_program("pg_ctl", "start", "--log=log", "-o", options)
        try:
            url = f"postgresql+psycopg://admin@/postgres?host={directory}"
            execute(url, f"CREATE ROLE trp LOGIN PASSWORD '{PASSWORD}'")
            yield url
        finally:
            run_program("pg_ctl", "stop", "--mode=immediate")


@contextmanager
def start_mariadb() -> Iterator[str]:
    """Yield the administrator's URL."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        options = ["--no-defaults", f"--datadir={directory}/data", "--innodb-log-file-size=8M"]
        if os.geteuid() == 0:
            options.append("--user=root")
        install_command = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        subprocess.run([*install_command, "--skip-test-db"], check=True, capture_output=True)
        options += ["--skip-networking", f"--socket={directory}/socket", "--innodb-flush-log-at-trx-commit=0"]
        with subprocess.Popen([MARIADB_SERVER, *options], stderr=subprocess.DEVNULL) as server:
            try:
                url = f"mysql+pymysql://root@/mysql?unix_socket={directory}/socket"
                _wait_until_ready(url)
                execute(url, f"CREATE USER trp@localhost IDENTIFIED BY '{PASSWORD}'")
                yield url
            finally:
                server.kill()


def _wait_until_ready(url: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while True:
        try:
            execute(url, "SELECT 1")
            return
        except OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def create_database(admin_url: str) -> str:
    """Return the URL, with ``PASSWORD``, of a new and empty database."""
    name = f"study_{uuid.uuid4().hex}".ljust(63, "x")  # the longest name that both servers allow
    if admin_url.startswith("postgresql"):
        execute(admin_url, f"CREATE DATABASE {name} OWNER trp")
    else:
        execute(admin_url, f"CREATE DATABASE {name}", f"GRANT ALL ON {name}.* TO trp@localhost")
    url = make_url(admin_url).set(username="trp", password=PASSWORD, database=name)
    return url.render_as_string(hide_password=False)
