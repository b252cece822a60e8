"""Which version of the user's code gave each result, and what a study does when that code changes."""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

from trp_lightning.errors import InputError
from trp_lightning.files import digest
from trp_lightning.objectives import Objectives
from trp_lightning.study.contradiction import describe_contradiction
from trp_lightning.study.evaluator import Evaluator
from trp_lightning.study.failures import FailureKind
from trp_lightning.study.fingerprint import (
    MODULE_PREFIX,
    Components,
    compute_components,
    find_changed_components,
    find_explicit_components,
)
from trp_lightning.study.storage import TrialLog

# The study's attributes.
CODE_PREFIX = "code "  # before a fingerprint: its components
CONTRADICTION_PREFIX = "contradiction "  # before a fingerprint whose results have stopped the study once
STATE_VARIABLES = "state variables"  # the components that changed while the code ran

MAX_LISTED_CHANGES = 8

logger = logging.getLogger(__name__)


class StateRecorder:
    """Finds the variables that change while the user's code runs, such as counters and caches.

    They are run-time state, so later comparisons of code ignore them. As a context manager, it records them
    on exit.
    """

    def __init__(self, trial_log: TrialLog, inputs: Mapping[str, Any]) -> None:
        self._log = trial_log
        self._inputs = inputs
        self._initial_components = compute_components(inputs)
        self.has_recorded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.record_changes()

    def record_changes(self) -> None:
        """Store the names of the variables that have changed since this object was created."""
        self.has_recorded = True
        changed_names = find_changed_components(self._initial_components, compute_components(self._inputs))
        state_names = {name for name in changed_names if not name.startswith(MODULE_PREFIX)}
        if not state_names:
            return
        with suppress(InputError), self._log.transaction():  # the next write reports a storage error
            stored_names = set(self._log.attributes.get(STATE_VARIABLES, ()))
            if not state_names <= stored_names:
                self._log.set_attribute(STATE_VARIABLES, sorted(state_names | stored_names))


def get_evaluator_inputs(evaluator: Evaluator) -> dict[str, Any]:
    """Return what the fingerprint of a training covers. A table of results runs no code of the user's."""
    if evaluator.table is not None:
        return {}
    return {"evaluator": type(evaluator), **evaluator.get_fingerprint_inputs()}


class CodeVersion(NamedTuple):
    """The training code that ``optimize`` runs.

    Attributes:
        fingerprint: empty if no code of the user's runs.
        edited_fingerprints: the stored versions from which it differs by an edit of the user's. From the
            others it differs only in values that may change by themselves, such as a timestamp.
    """

    fingerprint: str = ""
    edited_fingerprints: frozenset[str] = frozenset()


class CodeVersions:
    """The versions of the training code in a storage, and the ``current`` one."""

    def __init__(self, trial_log: TrialLog, objectives: Objectives) -> None:
        self._log = trial_log
        self._objectives = objectives
        self.current = CodeVersion()

    @property
    def fingerprint(self) -> str:
        return self.current.fingerprint

    def register(self, evaluator: Evaluator) -> bool:
        """Make the evaluator's code the ``current`` version, and return whether it is another one.

        The trials that other versions could not finish are marked for a retry.
        """
        inputs = get_evaluator_inputs(evaluator)
        if not inputs:
            self.current = CodeVersion()
            return False
        components = compute_components(inputs)
        with self._log.transaction():
            fingerprint = self._find_or_add(components)
            if fingerprint == self.fingerprint:
                return False
            self.current = CodeVersion(fingerprint)
            if old_fingerprints := self._get_other_fingerprints():
                explicit_names = find_explicit_components(inputs)
                edited = {
                    old for old in old_fingerprints if explicit_names.intersection(self._list_changes(old))
                }
                self.current = CodeVersion(fingerprint, frozenset(edited))
                self._warn_changed_code()
                self._retry_failures()
        return True

    def check_results(self) -> None:
        """Report, once for each version, that its results contradict those of the other versions.

        Raises:
            InputError: if the user has edited the code. Without evidence of that, it logs a warning.
        """
        key = CONTRADICTION_PREFIX + self.fingerprint
        if not self.fingerprint or key in self._log.attributes:
            return
        trials = self._log.history.trials
        others = [trial for trial in trials if trial.fingerprint not in ("", self.fingerprint)]
        own = [trial for trial in trials if trial.fingerprint == self.fingerprint]
        contradiction = describe_contradiction(others, own, self._objectives)
        if not contradiction:
            return
        self._log.set_attribute(key, contradiction)
        last_fingerprint = others[-1].fingerprint
        message = (
            f"The training code has changed ({self._describe_change(last_fingerprint)}), and its results "
            f"contradict the stored ones: {contradiction}. All results are stored. If they are not "
            f"comparable, start a study with a new storage and earlier=[{self._log.name!r}]."
        )
        if last_fingerprint in self.current.edited_fingerprints:
            raise InputError(f"{message} To continue with all of them, resume the study.")
        logger.warning("%s", message)

    def _get_other_fingerprints(self) -> set[str]:
        return {trial.fingerprint for trial in self._log.history.trials} - {"", self.fingerprint}

    def _find_or_add(self, components: Components) -> str:
        attributes = self._log.attributes
        state_names = attributes.get(STATE_VARIABLES, ())
        newest_first = [
            self.fingerprint,
            *(trial.fingerprint for trial in reversed(self._log.history.trials)),
        ]
        for fingerprint in dict.fromkeys(newest_first):
            stored = attributes.get(CODE_PREFIX + fingerprint)
            if stored and not find_changed_components(stored, components, state_names):
                return fingerprint
        fingerprint = digest(components)[:8]
        self._log.set_attribute(CODE_PREFIX + fingerprint, components)
        return fingerprint

    def _warn_changed_code(self) -> None:
        trials = [trial for trial in self._log.history.useful if trial.fingerprint]
        last_trial = max(trials, key=lambda trial: trial.number, default=None)
        if last_trial is not None and last_trial.fingerprint != self.fingerprint:
            logger.warning(
                "The training code has changed since trial %d (%s). The stored results are still used, and "
                "study.trials shows the fingerprint of each. If they are not comparable with the new ones, "
                "start a study with a new storage and earlier=[%r].",
                last_trial.number,
                self._describe_change(last_trial.fingerprint),
                self._log.name,
            )

    def _retry_failures(self) -> None:
        """Without evidence of an edit, an architecture that has failed twice is not retried again."""
        history = self._log.history
        failure_counts = Counter(trial.arch for trial in history.trials if trial.state == "failed")
        failed_archs = set(history.failed)
        trials = [
            trial
            for trial in history.spent
            if trial.arch in failed_archs
            and trial.failure not in (None, FailureKind.NON_FINITE)
            and trial.fingerprint != self.fingerprint
            and (trial.fingerprint in self.current.edited_fingerprints or failure_counts[trial.arch] == 1)
        ]
        for trial in trials:
            self._log.update(replace(trial, retry=True))
        if trials:
            logger.warning("Retrying %d trials that failed under older training code.", len(trials))

    def _list_changes(self, old_fingerprint: str) -> list[str]:
        attributes = self._log.attributes
        return find_changed_components(
            attributes.get(CODE_PREFIX + old_fingerprint, {}),
            attributes.get(CODE_PREFIX + self.fingerprint, {}),
            attributes.get(STATE_VARIABLES, ()),
        )

    def _describe_change(self, old_fingerprint: str) -> str:
        names = self._list_changes(old_fingerprint)
        description = f"fingerprint={self.fingerprint}, previously {old_fingerprint}"
        if len(names) > MAX_LISTED_CHANGES:
            names[MAX_LISTED_CHANGES:] = ["..."]
        return f"{description}; changed: {', '.join(names)}" if names else description
