"""Several workers on one study: an engine starts them, each runs the loop, and the dead are replaced."""

import logging
import os
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from traceback import format_exception
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
from tqdm import tqdm

from trp_lightning.errors import BrokenGPU, InputError, TrialTraceback, describe_error
from trp_lightning.study import loop
from trp_lightning.study.engines import Handle
from trp_lightning.study.evaluator import Evaluator
from trp_lightning.study.trial import Trial
from trp_lightning.urls import redact_text

if TYPE_CHECKING:
    from trp_lightning.study.study import Study

POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


class _WorkerError(NamedTuple):
    """An ``InputError`` in a form that keeps its cause when it is pickled."""

    message: str
    traceback: str = ""

    def create_exception(self) -> InputError:
        error = InputError(self.message)
        error.__cause__ = TrialTraceback.from_text(self.traceback)
        return error


@dataclass(frozen=True)
class Task:
    """One worker's job. It returns the error that ended it, if any, since engines wrap errors."""

    work: bytes  # the study, the evaluator and the loop's arguments
    path: tuple[str, ...]  # where the user's modules are
    folder: str
    team: str  # the name of the study's attribute that tells the workers to stop
    tag: str  # ends the worker's name
    waits: bool = False  # for other processes' trials, once it has nothing to do

    def __call__(self) -> _WorkerError | None:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        with suppress(OSError):
            os.chdir(self.folder)
        try:
            study, evaluator, goal, total, code_version = cloudpickle.loads(self.work)
        except Exception as error:
            return _WorkerError(f"A worker could not load the study or your code ({describe_error(error)}).")
        evaluator.is_placed = True
        study.worker.versions.current = code_version
        _publish_classes(object)
        try:
            _interrupt(study, self.tag)  # what it left when a scheduler requeued it
            study.worker.name += f":{self.tag}"
            loop.run(study, evaluator, goal, 1, total, self.waits, lambda: self.team in study.log.attributes)
        except BrokenGPU:  # so this worker is replaced, and the others go on
            raise
        except InputError as error:
            with suppress(InputError):
                study.log.set_attribute(self.team, "stop")
            return _WorkerError(str(error), _format_cause(error))
        except KeyboardInterrupt as error:  # which must not look like the user's own Ctrl-C
            raise RuntimeError("the worker was told to end") from error
        return None

    def checkpoint(self) -> Any:
        """submitit requeues a job that has this method, when its time is up or it is preempted."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def run(study: Study, evaluator: Evaluator, goal: str, total: int | None, workers: int, engine: Any) -> None:
    """As ``loop.run``. After an error, the trainings under way are finished before it is raised."""
    with study.log.transaction():
        study.worker.interrupt_idle()
        if not (workers := min(workers, loop.wanted(study, total))):
            return
    try:
        work = cloudpickle.dumps((study, evaluator, goal, total, study.worker.versions.current))
    except Exception as error:
        raise InputError(
            f"Your function cannot be sent to a worker ({describe_error(error)}). Open files, "
            "connections and locks inside it, and quote any annotation whose name is not imported."
        ) from error
    task = Task(work, tuple(sys.path), os.getcwd(), f"team {uuid.uuid4().hex[:8]}", "")  # noqa: PTH109
    team = _Team(study, task, engine.submit)
    with loop.sigterm_as_ctrl_c(), tqdm(desc="Evaluations", unit=" arch", leave=False, disable=None) as bar:
        try:
            team.work(workers, bar)
            is_ended = team.error or team.has_cancelled
            # Other processes have joined the storage. A worker would also wait for this process's trials.
            if study.pending and not study.worker.list_sibling_trials() and not is_ended:
                team.work(1, bar, waits=True)
        except BaseException as error:
            team.cancel(describe_error(error))
            raise
    if team.has_cancelled and not team.error and loop.wanted(study, total):
        raise InputError("The workers' jobs were cancelled. Run it again to resume.")
    if team.error:
        study.worker.guards.resume()
        raise team.error


class _Team:
    def __init__(self, study: Study, task: Task, submit: Callable) -> None:
        self.study, self.task, self.submit, self.has_cancelled = study, task, submit, False
        self.jobs: dict[str, Any] = {}  # by tag
        self.error: InputError | None = None

    def work(self, workers: int, bar: tqdm, waits: bool = False) -> None:
        self.task = replace(self.task, waits=waits)
        for _ in range(workers):
            self._start()
        while self.jobs:
            time.sleep(POLL_SECONDS)
            for tag in [tag for tag, job in self.jobs.items() if job.done()]:
                self._end(tag, self.jobs.pop(tag))
            bar.update(len(self.study.history.spent) - bar.n)

    def cancel(self, cause: str) -> None:
        for tag, job in self.jobs.items():
            with suppress(Exception):
                job.cancel()
                _interrupt(self.study, tag, cause)

    def _start(self) -> None:
        tag = uuid.uuid4().hex[:8]
        try:
            self.jobs[tag] = self.submit(replace(self.task, tag=tag))
        except RuntimeError as error:  # as when SLURM refuses the job
            raise InputError(f"Cannot start a worker: {str(error).strip()[:500]}") from error

    def _end(self, tag: str, job: Any) -> None:
        try:
            error, death = job.result(), None
        except Exception as raised:
            error, death = None, raised
        if isinstance(job, Handle):
            job.cancel()  # which frees its processes
        if error:
            self._stop(error.create_exception())
        elif death:
            self._replace(tag, job, death)

    def _replace(self, tag: str, job: Any, death: BaseException) -> None:
        is_cancelled = str(getattr(job, "state", "")).startswith("CANCELLED")
        for trial in _interrupt(self.study, tag, "its job was cancelled" if is_cancelled else None):
            log.warning("%s was interrupted: %s", trial.arch, trial.cause)
        self.has_cancelled |= is_cancelled
        if self.error or is_cancelled:
            return
        try:
            if not any(trial.worker.endswith(tag) for trial in self.study.history.trials):
                raise InputError(f"A worker ended before its first training ({describe_error(death)}).")
            self.study.worker.guards.check_results(is_spent=False)
            self._start()
        except InputError as error:
            self._stop(error)

    def _stop(self, error: InputError) -> None:
        self.error = self.error or error
        with suppress(InputError):
            self.study.log.set_attribute(self.task.team, "stop")


def _format_cause(error: InputError) -> str:
    if isinstance(error.__cause__, TrialTraceback):
        return str(error.__cause__)
    return redact_text("".join(format_exception(error.__cause__))) if error.__cause__ else ""


def _publish_classes(base: type) -> None:
    """Put the classes of the user's script where ``pickle`` looks for them, as for a checkpoint."""
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        if vars(kind).get("__module__") == "__main__":
            vars(sys.modules["__main__"]).setdefault(kind.__name__, kind)
        _publish_classes(kind)


def _interrupt(study: Study, tag: str, cause: str | None = None) -> list[Trial]:
    """Interrupt the running trials of the worker with ``tag``. Without a ``cause``, its process died."""
    with study.log.transaction():
        own = [trial for trial in study.history.running.values() if trial.worker.endswith(tag)]
        ended = [trial.interrupted(cause) if cause else trial.finish_as_killed() for trial in own]
        return [study.log.update(trial) for trial in ended]
