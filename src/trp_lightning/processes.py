"""Pools of worker processes that never outlive the process that created them."""

import os
import threading

from joblib.externals.loky.process_executor import ProcessPoolExecutor
from tqdm import tqdm

from trp_lightning.watchdog import exit_with_parent


def create_process_pool(worker_count: int, environment: dict[str, str] | None = None) -> ProcessPoolExecutor:
    """Return a loky executor whose workers have the additional variables in ``environment``.

    Unlike ``multiprocessing``, loky neither runs the user's command again nor imports their script, so it is
    safe in a Hydra multirun, a joblib worker or a notebook.
    """
    return ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(os.getpid(),), env=environment
    )


def _initialize_worker(parent_pid: int) -> None:
    """Runs before the worker reads a task: it would wait indefinitely for the rest of a dead parent's."""
    exit_with_parent(parent_pid)
    tqdm.set_lock(threading.RLock())  # the default lock is a semaphore, which a killed process would leak
