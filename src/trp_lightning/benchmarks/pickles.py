"""Loads the benchmark owners' pickles without letting them run code."""

import bz2
import io
import os
import pickle
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from tqdm import tqdm

from trp_lightning.errors import InputError

MAX_RECORD_BYTES = 20_000_000  # a NATS-Bench record unpacks to about 330 kB
PROGRESS_SECONDS = 0.5

_scalar = np.float64().__reduce__()[0]
_ALLOWED: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "__builtin__.set": set,  # these two are how protocol 2 writes a set and bytes
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray.scalar": _scalar,  # its name before NumPy 2
    "numpy._core.multiarray.scalar": _scalar,
}
_NUMBER_TYPES = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise InputError(f"it refers to {module}.{name}, which is not plain data and was not run")
        return _ALLOWED[f"{module}.{name}"]


def load_pbz2(path: Path) -> Any:
    try:
        with bz2.open(path) as file:
            content = file.read(MAX_RECORD_BYTES + 1)
    except (OSError, EOFError) as error:
        raise InputError(f"{path.name} is damaged ({error}). Unpack the archive again") from error
    if len(content) > MAX_RECORD_BYTES:
        raise InputError(f"{path.name} unpacks to more than {MAX_RECORD_BYTES:,} bytes")
    return _RestrictedUnpickler(io.BytesIO(content)).load()


@contextmanager
def _with_progress(path: Path) -> Iterator[BinaryIO]:
    """An unpickler reports nothing, so a thread watches how far it has read."""
    bar = tqdm(
        desc=f"Reading {path.name}",
        total=path.stat().st_size,
        unit="B",
        unit_scale=True,
        disable=None,
        leave=False,
    )
    is_done = threading.Event()

    def watch() -> None:
        while not is_done.wait(PROGRESS_SECONDS):
            bar.update(os.lseek(file.fileno(), 0, os.SEEK_CUR) - bar.n)

    with path.open("rb") as file, bar, ThreadPoolExecutor(1) as watcher:
        watcher.submit(watch)
        try:
            yield file
        finally:
            is_done.set()


def load_pth(path: Path) -> Any:
    """What ``torch.save`` wrote, as a zip or in the format before PyTorch 1.6."""
    allowed: list[Any] = [*_NUMBER_TYPES, *((x, name) for name, x in _ALLOWED.items() if "numpy" in name)]
    try:
        with torch.serialization.safe_globals(allowed), _with_progress(path) as file:
            if zipfile.is_zipfile(path):
                return torch.load(file, map_location="cpu", weights_only=True)
            # Torch has no safe loader for the older format, in which three short pickles precede the data.
            return [_RestrictedUnpickler(file).load() for _ in range(4)][-1]
    except Exception as error:  # torch has no one error for a bad file, and advises loading it unsafely
        raise InputError(
            "it is damaged, or holds more than plain data, which was not run. Download it again"
        ) from error
