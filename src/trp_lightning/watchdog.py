"""End a worker process when its parent ends, so that a killed run keeps no GPU or memory.

The watchdog is a separate process, which runs this file as a script. A thread would not run while an
extension holds the worker's GIL, or while the worker is suspended.
"""

import functools
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

POLL_SECONDS = 0.1


@functools.cache  # one watchdog per process
def exit_with_parent(parent_pid: int) -> subprocess.Popen:
    """Start a watchdog that kills this process and its descendants when ``parent_pid`` has ended."""
    return subprocess.Popen(
        [sys.executable, "-P", __file__, str(parent_pid), str(os.getpid())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # signals to the worker's process group must not end it
    )


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _kill_process_tree(worker: psutil.Process) -> None:
    processes = [worker, *worker.children(recursive=True)]
    if sys.platform != "win32":
        with suppress(OSError):  # the group exists only if the worker leads one
            os.killpg(worker.pid, signal.SIGKILL)
    for process in processes:
        if process.pid != os.getpid():
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _watch_parent(parent_pid: int, worker_pid: int) -> None:
    worker = psutil.Process(worker_pid)
    with suppress(psutil.NoSuchProcess):  # the parent may have ended already
        parent = psutil.Process(parent_pid)
        while _is_running(parent) and _is_running(worker):
            time.sleep(POLL_SECONDS)
    if _is_running(worker):
        _kill_process_tree(worker)


if __name__ == "__main__":
    _watch_parent(int(sys.argv[1]), int(sys.argv[2]))
