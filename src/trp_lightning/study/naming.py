"""Sorts the results that a training gives into a trial's ``value`` and its other named results."""

import logging
import math
from collections.abc import Collection
from dataclasses import replace

from trp_lightning.objectives import UNNAMED, Objectives
from trp_lightning.study.failures import FailureKind
from trp_lightning.study.trial import Trial

log = logging.getLogger(__name__)


def main_name(objectives: Objectives, given: Collection[str]) -> str:
    """Where the study names no result, it is the only one given that the study has no other use for."""
    unknown = [name for name in given if name not in objectives.names]
    is_implied = objectives.main == UNNAMED and UNNAMED not in given and len(unknown) == 1
    return unknown[0] if is_implied else objectives.main


def settled(trial: Trial, objectives: Objectives, said: set[str]) -> Trial:
    """The trial with its main result as its ``value``. It warns of what is amiss, but keeps the rest.

    ``said`` has the unknown names that were already mentioned.
    """
    given = dict(trial.results)
    if (main := main_name(objectives, given)) in given:
        trial = trial.ended(value := given.pop(main), f"its {main} is {value}, not a finite number")
    elif given and trial.state == "failed":
        advice = f" Name one, as in direction={{{next(iter(given))!r}: 'maximize'}}." * (main == UNNAMED)
        cause = f"it gave no {main}, only {', '.join(given)}.{advice}"
        trial = trial.ended(math.nan, cause, FailureKind.MISSING_METRIC)
    if unknown := [name for name in given if name not in objectives.names and name not in said]:
        said.update(unknown)
        log.warning(
            "The study's results are %s. It keeps %s in its trials, but does not use it.",
            *(", ".join(objectives.names), ", ".join(unknown)),
        )
    return replace(trial, results={name: value for name, value in given.items() if math.isfinite(value)})


def lacking(trial: Trial, objectives: Objectives) -> list[str]:
    """The results that an ended training was to give, and has not."""
    others = [name for name in objectives.trained[1:] if name not in trial.results]
    if trial.failure is FailureKind.MISSING_METRIC:
        return [objectives.main, *others]
    return others if trial.state == "complete" else []


def completed(last: Trial, late: Trial, objectives: Objectives) -> Trial | None:
    """The ``last`` trial with results that came ``late``; None if those are of a new training."""
    given = {*late.results, *[objectives.main] * (late.state == "complete")} & {*objectives.trained}
    if not given or not given <= {*lacking(last, objectives)}:
        return None
    last = replace(last, results=last.results | late.results)
    return last.ended(late.value) if late.state == "complete" else last
