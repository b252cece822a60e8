"""The kind of a failure follows from the exception's class and attributes, and is stored."""

import errno
import json
import os
import signal
import sqlite3
import subprocess
import sys

import pytest
import torch

from trp_lightning import Trial
from trp_lightning.study.failures import FailureKind, classify_exception


def catch_exception(function):
    with pytest.raises(Exception) as caught:
        function()
    return caught.value


def wrap_exception(cause):
    error = RuntimeError("the training failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize("error_type", [ValueError, RuntimeError, KeyError])
@pytest.mark.parametrize(
    "message", ["unexpected pos 3", "NCCL", "SIGTERM", "No space left", "out of memory", "nan", "it gave no"]
)
def test_classify_exception_ignores_message(error_type, message):
    assert classify_exception(error_type(message)) is FailureKind.EXCEPTION


@pytest.mark.parametrize(
    "error, expected",
    [
        (MemoryError(), "out_of_memory"),
        (wrap_exception(torch.OutOfMemoryError()), "out_of_memory"),
        (OSError(errno.ENOMEM, ""), "out_of_memory"),
        (FloatingPointError(), "non_finite"),
        (TimeoutError(), "exception"),
        (wrap_exception(FileNotFoundError(errno.ENOENT, "")), "exception"),
        (subprocess.CalledProcessError(1, "SIGTERM.sh"), "exception"),
        (subprocess.CalledProcessError(-signal.SIGTERM, "train.sh"), "interruption"),
        (wrap_exception(OSError(errno.ENOSPC, "")), "interruption"),
        (OSError("re-raised from a DataLoader worker"), "interruption"),
        (torch.distributed.DistBackendError(), "interruption"),
        (SystemExit(1), "interruption"),
    ],
    ids=repr,
)
def test_classify_exception_uses_class_and_attributes(error, expected):
    assert classify_exception(error) == expected


def test_classify_exception_recognizes_failed_cpu_allocation():
    assert classify_exception(catch_exception(lambda: torch.empty(10**17))) == "out_of_memory"


def test_classify_exception_recognizes_full_sqlite_database():
    connection = sqlite3.connect(":memory:")
    connection.execute("PRAGMA max_page_count = 1")
    full_error = catch_exception(lambda: connection.execute("CREATE TABLE metrics (value)"))
    syntax_error = catch_exception(lambda: connection.execute("disk is full"))
    connection.close()
    assert classify_exception(full_error) == "interruption"
    assert classify_exception(syntax_error) == "exception"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_classify_exception_recognizes_failed_torch_save(tmp_path):
    write_error = catch_exception(lambda: torch.save(torch.ones(10**5), "/dev/full"))
    (tmp_path / "weights.pt").write_bytes(b"PK\x03\x04 truncated")
    read_error = catch_exception(lambda: torch.load(tmp_path / "weights.pt"))
    assert classify_exception(write_error) == "interruption"
    assert classify_exception(read_error) == "exception"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_classify_exception_recognizes_killed_data_loader_worker():
    def kill_worker(batch):
        os.kill(os.getpid(), signal.SIGKILL)

    loader = torch.utils.data.DataLoader(
        [1], num_workers=1, collate_fn=kill_worker, multiprocessing_context="fork"
    )
    assert classify_exception(catch_exception(lambda: list(loader))) == "interruption"


def test_trial_json_round_trip_keeps_failure_and_traceback():
    trial = Trial("width=8", fingerprint="0a1b").finish_with_exception(catch_exception(lambda: {}["heads"]))
    restored = Trial.from_json(json.loads(json.dumps(trial.to_json())))
    assert restored.failure is FailureKind.EXCEPTION
    assert restored.fingerprint == "0a1b"
    assert '{}["heads"]' in restored.traceback


@pytest.mark.parametrize(
    "state, cause, expected",
    [
        ("interrupted", "its process was killed", "killed"),
        ("interrupted", "SystemExit: 1", "interruption"),
        ("failed", "", "non_finite"),
        ("failed", "it returned nan, not a finite number", "non_finite"),
        ("failed", "it returned None, not a finite number", "invalid_result"),
        ("failed", "it gave no loss, only size.", "missing_metric"),
        ("failed", "OutOfMemoryError: CUDA out of memory", "out_of_memory"),
        ("failed", "KeyError: 8", "exception"),
        ("stopped", "it then gave 0.5, which is not final", None),
    ],
)
def test_trial_from_json_migrates_format2_cause(state, cause, expected):
    assert Trial.from_json({"arch": "width=8", "state": state, "cause": cause}).failure == expected
