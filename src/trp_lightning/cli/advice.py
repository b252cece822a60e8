"""One turn of the spreadsheet loop: the user's rows in, ``next.csv`` and advice out."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from trp_lightning.errors import InputError
from trp_lightning.evaluators.tables import ManualEvaluator
from trp_lightning.files import digest
from trp_lightning.report import figures
from trp_lightning.report.verdict import WORTH_A_TRY
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.changes import name_misfits, require_backfill, updated
from trp_lightning.study import saving
from trp_lightning.study.importing import create_trial, warn_of_missing_metrics
from trp_lightning.study.measuring import require_same_measures
from trp_lightning.study.settings import StudySettings
from trp_lightning.study.study import Study
from trp_lightning.study.trial import Trial
from trp_lightning.tables.writing import from_text, write_csv

BATCH = 8  # proposals a turn


def read_sheet(evaluator: ManualEvaluator, folder: Path, space: SearchSpace, backfill: Any) -> list[Trial]:
    """The user's rows as trials. An architecture that this folder has met may be of an earlier space."""
    met: set[str] = set()
    for name in "evaluations.csv", "next.csv":
        with suppress(OSError, ValueError, AttributeError):
            met.update(map(from_text, pd.read_csv(folder / name, dtype=str).arch.dropna()))
    backfill = StudySettings(backfill=backfill).backfill or {}
    require_backfill(space, backfill)

    def normalize(arch: str) -> str:
        try:
            return space.normalize(arch)
        except InputError:
            if (new := updated(space, backfill, arch)) != arch or arch in met:
                return new
            raise

    return list(map(create_trial, evaluator.read(normalize)))


def with_sheet(study: Study, trials: list[Trial], checkpoint: Path) -> Study:
    """The study given those trials, and what earlier turns measured, which their ``checkpoint`` holds.

    The learning curve follows the order of the results, so a sheet that was sorted is shuffled.
    """
    trials = sorted(trials, key=lambda trial: (digest(trial.arch), repr(trial.value)))
    told = [trial for trial in trials if trial.state != "running"]
    ended = {trial.arch for trial in told}
    pending = {trial.arch: trial for trial in trials if trial.arch not in ended}
    saved = saving.read(checkpoint) if study.measure and checkpoint.exists() else None
    study = study.given([*told, *pending.values()], saved.measurements if saved else None)
    if saved:
        require_same_measures(study.measure, saved.settings, study.history.measurements, checkpoint)
    warn_of_missing_metrics(told, study.objectives)
    name_misfits(study.space, study.history.latest)
    return study


def advise(study: Study, path: Path, batch: int | None, final_goal: str) -> str:
    """Write what to train next to ``path``, and say whether that is worth it."""
    archs, advice = _proposals(study, batch or BATCH, final_goal)
    write_csv(path, figures.with_choices(study, pd.DataFrame({"arch": archs})))
    return advice


def _proposals(study: Study, count: int, final_goal: str) -> tuple[list[str], str]:
    if not study.enough():
        if not (archs := study.ask(max(0, min(count, study.remaining() - len(study.pending))))):
            return archs, "More results are worth it: wait for those still training."
        results = study.results.dropna()
        if len(results) > 1 and results.nunique() == 1:
            return archs, f"All results are equal, so check the metric first. next.csv has {len(archs)} more."
        chance = figures.chance_of_better(study) if study.goal == "search" else None
        is_worth = chance is None or chance >= WORTH_A_TRY
        opening = "More training is worth it:" if is_worth else "The best is probably found. To make sure,"
        return archs, f"{opening} train the {len(archs)} in next.csv."
    if study.goal == "search" and not study.planned():
        return [], "More training is not needed: the search has used all its evaluations."
    if not (archs := study.ask(count, final_goal)):
        return archs, "No architecture is left to train."
    opening = "More training is not worth it for the ranking."
    return archs, f"{opening} next.csv has the {len(archs)} most promising."
