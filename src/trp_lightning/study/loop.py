"""The one loop: ask, evaluate, tell. Python, the command line and the experiments all run it."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tqdm import tqdm

from trp_lightning.errors import InputError, describe_error
from trp_lightning.study.code_versions import StateRecorder, get_evaluator_inputs
from trp_lightning.study.evaluator import Evaluator
from trp_lightning.study.measuring import SPARE
from trp_lightning.study.trial import History, Trial
from trp_lightning.study.worker import Worker, optimizing

if TYPE_CHECKING:
    from trp_lightning.study.study import Study

OPTIMIZING = "TRP_OPTIMIZING_PID"  # tells a process that DDP has started from inside a training
POLL_SECONDS = 1.0  # while only other workers' trials are left

log = logging.getLogger(__name__)
_terminated = threading.Event()


def round_size(goal: str, paid: int) -> int:
    """Rounds grow with the labels, so that a large budget takes few of them."""
    return max({"search": 1, "rank": 4, "top": 10_000}[goal], paid // 16)


def claim(study: Study, goal: str, count_of: Callable[[History], int], fingerprint: str = "") -> list[Trial]:
    """Propose as many as ``count_of`` says, and store them as running."""
    if study.measure:
        return _claim_measured(study, goal, count_of, fingerprint)
    with study.log.transaction():
        history = study.worker.read()
        return study.worker.claim(study.surrogate.propose(history, goal, count_of(history)), fingerprint)


def _claim_measured(
    study: Study, goal: str, count_of: Callable[[History], int], fingerprint: str
) -> list[Trial]:
    """A few more are proposed, and measured outside the lock. The choice is among those that fit."""
    surrogate, worker, measures, has_enough = study.surrogate, study.worker, study.worker.measures, False
    is_compared = study.objectives.directions.keys() & study.measure  # then the first may not stay the best
    study.measure_trained()
    while True:
        with study.log.transaction():
            history, elsewhere = worker.read(), worker.reserve([])
            count, ready = count_of(history), surrogate.measured_within(history)
            left = measures.allowance(history, count, study.planned(), not ready) - len(elsewhere)
            left = 0 if not count or (has_enough and ready) else max(left, 0)
            size = min(count + SPARE, left) or count
            archs = surrogate.propose(history, goal, size, not left, [a for a in elsewhere if a not in ready])
            if archs and not measures.lacking(history, archs[:count]):
                return worker.claim(archs[:count], fingerprint)
            if not (archs or (count and elsewhere)):
                if count and not history.latest:
                    raise _none_within(study, history)
                return []
            worker.reserve(measures.lacking(history, archs))
        try:
            has_enough = measures.take(archs, math.inf if is_compared else count) >= min(
                count, len(archs) or 1
            )
        finally:
            worker.reserve([])
        time.sleep(0 if archs else POLL_SECONDS / 4)


def _none_within(study: Study, history: History) -> InputError:
    known = study.surrogate.outlook(history).known
    why = study.objectives.none_within(known.loc[study.pool.eligible(known.index)], "measured")
    return InputError(why + " Run it again to measure more." * bool(study.surrogate.n_untrained(history)))


def wanted(study: Study, total: int | None) -> int:
    """The most trainings that are still to end, by the study's own rule or to reach a ``total``."""
    if total is not None:
        return max(0, math.floor(total - study.cost))
    return 0 if study.is_done() else study.remaining()


def run(
    study: Study,
    evaluator: Evaluator,
    goal: str,
    batch: int | None,
    total: int | None,
    waits: bool = True,
    is_halted: Callable[[], bool] = lambda: False,
) -> None:
    """Until no more is ``wanted``. Unless it ``waits``, it also ends when the rest is in other hands."""
    worker = study.worker

    def check_results() -> None:
        if evaluator.table is None:  # a table's failures and ties are facts, and cost nothing
            worker.guards.check_results(is_spent=study.remaining() == 0)

    def equipped(trial: Trial) -> Trial:
        params, folder = study.params(trial.arch), study.log.folder_of(trial.arch)
        reporter = partial(study.report, trial.arch, goal=goal)
        trial = replace(trial, names=study.objectives.trained, direction=study.direction)
        return replace(trial, params=params, steps=study.steps, folder=folder, reporter=reporter)

    def count_of(history: History) -> int:
        # A retry may kill the process, and must take no other with it.
        size = 1 if study.surrogate.retries(history) else batch or round_size(goal, len(history.spent))
        return 0 if is_halted() else max(0, min(size, wanted(study, total) - len(history.running)))

    bar = tqdm(desc="Evaluations", unit=" arch", leave=False, disable=None if waits else True, delay=1)
    state_recorder = StateRecorder(study.log, get_evaluator_inputs(evaluator))
    with _running(worker), bar, state_recorder:
        while True:
            with study.log.transaction():
                check_results()
                worker.versions.check_results()
                bar.n = len(worker.read().spent)
                if total is not None and not wanted(study, total):
                    return
            trials = claim(study, goal, count_of, worker.versions.fingerprint)
            for trial in evaluator.evaluate(list(map(equipped, trials))):
                if _terminated.is_set():  # the training caught it, so its result may be of half a training
                    raise KeyboardInterrupt("SIGTERM")
                trial = worker.record(trial)
                worker.guards.warn_changed_scale(trial)
                if not state_recorder.has_recorded:  # in case the process is killed later
                    state_recorder.record_changes()
                if trial.state in ("failed", "interrupted"):
                    _log_failure(trial)
                    check_results()
                study.log.reserve_room()
                evaluator.tidy(study)
                bar.update(trial.state != "interrupted")
            if not trials and not worker.interrupt_idle():
                if not (waits and worker.has_trials_to_await()) or is_halted():
                    return
                bar.set_postfix_str("waiting for other workers")
                time.sleep(POLL_SECONDS)


def _log_failure(trial: Trial) -> None:
    outcome = "failed" if trial.state == "failed" else "was interrupted"
    details = f"{trial.cause}\n{trial.traceback}".strip()
    log.warning("%s %s: %s", trial.arch, outcome, details)


@contextmanager
def _running(worker: Worker) -> Iterator[None]:
    """Take over the asks that nobody will tell. However the loop ends, it leaves no trial running."""
    if os.environ.get("LOCAL_RANK", "0") != "0" and os.environ.get(OPTIMIZING) == str(os.getppid()):
        raise InputError(
            "Your Trainer has started this program again, to share one training among GPUs. Give it "
            "devices=1, and ask the study for several workers."
        )
    worker.interrupt_idle()
    optimizing.add(worker.name)
    os.environ[OPTIMIZING] = str(os.getpid())
    try:
        with sigterm_as_ctrl_c():
            yield
    except BaseException as error:
        with suppress(InputError):
            worker.interrupt_idle(describe_error(error))
            worker.guards.resume()
        raise
    finally:
        optimizing.discard(worker.name)


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Let a scheduler's signal end the program in good order. A launcher's own handler is left in place."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM):
        yield
        return
    pid = os.getpid()

    def stop(number: int, frame: object) -> None:
        if os.getpid() != pid:  # a forked child, such as a data loader's, ends as it would have
            os._exit(128 + number)
        _terminated.set()
        raise KeyboardInterrupt("SIGTERM")

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _terminated.clear()
