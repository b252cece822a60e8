"""The results that a training reports on its way, and what becomes of its trial."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import History, Trial
from trp_lightning.tables.runs import NEARLY_ALL

MAX_REPORTS = 10_000  # that are kept of one training

type Rule = Callable[[History, Trial, int], bool]  # whether to stop a trial that has just reported a step

log = logging.getLogger(__name__)


class Reports:
    """For trainings of ``steps``. Without those, reports are only recorded."""

    def __init__(self, trial_log: TrialLog, steps: int | None) -> None:
        self.log, self.steps = trial_log, steps

    def add(self, trial: Trial, value: float, step: int, stops: Rule, will_return: bool) -> bool:
        """Store one report, and return whether the trial has ended.

        A training that ``will_return`` to the study's own loop is stored once more then, with its seconds.
        """
        gap = step - (trial.step or 0)
        trial = replace(trial, step=max(step, trial.step or 0))
        if trial.state != "running":  # it goes on although it was ended
            self.log.update(replace(trial, cost=self._share(trial)))
            return True
        if math.isfinite(value):
            if 0 < gap < (self.steps or 0) // MAX_REPORTS or len(trial.curve) > 2 * MAX_REPORTS:
                return False
            trial = self.log.report(trial, step, value)
            if self._share(trial) >= NEARLY_ALL or not stops(self.log.history, trial, step):
                return False
            trial = replace(trial, state="stopped")
        elif self.steps:
            trial = trial.ended(math.nan, f"it diverged: its result at step {step} is {value}")
        else:
            return False
        trial = replace(trial, cost=self._share(trial), seconds=time.time() - trial.started)
        if will_return and trial.state == "stopped":
            self.log.update(trial, is_final=False)
        else:
            self.log.end(trial)
        return True

    def goes_on(self, trial: Trial, value: float, step: int) -> bool:
        """Whether a report continues a training that was ended, and does not begin a new one."""
        is_ended = trial.state == "stopped" or (trial.state == "failed" and not math.isfinite(value))
        return bool(self.steps) and is_ended and trial.step is not None and step >= trial.step

    def is_late(self, trial: Trial, step: int) -> bool:
        """Whether a last report comes after the result of its training."""
        return trial.state == "complete" and step >= max(
            NEARLY_ALL * (self.steps or 0) - 1, trial.step or 1, 2
        )

    def is_of(self, trial: Trial, value: float) -> bool:
        """Whether a value that is told belongs to a training that was ended, and not to a new one.

        It does if it lies within a quarter of the way from the reports to where finished trainings went.
        """
        if not self.goes_on(trial, math.nan, step := trial.step or 0):
            return False
        if not math.isfinite(value) or (trial.state == "stopped" and step > max(trial.curve, default=-1)):
            return True
        finished = [t for t in self.log.history.useful if t.state == "complete" and t.curve]
        rises = [t.value - np.interp(step, *np.array(sorted(t.curve.items())).T) for t in finished]
        distance = min((abs(value - reported) for reported in trial.curve.values()), default=math.inf)
        if distance <= 1e-6 * abs(value):
            return True
        if is_near := bool(distance < abs(np.median(rises or [0])) / 4):
            log.warning(
                "%s ended at step %d, so %g is not taken as final. If it is, report step %d first.",
                *(trial.arch, step, value, self.steps),
            )
        return is_near

    def closed(self, reported: Trial, result: Trial) -> Trial:
        """A trial that has ``reported`` some steps, now that its training has ended with a ``result``."""
        share = self._share(reported)
        has_finished = reported.state == "stopped" and result.state == "complete" and share >= NEARLY_ALL
        if reported.state != "running" and not has_finished:
            is_new = result.state == "complete" and result.value not in reported.curve.values()
            cause = f"it then gave {result.value}, which is not final" if is_new else ""
            return replace(
                reported,
                seconds=result.seconds,
                cause=reported.cause or cause,
                is_build_only=result.is_build_only,
            )
        # One that ends itself costs less, unless trainings simply report no later step than that.
        complete = [trial for trial in self.log.history.useful if trial.state == "complete" and trial.curve]
        longest = max(complete, key=_step, default=reported)
        share /= self._share(longest) if longest.step else share
        cost = share if share < NEARLY_ALL else 1.0
        return replace(result, number=reported.number, curve=reported.curve, step=reported.step, cost=cost)

    def _share(self, trial: Trial) -> float:
        """Of a full training. Steps count from 0 if it has reported 0, and none has reported ``steps``."""
        if not self.steps:
            return 1.0
        from_zero = 0 in trial.curve and all(other.step != self.steps for other in self.log.history.trials)
        return min(max(_step(trial) + from_zero, 1) / self.steps, 1.0)


def _step(trial: Trial) -> int:
    return trial.step or 0
