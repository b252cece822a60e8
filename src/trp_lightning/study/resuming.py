"""Opens a study's storage, and refuses one whose results mean something else."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trp_lightning.errors import InputError
from trp_lightning.objectives import UNNAMED
from trp_lightning.spaces import changes
from trp_lightning.study import saving
from trp_lightning.study.measuring import require_same_measures
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.typed_results import reconcile
from trp_lightning.urls import describe_source, redact_text, restore_password

if TYPE_CHECKING:
    from trp_lightning.study.study import Study


def open_log(storage: str | Path | None, study: Study, must_exist: bool = False) -> TrialLog:
    """With its trials as the study's space spells them, and with any results that were typed in."""
    if not isinstance(storage, str | Path | None) or storage == "":
        raise InputError(f"storage must be a folder or a database URL, not {redact_text(repr(storage)):.80}.")
    direction = None if must_exist else study.direction
    trial_log = TrialLog(storage, direction, study.objectives.trained)
    history, stored = trial_log.history, trial_log.settings
    if stored and (history.measurements or any(trial.has_result for trial in history.trials)):
        require_same_study(stored, study, trial_log.name)
    study.backfill = saving.merged_backfill(stored, study.space, study.backfill)
    trial_log.respell(study.respell)
    require_same_measures(
        study.measure, stored, trial_log.history.measurements, trial_log.name, trial_log.attributes
    )
    reconcile(trial_log, study.space.normalize)
    changes.name_misfits(study.space, trial_log.history.latest)
    return trial_log


def moved_log(folder: Path, study: Study) -> TrialLog:
    """A new storage that holds what the study has so far."""
    trial_log = TrialLog(folder, study.direction, study.objectives.trained)
    trial_log.fill(study.history.trials, study.history.measurements)
    reconcile(trial_log, study.space.normalize)  # which writes evaluations.csv
    return trial_log


def joined_log(storage: str | Path | None, study: Study) -> TrialLog:
    """Open the storage of an unpickled study, perhaps on another machine. Nothing is created."""
    if storage is None:
        trial_log = TrialLog(None, study.direction, study.objectives.trained)
    else:
        trial_log = _open_existing_log(storage, study)
    trial_log.respell(study.respell)
    return trial_log


def _open_existing_log(storage: str | Path, study: Study) -> TrialLog:
    advice = "Use a storage that all machines share."
    if not saving.is_storage(storage):
        raise InputError(f"storage={describe_source(storage)!r} does not exist here. {advice}")
    location = restore_password(storage) if isinstance(storage, str) else storage
    try:
        return TrialLog(location, None, study.objectives.trained)
    except InputError as error:
        raise InputError(f"{error} {advice}") from None


def require_same_study(settings: dict[str, Any], study: Study, storage: str) -> None:
    """Limits and further objectives may change, but not what a trial's value or a measurement is."""
    stored = settings["study"]
    old = saving.objectives_of(settings)
    new = study.objectives
    saving.require_related(stored["space"], study.space)
    if (steps := stored.get("steps")) and study.settings.steps not in (None, steps):
        raise InputError(
            f"{storage} holds trainings of {steps} steps, and not of {study.settings.steps}. "
            "Start a new study, and give it this one as earlier."
        )
    if old.main != new.main and (UNNAMED not in (old.main, new.main) or new.main in old.names):
        raise InputError(
            f"The main result of {storage} is {old.main}, not {new.main}. Name {old.main} first."
        )
    if (direction := old.direction(old.main)) != new.direction(new.main):
        raise InputError(
            f"{storage} holds results to {direction}. If that was a mistake, tell them to a new study, "
            "or copy evaluations.csv into its folder."
        )
    for name, now in saving.describe_measures(study).items():
        if now and (then := stored.get("measure", {}).get(name)) and then != now:
            raise InputError(f"{storage} holds the {name} of {then}, not of {now}. Give this one a new name.")
