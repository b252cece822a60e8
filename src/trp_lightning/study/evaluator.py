"""The only door through which labels reach a study's loop, and the evaluator of a user's function."""

import gc
import math
import reprlib
import signal
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from torch.nn.modules.module import Module, register_module_parameter_registration_hook

from trp_lightning import plugins
from trp_lightning.benchmarks.table import Table
from trp_lightning.errors import InputError, Misuse
from trp_lightning.runtime import clear_gpu, forking
from trp_lightning.spaces.reads import build_hook
from trp_lightning.study.build_tracing import BuildTracer
from trp_lightning.study.failures import FailureKind
from trp_lightning.study.trial import Trial, as_number, is_number


class Evaluator(ABC):
    """Trains architectures, or looks their results up."""

    source: str  # where the labels come from, for result.json
    direction: str | None = None  # None when the user must say
    table: Table | None = None  # the ground truth, if the labels are only looked up
    devices: Sequence[Any] = ()  # where it trains. With several, a study starts a worker on each
    steps: int | None = None  # of a training that reports, and may be stopped early
    is_placed = False  # in a worker, which has only the device that it was given

    @abstractmethod
    def evaluate(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Yield each trial as soon as it has ``ended`` or is ``interrupted``, in any order.

        One with named results is ``giving`` them too.
        """

    def get_fingerprint_inputs(self) -> Mapping[str, Any]:
        """Return, by name, the code and settings that determine the results.

        Leave out what a resume may change without changing a result, such as devices and output paths.
        """
        return {name: value for name, value in vars(self).items() if name not in ("devices", "is_placed")}

    def tidy(self, study: Any) -> None:  # noqa: B027
        """Called after each result is stored, and at the end."""


class FunctionEvaluator(Evaluator):
    """Calls ``function(arch)``, or ``function(arch, trial=trial)`` if its signature names ``trial``."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        name = name or getattr(function, "__qualname__", None) or reprlib.repr(function)
        self.function, self.source = function, f"the function {name}"
        try:
            signature = plugins.signature(function)
            self.takes_trial = "trial" in list(signature.parameters)[1:]
            signature.bind("arch", **{"trial": None} if self.takes_trial else {})
        except TypeError as error:
            raise InputError(
                f"{name} must take one argument, the architecture's string ({error})."
            ) from error

    def get_fingerprint_inputs(self) -> Mapping[str, Any]:
        return {"function": self.function}

    def evaluate(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        for trial in trials:
            clear_gpu()
            start = time.perf_counter()
            tracer = BuildTracer(trial.arch, FunctionEvaluator._evaluate.__code__)
            with _release_modules(), build_hook.set(tracer.record_build):
                finished = self._evaluate(trial)
                seconds = time.perf_counter() - start
            yield replace(finished, seconds=seconds, is_build_only=tracer.is_build_only)

    def _evaluate(self, trial: Trial) -> Trial:
        on_ctrl_c, reported = signal.getsignal(signal.SIGINT), deque[float](maxlen=1)
        misuse: list[InputError] = []

        def report(value: float, step: int) -> bool:
            reported.append(value)
            try:
                return trial.report(value, step)
            except InputError as error:  # a mistake in the call, or the storage's fault
                misuse.append(error)
                raise

        try:
            with forking():
                result = self.function(
                    trial.arch, **{"trial": replace(trial, reporter=report)} if self.takes_trial else {}
                )
            result = reported[-1] if result is None and reported else result
        except (Exception, SystemExit) as error:
            if error in misuse or isinstance(error, Misuse) or _is_from_scheduler(error):
                raise
            if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
                signal.signal(signal.SIGINT, on_ctrl_c)  # the user's Lightning Trainer has made it an exit
                raise KeyboardInterrupt from None
            return trial.finish_with_exception(error)
        if isinstance(result, Mapping) and result:
            return trial.ended(as_number(reported[-1]) if reported else math.nan).giving(result)
        failure = FailureKind.NON_FINITE if is_number(result) else FailureKind.INVALID_RESULT
        cause = f"it returned {reprlib.repr(result)}, not a finite number"
        return trial.ended(as_number(result), cause, failure)


@contextmanager
def _release_modules() -> Iterator[None]:
    """Collect garbage if modules outlive the block: a module and its Trainer form a reference cycle."""
    modules: WeakValueDictionary[int, Module] = WeakValueDictionary()

    def track_module(module: Module, name: str, parameter: object) -> None:
        modules[id(module)] = module

    with register_module_parameter_registration_hook(track_module):
        yield
    if modules:
        gc.collect()


def _is_from_scheduler(error: BaseException) -> bool:
    """Whether a handler of SIGUSR1 or SIGUSR2 raised it, as submitit's does once it has requeued a job."""
    numbers = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in numbers}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
