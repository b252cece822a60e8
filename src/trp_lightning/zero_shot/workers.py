"""Scores networks in several processes."""

import logging
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import joblib
import numpy as np
import torch
from joblib.externals.loky.process_executor import TerminatedWorkerError
from torch.utils.data import DataLoader

from trp_lightning.errors import InputError, describe_error
from trp_lightning.memory import get_available_memory
from trp_lightning.processes import create_process_pool

type Row = dict[str, Any]  # "scores" and "errors" by metric, or else the network's "failure"
type ScoreRow = Callable[[str], tuple[str, Row]]  # returns the architecture and its row, and never raises

MIN_SECONDS_PER_WORKER = 1.0
MIN_SECONDS_TO_SPAWN = 15.0  # of all the work, since a spawned worker takes seconds to import PyTorch
FORKED_WORKER_BYTES = 2**28
SPAWNED_WORKER_BYTES = 2**30
KILLED_MESSAGE = (
    "A scoring process was killed, probably for lack of memory. Set OMP_NUM_THREADS=1 to use one."
)

logger = logging.getLogger(__name__)


def count_cores() -> int:
    """Return the number of cores that scoring may use. A sweep divides them through OMP_NUM_THREADS."""
    if multiprocessing.current_process().daemon:
        return 1
    thread_count = os.environ.get("OMP_NUM_THREADS", "")
    if thread_count.isdigit():
        return max(1, min(int(thread_count), joblib.cpu_count()))
    return joblib.cpu_count()


def score_in_workers(
    score_row: ScoreRow, archs: list[str], max_worker_count: int, seconds: float, memory_bytes: float
) -> Iterator[tuple[str, Row]]:
    """Yield ``score_row`` of each architecture, in any order.

    ``seconds`` and ``memory_bytes`` are the estimates for one network. They decide how many workers pay off.
    """
    total_seconds = seconds * len(archs)
    can_fork = _can_fork()
    worker_bytes = 1.25 * memory_bytes + (FORKED_WORKER_BYTES if can_fork else SPAWNED_WORKER_BYTES)
    limits = [total_seconds / MIN_SECONDS_PER_WORKER, get_available_memory() / worker_bytes, len(archs)]
    worker_count = int(min(max_worker_count, *limits))
    if worker_count > 1 and can_fork:
        return _score_forked(score_row, archs, worker_count)
    if worker_count > 1 and total_seconds >= MIN_SECONDS_TO_SPAWN:
        return _score_spawned(score_row, archs, worker_count)
    return map(score_row, archs)


def _can_fork() -> bool:
    """With a GPU, autograd keeps threads, and refuses to run in a child that is forked after they start."""
    return sys.platform == "linux" and not torch.accelerator.is_available()


def _score_forked(score_row: ScoreRow, archs: list[str], worker_count: int) -> Iterator[tuple[str, Row]]:
    """Forked workers start at once, and see the user's code and globals exactly as they are."""
    try:
        yield from DataLoader(
            archs,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=score_row,  # type: ignore[arg-type]
            num_workers=worker_count,
            multiprocessing_context="fork",
            generator=torch.Generator(),
            in_order=False,
        )
    except RuntimeError as error:
        raise InputError(KILLED_MESSAGE) from error


def _score_spawned(score_row: ScoreRow, archs: list[str], worker_count: int) -> Iterator[tuple[str, Row]]:
    """Spawned workers import the user's modules again, so they lack any global that was set at run time.

    So the first network is scored both here and in a worker. Unless the two agree, all are scored here.
    """
    with ExitStack() as stack:
        pickle_path = Path(stack.enter_context(TemporaryDirectory()), "score_row.pickle")
        executor = create_process_pool(worker_count, {"OMP_NUM_THREADS": "1"})
        stack.callback(executor.shutdown, kill_workers=True)
        try:
            pickle_path.write_bytes(cloudpickle.dumps(score_row))
            futures = [executor.submit(_call_score_row, pickle_path, arch) for arch in archs]
            _, expected_row = score_row(archs[0])
            _, worker_row = futures[0].result()
            _require_same_scores(worker_row, expected_row)
        except Exception as error:
            logger.warning("Scoring in one process, since a worker failed (%s).", describe_error(error))
        else:
            yield from _collect_rows(futures)
            return
    yield from map(score_row, archs)


def _collect_rows(futures: list[Future[tuple[str, Row]]]) -> Iterator[tuple[str, Row]]:
    try:
        for future in as_completed(futures):
            yield future.result()
    except TerminatedWorkerError as error:
        raise InputError(KILLED_MESSAGE) from error


def _call_score_row(pickle_path: Path, arch: str) -> tuple[str, Row]:
    return _load_score_row(pickle_path)(arch)


@cache  # once in each worker, since it may hold a pretrained network
def _load_score_row(pickle_path: Path) -> ScoreRow:
    return cloudpickle.loads(pickle_path.read_bytes())


def _require_same_scores(actual: Row, expected: Row) -> None:
    if actual.keys() != expected.keys():
        raise ValueError(actual.get("failure") or expected["failure"])
    for name, score in expected.get("scores", {}).items():
        if not np.isclose(actual["scores"][name], score, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise ValueError(f"{name}={actual['scores'][name]:g} in a worker, and {score:g} in this process")
