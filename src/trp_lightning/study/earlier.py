"""Reads the earlier studies that a study is given."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trp_lightning.errors import InputError
from trp_lightning.spaces.changes import misfits_of
from trp_lightning.study import saving
from trp_lightning.study.backend import MissingStudyError
from trp_lightning.study.importing import create_columns, read_source_study
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import Earlier
from trp_lightning.tables.sources import exists, find_logs, is_table_object
from trp_lightning.urls import describe_source, is_url, redact_text, require_intact_url, split_fragment

if TYPE_CHECKING:
    from trp_lightning.study.study import Study

MAX_EARLIER = 32

log = logging.getLogger(__name__)


def read_earlier(sources: Any, study: Study) -> list[Earlier]:
    """Studies, their storages or saved files, and results files. None is those that its storage remembers."""
    if sources is None:
        return saving.earlier_of(study.log.settings)
    sources = sources if isinstance(sources, list | tuple) else [sources]
    if len(sources) > MAX_EARLIER:
        raise InputError(f"There are {len(sources):,} earlier studies. The limit is {MAX_EARLIER}.")
    studies = [_read(source, number, study) for number, source in enumerate(sources, 1)]
    for name, trials, *_ in studies:
        archs = dict.fromkeys(study.respell(trial.arch) for trial in trials)
        if misfits := misfits_of(study.space, archs):
            log.warning(
                "%d of the %d architectures in %s, such as %s, are not in this space. Those with a value "
                "that it lacks are not used.",
                *(len(misfits), len(archs), name, misfits[0]),
            )
    return studies


def is_table(source: str | Path) -> bool:
    """Return whether a path or URL names a table or a foreign Optuna study, and not a study of ours."""
    if is_url(source):
        return bool(split_fragment(str(source))[1]) or not _has_own_study(str(source))
    path = Path(source).expanduser()
    if path.is_dir():
        is_own = saving.is_storage(path) or (path / "predictor.ckpt").exists()
        return not is_own and bool(find_logs(path))
    return not saving.is_saved_study(path) if path.is_file() else "#" in str(source) and not path.exists()


def _has_own_study(url: str) -> bool:
    try:
        return TrialLog(url, direction=None, is_read_only=True).settings is not None
    except MissingStudyError:
        return False


def _read(source: Any, number: int, study: Study) -> Earlier:
    if isinstance(source, Earlier):
        return source
    if is_table_object(source):
        return _read_table(source, study)._replace(name=f"{describe_source(source)} ({number})")
    if hasattr(source, "history"):
        _require_other(source.storage, study)
        name = source.log.name if source.storage else f"study {number}"
        space = saving.describe(source.space)
        earlier = Earlier(name, source.history.trials, source.sign, source.history.measurements)
    elif isinstance(source, str | Path):
        require_intact_url(source)
        _require_other(source, study)
        if not exists(source):
            raise InputError(f"The earlier study {source} does not exist.")
        if is_table(source):
            return _read_table(source, study)
        saved = saving.read_any(source)
        space = saved.settings["study"]["space"]
        objectives = saving.objectives_of(saved.settings)
        earlier = Earlier(
            describe_source(source), saved.trials, objectives.sign(objectives.main), saved.measurements
        )
    else:
        raise InputError(f"earlier takes studies and paths, not {redact_text(repr(source)):.80}.")
    try:
        saving.require_related(space, study.space)
    except InputError as error:
        raise InputError(f"Cannot learn from {earlier.name}. {error}") from None
    return earlier


def _read_table(source: Any, study: Study) -> Earlier:
    columns = create_columns(study.space, study.objectives)
    try:
        return read_source_study(source, study.space, study.sign, columns, study.backfill)
    except InputError as error:
        raise InputError(
            f"{error} To pass an argument of Study.read, read the table into another study and give that "
            "study as earlier."
        ) from error


def _require_other(location: str | Path | None, study: Study) -> None:
    if not (location and study.storage):
        return
    own_identities = [_identify_storage(study.storage)]
    if study.log.folder:
        own_identities.append(study.log.evaluations.path.resolve())
    if _identify_storage(location) in own_identities:
        raise InputError(
            f"earlier={describe_source(location)!r} is this study's own storage. Expected another study."
        )


def _identify_storage(location: str | Path) -> object:
    if not is_url(location):
        return Path(location).expanduser().resolve()
    from trp_lightning.databases import identify_database  # SQLAlchemy is slow to import

    return identify_database(str(location))
