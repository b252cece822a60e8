"""NAS-Bench-Suite-Zero: zero-shot scores and labels, keyed by NASLib's tuples."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from trp_lightning.benchmarks.conversion import Rows, converted, existing, require_memory, task_columns
from trp_lightning.benchmarks.download import public_file
from trp_lightning.benchmarks.table import Table
from trp_lightning.errors import InputError
from trp_lightning.spaces import SearchSpace, get_space

METRICS = (
    *("epe_nas", "fisher", "flops", "grad_norm", "grasp", "jacov", "l2_norm"),
    *("nwot", "params", "plain", "snip", "synflow", "zen"),
)
FAILURE_MARKER = -1e8  # what NASLib stores for a metric that failed


class _Release(NamedTuple):
    file: str
    proxy_task: str
    labels: str  # what its ``val_accuracy`` really holds


_TRANSNAS_LABELS = (
    "validation result of the last epoch (the best epoch in the pilot run); pixel accuracy on segmentsemantic"
)
_RELEASES = {
    "nasbench201": _Release("zc_nasbench201.json", "cifar10", "test accuracy of one run, not validation"),
    "transnas_micro": _Release("zc_transbench101_micro.json", "class_object", _TRANSNAS_LABELS),
    "transnas_macro": _Release("zc_transbench101_macro.json", "class_object", _TRANSNAS_LABELS),
    "darts": _Release(
        "zc_nasbench301.json", "cifar10", "surrogate predictions of NAS-Bench-301, not trainings"
    ),
}
EXTRA_TASKS = ("ninapro", "svhn", "scifar100")  # trained by Suite-Zero's authors, on about 199 architectures


def official_string(space: SearchSpace, key: str) -> str:
    """The architecture of one of NASLib's tuples."""
    try:
        return space.normalize(key)
    except InputError as error:
        raise InputError(f"its key {key[:80]!r} is not an architecture of {space.name}") from error


def suite_zero_scores(space_name: str, path: str | Path | None = None) -> pd.DataFrame:
    """Suite-Zero's scores on the space's proxy task, one column a metric, with NaN for a failure.

    They come from the public pilot run, or from the released ``zc_*.json`` at ``path``.
    """
    if space_name not in _RELEASES:
        raise InputError(f"Suite-Zero has no scores for {space_name}, only for: {', '.join(_RELEASES)}.")
    scores = _task(space_name, _RELEASES[space_name].proxy_task, path).filter(items=METRICS)
    scores = scores.where(np.isfinite(scores) & (scores != FAILURE_MARKER))
    if "synflow" in scores:  # its marker goes through the logarithm too
        scores["synflow"] = scores["synflow"].mask(np.isclose(scores["synflow"], -np.log(-FAILURE_MARKER)))
    usable = (scores.nunique() > 1) & (scores.notna().mean() >= 0.5)
    if not usable.any():
        raise InputError(f"{path} holds no usable zero-shot scores: each is constant or mostly missing.")
    return scores.loc[:, usable]


def labels(space_name: str, task: str, path: str | Path | None = None) -> Table:
    """The ``val_accuracy`` of a ``zc_*.json``, described as what it is."""
    values = _task(space_name, task, path).get("val_accuracy", pd.Series()).dropna()
    if values.empty:
        raise InputError(f"{path} holds no val_accuracy for {task}.")
    meaning = "validation accuracy" if task in EXTRA_TASKS else _RELEASES[space_name].labels
    origin = Path(path).name if path else "pilot run"
    source = f"NAS-Bench-Suite-Zero ({origin}) {task}, {len(values):,} architectures: {meaning}"
    return Table(values, "maximize", source, surrogate=space_name == "darts" and task not in EXTRA_TASKS)


def _task(space_name: str, task: str, path: str | Path | None) -> pd.DataFrame:
    file = existing(path) if path else public_file(_RELEASES[space_name].file)
    kind = f"Suite-Zero's {_RELEASES[space_name].file}"
    return task_columns(converted(file, kind, lambda file: _read(space_name, file)), task)


def _read(space_name: str, path: Path) -> Rows:
    require_memory(path, "Leave the path out to use the small pilot run")
    content = json.loads(path.read_bytes())
    # Tuples of two spaces can look alike, so the tasks tell whose file this is.
    if _RELEASES[space_name].proxy_task not in content:
        raise KeyError(_RELEASES[space_name].proxy_task)
    space = get_space(space_name)
    decode = cache(lambda key: official_string(space, key))
    rows: Rows = {}
    for task, records in content.items():
        for key, record in records.items():
            row = rows.setdefault(decode(key), {})
            row |= {f"{task}/{metric}": record[metric]["score"] for metric in METRICS if metric in record}
            row[f"{task}/val_accuracy"] = record.get("val_accuracy")
    return rows
