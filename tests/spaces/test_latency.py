"""``Latency`` leaves out the time that other processes hold the CPU."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import nn

from trp_lightning import ChoiceSpace, InputError, Latency
from trp_lightning.spaces import latency

needs_scheduler_statistics = pytest.mark.skipif(
    not Path("/proc/thread-self/schedstat").exists(), reason="only Linux records scheduling delays"
)


class BusyNetwork(nn.Linear):
    """A pass takes 10 ms of CPU time on any machine."""

    def forward(self, inputs):
        end = time.thread_time() + 0.01
        while time.thread_time() < end:
            pass
        return super().forward(inputs)


SPACE = ChoiceSpace({"width": [1, 2]}, lambda config: BusyNetwork(2, config["width"]), (2,))


@pytest.fixture
def _share_core_with_busy_processes():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    processes = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(3)]
    yield
    for process in processes:
        process.kill()
        process.wait()
    os.sched_setaffinity(0, cores)


@needs_scheduler_statistics
@pytest.mark.usefixtures("_share_core_with_busy_processes")
@pytest.mark.parametrize("threads", [1, 4])
def test_latency_on_shared_core_equals_cpu_time(threads):
    assert Latency(SPACE, threads=threads)("width=1") == pytest.approx(10, rel=0.5)


@needs_scheduler_statistics
@pytest.mark.usefixtures("_share_core_with_busy_processes")
def test_latency_of_several_threads_raises_while_cores_are_busy(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(latency, "BUSY_TIMEOUT_SECONDS", 0)
    with pytest.raises(InputError, match=r"threads=2 needs.*pass threads=1"):
        Latency(SPACE, threads=2)("width=1")
    assert torch.get_num_threads() == 1


def test_latency_of_several_threads_ignores_disturbed_timings(monkeypatch):
    timings = [
        latency._Timing(1, 0.030, 0.020),
        latency._Timing(1, 0.030, 0.020),
        latency._Timing(2, 0.020, 0),
    ] * 10
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(latency, "MIN_TOTAL_SECONDS", 0)
    monkeypatch.setattr(latency, "_generate_timings", lambda *_: iter(timings))
    assert Latency(SPACE, threads=2)("width=1") == 10


def test_repr_equals_stored_format():
    assert repr(Latency(SPACE, batch_size=8, threads=4)) == "Latency(cpu, batch_size=8, threads=4)"
