"""Keeps a folder's log and its ``evaluations.csv`` in agreement, whichever of them has changed."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from trp_lightning.errors import InputError
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import Trial

RETRIED_FAILURES = 5  # a run of format 1 that ends in this many failures was stopped by them

log = logging.getLogger(__name__)


def _is_synchronized(trial_log: TrialLog, normalize: Callable[[str], str]) -> bool:
    """Compare without the lock, so that reading creates no lock file and waits for no writer."""
    try:
        return trial_log.evaluations.is_synchronized(trial_log.history.trials, trial_log.spell, normalize)
    except InputError, OSError:  # it is raised again under the lock, unless a writer caused it
        return False


def reconcile(trial_log: TrialLog, normalize: Callable[[str], str]) -> None:
    """Take in the rows that were added or changed, and restore any that the file lacks.

    A log without a directory has no such file. A read-only log shows the rows, and changes neither file.
    """
    if not trial_log.folder or _is_synchronized(trial_log, normalize):
        return
    with trial_log.transaction():
        before, file = trial_log.history, trial_log.evaluations
        if not trial_log.is_read_only:
            file.remove_truncated_row(before.trials)
        typed, absent = file.compare(before.trials, trial_log.spell, normalize)
        running, added = dict(before.running), []
        for corrected, (arch, value, results, *_) in typed:
            if corrected:
                now = ", ".join(f"{each:g}" for each in [value, *results.values()])
                log.warning("The result of %s is now %s, as in %s.", arch, now, file.path)
            old = corrected or running.pop(arch, None)
            merged = (old.results if old else {}) | results
            kept = {name: each for name, each in merged.items() if math.isfinite(each)}
            trial = replace(old or Trial(arch), results=kept).ended(value)  # type: ignore[arg-type]
            if trial_log.is_read_only:
                trial_log.remember(
                    replace(trial, number=old.number if old else len(trial_log.history.trials))
                )
            elif old:
                trial_log.update(trial)
            else:
                added.append(trial_log.add(trial))
        if trial_log.is_read_only:
            return
        failures = list(takewhile(lambda trial: trial.state == "failed", reversed(added)))
        for trial in failures if len(failures) >= RETRIED_FAILURES and not before.trials else ():
            trial_log.update(replace(trial, retry=True))
        file.complete([trial for trial in trial_log.history.trials if trial.has_result], absent)
