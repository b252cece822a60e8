"""Match a table's trials with those that a study has, so that reading a table again stores nothing twice."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from trp_lightning.study.trial import Trial
from trp_lightning.tables.runs import is_unique_id
from trp_lightning.tables.values import is_same

logger = logging.getLogger(__name__)


class Match(NamedTuple):
    """An imported ``trial``, and the ``stored`` one that it equals or replaces, if any."""

    stored: Trial | None
    trial: Trial


class Comparison(NamedTuple):
    """How the ended trials of a table relate to a study's.

    Attributes:
        known: The stored trials that the table contains, each with its imported form.
        new: The table's other trials.
        unmatched: The study's other trials.
    """

    known: list[tuple[Trial, Trial]]
    new: list[Trial]
    unmatched: list[Trial]


def compare_trials(imported: Iterable[Trial], stored: Iterable[Trial]) -> Comparison:
    stored_by_arch = _group_by_architecture(stored)
    stored_by_run = _index_by_run(old for candidates in stored_by_arch.values() for old in candidates)
    known = []
    new = []
    for trial in imported:
        candidates = stored_by_arch[_get_stored_architecture(trial, stored_by_run)]
        index = next((index for index, old in enumerate(candidates) if _includes(old, trial)), None)
        if index is None:
            new.append(trial)
        else:
            known.append((candidates.pop(index), trial))
    return Comparison(known, new, [old for candidates in stored_by_arch.values() for old in candidates])


def match_new_trials(comparison: Comparison, correctable_numbers: Collection[int]) -> list[Match]:
    """Pair each new trial with the stored one that it continues, or corrects if that is correctable."""
    stored_by_arch = _group_by_architecture(old for old in comparison.unmatched if not old.worker)
    stored_by_run = _index_by_run(comparison.unmatched)
    matches = []
    for trial in comparison.new:
        candidates = stored_by_arch[_get_stored_architecture(trial, stored_by_run)]
        replaceable = [old for old in candidates if is_continuation(old, trial)]
        replaceable += [
            old for old in candidates if old.number in correctable_numbers and not _are_distinct(old, trial)
        ]
        replaced = next(iter(replaceable), None)
        if replaced:
            candidates.remove(replaced)
        matches.append(Match(replaced, trial))
    return matches


def match_missing_results(
    matches: Sequence[Match], missing: Iterable[Trial], unfinished_archs: Collection[str], is_same_table: bool
) -> list[Match]:
    """Return ``matches``, with what became of the stored results that are now ``missing`` from their file.

    One is withdrawn if its row is now unfinished, and moves if one parameter of its row was corrected.
    Any other is kept, since the file may hold only the latest trainings.
    """
    matches = list(matches)
    replaced_numbers = {match.stored.number for match in matches if match.stored}
    indices_by_value = defaultdict(list)
    for index, match in enumerate(matches):
        if is_same_table and match.stored is None:
            indices_by_value[match.trial.value].append(index)
    kept_archs = []
    for old in missing:
        if old.number in replaced_numbers:
            continue
        indices = indices_by_value[old.value]
        corrected = [index for index in indices if _differ_in_one_parameter(old, matches[index].trial)]
        if old.arch in unfinished_archs:
            matches.append(_withdraw_result(old))
        elif corrected:
            indices.remove(corrected[0])
            matches[corrected[0]] = Match(old, matches[corrected[0]].trial)
        else:
            kept_archs.append(old.arch)
    if kept_archs and is_same_table:
        logger.warning(
            "%d results are no longer in the file, and are kept, such as %s.", len(kept_archs), kept_archs[0]
        )
    return matches


def match_running_trials(running: Iterable[Trial], stored: Iterable[Trial]) -> list[Match]:
    """Withdraw each stored result whose run has since gone past the end of its curve."""
    steps = {_get_run_key(trial): trial.step or 0 for trial in running if trial.run_id}
    return [
        _withdraw_result(old)
        for old in stored
        if old.state == "complete" and old.curve and steps.get(_get_run_key(old), 0) > max(old.curve)
    ]


def match_changed_metrics(comparison: Comparison) -> list[Match]:
    """Update the known trials whose additional results the table has corrected or filled in."""
    return [
        Match(old, replace(old, results=old.results | trial.results))
        for old, trial in comparison.known
        if not _is_earlier_export(old, trial)
        and not all(is_same(old.results.get(name, math.nan), value) for name, value in trial.results.items())
    ]


def warn_of_earlier_exports(comparison: Comparison) -> None:
    run_ids = [trial.run_id for old, trial in comparison.known if _is_earlier_export(old, trial)]
    if run_ids:
        logger.warning(
            "%d runs, such as %s, are at an earlier step than when they were last read, and keep their "
            "stored results.",
            len(run_ids),
            run_ids[0],
        )


def is_continuation(old: Trial, trial: Trial) -> bool:
    """Return whether ``trial`` is the run of ``old`` as a later or more detailed export shows it."""
    if old.run_id and trial.run_id:
        has_same_progress = bool(old.curve) and (old.step, old.state) == (trial.step, trial.state)
        return old.run_id == trial.run_id and not has_same_progress
    if len(old.curve) == len(trial.curve) == 1 and max(old.curve) < max(trial.curve):
        return not old.fingerprint  # Ray Tune's exports hold only the last point, and may lack trial_id
    if old.curve:
        return old.curve.items() <= trial.curve.items()
    # Format 2 stored pruned rows as failed.
    return old.state in ("failed", "stopped") and trial.state == "stopped"


def _includes(old: Trial, trial: Trial) -> bool:
    """Return whether ``old`` already records what ``trial`` says."""
    if _are_distinct(old, trial):
        return False
    if _is_earlier_export(old, trial):
        return True
    if old.state == trial.state == "stopped":
        return not trial.curve or old.step == trial.step
    return old.state == trial.state and is_same(old.value, trial.value)


def _are_distinct(old: Trial, trial: Trial) -> bool:
    return bool(old.run_id and trial.run_id) and old.run_id != trial.run_id


def _is_earlier_export(old: Trial, trial: Trial) -> bool:
    is_same_run = bool(trial.run_id) and old.run_id == trial.run_id
    return is_same_run and trial.step is not None and trial.step < (old.step or 0)


def _withdraw_result(old: Trial) -> Match:
    return Match(old, replace(old, results={}, curve={}).interrupted("withdrawn in its file"))


def _differ_in_one_parameter(first: Trial, second: Trial) -> bool:
    return len(set(first.arch.split("|")) - set(second.arch.split("|"))) == 1


def _get_run_key(trial: Trial) -> tuple[str, str]:
    """Return what identifies a run. Its ID suffices, unless that is a number that another table may reuse."""
    return trial.run_id, "" if is_unique_id(trial.run_id) else trial.arch


def _index_by_run(trials: Iterable[Trial]) -> dict[tuple[str, str], Trial]:
    return {_get_run_key(trial): trial for trial in trials if trial.run_id and trial.curve}


def _get_stored_architecture(trial: Trial, stored_by_run: Mapping[tuple[str, str], Trial]) -> str:
    """Return the architecture under which a run was read at another step, or else its own.

    Population-based training changes a trial's config while it runs.
    """
    old = stored_by_run.get(_get_run_key(trial))
    if old and trial.curve and old.step != trial.step:
        return _round_floats(old.arch)
    return _round_floats(trial.arch)


def _group_by_architecture(trials: Iterable[Trial]) -> defaultdict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[_round_floats(trial.arch)].append(trial)
    return groups


def _round_floats(arch: str) -> str:
    """Round to 12 digits, since a workbook keeps only 15 or 16 of a float's."""
    return re.sub(r"\d\.\d{12,}", lambda number: f"{float(number[0]):.12g}", arch)
