"""The results that need no training: how they are taken and stored, and how many a study may take."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from trp_lightning import plugins
from trp_lightning.errors import InputError, describe_error
from trp_lightning.objectives import Objectives
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.latency import DEVICES, Latency
from trp_lightning.study.code_versions import STATE_VARIABLES, StateRecorder
from trp_lightning.study.fingerprint import Components, compute_components, find_changed_components
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import History, Measurements, as_number

USUAL, MOST = 8, 10  # measured architectures a training: while some are within the limits, and at all
RESERVED = "measuring"  # the attribute that says who is measuring what
SPARE = 4  # proposals that are ready for when one breaks a limit
BORROWED = 10  # trainings to come, whose measurements may be taken while none is within the limits
PATIENCE = (5, 30)  # failed measurements in a row, before the first success and after it
# After a measure's code has changed, stored measurements are taken again.
MAX_EXACT_CHECKS = 16  # architectures, while the measure reproduces their values exactly
NOISY_CHECKS = 3  # architectures of a noisy measure
REPEAT_COUNT = 3  # measurements of an architecture whose first value differs
NOISY_TOLERANCE = 0.2  # relative difference that is never evidence against a noisy measure

log = logging.getLogger(__name__)


def functions_of(measure: Any, space: SearchSpace) -> dict[str, Any]:
    """A device's name stands for its ``Latency``. None is a function that a saved study has lost."""
    if not isinstance(measure, Mapping | None):
        raise InputError(
            f"measure must give a function by name, as in {{'latency': f}}, not {measure!r:.80}."
        )
    functions = dict(measure or {})
    for name, each in functions.items():
        if isinstance(each, str):
            functions[name] = (
                Latency(space, each) if DEVICES.fullmatch(each) else plugins.import_callable(each)
            )
        elif not (each is None or callable(each)):
            raise InputError(f"The measure of {name} must be a function or a device, not {each!r:.80}.")
    return functions


def fingerprint(function: Callable) -> Components:
    """Return the digests of a measure's code and of the values that it uses."""
    return compute_components({"measure": function})


def require_same_measures(
    functions: Mapping[str, Any],
    settings: Mapping[str, Any] | None,
    stored: Measurements,
    storage: object,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    """Refuse a measure that has changed since the ``settings`` and contradicts the ``stored`` values.

    ``attributes`` are the study's, which name the run-time state that is no change.
    """
    fingerprints = (settings or {}).get("fingerprints", {})
    state_names = (attributes or {}).get(STATE_VARIABLES, ())
    for name, function in functions.items():
        values = {arch: known[name] for arch, known in stored.items() if name in known}
        if function is None or not values:
            continue
        old = fingerprints.get(name)  # format 2 has one digest of the file, which cannot be compared
        if isinstance(old, dict) and not find_changed_components(old, fingerprint(function), state_names):
            continue
        try:
            contradiction = _find_contradiction(function, values)
        except Exception as error:  # the device may be away, which matters only for a new measurement
            log.warning(
                "The measure of %s has changed, and checking its stored values failed (%s). If they no "
                "longer hold, give it a new name.",
                name,
                describe_error(error),
            )
            continue
        if contradiction:
            arch, value = contradiction
            raise InputError(
                f"The measure of {name} has changed: in {storage} the {name} of {arch} is {values[arch]:g}, "
                f"and it now measures {value:g}. To continue with the stored trials and measure again, give "
                "the measure a new name. Or start a study with a new storage and "
                f"earlier=[{str(storage)!r}]. If the device is only busy, try again later."
            )


def _find_contradiction(function: Callable, values: Mapping[str, float]) -> tuple[str, float] | None:
    """Return an architecture and its new value, if the ``function`` does not reproduce the ``values``."""
    archs = sorted(values, key=values.__getitem__, reverse=True)
    noisy_count = 0
    for arch in archs[:: math.ceil(len(archs) / MAX_EXACT_CHECKS)]:
        repeats = [_measure_finite(function, arch)]
        if math.isclose(repeats[0], values[arch], rel_tol=1e-6):
            continue
        repeats += [_measure_finite(function, arch) for _ in range(REPEAT_COUNT - 1)]
        spread = max(repeats) - min(repeats)
        if spread == 0:
            return arch, repeats[0]
        nearest = min(repeats, key=lambda value: abs(value - values[arch]))
        if math.isclose(nearest, values[arch], rel_tol=NOISY_TOLERANCE, abs_tol=2 * spread):
            return None
        noisy_count += 1
        if noisy_count == min(NOISY_CHECKS, len(archs)):
            return arch, nearest
    return None


def _measure_finite(function: Callable, arch: str) -> float:
    result = function(arch)
    if not math.isfinite(as_number(result)):
        raise ValueError(f"it returned {result!r:.80}, not a finite number")
    return as_number(result)


class Measures:
    """Takes measurements into a log. One that fails is not stored, so that a later run takes it again."""

    def __init__(self, functions: dict[str, Callable | None], objectives: Objectives, trial_log: TrialLog):
        self.functions, self.objectives, self.log, self._failures = functions, objectives, trial_log, 0
        self._has_said = False
        self._called_names: set[str] = set()
        # A run that is begun again may look further, whatever the last one borrowed.
        self.forgiven = max(0, len(trial_log.history.measurements) - MOST * len(trial_log.history.latest))

    def allowance(self, history: History, count: int, planned: int, is_needed: bool) -> int:
        """How many more architectures may be measured for ``count`` of the ``planned`` trainings.

        It is more if that ``is_needed`` to find any within the limits.
        """
        trainings = len(history.latest) + count
        ahead = min(max(planned - count, 0), BORROWED)
        allowed = MOST * trainings + (MOST - 1) * ahead if is_needed else USUAL * trainings
        return allowed + self.forgiven - len(history.measurements)

    def say_spent(self, history: History) -> None:
        if not self._has_said:
            self._has_said = True
            log.warning(
                "The study ends after %d trainings, as no other of the %d measured architectures is within "
                "the limits. Run it again to measure more.",
                *(len(history.latest), len(history.measurements)),
            )

    def reserved(self, is_alive: Callable[[str], bool]) -> dict[str, list]:
        """By architecture that a live worker is about to measure: a list that starts with its name."""
        held = self.log.attributes.get(RESERVED, {})
        return {arch: holder for arch, holder in held.items() if is_alive(holder[0])}

    def lacking(self, history: History, archs: Iterable[str]) -> list[str]:
        return [arch for arch in archs if self._next(history, arch)]

    def take(self, archs: Iterable[str], enough: float = math.inf) -> int:
        """Measure in turn until ``enough`` are within the limits, and return how many are."""
        count = 0
        for arch in archs:
            while name := self._next(self.log.history, arch):
                self.log.measure(arch, name, self._value(name, arch))
            known = self.log.history.named[arch]
            count += all(self.objectives.allows(name, known.get(name, math.nan)) for name in self.functions)
            if count >= enough:
                break
        return count

    def _next(self, history: History, arch: str) -> str | None:
        """The result to measure next. None is due once one has ruled the architecture out."""
        known = history.named.get(arch, {})
        for name in self.functions:
            if name not in known:
                return name
            if not self.objectives.allows(name, known[name]):
                break
        return None

    def _value(self, name: str, arch: str) -> float:
        if (function := self.functions[name]) is None:
            raise InputError(f"The study measures {name}. Give that again: Study.load(path, measure=...).")
        is_first_call = name not in self._called_names
        self._called_names.add(name)
        try:
            with StateRecorder(self.log, {"measure": function}) if is_first_call else nullcontext():
                result = function(arch)
        except Exception as error:
            self._record_failure(name, arch, describe_error(error), error)
            return math.nan
        if not math.isfinite(as_number(result)):
            self._record_failure(name, arch, f"it returned {result!r:.80}, not a finite number")
            return math.nan
        self._failures = 0
        return as_number(result)

    def _record_failure(self, name: str, arch: str, cause: str, error: Exception | None = None) -> None:
        self._failures += 1
        has_worked = any(math.isfinite(each.get(name, math.nan)) for each in self.log.history.named.values())
        if self._failures >= PATIENCE[has_worked]:
            count = self._failures
            self._failures = 0
            self.log.forget_failed_measurements()
            raise InputError(
                f"Measuring {name} failed {count} times in a row. The last was {arch}: {cause}\n"
                "Fix the cause and resume."
            ) from error
        log.warning("%s is left out, since measuring its %s failed: %s", arch, name, cause, exc_info=error)
