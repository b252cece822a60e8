"""The failure policy, which stops a run whose trials keep failing, and the warnings about a run's results."""

import logging
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from trp_lightning.errors import InputError, TrialTraceback
from trp_lightning.objectives import Objectives
from trp_lightning.study.contradiction import MIN_RESULT_COUNT, describe_contradiction
from trp_lightning.study.failures import FailureKind
from trp_lightning.study.naming import lacking
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import History, Trial


class FailureLimit(NamedTuple):
    """How many consecutive trials of one group of failure kinds stop a run."""

    before_first_success: int
    after_first_success: int


ERROR_LIMIT = FailureLimit(5, 10)
UNTRAINABLE_LIMIT = FailureLimit(10, 30)  # out of memory or diverged
INTERRUPTION_LIMIT = FailureLimit(6, 10)
MAX_FINAL_ERRORS = 3  # consecutive errors at the end of the budget, which are then not charged to it
MAX_INCOMPLETE_TRIALS = 5  # consecutive complete trials without some named result
EQUAL_RESULT_COUNT = 16  # from which results that are all equal get a warning
MAX_LISTED_TRIALS = 10

logger = logging.getLogger(__name__)


class Guards:
    """Checks one run: the trials since the study was opened, or since it last stopped with an error."""

    def __init__(self, trial_log: TrialLog, objectives: Objectives) -> None:
        self.log = trial_log
        self.objectives = objectives
        self._stored_trials = [trial for trial in trial_log.history.trials if trial.state == "complete"]
        self._first_new_trials: list[Trial] = []
        self._warned_pending_numbers: set[int] = set()
        self._has_warned_equal_results = False
        self._has_warned_spent_budget = False
        self.resume()

    def resume(self, trial_number: int | None = None) -> None:
        """Start a run at ``trial_number``, by default after the last trial."""
        self.log.resumed_at = len(self.log.history.trials[:trial_number])

    def check_results(self, is_spent: bool) -> None:
        """Raise if trials keep failing, or keep lacking a named result."""
        history = self.log.history
        ended = [trial for trial in history.trials if trial.worker and trial.state != "running"]
        self._check_failures(history, ended, is_spent)
        self._check_named_results([trial for trial in ended if trial.number >= history.resumed_at])
        if ended and history.results.count() >= EQUAL_RESULT_COUNT:
            self.warn_equal_results()

    def _check_failures(self, history: History, ended: list[Trial], is_spent: bool) -> None:
        streak = list(takewhile(lambda trial: trial.state not in ("complete", "stopped"), reversed(ended)))
        retried_archs = {trial.arch for trial in history.trials[: history.resumed_at]}
        counts = Counter(_get_failure_limit(trial) for trial in streak if trial.arch not in retried_archs)
        for limit, count in counts.items():
            if history.useful:
                is_over_limit = count >= limit.after_first_success
                is_wasted = is_spent and limit is ERROR_LIMIT and count >= MAX_FINAL_ERRORS
            else:
                is_over_limit = count >= limit.before_first_success
                is_wasted = is_spent
            if is_over_limit or is_wasted:
                self._stop(streak, count, limit)

    def _stop(self, streak: list[Trial], count: int, limit: FailureLimit) -> None:
        for trial in streak:
            if trial.state == "failed" and not trial.retry:
                self.log.update(replace(trial, retry=True))
        self.resume()
        last_trial = next(trial for trial in streak if _get_failure_limit(trial) is limit)
        outcome = "were interrupted" if limit is INTERRUPTION_LIMIT else "failed"
        raise InputError(
            f"{count} evaluations in a row {outcome}. "
            f"The last was {last_trial.arch}: {last_trial.cause or 'it was told as nan'}\n"
            "Fix the cause and resume: these trials are then retried."
        ) from TrialTraceback.from_text(last_trial.traceback)

    def _check_named_results(self, ended: list[Trial]) -> None:
        recent = [trial for trial in ended if trial.state == "complete"][-MAX_INCOMPLETE_TRIALS:]
        if len(recent) < MAX_INCOMPLETE_TRIALS:
            return
        for name in self.objectives.trained:
            if all(name in lacking(trial, self.objectives) for trial in recent):
                self.resume()
                raise InputError(
                    f"{len(recent)} trainings in a row gave no finite {name}. Return a dict that has it, and "
                    f"resume. Their other results are kept, and tell(arch, {{{name!r}: ...}}) completes one."
                )

    def warn_equal_results(self) -> None:
        """Warn once if there are several results and all are equal: a plateau, or a bug in the metric."""
        values = self.log.history.results.dropna()
        if len(values) > 1 and values.nunique() == 1 and not self._has_warned_equal_results:
            self._has_warned_equal_results = True
            logger.warning(
                "All %d results are %g, so the ranking does not depend on them yet. If that is unexpected, "
                "check how the result is computed.",
                len(values),
                values.iloc[0],
            )

    def warn_changed_scale(self, trial: Trial) -> None:
        """Warn if a resumed study's first results contradict stored ones, and no fingerprint tells why."""
        if trial.state != "complete" or len(self._first_new_trials) == MIN_RESULT_COUNT:
            return
        self._first_new_trials.append(trial)
        unverified = [
            stored for stored in self._stored_trials if not (stored.fingerprint and trial.fingerprint)
        ]
        if contradiction := describe_contradiction(unverified, self._first_new_trials, self.objectives):
            logger.warning(
                "The results may have changed scale: %s. All are stored and used. If they are not "
                "comparable, start a study with a new storage and earlier=[%r].",
                contradiction,
                self.log.name or "its saved file",
            )

    def warn_pending_trials(self) -> None:
        """Name the pending trials that an empty ``ask`` waits for, unless a warning has named them all."""
        pending = list(self.log.history.running.values())
        numbers = {trial.number for trial in pending}
        if numbers <= self._warned_pending_numbers:
            return
        self._warned_pending_numbers |= numbers
        names = [trial.arch for trial in pending]
        if len(names) > MAX_LISTED_TRIALS:
            names[MAX_LISTED_TRIALS:] = ["and the rest of study.pending"]
        logger.warning(
            "There is nothing to ask for until these pending trials are told: %s. If one is no longer "
            "training, train and tell it, or tell nan.",
            ", ".join(names),
        )

    def warn_spent_budget(self, evaluations: int) -> None:
        if not self._has_warned_spent_budget:
            self._has_warned_spent_budget = True
            logger.warning(
                "There is nothing to ask for: evaluations=%d is spent. Raise it to go on.", evaluations
            )


def _get_failure_limit(trial: Trial) -> FailureLimit:
    if trial.state == "interrupted":
        return INTERRUPTION_LIMIT
    if trial.failure in (FailureKind.OUT_OF_MEMORY, FailureKind.NON_FINITE):
        return UNTRAINABLE_LIMIT
    return ERROR_LIMIT
