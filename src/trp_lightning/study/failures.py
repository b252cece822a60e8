"""Why a trial failed or was interrupted: a typed kind, derived from the exception's class and attributes."""

import errno
import re
import signal
import sqlite3
import subprocess
import traceback
from enum import StrEnum, auto

import torch

DISK_ERRNOS = frozenset(
    {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ESTALE, errno.EIO, errno.EROFS, errno.ENOTCONN}
)
SQLITE_DISK_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
CUDA_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
CUDA_ECC_ERROR = 214  # cudaErrorECCUncorrectable
TERMINATION_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGHUP", "SIGINT", "SIGUSR1", "SIGUSR2", "SIGTERM")
    if hasattr(signal, name)
]


class FailureKind(StrEnum):
    """The first five are kinds of a ``failed`` trial, and the last two of an ``interrupted`` one."""

    EXCEPTION = auto()
    OUT_OF_MEMORY = auto()
    NON_FINITE = auto()  # the training diverged, or its value was told as nan
    INVALID_RESULT = auto()  # the function returned no number
    MISSING_METRIC = auto()  # it returned named results without the main one
    INTERRUPTION = auto()  # an I/O error, an exit or a signal
    KILLED = auto()  # the process ended without recording the trial


def classify_exception(error: BaseException) -> FailureKind:
    """Return the kind of failure of a training that raised ``error``."""
    chain = _list_exception_chain(error)
    if _is_out_of_memory(error):
        return FailureKind.OUT_OF_MEMORY
    if isinstance(error, SystemExit) or any(map(_is_environment_fault, chain)):
        return FailureKind.INTERRUPTION
    if isinstance(error, TimeoutError) and error.errno is None:  # the user's own limit on a training
        return FailureKind.EXCEPTION
    if isinstance(error, OSError):
        return FailureKind.INTERRUPTION
    if any(map(_is_out_of_memory, chain)):
        return FailureKind.OUT_OF_MEMORY
    if isinstance(error, FloatingPointError):
        return FailureKind.NON_FINITE
    return FailureKind.EXCEPTION


def _list_exception_chain(error: BaseException) -> list[BaseException]:
    chain = []
    current: BaseException | None = error
    while current is not None and current not in chain:
        chain.append(current)
        current = current.__cause__ or current.__context__
    return chain


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, torch.AcceleratorError):
        return getattr(error, "error_code", None) == CUDA_OUT_OF_MEMORY
    if type(error) is RuntimeError:  # PyTorch's CPU allocator has no exception class, and names itself
        return "DefaultCPUAllocator:" in str(error)
    return isinstance(error, MemoryError | torch.OutOfMemoryError)


def _is_environment_fault(error: BaseException) -> bool:
    """Whether the disk, the network, the hardware or a signal caused ``error``."""
    if isinstance(error, OSError):
        return error.errno in DISK_ERRNOS
    if isinstance(error, subprocess.CalledProcessError):  # a shell reports signal N as exit status 128 + N
        return any(error.returncode in (-number, 128 + number) for number in TERMINATION_SIGNALS)
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in SQLITE_DISK_CODES
    if isinstance(error, torch.AcceleratorError):
        return getattr(error, "error_code", None) == CUDA_ECC_ERROR
    if type(error) is RuntimeError:
        return _is_raised_by_torch_io(error)
    return isinstance(error, getattr(torch.distributed, "DistError", ()))


def _is_raised_by_torch_io(error: RuntimeError) -> bool:
    """PyTorch raises a plain RuntimeError when ``torch.save`` fails or a signal ends a DataLoader worker."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module_name = frames[-1].f_globals.get("__name__") if frames else None
    if module_name == "torch.serialization":
        return any(frame.f_code is torch.save.__code__ for frame in frames)
    return module_name == "torch.utils.data._utils.signal_handling"


def migrate_failure_kind(state: str, cause: str) -> FailureKind:
    """Return the kind of a trial of format 2, which stored only the ``cause`` text."""
    if state == "interrupted":
        return FailureKind.KILLED if cause == "its process was killed" else FailureKind.INTERRUPTION
    if cause.startswith("it gave no"):
        return FailureKind.MISSING_METRIC
    if re.search(r"out of memory|MemoryError|alloc|CU(DNN|BLAS)_STATUS|unable to find", cause, re.I):
        return FailureKind.OUT_OF_MEMORY
    if not cause or re.search(r"diverg|\bnan\b|\binf\b|non-?finite|FloatingPoint", cause, re.I):
        return FailureKind.NON_FINITE
    if cause.startswith("it returned"):
        return FailureKind.INVALID_RESULT
    return FailureKind.EXCEPTION
