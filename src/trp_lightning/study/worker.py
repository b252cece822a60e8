"""One process's share of a study: it claims trials and ends them, and takes over those of the dead."""

import gc
import logging
import time
from contextlib import suppress
from dataclasses import replace
from weakref import WeakSet

from trp_lightning.errors import InputError
from trp_lightning.objectives import Objectives
from trp_lightning.study import naming
from trp_lightning.study.code_versions import CodeVersions
from trp_lightning.study.guards import Guards
from trp_lightning.study.liveness import WorkerLease
from trp_lightning.study.measuring import RESERVED, Measures
from trp_lightning.study.reporting import Reports, Rule
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import History, Trial

optimizing: set[str] = set()  # the workers of this process that are inside ``optimize``
_live_workers: WeakSet[Worker] = WeakSet()

logger = logging.getLogger(__name__)


class Worker:
    """One study object in one process."""

    def __init__(self, log: TrialLog, objectives: Objectives, measure: dict, steps: int | None) -> None:
        self.log = log
        self.lease = WorkerLease(log)
        self.objectives = objectives
        self.guards = Guards(log, objectives)
        self._unknown_names = set[str]()
        self.reports = Reports(log, steps)
        self.measures = Measures(measure, objectives, log)
        self.versions = CodeVersions(log, objectives)
        _live_workers.add(self)

    @property
    def name(self) -> str:
        return self.lease.name

    @name.setter
    def name(self, name: str) -> None:
        self.lease.name = name

    def claim(self, archs: list[str], fingerprint: str = "") -> list[Trial]:
        """Store proposals as this worker's running trials."""
        with self.log.transaction():
            self.log.reserve_room()
            self.lease.acquire()
            trials = [
                Trial(arch, worker=self.name, started=time.time(), fingerprint=fingerprint) for arch in archs
            ]
            return self.log.add_batch(trials)

    def record(self, trial: Trial) -> Trial:
        """Store a trial that has ended, and return it as stored."""
        trial = naming.settled(trial, self.objectives, self._unknown_names)
        # ``end`` raises the error again.
        with suppress(InputError), self.log.keep_result_in_errors(trial), self.log.transaction():
            last = self.log.history.latest.get(trial.arch)
            if last and (whole := naming.completed(last, trial, self.objectives)):
                return self.log.amend(last, whole)
            trial = self._as_ended(trial)
        self.log.end(trial)
        if lacking := naming.lacking(trial, self.objectives):
            logger.warning(
                "%s has no finite %s, so it cannot be recommended. The rest is kept. To add it: %s",
                *(trial.arch, " or ".join(lacking), f"tell(arch, {{{lacking[0]!r}: ...}})"),
            )
        return trial

    def _as_ended(self, trial: Trial) -> Trial:
        """With what the log knows of its training: when it began, and what it reported."""
        history = self.log.history
        begun = history.running.get(trial.arch) or (history.trials[trial.number] if trial.worker else None)
        if (
            begun is None
            and (last := history.latest.get(trial.arch))
            and self.reports.is_of(last, trial.value)
        ):
            begun = last
        if begun and not trial.worker:
            trial = replace(
                trial, worker=self.name, started=begun.started, seconds=time.time() - begun.started
            )
        if begun:
            trial = replace(trial, fingerprint=begun.fingerprint)
        return trial if begun is None or begun.step is None else self.reports.closed(begun, trial)

    def report(self, arch: str, value: float, step: int, stops: Rule) -> bool:
        """Store a result on the way. Whoever reports a training answers for it, asked for or not."""
        with self.log.transaction():
            trial = self.log.running(arch) or self.log.history.latest.get(arch)
            if trial and self.reports.is_late(trial, step):
                return False
            if trial is None or not (trial.state == "running" or self.reports.goes_on(trial, value, step)):
                (trial,) = self.claim([arch])
            elif trial.state == "running" and trial.worker != self.name:
                self.claim([])
                trial = self.log.update(replace(trial, worker=self.name))
            return self.reports.add(trial, value, step, stops, will_return=self.name in optimizing)

    def read(self) -> History:
        """The history, once the trials of dead workers are marked as interrupted."""
        with self.log.transaction():
            for trial in self.log.history.running.values():
                if trial.worker not in ("", self.name) and not self.lease.is_alive(trial.worker):
                    self.log.update(trial.finish_as_killed())
            return self.log.history

    def interrupt_idle(self, cause: str = "it was never told") -> list[Trial]:
        """Interrupt the running trials of this worker, of none, and of this process's deleted studies."""
        with self.log.transaction():
            if self.list_sibling_trials():
                gc.collect()  # a deleted study may be part of a reference cycle
            other_names = {worker.name for worker in _live_workers} - {self.name}
            return [
                self.log.update(trial.interrupted(cause))
                for trial in self.log.history.running.values()
                if trial.worker == ""
                or (self.lease.is_in_this_process(trial.worker) and trial.worker not in other_names)
            ]

    def list_sibling_trials(self) -> list[Trial]:
        """Return the pending trials that other studies in this process got from ``ask``."""
        return [
            trial
            for trial in self.log.history.running.values()
            if self.lease.is_in_this_process(trial.worker) and trial.worker not in {self.name, *optimizing}
        ]

    def has_trials_to_await(self) -> bool:
        """Waiting for a sibling's trials could block the thread that is to tell them."""
        return len(self.log.history.running) > len(self.list_sibling_trials())

    def reserve(self, archs: list[str]) -> list[str]:
        """Say that this worker is about to measure these and no others. Returns what other workers are."""
        with self.log.transaction():
            held = self.measures.reserved(self.lease.is_alive)
            others = {arch: holder for arch, holder in held.items() if holder[0] != self.name}
            if self.log.location and (archs or others != held):
                self.lease.acquire()
                self.log.set_attribute(RESERVED, others | {arch: [self.name] for arch in archs})
        return list(others)
