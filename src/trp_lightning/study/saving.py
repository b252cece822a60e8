"""A study as plain data: its settings, and a file that also holds its trials and perhaps its weights."""

import json
import math
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from trp_lightning import plugins
from trp_lightning.errors import InputError, describe_error
from trp_lightning.files import FORMAT_VERSION, move_aside, replacing, require_format
from trp_lightning.objectives import Objectives
from trp_lightning.spaces import SearchSpace, get_space
from trp_lightning.spaces.changes import has_value, stand_ins, updated
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.spaces.latency import Latency
from trp_lightning.study.backend import MissingStudyError
from trp_lightning.study.budget import ChebyshevBudget, FixedBudget
from trp_lightning.study.folder import EvaluationsFile
from trp_lightning.study.journal import JOURNAL
from trp_lightning.study.measuring import fingerprint
from trp_lightning.study.storage import TrialLog, finite
from trp_lightning.study.trial import Earlier, Measurements, Trial
from trp_lightning.tables.sources import OPTUNA_FILES
from trp_lightning.tables.workbook import is_workbook
from trp_lightning.urls import COLLAPSED_URL, describe_source, is_url, require_intact_url

if TYPE_CHECKING:
    from trp_lightning.study.study import Study


WITHOUT_SETTINGS = "Check the name or, if it has results, open it once with Study(storage=...)."
RESTRICTIONS = {"candidates", "max_params", "max_flops"}


class Saved(NamedTuple):
    settings: dict[str, Any]
    trials: list[Trial]
    weights: dict | None
    measurements: Measurements = {}  # noqa: RUF012


def settings_of(study: Study) -> dict[str, Any]:
    """All that it takes to make the study again, as JSON values. Of the user's code it holds only names."""
    space, pool, budget = study.space, study.pool, study.budget
    is_named = {
        "budget": type(budget) in (ChebyshevBudget, FixedBudget),
        "model": study.model_name in plugins.names("model"),
    }
    arguments = vars(study.settings) | {
        **study.objectives.to_json(),
        "measure": describe_measures(study),
        "backfill": study.backfill,
        "space": describe(space),
        "budget": asdict(budget) if is_named["budget"] else plugins.name_of("budget", budget),
        "model": study.model_name,
        "model_options": vars(study.predictor.settings) if is_named["model"] else None,
        "candidates": study.candidates,
        "metrics": _table_to_json(study.metrics),
        "scores": _table_to_json(study.scores),
        "earlier": [[name, labels.to_dict()] for name, labels in study.earlier.items()],
    }
    # Without ``build`` and ``valid``, nobody can tell again what may be recommended.
    needs_code = isinstance(space, ChoiceSpace) and (pool.limits or space.valid or study.allowed)
    content = {
        "format_version": FORMAT_VERSION,
        "allowed": pool.archs if needs_code else None,
        "also_allowed": [
            arch for arch in pool.eligible(study.history.latest) if needs_code and arch not in pool
        ],
        "fingerprints": {name: fingerprint(each) for name, each in study.measure.items() if each},
        "n_trials": len(study.history.trials),
        "study": arguments,
    }
    return json.loads(json.dumps(content, default=np.generic.item))


def describe(space: SearchSpace) -> dict[str, Any]:
    if isinstance(space, ChoiceSpace):
        return json.loads(json.dumps(space.to_json()))
    task = {"input_shape": space.input_shape, **space.task} if space.task else {}
    return {"name": space.name, "choices": None, "task": task}


def describe_measures(study: Study) -> dict[str, str | None]:
    """Only a ready measure can say what its values depend on."""
    stored = (study.log.settings or {}).get("study", {}).get("measure", {}) if hasattr(study, "log") else {}
    return {
        name: repr(f) if isinstance(f, Latency) else stored.get(name) for name, f in study.measure.items()
    }


def objectives_of(settings: dict[str, Any]) -> Objectives:
    stored = settings["study"]
    return Objectives.of(stored["direction"], stored.get("limits"), stored.get("measure", ()))


def arguments_of(saved: Saved, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ``Study``. Those ``given`` replace the saved ones, and bring the user's code back."""
    settings, arguments = saved.settings, dict(saved.settings["study"])
    old, budget, model = arguments["space"], arguments["budget"], arguments["model"]
    for key, name, is_code in (
        ("space", old["name"], old["choices"] is None and old["name"] not in plugins.names("spaces")),
        ("model", model, model not in plugins.names("model")),
        ("budget", budget, isinstance(budget, str)),
    ):
        if is_code and key not in given:  # a file names no code to run
            raise InputError(
                f"The study's {key} is your own {name}. Give it again: Study.load(path, {key}=...)."
            )
    if "space" in given:
        require_related(old, space := get_space(given["space"]))
    else:
        space = (
            ChoiceSpace.from_json(old)
            if old["choices"]
            else get_space(old["name"]).for_task(**old.get("task", {}))
        )
    if isinstance(budget, dict):
        arguments["budget"] = (FixedBudget if "labels" in budget else ChebyshevBudget)(**budget)
    if given.get("model", model) != model:
        arguments["model_options"] = None
    arguments |= {name: pd.DataFrame(**arguments[name], dtype=float) for name in ("metrics", "scores")}
    arguments |= {"earlier": earlier_of(settings), "measure": dict.fromkeys(arguments.get("measure", ()))}
    was = old["choices"] and describe(ChoiceSpace.from_json(old)) | {"name": space.name}
    is_changed = was and was != describe(space)
    cannot_count = (arguments.get("max_params") or arguments.get("max_flops")) and not space.can_build
    needs_list = "space" not in given or cannot_count
    if settings["allowed"] and needs_list and not (is_changed or given.keys() & RESTRICTIONS):
        asked = [trial.arch for trial in saved.trials[settings.get("n_trials", 0) :] if trial.worker]
        allowed = [*settings["allowed"], *settings.get("also_allowed", ()), *asked]
        arguments["_allowed"] = [space.normalize(arch) for arch in allowed]
    backfill = merged_backfill(settings, space, given.get("backfill"))
    arguments |= _in_changed_space(arguments, space, backfill) if is_changed else {}
    is_same_predictor = not (is_changed or given.keys() & {"model", "model_options", "metrics", "scores"})
    weights = saved.weights if is_same_predictor else None
    return arguments | given | {"space": space, "backfill": backfill, "_weights": weights}


def earlier_of(settings: dict[str, Any] | None) -> list[Earlier]:
    stored = settings["study"].get("earlier", ()) if settings else ()
    return [
        # Format 2 kept a password that contains a slash in the name.
        Earlier(describe_source(name), [Trial(arch).ended(label) for arch, label in labels.items()], 1)
        for name, labels in stored
    ]


def _in_changed_space(
    arguments: dict[str, Any], space: SearchSpace, backfill: dict[str, Any]
) -> dict[str, Any]:
    """The arguments that name architectures, less those that no longer fit."""

    def fitting(table: pd.DataFrame) -> pd.DataFrame:
        table = table.rename(index=partial(updated, space, backfill))
        return table.loc[[stand_ins(space, arch) == [arch] for arch in table.index]] if len(table) else table

    candidates = arguments["candidates"] and fitting(pd.DataFrame(index=arguments["candidates"])).index
    metrics = None if space.can_build else fitting(arguments["metrics"])
    return {"candidates": candidates, "scores": fitting(arguments["scores"]), "metrics": metrics}


def merged_backfill(settings: dict[str, Any] | None, space: SearchSpace, given: Any) -> dict[str, Any]:
    """What was said of the old trials need not be said again."""
    stored = (settings and settings["study"].get("backfill")) or {}
    return {name: value for name, value in stored.items() if has_value(space, name, value)} | (given or {})


def require_related(old: dict[str, Any], space: SearchSpace) -> None:
    """A space of choices may have changed, as long as it keeps one of them."""
    names, new = dict(old["choices"] or ()).keys(), describe(space)
    is_same_name = not names and (new["name"], new["choices"]) == (old["name"], None)
    if not (is_same_name or names & dict(new["choices"] or ()).keys()):
        raise InputError(f"The study was saved for another space: {', '.join(names) or old['name']!s:.300}.")


def write(path: Path, saved: Saved, update: Callable[[str], str]) -> None:
    """Only a path that ends in ``.ckpt`` gets the weights. A file with other results is moved aside."""
    if COLLAPSED_URL.match(str(path)):  # the directory would be named after the password
        raise InputError(f"path={describe_source(path)!r} is a URL. Expected a file, such as study.json.")
    if path.is_dir() or path.suffix in (".csv", ".log"):
        raise InputError(f"A study is saved as a file of its own, such as study.json, and not as {path}.")
    record = {
        "trials": [trial.to_json() for trial in saved.trials],
        "measurements": finite(saved.measurements),
    }
    text = json.dumps(saved.settings | record)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as new, new.open("wb") as file:
        if path.suffix == ".ckpt":
            torch.save({"format_version": FORMAT_VERSION, "study": text, "state_dict": saved.weights}, file)
        else:
            file.write(text.encode())
        if path.is_file() and path.stat().st_size and (reason := _would_lose(path, saved.trials, update)):
            move_aside(path, reason)


def read(path: Path) -> Saved:
    try:
        checkpoint = torch.load(path, weights_only=True) if zipfile.is_zipfile(path) else {}
        content = json.loads(checkpoint.get("study") or path.read_bytes())
        require_format(content["format_version"], path)
        if content["format_version"] == 1:
            trials = [
                Trial(arch).ended(math.nan if value is None else value) for arch, value in content["told"]
            ]
            trials += map(Trial, content["pending"])
        else:  # a copy is not being trained by the process that asked for the original
            trials = [replace(Trial.from_json(fields), worker="") for fields in content["trials"]]
        settings = content | {"study": dict(content["study"])}
        measurements = content.get("measurements", {})
        return Saved(settings, trials, checkpoint.get("state_dict"), measurements)
    except InputError:
        raise
    except Exception as error:  # a damaged or foreign file fails in as many ways as it has fields
        raise InputError(
            f"{path} is not a saved study that can be read ({describe_error(error)})."
        ) from error


def is_saved_study(path: Path) -> bool:
    """Whether a file is one, and not a table."""
    if is_workbook(path) or path.read_bytes().startswith(OPTUNA_FILES):
        return False
    return path.suffix in (".json", ".ckpt") or zipfile.is_zipfile(path) or path.read_bytes()[:1] == b"{"


def is_storage(location: str | Path) -> bool:
    return is_url(location) or Path(location, JOURNAL).expanduser().is_file()


def read_any(location: str | Path) -> Saved:
    """A storage, a run's folder or a saved file."""
    require_intact_url(location)
    if is_storage(location):
        return _read_storage(location)
    return _read_folder(path) if (path := Path(location).expanduser()).is_dir() else read(path)


def _read_storage(location: str | Path) -> Saved:
    trial_log = TrialLog(location, direction=None, is_read_only=True)
    settings = trial_log.settings
    if settings is None:
        raise MissingStudyError(f"{trial_log.name} holds no study's settings. {WITHOUT_SETTINGS}")
    history = trial_log.history
    return Saved(settings, list(history.trials), None, history.measurements)


def _read_folder(folder: Path) -> Saved:
    """A run's folder without a journal. Its table may have results that came after its checkpoint."""
    if not (checkpoint := folder / "predictor.ckpt").exists():
        raise InputError(f"{folder} holds no study's settings. {WITHOUT_SETTINGS}")
    saved = read(checkpoint)
    later = [row for _, row in EvaluationsFile(folder).compare(saved.trials, str, str)[0]]
    ended = {row.arch for row in later}
    trials = [trial for trial in saved.trials if trial.has_result or trial.arch not in ended]
    return saved._replace(trials=trials + [Trial(arch).ended(value) for arch, value, *_ in later])  # type: ignore[arg-type]


def _would_lose(path: Path, trials: list[Trial], update: Callable[[str], str]) -> str:
    def results(some: list[Trial]) -> Counter:
        return Counter(
            (update(t.arch), *map(repr, pair))
            for t in some
            if t.has_result
            for pair in [("", t.value), *t.results.items()]
        )

    try:
        lost = (results(read(path).trials) - results(trials)).total()
    except InputError:
        return "is not a study that can be read"
    return f"holds {lost} results that this study lacks" if lost else ""


def _table_to_json(table: pd.DataFrame) -> dict[str, list]:
    data = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return {"index": table.index.tolist(), "columns": table.columns.tolist(), "data": data}
