"""Labels of TransNAS-Bench-101: each figure is the best over epochs, as the owners' API gives it."""

from pathlib import Path

import numpy as np
import pandas as pd

from trp_lightning.benchmarks.conversion import Rows, converted, require_memory, task_columns
from trp_lightning.benchmarks.download import public_file
from trp_lightning.benchmarks.pickles import load_pth
from trp_lightning.benchmarks.table import Table
from trp_lightning.spaces import get_space

METRICS = {  # all are maximised
    "class_object": "top1",
    "class_scene": "top1",
    "jigsaw": "top1",
    "room_layout": "neg_loss",
    "segmentsemantic": "mIoU",
    "normal": "ssim",
    "autoencoder": "ssim",
}
TASKS = tuple(METRICS)
_FIRST_FILE_ID = {"transnas_macro": 0, "transnas_micro": 3256}


def public_table(space_name: str, task: str) -> Table:
    archs = get_space(space_name).enumerate()
    file = public_file(f"transbench101_{task}.csv")
    table = pd.read_csv(file, index_col="file_id")
    first = _FIRST_FILE_ID[space_name]
    return _table(table.loc[range(first, first + len(archs))].set_axis(archs), task, "TransNAS-Bench-101")


def owners_table(space_name: str, task: str, path: Path) -> Table:
    """From ``transnas-bench_v10141024.pth``, which holds both spaces."""
    table = task_columns(converted(path, "the TransNAS-Bench-101 file", _read_pth), task)
    in_space = table.index.isin(get_space(space_name).enumerate())
    return _table(table[in_space], task, f"TransNAS-Bench-101 ({path.name})")


def _table(results: pd.DataFrame, task: str, origin: str) -> Table:
    metric = METRICS[task]
    source = f"{origin} {task}: validation {metric} of the best epoch, one run"
    return Table(results[f"valid_{metric}"], "maximize", source, results[f"test_{metric}"])


def _read_pth(path: Path) -> Rows:
    require_memory(path, "Leave the path out to download the same labels as a small table")
    data = load_pth(path)["data"]
    return {
        arch: {
            f"{task}/{split}_{metric}": np.nanmax(records[task]["metrics"][f"{split}_{metric}"])
            for task, metric in METRICS.items()
            for split in ("valid", "test")
        }
        for arch, records in (data["macro"] | data["micro"]).items()
    }
