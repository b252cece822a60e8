"""Worker processes end with their parent, whatever they are doing."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

PARENT_SCRIPT = """
import subprocess, sys, time
from trp_lightning.processes import create_process_pool

def hold_gil():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    print(flush=True)
    sum(range(10**13))

pool = create_process_pool(1)
if sys.argv[1] == "starting":
    pool.submit(len, bytes(1_000_000))  # more than a pipe's buffer
    print(flush=True)
else:
    pool.submit(hold_gil)
time.sleep(600)
"""


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_survivors(processes):
    """Return the processes that still run after a timeout, and kill them."""
    deadline = time.monotonic() + 60
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    survivors = list(filter(is_running, processes))
    for process in survivors:
        process.kill()
    return survivors


@pytest.mark.parametrize("worker_state", ["starting", "holding_gil", "suspended"])
def test_process_pool_workers_and_descendants_end_with_killed_parent(worker_state):
    with psutil.Popen([sys.executable, "-c", PARENT_SCRIPT, worker_state], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        descendants = parent.children(recursive=True)
        if worker_state == "suspended":
            (worker,) = [child for child in parent.children() if child.children()]
            worker.suspend()
        parent.kill()
    survivors = wait_for_survivors(descendants)
    assert descendants
    assert not survivors


def test_joblib_launcher_job_ends_with_killed_command(tmp_path):
    (tmp_path / "space.yaml").write_text("choices: {depth: [1, 2, 3]}")
    (tmp_path / "train.py").write_text(
        "import os, time\ndef score(arch):\n    print(os.getpid(), flush=True)\n    time.sleep(600)\n"
    )
    options = "-m hydra/launcher=joblib hydra.launcher.n_jobs=2 search_space=space.yaml direction=maximize "
    options += "evaluator=function evaluator.function=train.py:score trainer=cpu"
    command = [sys.executable, "-m", "trp_lightning", *options.split()]
    with psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        job = psutil.Process(int(parent.stdout.readline()))
        descendants = parent.children(recursive=True)
        parent.kill()
    survivors = wait_for_survivors([job])
    for process in filter(is_running, descendants):  # joblib's idle workers
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert job in descendants
    assert not survivors
