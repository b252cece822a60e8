"""Keeps our own use of PyTorch and Lightning apart from the settings of the program around it."""

import gc
import logging
import multiprocessing
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from trp_lightning.errors import BrokenGPU, describe_error

_controller = cache(ThreadpoolController)  # finding the loaded libraries is slow, so do it once


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Gradients on, float32 and the CPU, whatever the caller has set."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.empty(0).device.type != "cpu":  # the context slows every operation down
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def single_threaded() -> Iterator[None]:
    """Torch's defaults on one thread: faster for small matrices, and the same result on any core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch_defaults(), _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def reproducible(seed: int) -> Iterator[None]:
    """``single_threaded`` with a seeded torch generator, leaving the caller's own as it was."""
    with single_threaded(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def start_method() -> str:
    """How ``multiprocessing`` would start a process. Asking it directly would make its default final."""
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


@contextmanager
def forking() -> Iterator[None]:
    """Fork a DataLoader's workers where Python would start them from a server, as it does on Linux.

    The server runs the user's script again, and cannot import a class of a notebook or of ``file.py:name``.
    """
    chosen = multiprocessing.get_start_method(allow_none=True)
    with ExitStack() as stack:
        if start_method() == "forkserver":
            stack.callback(multiprocessing.set_start_method, chosen, force=True)
            multiprocessing.set_start_method("fork", force=True)
        yield


def clear_gpu() -> None:
    """Give back the GPU memory of earlier work, so that the next training is not blamed for it.

    Raises:
        BrokenGPU: if that work has left CUDA unusable.
    """
    if not torch.cuda.is_initialized():
        return
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        raise BrokenGPU(
            f"An earlier error has left the GPU unusable in this process ({describe_error(error)}). "
            "Start the program again to resume, or train in workers, which are replaced after such an error."
        ) from error
    gc.collect()  # a module and its Trainer refer to each other
    torch.cuda.empty_cache()


def ignoring_signals(trainer: Any) -> Any:
    """The Trainer, which now leaves signals to the program.

    Lightning has no option for that. Its handler ends a job on the SIGTERM that submitit ignores, before
    submitit can requeue it.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None
    return trainer


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Lightning without its banners and tips."""
    loggers = [
        logging.getLogger(name)
        for name in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")
    ]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="(pytorch_)?lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
