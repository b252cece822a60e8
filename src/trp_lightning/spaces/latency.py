"""The time of a network's forward pass on this machine: a ready ``measure`` for a study."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from trp_lightning.errors import InputError, require_count
from trp_lightning.runtime import torch_defaults
from trp_lightning.spaces.base import SearchSpace
from trp_lightning.spaces.calling import Adapter
from trp_lightning.spaces.placement import isolated, on_cpu

DEVICES = re.compile(r"cpu|gpu|mps|cuda(:\d{1,2})?")
WARM_UP_PASSES = 3
MIN_TIMING_SECONDS = 0.001  # passes that are shorter are timed together
MIN_TIMINGS = 5
MIN_TOTAL_SECONDS = 0.1
MAX_DELAY_FRACTION = 0.1  # of an undisturbed timing
BUSY_TIMEOUT_SECONDS = 10.0  # waiting for undisturbed timings ends when both of these are exceeded
MAX_DISTURBED_TIMINGS = 20


class Latency:
    """Gives the median milliseconds of one forward pass, in evaluation mode and after a warm-up.

    On Linux, the time that a pass waits for a core which another process holds does not count.

    Args:
        space: one that has ``build``.
        device: ``"cpu"``, ``"gpu"`` for the first that there is, or a name such as ``"cuda:1"``.
        batch_size: the inputs of one pass.
        threads: of the CPU, up to the cores that the process may use. One can be measured on a busy machine;
            several need that many free cores.

    Raises:
        InputError: if the space cannot build networks, or there is no such device. A measurement raises it
            if other processes keep the cores for several ``threads`` busy.

    Example:
        >>> from trp_lightning import ChoiceSpace
        >>> space = ChoiceSpace({"width": [8, 4096]}, lambda c: torch.nn.Linear(4096, c["width"]), (4096,))
        >>> latency = Latency(space)
        >>> latency("width=8") < latency("width=4096")
        True
    """

    def __init__(
        self, space: SearchSpace, device: str = "cpu", batch_size: int = 1, threads: int = 1
    ) -> None:
        if not (isinstance(space, SearchSpace) and space.can_build):
            raise InputError("Measuring a latency takes a space that can make networks. Give it build.")
        require_count("batch_size", batch_size, least=1)
        require_count("threads", threads, least=1, most=1024)
        self.space = space
        self.device = _device(device)
        self.batch_size = batch_size
        self.threads = threads

    def __repr__(self) -> str:
        """All that its times depend on, so that a study can tell when they no longer compare."""
        is_cuda = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if is_cuda else self.device.type
        return f"Latency({name}, batch_size={self.batch_size}, threads={self.threads})"

    def __call__(self, arch: str) -> float:
        with isolated(), torch.no_grad():
            forward = self._forward(arch)
        original_thread_count = torch.get_num_threads()
        thread_count = min(self.threads, os.process_cpu_count() or 1)  # more would wait for each other
        torch.set_num_threads(thread_count)
        try:
            with torch_defaults(), torch.no_grad():
                if self.device.type != "cpu":
                    seconds = _time_on_accelerator(forward, self.device)
                elif thread_count == 1:
                    seconds = _time_on_one_thread(forward)
                else:
                    seconds = _time_on_threads(forward, thread_count)
        finally:
            torch.set_num_threads(original_thread_count)
        return 1000 * statistics.median(seconds)

    def get_fingerprint_inputs(self) -> dict[str, Any]:
        """Return the code and settings that determine the measurements."""
        return {
            "space": self.space,
            "device": str(self.device),
            "batch_size": self.batch_size,
            "threads": self.threads,
        }

    def _forward(self, arch: str) -> partial:
        network = on_cpu(partial(self.space.network, arch))[0].eval()
        inputs = self.space.inputs
        main = inputs.batch(self.batch_size)
        main = main[torch.arange(self.batch_size) % len(main)] if inputs.is_divisible else main
        adapter = Adapter(network, inputs)
        adapter(main.clone())  # which finds how the network takes its inputs
        given = tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), adapter.arguments(main))
        args = () if isinstance(given, dict) else given if isinstance(given, tuple) else (given,)
        return partial(network.to(self.device), *args, **given if isinstance(given, dict) else {})


class _Timing(NamedTuple):
    """Of consecutive passes. Reading the delays between every two would slow short passes down."""

    pass_count: int
    seconds: float
    delay_seconds: float  # that the threads waited for a core, summed

    @property
    def seconds_per_pass(self) -> float:
        return self.seconds / self.pass_count

    @property
    def is_undisturbed(self) -> bool:
        return self.delay_seconds <= MAX_DELAY_FRACTION * self.seconds


def _time_on_one_thread(forward: Callable[[], Any]) -> list[float]:
    timings = _take_timings(_generate_timings(forward, [Path("/proc/thread-self")]))
    return [(timing.seconds - timing.delay_seconds) / timing.pass_count for timing in timings]


def _time_on_threads(forward: Callable[[], Any], thread_count: int) -> list[float]:
    """Threads wait for each other, so their delays cannot be subtracted. Only undisturbed timings count."""
    forward()  # which starts the threads
    timings = _generate_timings(forward, list(Path("/proc/self/task").glob("*")))
    deadline = time.perf_counter() + BUSY_TIMEOUT_SECONDS
    seconds: list[float] = []
    disturbed_count = 0
    while len(seconds) < MIN_TIMINGS:
        if disturbed_count >= MAX_DISTURBED_TIMINGS and time.perf_counter() > deadline:
            raise InputError(
                f"Latency with threads={thread_count} needs that many free cores, and other processes kept "
                f"them busy for {BUSY_TIMEOUT_SECONDS:g} seconds. Stop those processes, or pass threads=1."
            )
        for timing in _take_timings(timings):
            if timing.is_undisturbed:
                seconds.append(timing.seconds_per_pass)
            else:
                disturbed_count += 1
    return seconds


def _time_on_accelerator(forward: Callable[[], Any], device: torch.device) -> list[float]:
    """The device works on while the launching thread waits, so that delay cannot be subtracted."""

    def run_to_completion() -> None:
        forward()
        torch.accelerator.synchronize(device)

    timings = _take_timings(_generate_timings(run_to_completion, [Path("/proc/thread-self")]))
    undisturbed = [timing for timing in timings if timing.is_undisturbed]
    return [timing.seconds_per_pass for timing in undisturbed or timings]


def _take_timings(timings: Iterator[_Timing]) -> list[_Timing]:
    """Return the next ``MIN_TIMINGS``, or more until they span ``MIN_TOTAL_SECONDS``."""
    taken: list[_Timing] = []
    while len(taken) < MIN_TIMINGS or sum(timing.seconds for timing in taken) < MIN_TOTAL_SECONDS:
        taken.append(next(timings))
    return taken


def _generate_timings(forward: Callable[[], Any], thread_directories: list[Path]) -> Iterator[_Timing]:
    for _ in range(WARM_UP_PASSES):
        forward()
    while True:
        earlier_delays = _read_delays(thread_directories)
        pass_count = 0
        seconds = 0.0
        start = time.perf_counter()
        while seconds < MIN_TIMING_SECONDS:
            forward()
            pass_count += 1
            seconds = time.perf_counter() - start
        delays = _read_delays(earlier_delays)
        delay_seconds = sum(delay - earlier_delays[directory] for directory, delay in delays.items())
        yield _Timing(pass_count, seconds, min(delay_seconds, seconds))


def _read_delays(thread_directories: Iterable[Path]) -> dict[Path, float]:
    """Return the seconds that each thread has been runnable without a core. Only Linux records them."""
    delays = {}
    for directory in thread_directories:
        with suppress(OSError):  # the thread has ended, or this is not Linux
            delays[directory] = int((directory / "schedstat").read_bytes().split()[1]) / 1e9
    return delays


def _device(name: str) -> torch.device:
    if not DEVICES.fullmatch(name := str(name)):
        raise InputError(f"Unknown device {name!r}. Choose from: cpu, gpu, cuda:0, mps.")
    if name == "cpu":
        return torch.device(name)
    if gpu := torch.accelerator.current_accelerator(check_available=True):
        device = gpu if name == "gpu" else torch.device(name)
        if device.type == gpu.type and (device.index or 0) < torch.accelerator.device_count():
            return device
    raise InputError(f"PyTorch sees no device {name} to measure on.")
