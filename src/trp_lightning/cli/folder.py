"""A run's folder belongs to one run at a time, and to one source of labels for good."""

import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from trp_lightning.cli.config import Config, public
from trp_lightning.cli.objects import sources, task_of
from trp_lightning.errors import InputError
from trp_lightning.files import FORMAT_VERSION, create_file_lock, replacing, require_format
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.study.journal import JOURNAL
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.typed_results import reconcile
from trp_lightning.tables.writing import is_edited

TABLES = (
    "evaluations.csv",
    "ranking.csv",
    "curve.csv",
    "next.csv",
    "retrained.csv",
    "front.csv",
    "measurements.csv",
)
# Options of an evaluator that may change between the runs in one directory.
EXECUTION_OPTIONS = (
    "_target_",
    "devices",
    "accelerator",
    "stop_early",
    "keep_all",
    "cuda_graph",
    "trials_per_gpu",
)
_ELSEWHERE = "or choose another hydra.run.dir."


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = create_file_lock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, {_ELSEWHERE}") from None
    try:
        yield
    finally:
        lock.release()


def claim(folder: Path, config: Config, space: SearchSpace) -> None:
    """Record what the folder's labels mean, and refuse to mix them with labels that mean something else."""
    _protect_users_files(folder, config, space.to_dict() if isinstance(space, ChoiceSpace) else {})
    path = folder / "origin.json"
    table = folder / "evaluations.csv"
    origin = _origin(config, space)
    rows, journal = (file.read_bytes() if file.exists() else b"" for file in (table, folder / JOURNAL))
    has_labels = len(rows.strip().splitlines()) > 1 or b'"state":"complete"' in journal
    if has_labels and path.exists():
        old = _require_same(path, origin).get("search_space")
        if isinstance(old, dict) and not journal and origin["evaluator"] in ("function", "train"):
            trial_log = TrialLog(folder, "minimize" if config["direction"] == "minimize" else "maximize")
            reconcile(trial_log, ChoiceSpace(old).normalize)  # the space may have changed since
    elif has_labels and origin["evaluator"] in ("manual", "table", "benchmark"):  # these write it afresh
        raise InputError(f"The run would overwrite {table}. Rename it, {_ELSEWHERE}")
    else:
        with replacing(path) as partial:
            partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **origin}, indent=2))


def _origin(config: Config, space: SearchSpace) -> dict[str, Any]:
    origin = {"evaluator": config["chosen"]["evaluator"]}
    if origin["evaluator"] == "manual":  # the user's file is the whole state
        return origin
    origin["search_space"] = space.to_dict() if isinstance(space, ChoiceSpace) else space.name
    origin["task"] = task_of(config, space)
    for key, value in config["evaluator"].items():
        if key not in EXECUTION_OPTIONS:
            origin[f"evaluator.{key}"] = value
    return json.loads(json.dumps(public(origin)))


def _require_same(path: Path, origin: dict[str, Any]) -> dict[str, Any]:
    try:
        saved = public(dict(json.loads(path.read_bytes())))  # format 2 kept passwords
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged. Delete it to resume with this config, {_ELSEWHERE}") from error
    require_format(saved.get("format_version"), path)
    for key, value in origin.items():
        old = saved.get(key)
        is_related = key == "search_space" and isinstance(old, dict) and old.keys() & value  # shares a choice
        if old != value and not is_related:
            raise InputError(
                f"{path.parent} holds labels from {key}={saved.get(key)!s:.300}, not {value!s:.300}. "
                f"Restore that to resume, {_ELSEWHERE}"
            )
    return saved


def _protect_users_files(folder: Path, config: Config, choices: Iterable[str]) -> None:
    written = [(folder / name).resolve() for name in TABLES]
    for path in filter(None, [config["evaluator"].get("path"), *sources(config)]):
        if Path(str(path)).expanduser().resolve() in [*written, folder.resolve()]:
            raise InputError(f"The run would overwrite {path}. Rename it, {_ELSEWHERE}")
    if is_edited(proposals := folder / "next.csv"):
        lines = proposals.read_text("utf-8-sig", errors="replace").splitlines()
        ours = {"arch", *(prefix + name for name in choices for prefix in ("", "params_"))}
        tables = [list(csv.reader(lines, delimiter=separator)) for separator in ",;\t"]
        if any(
            max(map(len, rows), default=0) > max(len(ours & {*next(iter(rows), ())}), 1) for rows in tables
        ):
            raise InputError(
                f"{proposals} has columns of yours, which the run would overwrite. Rename it, and copy any "
                "results into the file at evaluator.path."
            )
