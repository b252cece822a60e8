"""A live worker keeps its trials, and those of a dead one are trained again."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import submitit
from sqlalchemy import make_url

from experiments.engines import servers
from trp_lightning import InputError, Study, Trial, databases
from trp_lightning.study import server_locks
from trp_lightning.study.engines import engine_of
from trp_lightning.study.liveness import WorkerLease
from trp_lightning.study.storage import TrialLog

KINDS = ["directory", "sqlite", "postgresql", "mariadb"]
on_storages = pytest.mark.parametrize("storage", KINDS, indirect=True)
on_servers = pytest.mark.parametrize("storage", KINDS[2:], indirect=True)

# The worker's clock is an hour behind, and it dies while it holds the write lock and has a forked child.
WORKER_SCRIPT = """
import os, sys, time
get_time = time.time
time.time = lambda: get_time() - 3600
from trp_lightning.study.liveness import WorkerLease
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import Trial

log = TrialLog(sys.argv[1])
lease = WorkerLease(log)
with log.transaction():
    lease.acquire()
    log.add(Trial("a", worker=lease.name, started=time.time()))
print(lease.name, flush=True)
input()
with log.transaction():
    if not os.fork():
        print(flush=True)
    time.sleep(600)
"""


@contextmanager
def start_worker(storage):
    command = [sys.executable, "-c", WORKER_SCRIPT, storage]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def claim_trial(storage):
    trial_log = TrialLog(storage)
    lease = WorkerLease(trial_log)
    with trial_log.transaction():
        lease.acquire()
        trial = trial_log.add(Trial("a", worker=lease.name))
    return trial_log, trial


def is_alive(trial_log, worker_name):
    with trial_log.transaction():
        return WorkerLease(trial_log).is_alive(worker_name)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def disconnect_all_clients(url):
    if url.startswith("postgresql"):
        query = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
        servers.execute(url, query + "WHERE datname = current_database() AND pid <> pg_backend_pid()")
        return
    query = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
    for (connection_id,) in servers.execute(url, query):
        with suppress(servers.OperationalError):  # it has closed meanwhile
            servers.execute(url, f"KILL {connection_id}")
    wait_until(lambda: not servers.execute(url, query))


def open_on_other_machine(storage, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(server_locks.tempfile, "gettempdir", lambda: str(tmp_path))
        return TrialLog(storage)


@on_storages
def test_worker_is_alive_while_suspended_and_dead_after_kill_despite_forked_child(storage, monkeypatch):
    trial_log = TrialLog(storage)
    with start_worker(storage) as (process, worker_name):
        with monkeypatch.context() as patch:
            patch.setattr(server_locks, "RECONNECT_TIMEOUT_SECONDS", 0)
            process.send_signal(signal.SIGSTOP)
            assert is_alive(trial_log, worker_name)
        process.send_signal(signal.SIGCONT)
        print(file=process.stdin, flush=True)
        process.stdout.readline()
        (child,) = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        wait_until(lambda: not is_alive(trial_log, worker_name))
        assert child.is_running()


@on_storages
def test_pending_trial_of_deleted_study_object_is_not_asked_again(task, storage):
    (arch,) = task.study(storage=storage).ask()
    study = task.study(storage=storage)
    (other_arch,) = study.ask()
    assert study.pending == [arch, other_arch]


@pytest.mark.parametrize("template", ["{}/study", "sqlite:///{}/study.db"])
def test_copied_storage_retries_trial_that_original_keeps(task, template):
    Path("original").mkdir()
    study = task.study(storage=template.format("original"))
    (arch,) = study.ask()
    shutil.copytree("original", "copy")
    assert task.study(storage=template.format("copy")).ask() == [arch]
    assert task.study(storage=template.format("original")).ask() != [arch]


@pytest.mark.parametrize("storage", ["postgresql"], indirect=True)
def test_worker_is_dead_in_copied_database(storage, postgresql_admin_url):
    trial_log, trial = claim_trial(storage)
    disconnect_all_clients(storage)
    url = make_url(storage)
    copy_url = url.set(database=f"copy_{url.database[5:]}")
    servers.execute(
        postgresql_admin_url, f"CREATE DATABASE {copy_url.database} TEMPLATE {url.database} OWNER trp"
    )
    assert not is_alive(TrialLog(copy_url.render_as_string(hide_password=False)), trial.worker)
    trial_log.update(trial.ended(1))


@on_servers
def test_disconnected_worker_on_same_machine_is_alive_without_timeout(storage, monkeypatch):
    monkeypatch.setattr(server_locks, "RECONNECT_TIMEOUT_SECONDS", 0)
    trial_log, trial = claim_trial(storage)
    disconnect_all_clients(storage)
    assert is_alive(TrialLog(storage), trial.worker)
    trial_log.end(trial.ended(81.5))
    assert TrialLog(storage).history.results.to_dict() == {"a": 81.5}


@on_servers
def test_disconnected_worker_on_other_machine_is_dead_only_after_timeout(storage, monkeypatch, tmp_path):
    with start_worker(storage) as (process, worker_name):
        process.kill()
    disconnect_all_clients(storage)
    trial_log = open_on_other_machine(storage, monkeypatch, tmp_path)
    assert is_alive(trial_log, worker_name)
    monkeypatch.setattr(server_locks, "RECONNECT_TIMEOUT_SECONDS", 0.5)
    wait_until(lambda: not is_alive(trial_log, worker_name))


@on_servers
def test_disconnected_worker_takes_its_lock_again(storage, monkeypatch, tmp_path):
    monkeypatch.setattr(server_locks, "HEARTBEAT_SECONDS", 0.5)
    monkeypatch.setattr(server_locks, "RECONNECT_TIMEOUT_SECONDS", 0)
    has_disconnected = threading.Event()
    renew = server_locks.LockSession.renew
    trial_log, trial = claim_trial(storage)
    monkeypatch.setattr(
        server_locks.LockSession, "renew", lambda self: has_disconnected.wait() and renew(self)
    )
    disconnect_all_clients(storage)
    other_log = open_on_other_machine(storage, monkeypatch, tmp_path)
    assert not is_alive(other_log, trial.worker)
    has_disconnected.set()
    wait_until(lambda: is_alive(other_log, trial.worker))
    trial_log.update(trial.ended(1))


@pytest.mark.parametrize("storage", ["postgresql"], indirect=True)
def test_tell_waits_for_server_outage_and_names_result_after_timeout(
    task, storage, postgresql_admin_url, monkeypatch
):
    database = make_url(storage).database

    def allow_connections(is_allowed):
        servers.execute(postgresql_admin_url, f"ALTER DATABASE {database} ALLOW_CONNECTIONS {is_allowed}")

    def start_outage():
        allow_connections(False)
        query = f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{database}'"
        servers.execute(postgresql_admin_url, query)

    study = task.study(storage=storage)
    first, second = study.ask(2)
    start_outage()
    with monkeypatch.context() as patch:
        patch.setattr(databases.logger, "warning", lambda *_: allow_connections(True))
        study.tell(first, 80.5)
    start_outage()
    monkeypatch.setattr(databases, "OUTAGE_TIMEOUT_SECONDS", 0)
    with pytest.raises(InputError, match=r"(?s)Cannot use the storage.*81\.5"):
        study.tell(second, 81.5)
    allow_connections(True)
    study.tell(second, 81.5)
    assert Study.load(storage).told == [(first, 80.5), (second, 81.5)]


def test_slurm_job_is_done_only_in_final_state(tmp_path, monkeypatch):
    sacct = tmp_path / "sacct"
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    engine_of(ThreadPoolExecutor(1), 1, None)
    job = submitit.SlurmJob(tmp_path, "42")
    for state in "RUNNING", "SUSPENDED", "RESIZING", "REQUEUE_HOLD", "RUNNING", "CANCELLED by 0":
        sacct.write_text(f"#!/bin/sh\necho 'JobID|State|NodeList'\necho '42|{state}|node'\n")
        sacct.chmod(0o755)
        job.watcher.update()
        assert job.state == state
        assert job.done() == state.startswith("CANCELLED")


def test_worker_lock_file_is_deleted_with_last_running_trial(task):
    study = task.study(storage="run")
    for arch in study.ask(2):
        assert len(list(Path("run").glob(".worker-*"))) == 1
        study.tell(arch, task.value(arch))
    assert not list(Path("run").glob(".worker-*"))


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
@pytest.mark.parametrize("storage", KINDS[:2], indirect=True)
def test_file_system_without_flock_is_refused(storage, monkeypatch, error_number):
    def flock(descriptor, operation):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(InputError, match="does not support file locks"):
        TrialLog(storage)
