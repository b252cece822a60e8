"""The learning curves of a study's ended trials: as labels, and as grounds to stop a running one."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from trp_lightning.predictors.curves import CurveProcess, Standings, at_rungs, find_rungs
from trp_lightning.predictors.data import Observations
from trp_lightning.predictors.settings import Constants
from trp_lightning.runtime import single_threaded
from trp_lightning.samplers.pool import Pool
from trp_lightning.samplers.stopping import STOPPING, second_chance
from trp_lightning.study.trial import History, Trial

HUGE = 1e100  # some scripts report a diverged loss as the largest float, whose square overflows
MOST_STOPPED = 512  # that the predictor reads. Each says little, and its time grows with their cube


class PartialResults:
    """One row an architecture that has a result or was stopped.

    ``sign`` makes higher better. What was read of a curve ``before`` is not read again.
    """

    def __init__(
        self,
        history: History,
        steps: int | None,
        pool: Pool,
        sign: int,
        constants: Constants,
        before: PartialResults | None = None,
    ) -> None:
        self.pool, self.sign, self.constants = pool, sign, constants
        self._finished, self._count = _finished(history), len(history.useful)
        self.archs = pool.encodable(dict.fromkeys(trial.arch for trial in history.useful))
        complete_last = sorted(history.useful, key=lambda trial: trial.state == "complete")
        trials = {trial.arch: trial for trial in complete_last if trial.curve}
        self.trials = [trials.get(arch) or Trial(arch) for arch in self.archs]
        self.results = history.results.reindex(self.archs).to_numpy()
        finished = [trial for trial in self.trials if trial.state == "complete"]
        self.can_stop = len(finished) >= constants.finished_first
        # A study that was opened without ``steps`` still learns from what it stopped before.
        self.steps = steps or max(round(t.step / t.cost) for t in trials.values() if t.step)
        longest = max(finished or self.trials, key=lambda trial: len(trial.curve), default=Trial("")).curve
        self.rungs = find_rungs(self.steps, list(longest), constants.rung_shares)
        self._read: dict[int, tuple[Trial, np.ndarray]] = {}  # by number: a trial and its values at rungs
        if before and (before.steps, before.rungs) == (self.steps, self.rungs):
            self._read |= before._read

    def is_current(self, history: History) -> bool:
        """A few more stopped trainings change little."""
        count = sum(trial.state in ("complete", "stopped") for trial in history.trials)
        return self._finished == _finished(history) and count <= 1.25 * self._count

    @cached_property
    def best(self) -> float:
        """The best candidate's signed result; -inf if none has one."""
        results = pd.Series(self.results, self.archs).dropna()
        return max(self.sign * results[self.pool.eligible(results.index)], default=-np.inf)

    @cached_property
    def process(self) -> CurveProcess:
        early = np.array([self._at_rungs(trial) for trial in self.trials]).reshape(len(self.trials), -1)
        values = np.column_stack([early, self.sign * self.results.clip(-HUGE, HUGE)])
        shares = np.append(np.divide(self.rungs, self.steps), 1)
        return CurveProcess(Standings(values, shares, self.constants), self.pool.inputs_of(self.archs))

    @cached_property
    def _taught(self) -> np.ndarray:
        """The rows that the predictor reads: every result, and the furthest and latest of the stopped."""
        stopped = np.flatnonzero(np.isnan(self.results))
        order = np.argsort([self.trials[row].step or 0 for row in stopped], kind="stable")
        return np.setdiff1d(np.arange(len(self.archs)), stopped[order[:-MOST_STOPPED]])

    @property
    def labelled(self) -> list[str]:
        """The architectures of those rows."""
        return [self.archs[row] for row in self._taught]

    @property
    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's expected final standing, and its weight beside a result's 1."""
        return self.process.finals, 1 / (1 + self.constants.doubt_weight * (self.process.trusts**-2 - 1))

    def with_stopped(self, finished: Observations) -> Observations:
        """The observations of the finished architectures, as standings, and those of the stopped."""
        standings, weights = self.labels
        runs = None
        if finished.runs is not None:  # repeats keep their scatter, in the unit of standings
            places = np.flatnonzero(np.isfinite(self.results))
            runs = np.fromiter(standings[:, None], object)
            slope = standings[places].std() / (finished.values.std() or 1)
            for place, results in zip(places, finished.runs, strict=True):
                runs[place] = standings[place] + slope * (results - np.mean(results))
        return Observations(self.pool.rows_of(self.archs), standings, finished.seed, runs, weights)[
            self._taught
        ]

    def stops(self, trial: Trial, step: int, goal: str, to_beat: Callable[[], float]) -> bool:
        """Whether to stop a running trial that has just reported a step. It is judged on passing a rung.

        ``to_beat`` gives the signed result that it must exceed to be of use.
        """
        previous = max((earlier for earlier in trial.curve if earlier < step), default=-1)
        passed = [level for level, rung in enumerate(self.rungs) if previous < rung <= step]
        if not (self.can_stop and passed and np.isfinite(value := self._at_rungs(trial)[passed[-1]])):
            return False
        with single_threaded():
            values = self.process.standings.values
            if value == values[np.nanargmax(values[:, -1]), passed[-1]]:  # nothing yet tells it from the best
                return False
            return STOPPING[goal](
                self.process, value, passed[-1], self.pool.inputs_of([trial.arch]), to_beat()
            )

    def retake(self, stopped: list[str], proposal: str) -> str | None:
        """The one of the ``stopped`` architectures that is a better buy than a new ``proposal``, if any."""
        worths = second_chance(self.process, self.pool.inputs_of([proposal]), self.best)
        worths[~pd.Index(self.archs).isin(stopped)] = 0
        return self.archs[worths.argmax()] if worths.max() > 0 else None

    def _at_rungs(self, trial: Trial) -> np.ndarray:
        if self._read.get(trial.number, [None])[0] is not trial:
            curve = trial.curve
            if curve and trial.state == "complete":  # one that ended itself stays where it ended
                curve = {self.steps: trial.value} | curve
            values = at_rungs(curve, self.rungs, self.constants.window).clip(-HUGE, HUGE)
            self._read[trial.number] = trial, self.sign * values
        return self._read[trial.number][1]


def _finished(history: History) -> list[tuple[str, float]]:
    return [(trial.arch, trial.value) for trial in history.trials if trial.state == "complete"]
