"""Import the trainings in a table as a study's trials, or as a source study."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trp_lightning.errors import MAX_LABELS, InputError, require_one_of
from trp_lightning.files import digest, move_aside
from trp_lightning.objectives import UNNAMED, Objectives
from trp_lightning.spaces import SearchSpace, changes
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.study import import_matching
from trp_lightning.study.import_matching import Comparison, Match
from trp_lightning.study.naming import lacking
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import Earlier, History, Trial
from trp_lightning.study.typed_results import reconcile
from trp_lightning.tables.formats.sklearn import DEFAULT_SCORE
from trp_lightning.tables.header import Columns
from trp_lightning.tables.options import TableOptions
from trp_lightning.tables.reading import name_source_in_errors, read_rows, read_stated_sign
from trp_lightning.tables.runs import Row
from trp_lightning.tables.validation import require_same_unit
from trp_lightning.urls import describe_source, is_url

if TYPE_CHECKING:
    from trp_lightning.study.study import Study

CHANGES = ("corrections", "repeats")

logger = logging.getLogger(__name__)


def create_columns(
    space: SearchSpace,
    objectives: Objectives | None,
    arch_column: Any = "arch",
    value_column: Any = UNNAMED,
    options: TableOptions | None = None,
) -> Columns:
    """Return what a study of ``space`` needs from a table.

    By default, the primary objective is in the column of its name, ``value`` or ``mean_test_score``.
    """
    main = objectives.main if objectives else UNNAMED
    columns = Columns(
        arch=str(arch_column),
        values=[main, UNNAMED, DEFAULT_SCORE] if value_column == UNNAMED else [str(value_column)],
        choices=list(space.to_dict()) if isinstance(space, ChoiceSpace) else (),
        options=options or TableOptions(),
    )
    if objectives is None:
        return columns
    return replace(
        columns,
        others=[name for name in objectives.names if name != main],
        directions=objectives.directions,
        sign=objectives.sign(main),
        limits=objectives.limits,
    )


def create_trial(row: Row) -> Trial:
    results = {name: value for name, value in row.results.items() if math.isfinite(value)}
    step = max(row.curve, default=row.summary_step)
    trial = Trial(row.arch, results=results, curve=dict(row.curve), step=step, run_id=row.run_id)
    if row.is_stopped:
        return replace(trial, state="stopped", cost=row.cost)
    return trial if row.value is None else trial.ended(row.value)


def read_source_study(
    source: Any, space: SearchSpace, sign: int, columns: Columns, backfill: Mapping[str, Any]
) -> Earlier:
    """Return a table as an earlier study. It has the direction ``sign``, unless it states its own."""
    sign = read_stated_sign(source, columns) or sign
    trials, _ = _read_trials(source, space, replace(columns, sign=sign, limits=None), backfill)
    return Earlier(describe_source(source), [trial for trial in trials if trial.state != "running"], sign)


def import_trials(study: Study, source: Any, columns: Columns, changed: str | None) -> int:
    """Store the trials of ``source`` that ``study`` lacks, and return their count. See ``Study.read``."""
    source_name = describe_source(source)
    is_file = isinstance(source, str | Path) and not is_url(source)
    if changed is not None:
        require_one_of("changed", changed, CHANGES)
    if changed == "corrections" and not is_file:
        raise InputError(
            "changed='corrections' requires source to be the path of a previously imported file; "
            f"got {source_name if is_url(source) else type(source).__name__}."
        )
    columns = replace(columns, steps=study.steps or _get_imported_length(study.history.trials))
    trials, unfinished_archs = _read_trials(source, study.space, columns, study.backfill)
    ended = [trial for trial in trials if trial.state != "running"]
    running = [trial for trial in trials if trial.state == "running"]
    if not ended:
        raise InputError(f"{source_name} does not exist, or holds no trainings that have ended.")
    # The study attribute under this key lists the trials that the file held when it was last read.
    file_key = f"read {digest(str(Path(source).expanduser().resolve()))}" if is_file else None

    with study.log.transaction():
        stored = study.history.trials
        comparison = import_matching.compare_trials(ended, stored)
        file_numbers = (
            set(study.log.attributes.get(file_key, ())) if file_key and changed != "repeats" else set()
        )
        # A run that the file shows as running is not a correction: the file may be an earlier export.
        running_ids = {trial.run_id for trial in running if trial.run_id}
        file_numbers -= {old.number for old in comparison.unmatched if old.run_id in running_ids}
        matches = _match_trials(comparison, file_numbers, unfinished_archs, changed, source_name)
        with name_source_in_errors(source):
            _validate_import(stored, comparison, matches, columns)
        matches += import_matching.match_running_trials(running, comparison.unmatched)
        _warn_of_corrections(matches)
        import_matching.warn_of_earlier_exports(comparison)
        matches += import_matching.match_changed_metrics(comparison)
        _store_matches(study.log, matches, study.space.normalize)
        if file_key:
            known = import_matching.compare_trials(ended, study.history.trials).known
            study.log.set_attribute(file_key, [old.number for old, _ in known])
    warn_of_missing_metrics(comparison.new, study.objectives)
    changes.name_misfits(study.space, study.history.latest)
    return len(comparison.new)


def _get_imported_length(trials: Iterable[Trial]) -> int | None:
    """Return the most steps of a complete trial that another tool ran, if any."""
    complete = [trial for trial in trials if trial.run_id and trial.curve and trial.state == "complete"]
    return max((trial.step for trial in complete if trial.step), default=None)


def warn_of_missing_metrics(trials: Iterable[Trial], objectives: Objectives) -> None:
    for name, count in Counter(name for trial in trials for name in lacking(trial, objectives)).items():
        logger.warning("%d rows have no number in a column %s, so they cannot be recommended.", count, name)


def _read_trials(
    source: Any, space: SearchSpace, columns: Columns, backfill: Mapping[str, Any]
) -> tuple[list[Trial], set[str]]:
    """Return the table's trials, and its architectures that have no ended one.

    A complete trial is kept even if it belongs to an earlier version of the space.
    """
    table_archs: set[str] = set()

    def normalize(text: str) -> str:
        arch = changes.readable(space, backfill, text)
        table_archs.add(arch)
        return arch

    trials = [create_trial(row) for row in read_rows(source, normalize, columns)]
    unfinished_archs = table_archs - {trial.arch for trial in trials if trial.state != "running"}
    usable = [trial for trial in trials if trial.state == "complete" or changes.stand_ins(space, trial.arch)]
    return usable, unfinished_archs


def _match_trials(
    comparison: Comparison,
    file_numbers: set[int],
    unfinished_archs: set[str],
    changed: str | None,
    source_name: str,
) -> list[Match]:
    """Pair the new trials with those that they replace. A file corrects only its own ``file_numbers``."""
    unchanged_count = sum(
        old.number in file_numbers and old.state == "complete" for old, _ in comparison.known
    )
    missing = [old for old in comparison.unmatched if old.number in file_numbers and old.state == "complete"]
    matches = import_matching.match_new_trials(comparison, file_numbers)
    matches = import_matching.match_missing_results(
        matches, missing, unfinished_archs, is_same_table=unchanged_count > len(missing)
    )
    corrections = [old for old, trial in matches if old and not import_matching.is_continuation(old, trial)]
    if changed is None and corrections and len(corrections) >= unchanged_count:  # it may be another table
        raise InputError(
            f"{source_name} was read before, and now has other results for {len(corrections)} of those "
            'architectures. Say what they are: changed="corrections" or changed="repeats".'
        )
    return matches


def _validate_import(
    stored: Sequence[Trial], comparison: Comparison, matches: list[Match], columns: Columns
) -> None:
    """Refuse an import that would exceed the limit of results, or mix two units."""
    replaced_numbers = {old.number for old, _ in matches if old}
    kept = [trial for trial in stored if trial.number not in replaced_numbers]
    merged = History([*kept, *(match.trial for match in matches)])
    counts = {
        "have a result": merged.results.count() + len(merged.stopped),
        "have failed": len(merged.failed),
    }
    for outcome, count in counts.items():
        if matches and count > MAX_LABELS:
            raise InputError(
                f"with its rows, {count:,} architectures would {outcome}. The limit is {MAX_LABELS:,}. "
                "Read a subset of the rows."
            )
    shares_results = any(old.state == "complete" for old, _ in comparison.known)
    if columns.options.check_scale and not shares_results:  # or else the check of its own rows covers both
        stored_results = History(kept).results.dropna().to_dict()
        require_same_unit(stored_results, History(comparison.new).results.dropna().to_dict(), columns.sign)


def _warn_of_corrections(matches: Iterable[Match]) -> None:
    for old, trial in matches:
        if old is None or not old.has_result or (old.state, trial.state) == ("failed", "stopped"):
            continue
        if old.curve and old.curve.items() <= trial.curve.items():  # its log has grown
            continue
        if trial.arch != old.arch:
            change = f"is now that of {trial.arch}"
        elif trial.has_result:
            change = f"is now {trial.value:g}"
        else:
            change = "is withdrawn"
        logger.warning("The result %g of %s %s.", old.value, old.arch, change)


def _store_matches(trial_log: TrialLog, matches: list[Match], normalize: Callable[[str], str]) -> None:
    if trial_log.folder and any(old and old.has_result for old, _ in matches):
        reconcile(trial_log, normalize)
        move_aside(trial_log.evaluations.path, "has results that have since changed")
    for old, trial in matches:
        if old:
            trial_log.update(replace(trial, number=old.number))
        else:
            trial_log.add(trial)
    reconcile(trial_log, normalize)  # appends their rows to evaluations.csv
